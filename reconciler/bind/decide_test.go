package bind

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
)

type (
	pvc = corev1.PersistentVolumeClaim
	pv  = corev1.PersistentVolume
)

func TestMatching(t *testing.T) {
	block := corev1.PersistentVolumeBlock
	otherClass := func(v *pv) { v.Spec.StorageClassName = "other" }
	selects := func(c *pvc) { c.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "gold"}} }
	names := func(c *pvc) { c.Spec.VolumeName = "v" }
	for name, c := range map[string]struct {
		objects []cache.Object
		// want is the volume that claim "c" gets, or else part of what it is told.
		want string
	}{
		"the smallest fit": {objects(claim("c", "2Gi"), free("small", "1Gi"), free("large", "9Gi"), free("v", "3Gi")), "v"},
		"fewest modes first": {objects(claim("c", "1Gi"), free("v", "9Gi"),
			free("shared", "1Gi", func(v *pv) { v.Spec.AccessModes = append(v.Spec.AccessModes, corev1.ReadWriteMany) })), "v"},
		"too small": {objects(claim("c", "9Gi"), free("a", "1Gi"), free("b", "5Gi")),
			"no free volume of class fast has 9Gi or more"},
		"another class": {objects(claim("c", "1Gi"), free("v", "1Gi", otherClass)), "no free volume of class fast has"},
		"the beta annotation overrides the class": {objects(free("wrong", "1Gi"), free("v", "1Gi", otherClass),
			claim("c", "1Gi", func(c *pvc) { c.Annotations[corev1.BetaStorageClassAnnotation] = "other" })), "v"},
		"access mode": {objects(claim("c", "1Gi", func(c *pvc) { c.Spec.AccessModes[0] = corev1.ReadWriteMany }),
			free("v", "1Gi")), "lacks one of"},
		"volume mode": {objects(claim("c", "1Gi"), free("v", "1Gi", func(v *pv) { v.Spec.VolumeMode = &block })),
			"another volumeMode"},
		"attributes class": {objects(claim("c", "1Gi"),
			free("v", "1Gi", func(v *pv) { v.Spec.VolumeAttributesClassName = new("gold") })),
			"another volumeAttributesClassName"},
		"selector": {objects(claim("c", "1Gi", selects), free("v", "1Gi")), "does not match the claim's selector"},
		"being deleted": {objects(claim("c", "1Gi"),
			free("v", "1Gi", func(v *pv) { v.DeletionTimestamp = &metav1.Time{} })), "no free volume of class fast has"},

		"a reservation beats a better fit, whatever its class": {objects(claim("c", "1Gi", selects), free("a", "1Gi"),
			free("v", "9Gi", otherClass, reserved("c", ""))), "v"},
		"a reservation must be large enough": {objects(claim("c", "9Gi"),
			free("v", "1Gi", reserved("c", ""))), "is too small"},
		"a new volume that is deleted before it is bound": {objects(claim("c", "1Gi"),
			free("v", "1Gi", reserved("c", "c"), func(v *pv) {
				v.DeletionTimestamp, v.Finalizers = &metav1.Time{}, []string{"external-provisioner.volume.kubernetes.io/finalizer"}
			})), "v"},
		"another's reservation": {objects(claim("c", "1Gi"), free("v", "1Gi", reserved("other", ""))),
			"no free volume of class fast has"},
		"an earlier claim of the name": {objects(claim("c", "1Gi"), free("v", "1Gi", reserved("c", "old"))),
			"moorage release pv/v"},
		"a volume that is being recycled": {objects(claim("c", "1Gi"),
			free("old", "1Gi", reserved("other", "gone"), func(v *pv) {
				v.Spec.PersistentVolumeReclaimPolicy, v.Status.Phase = corev1.PersistentVolumeReclaimRecycle, corev1.VolumeReleased
			})), `volume "old", which must be erased`},
		"a named volume needs no selector": {objects(claim("c", "1Gi", names, selects), free("v", "1Gi")), "v"},
		"a named volume needs the class": {objects(claim("c", "1Gi", names), free("v", "1Gi", otherClass)),
			"another storageClassName"},
		"a named volume is kept for its claim": {objects(claim("a", "1Gi"), claim("c", "1Gi", names), free("v", "1Gi")), "v"},
		"a named volume that is another's": {objects(claim("c", "1Gi", names), free("v", "1Gi", reserved("other", ""))),
			"is for another claim"},
		"naming each other passes every check": {objects(claim("c", "9Gi", names),
			free("v", "1Gi", otherClass, reserved("c", ""))), "v"},

		"delayed": {objects(delayedClass(), claim("c", "1Gi"), free("v", "1Gi")), "no pod uses it yet"},
		"delayed, and a pod is waiting": {objects(delayedClass(), claim("c", "1Gi"), free("v", "1Gi"), pod("c")),
			`waits for pod "app"`},
		"delayed, yet reserved": {objects(delayedClass(), claim("c", "1Gi"), free("v", "1Gi", reserved("c", ""))),
			"v"},

		"the zone of the pod's other claim": {objects(pod("c", "d"), claim("c", "1Gi"), claim("d", "1Gi"),
			free("a", "1Gi", in("a")), free("v", "9Gi", in("b")), free("w", "1Gi", in("b"), reserved("d", ""))), "v"},
		"a zone that has enough for all": {objects(pod("c", "d"), claim("c", "1Gi"), claim("d", "1Gi"),
			free("a", "1Gi", in("a")), free("v", "2Gi", in("b")), free("w", "3Gi", in("b"))), "v"},
		"nothing in the other claim's zone": {objects(pod("c", "d"), claim("c", "1Gi"), claim("d", "1Gi"),
			free("a", "1Gi", in("a")), free("w", "1Gi", in("b"), reserved("d", ""))),
			"no free volume of class fast that fits can be used in [b]"},
	} {
		t.Run(name, func(t *testing.T) {
			h := settle(t, config.Replace, c.objects...)
			got := h.Claims.Get("ns", "c")
			if bound := got.Status.Phase == corev1.ClaimBound; bound && got.Spec.VolumeName != c.want ||
				!bound && (c.want == "v" || !strings.Contains(h.said["c"], c.want)) {
				t.Errorf("the claim is %s, with volume %q, and was told: %s", got.Status.Phase, got.Spec.VolumeName, h.said["c"])
			}
		})
	}
}

func TestFourWrites(t *testing.T) {
	h := settle(t, config.Replace, claim("c", "1Gi"),
		free("v", "2Gi", func(v *pv) { v.Annotations[annPreResizeCapacity] = "1536Mi" }))
	want := "patch PersistentVolume v, patch-status PersistentVolume v, patch PersistentVolumeClaim ns/c, " +
		"patch-status PersistentVolumeClaim ns/c"
	if got := strings.Join(h.writes, ", "); got != want {
		t.Errorf("wrote %s", got)
	}
	if got := h.Claims.Get("ns", "c").Status.Capacity.Storage().String(); got != "1536Mi" {
		t.Errorf("the claim shows %s", got)
	}
}

// P2
func TestReleaseNeedsLiveRead(t *testing.T) {
	for name, held := range map[string][]cache.Object{"no claim": nil, "another claim of the name": {claim("c", "1Gi")}} {
		binder := New(cache.New(append(held, free("v", "1Gi", reserved("c", "uid")))...), own, config.Replace, nil)
		if step := Decide(binder.Gather(claimKey("ns", "c"), engine.Pass{}), now); step.Verb != engine.VerbRead {
			t.Errorf("with %s in the cache: %s", name, step)
		}
	}
}

// P1
func TestALostClaimIsBoundOnlyToALiveVolume(t *testing.T) {
	lost := claim("c", "1Gi", func(c *pvc) {
		c.Spec.VolumeName, c.Annotations[storagehelpers.AnnBindCompleted], c.Status.Phase = "v", "yes", corev1.ClaimLost
	})
	cached := free("v", "1Gi", reserved("c", "c"), func(v *pv) { v.Status.Phase = corev1.VolumeBound })
	if step := Decide(New(cache.New(lost, cached), own, config.Replace, nil).Gather(claimKey("ns", "c"), engine.Pass{}),
		now); step.Verb != engine.VerbRead {
		t.Errorf("the step is %s", step)
	}
}

func TestKeepingADeletedClaimsVolumeRaisesNoWarning(t *testing.T) {
	held := claim(holding.Name("c"), "1Gi", func(c *pvc) { c.Spec.VolumeName = "v" })
	deleted := claim("c", "1Gi", func(c *pvc) {
		c.Spec.VolumeName = "v"
		c.Annotations[storagehelpers.AnnBindCompleted] = "yes"
		c.Status.Phase = corev1.ClaimBound
		c.DeletionTimestamp = &metav1.Time{}
	})
	for looked, owner := range map[*pvc]*pvc{held: deleted, deleted: held} {
		cluster := cache.New(held, deleted, free("v", "1Gi", reserved(owner.Name, owner.UID)))
		if step := Decide(New(cluster, own, config.Replace, nil).Gather(claimKey("ns", looked.Name), engine.Pass{}),
			now); !step.Ends() || step.Why.Trouble {
			t.Errorf("for claim %s the step is %s: %s", looked.Name, step, step.Why.Message)
		}
	}
}

// P2
func TestAnAppliedVolumeIsBoundOnlyToALiveClaim(t *testing.T) {
	cached := claim("c", "1Gi",
		func(c *pvc) { c.Spec.VolumeName, c.Annotations[storagehelpers.AnnBindCompleted] = "v", "yes" })
	applied := free("v", "1Gi", reserved("c", "c"), func(v *pv) { v.Status.Phase = corev1.VolumePending })
	if step := Decide(New(cache.New(cached, applied), own, config.Replace, nil).Gather(claimKey("ns", "c"), engine.Pass{}),
		now); step.Verb != engine.VerbRead {
		t.Errorf("got %s", step)
	}
}

// P2
func TestAReadFromBeforeTheClaimRefIsNoProof(t *testing.T) {
	key := claimKey("ns", "c")
	binder := New(cache.New(free("old", "1Gi", reserved("c", "old"))), own, config.Replace, nil)
	answered := engine.Pass{Live: cache.Live{key: ""}, ReadUIDs: Decide(binder.Gather(key, engine.Pass{}), now).ReadUIDs}
	if step := Decide(binder.Gather(key, answered), now); step.Why.Code != reason.VolumeReleased {
		t.Errorf("after the read: %s", step)
	}
	binder.cluster.Put(free("new", "1Gi", reserved("c", "new")))
	if step := Decide(binder.Gather(key, answered), now); step.Verb != engine.VerbRead {
		t.Errorf("with a volume that came during the read: %s", step)
	}
}

func TestVolumesWithoutPartner(t *testing.T) {
	deletes := func(v *pv) { v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete }
	annotated := func(key, value string) func(*pv) { return func(v *pv) { v.Annotations[key] = value } }
	provisioned := annotated(storagehelpers.AnnDynamicallyProvisioned, "example.com")
	for name, c := range map[string]struct {
		volume *pv
		phase  corev1.PersistentVolumePhase
		// keeps is the claimRef's name and UID afterwards.
		keeps string
	}{
		"its claim is gone":           {free("v", "1Gi", reserved("gone", "uid")), corev1.VolumeReleased, "gone/uid"},
		"nobody can delete it":        {free("v", "1Gi", reserved("gone", "uid"), deletes), corev1.VolumeFailed, "gone/uid"},
		"a claimRef that is no proof": {free("v", "1Gi", reserved("", "uid")), corev1.VolumeAvailable, "/uid"},
		"a loser, provisioned": {free("v", "1Gi", reserved("c", "c"), deletes, provisioned),
			corev1.VolumeReleased, "c/c"},
		"a loser, reserved": {free("v", "1Gi", reserved("c", "c")), corev1.VolumeAvailable, "c/"},
		"a loser, chosen": {free("v", "1Gi", reserved("c", "c"),
			annotated(storagehelpers.AnnBoundByController, "yes")), corev1.VolumeAvailable, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := settle(t, config.Replace, c.volume, free("winner", "1Gi", reserved("c", "c")),
				claim("c", "1Gi", func(c *pvc) { c.Spec.VolumeName = "winner" }))
			got, keeps := h.Volumes.Get("", "v"), ""
			if ref := got.Spec.ClaimRef; ref != nil {
				keeps = ref.Name + "/" + string(ref.UID)
			}
			if got.Status.Phase != c.phase || keeps != c.keeps {
				t.Errorf("it is %s, for %q", got.Status.Phase, keeps)
			}
		})
	}
}

func TestMigration(t *testing.T) {
	const legacy, driver = "kubernetes.io/aws-ebs", "ebs.csi.aws.com"
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "fast"}, Provisioner: legacy}
	h := settle(t, config.Replace, class, claim("new", "9Gi"),
		claim("old", "9Gi", func(c *pvc) {
			c.Spec.VolumeName, c.Annotations[storagehelpers.AnnBetaStorageProvisioner] = "v", legacy
		}),
		free("v", "9Gi", func(v *pv) {
			v.Annotations[storagehelpers.AnnDynamicallyProvisioned] = legacy
			v.Finalizers = []string{storagehelpers.PVDeletionInTreeProtectionFinalizer}
		}))
	v := h.Volumes.Get("", "v")
	for what, got := range map[string]string{
		"the volume's migrated-to":    v.Annotations[storagehelpers.AnnMigratedTo],
		"the old claim's migrated-to": h.Claims.Get("ns", "old").Annotations[storagehelpers.AnnMigratedTo],
		"the new claim's provisioner": h.Claims.Get("ns", "new").Annotations[storagehelpers.AnnStorageProvisioner],
	} {
		if got != driver {
			t.Errorf("%s is %q", what, got)
		}
	}
	if len(v.Finalizers) > 0 {
		t.Errorf("the volume keeps %q", v.Finalizers)
	}
}

func TestBesideOnlyWakes(t *testing.T) {
	h := settle(t, config.Beside, claim("c", "1Gi"), free("gone", "1Gi", reserved("gone", "uid")))
	h.add(free("v", "1Gi"))
	if got := strings.Join(h.writes, ", "); got != "patch PersistentVolumeClaim ns/c" ||
		h.Claims.Get("ns", "c").Spec.VolumeName != "" {
		t.Errorf("wrote %s", got)
	}
}

func TestAClassIsKeptOnlyWhileItHasAClaimOrAVolume(t *testing.T) {
	h := settle(t, config.Replace)
	for i := range 20 {
		class := fmt.Sprint("class-", i)
		waiting := claim(class, "2Gi", func(c *pvc) { c.Spec.StorageClassName = &class })
		small := free(class, "1Gi", func(v *pv) { v.Spec.StorageClassName = class })
		h.add(waiting, small)
		h.Claims.Forget(waiting)
		h.Volumes.Forget(small)
		h.add()
	}
	if classes := h.binder.matcher.classes; len(classes) > 0 {
		t.Errorf("%d classes are kept", len(classes))
	}
}

func TestAVolumeThatIsInUseIsNotSaidToBeErased(t *testing.T) {
	recycled := func(v *pv) { v.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle }
	h := settle(t, config.Replace, claim("owner", "1Gi"), free("v", "1Gi", recycled))
	h.add(claim("late", "1Gi", func(c *pvc) { c.Spec.VolumeName = "v" }))
	if said := h.said["late"]; !strings.Contains(said, "is for another claim") {
		t.Errorf("the claim is told %q", said)
	}
}

// P2: any driver's provisioner deletes the disk of a Released volume.
func TestAnAppliedVolumeIsNotReleasedWhileItsClaimNamesIt(t *testing.T) {
	applied := func(v *pv) {
		v.Spec.PersistentVolumeReclaimPolicy, v.Status.Phase = corev1.PersistentVolumeReclaimDelete, corev1.VolumePending
		v.Annotations[storagehelpers.AnnDynamicallyProvisioned] = "example.com"
	}
	for name, annotations := range map[string]map[string]string{
		"exported": {storagehelpers.AnnBindCompleted: "yes"}, "written anew": nil,
	} {
		t.Run(name, func(t *testing.T) {
			start := func() *harness {
				return settle(t, config.Replace, free("v", "1Gi", reserved("c", "exported"), applied),
					claim("c", "1Gi", func(c *pvc) { c.Spec.VolumeName, c.Annotations = "v", maps.Clone(annotations) }))
			}
			h := start()
			if phase := h.Volumes.Get("", "v").Status.Phase; phase != corev1.VolumePending ||
				!strings.Contains(h.said["c"], `kubectl patch pv v -p '{"spec":{"claimRef":{"uid":"c"}}}'`) {
				t.Fatalf("the volume is %s, and the claim is told %q", phase, h.said["c"])
			}
			h.add(free("v", "1Gi", reserved("c", "c"), applied))
			if phase := h.Claims.Get("ns", "c").Status.Phase; phase != corev1.ClaimBound {
				t.Errorf("after the command the claim is %s", phase)
			}

			h = start()
			h.Claims.Forget(h.Claims.Get("ns", "c"))
			h.add()
			if h.Volumes.Get("", "v").Status.Phase != corev1.VolumeReleased {
				t.Error("the volume is still held once the claim is gone")
			}
		})
	}
}

// A tenant can name any volume. An administrator who pastes the event's command must not hand it another tenant's data.
func TestNoEventOffersAnotherNamespacesData(t *testing.T) {
	for namespace, offered := range map[string]bool{"ns": true, "victim": false} {
		asking := claim("c", "1Gi", func(c *pvc) { c.Spec.VolumeName = "v" })
		released := free("v", "1Gi", reserved("earlier", "gone"), func(v *pv) {
			v.Spec.ClaimRef.Namespace, v.Status.Phase = namespace, corev1.VolumeReleased
		})
		step := Decide(New(cache.New(asking, released), own, config.Replace, nil).Gather(claimKey("ns", "c"), engine.Pass{}),
			now)
		if step.Why.Name != "VolumeRetained" || strings.Contains(step.Why.Message, "moorage release") != offered {
			t.Errorf("for a volume from namespace %s, the event is %s: %s", namespace, step.Why.Name, step.Why.Message)
		}
	}
}
