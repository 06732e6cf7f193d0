package symptom

// Name identifies a cause. Errors with different texts share a name if they have the same cause.
type Name string

// What a pod refers to.
const (
	SecretMissing    Name = "SecretMissing"
	ConfigMapMissing Name = "ConfigMapMissing"
	KeyMissing       Name = "KeyMissing"
	PathMissing      Name = "PathMissing"
	SubPathFailed    Name = "SubPathFailed"
	MountPointWrong  Name = "MountPointWrong"
)

// The node and its devices.
const (
	DriverMissing      Name = "DriverMissing"
	DriverUnreachable  Name = "DriverUnreachable"
	MountHelperMissing Name = "MountHelperMissing"
	NodeDiskFull       Name = "NodeDiskFull"
	DeviceMissing      Name = "DeviceMissing"
	DeviceBusy         Name = "DeviceBusy"
	VolumeInUse        Name = "VolumeInUse"
	IOError            Name = "IOError"
)

// The filesystem.
const (
	WrongFilesystem   Name = "WrongFilesystem"
	FilesystemCorrupt Name = "FilesystemCorrupt"
	DuplicateUUID     Name = "DuplicateUUID"
	BadMountOption    Name = "BadMountOption"
	ReadOnly          Name = "ReadOnly"
	DiskFull          Name = "DiskFull"
	InodesExhausted   Name = "InodesExhausted"
	DiskQuotaExceeded Name = "DiskQuotaExceeded"
	LostAndFound      Name = "LostAndFound"
	DataLocked        Name = "DataLocked"
)

// Ownership and labels of files.
const (
	PermissionDenied    Name = "PermissionDenied"
	WrongOwner          Name = "WrongOwner"
	ModeTooOpen         Name = "ModeTooOpen"
	RootSquashed        Name = "RootSquashed"
	SlowOwnershipChange Name = "SlowOwnershipChange"
	SELinuxConflict     Name = "SELinuxConflict"
	SELinuxDenied       Name = "SELinuxDenied"
)

// File servers.
const (
	ServerUnresolvable Name = "ServerUnresolvable"
	ServerUnreachable  Name = "ServerUnreachable"
	ServerDenied       Name = "ServerDenied"
	ExportMissing      Name = "ExportMissing"
	StaleMount         Name = "StaleMount"
)

// The cloud or storage system.
const (
	BadCredentials     Name = "BadCredentials"
	NotAuthorized      Name = "NotAuthorized"
	KeyUnusable        Name = "KeyUnusable"
	CloudUnreachable   Name = "CloudUnreachable"
	CloudQuotaExceeded Name = "CloudQuotaExceeded"
	RateLimited        Name = "RateLimited"
	NoCapacity         Name = "NoCapacity"
	AttachLimit        Name = "AttachLimit"
	AttachedElsewhere  Name = "AttachedElsewhere"
	DiskMissing        Name = "DiskMissing"
	DiskNotReady       Name = "DiskNotReady"
	MachineMissing     Name = "MachineMissing"
	MachineNotReady    Name = "MachineNotReady"
	DiskTypeMismatch   Name = "DiskTypeMismatch"
	ZoneMismatch       Name = "ZoneMismatch"
	TopologyMismatch   Name = "TopologyMismatch"
)

// What a claim, a class or a snapshot asks for.
const (
	BadParameter           Name = "BadParameter"
	UnsupportedMode        Name = "UnsupportedMode"
	Unsupported            Name = "Unsupported"
	SizeOutOfRange         Name = "SizeOutOfRange"
	SmallerThanSource      Name = "SmallerThanSource"
	OfflineResizeOnly      Name = "OfflineResizeOnly"
	ModifiedTooOften       Name = "ModifiedTooOften"
	HasSnapshots           Name = "HasSnapshots"
	SnapshotMissing        Name = "SnapshotMissing"
	SnapshotNotReady       Name = "SnapshotNotReady"
	SnapshotClassMissing   Name = "SnapshotClassMissing"
	SnapshotClassAmbiguous Name = "SnapshotClassAmbiguous"
)
