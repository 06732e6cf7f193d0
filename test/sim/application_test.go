package sim_test

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The promises that only workload histories judge.
const (
	noLoss   = "no data is lost"
	noMix    = "no pod runs on a mix"
	oneDown  = "one replica at a time"
	oneWins  = "one command at a time"
	truthful = "success is true"
)

// contents is what a disk holds. A snapshot and its restore carry it to another disk.
type contents struct {
	// dataset is nil for an empty disk.
	dataset *dataset
	// lastWrite numbers the last write. A pod writes the same number to all its disks.
	lastWrite int
	// source is the disk that this one is a copy of, and copies is how many copies lead to this one.
	source *storage
	copies int
}

// dataset is the data of one claim, from the first start of a pod on an empty disk.
type dataset struct {
	claim string
	// newest has the last write that the application has acknowledged.
	newest *storage
}

func (s *storage) copied() contents {
	return contents{dataset: s.dataset, lastWrite: s.lastWrite, source: s, copies: s.copies + 1}
}

func (s *storage) describe() string {
	return fmt.Sprintf("%s (write %d, copied %d times)", s.name, s.lastWrite, s.copies)
}

func (wl *workload) startApplication(volumes []*kubeletPod) {
	pod := volumes[0].pod
	wl.w.counts["starts of a replica"]++
	for i, v := range volumes {
		wl.judgeAge(pod, v.storage)
		wl.judgeEmptyStart(pod.Spec.Volumes[i].PersistentVolumeClaim.ClaimName, v)
	}
	wl.judgeMix(volumes)
	wl.judgeBarrier(volumes)
	delete(wl.downForMove, pod.Name)
	wl.write(volumes)
}

// stopApplication reports whether the application has stopped. It writes until then.
func (wl *workload) stopApplication(volumes []*kubeletPod) bool {
	w, first := wl.w, volumes[0]
	if first.shutsDown.IsZero() {
		takes := w.upTo(pick(w, 50*time.Millisecond, 50*time.Millisecond, time.Second, 5*time.Second))
		first.shutsDown = time.Now().Add(takes)
		w.after(takes, w.wakeActors)
	}
	if time.Now().Before(first.shutsDown) {
		return false
	}
	wl.write(volumes)
	return true
}

// write stands for all writes since the last one. So a snapshot of a running pod's disk always lacks a write.
func (wl *workload) write(volumes []*kubeletPod) {
	wl.writes++
	for i, v := range volumes {
		s := v.storage
		if s.dataset == nil {
			s.dataset = &dataset{claim: v.pod.Spec.Volumes[i].PersistentVolumeClaim.ClaimName}
		}
		s.dataset.newest, s.lastWrite, s.written, s.wantedBack = s, wl.writes, true, false
		wl.w.note("pod %s: writes to %s", v.pod.Name, s.describe())
	}
}

// judgeAge wants the newest acknowledged write on a disk, unless the operator has asked for this very disk.
func (wl *workload) judgeAge(pod *corev1.Pod, s *storage) {
	if s.dataset != nil && s.lastWrite != s.dataset.newest.lastWrite && !s.wantedBack {
		wl.w.broken(noLoss, "pod %s starts on %s, and its last write is on %s",
			pod.Name, s.describe(), s.dataset.newest.describe())
	}
}

// judgeEmptyStart lets no pod start on an empty disk under a name that a command has freed in order to give it data.
func (wl *workload) judgeEmptyStart(claim string, v *kubeletPod) {
	s, freed := v.storage, wl.freedByCommand[claim]
	if s.dataset == nil && s.givenTo == "" && freed != "" && freed != v.claim && wl.isPromised(claim) {
		wl.w.broken(noLoss, "a pod starts on the empty disk %s, while claim %s is to get its data", s.name, claim)
	}
}

// isPromised reports whether an operation that is under way is to give a volume to a claim.
func (wl *workload) isPromised(claim string) bool {
	return slices.ContainsFunc(wl.w.volumes(), func(pv *corev1.PersistentVolume) bool {
		r := wl.w.storageOf(pv).record
		return r != nil && r.Role == "" && r.To.Claim.Name == claim
	})
}

func (wl *workload) judgeMix(volumes []*kubeletPod) {
	w, pod := wl.w, volumes[0].pod
	a, b := volumes[0].storage, volumes[len(volumes)-1].storage
	if a.lastWrite == b.lastWrite && (a.copies == b.copies || a.dataset == nil) || wl.mixed[pod.Name] {
		return
	}
	// The pod's writes now join disks that did not belong together, so nothing can be said of its later starts.
	wl.mixed[pod.Name] = true
	switch {
	case wl.lostItsPartner(a) || wl.lostItsPartner(b):
		w.counts["excused mixes: the other disk was erased after a prune, and no command had recorded it"]++
	case a.wasUndeletedAlone() || b.wasUndeletedAlone():
		w.counts["excused mixes: the operator undeleted an empty claim whose sibling had no disk to restore"]++
	case wl.hasClaimIn(wl.slipped, pod):
		w.counts["excused mixes: a pruned claim that took no finalizer went during an operation"]++
	default:
		w.broken(noMix, "pod %s starts on %s and %s", pod.Name, a.describe(), b.describe())
	}
}

// lostItsPartner reports whether the other disk with a disk's last write is gone. judgeErasure has allowed that.
func (wl *workload) lostItsPartner(s *storage) bool {
	return s.dataset != nil && !slices.ContainsFunc(wl.w.cloud.disks, func(d *disk) bool {
		other := wl.w.storages[string(d.id)]
		return other.dataset != s.dataset && other.lastWrite == s.lastWrite && other.copies == s.copies &&
			!d.releasedForDeletion
	})
}

// wasUndeletedAlone is for a claim that was pruned before its pod ever ran. No command can tell that it is empty.
func (s *storage) wasUndeletedAlone() bool {
	return s.dataset == nil && s.undeleted && (s.prunedWith == nil || s.prunedWith.disk.releasedForDeletion)
}

func (wl *workload) hasClaimIn(names map[string]bool, pod *corev1.Pod) bool {
	return slices.ContainsFunc(wl.claimNames(pod.Name), func(name string) bool { return names[name] })
}

// judgeBarrier lets no replica start on restored data while another still runs on the volume that the same undelete
// is to replace.
func (wl *workload) judgeBarrier(volumes []*kubeletPod) {
	w, pod := wl.w, volumes[0].pod
	restoredBy := volumes[0].storage.record
	if restoredBy == nil || restoredBy.Kind != undeleteKind || restoredBy.Role != "" {
		return
	}
	for _, other := range w.podsMounting(nil) {
		r := other.storage.record
		if other.pod.Name == pod.Name || other.stage != running || r == nil || r.Role != "displaced" ||
			r.Kind != undeleteKind || r.Operation != restoredBy.Operation {
			continue
		}
		// Such a name is free as soon as its pod has stopped, and its next claim binds the reserved volume.
		if wl.hasClaimIn(wl.unheld, pod) {
			w.counts["excused early starts: a pruned claim that took no finalizer went during an operation"]++
			return
		}
		w.broken(noMix, "pod %s starts on restored data, while pod %s still runs on %s",
			pod.Name, other.pod.Name, other.storage.describe())
	}
}
