package check

import (
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// RestoredFrom returns the name of the snapshot that a claim is still to be restored from, or "".
func RestoredFrom(claim *corev1.PersistentVolumeClaim) string {
	source := claim.Spec.DataSource
	if source == nil || source.Kind != "VolumeSnapshot" || ptr.Deref(source.APIGroup, "") != snapshotv1.GroupName ||
		claim.Spec.VolumeName != "" {
		return ""
	}
	return source.Name
}

func (s claimSubject) awaitsRestore() bool {
	return RestoredFrom(s.claim) != "" && s.awaitsProvisioner()
}

// sourceIsReady is false too for a claim that has no source, or one that cannot be read.
func (s claimSubject) sourceIsReady() bool {
	if name := RestoredFrom(s.claim); name != "" {
		snapshot := s.FindSnapshot(s.claim.Namespace, name)
		return snapshot != nil && volumesnapshot.Ready(snapshot)
	}
	original := s.Claims.Get(s.claim.Namespace, volume.ClonedClaim(s.claim))
	return original != nil && original.Status.Phase == corev1.ClaimBound
}

func (s claimSubject) whySourceIsNotReady(kind, name, problem string) reason.Reason {
	return reason.WaitingForDataSource.Withf("claim %q is a copy of %s %q, which %s", s.claim.Name, kind, name, problem)
}

func claimAwaitsSnapshot(s claimSubject) *finding {
	name := RestoredFrom(s.claim)
	switch snapshot := s.FindSnapshot(s.claim.Namespace, name); {
	case snapshot == nil:
		return s.asked().stuck(s.whySourceIsNotReady("VolumeSnapshot", name, "does not exist")).
			fix("Create VolumeSnapshot %q in namespace %q, or recreate the claim with another dataSource. "+
				"To list the snapshots, run: kubectl get volumesnapshots -n %[2]s", name, s.claim.Namespace)
	case !volumesnapshot.Ready(snapshot):
		return s.asked().waiting(s.whySourceIsNotReady("VolumeSnapshot", name, "is not ready"))
	default:
		return nil
	}
}

func claimAwaitsOriginal(s claimSubject) *finding {
	name := volume.ClonedClaim(s.claim)
	switch original := s.Claims.Get(s.claim.Namespace, name); {
	case name == "" || s.sourceIsReady():
		return nil
	case original == nil:
		return s.asked().stuck(s.whySourceIsNotReady("claim", name, "does not exist")).
			fix("Recreate claim %q with a dataSource that names a claim in namespace %q", s.claim.Name, s.claim.Namespace)
	case s.source.State.Worse(diagnosis.Idle):
		return s.asked().waiting(s.whySourceIsNotReady("claim", name, "has no volume yet"))
	default:
		return s.asked().because(s.whySourceIsNotReady("claim", name, "has no volume, and is not getting one")).
			fix("Start a pod that uses claim %q, or recreate claim %q with another dataSource", name, s.claim.Name)
	}
}

func claimAwaitsPopulator(s claimSubject) *finding {
	ref := s.claim.Spec.DataSourceRef
	if ref == nil || ref.Kind == "VolumeSnapshot" || volume.ClonedClaim(s.claim) != "" {
		return nil
	}
	why := reason.LeftToPopulator.Withf("claim %q waits for a volume populator to fill it from %s %q",
		s.claim.Name, ref.Kind, ref.Name)
	f := s.asked().stuckAfter(longWait, why)
	if warning := s.LastWarning(s.claim, time.Time{}); warning != nil {
		f = s.asked().stuck(why).quoting(warning.Message)
	}
	return f.fix("Check that %q exists, and that a populator for its kind is installed. "+
		"To find the populator's pod, run: kubectl get pods -A | grep -i populator", ref.Kind+"/"+ref.Name)
}
