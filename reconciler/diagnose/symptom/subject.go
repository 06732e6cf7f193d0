package symptom

import (
	"cmp"

	"slices"

	"moorage.dev/moorage/internal/volume"
)

func (s Subject) podName() string {
	if s.Pod == nil {
		return ""
	}
	return s.Pod.Name
}

func (s Subject) claimName() string {
	if s.Claim == nil {
		return ""
	}
	return s.Claim.Name
}

func (s Subject) ownNamespace() string {
	switch {
	case s.Pod != nil:
		return s.Pod.Namespace
	case s.Claim != nil:
		return s.Claim.Namespace
	default:
		return ""
	}
}

func (s Subject) volumeName() string {
	switch {
	case s.Volume != nil:
		return s.Volume.Name
	case s.Claim != nil:
		return s.Claim.Spec.VolumeName
	default:
		return ""
	}
}

func (s Subject) className() string {
	switch {
	case s.Class != nil:
		return s.Class.Name
	case s.Claim != nil:
		return volume.ClassOf(s.Claim)
	default:
		return ""
	}
}

func (s Subject) nodeName() string {
	if s.Node == "" && s.Pod != nil {
		return s.Pod.Spec.NodeName
	}
	return s.Node
}

func (s Subject) ownDriver() string {
	if s.Volume == nil && s.Class != nil {
		return string(volume.DriverOf(s.Class.Provisioner))
	}
	return string(volume.DiskOf(s.Volume).Driver)
}

func (s Subject) serverName() string {
	if s.Volume == nil {
		return ""
	}
	return volume.PlaceOf(s.Volume).Server
}

// hostPath returns the path of a local or hostPath volume.
func (s Subject) hostPath() string {
	switch {
	case s.Volume == nil:
		return ""
	case s.Volume.Spec.Local != nil:
		return s.Volume.Spec.Local.Path
	case s.Volume.Spec.HostPath != nil:
		return s.Volume.Spec.HostPath.Path
	default:
		return ""
	}
}

var shareDrivers = []string{"nfs.csi.k8s.io", "efs.csi.aws.com", "smb.csi.k8s.io", "nfs.manila.csi.openstack.org"}

// onShare reports whether the volume is known to be a directory on a file server.
func onShare(e evidence) bool {
	return e.serverName() != "" || slices.Contains(shareDrivers, e.ownDriver())
}

func hasMountOptions(e evidence) bool { return e.Volume != nil && len(e.Volume.Spec.MountOptions) > 0 }

// isCopy reports whether the claim was restored from a snapshot or cloned.
func isCopy(e evidence) bool { return e.Claim != nil && e.Claim.Spec.DataSource != nil }

// isUnbound reports whether the claim can be recreated without losing data.
func isUnbound(e evidence) bool { return e.Volume == nil && e.volumeName() == "" }

func isClone(e evidence) bool { return e.Claim != nil && volume.ClonedClaim(e.Claim) != "" }

// declaredReadOnly reports whether the PV, or the pod's reference to the claim, asks for a read-only mount.
func (s Subject) declaredReadOnly() bool {
	if s.Volume != nil && (volume.ReadOnly(s.Volume) || slices.Contains(s.Volume.Spec.MountOptions, "ro")) {
		return true
	}
	if s.Pod == nil {
		return false
	}
	for _, v := range s.Pod.Spec.Volumes {
		if ref := v.PersistentVolumeClaim; ref != nil && ref.ClaimName == s.claimName() && ref.ReadOnly {
			return true
		}
	}
	return false
}

func (s Subject) mountSecretName() string {
	if s.Volume == nil || s.Volume.Spec.CSI == nil {
		return ""
	}
	csi := s.Volume.Spec.CSI
	if ref := cmp.Or(csi.NodeStageSecretRef, csi.NodePublishSecretRef); ref != nil {
		return ref.Namespace + "/" + ref.Name
	}
	return ""
}
