package waste

import (
	"cmp"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Oversized is a disk that a pod uses, and that is mostly empty.
type Oversized struct {
	Claim diagnosis.Object `json:"claim"`
	Bytes int64            `json:"bytes"`
	Disk
	// Since is when the PV was created.
	Since time.Time        `json:"since"`
	Usage *diagnosis.Usage `json:"usage"`
	// EnoughBytes is a size that would be half full after lookAhead. SavingBytes is the rest of Bytes.
	EnoughBytes int64 `json:"enoughBytes"`
	SavingBytes int64 `json:"savingBytes"`
}

const (
	// leastAge gives a new disk the time to be filled.
	leastAge  = 7 * usage.Day
	lookAhead = 30 * usage.Day
	// leastSaving leaves out the disks that are not worth a copy.
	leastSaving = 10 * class.GiB
)

func (l *List) addOversized(f *facts.Facts, namespace string) {
	explainer := diagnose.New(f)
	claims := slices.DeleteFunc(explainer.ClaimsOfStatus(namespace),
		func(claim *corev1.PersistentVolumeClaim) bool { return !mayBeOversized(f, claim) })
	f.AskKubelets(claims)
	for _, claim := range claims {
		pv, u := f.Volumes.Get("", claim.Spec.VolumeName), f.UsageOf(claim)
		if !u.Known() || u.Shared || u.Lagging || len(u.Disk.ChangesInDay(f.Now)) > 0 {
			continue
		}
		size := pv.Spec.Capacity.Storage().Value()
		enough := enoughFor(u.Figures, size, f.Now.Sub(pv.CreationTimestamp.Time))
		if sc := f.Classes.Get("", volume.ClassOf(claim)); sc != nil {
			smallest, _ := class.SizeRange(sc)
			enough = max(enough, smallest)
		}
		if enough <= size/2 && size-enough >= leastSaving {
			l.Oversized = append(l.Oversized, Oversized{
				Claim: diagnosis.ObjectOf(diagnosis.Claim, claim), Bytes: size, Disk: diskOf(f, pv),
				Since: pv.CreationTimestamp.Time, Usage: explainer.Usage(claim), EnoughBytes: enough, SavingBytes: size - enough,
			})
			l.OversizedSavingBytes += size - enough
		}
	}
	slices.SortFunc(l.Oversized, func(a, b Oversized) int {
		return cmp.Or(cmp.Compare(b.SavingBytes, a.SavingBytes), cmp.Compare(a.Claim.InFull(), b.Claim.InFull()))
	})
}

// mayBeOversized needs no figures. A claim that many nodes can write to is a share, and a local disk has a fixed size.
func mayBeOversized(f *facts.Facts, claim *corev1.PersistentVolumeClaim) bool {
	pv := f.Volumes.Get("", claim.Spec.VolumeName)
	return volume.Paired(claim, pv) && isInUse(f, claim) && !volume.Resizing(claim) && pv.Spec.Local == nil &&
		!slices.Contains(pv.Spec.AccessModes, corev1.ReadWriteMany) && f.Now.Sub(pv.CreationTimestamp.Time) >= leastAge &&
		pv.Spec.Capacity.Storage().Value() > leastSaving
}

// enoughFor assumes that the disk goes on filling at its present rate or at its average since its creation, whichever
// is higher. A filesystem's inodes are in proportion to its size, so they count as the bytes do.
func enoughFor(figures usage.Figures, size int64, age time.Duration) int64 {
	part := func(m usage.Meter) float64 {
		perHour := max(float64(m.PerHour), float64(m.Used)/age.Hours())
		return (float64(m.Used) + perHour*lookAhead.Hours()) / float64(max(m.Total(), 1))
	}
	needed := min(2*max(part(figures.Bytes), part(figures.Inodes)), 1) * float64(size)
	return max(int64(math.Ceil(needed/class.GiB)), 1) * class.GiB
}
