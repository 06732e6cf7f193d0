package volume

import (
	"cmp"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	nfsDriver = "nfs.csi.k8s.io"
	efsDriver = "efs.csi.aws.com"
)

// Place is a directory that a PV or a pod mounts. The zero Place is no directory.
type Place struct {
	// Server is an NFS server's normalized name, or an EFS file system's ID. It is "" for a directory on a node.
	Server string `json:"server,omitempty"`
	// AccessPoint is the ID of an EFS access point. If it is set, Dir is relative to a directory that only AWS knows.
	AccessPoint string `json:"accessPoint,omitempty"`
	Dir         string `json:"dir,omitempty"`
}

// PlaceOf returns the directory of a PV.
func PlaceOf(pv *corev1.PersistentVolume) Place {
	switch source := &pv.Spec; {
	case source.NFS != nil:
		return placeOnServer(source.NFS.Server, source.NFS.Path)
	case source.CSI != nil && source.CSI.Driver == nfsDriver:
		return placeOfNFSDriver(source.CSI.VolumeAttributes)
	case source.CSI != nil && source.CSI.Driver == efsDriver:
		// The handle is FILESYSTEM:PATH:ACCESSPOINT.
		parts := append(strings.Split(strings.TrimPrefix(source.CSI.VolumeHandle, "efs:"), ":"), "", "")
		place := placeOnServer(parts[0], parts[1])
		place.AccessPoint = strings.ToLower(parts[2])
		return place
	case source.HostPath != nil:
		return Place{Dir: path.Join("/", source.HostPath.Path)}
	case source.Local != nil:
		return Place{Dir: path.Join("/", source.Local.Path)}
	default:
		return Place{}
	}
}

// InlinePlace returns the directory that a pod's volume mounts without a claim.
func InlinePlace(v *corev1.Volume) Place {
	switch {
	case v.NFS != nil:
		return placeOnServer(v.NFS.Server, v.NFS.Path)
	case v.CSI != nil && v.CSI.Driver == nfsDriver:
		return placeOfNFSDriver(v.CSI.VolumeAttributes)
	case v.HostPath != nil:
		return Place{Dir: path.Join("/", v.HostPath.Path)}
	default:
		return Place{}
	}
}

func placeOfNFSDriver(attributes map[string]string) Place {
	// The NFS CSI driver ignores the case of attribute keys.
	lower := map[string]string{}
	for key, value := range attributes {
		// The result must not depend on the map's order.
		lower[strings.ToLower(key)] = max(lower[strings.ToLower(key)], value)
	}
	if lower["server"] == "" {
		return Place{}
	}
	return placeOnServer(lower["server"], path.Join(lower["share"], lower["subdir"]))
}

func placeOnServer(server, dir string) Place {
	return Place{Server: cmp.Or(ServerName(server), "unnamed"), Dir: path.Join("/", dir)}
}

var (
	efsHost = regexp.MustCompile(`(?:^|\.)(fs-[0-9a-f]+)\.efs(?:-fips)?\.`)
	efsID   = regexp.MustCompile(`^fs-[0-9a-f]+$`)
)

// ServerName normalizes a server's name, so that spellings that certainly mean the same server compare equal. It never
// queries DNS, which can give each node a different answer.
func ServerName(name string) string {
	name = strings.Trim(strings.ToLower(strings.TrimSpace(name)), ".[]")
	if address, err := netip.ParseAddr(name); err == nil {
		return address.Unmap().WithZone("").String()
	}
	if match := efsHost.FindStringSubmatch(name); match != nil {
		return match[1]
	}
	return name
}

// Export names the server, with the access point if there is one.
func (p Place) Export() string {
	if p.AccessPoint == "" {
		return p.Server
	}
	return p.Server + ":" + p.AccessPoint
}

// OnEFS reports whether the server is known to be an EFS file system.
func (p Place) OnEFS() bool { return efsID.MatchString(p.Server) }

// ServerResembles reports whether two places have the same server name, or one name is a short form of the other.
func (p Place) ServerResembles(other Place) bool {
	return strings.HasPrefix(p.Server+".", other.Server+".") || strings.HasPrefix(other.Server+".", p.Server+".")
}

// Position says where one directory may be, relative to another.
type Position int

// The positions.
const (
	Apart Position = iota
	Above
	Same
	Inside
)

// Locate returns the position of other relative to p, assuming that both are on the same machine. It assumes that
// because any two names or addresses can belong to one server. Only two different EFS file system IDs prove otherwise.
func (p Place) Locate(other Place) Position {
	switch {
	case p.Dir == "" || other.Dir == "" || (p.Server == "") != (other.Server == ""):
		return Apart
	case p.Server != other.Server && p.OnEFS() && other.OnEFS():
		return Apart
	case p.AccessPoint != other.AccessPoint:
		return p.locateAcrossAccessPoint(other)
	case p.Dir == other.Dir:
		return Same
	case isBelow(other.Dir, p.Dir):
		return Inside
	case isBelow(p.Dir, other.Dir):
		return Above
	default:
		return Apart
	}
}

// locateAcrossAccessPoint treats two access points as Apart, because the EFS driver gives each its own directory.
func (p Place) locateAcrossAccessPoint(other Place) Position {
	switch {
	case p.Server != other.Server || p.AccessPoint != "" && other.AccessPoint != "":
		return Apart
	case other.AccessPoint == "" && other.Dir == "/":
		return Above
	default:
		return Inside
	}
}

func isBelow(dir, parent string) bool {
	return strings.HasPrefix(dir, strings.TrimSuffix(parent, "/")+"/")
}

var systemDirs = []string{
	"/", "/bin", "/boot", "/dev", "/etc", "/etc/kubernetes", "/home", "/lib", "/lib64", "/proc", "/root", "/run",
	"/sbin", "/sys", "/usr", "/var", "/var/lib", "/var/lib/containerd", "/var/lib/etcd", "/var/lib/kubelet",
	"/var/log", "/var/run",
}

// IsSystemDir reports whether the place is one of a node's system directories.
func (p Place) IsSystemDir() bool { return p.Server == "" && slices.Contains(systemDirs, p.Dir) }
