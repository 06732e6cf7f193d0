package symptom

// This file has the storage errors that blame what a claim or a class asks for, and gRPC's own codes.

var requestErrors = []entry{cephClusterUnknown, {
	name: UnsupportedMode,
	pattern: anyOf(`block (volumes?|mode|access type)( provisioning)? (is |are )?not supported`,
		`does not support block volume`, `unsupported volume ?mode`),
	when: isUnbound,
	word: say("{driver} does not support volumeMode Block",
		"Recreate {claim} with volumeMode Filesystem, or with a StorageClass that supports block volumes"),
}, {
	name:    UnsupportedMode,
	pattern: unsupportedAccess,
	when:    isUnbound,
	word: say("{driver} does not support the access mode or volume mode of {claim}",
		"Recreate {claim} with the access mode ReadWriteOnce. If several nodes must share the files, "+
			"use a StorageClass for a shared filesystem, such as NFS"),
}, {
	name:    UnsupportedMode,
	pattern: unsupportedAccess,
	word: say("{driver} does not support the access mode or volume mode of {pv}",
		"Set accessModes of {pv} to ReadWriteOnce. If several nodes must share the files, "+
			"copy them to a new claim on a shared filesystem, such as NFS{:get pv}"),
}, {
	name: SizeOutOfRange,
	pattern: anyOf(`volume of \d+ ?gib is (too (small|large)|out of range)`, `volumesizeexceedslimit`,
		`disk size cannot be (smaller|larger) than`),
	word: sizeOutOfRange,
}, {
	name: BadParameter,
	pattern: anyOf(`iops to volume size ratio`, `volume iops of \d+ is`, `throughput \S+ to iops ratio`,
		`parameter (iops|throughput) (is not supported|must be specified)`, `iops are not supported`),
	word: say("the IOPS or throughput requested for {disk} does not suit its type or size",
		"Correct iops, iopsPerGB or throughput. Parameters cannot be edited, "+
			"so recreate {class}, or the claim's VolumeAttributesClass if that sets them{:get class}"),
}, {
	name: BadParameter,
	pattern: anyOf(`unknownvolumetype`, `volume type (with name )?\S+ could not be found`, `pool not found`,
		`no pbm profile found`, `resource '\S*/disktypes/\S+' was not found`, `is not supported sku/storageaccounttype`),
	word: say("the disk type, pool or storage policy that {class} names does not exist",
		"Create it in the storage system, or recreate {class} with a name that exists{:get class}"),
}, {
	name: BadParameter,
	pattern: anyOf(`invalid parameter`, `invalid option "`, `unknown parameter`, `missing required (parameter|field)`,
		`invalidparameter(combination|dependency)`, `taglimitexceeded`, `is not one that ebs takes`),
	when: not(mentions(`attachvolume`, `detachvolume`)),
	word: say("a parameter of {class} is missing or is not valid",
		"Recreate {class} with the parameter that the error names corrected. Existing volumes are not affected{:get class}"),
}}

var unsupportedAccess = anyOf(`multi_node_\w+ (is )?not supported`, `multi node access modes are only supported`,
	`only accessmodes ?\[`, `only supports? readwriteonce`, `unsupported access mode`, `invalid accessmodes`,
	`access mode.{0,40} is not supported`, `volume capabilit(y|ies) (is |are )?not supported`,
	`ebs (does not offer readonlymany|offers readwritemany only)`, `specified multi writer with mount access type`)

var sizeOutOfRange = say("the size that {claim} requests is outside the range that {class} supports",
	"Change spec.resources.requests.storage to a size within the limits in the error. "+
		"If {claim} is not bound yet, you must recreate it to change the size")

var provisioning = mentions(`failed to provision volume`)

// grpcErrors has only the codes whose meaning the CSI specification fixes.
var grpcErrors = []entry{{
	name:    BadCredentials,
	pattern: anyOf(`code = unauthenticated`),
	word: say("the storage system rejected the credentials of {driver}",
		"Replace the credentials in the driver's Secret, or in the Secret that {class} names"),
}, {
	name:    NotAuthorized,
	pattern: anyOf(`code = permissiondenied`),
	word: say("the credentials of {driver} lack a permission that is needed for {disk}",
		"Grant the driver's user the permission for this operation in the storage system"),
}, {
	name:    NoCapacity,
	pattern: anyOf(`code = resourceexhausted`),
	when:    both(provisioning, not(mentions(`message larger than max`))),
	word: say("the storage system behind {class} has no capacity or quota left for {disk}",
		"Add capacity or raise the quota, delete volumes that are no longer needed, or request a smaller size"),
}, {
	name:    SizeOutOfRange,
	pattern: anyOf(`code = outofrange`),
	word:    sizeOutOfRange,
}, {
	name:    Unsupported,
	pattern: anyOf(`code = unimplemented`),
	word: say("{driver} does not implement this operation",
		"Upgrade the driver to a version that supports the operation, or use a StorageClass of another driver"),
}, {
	name:    BadParameter,
	pattern: anyOf(`code = invalidargument`),
	when:    both(isUnbound, both(provisioning, not(func(e evidence) bool { return vague.matches(e.text) }))),
	word: say("{driver} rejected the request for {disk} as invalid",
		"Compare the error with the parameters of {class}, and with the size and modes of {claim}. "+
			"Recreate the one that is wrong{:get class}"),
}}
