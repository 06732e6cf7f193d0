package operation

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// A claim that has been restored may still have a kept volume from a newer claim of its name. Switching to that volume
// takes the other restored claims of its pod along, or the pod would run on a mix.

// wasPassedOver reports whether a name has already been given back a volume that is older than this one.
// A rerun would otherwise replace the restored data, perhaps with a disk that came too late for any pod to use it.
func (p *planner) wasPassedOver(name types.NamespacedName, kept *corev1.PersistentVolume) bool {
	pv := p.restoredVolume(name)
	return pv != nil && pv.CreationTimestamp.Before(&kept.CreationTimestamp)
}

// restoredVolume returns a live claim's PV if that was provisioned for another claim, and otherwise nil.
func (p *planner) restoredVolume(name types.NamespacedName) *corev1.PersistentVolume {
	claim := p.claim(name)
	if pv := p.volumeOf(claim); pv != nil && claim.DeletionTimestamp == nil && rebind.WasHandedOver(pv, claim) {
		return pv
	}
	return nil
}

// switchToNewer returns the request that gives each restored claim of a claim's pods its newer volume. lacking is
// one of those claims that has none, or "".
func (p *planner) switchToNewer(name types.NamespacedName, kept deletedByName) (r Request, lacking string) {
	names := []string{name.Name}
	for _, pod := range p.podsThatReturn(name) {
		names = append(names, volume.ClaimNames(pod)...)
	}
	slices.Sort(names)
	r = Request{Kind: moving.Undelete, Selection: Selection{Namespace: name.Namespace}}
	for _, name.Name = range slices.Compact(names) {
		switch all := kept[name]; {
		case len(all) > 0 && p.wasPassedOver(name, all[len(all)-1].Volume):
			r.Claims, r.Volumes = append(r.Claims, name.Name), append(r.Volumes, all[len(all)-1].Volume.Name)
		case p.restoredVolume(name) != nil:
			lacking = name.Name
		}
	}
	return r, lacking
}

func (p *planner) noteNewerVolume(name types.NamespacedName, newer string, kept deletedByName) {
	r, lacking := p.switchToNewer(name, kept)
	advice := "Switching restarts the claim's pod, and deletes no volume. To run the pod on its newer volumes, run: " +
		p.command(r, flagReplace, flagEvict)
	if lacking != "" {
		r.Claims, r.Volumes, r.To = []string{name.Name}, []string{newer}, name
		r.To.Name += "-newer"
		advice = fmt.Sprintf("Do not switch to it: claim %q, in the same pod, has no newer volume. "+
			"To read volume %q through a separate claim, run: %s", lacking, newer, Options{}.command(r))
	}
	p.note("Claim %q is skipped, because it has been restored already. Volume %q is kept too, from a newer claim of "+
		"that name. %s", name, newer, advice)
}

// checkWholeSwitch refuses to switch only some claims of a pod to their newer volumes.
func (p *planner) checkWholeSwitch(kept deletedByName) error {
	for _, e := range p.entries {
		name := e.Record.From.Claim.Key()
		if e.Seen != nil || p.To.Name != "" || !p.wasPassedOver(name, e.Checked) {
			continue
		}
		r, _ := p.switchToNewer(name, kept)
		if i := slices.IndexFunc(r.Volumes, func(pv string) bool { return p.planned[pv] == nil }); i >= 0 {
			return fmt.Errorf("claim %q shares a pod with claim %q, which has a newer volume too. A pod must not start on "+
				"a mix of older and newer volumes. To switch them together, run: %s",
				name, r.Claims[i], p.command(r, flagReplace, flagEvict))
		}
	}
	return nil
}
