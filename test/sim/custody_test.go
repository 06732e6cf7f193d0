package sim_test

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
)

const (
	annRecord     = "moorage.dev/move"
	holdFinalizer = "moorage.dev/moving"
)

// record is what the judges read of an operation's record on a PV.
type record struct {
	Kind, Role, Operation string
	To                    struct{ Claim struct{ Name string } }
	Copy                  *struct{}
}

func hasRecord(pv *corev1.PersistentVolume) bool { return pv != nil && pv.Annotations[annRecord] != "" }

func recordOn(pv *corev1.PersistentVolume) (r *record) {
	if hasRecord(pv) {
		_ = json.Unmarshal([]byte(pv.Annotations[annRecord]), &r)
	}
	return r
}

// custody is what the judges remember of a disk.
type custody struct {
	// record is the one that its PV has now, or nil.
	record     *record
	recordedBy *command
	// written says that a pod has written to this very disk, and claimed that a user's claim has had it.
	written, claimed bool
	// pruned says that the GitOps tool has deleted the last of those claims.
	pruned bool
	// prunedWith is the disk that its pod's other claim had then, or nil.
	prunedWith *storage
	// forfeited says that its claim was pruned under the policy Delete, and that no command has retained it since.
	forfeited bool
	// policyRestored says that a command has given its PV the policy Delete again.
	policyRestored bool
	// wantedBack says that an undo, or the undelete of its pruned claim, has asked for it since its last write.
	wantedBack bool
	// undeleted says that the last record on its PV was that of its own undelete.
	undeleted bool
	// givenTo is the claim that a command has last named in its PV's claimRef.
	givenTo string
	// lastOperation is the kind of the last undelete or move that recorded it.
	lastOperation string
}

// wasGivenTo is P3's one exception: a command has given a claim's data to a new claim of the same name.
func (s *storage) wasGivenTo(pod *corev1.Pod) bool {
	return s.dataset != nil && s.givenTo == s.dataset.claim && usesClaim(pod, s.givenTo)
}

// ledger is what the judges remember of a workload.
type ledger struct {
	writes    int
	lastPrune time.Time
	// prunedUnheld has the claims that were pruned without the protocol's finalizer. stoppedByCommand has the claims
	// whose pod a command has stopped.
	prunedUnheld, stoppedByCommand map[types.UID]bool
	// unheld has the names whose last claim was pruned in that way, and went during an operation. No command can hold
	// such a name. slipped has those of them whose pod stopped by itself, perhaps between two reservations.
	unheld, slipped map[string]bool
	// freedByCommand has each claim that a command has deleted since the last prune, to give its name other data.
	freedByCommand map[string]types.UID
	// downForMove has the replicas that a move has stopped, and mixed those that have started on an excused mix.
	downForMove, mixed map[string]bool
}

func newLedger() ledger {
	return ledger{
		prunedUnheld: map[types.UID]bool{}, slipped: map[string]bool{}, downForMove: map[string]bool{},
		mixed: map[string]bool{}, unheld: map[string]bool{},
		stoppedByCommand: map[types.UID]bool{}, freedByCommand: map[string]types.UID{},
	}
}

func (wl *workload) notePrune() {
	wl.lastPrune = time.Now()
	clear(wl.downForMove)
	clear(wl.freedByCommand)
}

func (wl *workload) judge(by string, old, obj cache.Object) {
	c := wl.operator.commandNamed(by)
	if c != nil {
		c.noteWrite(len(wl.w.api.log))
	}
	switch obj := obj.(type) {
	case *appsv1.StatefulSet:
		wl.controller.wake()
	case *corev1.Pod:
		wl.controller.wake()
		if before, _ := old.(*corev1.Pod); c != nil {
			wl.judgeStop(c, before)
		}
	case *corev1.PersistentVolumeClaim:
		before, _ := old.(*corev1.PersistentVolumeClaim)
		wl.followClaim(by, before, obj)
	case *corev1.PersistentVolume:
		if before, _ := old.(*corev1.PersistentVolume); c != nil {
			wl.judgeVolumeWrite(c, before, obj)
		}
		if wl.w.api.get(cache.RefOf(obj)) == nil {
			wl.judgeErasure(wl.w.storageOf(obj), "loses its PV")
		}
		if isUsers(wl.w.claimWith(ownerOf(obj))) {
			wl.w.storageOf(obj).claimed = true
		}
	}
}

func (wl *workload) followClaim(by string, old, claim *corev1.PersistentVolumeClaim) {
	w := wl.w
	if !isUsers(claim) {
		return
	}
	if pv := w.boundTo(claim); pv != nil && !deleting(claim) {
		w.storageOf(pv).pruned = false
		wl.operator.noteDelivery(claim.Name, w.storageOf(pv))
	}
	if byCommand(by) && old != nil && !deleting(old) && deleting(claim) {
		delete(wl.freedByCommand, claim.Name)
		if wl.isPromised(claim.Name) {
			wl.freedByCommand[claim.Name] = claim.UID
		}
	}
	if by == byGitOps && old != nil {
		wl.prunedUnheld[claim.UID] = !slices.Contains(claim.Finalizers, holdFinalizer)
		for _, pv := range filter(w.volumes(), func(pv *corev1.PersistentVolume) bool { return ownerOf(pv) == claim.UID }) {
			s := w.storageOf(pv)
			s.pruned, s.prunedWith = true, wl.diskBeside(claim.Name)
			if pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
				continue
			}
			// The leader protects a new claim some time after it is bound. A command must leave no such gap.
			s.forfeited = !s.policyRestored || wl.isProtected(claim)
		}
	}
	if w.api.get(cache.RefOf(claim)) == nil {
		wl.unheld[claim.Name] = wl.prunedUnheld[claim.UID] && wl.operator.isUnderWay()
		wl.slipped[claim.Name] = wl.unheld[claim.Name] && !wl.stoppedByCommand[claim.UID]
	}
}

// diskBeside returns the disk of the other claim of a claim's pod, or nil.
func (wl *workload) diskBeside(name string) *storage {
	_, pod, _ := strings.Cut(name, "-")
	for _, other := range wl.claimNames(pod) {
		claim := wl.claim(other)
		for _, pv := range wl.w.volumes() {
			if other != name && claim != nil && ownerOf(pv) == claim.UID {
				return wl.w.storageOf(pv)
			}
		}
	}
	return nil
}

// isProtected reports whether a claim has all the protection that the duties give.
func (wl *workload) isProtected(claim *corev1.PersistentVolumeClaim) bool {
	return !wl.w.settings.Does("undelete") || slices.Contains(claim.Finalizers, undeleteFinalizer)
}

// judgeVolumeWrite holds a command to P1 and P3, and notes what it has taken on.
func (wl *workload) judgeVolumeWrite(c *command, old, pv *corev1.PersistentVolume) {
	w, s, ref := wl.w, wl.w.storageOf(pv), pv.Spec.ClaimRef
	switch owner := w.claimWith(ownerOf(old)); {
	case ref == nil:
		w.broken("P3", "%s offers volume %s to any claim", c.name, pv.Name)
		return
	case isUsers(owner) && !deleting(owner) && owner.Spec.VolumeName == pv.Name && ref.UID != owner.UID:
		w.broken("P1", "%s takes volume %s from claim %s", c.name, pv.Name, owner.Name)
	case ref.Namespace == tenants && *ref != *old.Spec.ClaimRef:
		s.givenTo = ref.Name
	}

	switch policy := pv.Spec.PersistentVolumeReclaimPolicy; {
	case policy == old.Spec.PersistentVolumeReclaimPolicy:
	case policy == corev1.PersistentVolumeReclaimRetain:
		s.forfeited = false
	case isHolding(w.claimWith(ref.UID)):
		s.forfeited = true // An abandoned undelete lets the window go on, and P11 judges its end.
	default:
		s.policyRestored, s.keptUntil = true, time.Time{}
		if owner := w.claimWith(ref.UID); isUsers(owner) && !wl.isProtected(owner) {
			w.broken(noLoss, "%s sets volume %s to Delete, before claim %s is protected", c.name, pv.Name, owner.Name)
		}
	}

	if pv.Annotations[annRecord] == old.Annotations[annRecord] {
		return
	}
	s.record = recordOn(pv)
	if r := s.record; r != nil {
		s.undeleted = r.Role == "" && r.Kind == undeleteKind
		s.wantedBack = s.wantedBack || r.Role == "" && r.Kind == undoKind || s.undeleted && s.pruned
		if r.Kind != undoKind {
			s.lastOperation = r.Kind
		}
	}
	c.noteRecord(s)
	if !wl.operator.isUnderWay() {
		clear(wl.freedByCommand) // A later operation has freed no name yet.
	}
}

// judgeErasure lets a disk that a pod has written to go only as a prune would have had it go without any command.
func (wl *workload) judgeErasure(s *storage, what string) {
	if s.written && !s.forfeited {
		wl.w.broken(noLoss, "%s of claim %s %s", s.describe(), s.dataset.claim, what)
	}
}

// judgeStop lets a move stop a Ready replica only while no other is down for a move.
func (wl *workload) judgeStop(c *command, pod *corev1.Pod) {
	w := wl.w
	for _, claim := range w.claimsOf(pod) {
		if claim != nil {
			wl.stoppedByCommand[claim.UID] = true
		}
	}
	moves := slices.ContainsFunc(w.podsMounting(nil), func(t *kubeletPod) bool {
		s := t.storage
		// A move replaces a disk that was created under its claim's name at once. That replica was not running on its data.
		if r := s.record; r != nil && r.Kind == moveKind && r.Role == "displaced" {
			return false
		}
		return t.pod.UID == pod.UID && (s.lastOperation == moveKind || s.lastOperation == "" && s.source != nil)
	})
	if !isUp(pod) || !moves {
		return
	}
	for ordinal := range wl.replicas {
		if other := replicaName(ordinal); other != pod.Name && wl.downForMove[other] {
			w.broken(oneDown, "%s stops pod %s, while %s is down for the move", c.name, pod.Name, other)
		}
	}
	wl.downForMove[pod.Name] = true
}
