package provision

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
)

// TestP7ACrashAtEveryStep ends each history with one disk and its PV, or with no disk.
func TestP7ACrashAtEveryStep(t *testing.T) {
	for name, answers := range map[string][]cloud.Kind{
		"clean":                 nil,
		"lost replies":          {cloud.Unclear, cloud.Unclear},
		"lost, then over quota": {cloud.Unclear, cloud.Quota, cloud.Throttled},
	} {
		for _, driver := range drivers {
			for _, lag := range []time.Duration{0, 12 * time.Second} { // The second outlasts the first patience.
				t.Run(fmt.Sprint(name, "/", driver, "/", lag), func(t *testing.T) {
					for steps := 0; crashAfter(newWorld(t, driver), steps, answers, lag, false); steps++ {
						crashAfter(newWorld(t, driver), steps, answers, lag, true)
					}
				})
			}
		}
	}
}

// crashAfter reports whether there was work left to crash in. Only steps that change something count.
func crashAfter(w *world, steps int, answers []cloud.Kind, lag time.Duration, deleteClaim bool) (busy bool) {
	w.answers, w.lag = answers, lag
	for busy = true; busy && w.changes < steps; {
		busy = w.step(w.claim)
	}
	w.crash()
	if deleteClaim {
		w.Claims.Forget(w.claim)
	}
	if deleteClaim && w.pv() == nil {
		w.expectDisks()
	} else {
		w.expectDelivered()
	}
	return busy
}

func TestAThrottledCreationIsNoFailure(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.answers = slices.Repeat([]cloud.Kind{cloud.Throttled}, 10)
		w.runUntil(func() bool { return len(w.answers) == 0 && w.snapshot(w.claim).intent.LastFailure != nil })
		if in := w.snapshot(w.claim).intent; in.Failures > 0 {
			w.t.Errorf("the back-off is that of %d failures, until %s", in.Failures, in.LastFailure.Retry)
		}
		w.expectDelivered()
	})
}

func TestP10TokensAreStocks(t *testing.T) {
	in := intent.Intent{Generation: 1, Plan: intent.Plan{Disk: cloud.DiskSpec{Name: "abc"}}}
	first := in.Token()
	in.Generation, in.Plan.Disk.Name = 2, "x"
	second := in.Token()
	in.Generation, in.Plan.Disk.Name = 1, "x-2"
	if first != "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" || second != in.Token() {
		t.Errorf("the tokens are %s and %s", first, second)
	}
}

func TestP10StocksDiskIsAdoptedAndNeverDiscarded(t *testing.T) {
	onBothClouds(t, func(w *world) {
		stocks := w.addDisk(func(*cloud.Disk) {})
		w.runUntil(func() bool { return w.hasEvent("already made") })
		w.Claims.Forget(w.claim)
		w.expectDelivered()
		w.expectDisks(stocks)
	})
}

func TestP10ASpentTokenWaitsForItsDisk(t *testing.T) {
	w := newWorld(t, cloud.EBS)
	w.lag, w.answers = 5*time.Second, []cloud.Kind{cloud.TokenSpent}
	stocks := w.addDisk(func(*cloud.Disk) {})
	w.expectDelivered()
	w.expectDisks(stocks)
	if w.made != 1 {
		t.Errorf("%d disks were made", w.made)
	}
}

func TestAStaleClaimGetsNoDisk(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.onRead = func(cache.Ref) { w.Claims.Forget(w.claim) }
		w.expectDisks()
		if w.made > 0 {
			w.t.Error("a disk was made")
		}
	})
}

func TestP2ADiskIsDiscardedOnlyAfterALiveRead(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.runUntil(func() bool { return w.made > 0 })
		w.step(w.claim)
		delivered := w.snapshot(w.claim).volumeFor(*w.disks["vol-1"])
		w.Claims.Forget(w.claim)
		w.onRead = func(cache.Ref) { w.put(delivered) }
		w.expectDisks("vol-1")
	})
}

func TestP7APVThatComesLateStillHasItsDisk(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.runUntil(func() bool { return w.pv() != nil })
		late, lands := w.pv().DeepCopy(), w.now.Add(10*time.Second)
		w.pvMayLand = lands.Add(time.Second)
		w.Volumes.Forget(late)
		w.Claims.Forget(w.claim)
		w.onRead = func(cache.Ref) {
			late.UID = ""
			if w.pv() == nil && w.now.After(lands) {
				w.put(late)
			}
		}
		w.expectDisks("vol-1")
	})
}

func TestP7AnIntentOutlivesTheLastLeadersCall(t *testing.T) {
	w := newWorld(t, cloud.Cinder)
	w.set.Provision.Window = time.Second
	w.runUntil(func() bool { return w.snapshot(w.claim).intent != nil && len(w.snapshot(w.claim).intent.Calls) > 0 })
	w.crash()
	w.Claims.Forget(w.claim)
	lands := w.now.Add(8 * time.Second)
	w.runUntil(func() bool { return w.now.After(lands) })
	w.addDisk(func(*cloud.Disk) {})
	w.expectDisks()
}

func TestP7AnIntentCannotBeDeletedWhileItAnswersForADisk(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.answers = []cloud.Kind{cloud.Unclear}
		for w.step(w.claim) {
			held := slices.ContainsFunc(w.ConfigMaps.List(),
				func(stored *corev1.ConfigMap) bool { return slices.Contains(stored.Finalizers, intent.Finalizer) })
			if w.made > 0 {
				w.Claims.Forget(w.claim)
			}
			if len(w.disks) > 0 && !held {
				w.t.Fatal("nothing keeps the only record of a disk")
			}
		}
		w.expectDisks()
	})
}

func TestAnInertIntentCanBeDeleted(t *testing.T) {
	w := newWorld(t, cloud.EBS)
	w.runUntil(func() bool { return w.made > 0 })
	stored := w.ConfigMaps.List()[0].DeepCopy()
	stored.UID, stored.DeletionTimestamp = "restored", new(metav1.NewTime(w.now))
	w.put(stored)
	w.settle(w.claim)
	if len(w.ConfigMaps.List()[0].Finalizers) > 0 {
		t.Error("it keeps its finalizer")
	}
}

func TestACopyIsNeverTakenForAStray(t *testing.T) {
	for name, differ := range map[string]func(*cloud.Disk){
		"from a backup": func(d *cloud.Disk) { d.Source = "backup" },
		"attached":      func(d *cloud.Disk) { d.Attachments = []cloud.Attachment{{Instance: "i-1"}} },
		"much later":    func(*cloud.Disk) {},
		"much earlier":  func(d *cloud.Disk) { d.Created = d.Created.Add(-time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, cloud.Cinder)
			w.answers = []cloud.Kind{cloud.Unclear}
			w.runUntil(func() bool { return w.made > 0 })
			delete(w.disks, "vol-1") // The call did nothing after all, so it stays unanswered.
			w.runUntil(func() bool { return w.pv() != nil })
			if name == "much later" {
				w.now = w.now.Add(window + time.Second)
			}
			w.expectDisks("vol-2", w.addDisk(differ))
		})
	}
}

func TestP7ADiskThatWasThereFirstIsLeftAlone(t *testing.T) {
	w := newWorld(t, cloud.Cinder)
	broken := w.addDisk(func(d *cloud.Disk) { d.State = cloud.DiskFailed })
	w.answers = []cloud.Kind{cloud.Unclear}
	w.expectDisks(broken, "vol-2")
}

func TestADiskThatMayHaveBeenUsedIsKept(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.runUntil(func() bool { return w.made > 0 })
		w.crash()
		w.Claims.Forget(w.claim)
		w.now = w.now.Add(time.Hour)
		w.expectDelivered()
		if policy := w.pv().Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimRetain ||
			!w.hasEvent("DiskKept") {
			w.t.Errorf("the policy is %s, and the events are %q", policy, w.events)
		}
	})
}

func TestACopiedOrDamagedIntentIsInert(t *testing.T) {
	replace := func(old, with string) func(*corev1.ConfigMap) {
		return func(stored *corev1.ConfigMap) {
			stored.Data[intent.Key] = strings.Replace(stored.Data[intent.Key], old, with, 1)
		}
	}
	for want, spoil := range map[string]func(*corev1.ConfigMap){
		"another cluster":        replace(`"cluster":"cluster"`, `"cluster":"other"`),
		"restored from a backup": func(stored *corev1.ConfigMap) { stored.UID = "" },
		"has format 2":           replace(`"version":1`, `"version":2`),
		"is damaged":             replace(`{`, `[`),
		"does not describe":      replace(`"name":"pvc-uid-`, `"name":"pvc-other-`),
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t, cloud.EBS)
			w.runUntil(func() bool { return w.made > 0 })
			w.step(w.claim)
			w.Claims.Forget(w.claim)
			stored := w.ConfigMaps.List()[0].DeepCopy()
			spoil(stored)
			w.put(stored)
			w.settle(w.claim)
			if len(w.disks) != 1 || !w.hasEvent(want) {
				t.Errorf("the disks are %v, and the events %q", w.disks, w.events)
			}
		})
	}
}

// TestVersion1IsStillRead holds the stored format still: an upgrade must finish what the last release began.
func TestVersion1IsStillRead(t *testing.T) {
	w := newWorld(t, cloud.EBS)
	w.claim.UID = "u1"
	w.put(w.claim, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "moorage", Name: "provision-u1"}, Data: map[string]string{"intent.json": `{
		"version": 1, "cluster": "cluster", "driver": "ebs.csi.aws.com", "claim": {"namespace": "shop", "name": "data",
			"uid": "u1"},
		"plan": {"disk": {"name": "pvc-u1", "zone": "a", "sizeGiB": 2}, "volume": {"csi": {"driver": "ebs.csi.aws.com",
			"fsType": "xfs"}}},
		"generation": 3, "asked": "2030-01-01T00:00:00Z", "term": "old", "calls": [{"at": "2030-01-01T00:00:00Z",
			"generation": 1}],
		"disks": [{"id": "vol-1", "at": "2030-01-01T00:00:00Z", "fate": "discarded"}, {"id": "vol-2",
			"at": "2030-01-01T00:00:00Z", "fate": "wanted"}]}`},
	})
	for range 3 {
		w.addDisk(func(*cloud.Disk) {})
	}
	w.expectDisks("vol-2")
	if w.pv().Spec.CSI.FSType != "xfs" {
		t.Errorf("the PV is %v", w.pv())
	}
}

func TestALateKMSFailureTakesANewToken(t *testing.T) {
	w := newWorld(t, cloud.EBS)
	w.runUntil(func() bool { return w.made > 0 })
	delete(w.disks, "vol-1")
	w.expectDelivered()
	if !w.hasEvent("KMS") || w.hasEvent(string(cloud.TokenSpent)) {
		t.Errorf("the events are %q", w.events)
	}
}

func TestADeletedDiskThatAReadShowsAgainGetsNoPV(t *testing.T) {
	w := newWorld(t, cloud.Cinder)
	w.runUntil(func() bool { return w.made > 0 })
	ghost := *w.disks["vol-1"]
	w.disks["vol-1"].State = cloud.DiskFailed
	w.runUntil(func() bool {
		return w.disks["vol-1"] == nil && w.snapshot(w.claim).intent.FindDisk("vol-1").Status == intent.Closed
	})
	w.disks["vol-1"] = &ghost
	w.settle(w.claim)
	if w.pv().Spec.CSI.VolumeHandle != "vol-2" {
		t.Errorf("the PV names %s", w.pv().Spec.CSI.VolumeHandle)
	}
}

func TestAClaimThatGetsAnotherVolumeLosesItsDisk(t *testing.T) {
	onBothClouds(t, func(w *world) {
		w.runUntil(func() bool { return w.made > 0 })
		w.claim.Spec.VolumeName = "static"
		w.put(w.claim)
		w.expectDisks()
	})
}

func TestAMendedClassIsTriedAtOnce(t *testing.T) {
	w := newWorld(t, cloud.Cinder)
	w.answers = []cloud.Kind{cloud.Invalid, cloud.Invalid, cloud.Invalid, cloud.Invalid}
	w.runUntil(func() bool { return len(w.answers) == 0 })
	w.step(w.claim)
	if why := w.explain(); why.Code != reason.ProvisioningFailed || !strings.Contains(why.Message, "(request r1)") {
		t.Errorf("the explanation is %v", why)
	}
	mended := w.now
	w.class.Parameters = map[string]string{"type": "ssd"}
	w.put(w.class)
	w.expectDelivered()
	if w.now.Sub(mended) > time.Second {
		t.Errorf("it took %s", w.now.Sub(mended))
	}
}

func TestClaimsThatGetNoDisk(t *testing.T) {
	from := func(kind, name string) func(*world) {
		return func(w *world) { w.claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: kind, Name: name} }
	}
	for want, change := range map[string]func(*world){
		"does not wait for a new disk": func(w *world) { delete(w.claim.Annotations, storagehelpers.AnnStorageProvisioner) },
		"does not wait for a new":      func(w *world) { w.claim.Annotations[storagehelpers.AnnBindCompleted] = "yes" },
		"no class of EBS":              func(w *world) { w.class.Provisioner = "nfs.csi.k8s.io" },
		"has a selector":               func(w *world) { w.claim.Spec.Selector = &metav1.LabelSelector{} },
		"waits for the scheduler":      func(w *world) { w.selectNode("") },
		"volume populator":             from("Image", "debian"),
		"which does not exist. Create": from("PersistentVolumeClaim", "missing"),
		"is the claim itself":          from("PersistentVolumeClaim", "data"),
		"Delete the pod":               func(w *world) { w.selectNode("gone"); w.newPod("gone", "data") },
		"no zone is known":             func(w *world) { w.put(node("a1", ""), node("b1", ""), node("c1", "")) },
		`in namespace "other"`: func(w *world) {
			w.claim.Spec.DataSourceRef = &corev1.TypedObjectReference{
				Kind: "PersistentVolumeClaim", Name: "x", Namespace: new("other"),
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t, cloud.EBS)
			change(w)
			w.put(w.class, w.claim)
			w.expectDisks()
			if why := w.explain(); !strings.Contains(why.Message, want) {
				t.Errorf("the explanation is %v", why)
			}
		})
	}
}
