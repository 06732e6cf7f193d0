package symptom

import "slices"

// mountErrors are the errors of the kubelet and of the container runtime.
var mountErrors = slices.Concat(
	referenceErrors, pluginErrors, shareErrors, labelErrors, deviceErrors, filesystemErrors, directoryErrors)

var referenceErrors = []entry{driverSecretMissing, secretMissingSomewhere, {
	name:    SecretMissing,
	pattern: anyOf(`secret "(?P<name>[^"]*)" not found`),
	word: say("{pod} needs {secret}, which does not exist in {namespace}",
		"Create {secret} in {namespace}, or correct its name in the pod template{:list secrets}"),
}, {
	name:    ConfigMapMissing,
	pattern: anyOf(`configmaps? "(?P<name>[^"]*)" not found`),
	word: say("{pod} needs {configmap}, which does not exist in {namespace}",
		"Create {configmap} in {namespace}, or correct its name in the pod template{:list configmaps}"),
}, {
	name:    KeyMissing,
	pattern: anyOf(`couldn't find key (?P<key>\S+) in secret [^\s/]+/(?P<name>\S+)`),
	word: say("{pod} needs {key}, which {secret} does not have",
		"Add {key} to {secret}, or correct the secretKeyRef in the pod template{:describe secret}"),
}, {
	name:    KeyMissing,
	pattern: anyOf(`couldn't find key (?P<key>\S+) in configmap [^\s/]+/(?P<name>\S+)`),
	word: say("{pod} needs {key}, which {configmap} does not have",
		"Add {key} to {configmap}, or correct the configMapKeyRef in the pod template{:describe configmap}"),
}, {
	name:    KeyMissing,
	pattern: anyOf(`(for volume "(?P<mount>[^"]*)".*)?references non-existent secret key:? ?(?P<key>\S*)`),
	word: say("{mount} of {pod} lists {key}, which its Secret does not have",
		"Add {key} to the Secret, or correct the items of {mount} in the pod template"),
}, {
	name:    KeyMissing,
	pattern: anyOf(`(for volume "(?P<mount>[^"]*)".*)?references non-existent config key:? ?(?P<key>\S*)`),
	word: say("{mount} of {pod} lists {key}, which its ConfigMap does not have",
		"Add {key} to the ConfigMap, or correct the items of {mount} in the pod template"),
}, {
	name:    PathMissing,
	pattern: anyOf(`newmounter initialization failed .*path "[^"]*" does not exist`),
	word: say("{path} does not exist on {node}",
		"If the data is on a separate disk, mount that disk at the path on {node}. "+
			"Create the directory only if {volume} is meant to start empty{:get pv}"),
}, {
	name:    PathMissing,
	pattern: anyOf(`hostpath type check failed`),
	word: say("a hostPath of {pod} does not exist on {node}, or is not of the type that the volume declares",
		"Create the path that the error names on {node}, or correct the path or the type of the hostPath volume. "+
			"If only some nodes have the path, give the pod a node selector for them"),
}, {
	name:    PathMissing,
	pattern: anyOf(`^(error: )?stat /\S+: no such file or directory$`),
	word: say("{container} mounts a subPath of a directory that the kubelet on {node} cannot find",
		"Create the path that the error names on {node}. If the kubelet runs in a container, mount the path there too"),
}}

var pluginErrors = []entry{{
	name:    DriverMissing,
	pattern: anyOf(`driver name (?P<driver>\S+) not found in the list of registered csi drivers`),
	word:    say("{driver} is not registered on {node}, so the kubelet cannot mount {volume}", pluginFix),
}, {
	name: DriverUnreachable,
	pattern: anyOf(`dial unix \S*/(csi-)?plugins/\S+ connect: (connection refused|no such file)`,
		`dial unix \S*csi\S*\.sock: connect: (connection refused|no such file)`),
	word: say("the node plugin of {driver} does not answer on its socket on {node}",
		"Find the plugin's pod on {node}, read its log, and restart it. "+
			"If it is running, check that it uses the same root directory as the kubelet{:pods on node}"),
}, {
	name: MountHelperMissing,
	pattern: anyOf(`you might need a /sbin/mount\.`, `unknown filesystem type '(nfs4?|cifs|smb3|glusterfs|efs)'`,
		`nfs: mount program didn't pass remote address`),
	word: say("{node} does not have the program that mounts {volume}",
		"Install the client for that filesystem on {node}, and in the image for new nodes. "+
			"The package is nfs-common or nfs-utils for NFS, and cifs-utils for SMB"),
}, {
	name:    MountHelperMissing,
	pattern: anyOf(`rpc\.statd is not running`),
	word: say("rpc.statd is not running on {node}, and NFS version 3 needs it for file locks",
		"Start the rpc-statd service on {node}, or add nfsvers=4.1 to {options}"),
}, {
	name: MountHelperMissing,
	pattern: anyOf(`unknown filesystem type '(xfs|btrfs|zfs|ceph|lustre)'`, `modprobe: fatal: module \S+ not found`,
		`mount\.nfs4?: no such device`, `cifs filesystem not supported by the system`),
	word: say("the kernel of {node} does not have the module that {volume} needs",
		"Install and load the module that the error names on {node}, or run {pod} on a node that has it"),
}, {
	name:    MountHelperMissing,
	pattern: anyOf(`executable file not found in \$path`),
	when:    mentions(`mountvolume\.`, `mapvolume\.`),
	word: say("a program that is needed to mount {volume} is not installed on {node} or in the driver's node plugin",
		"Install the program that the error names, such as iscsiadm or mkfs.xfs, on {node} or in the plugin's image"),
}}

const (
	nfs = `mount\.nfs4?: (mount\(2\): )?`
	smb = `mount error ?\(`
)

var isEFS = mentions(`-t efs `, `\.efs\.[a-z0-9-]+\.amazonaws\.com`, `could not mount "fs-`, `amazon-efs`)

var shareErrors = []entry{cephDenied, cephClusterUnknown, {
	name:    ServerUnresolvable,
	pattern: anyOf(`failed to resolve (server )?"?\S*fs-[0-9a-f]+\.efs\.`),
	word: say("{node} cannot resolve the DNS name of the EFS file system of {volume}",
		"Check the file system ID, and create a mount target in the zone of {node}. "+
			"Check that DNS resolution and DNS hostnames are enabled in the VPC{:get pv}"),
}, {
	name:    ServerUnresolvable,
	pattern: anyOf(nfs+`failed to resolve server`, `mount error: could not resolve address`),
	word: say("{node} cannot resolve the name of {server}, so it cannot mount {volume}",
		"Correct the server's name in the volume, or add it to the node's DNS. "+
			"A node usually cannot resolve the name of a Service, so use the Service's IP address instead"),
}, {
	name:    ServerDenied,
	pattern: anyOf(nfs + `(access denied by server|operation not permitted)`),
	when:    isEFS,
	word: say("EFS refused to let {node} mount {volume}",
		"Allow elasticfilesystem:ClientMount in the file system policy, and check that the access point and its "+
			"directory exist. If the policy names IAM roles, add iam and tls to {options}"),
}, {
	name:    ServerDenied,
	pattern: anyOf(nfs + `(access denied by server|operation not permitted|permission denied)`),
	word: say("{server} refused to let {node} mount {volume}",
		"Add the address of {node} to the clients of the NFS export, and check that the volume's path is exported"),
}, {
	name:    ServerDenied,
	pattern: anyOf(smb + `(13|126|127)\)`),
	word: say("the SMB server refused to let {node} mount {volume}",
		"Correct the user name and the password or account key in {mount secret}. "+
			"Check that the server's firewall allows the network of {node}{:get pv}"),
}, {
	name: ExportMissing,
	pattern: anyOf(`reason given by server: no such file or directory`, smb+`(2|6)\)`,
		`mount error 2 = no such file`),
	word: say("{server} does not have the export or directory that {volume} names",
		"Compare the volume's path with the server's exports. Restore or export the directory. "+
			"If the path is wrong, set the reclaim policy of {pv} to Retain, and recreate it with the right path{:get pv}"),
}, {
	name:    ServerUnreachable,
	pattern: anyOf(nfs+`connection (timed out|refused|reset)`, `mount attempt \d+/\d+ failed due to timeout`),
	when:    isEFS,
	word: say("{node} cannot reach the EFS mount target of {volume}",
		"Allow TCP port 2049 from {node} in the mount target's security group, "+
			"and check that the node's zone has a mount target"),
}, {
	name: ServerUnreachable,
	pattern: anyOf(nfs+`(connection (timed out|refused|reset)|no route to host|network is unreachable)`,
		`mount to nfs server '[^']*' failed: (timed out|system error|rpc error)`),
	word: say("{node} cannot reach {server}, so it cannot mount {volume}",
		"Check that the NFS server is running, and that firewalls allow TCP port 2049 from {node}"),
}, {
	name:    ServerUnreachable,
	pattern: anyOf(smb+`(101|110|111|112|113|115)\)`, `unable to find suitable address`),
	word: say("{node} cannot reach the SMB server of {volume}",
		"Check that the server is running, and that firewalls allow TCP port 445 from {node}"),
}, {
	name:    ServerUnreachable,
	pattern: anyOf(`no mds server is up`, `mount error 110 = connection timed out`, `rados: ret=-110\b`),
	word: say("{node} cannot reach the Ceph cluster of {volume}, or the cluster is not serving it",
		"Check the health of the Ceph monitors and metadata servers, "+
			"and that firewalls allow ports 3300, 6789 and 6800 to 7300 from {node}"),
}, {
	name:    ServerUnreachable,
	pattern: anyOf(`iscsiadm: (cannot make connection|connection login retries|connect to \S+ timed out)`),
	word: say("{node} cannot reach the iSCSI target of {volume}",
		"Check the target's portal address, and that firewalls allow TCP port 3260 from {node}"),
}, {
	name: BadMountOption,
	pattern: anyOf(nfs+`(protocol not supported|requested nfs version or transport protocol is not supported)`,
		smb+`95\)`),
	word: say("{server} does not support the protocol version that {node} uses to mount {volume}",
		"Set vers in {options} to a version that the server supports"),
}, {
	name:    StaleMount,
	pattern: anyOf(`stale (nfs )?file handle`),
	word: say("the mount of {volume} on {node} is stale, because its directory was deleted or replaced on {server}",
		"Check that the volume's directory still exists on {server}. "+
			"Then stop every pod that uses {volume} on {node}, so that it is unmounted, and start them again"),
}, {
	name:    StaleMount,
	pattern: anyOf(`transport endpoint is not connected`),
	word: say("the process that served the mount of {volume} on {node} has exited, often with the driver's node plugin",
		"Stop every pod that uses {volume} on {node}, so that it is unmounted, and start them again"),
}}

var labelErrors = []entry{{
	name:    SELinuxConflict,
	pattern: anyOf(`conflicting selinux labels of volume`, `already mounted .*with a different selinux`),
	word: say("another pod on {node} has mounted {volume} with a different SELinux label",
		"Give all pods that use {volume} the same securityContext.seLinuxOptions, "+
			"or set securityContext.seLinuxChangePolicy to Recursive in all of them{:claim's pods}"),
}, {
	name:    SELinuxConflict,
	pattern: anyOf(`more than one selinux label`, `multiple selinux (labels|contexts)`),
	word: say("the containers of {pod} use {volume} with different SELinux labels",
		"Give those containers the same securityContext.seLinuxOptions, "+
			"or set securityContext.seLinuxChangePolicy to Recursive in the pod template"),
}, {
	name: SELinuxDenied,
	pattern: anyOf(`selinux relabeling of \S+ is not allowed`, `relabel failed`, `relabel "[^"]*" with "[^"]*" failed`,
		`lsetxattr\S* \S+: (operation not|permission denied)`),
	when: not(mentions(`no space left`, `read-only file system`, `input/output error`, `no such file`, `quota exceeded`)),
	word: say("the container runtime on {node} cannot set the SELinux label of the files in {volume}",
		"Add a context option with the pod's SELinux label to {options}, so that the files need no relabelling"),
}, {
	name:    SlowOwnershipChange,
	pattern: anyOf(`setting volume ownership for .*(taking longer than expected|processed \d+ files|and fsgroup set)`),
	word: say("the kubelet is changing the group of every file in {volume} to the pod's fsGroup, "+
		"which is slow when there are many files",
		"Let it finish, because a new pod starts again from the first file. To skip this step in future, "+
			"set securityContext.fsGroupChangePolicy to OnRootMismatch in the template of {pod}"),
}, {
	name:    RootSquashed,
	pattern: anyOf(`applyfsgroup failed .*(permission denied|operation not permitted)`),
	word: say("the kubelet is not allowed to apply the pod's fsGroup to {volume}, "+
		"usually because the file server maps root to another user (root squash)",
		"Set the directory's group on {server}, and replace fsGroup with supplementalGroups in the template of {pod}. "+
			"Or export the share with no_root_squash"),
}}

var deviceErrors = []entry{{
	name:    VolumeInUse,
	pattern: anyOf(`readwriteoncepod access mode and is already in use`),
	word: say("another pod is using {volume}, whose access mode ReadWriteOncePod allows only one pod",
		"Stop the other pod, or give {pod} a claim of its own{:claim's pods}"),
}, {
	name:    VolumeInUse,
	pattern: anyOf(`rbd image \S+ is still being used`, `image \S+ is locked by other nodes`),
	word: say("another Ceph client still has the RBD image of {volume} open",
		"Find that client with rbd status, and unmount and unmap the image on its node. If that node is dead, "+
			"power it off before you blocklist the client, because two writers corrupt the filesystem"),
}, {
	name: DeviceBusy,
	pattern: anyOf(`already mounted or \S+( point)? busy`, `is apparently in use by the system`,
		`/dev/\S+ (is )?already mounted on`, `/dev/\S+ is (in use|mounted)\.`, `/dev/\S+ device or resource busy`),
	word: say("the device of {volume} is already mounted on {node}, or another program has it open",
		"Run lsblk and findmnt on {node} to see what holds the device. If it is multipathd and the volume does not "+
			"use multipath, add the device to the blacklist in /etc/multipath.conf. If it is an old mount, unmount it"),
}, {
	name:    DeviceMissing,
	pattern: anyOf(`disk: \S+ not attached to node`),
	word: say("{node} cannot find {disk} by its UUID, although Kubernetes considers the disk attached",
		"In vSphere, set disk.EnableUUID to TRUE on the machine of {node}, and restart the machine. "+
			"If that is already set, check that the disk is attached to that machine"),
}, {
	name: DeviceMissing,
	pattern: anyOf(`failed to find device path`, `unable to find device path`, `failed to find disk on lun`,
		`error when getting device path`, `special device /dev/\S+ does not exist`, `device /dev/\S+ (is )?not found`,
		`volumedevicenotfound`, `the file /dev/\S+ does not exist`),
	word: say("{node} has no device for {disk}, although Kubernetes considers the disk attached",
		"Check in the storage system that the disk is attached to the machine of {node}, and compare that with lsblk "+
			"on the node. To have the disk attached again, move {pod} to another node"),
}}

const badSuperblock = `wrong fs type, bad option, bad superblock`

// The source of a PersistentVolume cannot be edited, and deleting the PersistentVolume can delete the disk.
const fsTypeFix = "set the reclaim policy of {pv} to Retain, and recreate it with the disk's fsType. " +
	"Do not format the disk"

var filesystemErrors = []entry{corruptFilesystem, {
	name:    WrongFilesystem,
	pattern: anyOf(`contains unknown data, probably partitions`, `unknown filesystem type '(lvm2_member|crypto_luks)'`),
	word: say("{disk} holds partitions, LVM or encrypted data where a filesystem is expected",
		"Check that {pv} names the right disk. If it does, set its reclaim policy to Retain, and recreate it with the "+
			"partition's number or with volumeMode Block. Do not format the disk{:get pv}"),
}, {
	name:    WrongFilesystem,
	pattern: anyOf(`failed to mount the volume as "[^"]*", it already contains`, `but current format is`),
	word: say("{disk} has a different type of filesystem from the fsType of {pv}",
		"To keep the data, "+fsTypeFix+"{:get pv}"),
}, {
	name:    WrongFilesystem,
	pattern: anyOf(`unformatted disk \S+ as we are manipulating it in read-only mode`, `unformatted volume as read only`),
	word: say("{disk} has no filesystem, and cannot get one because it is mounted read-only",
		"Check that {pv} names the right disk. If the disk is new, mount it once without readOnly{:get pv}"),
}, {
	name:    DuplicateUUID,
	pattern: anyOf(`filesystem has duplicate uuid`),
	word: say("the XFS filesystem of {volume} has the same UUID as one that is already mounted on {node}",
		"Add nouuid to {options}, or run {pod} on another node"),
}, {
	name: BadMountOption,
	pattern: anyOf(`an incorrect mount option was specified`, `unrecognized mount option`, `unknown mount option`,
		`bad mount option`, smb+`22\)`, `fsconfig.*(unknown parameter|bad value for)`),
	word: say("a mount option of {volume} is not valid for its filesystem",
		"Correct {options}. Correct mountOptions in {class} too, because new volumes copy them{:get pv}"),
}, {
	// The next three entries share a text that mount prints for several causes. Only the kernel log tells them apart.
	name:    DuplicateUUID,
	pattern: anyOf(badSuperblock),
	when:    both(isCopy, both(mentions(`-t xfs `), not(mentions(`nouuid`)))),
	word: say("{node} refused to mount {volume}. It is a copy of an XFS filesystem, "+
		"so it probably has the same UUID as a volume that is already mounted there",
		`Look for "duplicate UUID" in the kernel log (dmesg) on {node}. `+
			"If it is there, add nouuid to {options}, or run {pod} on another node"),
}, {
	name:    BadMountOption,
	pattern: anyOf(badSuperblock),
	when:    hasMountOptions,
	word: say("{node} refused to mount {volume}. One of its mount options may be invalid, "+
		"or the filesystem is of another type or is damaged",
		"Read the reason in the kernel log (dmesg) on {node}. If it names an option, remove that from {options}. "+
			"If the filesystem is of another type, "+fsTypeFix+"{:get pv}"),
}, {
	name:    WrongFilesystem,
	pattern: anyOf(badSuperblock),
	word: say("{node} refused to mount {volume}. The filesystem is probably of another type than the volume's fsType, "+
		"or is damaged",
		"Read the reason in the kernel log (dmesg) on {node}, and find the disk's filesystem type with blkid. "+
			"If the type differs, "+fsTypeFix+". If the filesystem is damaged, take a snapshot before you repair it{:get pv}"),
}, {
	name:    FilesystemCorrupt,
	pattern: anyOf(`can't read superblock`),
	word: say("{node} cannot read the superblock of {volume}, so the filesystem is corrupt or the disk is failing",
		"Look for I/O errors in the kernel log (dmesg) on {node}, and fix those first. "+repairFix),
}}

var (
	// inVolume tells a path in a persistent volume from the node's own files, which include Secrets and ConfigMaps.
	inVolume = mentions(`kubernetes\.io~csi/[^/\s]+/mount/\S`, `kubernetes\.io~(nfs|local-volume|iscsi|fc)/[^/\s]+/\S`,
		`/globalmount/\S`, `applyfsgroup failed`, `failed to create subpath directory`)
	// onNodeDisk matches the files of the container runtime, and the kubelet's own.
	onNodeDisk = mentions(`/var/lib/(containerd|docker|containers|rancher)/`, `/var/log/pods/`, `vol_data\.json`,
		`kubernetes\.io~(configmap|empty-dir)/`, `/etc-hosts`, `mkdir \S*/pods/[^/\s]+(/volumes/[^/\s]+/[^/\s]+)?:`)
)

// directoryErrors come last, because a more specific error often includes one of these texts.
var directoryErrors = []entry{{
	name:    DiskFull,
	pattern: anyOf(`no space left on device`),
	when:    inVolume,
	word:    sayWith("{volume} is full, so the kubelet cannot prepare it for {pod}", adviseSpace),
}, {
	name:    NodeDiskFull,
	pattern: anyOf(`no space left on device`),
	when:    onNodeDisk,
	word: say("the disk of {node} itself is full, so the kubelet cannot start {pod}",
		"Free space on {node} by removing unused images and logs, or enlarge its disk{:describe node}"),
}, {
	name:    DiskQuotaExceeded,
	pattern: anyOf(`disk quota exceeded`),
	when:    inVolume,
	word:    say("{volume} has reached its quota, so the kubelet cannot prepare it for {pod}", quotaFix),
}, {
	name:    ReadOnly,
	pattern: anyOf(`read-only file system`),
	when:    both(inVolume, not(mentions(`error mounting `))),
	word:    sayWith("{volume} is read-only on {node}, and the kubelet needs to write to it", adviseWritable),
}, {
	name:    ReadOnly,
	pattern: anyOf(`is write-protected`, `cannot mount /dev/\S+ read-only`, `cannot remount /dev/\S+ read-write`),
	word: say("{disk} is write-protected on {node}",
		"Check in the storage system that the disk is healthy and is attached for writing. "+
			"Then move {pod} to another node, so that the disk is attached again"),
}, {
	name:    IOError,
	pattern: anyOf(`input/output error`),
	when:    both(not(onNodeDisk), either(inVolume, mentions(`mountvolume\.`, `mapvolume\.`, `mount failed`, `~csi/`))),
	word:    say("{node} gets I/O errors from {volume}, so the disk has failed or its connection was lost", ioFix),
}, {
	name:    MountPointWrong,
	pattern: anyOf(`error mounting .*not a directory`, `are you trying to mount a directory onto a file`),
	word: say("a volumeMount of {container} mounts a directory onto a file, or a file onto a directory",
		"Correct its mountPath or subPath in the template of {pod}. "+
			"A subPath that does not exist in the volume is created as a directory, so check its spelling"),
}, {
	name:    MountPointWrong,
	pattern: anyOf(`error mounting .*(mkdir|mknod|make|create|open).*read-only file system`),
	word: say("a mountPath of {container} is inside a read-only mount, so the mount point cannot be created",
		"Move that mountPath out of the read-only volume in the template of {pod}, "+
			"or combine Secrets and ConfigMaps in one projected volume"),
}, {
	name:    SubPathFailed,
	pattern: anyOf(`failed to create subpath directory( for volumemount "(?P<mount>[^"]*)")?`),
	word: say("the kubelet cannot create the subPath directory in {mount} of {pod}. "+
		"The volume is usually read-only or full, or its file server denies root access",
		"Create the directory in the volume yourself, or make the volume writable for root. "+
			"The kubelet's log on {node} has the exact error"),
}, {
	name:    SubPathFailed,
	pattern: anyOf(`failed to prepare subpath( for volumemount "(?P<mount>[^"]*)")?`),
	word: say("the kubelet cannot mount the subPath in {mount} of {pod}",
		"Check that the subPath exists, is not a symbolic link that leaves the volume, and has permissions that let "+
			"root read it. Then recreate {pod}, which also clears a stale mount. "+
			"The kubelet's log on {node} has the exact error"),
}, {
	name:    SubPathFailed,
	pattern: anyOf(`subpath .*must not (contain '\.\.'|be an absolute path)`),
	word: say("a subPath of {container} points outside its volume",
		`Change the subPath or subPathExpr in the template of {pod} to a relative path without ".."`),
}, {
	name:    SubPathFailed,
	pattern: anyOf(`^(error: )?missing value for (?P<key>\S+)$`),
	word: say("a subPathExpr of {container} uses an environment variable that is empty or not defined",
		"Define the variable that the error names in the env of {container}, in the template of {pod}"),
}}
