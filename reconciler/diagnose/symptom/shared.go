package symptom

import "k8s.io/utils/ptr"

// This file has the entries and the advice that more than one table uses.

// A repair can discard files, so the snapshot must come first.
const repairFix = "Stop the pods that use {volume}, and take a snapshot of it. " +
	"Then repair the unmounted filesystem with e2fsck or xfs_repair, or restore an earlier snapshot"

const (
	staleFix = "Recreate {pod}, so that the volume is mounted again. " +
		"If the error returns, check that the volume's directory still exists on {server}"
	ioFix = "Check the health of {disk} in the storage system, and read the kernel log (dmesg) on {node}. " +
		"When the disk is healthy, recreate {pod}, so that the volume is mounted again"
	quotaFix = "Raise the quota of {volume} on the storage system, or delete files that you know are disposable. " +
		"If the driver takes the quota from the claim's size, raise spec.resources.requests.storage of {claim}"
	pluginFix = "Check that the node plugin of {driver} runs on {node}. If it has no pod there, install the driver, " +
		"or correct the tolerations and node selector of its DaemonSet{:pods on node}"
)

var corruptFilesystem = entry{
	name: FilesystemCorrupt,
	pattern: anyOf(`'fsck' found errors on device`, `unexpected inconsistency`, `run fsck manually`,
		`structure needs cleaning`, `please run '?e2fsck`, `system call failed: bad message`,
		`'xfs_repair' found errors`, `unmount and run xfs_repair`),
	word: say("the filesystem of {volume} is corrupt", repairFix),
}

var driverSecretMissing = entry{
	name: SecretMissing,
	pattern: anyOf(
		`secret \S+ in (the )?namespace (?P<namespace>[^\s:]+).*secrets? "(?P<name>[^"]*)" not found`,
		`couldn't get secret (?P<namespace>[^\s/]+)/.*secrets? "(?P<name>[^"]*)" not found`),
	word: say("{secret}, which {driver} needs for {volume}, does not exist in {namespace}",
		"Create {secret} in {namespace}, with the credentials for the storage system{:list secrets}"),
}

// The API server's own message does not name the namespace.
var secretMissingSomewhere = entry{
	name:    SecretMissing,
	pattern: anyOf(`secrets "(?P<name>[^"]*)" not found`),
	word: say("{secret}, which is needed for {volume}, does not exist",
		"Create {secret} in the namespace that the volume or {class} names for it, or else in {namespace}"),
}

var cephDenied = entry{
	name:    BadCredentials,
	pattern: anyOf(`rados: ret=-(1|13)\b`, `rados permission (error|denied)`, `mount error 13 = permission denied`),
	word: say("Ceph rejected the user or the key that {driver} has for {volume}",
		"Correct the user ID and the key in the Secrets that {class} names, "+
			"and check that user's capabilities in Ceph{:get class}"),
}

var cephClusterUnknown = entry{
	name:    BadParameter,
	pattern: anyOf(`missing configuration for cluster id`, `failed to fetch monitor list using clusterid`),
	word: say("the clusterID of {class} is not in the Ceph driver's configuration",
		"Add that cluster and its monitors to the driver's ConfigMap (usually ceph-csi-config), "+
			"or recreate the StorageClass with the right clusterID{:get class}"),
}

// adviseSpace says how to get more room, which depends on the kind of volume.
func adviseSpace(e evidence) string {
	const grow, clean = "{claim} with moorage resize", "Or delete files that you know are disposable"
	switch {
	case onShare(e):
		return "Free space on {server}, or enlarge the share there"
	case e.hostPath() != "":
		return "Free space under {path} on {node}, or enlarge the disk that holds it"
	case e.Class != nil && !ptr.Deref(e.Class.AllowVolumeExpansion, false):
		return "If {driver} can expand volumes, set allowVolumeExpansion to true in {class}, and then grow " +
			grow + ". " + clean
	default:
		return "Grow " + grow + ". " + clean
	}
}

// adviseWritable says how to make a volume writable. Only a disk is remounted read-only by the kernel.
func adviseWritable(e evidence) string {
	switch {
	case e.declaredReadOnly():
		return "The volume is declared read-only. Remove readOnly from the volume in the pod template, " +
			"and readOnly or the mount option ro from {pv}{:get pv}"
	case onShare(e):
		return "Check that the volumeMount does not set readOnly, and that {server} exports the share to {node} for writing"
	default:
		return "Check that the volumeMount does not set readOnly. If it does not, the kernel has probably remounted " +
			"{volume} read-only after a disk error. Read the kernel log (dmesg) on {node}, take a snapshot, " +
			"and recreate {pod}, so that the volume is checked and mounted again"
	}
}

// adviseOwnership says how to let a container write. The kubelet does not apply fsGroup to every kind of volume.
func adviseOwnership(e evidence) string {
	switch {
	case onShare(e):
		return "On {server}, make the container's user or group the owner of the directory of {volume}. " +
			"Or set securityContext.runAsUser of {pod} to the directory's owner"
	case e.Volume != nil && e.Volume.Spec.HostPath != nil:
		return "On {node}, make the container's user the owner of {path}. The kubelet ignores fsGroup for hostPath"
	default:
		return "Set securityContext.fsGroup in the template of {pod} to the container's group ID, so that the kubelet " +
			"makes {volume} writable for it. If fsGroup is already set, check the fsGroupPolicy of {driver}"
	}
}

// sayWith is like say, for a fix that depends on the subject.
func sayWith(cause string, advise func(evidence) string) wording {
	return func(e evidence) (string, string) { return cause, advise(e) }
}
