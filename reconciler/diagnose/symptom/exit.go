package symptom

// exitErrors are the errors of applications. Each entry is tried on every line that may be about a volume.
var exitErrors = []entry{{
	name:    InodesExhausted,
	pattern: anyOf(`no free inodes`, `out of inodes`, `no inodes (left|available)`, `inodes (are )?exhausted`),
	word: say("{container} cannot create files, because {volume} has no free inodes",
		"Delete small files that are not needed, or grow {claim} with moorage resize, which adds inodes"),
}, {
	name:    DiskQuotaExceeded,
	pattern: anyOf(`dis[kc] quota exceeded`, `edquot\b`),
	when:    not(aboutKernelLimit),
	word:    say("{container} cannot write, because {volume} has reached its quota", quotaFix),
}, {
	name: DiskFull,
	pattern: anyOf(`no space left on device`, `enospc\b`, `disk is full`, `disk full\b`, `not enough space on the disk`,
		`not enough (wal )?disk space`, `no free disk space`, `low-disk space condition`, `insufficient disk space`,
		`errcode: 28\b`, `error 28 from storage engine`),
	when: not(aboutKernelLimit),
	word: sayWith("{container} cannot write, because {volume} is full", adviseSpace),
}, {
	name:    FilesystemCorrupt,
	pattern: anyOf(`structure needs cleaning`),
	word:    corruptFilesystem.word,
}, {
	name:    StaleMount,
	pattern: anyOf(`stale (nfs )?file handle`),
	word: say("the mount of {volume} is stale, because a file or directory was deleted or replaced on {server}",
		staleFix),
}, {
	name:    StaleMount,
	pattern: anyOf(`transport endpoint is not connected`),
	when:    namesPath, // Sockets have the same error.
	word: say("the process that served the mount of {volume} on {node} has exited, often with the driver's node plugin",
		"Recreate {pod}, so that the volume is mounted again. Restarting the container is not enough"),
}, {
	name:    IOError,
	pattern: anyOf(`input/output error`, `eio: i/o error`, `: i/o error$`),
	when:    namesFile,
	word:    say("{container} gets I/O errors from {volume}, so the disk has failed or its connection was lost", ioFix),
}, {
	name: LostAndFound,
	pattern: anyOf(`contains a lost\+found directory`, `lost\+found'? is not in the form of`,
		`found directory \S*lost\+found`, `lost\+found\S* \(?permission denied`, `exception: \S*/lost\+found`),
	word: say("{container} does not accept the lost+found directory at the root of {volume}",
		"Keep the data in a subdirectory of the volume. Set subPath in the volumeMount, or change the application's "+
			"data directory (PGDATA for PostgreSQL). If the volume already has data, move the data there first"),
}, {
	name:    LostAndFound,
	pattern: anyOf(`--initialize specified but the data directory has files in it`),
	word: say("MySQL cannot initialize its data directory, because {volume} is not empty. "+
		"On a new volume, the cause is the lost+found directory",
		"Check what the volume holds. If it has only lost+found, set subPath in the volumeMount of {container}"),
}, {
	name:    ReadOnly,
	pattern: anyOf(`read-only file ?system`),
	when:    both(namesFile, not(isWarning)),
	word: func(e evidence) (string, string) {
		// The message does not show whether its path is in a volume or under readOnlyRootFilesystem.
		return "{container} cannot write, because a filesystem is read-only, probably that of {volume}",
			"Check that the path in the error is in {volume}, and mount a volume there if it is not. " + adviseWritable(e)
	},
}, {
	name: DataLocked,
	pattern: anyOf(`lock db directory: resource temporarily unavailable`, `unable to lock \S*ibdata1,? error: 11`,
		`lock held by another program`, `dbpathinuse`,
		`failed to acquire lock on file \.lock`, `/lock: resource temporarily unavailable`,
		`cannot acquire directory lock`),
	word: say("another process holds the lock on the data in {volume}",
		"Stop the other pod that uses the volume, and do not delete the lock file. In a Deployment, "+
			"use one replica and the strategy Recreate{:claim's pods}"),
}, {
	name:    SELinuxDenied,
	pattern: anyOf(`avc: denied .*tclass=(dir|file)`, `selinux is preventing .* on the (directory|file)`),
	when:    not(mentions(`permissive=1`)),
	word: say("SELinux on {node} denies {container} access to its files",
		"Give all pods that use {volume} the same securityContext.seLinuxOptions.level. "+
			"For a directory on the node, give it the SELinux type container_file_t"),
}, {
	name:    ModeTooOpen,
	pattern: anyOf(`data directory "[^"]*" has (invalid permissions|group or world access)`),
	word: say("PostgreSQL refuses its data directory in {volume}, because other users have access to it. "+
		"The kubelet adds that access when it applies fsGroup",
		"Set the directory's mode to 0700 in an init container, and set securityContext.fsGroupChangePolicy to "+
			"OnRootMismatch in the template of {pod}"),
}, {
	name:    WrongOwner,
	pattern: anyOf(`data directory "[^"]*" has wrong ownership`),
	word: say("the data directory in {volume} belongs to a different user from the one that {container} runs as",
		"Set securityContext.runAsUser in the template of {pod} to the directory's owner, or change the owner"),
}, {
	name:    RootSquashed,
	pattern: ownerChangeRefused,
	when:    both(onShare, not(isWarning)),
	word: say("{server} does not let {container} change the owner or mode of files in {volume}, "+
		"usually because it maps root to another user (root squash)",
		"Set the directory's owner on the server, and set securityContext.runAsUser in the template of {pod} to that "+
			"user. Or export the share with no_root_squash"),
}, {
	name:    WrongOwner,
	pattern: ownerChangeRefused,
	when:    not(isWarning),
	word: say("{container} is not allowed to change the owner or mode of files in {volume}",
		"Set securityContext.runAsUser and fsGroup in the template of {pod} to the application's user and group, and "+
			"keep the data in a subdirectory that the application creates. On NFS, set the owner on the server"),
}, {
	name:    PermissionDenied,
	pattern: anyOf(`permission denied`, `accessdeniedexception: /`, `is not writ(e)?able`),
	when:    both(namesFile, not(either(isWarning, aboutOtherPermission))),
	word: sayWith("{container} is denied access to a file or directory, probably because its user does not own {volume}",
		adviseOwnership),
}}

var ownerChangeRefused = anyOf(`ch(own|mod|grp)\b.*operation not permitted`,
	`operation not permitted, [fl]?ch(own|mod)`,
	`could not change permissions of directory .*operation not permitted`)

var (
	// The kernel also returns ENOSPC and EDQUOT when one of its own tables is full.
	aboutKernelLimit = mentions(`inotify`, `fsnotify`, `watch(er|ers|es|ing)?\b`, `shared memory`, `shm(get|_open)`,
		`sem(get|aphore)`, `cgroup`, `keyring`, `session key`, `mutex`, `bpf`)
	aboutOtherPermission = mentions(`exec\b`, `bind\b`, `listen`, `dial `, `connect`, `socket`, `\.sock\b`, `publickey`,
		`password`, `denied for `, `denied to `, `rpc error`, `https?://`, `code: 403`, `\.(sh|py)'?: permission denied`,
		`\.(key|pem|crt|conf|cnf|ya?ml|toml|ini)\b`)
	// An application continues after a warning, so it exited for another reason.
	isWarning = mentions(`\bwarn(ing)?\b`, `level=(info|debug)`, `\[info\]`, `"level":"(info|debug)"`)
	// namesFile also accepts a relative path, which a database uses for the files in its data directory.
	namesFile = either(namesPath, mentions(`(file|directory) ['"]`, `(open|mkdir|write|read|sync) [\w.-]+/\S*:`,
		`\.(db|rdb|aof|lock)\b`, `append.only (file|dir)`, `fsync`, `fdatasync`, `can't create `))
)
