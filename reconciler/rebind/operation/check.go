package operation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// checkWorkloads makes every check. A claim's deletion cannot be taken back, so nothing is written before all pass.
func (p *planner) checkWorkloads() error {
	for _, e := range slices.Clone(p.entries) {
		p.addLeavers(e)
	}
	if p.Kind == moving.Undo {
		p.addPrunedBeside()
	}
	p.formWorkloads()
	for _, w := range p.workloads {
		p.findPods(w)
	}
	p.assignTurns()
	for _, w := range p.workloads {
		for _, e := range w.entries() {
			p.checkEntry(w, e)
		}
		if len(w.refusals) == 0 {
			p.checkPods(w)
		}
	}
	p.checkQuotas()
	p.checkBudgets()
	p.checkPlacement()
	return p.collectRefusals()
}

// addLeavers lists the claims that are in the way of an entry, and adds their PVs to the plan.
func (p *planner) addLeavers(e *entry) {
	r := &e.Record
	if e.isErased() {
		return
	}
	for _, name := range e.names() {
		claim := p.claim(name)
		if claim != nil && p.isInTheWay(e, claim) && !slices.Contains(r.Leaving, moving.IDOf(claim)) {
			r.Leaving = append(r.Leaving, moving.IDOf(claim))
			e.replaces = r.Kind != moving.Undo && claim.DeletionTimestamp == nil && name == r.To.Claim.Key()
		}
	}
	for _, claim := range p.leaversOf(e) {
		pv := p.volumeOf(claim)
		if pv != nil && p.planned[pv.Name] == nil && pv.Name != e.result.Name && p.records[pv.Name] == nil {
			record := rebind.DisplacedBy(*r, claim, pv)
			switch {
			case r.Role == moving.StaysDeleted && claim.DeletionTimestamp != nil && !p.isGiven(keyOf(claim)):
				record = rebind.Reverse(record, pv) // The undelete deleted this claim just as it was being bound.
			case r.Undoes == moving.Undelete && claim.UID == r.From.UID:
				record.Role, record.Deleted = moving.StaysDeleted, new(record.From) // A later undelete must find it again.
			}
			p.addEntry(rebind.Entry{Checked: pv, Record: record})
		}
	}
}

func (p *planner) isGiven(name types.NamespacedName) bool {
	return slices.ContainsFunc(p.entries, func(e *entry) bool { return e.gives() && e.Record.To.Claim.Key() == name })
}

func (p *planner) isInTheWay(e *entry, claim *corev1.PersistentVolumeClaim) bool {
	r, has := e.Record, claim.Spec.VolumeName
	switch {
	case e.gives() && keyOf(claim) == r.To.Claim.Key():
		willBind := has == "" && e.result.Spec.ClaimRef != nil && volume.Fits(claim, e.result)
		return claim.DeletionTimestamp != nil || has != e.result.Name && !willBind
	case r.Role == moving.StaysDeleted && claim.UID == r.Deleted.UID:
		return false
	default:
		return r.Kind == moving.Undo && has != "" && (claim.UID == r.From.UID ||
			slices.Contains([]string{e.Checked.Name, r.Converted, ptr.Deref(r.Copy, moving.Copy{}).Volume}, has))
	}
}

// leaversOf returns the claims that an entry's record lists, and that are going to be deleted. An undo spares a claim
// that the operation had not got to.
func (p *planner) leaversOf(e *entry) (claims []*corev1.PersistentVolumeClaim) {
	if e.isErased() {
		return nil
	}
	for _, id := range e.Record.Leaving {
		claim := p.claim(id.Key())
		if claim == nil || claim.UID != id.UID {
			continue
		}
		if e.Record.Kind != moving.Undo || claim.DeletionTimestamp != nil || p.isInTheWay(e, claim) {
			claims = append(claims, claim)
		}
	}
	return claims
}

func (p *planner) checkEntry(w *workload, e *entry) {
	if e.isErased() {
		p.note("Volume %q is being erased, because its claim was deleted. It cannot be restored. "+
			"This command only removes what the earlier run left behind for it.", e.Checked.Name)
		return
	}
	if err := cmp.Or(p.findConflict(e), e.refusal); err != nil {
		w.refusals = append(w.refusals, err)
		return
	}
	if e.Record.Role == moving.Displaced && e.Record.Kind != moving.Undo && !p.hasSuccessor(e) {
		w.refuse("%s", rebind.NoSuccessor(e.Record).Message)
	}
	if e.ambiguity != "" {
		w.missing, p.Volumes = append(w.missing, e.ambiguity), append(p.Volumes, e.Checked.Name)
	}
	for _, claim := range p.leaversOf(e) {
		p.noteFinalizers(claim)
	}
	if e.gives() {
		p.checkDestination(w, e)
	}
	if len(w.refusals) == 0 {
		p.checkAdmission(w, e)
	}
}

// hasSuccessor reports whether a displaced PV's claim gets another PV. Somebody may have removed that PV's record.
func (p *planner) hasSuccessor(displaced *entry) bool {
	return displaced.Seen == nil || p.resumes(displaced.Record.From.Claim.Key())
}

func (p *planner) noteFinalizers(claim *corev1.PersistentVolumeClaim) {
	for _, finalizer := range claim.Finalizers {
		if !strings.Contains(finalizer, "kubernetes.io/") && !strings.HasPrefix(finalizer, volume.Prefix) {
			p.note("This waits until the finalizer %s is removed from claim %q. That is up to the controller that added it.",
				finalizer, keyOf(claim))
		}
	}
}

// checkDestination says why the claim that an entry ends with could not get its PV.
func (p *planner) checkDestination(w *workload, e *entry) {
	r, to := e.Record, e.Record.To.Claim.Key()
	if r.Kind == moving.Undelete && r.To.Policy == corev1.PersistentVolumeReclaimDelete &&
		!p.settings.Does(config.Undelete) {
		p.note("Moorage does not have the duty undelete now, so a claim's data is not kept if that claim is deleted again. " +
			"Turn the duty on, or set the volumes to Retain afterwards.")
	}
	switch namespace := p.in(to.Namespace).object; {
	case namespace == nil && e.Seen == nil && p.To.Name != "" && to.Namespace != r.From.Claim.Namespace:
		w.refuse("there is no namespace %q: create it first", to.Namespace)
	case namespace == nil:
		p.note("Namespace %q is created again, with none of its labels, quotas or roles.", to.Namespace)
	case namespace.DeletionTimestamp != nil:
		w.refuse("namespace %q is being deleted. Wait until it is gone", to.Namespace)
	}
	for _, holder := range rebind.HoldersOf(p.cluster, e.Checked) {
		if holder.Ref.Kind == cache.Volume && holder.Ref.Name != r.Converted {
			w.refuse("volume %q of claim %q is not free: %s", e.Checked.Name, r.From.Claim.Key(), holder.Why)
		}
	}
	claim := p.claim(to)
	if e.Checked.DeletionTimestamp != nil && volume.Paired(claim, e.Checked) && claim.DeletionTimestamp != nil &&
		!rebind.IsProtected(claim) {
		w.refuse("volume %q and its claim %q are both Terminating, and the volume cannot be bound again. "+
			"To keep its disk, run this before the pods stop: "+
			`kubectl patch pv %[1]s -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`+
			"\nOnce the PV is gone, give disk %[3]s a new PV with moorage adopt", e.Checked.Name, to, volume.DiskOf(e.Checked))
	}
	if e.replaces && !p.Replace {
		w.require(flagReplace, "a claim %q exists. With --replace it gets this data, and its own volume is kept", to)
	}
	if e.replaces {
		p.checkFits(w, e, rebind.RecreatedAs(p.replicaOf(to).set, claim), fmt.Sprintf("claim %q", to))
	}
	if replica := p.replicaOf(to); replica.set != nil && (claim != nil || r.Kind != moving.Undelete) &&
		(r.Kind != moving.Undo || len(p.leaversOf(e)) > 0) {
		p.checkFits(w, e, replica.template,
			fmt.Sprintf("the template %q of StatefulSet %q", replica.template.Name, keyOf(replica.set)))
	}
}

// checkFits refuses a PV that the claim's creator would not accept. Moorage creates the claim itself where only the
// attributes class differs, since a claim often gets one after its creation.
func (p *planner) checkFits(w *workload, e *entry, wanted *corev1.PersistentVolumeClaim, what string) {
	pv := e.result.DeepCopy()
	pv.DeletionTimestamp, pv.Spec.VolumeAttributesClassName = nil, wanted.Spec.VolumeAttributesClassName
	mismatch := volume.ReservedMismatch(wanted, pv)
	if mismatch == "" || e.Record.Kind == moving.Undo {
		return
	}
	cause := fmt.Sprintf("volume %q does not fit %s: the volume %s", e.Checked.Name, what, mismatch)
	if mismatch == volume.TooSmall {
		cause = fmt.Sprintf("%s asks for %s, but volume %q has %s", what, wanted.Spec.Resources.Requests.Storage(),
			e.Checked.Name, pv.Spec.Capacity.Storage())
	}
	other := Request{Kind: p.Kind, Goal: p.Goal, To: e.Record.To.Claim.Key()}
	other.Namespace, other.Claims = e.Record.From.Claim.Namespace, []string{e.Record.From.Claim.Name}
	other.To.Name += "-restored"
	w.refuse("%s, so a claim that is created from it could not bind to the volume. Do not delete the claim to make room: "+
		"it would be created again on an empty disk. Make the two agree, or give the data to a claim of another name: %s",
		cause, p.command(other))
}
