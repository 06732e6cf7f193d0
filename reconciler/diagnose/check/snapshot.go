package check

import (
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/internal/volumesnapshot"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

type snapshotSubject struct {
	subject
	snapshot *snapshotv1.VolumeSnapshot
	// claim is the snapshot's source, and pv is its volume. Either may be nil.
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
	// source is the worst finding in the chain of a claim that has no volume.
	source diagnosis.Finding
}

// snapshotChecks go by the status, into which the snapshot controller copies the sidecar's last error.
var snapshotChecks = newList("volumesnapshot", []check[snapshotSubject]{
	{name: "kept for a restore", when: snapshotSubject.isDeleted, find: snapshotKeptForRestore},
	{name: "kept by a finalizer", when: snapshotSubject.isDeleted, find: snapshotKeptByFinalizer},
	{name: "ready", find: snapshotReady},
	{name: "claim is missing", when: snapshotSubject.hasNotBegun, find: snapshotLacksClaim},
	{name: "claim has no volume", when: snapshotSubject.hasNotBegun, find: snapshotOfUnboundClaim},
	{name: "claim is deleted", when: snapshotSubject.hasNotBegun, find: snapshotOfDeletedClaim},
	{name: "volume is not CSI", when: snapshotSubject.hasNotBegun, needs: needsStorage, find: snapshotOfNonCSIVolume},
	{
		name: "no usable class", when: snapshotSubject.failedBeforeBeginning, needs: needs{facts.NeedSnapshotClasses},
		find: snapshotLacksClass,
	},
	{name: "fails", find: snapshotFails},
	{name: "copying", find: snapshotCopying},
	{name: "snapshotter silent", find: snapshotterSilent},
	{name: "controller silent", find: snapshotControllerSilent},
})

// Snapshot checks a VolumeSnapshot. source is the worst finding in the chain of its claim, if that has no volume.
func (c *Checker) Snapshot(snapshot *snapshotv1.VolumeSnapshot, source diagnosis.Finding) diagnosis.Finding {
	s := snapshotSubject{subject: c.subjectFor(diagnosis.Snapshot, snapshot), snapshot: snapshot, source: source}
	s.claim = c.Claims.Get(snapshot.Namespace, volumesnapshot.SourceClaim(snapshot))
	if s.claim != nil {
		s.pv = c.Volumes.Get("", s.claim.Spec.VolumeName)
	}
	return snapshotChecks.run(s)
}

// FindSnapshot returns nil if there is none, or it cannot be read.
func (c *Checker) FindSnapshot(namespace, name string) *snapshotv1.VolumeSnapshot {
	return c.snapshotsByName(namespace)[name]
}

func (c *Checker) isSnapshotUnderWay(snapshot *snapshotv1.VolumeSnapshot) bool {
	return c.Snapshot(snapshot, diagnosis.Finding{}).State == diagnosis.Waiting
}

func (s snapshotSubject) isDeleted() bool { return s.snapshot.DeletionTimestamp != nil }

func (s snapshotSubject) hasNotBegun() bool {
	return volumesnapshot.ContentName(s.snapshot) == "" && volumesnapshot.SourceClaim(s.snapshot) != ""
}

func (s snapshotSubject) hasFailed() bool {
	message := volumesnapshot.LastError(s.snapshot)
	return message != "" && !timedOut.MatchString(message)
}

func (s snapshotSubject) failedBeforeBeginning() bool { return s.hasNotBegun() && s.hasFailed() }

func (s snapshotSubject) driver() cloud.Driver { return volume.DiskOf(s.pv).Driver }

func snapshotKeptForRestore(s snapshotSubject) *finding {
	claim := findFirst(s.ClaimsWithSource(s.snapshot.Namespace, s.snapshot.Name),
		func(claim *corev1.PersistentVolumeClaim) bool { return RestoredFrom(claim) == s.snapshot.Name })
	if claim == nil {
		return nil
	}
	return s.because(reason.FinalizerRemains.Withf("VolumeSnapshot %q was deleted, but is kept while claim %q is still "+
		"to be restored from it", s.snapshot.Name, claim.Name)).
		fix("Let the restore finish. It may start only when a pod uses claim %q. To see what it waits for, run: %s",
			claim.Name, command("moorage explain", claimObject(claim))).
		lastResort(command("kubectl delete", claimObject(claim)), "This gives up the restore. "+
			"The snapshot is then deleted, and with the policy Delete its data is erased")
}

func snapshotKeptByFinalizer(s snapshotSubject) *finding {
	return s.keptByFinalizer(s.snapshot,
		"If its deletionPolicy is Delete, the snapshot's data is erased, or is left behind in the cloud").
		quoting(volumesnapshot.LastError(s.snapshot))
}

func snapshotReady(s snapshotSubject) *finding {
	if !volumesnapshot.Ready(s.snapshot) {
		return nil
	}
	return s.fine("VolumeSnapshot %q is ready to be restored", s.snapshot.Name)
}

func (s snapshotSubject) notTaken(format string, args ...any) *finding {
	return s.stuck(reason.SnapshotFailed.Withf("VolumeSnapshot %q cannot be taken"+format,
		append([]any{s.snapshot.Name}, args...)...))
}

func snapshotLacksClaim(s snapshotSubject) *finding {
	if s.claim != nil {
		return nil
	}
	return s.notTaken(": its claim %q does not exist", volumesnapshot.SourceClaim(s.snapshot)).
		fix("Recreate the VolumeSnapshot with the name of a claim in namespace %q", s.snapshot.Namespace)
}

func snapshotOfUnboundClaim(s snapshotSubject) *finding {
	if s.claim.Spec.VolumeName != "" {
		return nil
	}
	why := reason.SnapshotNotReady.Withf("VolumeSnapshot %q waits for its claim %q to get a volume",
		s.snapshot.Name, s.claim.Name)
	if s.source.State.Worse(diagnosis.Idle) {
		return s.waiting(why)
	}
	return s.because(why).fix("Start a pod that uses claim %q, or delete the VolumeSnapshot", s.claim.Name)
}

func snapshotOfDeletedClaim(s snapshotSubject) *finding {
	if s.claim.DeletionTimestamp == nil {
		return nil
	}
	return s.notTaken(": its claim %q is being deleted", s.claim.Name).
		fix("Delete the VolumeSnapshot. If you need the claim's data, first see how to keep it: %s",
			command("moorage explain", claimObject(s.claim)))
}

func snapshotOfNonCSIVolume(s snapshotSubject) *finding {
	if s.pv == nil || s.pv.Spec.CSI != nil {
		return nil
	}
	f := s.notTaken(": volume %q of claim %q is not a CSI volume, and only CSI volumes have snapshots",
		s.pv.Name, s.claim.Name).
		quoting(volumesnapshot.LastError(s.snapshot))
	if s.pv.Spec.AWSElasticBlockStore == nil && s.pv.Spec.Cinder == nil {
		return f.fix("Delete the VolumeSnapshot. Take a snapshot in the storage system, or copy the data to a CSI volume")
	}
	return f.fix(
		"Convert the volume to CSI on the same disk, which restarts its pods. Then create the VolumeSnapshot again. "+
			"To see the plan, run: %s --to-csi --evict --dry-run", command("moorage move", claimObject(s.claim)))
}

// snapshotLacksClass is for a snapshot whose class does not exist, or that has none and gets no default.
func snapshotLacksClass(s snapshotSubject) *finding {
	named, all := ptr.Deref(s.snapshot.Spec.VolumeSnapshotClassName, ""), s.SnapshotClasses.In("")
	if s.driver() == "" ||
		slices.ContainsFunc(all, func(c snapshotv1.VolumeSnapshotClass) bool { return c.Name == named }) {
		return nil
	}
	var usable []string
	for _, class := range all {
		if class.Driver == string(s.driver()) {
			usable = append(usable, class.Name)
		}
	}
	f := s.notTaken(": VolumeSnapshotClass %q does not exist", named)
	if named == "" {
		f = s.notTaken(": it names no VolumeSnapshotClass, and driver %q does not have exactly one default", s.driver())
	}
	f.quoting(volumesnapshot.LastError(s.snapshot))
	if len(usable) == 0 {
		return f.fix("Create a VolumeSnapshotClass for driver %q, and name it in the snapshot's volumeSnapshotClassName",
			s.driver())
	}
	slices.Sort(usable)
	setClass := patchCommand(s.object, `{"spec":{"volumeSnapshotClassName":%s}}`, usable[0])
	if len(usable) > 1 {
		return f.fix("Give the snapshot one of these VolumeSnapshotClasses: %s. For example: %s",
			terminal.AbbreviateList(usable), setClass)
	}
	return f.fix("Give the snapshot the only VolumeSnapshotClass of its driver, %q", usable[0]).run(setClass)
}

func snapshotFails(s snapshotSubject) *finding {
	if !s.hasFailed() {
		return nil
	}
	source := s.snapshotterOf(s.driver())
	if s.hasNotBegun() {
		source = snapshotController
	}
	return s.notTaken("").
		storageError(volumesnapshot.LastError(s.snapshot), symptom.Subject{Claim: s.claim, Volume: s.pv}, source)
}

func snapshotCopying(s snapshotSubject) *finding {
	if volumesnapshot.Status(s.snapshot).CreationTime == nil && volumesnapshot.LastError(s.snapshot) == "" {
		return nil
	}
	f := s.stuckAfter(longWait,
		reason.SnapshotNotReady.Withf("the storage system is still copying the data of VolumeSnapshot %q", s.snapshot.Name))
	return f.orCheckRunning(s.snapshotterOf(s.driver()))
}

func snapshotterSilent(s snapshotSubject) *finding {
	content := volumesnapshot.ContentName(s.snapshot)
	if content == "" {
		return nil
	}
	return s.because(reason.SnapshotNotReady.Withf(
		"no snapshotter has started on VolumeSnapshot %q (VolumeSnapshotContent %q)",
		s.snapshot.Name, content)).orCheckRunning(s.snapshotterOf(s.driver()))
}

func snapshotControllerSilent(s snapshotSubject) *finding {
	return s.because(reason.SnapshotNotReady.Withf("the snapshot controller has not looked at VolumeSnapshot %q",
		s.snapshot.Name)).
		fix("Install the snapshot controller, which is separate from the CSI driver. If it is installed, read its log%s",
			snapshotController.log())
}
