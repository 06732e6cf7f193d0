package operation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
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
			p.addEntry(rebind.Entry{Checked: pv, Record: rebind.DisplacedBy(*r, claim, pv)})
		}
	}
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

// findConflict returns why another operation is in the way of an entry.
func (p *planner) findConflict(e *entry) error {
	if _, err := moving.Of(e.Checked); err != nil {
		return err
	}
	for _, name := range e.names() {
		related := slices.Clone(p.busy[name])
		for _, pv := range p.cluster.VolumesNaming(name.Namespace, name.Name) {
			if _, err := moving.Of(pv); err != nil {
				return err
			}
		}
		if e.Seen == nil && p.Kind != moving.Undo {
			related = append(related, p.operationsBeside(name)...)
		}
		for _, pv := range related {
			if p.planned[pv] == nil && p.records[pv].Operation != e.Record.Operation {
				return anotherUnderWay(p.records[pv])
			}
		}
	}
	if !e.gives() {
		return nil
	}
	to, r := e.Record.To.Claim.Key(), e.Record
	own := []string{e.Checked.Name, r.Converted, ptr.Deref(r.Copy, moving.Copy{}).Volume}
	for _, id := range r.Leaving {
		own = append(own, rebind.ProvisionedName(id))
	}
	rival := rebind.RivalFor(p.cluster, to, nil, own...)
	if rival != nil && p.planned[rival.Name] == nil {
		return fmt.Errorf("another volume, %q, is reserved for claim %q, so that claim could bind to the wrong volume. "+
			`To end that reservation and keep its data, run: kubectl patch pv %[1]s -p `+
			`'{"spec":{"persistentVolumeReclaimPolicy":"Retain","claimRef":{"uid":"%[3]s"}}}'`, rival.Name, to, moving.NoClaim)
	}
	return nil
}

// operationsBeside returns the PVs of the unfinished operations that restart a claim's pods, or other replicas of them.
// An unfinished move does not count against an undelete, whose windows are running.
func (p *planner) operationsBeside(claim types.NamespacedName) (volumes []string) {
	if p.busyOwners == nil {
		p.busyOwners = map[string][]string{}
		for _, pv := range slices.Sorted(maps.Keys(p.records)) {
			name := p.records[pv].From.Claim.Key()
			if p.records[pv].Kind == moving.Move && p.Kind != moving.Move || p.namespaces[name.Namespace] == nil {
				continue
			}
			for _, owner := range append(p.usersOf(name), p.ownersOf(name)...) {
				p.busyOwners[owner] = append(p.busyOwners[owner], pv)
			}
		}
	}
	for _, owner := range append(p.usersOf(claim), p.ownersOf(claim)...) {
		volumes = append(volumes, p.busyOwners[owner]...)
	}
	return volumes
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
		p.checkFits(w, e, claim, fmt.Sprintf("claim %q", to))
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

// collectRefusals returns what stops the whole operation. With --all, a refused workload is only left out.
func (p *planner) collectRefusals() error {
	refusals, flags, hard := slices.Clone(p.refusals), []string{}, len(p.refusals) > 0
	var passed []*workload
	for _, w := range p.workloads {
		for _, why := range w.missing {
			refusals = append(refusals, errors.New(why))
		}
		refusals, flags = append(refusals, w.refusals...), append(flags, w.flags...)
		hard = hard || len(w.refusals) > 0
		if len(w.refusals)+len(w.missing) == 0 {
			passed = append(passed, w)
		}
	}
	if len(refusals) == 0 {
		return nil
	}
	refusal := summarize(refusals)
	switch {
	case !hard:
		refusal = fmt.Errorf("%w\nTo go ahead, run: %s", refusal, p.command(p.Request, flags...))
	case p.Kind == moving.Move && p.Goal.FromZone != "" && len(passed) > 0:
		refusal = fmt.Errorf("%w\nTo move the other claims, run: %s", refusal, p.commandFor(passed))
	}
	if !p.All || p.Kind != moving.Undelete || len(passed) == 0 {
		if p.DryRun && !hard && p.err == nil {
			p.showPlan()
		}
		if p.err == nil && (hard || !p.DryRun) {
			p.showChangeInPlace()
		}
		return refusal
	}
	// The others may take long, and these windows are still running.
	p.say("Some claims are not restored, and their undelete windows go on (see moorage undelete -n %s):\n%v",
		p.Namespace, refusal)
	p.workloads, p.leftOut = passed, []error{refusal}
	return nil
}

// commandFor returns the commands that run the request for these workloads only.
func (p *planner) commandFor(workloads []*workload) string {
	claims := map[string][]string{}
	for _, w := range workloads {
		for _, e := range w.entries() {
			from := e.Record.From.Claim
			claims[from.Namespace] = append(claims[from.Namespace], from.Name)
		}
	}
	var commands []string
	for _, namespace := range slices.Sorted(maps.Keys(claims)) {
		part := p.Request
		part.Selection = Selection{Namespace: namespace, Claims: claims[namespace]}
		commands = append(commands, p.command(part))
	}
	return strings.Join(commands, " && ")
}

// summarize lists the first few distinct errors.
func summarize(all []error) error {
	const most = 10
	seen := map[string]bool{}
	all = slices.DeleteFunc(slices.Clone(all), func(err error) bool {
		again := seen[err.Error()]
		seen[err.Error()] = true
		return again
	})
	if len(all) > most {
		all = append(all[:most], fmt.Errorf("and %d more", len(all)-most))
	}
	return errors.Join(all...)
}
