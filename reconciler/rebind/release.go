package rebind

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// Release gives a Released PV to a claim. If neither To nor ToAny is set, that is the PV's last claim, by name.
// It takes one write and stops no pod, so it needs no record.
type Release struct {
	Volume string
	To     types.NamespacedName
	ToAny  bool
	DryRun bool
	// Sent is the write that has succeeded, or nil. Observe sets it.
	Sent *engine.Step
}

// Observe notes a step that has succeeded.
func (r *Release) Observe(step engine.Step) {
	if step.Verb == engine.VerbPatch && r.Sent == nil {
		r.Sent = &step
	}
}

type release struct {
	Release
	destination
	pv      *corev1.PersistentVolume
	holders cache.Holders
	// holderReads must be made before an empty list of holders can be trusted.
	holderReads []cache.Ref
	// operation is an unfinished operation that has this PV, or whose copy it is.
	operation *moving.Record
}

// destination is what competes for a claim's name.
type destination struct {
	name  types.NamespacedName
	claim *corev1.PersistentVolumeClaim
	// rival is another PV that is reserved for the name, and busy is an unfinished operation that has the name.
	rival *corev1.PersistentVolume
	busy  *moving.Record
}

func gatherDestination(c *cache.Cluster, name types.NamespacedName, pv string) destination {
	d := destination{name: name, claim: c.Claims.Get(name.Namespace, name.Name)}
	d.rival = RivalFor(c, name, d.claim, pv)
	d.busy = findOperation(c, func(_ string, r *moving.Record) bool { return r.Concerns(name) })
	return d
}

func findOperation(c *cache.Cluster, matches func(pv string, r *moving.Record) bool) *moving.Record {
	for _, pv := range c.Volumes.List() {
		if record, _ := moving.Of(pv); record != nil && matches(pv.Name, record) { // status reports a damaged record.
			return record
		}
	}
	return nil
}

// whyTaken says why the claim could never bind to a PV, or returns "".
func (d destination) whyTaken(pv *corev1.PersistentVolume) string {
	switch claim := d.claim; {
	case d.busy != nil:
		return fmt.Sprintf("the %s of that claim has not finished (to finish it, run: %s)", d.busy.Kind, d.busy.Command())
	case claim != nil && claim.Spec.VolumeName != "" && claim.Spec.VolumeName != pv.Name:
		return fmt.Sprintf("that claim exists, and has volume %q", claim.Spec.VolumeName)
	case d.rival != nil:
		return fmt.Sprintf("volume %q is reserved for that claim", d.rival.Name)
	case claim == nil:
		return ""
	case isDeleted(claim):
		return "that claim is being deleted"
	case volume.ReservedMismatch(claim, pv) != "":
		return "the volume " + string(volume.ReservedMismatch(claim, pv))
	default:
		return ""
	}
}

// reads show what another command has written for the name. Each command writes first and reads then, so of two
// commands at least one sees the other.
func (d destination) reads() []cache.Ref {
	return []cache.Ref{{Kind: cache.Volume}, {Kind: cache.Claim, Namespace: d.name.Namespace, Name: d.name.Name}}
}

// GatherRelease returns the Snapshot of a Release. The Cluster must hold everything.
func GatherRelease(c *cache.Cluster, request Release, pass engine.Pass) Snapshot {
	r := &release{Release: request, pv: c.Volumes.Get("", request.Volume)}
	if r.Sent == nil && pass.Failed != nil && tookEffect(pass.Failed.Step, r.pv) {
		r.Sent = &pass.Failed.Step // Only the reply was lost.
	}
	if r.pv == nil || r.pv.Spec.ClaimRef == nil {
		return Snapshot{release: r}
	}
	r.holders, r.holderReads = HoldersOf(c, r.pv), c.HolderReads(r.pv, pass.Live)
	r.operation = findOperation(c, func(pv string, record *moving.Record) bool {
		return slices.Contains([]string{pv, record.Converted, ptr.Deref(record.Copy, moving.Copy{}).Volume}, r.pv.Name)
	})
	if !r.ToAny {
		r.destination = gatherDestination(c, cmp.Or(r.To, ClaimRefOf(r.pv).Key()), r.pv.Name)
	}
	return Snapshot{release: r}
}

// tookEffect reports whether a PV shows a step's write. It allows for a binder having bound the PV since.
func tookEffect(step engine.Step, pv *corev1.PersistentVolume) bool {
	if pv == nil || pv.UID != step.Old.GetUID() {
		return false
	}
	old, written := ClaimRefOf(step.Old.(*corev1.PersistentVolume)), ClaimRefOf(step.New.(*corev1.PersistentVolume))
	now := ClaimRefOf(pv)
	return now.UID != old.UID && (now.Key() == written.Key() || written.Name == "" && !volume.ScrubInProgress(pv))
}

func (r *release) next() engine.Step {
	if r.Sent != nil {
		return r.confirm()
	}
	if refusal := r.whyRefused(); refusal != "" {
		return refuse("volume %q %s", r.Volume, refusal)
	}
	if len(r.holderReads) > 0 {
		return engine.Read(r.holderReads...) // P2
	}
	return r.handBack()
}

func (r *release) handBack() engine.Step {
	outcome := fmt.Sprintf("reserved, with its data, for claim %q", r.name)
	switch {
	case r.ToAny:
		outcome = "offered, with its data, to any claim that it fits"
	case r.claim == nil:
		outcome += ", which does not exist yet"
	}
	if r.DryRun {
		return engine.Done(reason.HandedBack.Withf("volume %q would be %s (dry run)", r.Volume, outcome))
	}
	return engine.Patch(r.pv, reason.HandedBack.Withf("volume %q is %s", r.Volume, outcome),
		func(pv *corev1.PersistentVolume) { pointAt(pv, byName(r.name)) })
}

// confirm takes the reservation back if another command has given the claim a volume at the same time.
func (r *release) confirm() engine.Step {
	old := ClaimRefOf(r.Sent.Old.(*corev1.PersistentVolume))
	switch {
	case !tookEffect(*r.Sent, r.pv):
		return refuse("volume %q was not released, because another command changed it or its claim at the same time",
			r.Volume)
	case r.ToAny || volume.WasBound(r.pv):
		return engine.Done(r.Sent.Why)
	case r.whyTaken(r.pv) == "":
		return engine.Done(r.Sent.Why).RestingOn(r.reads()...)
	default:
		return engine.Patch(r.pv, doing("ending the reservation of volume %q", r.Volume),
			func(pv *corev1.PersistentVolume) { pointAt(pv, old) })
	}
}

// whyRefused returns the rest of the sentence "the volume ...", or "" if the PV can be released.
func (r *release) whyRefused() string {
	switch pv, ref := r.pv, ClaimRefOf(r.pv); {
	case pv == nil:
		return "does not exist"
	case isDeleted(pv):
		return "is being deleted"
	case volume.ScrubInProgress(pv):
		return fmt.Sprintf("is being scrubbed. To stop that, set its policy to Retain with no annotation %s",
			volume.AnnReclaim)
	case r.operation != nil:
		return fmt.Sprintf("is part of an unfinished %s. Finish that first: %s",
			r.operation.Kind, r.operation.Command())
	case pv.Spec.ClaimRef == nil:
		return "has no claim, so any claim that it fits can take it already"
	case ref.UID == "":
		return fmt.Sprintf("is not Released: it is reserved for claim %q", ref.Key())
	case !volume.Released(pv):
		return fmt.Sprintf("is %s, not Released: it belongs to claim %q", pv.Status.Phase, ref.Key())
	case pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
		return fmt.Sprintf("has the reclaim policy %s, so its data is due to be erased. Set its policy to Retain first",
			pv.Spec.PersistentVolumeReclaimPolicy)
	case volume.AsksForRecycling(pv):
		return fmt.Sprintf("is due to be recycled. To keep its data, first run: kubectl annotate pv %s %s-",
			pv.Name, volume.AnnReclaim)
	case r.busy == nil && r.claim != nil && r.name == ref.Key() && r.claim.UID != ref.UID &&
		r.claim.Spec.VolumeName != "" && r.claim.Spec.VolumeName != pv.Name:
		return fmt.Sprintf("cannot go to claim %q: that claim has volume %q. To swap the two volumes, run: "+
			"moorage undelete pvc/%s -n %s --volume %s --replace --evict. Or choose another claim with --to",
			r.name, r.claim.Spec.VolumeName, ref.Name, ref.Namespace, pv.Name)
	case len(r.holders) > 0:
		return fmt.Sprintf("may still be in use: %s", r.holders)
	case r.whyTaken(pv) != "":
		return fmt.Sprintf("cannot go to claim %q: %s. Choose another claim with --to", r.name, r.whyTaken(pv))
	default:
		return ""
	}
}
