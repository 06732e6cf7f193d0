package diagnose

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// maxFillingNotes keeps the answer for a large StatefulSet short. The chain shows the figures of all claims.
const maxFillingNotes = 3

// Usage returns a claim's present usage, or nil.
func (e *Explainer) Usage(claim *corev1.PersistentVolumeClaim) *diagnosis.Usage {
	u := e.UsageOf(claim)
	if !u.Known() {
		return nil
	}
	meter := func(m usage.Meter) diagnosis.Meter {
		return diagnosis.Meter{Used: m.Used, Total: m.Total(), Percent: m.Percent()}
	}
	shown := &diagnosis.Usage{
		Source: diagnosis.FromMoorage, MeasuredAt: u.At, Level: u.Level, Bytes: meter(u.Bytes), Inodes: meter(u.Inodes),
		Shared: u.Shared,
	}
	if u.FromKubelet {
		shown.Source = diagnosis.FromKubelet
	}
	if u.FullIn() < usage.Never {
		shown.FullAt = u.At.Add(u.FullIn()).Truncate(time.Second)
	}
	return shown
}

// claimAt returns the claim of a link that is a claim or a bound PV, or nil.
func (e *Explainer) claimAt(link diagnosis.Link) *corev1.PersistentVolumeClaim {
	if link.Object.Kind == diagnosis.Claim && link.Summary != missing {
		return e.Claims.Get(link.Object.Namespace, link.Object.Name)
	}
	if pv := e.Volumes.Get("", link.Object.Name); link.Object.Kind == diagnosis.Volume && pv != nil {
		ref := ptr.Deref(pv.Spec.ClaimRef, corev1.ObjectReference{})
		if claim := e.Claims.Get(ref.Namespace, ref.Name); volume.Paired(claim, pv) {
			return claim
		}
	}
	return nil
}

// ClaimsBehind returns the claims in the chains of some objects, for AskKubelets.
func (e *Explainer) ClaimsBehind(subjects ...diagnosis.Object) (claims []*corev1.PersistentVolumeClaim) {
	details := e.Details
	defer func() { e.Details = details }()
	e.Details = nil // They cost requests, and add no link.
	seen := map[*corev1.PersistentVolumeClaim]bool{nil: true}
	for _, subject := range subjects {
		chain, _ := e.chain(subject)
		for link := range chain.All() {
			if claim := e.claimAt(link); !seen[claim] {
				seen[claim], claims = true, append(claims, claim)
			}
		}
	}
	return claims
}

// addUsage puts the usage and the growth on each claim of a chain, or on the PV where the chain starts from that.
// above is the claim of the links above.
func (e *Explainer) addUsage(link *diagnosis.Link, above *corev1.PersistentVolumeClaim) {
	claim := e.claimAt(*link)
	if claim != nil && claim != above {
		link.Usage, link.Growth = e.Usage(claim), e.check.Growth(claim)
		link.UsageUnknown = link.Usage == nil && facts.HasFilesystem(claim)
	}
	for i := range link.Links {
		e.addUsage(&link.Links[i], cmp.Or(claim, above))
	}
}

// fillingNotes warn of the claims that are filling or full, the most urgent first, unless the verdict does that.
func (e *Explainer) fillingNotes(chain diagnosis.Link) (notes []string) {
	links := slices.DeleteFunc(slices.Collect(chain.All()),
		func(link diagnosis.Link) bool { return link.Usage == nil && !link.UsageUnknown })
	slices.SortStableFunc(links, func(a, b diagnosis.Link) int { return diagnosis.SoonestFullFirst(a.Usage, b.Usage) })
	verdict := chain.Worst()
	for _, link := range links {
		claim := e.claimAt(link)
		if len(notes) == maxFillingNotes || verdict.FullClaim == diagnosis.ObjectOf(diagnosis.Claim, claim) {
			continue
		}
		note := cmp.Or(e.check.FillingNote(claim, link.Growth), e.check.FillingEventNote(claim))
		if note != "" && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes
}

// ClaimsOfStatus returns the claims that a status of a namespace, or with "" of the cluster, covers.
func (e *Explainer) ClaimsOfStatus(namespace string) []*corev1.PersistentVolumeClaim {
	switch {
	case e.Selected != nil:
		var subjects []diagnosis.Object
		for subject := range e.Selected {
			subjects = append(subjects, subject)
		}
		return e.ClaimsBehind(subjects...)
	case namespace != "":
		return e.ClaimsIn(namespace)
	default:
		return e.Claims.List()
	}
}

// usageInUse returns the usage of the claims that a pod has on a node, the most urgent first, and counts the unknown.
func (e *Explainer) usageInUse(namespace string) (known []diagnosis.ClaimUsage, unknown int) {
	isOnNode := func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !volume.Finished(pod) }
	for _, claim := range e.ClaimsOfStatus(namespace) {
		if !facts.HasFilesystem(claim) || !slices.ContainsFunc(e.PodsNaming(claim.Namespace, claim.Name), isOnNode) {
			continue
		}
		if u := e.Usage(claim); u != nil {
			known = append(known, diagnosis.ClaimUsage{Claim: diagnosis.ObjectOf(diagnosis.Claim, claim), Usage: u})
		} else {
			unknown++
		}
	}
	slices.SortFunc(known, func(a, b diagnosis.ClaimUsage) int {
		switch {
		case a.Level.Worse(b.Level):
			return -1
		case b.Level.Worse(a.Level):
			return 1
		default:
			return cmp.Or(diagnosis.SoonestFullFirst(a.Usage, b.Usage), cmp.Compare(a.Claim.InFull(), b.Claim.InFull()))
		}
	})
	return known, unknown
}
