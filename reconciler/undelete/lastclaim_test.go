package undelete

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

// retainedPair is a Bound claim with the label app=db, and its Retain PV.
type retainedPair struct {
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
}

func newRetainedPair(namespace, name string) *retainedPair {
	uid := types.UID(namespace + "-" + name)
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: string(uid), Annotations: map[string]string{}}}
	pv.Spec.ClaimRef = volume.ClaimRef(namespace, name, uid)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	claim := volume.ClaimFor(pv, namespace, name)
	claim.UID, claim.Labels, claim.Status.Phase = uid, map[string]string{"app": "db"}, corev1.ClaimBound
	return &retainedPair{claim, pv}
}

func (p *retainedPair) save() {
	moving.LastClaim{Owner: moving.OwnerOf(savedclaim.Of(p.claim), p.claim.UID, p.pv), BoundTo: p.claim.UID}.Write(p.pv)
}

func (p *retainedPair) key() volumeKey { return volumeKey{p.pv.Spec.ClaimRef.Namespace, p.pv.Name} }

func (p *retainedPair) decide(turns *updateTurns) engine.Step {
	c := cache.New(p.pv)
	if p.claim != nil {
		c.Put(p.claim)
	}
	return decideLastClaim(gatherLastClaim(c, own, p.key(), turns), time.Now())
}

func TestLastClaim(t *testing.T) {
	type changes = []func(*retainedPair)
	const unchanged, removed = "unchanged", "removed"
	var (
		saved       = (*retainedPair).save
		relabelled  = func(p *retainedPair) { p.claim.Labels["app"] = "cache" }
		deleting    = func(p *retainedPair) { p.claim.DeletionTimestamp = new(metav1.NewTime(now)) }
		gone        = func(p *retainedPair) { p.claim = nil }
		pending     = func(p *retainedPair) { p.claim.Status.Phase = corev1.ClaimPending }
		recreated   = func(p *retainedPair) { p.claim.UID = "later" }
		rebound     = func(p *retainedPair) { p.claim.UID, p.pv.Spec.ClaimRef.UID = "later", "later" }
		recycled    = func(p *retainedPair) { p.pv.Annotations[volume.AnnReclaim] = "recycle" }
		inMove      = func(p *retainedPair) { moving.Record{}.Write(p.pv) }
		damaged     = func(p *retainedPair) { p.pv.Annotations[moving.AnnLastClaim] = "{" }
		notRetained = func(p *retainedPair) { p.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete }
		byStock     = func(p *retainedPair) { p.claim.Annotations = map[string]string{"volume.kubernetes.io/x": "y"} }
		ephemeral   = func(p *retainedPair) {
			p.claim.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: "app", Controller: new(true)}}
		}
	)
	for name, c := range map[string]struct {
		changes changes
		// want is the saved label, unless the annotation is unchanged or removed.
		want string
	}{
		"a new claim":                       {nil, "db"},
		"the record is current":             {changes{saved}, unchanged},
		"a label changes":                   {changes{saved, relabelled}, "cache"},
		"a controller's annotation changes": {changes{saved, byStock}, unchanged},
		"the record is damaged":             {changes{damaged}, "db"},
		"the claim is not Bound yet":        {changes{pending}, unchanged},
		"the claim is being deleted":        {changes{saved, relabelled, deleting}, unchanged},
		"the claim is gone":                 {changes{saved, gone}, unchanged},
		"a later claim has the name":        {changes{saved, relabelled, recreated}, unchanged},
		"the policy is Delete":              {changes{notRetained}, unchanged},
		"the policy becomes Delete":         {changes{saved, notRetained}, removed},
		"the PV is to be recycled":          {changes{saved, recycled}, removed},
		"an ephemeral claim":                {changes{ephemeral}, unchanged},
		"a move has the PV":                 {changes{inMove}, unchanged},
		"another claim gets the PV":         {changes{saved, relabelled, rebound}, "cache"},
		"an ephemeral claim gets the PV":    {changes{saved, rebound, ephemeral}, removed},
		"another claim is already deleted":  {changes{saved, rebound, deleting}, removed},
		"another claim has it, with Delete": {changes{saved, rebound, notRetained}, removed},
	} {
		t.Run(name, func(t *testing.T) {
			p := newRetainedPair("shop", "app-data")
			for _, change := range c.changes {
				change(p)
			}
			step, got := p.decide(newUpdateTurns()), unchanged
			if written, isWrite := step.New.(*corev1.PersistentVolume); isWrite {
				got = written.Annotations[moving.AnnLastClaim]
				if last := moving.LastClaimOf(written); last != nil && last.Owner.UID == p.claim.UID {
					got = last.Owner.Claim.Labels["app"]
				} else if got == "" {
					got = removed
				}
			}
			if got != c.want {
				t.Errorf("got %s, want %s: %s", got, c.want, step.Why.Message)
			}
		})
	}
}

func TestChangingLabelsCausesFewWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const seconds = 60
		turns, writes, total := newUpdateTurns(), map[string]int{}, 0
		relabel := func(p *retainedPair, value int) bool {
			p.claim.Labels["app"] = fmt.Sprint(value)
			pv, written := p.decide(turns).New.(*corev1.PersistentVolume)
			if written {
				p.pv = pv
				turns.release(p.key())
			}
			return written
		}
		quiet := newRetainedPair("quiet", "data")
		quiet.save()
		var busy []*retainedPair
		for i := range 2 * updateBurst {
			busy = append(busy, newRetainedPair("busy", fmt.Sprint("data-", i)))
			busy[i].save()
		}
		for second := range seconds {
			for _, p := range busy {
				if relabel(p, second) {
					writes[p.claim.Name]++
					total++
				}
			}
			if !relabel(quiet, second) || !relabel(newRetainedPair("busy", "new"), second) {
				t.Fatalf("after %d s, another namespace or a claim's first record has to wait", second)
			}
			time.Sleep(time.Second)
		}
		if total > updateBurst+seconds || len(writes) != len(busy) {
			t.Errorf("%d writes updated %d of %d claims", total, len(writes), len(busy))
		}
	})
}
