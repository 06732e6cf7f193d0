package symptom

import "slices"

// storageErrors are the errors of the storage controllers and of the clouds. Clouds reuse their codes: Google reports a
// quota and a rate limit as 403, like a missing permission. So the order matters, and gRPC's own codes come last.
var storageErrors = slices.Concat(keyErrors, limitErrors, accessErrors, resizeErrors, snapshotErrors, placementErrors,
	attachErrors, requestErrors, grpcErrors)

const keyFix = "Check that the key exists and is enabled, and that its policy lets {caller} use it. In AWS, " +
	"that needs kms:CreateGrant, kms:Decrypt and kms:GenerateDataKeyWithoutPlaintext{:get class}"

var keyErrors = []entry{{
	name: KeyUnusable,
	pattern: anyOf(`customerkeyhasbeenrevoked`, `invalidkmskey`, `kmskeynotaccessible`, `unable to access the kms`,
		`not authorized to perform: kms:`, `cloud kms error`, `cloudkms\.cryptokeyversions\.`,
		`keyvaultaccessforbidden`, `keyvaultkeynotenabled`, `kms key .*is (disabled|pending deletion)`),
	word: say("the cloud cannot use the encryption key of {disk}", keyFix),
}, {
	// EC2 accepts a request with a key that it cannot use, and then deletes the new disk without an error.
	name: KeyUnusable,
	pattern: anyOf(`failed to get an available volume in ec2: .*invalidvolume\.notfound`,
		`could not create volume .*invalidvolume\.notfound`, `disk vol-\S+ vanished after the cloud had accepted it`),
	when: not(isClone),
	word: say("EC2 accepted the request for {disk} and then deleted the disk, "+
		"which usually means that it cannot use the KMS key",
		"Find the key in kmsKeyId of {class}, or in the account's default for EBS encryption. "+keyFix),
}, {
	name:    KeyUnusable,
	pattern: anyOf(`parameters on this idempotent request are inconsistent`),
	word: say("EC2 has already had a request for {disk}, and that disk was deleted or has other parameters. "+
		"Usually EC2 deleted it because it cannot use the KMS key",
		"Find the key in kmsKeyId of {class}, or in the account's default for EBS encryption. "+keyFix),
}}

var limitErrors = []entry{{
	name: ModifiedTooOften,
	pattern: anyOf(`volumemodificationrateexceeded`, `maximum modification rate`, `incorrectmodificationstate`,
		`cannot be modified in modification state`, `in optimizing state`, `disk cannot be resized .*too frequently`),
	word: say("the cloud limits how often a disk can be changed, and {disk} was changed too recently",
		"Wait until the cloud allows the next change, which can take hours. The request is retried automatically. "+
			"Put everything that you need into that one change to {claim}"),
}, {
	name: AttachLimit,
	pattern: anyOf(`attachmentlimitexceeded`, `attachment limit exceeded`, `maximum number of data disks`,
		`maximum allowed number of disk devices`, `maximum_persistent_disks`, `maximumdatadisksexceeded`,
		`no more (available )?(pci slots|device names)`, `there are no names available`, `no free device name`,
		`attach .*code = resourceexhausted desc = .*(max|limit).* (attached|per node)`),
	word: say("the machine of {node} cannot attach any more disks",
		"Move {pod} or another pod with a disk to a different node. To prevent this, "+
			"lower the volume limit that the node plugin of {driver} reports{:get csinode}"),
}, {
	name: RateLimited,
	pattern: anyOf(`requestlimitexceeded`, `requestresourcecountexceeded`, `throttling(exception)?:`, `ratelimitexceeded`,
		`rate_limit_exceeded`, `rate limit (exceeded|holds it up)`, `was rate-limited`, `toomanyrequests`,
		`too many requests`, `client throttled`, `cloud provider rate limited`, `snapshotcreationpervolumerateexceeded`,
		`resource_operation_rate_exceeded`),
	word: say("the cloud is limiting the rate of API calls from {caller}",
		"Wait, because the call is retried automatically. If this continues, "+
			"find what else calls the API in the same account, or ask the provider for a higher rate limit"),
}, {
	name: CloudQuotaExceeded,
	pattern: anyOf(`snapshotlimitexceeded`, `exceeded for quota 'snapshots`, `quota 'snapshots' exceeded`,
		`snapshots .*reaches the configured maximum`),
	word: say("the limit on the number of snapshots has been reached",
		"Delete snapshots that are no longer needed, or have the limit raised"),
}, {
	name: CloudQuotaExceeded,
	pattern: anyOf(`volumelimitexceeded`, `maxiopslimitexceeded`, `volumemodificationsizelimitexceeded`,
		`resourcelimitexceeded`, `volumesizeexceedsavailablequota`, `exceeds allowed \S+ quota`, `exceeded for quota`,
		`quota '\w+' exceeded`, `quota_?exceeded`, `exceeding approved .*quota`, `413 overlimit`, `but got 413`,
		`capacity limit exceeded`),
	word: say("{disk} would exceed a storage quota of the cloud account",
		"Ask the provider to raise the quota that the error names, or delete disks that are no longer needed. "+
			"The request is retried automatically"),
}, {
	name: NoCapacity,
	pattern: anyOf(`insufficientvolumecapacity`, `zone_resource_pool_exhausted`,
		`does not have enough resources available to fulfill`, `zonalallocationfailed`),
	word: say("the cloud has no capacity for {disk} in this zone at the moment",
		"Wait for the automatic retry, or use another zone or another disk type than that of {class}"),
}, {
	name: NoCapacity,
	pattern: anyOf(`no valid (host|backend) was found`, `insufficient (storage|free space|capacity|disk space)`,
		`not enough (free )?(space|capacity)`, `no enough space`, `insufficient suitable allocatable extents`,
		`rados: ret=-(28|122)\b`, `not enough available nodes`),
	word: say("the storage system behind {class} has no room for {disk}",
		"Add capacity to the storage system, delete volumes that are no longer needed, or request a smaller size"),
}}

var accessErrors = []entry{driverSecretMissing, secretMissingSomewhere, cephDenied, {
	name:    BadCredentials,
	pattern: anyOf(`sts:assumerolewithwebidentity`, `webidentityerr`, `invalididentitytoken`),
	when:    not(networkFailed),
	word: say("AWS does not let {caller} assume its IAM role",
		"Check the role ARN on the controller's service account. In the role's trust policy, "+
			"check the cluster's OIDC provider and the namespace and name of that service account"),
}, {
	name: BadCredentials,
	pattern: anyOf(`nocredentialproviders`, `no aws credentials`, `no ec2 imds role found`, `no ec2 instance role found`,
		`failed to refresh cached credentials`, `get credentials: request canceled`),
	when: not(mentions(`https://sts\.`)),
	word: say("{caller} cannot get any AWS credentials",
		"Give the controller's service account an IAM role, with EKS Pod Identity or IRSA, and restart the controller"),
}, {
	name: BadCredentials,
	pattern: anyOf(`authfailure:`, `expiredtoken`, `invalidclienttokenid`, `signaturedoesnotmatch`, `requestexpired`,
		`request you have made requires authentication`, `authentication failed`, `aadsts\d+`, `invalid_grant`,
		`invalidauthenticationtoken`, `incorrect user name or password`, `notauthenticated`, `401 unauthorized`),
	word: say("the storage API rejected the credentials of {caller}",
		"Replace the wrong or expired credentials, and restart the controller. "+
			"If they are right, check the clock of the controller's node"),
}, {
	name:    NotAuthorized,
	pattern: anyOf(`is forbidden: user "system:serviceaccount:`),
	word: say("Kubernetes denied a request from the service account of {driver}",
		"Add the verb and the resource that the error names to the driver's ClusterRole, "+
			"or reinstall the driver with the RBAC rules of its version"),
}, {
	name: NotAuthorized,
	pattern: anyOf(`not authorized to perform: (?P<permission>[\w:]+)`, `required '(?P<permission>[^']*)' permission`,
		`not have (authorization|permission) to perform action\S* '(?P<permission>[^']*)'`, `unauthorizedoperation`,
		`authorizationfailed`, `policy doesn't allow`, `permission to perform this operation was denied`,
		`accessdenied(exception)?:`, `403 forbidden`, `optinrequired`),
	word: say("the credentials of {caller} lack a permission that is needed for {disk}",
		"Grant {permission} to the role or user of {caller}. If it is already granted, "+
			"check the policy's conditions and any policy of the organization that denies it"),
}, {
	name:    CloudUnreachable,
	pattern: anyOf(`x509: certificate`),
	word: say("{caller} does not trust the TLS certificate of the storage API",
		"Give the controller the CA certificate of the API, and check the name and the expiry date of the API's certificate"),
}, {
	name:    CloudUnreachable,
	pattern: networkErrors,
	word: say("{caller} cannot reach an API that it needs for {disk}",
		"Check that the address in the error is right, and that DNS, proxies, network policies and firewalls "+
			"let the controller's pod reach it"),
}}

var networkErrors = anyOf(`dial tcp.*(i/o timeout|connection refused|no such host|no route to host|is unreachable)`,
	`tls handshake timeout`)

func networkFailed(e evidence) bool { return networkErrors.matches(e.text) }

var resizeErrors = []entry{corruptFilesystem, {
	name: OfflineResizeOnly,
	pattern: anyOf(`only offline (volume )?expansion`, `only supports offline expansion`,
		`invalid volume state \S+ for expansion`, `online (volume )?(expansion|resize|resizing) is not supported`,
		`cannot resize disk \S+ while it is attached`, `changedisksizewhileattachednotallowed`,
		`disk resizing is allowed only when`, `status must be '?available'? to extend`,
		`resize volume .*volume is currently published`),
	word: say("{driver} cannot expand {volume} while it is attached to a node",
		"Stop the pods that use {volume}, and wait until the disk has been detached and expanded. "+
			"Then start them again{:claim's pods}"),
}}

var snapshotErrors = []entry{{
	name:    SnapshotClassMissing,
	pattern: anyOf(`cannot find default snapshot class`),
	word: say("the snapshot names no VolumeSnapshotClass, and there is no default one for {driver}",
		"Set spec.volumeSnapshotClassName in the snapshot. Or annotate one VolumeSnapshotClass of that driver with "+
			"snapshot.storage.kubernetes.io/is-default-class=true{:list snapshot classes}"),
}, {
	name:    SnapshotClassAmbiguous,
	pattern: anyOf(`default snapshot classes were found`),
	word: say("the snapshot names no VolumeSnapshotClass, and there is more than one default for {driver}",
		"Remove the annotation snapshot.storage.kubernetes.io/is-default-class from all but one VolumeSnapshotClass "+
			"of that driver{:list snapshot classes}"),
}, {
	name:    SnapshotClassMissing,
	pattern: anyOf(`volumesnapshotclass(es)?\.snapshot\.storage\.k8s\.io "(?P<name>[^"]*)" not found`),
	word: say("{snapshot class} does not exist",
		"Create {snapshot class}, or recreate the snapshot with a class that exists{:list snapshot classes}"),
}, {
	name: SmallerThanSource,
	pattern: anyOf(`is less than the size \d+ for the source snapshot`, `smaller than (the )?snapshot`,
		`smaller than (its|the|original) (source|backup|volume size|snapshot)`,
		`must be greater than or equal in size to the specified pvc data source`),
	when: isUnbound,
	word: say("{claim} requests less space than the snapshot or volume that it copies",
		"Recreate {claim} with spec.resources.requests.storage at least as large as the source"),
}, {
	name: SnapshotMissing,
	pattern: anyOf(`invalidsnapshot\.notfound`, `snapshot \S+ could not be found`, `backup \S+ could not be found`,
		`resource '\S*/snapshots/\S+' was not found`),
	when: isUnbound,
	word: say("the cloud cannot find the snapshot. It was deleted, or is in another account or region",
		"Check the snapshotHandle of the VolumeSnapshotContent, or recreate {claim} from another snapshot"),
}, {
	name:    SnapshotMissing,
	pattern: anyOf(`volumesnapshots?\.snapshot\.storage\.k8s\.io "[^"]*" not found`),
	when:    isUnbound,
	word: say("the VolumeSnapshot that {claim} restores does not exist in the claim's namespace",
		"Create the VolumeSnapshot in that namespace, or recreate {claim} with another dataSource"),
}, {
	name:    SnapshotNotReady,
	pattern: anyOf(`snapshot \S+ is not ready`, `snapshot is in invalid state`),
	when:    isUnbound,
	word: say("the snapshot that {claim} restores is not ready",
		"Wait until the VolumeSnapshot is ready to use. If its status has an error, recreate {claim} from another snapshot"),
}, {
	name: HasSnapshots,
	pattern: anyOf(`it probably has snapshots`, `volume still has \d+ dependent snapshots`,
		`volume \S+ with existing snapshots`),
	word: say("the storage system does not delete {disk} while it has snapshots",
		"If the snapshots of the disk are no longer needed, delete them. Otherwise set the reclaim policy of {pv} to Retain"),
}, {
	name:    HasSnapshots,
	pattern: anyOf(`must not be migrating, attached, belong to a group, have snapshots`),
	word: say("Cinder refuses to delete {disk}. Usually the disk still has snapshots, or is still attached",
		"Check the disk's status and snapshots in Cinder. Delete the snapshots that are no longer needed. "+
			"To keep them, set the reclaim policy of {pv} to Retain"),
}}

var placementErrors = []entry{{
	name: DriverMissing,
	pattern: anyOf(`csinode \S+ does not contain driver (?P<driver>[\w.-]*\w)`, `has no nodeid annotation`,
		`the node plugin of (?P<driver>\S+) has not registered`),
	word: say("{driver} is not registered on {node}", pluginFix),
}, {
	name:    DriverMissing,
	pattern: anyOf(`no topology key found (on csinode|for node)`),
	word:    say("{driver} has not registered {node}, or has reported no topology for it", pluginFix),
}, {
	name:    TopologyMismatch,
	pattern: anyOf(`no available topology found`, `topologykeys .*were not found on any nodes`),
	word: say("no node reports a topology for {driver}, so it cannot choose where to create {disk}",
		"Check that the driver's node plugin runs on the nodes, and that they have its topology labels. "+
			"See what the nodes report: kubectl get csinodes -o yaml"),
}, {
	name:    TopologyMismatch,
	pattern: anyOf(`is not in requisite`, `is outside the allowedtopologies`),
	word: say("{node} is outside the allowedTopologies of {class}",
		"Run the pod in a zone that the StorageClass allows, or recreate the StorageClass with the node's zone{:get class}"),
}, {
	name: TopologyMismatch,
	pattern: anyOf(`no shared datastores? found`, `failed to get shared datastores`, `no compatible datastore`,
		`datastore.* is not accessible to all nodes`),
	word: say("no datastore that {class} allows is accessible from all of the nodes",
		"Mount a datastore that matches the storage policy on every ESXi host that runs a node, "+
			"or use a StorageClass with another policy{:get class}"),
}, {
	name: ZoneMismatch,
	pattern: anyOf(`invalidvolume\.zonemismatch`, `not in the same availability.zone`,
		`not in the same zone as the vm`),
	word: say("{disk} is in a different zone from {node}",
		"Run {pod} in the disk's zone. If {pv} has no nodeAffinity, add one for that zone, "+
			"so that the scheduler chooses a suitable node{:get pv}"),
}, {
	name:    ZoneMismatch,
	pattern: anyOf(`must be in the same availability zone as the (source|snapshot)`),
	when:    isUnbound,
	word: say("the cloud can copy a snapshot or a disk only within its zone, and {claim} needs a disk in another zone",
		"Run the pod in the zone of the source, and recreate {claim}"),
}, {
	name: TopologyMismatch,
	pattern: anyOf(`availability zone '[^']*' is invalid`, `invalidzone\.notfound`, `invalid availability zone`,
		`volumetypenotavailableinzone`),
	word: say("the zone that was chosen for {disk} is unknown to the cloud, or does not offer this disk type",
		"Recreate {class} with allowedTopologies for zones that offer the disk type. "+
			"For Cinder, whose zones can differ from Nova's, set the parameter availability{:get class}"),
}}

var attachErrors = []entry{{
	name: DiskTypeMismatch,
	pattern: anyOf(`disk type cannot be used by \S+ machine type`, `requires a vm size that supports premium storage`,
		`is not supported for vm size`, `ultrassdenabled`, `\[pd-\S+, \S+\] features are not compatible`),
	word: say("the machine type of {node} does not support the type of {disk}",
		"Run {pod} on a machine type that supports the disk, or restore a snapshot of the disk into a supported type"),
}, {
	name:    AttachedElsewhere,
	pattern: anyOf(`volumeinuse: volume \S+ is currently attached`, `cannot delete .*(still|currently) attached`),
	word: say("{disk} cannot be deleted, because it is still attached to a machine",
		"Find that machine in the cloud. If nothing there needs the disk, unmount and detach it"),
}, {
	name: AttachedElsewhere,
	pattern: anyOf(`volumeinuse`, `resource_in_use_by_another_resource`, `is already being used by`,
		`already attached to (an |another |a different |the )?(instance|node|vm|server|droplet)`,
		`attached to a different (compute|instance|node)`, `the resource 'volume' is in use`,
		`but the current status is in-use`, `which no volumeattachment accounts for`, `failed to lock the file`),
	word: say("{disk} is still attached to another machine",
		"Find that machine in the cloud, and stop what uses the disk there. Unmount the disk or power the machine off "+
			"before you detach it, because detaching a mounted disk can corrupt its filesystem"),
}, {
	name: MachineMissing,
	pattern: anyOf(`invalidinstanceid\.(notfound|malformed)`, `instance \S+ could not be found`, `instance \S+ not found`,
		`instance not found`, `ec2 does not list instance`, `resource '\S*/instances/\S+' was not found`,
		`virtual machine wasn't found`, `node wasn't found`, `failed to find virtualmachine for node`,
		`has already been deleted or has not been completely created`),
	word: say("the cloud cannot find the machine of {node}",
		"If the machine was deleted, delete the Node object. If it exists, check that the node's provider ID is right, "+
			"and that {caller} uses the same account and region{:describe node}"),
}, {
	name:    MachineMissing,
	pattern: anyOf(`code = notfound desc = .*node \S+ not found`, `node\.longhorn\.io "[^"]*" not found`),
	word: say("the storage system does not know {node}",
		"Check that the node still exists, and that the node components of {driver} run on it{:pods on node}"),
}, {
	name:    DiskMissing,
	pattern: anyOf(`invalidvolume\.notfound`, `volume \S+ could not be found`),
	when:    both(isUnbound, both(isClone, either(provisioning, mentions(`create ?volume`)))),
	word: say("the cloud cannot find the disk that {claim} clones",
		"Check that the disk of the source claim still exists, or recreate {claim} with another dataSource"),
}, {
	name: DiskMissing,
	pattern: anyOf(`invalidvolume\.notfound`, `invalidvolumeid\.malformed`, `volume \S+ could not be found`,
		`resource '\S*/disks/\S+' was not found`,
		`microsoft\.compute/disks/\S+ (under resource group \S+ )?(was|is) not found`,
		`failed to retrieve datastore for vol`, `code = notfound desc = .*(volume|disk)( \S+)? (not found|does not exist)`,
		`code = notfound desc = .*could not find (volume|disk)`, `is not (an ebs|a cinder) volume id`),
	word: say("the storage system cannot find {disk}",
		"Check the disk's ID in {pv}, and that {caller} uses the disk's account and region. "+
			"If the disk was deleted, restore a snapshot into a new claim{:get pv}"),
}, {
	name:    MachineNotReady,
	pattern: anyOf(`incorrectinstancestate`, `instance '[^']*' is not 'running'`, `while it is in (vm|task)_state`),
	word: say("the machine of {node} is in a state in which disks cannot be attached or detached",
		"Check the machine in the cloud. Start it, or wait until its current operation has finished"),
}, {
	name:    DiskNotReady,
	pattern: anyOf(`is not ready for workloads`, `volume \S+ not scheduled`),
	word: say("Longhorn cannot attach {volume}, usually because its replicas have failed or cannot be scheduled",
		"Check the volume's robustness and conditions, and that enough Longhorn nodes have free space for its "+
			"replicas. List Longhorn's volumes: kubectl get volumes.longhorn.io -A"),
}, {
	name: DiskNotReady,
	pattern: anyOf(`but the current status is (error|attaching|detaching|reserved|maintenance)`,
		`it is stuck in status "`),
	word: say("Cinder has {disk} in a status in which it cannot be attached",
		"If the status does not change, ask the cloud's administrator to confirm that no server uses the disk, "+
			"and then to reset its status"),
}}
