package operation

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

func (p *planner) planMove() error {
	if err := cmp.Or(p.checkWorkloadsExist(), p.resumeMove()); err != nil {
		return err
	}
	if err := p.checkNoHalfIsPruned(); err != nil {
		return err
	}
	goal := p.Goal
	goal.SnapshotClass = ""
	switch {
	case goal == moving.Goal{} && p.To.Name == "" && len(p.entries) > 0:
		return nil
	case goal == moving.Goal{} && p.To.Name == "":
		return fmt.Errorf("no move of %s is under way: say where it goes, with --to-zone, --to-class, --to-csi or --to",
			p.objects())
	}
	claims, err := p.claimsToMove()
	if err != nil {
		return err
	}
	for i := 0; i < len(claims); i++ {
		if e := p.addMove(claims[i]); e != nil && e.copies() && p.To.Name == "" &&
			cmp.Or(p.Goal.Zone, p.Goal.FromZone) != "" {
			claims = append(claims, p.claimsBeside(claims[i])...)
		}
	}
	switch {
	case len(p.entries) > 0:
	case p.Goal.FromZone != "":
		p.say("No selected claim has a volume in zone %s. Nothing was changed.", p.Goal.FromZone)
	case len(claims) == 0:
		return fmt.Errorf("%s has no claim to move", p.objects())
	case len(claims) == 1:
		p.say("Claim %q is there already. Nothing was changed.", cmp.Or(p.To, keyOf(claims[0])))
	default:
		p.say("All %d claims are there already. Nothing was changed.", len(claims))
	}
	return nil
}

// resumeMove also takes the goal from the records, so the command that resumes a move need not repeat it.
func (p *planner) resumeMove() error {
	volumes := p.underWay(true)
	for _, name := range volumes {
		r := p.records[name]
		if r.Kind != moving.Move || r.Operation != p.records[volumes[0]].Operation || !p.agreesWith(r) {
			return anotherUnderWay(r)
		}
	}
	if len(volumes) > 0 {
		p.Goal = p.records[volumes[0]].Goal
		p.template.Goal = p.Goal
	}
	p.resume(volumes)
	return nil
}

func (p *planner) agreesWith(r *moving.Record) bool {
	goal := r.Goal
	if r.Copy != nil {
		goal.Zone, goal.Class = cmp.Or(goal.Zone, r.Copy.Zone), cmp.Or(goal.Class, r.Copy.Class)
	}
	return r.Role != moving.Gives || (p.To.Name == "" || p.To == r.To.Claim.Key()) && (!p.Goal.CSI || goal.CSI) &&
		(p.Goal.Class == "" || p.Goal.Class == goal.Class) && (p.Goal.Zone == "" || sameZone(p.Goal.Zone, goal.Zone))
}

// claimsToMove returns the selected claims. A claim that already has the name To stands for the one that was named.
func (p *planner) claimsToMove() (claims []*corev1.PersistentVolumeClaim, err error) {
	for _, name := range p.Claims {
		key := types.NamespacedName{Namespace: p.Namespace, Name: name}
		if moved := p.movedTo(key); moved != nil {
			return []*corev1.PersistentVolumeClaim{moved}, nil
		}
		if p.claim(key) == nil && !p.resumes(key) {
			return nil, fmt.Errorf("there is no pvc/%s in namespace %q", name, p.Namespace)
		}
	}
	namespaces := sets.New[string]()
	if p.Namespace != "" {
		namespaces.Insert(p.Namespace)
	}
	for _, pv := range p.cluster.Volumes.List() {
		if p.Namespace == "" && p.isInSourceZone(pv) && volume.Tenant(pv) != "" && volume.Tenant(pv) != p.Own {
			namespaces.Insert(volume.Tenant(pv))
		}
	}
	for _, namespace := range sets.List(namespaces) {
		p.in(namespace)
		for _, claim := range p.cluster.ClaimsIn(namespace) {
			if p.selects(keyOf(claim), claim.Labels) && (p.Goal.FromZone == "" || p.isInSourceZone(p.volumeOf(claim))) {
				claims = append(claims, claim)
			}
		}
	}
	return claims, nil
}

// movedTo returns the claim To, if a finished move has given it the data of a claim.
func (p *planner) movedTo(from types.NamespacedName) *corev1.PersistentVolumeClaim {
	if p.To.Name == "" || p.claim(p.To) == nil {
		return nil
	}
	claim := p.claim(p.To)
	for _, old := range p.volumes() {
		left, _ := moving.LeftOn(old)
		if left != nil && left.Successor == claim.Spec.VolumeName && left.Owner.Claim.Key() == from && !left.Displaced &&
			left.Holds(p.Own, old, p.volume(left.Successor), p.claimFor(*left, p.To)) {
			return claim
		}
	}
	return nil
}

// isInSourceZone reports whether a PV can be used only in the zone that is to be emptied.
func (p *planner) isInSourceZone(pv *corev1.PersistentVolume) bool {
	if pv == nil {
		return false
	}
	zones := p.settings.ZoneMap.Zones(pv)
	return len(zones) == 1 && sameZone(zones[0], p.Goal.FromZone)
}

// claimsBeside returns the other claims of a claim's pods that are tied to a zone. They must change zone with it.
func (p *planner) claimsBeside(claim *corev1.PersistentVolumeClaim) (others []*corev1.PersistentVolumeClaim) {
	for _, pod := range p.podsThatReturn(keyOf(claim)) {
		for _, name := range volume.ClaimNames(pod) {
			other := p.claim(types.NamespacedName{Namespace: claim.Namespace, Name: name})
			pv := p.volumeOf(other)
			if pv == nil || p.planned[pv.Name] != nil || isEphemeral(other) || !p.leavesZone(pv) {
				continue
			}
			if !p.selects(keyOf(other), other.Labels) {
				p.note("Claim %q moves too, because pod %q needs all its volumes in one zone.", keyOf(other), pod.Name)
			}
			others = append(others, other)
		}
	}
	return others
}

func isEphemeral(claim *corev1.PersistentVolumeClaim) bool {
	owner := metav1.GetControllerOfNoCopy(claim)
	return owner != nil && owner.Kind == "Pod"
}

func (p *planner) leavesZone(pv *corev1.PersistentVolume) bool {
	if p.Goal.Zone == "" {
		return p.isInSourceZone(pv)
	}
	return !rebind.Reaches(p.settings.ZoneMap, pv, p.Goal.Zone)
}

// needsCopy is also true for a disk whose zone is not known, if it was named.
func (p *planner) needsCopy(pv *corev1.PersistentVolume, named bool) bool {
	return p.Goal.Class != "" && p.Goal.Class != storagehelpers.GetPersistentVolumeClass(pv) || p.leavesZone(pv) ||
		p.Goal.Zone != "" && named && p.settings.ZoneMap.Zones(pv) == nil
}

// addMove plans the move of one claim. It returns nil for a claim that needs none.
func (p *planner) addMove(claim *corev1.PersistentVolumeClaim) *entry {
	name, pv := keyOf(claim), p.volumeOf(claim)
	named := p.named[claim.Name]
	switch {
	case p.resumes(name) || pv != nil && p.planned[pv.Name] != nil:
		return nil
	case isEphemeral(claim) && !named:
		p.note("Claim %q is not moved, because it is deleted with its pod.", name)
		return nil
	case pv == nil && !named:
		p.note("Claim %q is not moved, because it has no volume yet.", name)
		return nil
	case pv == nil:
		p.refusals = append(p.refusals, fmt.Errorf("claim %q is not Bound, so it has no data to move", name))
		return nil
	}
	converts := p.Goal.CSI && pv.Spec.CSI == nil
	if !converts && !p.needsCopy(pv, named) && cmp.Or(p.To, name) == name {
		if len(p.earlier[claim.UID]) > 0 && !p.DryRun {
			p.renamed = append(p.renamed, pv) // The run that moved it may have been killed before it corrected the tags.
		}
		return nil
	}
	from := rebind.OwnerOf(claim, pv)
	e := p.add(pv, from, from)
	e.Record.Leaving = []moving.ClaimID{moving.IDOf(claim)}
	if p.To.Name != "" && p.To != name {
		e.Record.To.Claim.Namespace, e.Record.To.Claim.Name, e.Record.To.Controllers = p.To.Namespace, p.To.Name, nil
		p.note("After the move, replace claim %q with %q in each pod template and manifest. "+
			"Until then, a StatefulSet or a GitOps tool can create an empty claim under the old name.", name, p.To)
	}
	e.refusal = p.whyImmovable(claim, pv)
	switch {
	case e.refusal != nil:
	case converts:
		e.refusal = p.planConversion(e)
	case p.needsCopy(pv, named):
		e.refusal = p.planCopy(e)
	}
	return e
}

func (p *planner) whyImmovable(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	switch name := keyOf(claim); {
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("claim %q is being deleted. To restore it first, run: moorage undelete pvc/%s -n %s --evict",
			name, name.Name, name.Namespace)
	case claim.Status.Phase != corev1.ClaimBound:
		return fmt.Errorf("claim %q is not Bound, so it has no data to move", name)
	case pv.DeletionTimestamp != nil:
		return fmt.Errorf("volume %q is being deleted", pv.Name)
	case claim.Namespace == p.Own:
		return fmt.Errorf("claim %q is in Moorage's own namespace", name)
	case isEphemeral(claim):
		return fmt.Errorf("claim %q belongs to pod %q, and is deleted with it",
			name, metav1.GetControllerOfNoCopy(claim).Name)
	case volume.Resizing(claim) || volume.Modifying(claim):
		return fmt.Errorf("claim %q is being resized or modified. Wait until that has ended", name)
	default:
		return nil
	}
}

func (p *planner) planConversion(e *entry) error {
	pv := e.Checked
	if pv.Spec.AWSElasticBlockStore == nil && pv.Spec.Cinder == nil {
		return fmt.Errorf("volume %q of claim %q is neither an in-tree EBS volume nor an in-tree Cinder volume, "+
			"so --to-csi cannot convert it", pv.Name, e.Record.From.Claim.Key())
	}
	e.Record.Converted = pv.Name + "-csi"
	if p.volume(e.Record.Converted) != nil {
		return fmt.Errorf("volume %q exists, and its name is needed for the CSI volume", e.Record.Converted)
	}
	converted, err := rebind.Converted(pv, e.Record.Converted)
	if err == nil {
		e.result = converted
	}
	return err
}

// expectedResult returns the PV that a recorded move gives its claim, or what that PV is going to look like.
func (p *planner) expectedResult(e *entry) *corev1.PersistentVolume {
	r := e.Record
	if made := p.volume(cmp.Or(r.Converted, ptr.Deref(r.Copy, moving.Copy{}).Volume)); made != nil {
		return made
	}
	if r.Copy != nil {
		return rebind.ExpectedCopy(e.Checked, r.Copy)
	}
	if converted, err := rebind.Converted(e.Checked, r.Converted); r.Converted != "" && err == nil {
		return converted
	}
	return e.Checked
}
