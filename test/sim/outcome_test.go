package sim_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
)

// pledge is what a command has taken on.
type pledge struct {
	began time.Time
	// firstWrite and lastWrite are places in the API server's log, or 0.
	firstWrite, lastWrite int
	// rivals lists the running commands whose record it has replaced, or that have replaced its own.
	rivals []*command
	// promised has the disk whose data each claim is to get, and delivered the claims that have had it since.
	promised  map[string]*storage
	delivered map[string]bool
	// copies says that the claims are to get copies of those disks.
	copies bool
}

func (o *operator) commandNamed(by string) *command {
	if !byCommand(by) {
		return nil
	}
	return o.commands[slices.IndexFunc(o.commands, func(c *command) bool { return c.name == by })]
}

func (o *operator) notePlan(c *command) {
	c.pledge = pledge{began: time.Now(), promised: map[string]*storage{}, delivered: map[string]bool{}}
}

func (o *operator) prunedSince(c *command) bool { return o.lastPrune.After(c.began) }

func (c *command) noteWrite(at int) {
	if c.firstWrite == 0 {
		c.firstWrite = at
	}
	c.lastWrite, c.w.lastWrite = at, time.Now()
}

func (c *command) noteRecord(s *storage) {
	if other := s.recordedBy; other != nil && other != c && other.runs() {
		c.rivals, other.rivals = append(c.rivals, other), append(other.rivals, c)
	}
	s.recordedBy = c
	if s.record == nil {
		s.recordedBy = nil
	}
	if r := s.record; r != nil && r.Role == "" {
		name := r.To.Claim.Name
		c.promised[name], c.copies = s, r.Kind == moveKind && r.Copy != nil
		if claim := c.w.workload.claim(name); c.w.boundTo(claim) != nil && !deleting(claim) {
			c.noteDelivery(name, c.w.storageOf(c.w.boundTo(claim)))
		}
	}
}

func (o *operator) noteDelivery(claim string, s *storage) {
	for _, c := range filter(o.commands, (*command).runs) {
		c.noteDelivery(claim, s)
	}
}

func (c *command) noteDelivery(claim string, s *storage) {
	c.delivered[claim] = c.delivered[claim] || c.keepsPromise(claim, s)
}

func (c *command) keepsPromise(claim string, s *storage) bool {
	if c.copies {
		return s.source != nil && s.source == c.promised[claim]
	}
	return s == c.promised[claim]
}

// judgeSuccess judges a command that exits with 0.
func (o *operator) judgeSuccess(c *command) {
	w := o.w
	if c.firstWrite == 0 {
		return
	}
	w.counts[didFinish+c.kind()]++
	if !o.isUnderWay() { // After move --to or --no-wait, a replica may still be down when the move has ended.
		clear(o.downForMove)
	}
	disturbed := o.prunedSince(c)
	for _, other := range filter(o.commands, func(other *command) bool { return other != c }) {
		disturbed = disturbed || other.lastWrite > c.firstWrite
		if other.ended && !other.killed && other.err == nil && slices.Contains(c.rivals, other) {
			w.broken(oneWins, "%s and %s have worked on one volume at the same time, and both succeed", other.name, c.name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.promised)) {
		pv := w.boundTo(o.claim(name))
		switch {
		case !c.delivered[name]:
			w.broken(truthful, "%s succeeds, and claim %s never got %s", c.name, name, c.promised[name].describe())
		case disturbed:
		case pv == nil || deleting(o.claim(name)) || !c.keepsPromise(name, w.storageOf(pv)):
			w.broken(truthful, "%s succeeds, and claim %s does not have %s", c.name, name, c.promised[name].describe())
		case c.copies && pv.Spec.StorageClassName != otherClass:
			w.broken(truthful, "%s succeeds, and claim %s has a volume of class %s", c.name, name, pv.Spec.StorageClassName)
		}
	}
}

// workloadAtRest returns the first thing that an operation has left behind.
func (w *world) workloadAtRest() error {
	wl := w.workload
	if wl == nil {
		return nil
	}
	for _, obj := range slices.Concat(w.api.objects[cache.Volume], w.api.objects[cache.Claim],
		w.api.objects[cache.StatefulSet]) {
		for _, key := range []string{annRecord, "moorage.dev/reserved-in", "moorage.dev/moved"} {
			if obj.GetAnnotations()[key] != "" {
				return fmt.Errorf("%s still has the annotation %s", title(obj), key)
			}
		}
		if slices.Contains(obj.GetFinalizers(), holdFinalizer) || slices.Contains(obj.GetFinalizers(), sourceProtection) {
			return fmt.Errorf("%s still has the finalizers %q", title(obj), obj.GetFinalizers())
		}
	}
	for _, pv := range w.volumes() {
		if err := wl.volumeAtRest(pv); err != nil {
			return err
		}
	}
	switch {
	case len(all[*snapshotv1.VolumeSnapshot](w))+len(w.cloud.snapshots) > 0:
		return fmt.Errorf("%d snapshots are left in the cloud, and %d in the cluster",
			len(w.cloud.snapshots), len(all[*snapshotv1.VolumeSnapshot](w)))
	case len(all[*storagev1.StorageClass](w)) > 2:
		return fmt.Errorf("%s is left", title(all[*storagev1.StorageClass](w)[1]))
	case wl.readyReplicas() < wl.replicas:
		return fmt.Errorf("%d of %d replicas run", wl.readyReplicas(), wl.replicas)
	default:
		return nil
	}
}

func (s *storage) isUnusedCopy() bool { return s.source != nil && !s.claimed }

// countKeptCopies counts the unused copies that volumeAtRest lets stay. A prune has erased the original, with the
// record of the undo, so such a copy is all that is left of the data.
func (wl *workload) countKeptCopies() {
	for _, pv := range wl.w.volumes() {
		if wl.w.storageOf(pv).isUnusedCopy() && wl.w.failure == "" {
			wl.w.counts["excused copies: a prune erased the original before an undo had finished"]++
		}
	}
}

func (wl *workload) volumeAtRest(pv *corev1.PersistentVolume) error {
	s, policy := wl.w.storageOf(pv), pv.Spec.PersistentVolumeReclaimPolicy
	switch owner := wl.w.claimWith(ownerOf(pv)); {
	case ownerOf(pv) == "":
		return fmt.Errorf("volume %s is still reserved for claim %s", pv.Name, reservedFor(pv))
	case s.isUnusedCopy() && !s.source.disk.releasedForDeletion:
		return fmt.Errorf("volume %s is a copy that no claim has used", pv.Name)
	case owner != nil && !deleting(owner) && policy != wl.policy:
		return fmt.Errorf("volume %s of claim %s has the policy %s", pv.Name, owner.Name, policy)
	case owner == nil && s.written && !isFindable(pv, s.dataset.claim):
		return fmt.Errorf("nothing on volume %s says that it has the data of claim %s", pv.Name, s.dataset.claim)
	default:
		return nil
	}
}

// isFindable reports whether a PV without a claim still says whose data it has, as undelete and an undo need.
func isFindable(pv *corev1.PersistentVolume, claim string) bool {
	saved := pv.Annotations["moorage.dev/last-claim"] + pv.Annotations["moorage.dev/moved-from"]
	return pv.Spec.ClaimRef.Namespace == tenants && pv.Spec.ClaimRef.Name == claim ||
		strings.Contains(saved, `"name":"`+claim+`"`)
}
