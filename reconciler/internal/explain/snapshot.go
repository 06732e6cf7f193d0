package explain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/facts"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const snapshotRisk = "the snapshot is deleted, and with the policy Delete its data too"

// snapshot returns nil if there is none, or it cannot be read.
func (w *Explainer) snapshot(namespace, name string) *facts.Snapshot {
	all := w.Snapshots.In(namespace)
	if i := slices.IndexFunc(all, func(s facts.Snapshot) bool { return s.Name == name }); i >= 0 {
		return &all[i]
	}
	return nil
}

func (w *Explainer) snapshotChain(s *facts.Snapshot) diagnosis.Link {
	link, source := diagnosis.Link{Summary: "not ready"}, w.Claims.Get(s.Namespace, s.Spec.Source.Claim)
	switch about := named(diagnosis.Snapshot, s); {
	case s.DeletionTimestamp != nil:
		link.Finding, link.Summary = w.snapshotTerminating(s), "Terminating"
	case s.Status.Ready:
		link.Finding, link.Summary = fine(about, "it is ready to be restored"), "ready"
	case s.Status.Content == "" && source != nil && source.Spec.VolumeName == "":
		why := reason.SnapshotNotReady.Withf("its claim %q has no volume", source.Name)
		if link.Finding, link.Links = waiting(about, why, s.CreationTimestamp.Time), []diagnosis.Link{w.claimChain(source, nil)}; !link.Links[0].Worst().State.Worse(diagnosis.Idle) {
			link.Finding = toDo(w.because(about, why, link.Since), owner+"starts a pod on that claim, or deletes the snapshot")
		}
	default:
		link.Finding = w.snapshotFinding(s, source)
	}
	if s.Spec.Source.Claim != "" {
		link.Summary += ", of claim " + s.Spec.Source.Claim
	}
	return link
}

// snapshotFinding goes by the status, into which the snapshot controller copies the sidecar's last error.
func (w *Explainer) snapshotFinding(s *facts.Snapshot, source *corev1.PersistentVolumeClaim) diagnosis.Finding {
	about, since, said := named(diagnosis.Snapshot, s), s.CreationTimestamp.Time, s.Status.Error.Message
	switch begun := s.Status.Content != "" || s.Spec.Source.Claim == ""; {
	case !begun && source == nil:
		return toDo(stuckNow(about, reason.SnapshotFailed.Withf("its claim %q does not exist", s.Spec.Source.Claim), since), owner+"creates the snapshot anew, of a claim that exists")
	case !begun && source.DeletionTimestamp != nil:
		return toDo(stuckNow(about, reason.SnapshotFailed.Withf("its claim %q is being deleted, and so cannot be snapshotted", source.Name), since),
			owner+"deletes the snapshot. To keep the data, a cluster administrator sets the volume's policy to Retain first")
	case said != "" && !timedOut.MatchString(said):
		f := toDo(stuckNow(about, reason.SnapshotFailed.Withf("VolumeSnapshot %q could not be taken", s.Name), since),
			"Whoever owns what the error names mends it: the snapshot's class, or a right or a quota in the cloud. It is tried again by itself")
		f.CloudError = said
		return w.orOnlySnapshotClass(f, s, source)
	case s.Status.Taken != nil || said != "":
		return toDo(w.after(longWait, about, reason.SnapshotNotReady.Withf("the storage is still copying its data"), since), cloudAdmin+"looks at the snapshot's state")
	case s.Status.Content != "":
		return toDo(w.because(about, reason.SnapshotNotReady.Withf("no snapshotter has taken up its content %q", s.Status.Content), since),
			admin+"checks that the csi-snapshotter of its class's driver runs")
	default:
		return toDo(w.because(about, reason.SnapshotNotReady.Withf("the snapshot controller has not looked at it"), since), admin+"installs the snapshot controller, or starts it")
	}
}

// orOnlySnapshotClass gives a snapshot whose class is missing the only one of its driver.
func (w *Explainer) orOnlySnapshotClass(f diagnosis.Finding, s *facts.Snapshot, source *corev1.PersistentVolumeClaim) diagnosis.Finding {
	if source == nil || s.Status.Content != "" || w.Limited {
		return f
	}
	driver := volume.DiskOf(w.Volumes.Get("", source.Spec.VolumeName)).Driver
	classes := slices.DeleteFunc(w.SnapshotClasses.In(""), func(c facts.SnapshotClass) bool { return c.Driver != string(driver) })
	if len(classes) != 1 || classes[0].Name == s.Spec.Class {
		return f
	}
	return mendedBy(f, patch(f.Object, `{"spec":{"volumeSnapshotClassName":%s}}`, classes[0].Name))
}

func (w *Explainer) snapshotTerminating(s *facts.Snapshot) diagnosis.Finding {
	about := named(diagnosis.Snapshot, s)
	for _, claim := range sortedByName(w.ClaimsIn(s.Namespace)) {
		if restoredBy(claim) == s.Name {
			f := w.because(about, reason.FinalizerRemains.Withf("VolumeSnapshot %q is kept while claim %q is still to be restored from it", s.Name, claim.Name), lastLifecycleChange(s))
			f = toDo(f, owner+"lets that restore finish, which may take a pod on the claim, or deletes the claim")
			return atRisk(f, command("kubectl delete", named(diagnosis.Claim, claim)), snapshotRisk)
		}
	}
	f := w.terminating(about, s, snapshotRisk+", or stays in the cloud with nothing that names it")
	f.CloudError = s.Status.Error.Message
	return f
}
