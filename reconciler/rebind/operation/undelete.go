package operation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/rebind"
)

// supersededAfter is how long after its deletion a Retain volume stops being selected with its workload, if a later
// claim has had its name. Nothing ever erases such a volume, and restoring it would take one replica far back in time.
const supersededAfter = 7 * 24 * time.Hour

func (p *planner) planUndelete() error {
	if err := p.checkWorkloadsExist(); err != nil {
		return err
	}
	p.in(p.Namespace)
	p.read(remainingReads(p.cluster, p.Own, p.Namespace)...)
	p.indexRecords()
	if err := p.resumeUndelete(); err != nil {
		return err
	}
	names, candidates := p.listCandidates()
	for _, name := range names {
		if p.selects(name, nil) && !p.resumes(name) {
			p.addUndelete(name, candidates)
		}
	}
	if err := p.checkAllFound(); err != nil {
		return err
	}
	return cmp.Or(p.checkSiblings(names, candidates), p.checkWholeSwitch(candidates))
}

func (p *planner) resumeUndelete() error {
	volumes, leftOut := p.underWay(false), sets.New[string]()
	for _, name := range volumes {
		switch r := p.records[name]; {
		case r.Kind == moving.Undelete && (p.To.Name == "" || r.Role != moving.Gives || r.To.Claim.Key() == p.To):
		case !p.All:
			return anotherUnderWay(r)
		case !leftOut.Has(r.Group):
			leftOut.Insert(r.Group)
			p.note("The claims of an unfinished %s are left out. To finish that, run: %s", r.Kind, r.Command())
		}
	}
	p.resume(slices.DeleteFunc(volumes, func(pv string) bool { return leftOut.Has(p.records[pv].Group) }))
	return nil
}

// resumes reports whether the plan carries on with giving a volume to this claim, or its volume to another.
func (p *planner) resumes(claim types.NamespacedName) bool {
	return slices.ContainsFunc(p.busy[claim],
		func(pv string) bool { return p.planned[pv] != nil && p.planned[pv].gives() })
}

// deletedByName has the deleted claims of each name, the oldest first.
type deletedByName map[types.NamespacedName][]Deleted

// listCandidates returns the deleted claims to choose from. If --volume names one of a name's volumes, only that is
// left.
func (p *planner) listCandidates() (names []types.NamespacedName, candidates deletedByName) {
	candidates = deletedByName{}
	for _, d := range findDeleted(p.cluster, p.Own, p.Namespace) {
		if name := d.Claim.Key(); d.KeptBy != Unfinished && (!d.setAside || p.isChosen(d)) {
			if candidates[name] == nil {
				names = append(names, name)
			}
			candidates[name] = append(candidates[name], d)
		}
	}
	for name, all := range candidates {
		if slices.ContainsFunc(all, p.isChosen) {
			candidates[name] = slices.DeleteFunc(all, func(d Deleted) bool { return !p.isChosen(d) })
		}
	}
	return names, candidates
}

func (p *planner) isChosen(d Deleted) bool { return slices.Contains(p.Volumes, d.Volume.Name) }

// current returns the candidates that no later claim has superseded.
func (p *planner) current(name types.NamespacedName, all []Deleted) []Deleted {
	hasLater := p.claim(name) != nil
	newest := all[len(all)-1].Volume
	return slices.DeleteFunc(slices.Clone(all), func(d Deleted) bool {
		isOld := d.KeptBy == Policy && time.Since(d.At) > supersededAfter && (hasLater || d.Volume != newest)
		return (isOld || p.wasPassedOver(name, d.Volume)) && !p.isChosen(d)
	})
}

// isRestored reports whether the undelete that is being resumed may have finished with a claim.
func (p *planner) isRestored(name types.NamespacedName) bool {
	claim := p.claim(name)
	return p.volumeOf(claim) != nil && claim.DeletionTimestamp == nil &&
		slices.ContainsFunc(p.entries, func(e *entry) bool { return e.Seen != nil })
}

func (p *planner) addUndelete(name types.NamespacedName, candidates deletedByName) {
	all := candidates[name]
	choices := p.current(name, all)
	switch newest := all[len(all)-1]; {
	case len(choices) > 0:
	case p.wasPassedOver(name, newest.Volume) && (!p.named[name.Name] || p.isRestored(name)):
		p.noteNewerVolume(name, newest.Volume.Name, candidates)
		return
	case !p.named[name.Name]:
		p.note("Claim %q is left as it is, because its earlier volume %q was released %s ago. To restore that volume, run: "+
			"moorage undelete pvc/%s -n %s --replace --evict",
			name, all[0].Volume.Name, terminal.Age(all[0].At, time.Now()), name.Name, name.Namespace)
		return
	default:
		choices = all
	}
	d := slices.MaxFunc(choices, func(a, b Deleted) int { return cmp.Compare(a.inUseFor(), b.inUseFor()) })
	e := p.add(d.Volume, d.Owner, p.restoredAs(d))
	if d.holdingClaim != nil {
		e.Record.Holding = new(moving.IDOf(d.holdingClaim))
	}
	if len(choices) > 1 {
		var list []string
		for _, d := range choices {
			list = append(list, fmt.Sprintf("%s (deleted at %s)", d.Volume.Name, d.At.UTC().Format(time.RFC3339)))
		}
		e.ambiguity = fmt.Sprintf("%d deleted claims had the name %q: %s. Choose one with --volume. "+
			"Volume %s was in use for the longest time", len(choices), name, strings.Join(list, ", "), d.Volume.Name)
	}
}

func (d Deleted) inUseFor() time.Duration { return d.At.Sub(d.Volume.CreationTimestamp.Time) }

// restoredAs returns the claim to create. It adds what the claim's present manifest has, so that a GitOps tool or an
// operator still knows the claim as its own.
func (p *planner) restoredAs(d Deleted) moving.Owner {
	to := d.Owner
	if p.To.Name != "" {
		to.Claim.Namespace, to.Claim.Name = p.To.Namespace, p.To.Name
	}
	to.Controllers = nil // They may be gone, and the claim would be collected again.
	model := p.claim(to.Claim.Key())
	if replica := p.replicaOf(to.Claim.Key()); model == nil && replica.set != nil {
		model = replica.template.DeepCopy()
		model.Labels = labels.Merge(model.Labels, ptr.Deref(replica.set.Spec.Selector, metav1.LabelSelector{}).MatchLabels)
	}
	if model == nil {
		return to
	}
	present := rebind.OwnerOf(model, d.Volume)
	to.Claim.Labels = labels.Merge(to.Claim.Labels, present.Claim.Labels)
	to.Claim.Annotations = labels.Merge(to.Claim.Annotations, present.Claim.Annotations)
	to.Controllers = present.Controllers
	if !d.saved && model.UID != "" {
		to.Claim.Class, to.Claim.Request = present.Claim.Class, present.Claim.Request
	}
	return to
}

func (p *planner) checkAllFound() error {
	for _, name := range p.Volumes {
		owner := rebind.ClaimRefOf(p.volume(name)).Key()
		if p.planned[name] == nil && (owner.Namespace != p.Namespace || !p.isRestored(owner)) {
			return fmt.Errorf("no deleted claim that you named is kept on volume %q. "+
				"To list the deleted claims, run: moorage undelete -n %s", name, p.Namespace)
		}
	}
	found := map[string]bool{}
	for _, e := range p.entries {
		for _, name := range e.Record.Claims() {
			found[name.Name] = true
		}
	}
	for _, name := range p.Claims {
		if claim := (types.NamespacedName{Namespace: p.Namespace, Name: name}); !found[name] && !p.isRestored(claim) {
			return p.notKept(fmt.Sprintf("%q", claim), p.claim(claim))
		}
	}
	switch {
	case len(p.entries) > 0:
		return nil
	case len(p.notes) > 0:
		return errors.New(strings.Join(p.notes, "\n"))
	case p.All:
		return p.notKept(fmt.Sprintf("of namespace %q", p.Namespace), nil)
	default:
		return p.notKept("of "+p.objects(), nil)
	}
}

func (p *planner) notKept(what string, present *corev1.PersistentVolumeClaim) error {
	text := fmt.Sprintf("no deleted claim %s is kept. To list those that are, run: moorage undelete -A", what)
	if present != nil && present.DeletionTimestamp == nil && present.Spec.VolumeName != "" {
		text += fmt.Sprintf("\nA claim of that name exists, and has volume %q", present.Spec.VolumeName)
	}
	if !p.settings.Does(config.Undelete) {
		text += fmt.Sprintf("\nNo Moorage in namespace %q has the duty undelete, so only Retain volumes and claims "+
			"that are still Terminating can be restored", p.Own)
	}
	return errors.New(text)
}

// checkSiblings refuses to restore some claims of a pod or a StatefulSet, and to leave others deleted.
func (p *planner) checkSiblings(names []types.NamespacedName, candidates deletedByName) error {
	if p.To.Name != "" || p.All {
		return nil
	}
	links, selected := links{}, map[types.NamespacedName]bool{}
	for _, e := range p.entries {
		selected[e.names()[0]] = true
	}
	others := slices.DeleteFunc(slices.Clone(names), func(name types.NamespacedName) bool {
		return selected[name] || len(p.busy[name]) > 0 || len(p.current(name, candidates[name])) == 0
	})
	for _, name := range slices.AppendSeq(slices.Clone(others), maps.Keys(selected)) {
		links.join(claimNode(name), p.usersOf(name)...)
		links.join(claimNode(name), p.ownersOf(name)...)
	}
	wanted := map[string]bool{}
	for name := range selected {
		wanted[links.root(claimNode(name))] = true
	}
	whole, missing := p.Request, []string{}
	for _, name := range others {
		if wanted[links.root(claimNode(name))] {
			missing = append(missing, name.Name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	whole.Selection = p.shorten(p.Selection, missing)
	var flags []string
	for _, name := range slices.AppendSeq(others, maps.Keys(selected)) {
		if claim := p.claim(name); claim != nil && wanted[links.root(claimNode(name))] {
			flags = append(flags, flagReplace, flagEvict)
		}
	}
	return fmt.Errorf("other claims of the same pods or StatefulSet were deleted too: %s. "+
		"A pod must not start on a mix of restored and empty volumes. To restore them together, run: %s",
		terminal.AbbreviateList(missing), p.command(whole, flags...))
}

// shorten adds claims to a selection, and names a StatefulSet in place of its claims.
func (p *planner) shorten(s Selection, more []string) Selection {
	all := slices.Concat(s.Claims, more)
	s.Claims, s.StatefulSets = nil, slices.Clone(s.StatefulSets)
	for _, name := range all {
		switch set := p.replicaOf(types.NamespacedName{Namespace: s.Namespace, Name: name}).set; {
		case set == nil:
			s.Claims = append(s.Claims, name)
		case !slices.Contains(s.StatefulSets, set.Name):
			s.StatefulSets = append(s.StatefulSets, set.Name)
		}
	}
	return s
}
