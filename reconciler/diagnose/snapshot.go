package diagnose

import (
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

const snapshotRisk = "the snapshot is deleted, and with the policy Delete its data too"

// snapshot returns nil if there is none, or it cannot be read.
func (w *Explainer) snapshot(namespace, name string) *snapshotv1.VolumeSnapshot {
	all := w.Snapshots.In(namespace)
	if i := slices.IndexFunc(all, func(s snapshotv1.VolumeSnapshot) bool { return s.Name == name }); i >= 0 {
		return &all[i]
	}
	return nil
}

func (w *Explainer) snapshotChain(s *snapshotv1.VolumeSnapshot) diagnosis.Link {
	link, source := diagnosis.Link{Summary: "not ready"}, w.Claims.Get(s.Namespace, volumesnapshot.SourceClaim(s))
	switch about := named(diagnosis.Snapshot, s); {
	case s.DeletionTimestamp != nil:
		link.Finding, link.Summary = w.snapshotTerminating(s), "Terminating"
	case volumesnapshot.Ready(s):
		link.Finding, link.Summary = fine(about, "it is ready to be restored"), "ready"
	case volumesnapshot.ContentName(s) == "" && source != nil && source.Spec.VolumeName == "":
		why := reason.SnapshotNotReady.Withf("its claim %q has no volume", source.Name)
		if link.Finding, link.Links = waiting(about, why, s.CreationTimestamp.Time),
			[]diagnosis.Link{w.claimChain(source, nil)}; !link.Links[0].Worst().State.Worse(diagnosis.Idle) {
			link.Finding = toDo(w.because(about, why, link.Since), owner+"starts a pod on that claim, or deletes the snapshot")
		}
	default:
		link.Finding = w.snapshotFinding(s, source)
	}
	if volumesnapshot.SourceClaim(s) != "" {
		link.Summary += ", of claim " + volumesnapshot.SourceClaim(s)
	}
	return link
}

// snapshotFinding goes by the status, into which the snapshot controller copies the sidecar's last error.
func (w *Explainer) snapshotFinding(
	s *snapshotv1.VolumeSnapshot, source *corev1.PersistentVolumeClaim,
) diagnosis.Finding {
	about, since, said := named(diagnosis.Snapshot, s), s.CreationTimestamp.Time, volumesnapshot.LastError(s)
	switch begun := volumesnapshot.ContentName(s) != "" || volumesnapshot.SourceClaim(s) == ""; {
	case !begun && source == nil:
		return toDo(stuckNow(about, reason.SnapshotFailed.Withf("its claim %q does not exist", volumesnapshot.SourceClaim(s)),
			since), owner+"creates the snapshot anew, of a claim that exists")
	case !begun && source.DeletionTimestamp != nil:
		return toDo(stuckNow(about,
			reason.SnapshotFailed.Withf("its claim %q is being deleted, and so cannot be snapshotted", source.Name), since),
			owner+"deletes the snapshot. To keep the data, a cluster administrator sets the volume's policy to Retain first")
	case said != "" && !timedOut.MatchString(said):
		f := toDo(stuckNow(about, reason.SnapshotFailed.Withf("VolumeSnapshot %q could not be taken", s.Name), since),
			"Whoever owns what the error names mends it: the snapshot's class, or a right or a quota in the cloud. "+
				"It is tried again by itself")
		f.CloudError = said
		return w.orOnlySnapshotClass(f, s, source)
	case volumesnapshot.Status(s).CreationTime != nil || said != "":
		return toDo(w.after(longWait, about, reason.SnapshotNotReady.Withf("the storage is still copying its data"), since),
			cloudAdmin+"looks at the snapshot's state")
	case volumesnapshot.ContentName(s) != "":
		return toDo(w.because(about,
			reason.SnapshotNotReady.Withf("no snapshotter has taken up its content %q", volumesnapshot.ContentName(s)), since),
			admin+"checks that the csi-snapshotter of its class's driver runs")
	default:
		return toDo(w.because(about, reason.SnapshotNotReady.Withf("the snapshot controller has not looked at it"), since),
			admin+"installs the snapshot controller, or starts it")
	}
}

// orOnlySnapshotClass gives a snapshot whose class is missing the only one of its driver.
func (w *Explainer) orOnlySnapshotClass(
	f diagnosis.Finding, s *snapshotv1.VolumeSnapshot, source *corev1.PersistentVolumeClaim,
) diagnosis.Finding {
	if source == nil || volumesnapshot.ContentName(s) != "" || w.Limited {
		return f
	}
	driver := volume.DiskOf(w.Volumes.Get("", source.Spec.VolumeName)).Driver
	classes := slices.DeleteFunc(w.SnapshotClasses.In(""),
		func(c snapshotv1.VolumeSnapshotClass) bool { return c.Driver != string(driver) })
	if len(classes) != 1 || classes[0].Name == ptr.Deref(s.Spec.VolumeSnapshotClassName, "") {
		return f
	}
	return mendedBy(f, patch(f.Object, `{"spec":{"volumeSnapshotClassName":%s}}`, classes[0].Name))
}

func (w *Explainer) snapshotTerminating(s *snapshotv1.VolumeSnapshot) diagnosis.Finding {
	about := named(diagnosis.Snapshot, s)
	for _, claim := range sortedByName(w.ClaimsIn(s.Namespace)) {
		if restoredBy(claim) == s.Name {
			f := w.because(about,
				reason.FinalizerRemains.Withf("VolumeSnapshot %q is kept while claim %q is still to be restored from it",
					s.Name, claim.Name), lastLifecycleChange(s))
			f = toDo(f, owner+"lets that restore finish, which may take a pod on the claim, or deletes the claim")
			return atRisk(f, command("kubectl delete", named(diagnosis.Claim, claim)), snapshotRisk)
		}
	}
	f := w.terminating(about, s, snapshotRisk+", or stays in the cloud with nothing that names it")
	f.CloudError = volumesnapshot.LastError(s)
	return f
}
