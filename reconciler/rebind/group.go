package rebind

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// Stage is how far a group may go.
type Stage int

// The stages.
const (
	// Prepare changes nothing that a pod can notice.
	Prepare Stage = iota
	// Stop holds the claims' names, and stops the pods that run on other data than they are to get.
	Stop
	// Deliver does the rest.
	Deliver
)

// Permissions are what the operator has allowed a command to do.
type Permissions struct {
	Evict, DisableEviction bool
	// Replace allows deleting a claim that has the name which the data is to get. That claim's volume is kept.
	Replace bool
}

// Group is a set of PVs whose claims share a pod, and therefore change together.
type Group struct {
	Permissions
	Settings *config.Run
	// Own is Moorage's namespace.
	Own   string
	Run   moving.Run
	Parts []Part
	Stage Stage
	// SkipPods ends the work without waiting for the pods to be Ready.
	SkipPods bool

	// Finished has the PVs whose records this run has removed. Observe fills it.
	Finished map[string]bool

	// unansweredEnds lists the PVs for which the removal of the record got no reply.
	unansweredEnds []string
	// unansweredWakeUp is the resourceVersion of the StatefulSet on which a write that got no reply was based.
	unansweredWakeUp string
	// settled lists the claims that this run has finished with, and woken says that it has woken the StatefulSet.
	settled []types.NamespacedName
	// created lists the users' claims that this run has created.
	created []types.NamespacedName
	woken   bool
	decoded map[string]*moving.Record
}

// Part is one PV of a Group, with what the plan knows beyond the PV's record.
type Part struct {
	Volume string
	// StatefulSet is the name of the StatefulSet that creates the claim, or "".
	StatefulSet string
	// Leaving is how many claims the plan found in the way.
	Leaving int
	// Pods is how many pods to wait for at least. The record has none if the plan did not expect to stop one.
	Pods int
	// Earlier lists the PVs whose records of a finished move name the claim that is being recreated.
	Earlier []string
}

// Observe notes a step that has succeeded.
func (g *Group) Observe(step engine.Step) {
	switch old := step.Old.(type) {
	case nil:
		if cache.KindOf(step.New) == cache.Claim && isHeld(step.New) {
			g.created = append(g.created, keyOf(step.New))
		}
	case *appsv1.StatefulSet:
		g.woken = true
	case *corev1.PersistentVolumeClaim:
		if step.New != nil && !isDeleted(old) && isHeld(old) && !isHeld(step.New) {
			g.settled = append(g.settled, keyOf(old))
		}
	case *corev1.PersistentVolume:
		if old.Annotations[moving.AnnMove] != "" && (step.New == nil || step.New.GetAnnotations()[moving.AnnMove] == "") {
			g.Finished[old.Name] = true
		}
	}
}

// ObserveFailure notes a step that has failed, and that may have taken effect all the same.
func (g *Group) ObserveFailure(failure engine.Failure) {
	g.Observe(failure.Step)
	switch old := failure.Step.Old.(type) {
	case *appsv1.StatefulSet:
		if !engine.IsRefusal(failure.Err) {
			g.unansweredWakeUp = old.ResourceVersion
		}
	case *corev1.PersistentVolume:
		if g.Finished[old.Name] {
			g.unansweredEnds = append(g.unansweredEnds, old.Name)
		}
	}
}

// hasFinished reports whether this run has removed its record from a PV, which may be nil. If that write got no reply,
// another run's record may have replaced this run's instead.
func (g *Group) hasFinished(name string, pv *corev1.PersistentVolume) bool {
	hasRecord := pv != nil && pv.Annotations[moving.AnnMove] != ""
	return g.Finished[name] && (!hasRecord || !slices.Contains(g.unansweredEnds, name))
}

// group is the snapshot of a Group.
type group struct {
	*Group
	now     time.Time
	members []*member
	leavers []leaver
	// lost says why a PV of the group no longer has this run's record, or is "".
	lost string
	// orphans are the claims that this run created after it had been taken over, and that no operation wants.
	orphans []*corev1.PersistentVolumeClaim
	// owners maps a PV's name to the claim that the PV names by UID, and users to what may still write to it.
	owners     map[string]*corev1.PersistentVolumeClaim
	users      map[string]cache.Holders
	namespaces map[string]*corev1.Namespace
}

// member is a PV with this run's record.
type member struct {
	moving.Record
	part Part
	pv   *corev1.PersistentVolume
	// made is the copy or the CSI PV that was created for this member, or nil.
	made *corev1.PersistentVolume
	// claim has the name To, and former the name From. Either may be nil.
	claim, former *corev1.PersistentVolumeClaim
	// claimVolume is the PV that claim names.
	claimVolume *corev1.PersistentVolume
	// pods name the claim To, and formerPods the claim From.
	pods, formerPods []*corev1.Pod
	set              *appsv1.StatefulSet
	holdingClaim     *corev1.PersistentVolumeClaim
	earlier          []*corev1.PersistentVolume
	// strays were provisioned for a leaving claim, and are reserved for its name.
	strays    []*corev1.PersistentVolume
	temporary temporaryObjects
}

// leaver is a claim that a member's record lists as leaving, and that still exists.
type leaver struct {
	claim *corev1.PersistentVolumeClaim
	// pv is nil unless it is bound to the claim.
	pv *corev1.PersistentVolume
	// pods are the claim's pods that have a node.
	pods []*corev1.Pod
	of   *member
	// deletedBeside is another claim of those pods that somebody has deleted, and that goes with them. It may be nil.
	deletedBeside *corev1.PersistentVolumeClaim
}

func (m *member) gives() bool { return m.Role == moving.Gives }

func (m *member) copies() bool { return m.gives() && m.Kind == moving.Move && m.Copy != nil }

func (m *member) converts() bool { return m.gives() && m.Kind == moving.Move && m.Converted != "" }

// target returns the PV that the claim To is to get. It is nil until that PV has been created, and for other roles.
func (m *member) target() *corev1.PersistentVolume {
	switch {
	case !m.gives():
		return nil
	case m.copies() || m.converts():
		return m.made
	default:
		return m.pv
	}
}

// asksForTarget reports whether the claim To exists, is not deleted, and can bind only to the target.
func (m *member) asksForTarget() bool {
	return m.claim != nil && !isDeleted(m.claim) && m.target() != nil && m.claim.Spec.VolumeName == m.target().Name
}

// delivered reports whether the claim To is Bound to the target.
func (m *member) delivered() bool {
	return m.asksForTarget() && volume.Paired(m.claim, m.target()) && m.claim.Status.Phase == corev1.ClaimBound
}

// amend changes the member's record.
func (m *member) amend(why reason.Reason, change func(*moving.Record)) engine.Step {
	return patch(m.pv, why, func(pv *corev1.PersistentVolume) {
		record, _ := moving.Of(pv) // The gather has decoded it. This is a copy that can be changed.
		change(record)
		record.Write(pv)
	})
}

// isListed reports whether a member's record lists a claim as leaving.
func (g *group) isListed(claim *corev1.PersistentVolumeClaim) bool {
	return claim != nil && slices.ContainsFunc(g.leavers, func(l leaver) bool { return l.claim.UID == claim.UID })
}

// mustLeave reports whether a claim has to be deleted. After an undo, a listed claim may be the one that is to stay.
func (g *group) mustLeave(claim *corev1.PersistentVolumeClaim) bool {
	if !g.isListed(claim) {
		return false
	}
	inTheWay := isDeleted(claim)
	for _, m := range g.members {
		if m.asksForTarget() && m.claim.UID == claim.UID {
			return false
		}
		inTheWay = inTheWay || m.gives() && m.To.Claim.Key() == keyOf(claim) || m.hasVolumeOf(claim)
	}
	return inTheWay
}

// hasVolumeOf reports whether a claim is bound, or is being bound, to the member's PV or to the PV made from it.
func (m *member) hasVolumeOf(claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc([]*corev1.PersistentVolume{m.pv, m.made}, func(pv *corev1.PersistentVolume) bool {
		return pv != nil && (claim.Spec.VolumeName == pv.Name || ClaimRefOf(pv).UID == claim.UID)
	})
}

// forLeavers is forEach for the claims that must leave.
func (g *group) forLeavers(next func(leaver) engine.Step) phase {
	return func() engine.Step {
		return sideBySide(g.leavers, func(l leaver) engine.Step {
			if !g.mustLeave(l.claim) {
				return done
			}
			return confirmed(next(l), l.of.pv, l.pv)
		})
	}
}
