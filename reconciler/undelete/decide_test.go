package undelete

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const own = "moorage-system"

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world has a deleted claim whose holding claim has just been made. Any of the three may be set to nil.
type world struct {
	claim, held *corev1.PersistentVolumeClaim
	pv          *corev1.PersistentVolume
	pods        []*corev1.Pod
	// cached says that nothing has been read live.
	cached bool
}

func (w *world) handedOver() {
	w.claim, w.pv.Spec.ClaimRef = nil, volume.ClaimRef(own, w.held.Name, w.held.UID)
}

func (w *world) heldIsDeleted() { w.held.DeletionTimestamp = new(metav1.NewTime(now)) }

func decided(change func(*world)) engine.Step {
	c, pass := changedWorld(change)
	return decide(gather(c, config.Defaults(own), policy{true, true}, key{"shop", "data", "uid"}, pass), now)
}

func changedWorld(change func(*world)) (*cache.Cluster, engine.Pass) {
	w := world{pv: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}, Spec: corev1.PersistentVolumeSpec{
		ClaimRef: volume.ClaimRef("shop", "data", "uid"), PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
	}}}
	w.claim = volume.ClaimFor(w.pv, "shop", "data")
	w.claim.UID = "uid"
	w.claim.DeletionTimestamp = new(metav1.NewTime(now))
	w.claim.Finalizers = []string{holding.Finalizer}
	w.held = holding.New(own, w.claim, w.pv, time.Hour, 1)
	w.held.UID, w.held.CreationTimestamp = "held", metav1.NewTime(now)
	change(&w)

	c, live := cache.New(w.pv), cache.Live{}
	for _, claim := range []*corev1.PersistentVolumeClaim{w.claim, w.held} {
		if claim != nil {
			c.Put(claim)
		}
	}
	for _, pod := range w.pods {
		c.Put(pod)
	}
	if !w.cached {
		live = cache.Live{
			{Kind: cache.Volume, Name: "pv"}: "", {Kind: cache.Claim, Namespace: "shop", Name: "data"}: "",
			{Kind: cache.Claim, Namespace: own, Name: "deleted-uid"}: "",
		}
	}
	return c, engine.Pass{Live: live}
}

func TestUninstallSaysWhatADeletedClaimWaitsFor(t *testing.T) {
	for want, change := range map[string]func(*world){
		"still in use":        func(w *world) { w.claim.Finalizers = append(w.claim.Finalizers, volume.ClaimProtection) },
		"before it was Bound": func(w *world) { w.claim.Status.Phase = corev1.ClaimPending },
	} {
		c, pass := changedWorld(change)
		why := Withdraw(c, config.Defaults(own), c.Claims.Get("shop", "data"), pass, now).Why
		if !strings.Contains(why.Cause(), want) || why.Fix == "" {
			t.Errorf("got %+v, want %q and a fix", why, want)
		}
	}
}

func TestDecide(t *testing.T) {
	const (
		letGo  = "patch PersistentVolumeClaim shop/data"
		unheld = "delete PersistentVolumeClaim moorage-system/deleted-uid"
		// finalized is the addition or the removal of the holding claim's finalizer.
		finalized = "patch PersistentVolumeClaim moorage-system/deleted-uid"
		earlier   = -2 * time.Hour
	)
	user := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "app"},
		Spec: corev1.PodSpec{NodeName: "n1", Volumes: []corev1.Volume{
			{
				VolumeSource: corev1.VolumeSource{
					PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
				},
			},
		}},
	}
	for name, test := range map[string]struct {
		change func(*world)
		want   string
		harm   engine.Harm
	}{
		"the holding claim comes first": {func(w *world) { w.held = nil },
			"create PersistentVolumeClaim moorage-system/deleted-uid", ""},
		"then the volume": {func(*world) {}, "patch PersistentVolume pv", ""},
		"and the finalizer goes last": {func(w *world) {
			w.pv.Spec.ClaimRef = volume.ClaimRef(own, w.held.Name, "held")
		}, letGo, ""},
		"a cached volume is no proof": {func(w *world) { w.cached, w.pv.Spec.ClaimRef = true, nil }, "read", ""},
		"a protected claim keeps its volume": {func(w *world) {
			w.claim.Finalizers = append(w.claim.Finalizers, volume.ClaimProtection)
		}, "wait", ""},
		"and one that is still being bound": {func(w *world) { w.claim.Status.Phase = corev1.ClaimPending }, "wait", ""},
		"so does one that is being cloned": {func(w *world) {
			w.claim.Finalizers = append(w.claim.Finalizers, volume.CloneProtection)
		}, "wait", ""},
		"and one whose protection was forced": {func(w *world) { w.pods = append(w.pods, user) }, "wait", ""},
		"another's volume is not taken":       {func(w *world) { w.held, w.pv.Spec.ClaimRef.UID = nil, "victim" }, letGo, ""},
		"nor one that is retained": {func(w *world) {
			w.held, w.pv.Spec.PersistentVolumeReclaimPolicy = nil, "Retain"
		}, letGo, ""},
		"no volume goes to a dying claim": {func(w *world) { w.heldIsDeleted(); w.held.Finalizers = nil }, "wait", ""},
		"unless its finalizer keeps it":   {(*world).heldIsDeleted, "patch PersistentVolume pv", ""},
		"a move keeps the finalizer on a retained volume's claim": {func(w *world) {
			w.held, w.pv.Spec.PersistentVolumeReclaimPolicy = nil, "Retain"
			w.claim.Finalizers = append(w.claim.Finalizers, moving.Finalizer)
		}, "wait", ""},
		"a deleted holding claim stays":   {func(w *world) { w.handedOver(); w.heldIsDeleted() }, "wait", ""},
		"an older one gets the finalizer": {func(w *world) { w.handedOver(); w.held.Finalizers = nil }, finalized, ""},
		"the window is open":              {(*world).handedOver, "wait", ""},
		"the window has ended": {func(w *world) {
			w.handedOver()
			w.held.CreationTimestamp.Time = now.Add(earlier)
		}, unheld, ""},
		"the volume goes with the finalizer": {func(w *world) {
			w.handedOver()
			w.heldIsDeleted()
			w.held.CreationTimestamp.Time = now.Add(earlier)
		}, finalized, duty.EndsUndeleteWindow},
		"but not during an undelete": {func(w *world) {
			w.handedOver()
			w.held.CreationTimestamp.Time, w.pv.Annotations = now.Add(earlier), map[string]string{moving.AnnMove: "{}"}
		}, "wait", ""},
		"an empty holding claim goes":       {func(w *world) { w.claim = nil }, unheld, ""},
		"with its finalizer":                {func(w *world) { w.claim = nil; w.heldIsDeleted() }, finalized, ""},
		"once that has been confirmed live": {func(w *world) { w.claim, w.cached = nil, true }, "read", ""},
		"a damaged record ends no window": {func(w *world) {
			w.handedOver()
			w.held.CreationTimestamp.Time, w.held.Annotations = now.Add(earlier), nil
		}, "wait", ""},
	} {
		if step := decided(test.change); step.String() != test.want || step.Harm != test.harm {
			t.Errorf("%s: got %s (%q): %s; want %s", name, step, step.Harm, step.Why.Message, test.want)
		}
	}
}

// The allowance of a namespace that was deleted whole must not fall when the holding claim that first recorded it goes.
func TestANewHoldingClaimInheritsTheAllowance(t *testing.T) {
	var objects []cache.Object
	for name, peers := range map[string]int{"earlier": 60, "later": 0} {
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		claim := volume.ClaimFor(pv, "shop", name)
		claim.UID = types.UID(name)
		claim.DeletionTimestamp = new(metav1.NewTime(now))
		claim.Finalizers = []string{holding.Finalizer}
		if peers > 0 {
			claim = holding.New(own, claim, pv, time.Hour, peers)
			claim.UID = "held"
		}
		volume.PointAt(pv, claim)
		objects = append(objects, pv, claim)
	}
	s := gather(cache.New(objects...), config.Defaults(own), policy{true, true}, key{"shop", "later", "later"},
		engine.Pass{})
	if s.peers != 60 {
		t.Errorf("the new holding claim would record %d claims", s.peers)
	}
}
