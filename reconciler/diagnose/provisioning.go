package diagnose

import (
	"regexp"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/provision"
)

// askedAt is when a claim began to wait. A delayed one does so only from its pod on.
func (w *Explainer) askedAt(claim *corev1.PersistentVolumeClaim) time.Time {
	since := lastLifecycleChange(claim)
	for _, pod := range w.PodsNaming(claim.Namespace, claim.Name) {
		since = engine.Latest(since, lastLifecycleChange(pod))
	}
	return since
}

// provisioning looks behind a claim's wait for its provisioner.
func (w *Explainer) provisioning(claim *corev1.PersistentVolumeClaim, why reason.Reason) diagnosis.Finding {
	about, since := named(diagnosis.Claim, claim), w.askedAt(claim)
	if node := volume.SelectedNode(claim); node != "" && !w.Limited && w.Nodes.Get("", node) == nil {
		f := w.because(about, reason.SelectedNodeGone.Withf("claim %q is to get its disk for node %q, which does not exist",
			claim.Name, node), since)
		return mendedBy(f, command("kubectl annotate", about)+" "+storagehelpers.AnnSelectedNode+"-")
	}
	if f, waits := w.dataSource(claim, since); waits {
		return f
	}
	if class := w.Classes.Get("", volume.ClassOf(claim)); class != nil {
		driver := volume.DriverOf(class.Provisioner)
		if f, vacant := w.vacancy(config.Provision, driver); vacant && f.State == diagnosis.Stuck {
			return f
		}
		if w.does(config.Provision, driver) {
			own := provision.ExplainClaim(w.Cluster, w.Settings, providers.Of(driver), claim, w.Now)
			if own.Trouble {
				return w.because(about, own, since)
			}
			if own.Code != reason.ProvisioningNotAsked && own.Code != reason.Confirming {
				why = own
			}
		}
	}
	// Between two tries a failure that repeats looks like a fresh start.
	if failure := w.presentFailure(claim); failure != nil {
		f := w.because(about, reason.ProvisioningFailed.Withf("the volume of claim %q could not be made", claim.Name), since)
		f.CloudError = failure.Message
		return f
	}
	if copies := claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil; copies &&
		w.latest(claim, withReason(reason.Provisioning.Name)) != nil {
		return w.after(30*w.Patience, about, why, since)
	}
	return w.because(about, why, since)
}

var (
	classWasMissing = regexp.MustCompile(
		`storageclass.storage.k8s.io "[^"]*" not found|StorageClass "[^"]*" .*does not exist`)
	sourceWasAbsent = regexp.MustCompile(`(?i)(snapshot|PVC|claim).*(not (yet )?(ready|bound|found)|does not exist)`)
	// The EBS driver may tire of a slow disk before its sidecar does, and then gives the code Aborted, as for any refusal.
	timedOut = regexp.MustCompile(
		`code = DeadlineExceeded|is already in progress|volume to create: (timed out waiting|context deadline exceeded)`)
)

// presentFailure returns the last failure to provision, unless its cause has been mended since.
func (w *Explainer) presentFailure(claim *corev1.PersistentVolumeClaim) *corev1.Event {
	failure := w.latest(claim, withReason(reason.ProvisioningFailed.Name))
	if !isWarning(failure) {
		return nil
	}
	at, class := facts.RaisedAt(failure), w.Classes.Get("", volume.ClassOf(claim))
	triedBefore := func(e *corev1.Event) bool {
		return e.Reason == reason.Provisioning.Name && !e.FirstTimestamp.After(at)
	}
	switch {
	case classWasMissing.MatchString(failure.Message), class != nil && at.Before(class.CreationTimestamp.Time):
		return nil
	case w.sourceIsReady(claim) && sourceWasAbsent.MatchString(failure.Message):
		return nil
	case timedOut.MatchString(failure.Message) && w.Now.Sub(w.askedAt(claim)) <= w.Patience:
		return nil
	case w.latest(claim, withReason(reason.Provisioning.Name)) != nil && w.latest(claim, triedBefore) == nil:
		return nil
	default:
		return failure
	}
}

// restoredBy returns the name of the snapshot that a claim is still to be restored from, or "".
func restoredBy(claim *corev1.PersistentVolumeClaim) string {
	if source := claim.Spec.DataSource; source != nil && source.Kind == "VolumeSnapshot" && claim.Spec.VolumeName == "" &&
		ptr.Deref(source.APIGroup, "") == snapshotv1.GroupName {
		return source.Name
	}
	return ""
}

// sourceIsReady is false too for a claim with none, or with one that cannot be read.
func (w *Explainer) sourceIsReady(claim *corev1.PersistentVolumeClaim) bool {
	if name := restoredBy(claim); name != "" {
		snapshot := w.snapshot(claim.Namespace, name)
		return snapshot != nil && volumesnapshot.Ready(snapshot)
	}
	original := w.Claims.Get(claim.Namespace, volume.ClonedClaim(claim))
	return original != nil && original.Status.Phase == corev1.ClaimBound
}

// dataSource reports what a restore, a clone or a populator's claim waits for before any provisioner can act.
func (w *Explainer) dataSource(claim *corev1.PersistentVolumeClaim, since time.Time) (diagnosis.Finding, bool) {
	about, restored, cloned := named(diagnosis.Claim, claim), restoredBy(claim), volume.ClonedClaim(claim)
	say := func(kind, name, what string) reason.Reason {
		return reason.WaitingForDataSource.Withf("claim %q is a copy of %s %q, which %s", claim.Name, kind, name, what)
	}
	switch ref := claim.Spec.DataSourceRef; {
	case restored != "" && w.Snapshots.Known(claim.Namespace):
		switch snapshot := w.snapshot(claim.Namespace, restored); {
		case snapshot == nil:
			return stuckNow(about, say("VolumeSnapshot", restored, "does not exist"), since), true
		case !volumesnapshot.Ready(snapshot):
			return waiting(about, say("VolumeSnapshot", restored, "is not ready"), since), true
		}
	case cloned != "":
		switch original := w.Claims.Get(claim.Namespace, cloned); {
		case original == nil:
			return stuckNow(about, say("claim", cloned, "does not exist"), since), true
		case original.Status.Phase != corev1.ClaimBound:
			if w.following[claim.UID] || original == claim ||
				!slices.ContainsFunc(w.sourceChain(claim), func(l diagnosis.Link) bool { return l.State.Worse(diagnosis.Idle) }) {
				return w.because(about, say("claim", cloned, "has no volume, and is getting none"), since), true
			}
			return waiting(about, say("claim", cloned, "has no volume yet"), since), true
		}
	case ref != nil && restored == "" && ref.Kind != "VolumeSnapshot":
		why := reason.LeftToPopulator.Withf("claim %q is to be filled from %s %q by its volume populator",
			claim.Name, ref.Kind, ref.Name)
		f := w.after(longWait, about, why, since)
		if last := w.latest(claim, isWarning); last != nil {
			f = stuckNow(about, why.Withf("%s, and its last warning says: %s", why.Message, last.Message), since)
		}
		return toDo(f, admin+"checks that a populator for this kind is installed, and reads its log"), true
	}
	return diagnosis.Finding{}, false
}

// mostSources bounds a line of clones of clones.
const mostSources = 4

func (w *Explainer) sourceChain(claim *corev1.PersistentVolumeClaim) []diagnosis.Link {
	if w.following[claim.UID] || len(w.following) >= mostSources {
		return nil
	}
	w.following[claim.UID] = true
	defer delete(w.following, claim.UID)
	if name := restoredBy(claim); name != "" && w.snapshot(claim.Namespace, name) != nil {
		return []diagnosis.Link{w.snapshotChain(w.snapshot(claim.Namespace, name))}
	}
	if original := w.Claims.Get(claim.Namespace, volume.ClonedClaim(claim)); original != nil {
		return []diagnosis.Link{w.claimChain(original, nil)}
	}
	return nil
}
