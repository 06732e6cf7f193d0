package resize

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// This file decides which of a StatefulSet's claims are resized, and what its new replicas get.

// chooseTemplate returns the claim template that --template names, or else the only one.
func chooseTemplate(set *appsv1.StatefulSet, typed string) (string, error) {
	templates := growth.TemplateNames(set)
	switch {
	case len(templates) == 0:
		return "", fmt.Errorf("StatefulSet %q has no volumeClaimTemplates. Name its claims instead, as in pvc/NAME", set.Name)
	case typed == "" && len(templates) == 1:
		return templates[0], nil
	case typed == "":
		return "", fmt.Errorf("StatefulSet %q has several claim templates: %s. Pick one, as in --template %s",
			set.Name, strings.Join(templates, ", "), terminal.ShellWord(templates[0]))
	case !slices.Contains(templates, typed):
		return "", fmt.Errorf("StatefulSet %q has no claim template %.100q, only %s",
			set.Name, typed, strings.Join(templates, ", "))
	default:
		return typed, nil
	}
}

// replica says where a claim belongs. It is zero for a claim that is no replica's.
type replica struct {
	set      *appsv1.StatefulSet
	template *corev1.PersistentVolumeClaim
	// isWanted is false for a replica that has been scaled down.
	isWanted bool
}

// replicaIn goes by the name for a replica that the StatefulSet asks for, whose pod mounts whatever claim has that
// name. Any other claim needs proof, because a copy called data-db-2024 has such a name too.
func replicaIn(set *appsv1.StatefulSet, c subject) replica {
	template, ordinal := rebind.TemplateOf(set, c.claim.Name)
	isOfAnotherWorkload := func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(pod)
		return owner != nil && owner.Kind == "StatefulSet" && owner.Name != set.Name
	}
	switch {
	case template == nil:
		return replica{}
	case volume.HasOrdinal(set, ordinal):
		return replica{set, template, true}
	case growth.HasReplicaLabels(c.claim, set) && !slices.ContainsFunc(c.pods, isOfAnotherWorkload) &&
		(growth.IsFromController(c.claim) || growth.IsCreatedBy(c.claim, volume.FieldManager)):
		return replica{set, template, false}
	default:
		return replica{}
	}
}

func findReplica(sets []appsv1.StatefulSet, c subject) replica {
	for i := range sets {
		if found := replicaIn(&sets[i], c); found.set != nil {
			return found
		}
	}
	return replica{}
}

// selectReplicas returns the claims to check. Those of scaled-down replicas are among them, because a replica that
// comes back would otherwise have the old size.
func (p *plan) selectReplicas(r request, s scene) (selected []subject) {
	var (
		larger     []subject
		scaledDown []string
	)
	for _, c := range s.subjects {
		switch of := replicaIn(s.set, c); {
		case of.set == nil:
			named := request{namespace: r.namespace, claims: []string{c.claim.Name}, size: r.size}
			p.note("Claim %q is not resized, because StatefulSet %q has no replica for it and does not seem to have "+
				"created it. To resize it too, run: %s", c.claim.Name, r.set, named.command())
		case !of.isWanted && c.claim.DeletionTimestamp != nil:
			p.note("Claim %q is not resized, because its replica was scaled down and the claim is being deleted.",
				c.claim.Name)
		case c.claim.Status.Phase == corev1.ClaimPending && c.requested() >= r.size:
			p.note("Claim %q has no volume yet, and already asks for %s.", c.claim.Name, growth.Quantity(c.requested()))
		case c.isLarger(r.size):
			larger = append(larger, c)
		case !of.isWanted:
			selected, scaledDown = append(selected, c), append(scaledDown, c.claim.Name)
		default:
			selected = append(selected, c)
		}
	}
	if len(scaledDown) > 0 {
		p.note("These claims are included because their replicas, which are scaled down, would use them again: %s.",
			terminal.AbbreviateList(scaledDown))
	}
	if len(selected) == 0 && !s.isPartial {
		return larger // The request is a shrink, which the checks refuse.
	}
	for _, c := range larger { // One replica may have grown automatically.
		p.note("Claim %q already has %s, and keeps that size.", c.claim.Name, growth.Quantity(c.diskSize()))
	}
	return selected
}

func (p *plan) planAnnotation(r request, set *appsv1.StatefulSet) {
	sizes, err := growth.TemplateSizesOf(set)
	switch {
	case set.DeletionTimestamp != nil:
		p.refuse("StatefulSet %q is being deleted", set.Name)
	case err != nil: // Overwriting it would lose what its author meant for the other templates.
		p.refuse("%w. New replicas start at their template's size. Correct the annotation, or remove it with: "+
			"kubectl annotate sts %s -n %s %s-", err, set.Name, set.Namespace, growth.AnnSize)
	default:
		sizes[r.template] = r.size
		p.sizes = sizes
		p.adviseOnSet(set)
	}
}

// noteNewReplicas is for a replica's claim that the user has named.
func (p *plan) noteNewReplicas(r request, of replica) {
	sizes, err := growth.TemplateSizesOf(of.set)
	if err != nil {
		p.note("%v. New replicas start at their template's size.", err)
		return
	}
	whole := request{namespace: r.namespace, set: of.set.Name, size: r.size}
	if len(of.set.Spec.VolumeClaimTemplates) > 1 {
		whole.template = of.template.Name
	}
	if starts := max(sizes[of.template.Name], of.template.Spec.Resources.Requests.Storage().Value()); starts < r.size {
		p.note("New replicas of StatefulSet %q still start at %s. To resize all of its replicas, run: %s",
			of.set.Name, growth.Quantity(starts), whole.command())
	}
}

// countMissing returns how many of the replicas that a StatefulSet asks for have no claim.
func (s scene) countMissing() int32 {
	missing := ptr.Deref(s.set.Spec.Replicas, 1)
	for _, c := range s.subjects {
		if replicaIn(s.set, c).isWanted {
			missing--
		}
	}
	return missing
}
