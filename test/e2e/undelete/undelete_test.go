// Package undelete_test deletes claims under the built binary, and brings them back or moves them with its commands.
package undelete_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

const (
	finalizer = "moorage.dev/undelete"
	annWindow = "moorage.dev/undelete-window"
)

// tenant has a namespace and a class. Its commands run with the chart's role for operators.
type tenant struct {
	*bed.Bed
	class      *storagev1.StorageClass
	kubeconfig string
}

func newTenant(_ *testing.T, b *bed.Bed) tenant {
	s := tenant{b, b.Class("disks"), b.Kubeconfig(b.Operator())}
	b.Create(s.class)
	return s
}

func (s tenant) run(code int, line string, texts ...string) bed.Result {
	s.T().Helper()
	return s.Expect(code, append(strings.Fields(line), "-n", s.Namespace, s.kubeconfig), texts...)
}

func (s tenant) diagnose(code int, line string, texts ...string) {
	s.T().Helper()
	s.Expect(code, append(strings.Fields(line), "-n", s.Namespace), texts...)
}

func (s tenant) setWindow(window string) {
	s.Update(s.class, func() { s.class.Annotations = map[string]string{annWindow: window} })
}

// protect waits until a claim is bound and can be undeleted, and writes its name on its volume.
func (s tenant) protect(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	s.T().Helper()
	s.Create(claim)
	pv := s.WaitBound(claim)
	s.WaitFor(claim, "to have the finalizer", func() bool { return slices.Contains(claim.Finalizers, finalizer) })
	s.WriteFile(pv, claim.Name, "data")
	return pv
}

func (s tenant) deleted(name string) *corev1.PersistentVolume {
	s.T().Helper()
	claim := s.Claim(name, "1Gi", s.class.Name)
	pv := s.protect(claim)
	s.Delete(claim)
	s.WaitGone(claim)
	return pv
}

// has fails the test unless a claim is Bound to a volume as it was, and nothing of an undelete is left.
func (s tenant) has(name string, pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	s.T().Helper()
	claim := s.Claim(name, "1Gi", "")
	got := s.WaitBound(claim)
	if _, unfinished := got.Annotations["moorage.dev/move"]; got.UID != pv.UID || unfinished ||
		got.Spec.PersistentVolumeReclaimPolicy != pv.Spec.PersistentVolumeReclaimPolicy {
		s.T().Fatalf("claim %s should have volume %s, and has %+v", name, pv.Name, got)
	}
	return claim
}

func (s tenant) holding() []corev1.PersistentVolumeClaim {
	var claims corev1.PersistentVolumeClaimList
	s.Must(s.Client.List(s.T().Context(), &claims, client.InNamespace(bed.SystemNamespace),
		client.MatchingLabels{"moorage.dev/deleted-from": s.Namespace}))
	return claims.Items
}

func (s tenant) waitErased(pv *corev1.PersistentVolume) {
	s.T().Helper()
	s.WaitGone(pv)
	s.WaitDisk(pv.Spec.CSI.VolumeHandle, "")
}

func TestUndelete(t *testing.T) {
	for mode, beside := range map[string]bool{"beside": true, "replace": false} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			shared := bed.Start(t, bed.Options{
				Cloud: ec2.New(), Proxy: true, Beside: beside,
				Controllers: &cluster.Controllers{Binder: beside, AttachDetach: beside, Unthrottled: true},
				Flags:       []string{"--duties=bind,recycle,provision,attach,undelete", "--undelete-limit=2"},
			})
			bed.AtOnce(t, shared, newTenant, map[string]func(tenant){
				"comes back": comesBack, "the window ends": windowEnds, "a successor is replaced": successorReplaced,
				"a whole namespace": wholeNamespace, "the shortest-lived goes first": shortestLivedGoesFirst,
				"the PV is deleted too": volumeDeletedToo,
			})
			bed.AtOnce(t, shared, newTenant, map[string]func(tenant){
				"who is protected": whoIsProtected, "a tenant forges": forgeries, "adopt": adopts,
				"to another namespace": toAnotherNamespace, "moves that are refused": refusedMoves,
				"a namespace goes during a move": namespaceGoesDuringMove,
			})
			bed.AtOnce(t, shared, newTenant, map[string]func(tenant){
				"pruned during an undelete":         prunedDuringUndelete(false),
				"pruned, and the command is killed": prunedDuringUndelete(true),
				"pruned after an undelete":          prunedAfterUndelete, "erased during an undelete": erasedDuringUndelete,
				"one claim blocks all": oneClaimBlocksAll, "saved under its pod": savedUnderItsPod,
				"an in-tree volume":                     inTreeVolumeRefused,
				"undo after another tenant":             undoAfterAnotherTenant,
				"undo after the old volume was reused":  undoAfterTheOldVolumeWasReused,
				"a holding claim is deleted":            holdingClaimDeleted,
				"an eviction would erase another claim": evictionErasesAnotherClaim,
			})
			bed.AtOnce(t, shared, newTenant, historyCases)
			t.Run("the leader is killed", func(t *testing.T) { leaderKilled(newTenant(t, shared.For(t))) })
			if beside {
				t.Run("turned off", func(t *testing.T) { turnedOff(newTenant(t, shared.For(t))) })
				t.Run("its own namespace is deleted", func(t *testing.T) { ownNamespaceDeleted(newTenant(t, shared.For(t))) })
			} else {
				t.Run("the binder is slow", func(t *testing.T) { slowBinder(newTenant(t, shared.For(t))) })
				t.Run("uninstalled", func(t *testing.T) { uninstalled(newTenant(t, shared.For(t))) })
			}
		})
	}
}

func comesBack(s tenant) {
	claim, pod := s.Claim("data", "1Gi", s.class.Name), s.Pod("app", "data")
	claim.Labels = map[string]string{"app": "db"}
	claim.Annotations = map[string]string{"team": "a \"b\"", "huge": strings.Repeat("\x01", 200<<10)}
	pv := s.protect(claim)
	s.Create(pod)
	s.WaitRunning(pod)
	s.Delete(claim)
	s.diagnose(2, "explain pvc/data", "Moorage then keeps its data for 24h", "moorage undelete pvc/data")
	s.run(1, "undelete pvc/data", "still being deleted")
	s.Delete(pod)
	s.WaitGone(claim)
	s.WaitEvent(claim, "kept until", "moorage undelete pvc/data -n "+s.Namespace)
	s.diagnose(0, "explain pvc/data", "its data is kept until")
	s.diagnose(0, "waste", "DeletedClaim")
	pod = s.Pod("next", "data")
	s.Create(pod)
	s.diagnose(2, "explain pod/next", "moorage undelete pvc/data -n "+s.Namespace)

	var kept struct {
		Items []struct{ Name, Volume string }
	}
	s.Must(json.Unmarshal([]byte(s.run(0, "undelete -o json").Stdout), &kept))
	if len(kept.Items) != 1 || kept.Items[0].Volume != pv.Name {
		s.T().Fatalf("the list is %+v", kept)
	}
	s.run(0, "undelete pvc/data --dry-run", "Nothing was changed")
	s.run(1, "undelete pvc/other", "no deleted claim")
	s.run(0, "undelete PVC/Data", "Done")
	back := s.has("data", pv)
	if back.Labels["app"] != "db" || back.Annotations["team"] != claim.Annotations["team"] ||
		back.Annotations["huge"] != "" {
		s.T().Errorf("it came back with the labels %v, and %d annotations", back.Labels, len(back.Annotations))
	}
	s.WaitRunning(pod)
	s.WaitEvent(back, "Moved")
	s.WaitFor(back, "to be protected again", func() bool { return slices.Contains(back.Finalizers, finalizer) })
	s.Until("the holding claim to go", func() bool { return len(s.holding()) == 0 })
}

func windowEnds(s tenant) {
	s.setWindow(" 3S ")
	pv := s.deleted("data")
	s.WaitEvent(pv, "UndeleteWindowEnded")
	s.waitErased(pv)
	s.Eventually("the step to be on record", func() error {
		if out := s.Command("history", "pvc/data", "-n", s.Namespace).Stdout; !strings.Contains(out, "end-undelete-window") {
			return fmt.Errorf("the history is %s", out)
		}
		return nil
	})
}

func successorReplaced(s tenant) {
	pv := s.deleted("data")
	successor, pod := s.Claim("data", "1Gi", s.class.Name), s.Pod("app", "data")
	empty := s.protect(successor)
	s.Create(pod)
	s.WaitRunning(pod)
	s.WaitEvent(successor, "EarlierDataKept", "--replace")
	s.diagnose(2, "explain pod/app", "is erased at", "moorage undelete pvc/data -n "+s.Namespace+" --replace")
	s.run(1, "undelete pvc/data", "--replace", "Nothing was changed")
	s.run(1, "undelete pvc/data --replace --evict", "has no controller", "Nothing was changed")
	s.Delete(pod)
	s.WaitGone(pod)
	s.run(0, "undelete pvc/data --replace", "Done", empty.Name+`" is kept`)
	s.has("data", pv)
	s.WaitVolume(empty, corev1.VolumeReleased)
	if empty.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		s.T().Fatalf("the displaced volume has policy %s", empty.Spec.PersistentVolumeReclaimPolicy)
	}

	s.run(0, "move pvc/data --undo", "Done", pv.Name+`" is kept`)
	empty.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	s.has("data", empty)
	s.WaitVolume(pv, corev1.VolumeReleased)
	s.run(0, "move pvc/data --undo", "no move to undo")
}

// wholeNamespace has more claims than the limit.
func wholeNamespace(s tenant) {
	volumes := map[string]*corev1.PersistentVolume{}
	for _, name := range []string{"a", "b", "c", "d"} {
		volumes[name] = s.protect(s.Claim(name, "1Gi", s.class.Name))
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.WaitGone(namespace)
	s.Expect(0, []string{"undelete", "--all", "-n", s.Namespace}, "is created again")
	for name, pv := range volumes {
		s.has(name, pv)
	}
}

// shortestLivedGoesFirst deletes two claims with data, and then an empty one that is applied in their place.
func shortestLivedGoesFirst(s tenant) {
	older := s.Claim("data", "1Gi", s.class.Name)
	second, third := s.protect(older), s.protect(s.Claim("renamed", "1Gi", s.class.Name))
	s.Until("both to have been in use for a while",
		func() bool { return time.Since(third.CreationTimestamp.Time) > 10*time.Second })
	s.Delete(older)
	s.WaitGone(older)
	s.run(0, "move pvc/renamed --to data")
	renamed := s.has("data", third)
	s.Delete(renamed)
	s.WaitGone(renamed)
	unused := s.deleted("data")
	s.WaitEvent(unused, "UndeleteLimitReached")
	s.waitErased(unused)
	s.run(1, "undelete pvc/data", "2 deleted claims", second.Name, third.Name)
	s.run(0, "purge pvc/data --dry-run --volume "+third.Name)
	s.run(0, "undelete pvc/data --to other --volume pv/"+third.Name)
	s.has("other", third)
	s.run(0, "purge pvc/data")
	s.waitErased(second)
}

func volumeDeletedToo(s tenant) {
	claim := s.Claim("data", "1Gi", s.class.Name)
	pv := s.protect(claim)
	s.Delete(pv, claim)
	s.WaitGone(claim)
	s.run(0, "undelete pvc/data")
	claim = s.has("data", pv)
	s.setWindow("0")
	s.WaitFor(claim, "to lose the finalizer", func() bool { return !slices.Contains(claim.Finalizers, finalizer) })
	s.Delete(claim)
	s.waitErased(pv)
}

func whoIsProtected(s tenant) {
	s.setWindow("a week")
	pod := s.Pod("app")
	pod.Spec.Volumes = []corev1.Volume{
		{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: s.Claim("", "1Gi", s.class.Name).Spec},
		}}},
	}
	s.Create(pod)
	s.WaitRunning(pod)
	scratch := s.WaitBound(s.Claim("app-scratch", "1Gi", ""))

	scaledDown := s.Claim("app-data", "1Gi", s.class.Name)
	scaledDown.OwnerReferences = []metav1.OwnerReference{
		*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod")),
	}
	owned := s.protect(scaledDown)
	s.WaitEvent(scaledDown, "UndeleteMisconfigured", "24h")
	s.Delete(pod)
	s.waitErased(scratch)
	s.WaitGone(scaledDown)
	s.run(0, "undelete app-data")
	back := s.has("app-data", owned)
	if len(back.OwnerReferences) > 0 {
		s.T().Errorf("it came back with an owner, and is collected again")
	}

	s.Update(owned, func() { owned.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
	s.WaitFor(back, "to lose the finalizer", func() bool { return !slices.Contains(back.Finalizers, finalizer) })
}

// forgeries names a victim's volumes, with all that Moorage's own claims have.
func forgeries(s tenant) {
	live, dead := s.protect(s.Claim("live", "1Gi", s.class.Name)), s.deleted("dead")
	thief := tenant{s.For(s.T()), s.class, s.kubeconfig}
	for name, pv := range map[string]*corev1.PersistentVolume{"live": live, "dead": dead} {
		forged := thief.Claim(name, "1Gi", s.class.Name)
		forged.Spec.VolumeName, forged.Finalizers = pv.Name, []string{finalizer}
		thief.Create(forged)
		thief.run(1, "move pvc/"+name+" --to mine", "is not Bound")
		thief.Delete(forged)
		thief.WaitGone(forged)
		thief.run(1, "undelete pvc/"+name, "no deleted claim")
	}
	held := s.holding()[0]
	copied := thief.Claim(held.Name, "1Gi", s.class.Name)
	copied.Spec, copied.Labels, copied.Annotations = held.Spec,
		map[string]string{"moorage.dev/deleted-from": thief.Namespace}, map[string]string{
			"moorage.dev/deleted-claim": strings.ReplaceAll(held.Annotations["moorage.dev/deleted-claim"], s.Namespace,
				thief.Namespace),
		}
	thief.Create(copied)
	thief.run(1, "undelete pvc/dead", "no deleted claim")
	thief.Delete(copied)

	config, err := s.Cluster.ServiceAccount(s.T().Context(), thief.Namespace, "tenant")
	s.Must(err)
	s.Expect(1, []string{
		"undelete", "pvc/dead", "-n", s.Namespace, "--to", thief.Namespace + "/loot", s.Kubeconfig(config),
	}, "moorage-operate")
	s.has("live", live)
	s.run(0, "undelete pvc/dead")
	s.has("dead", dead)
}

// leaderKilled has each of the leader's writes for a deleted claim be its last.
func leaderKilled(s tenant) {
	volumes, holds := map[string]*corev1.PersistentVolume{}, []*apiproxy.Rule{}
	var claims []client.Object
	for i, last := range []func(*corev1.PersistentVolumeClaim) apiproxy.Match{
		func(claim *corev1.PersistentVolumeClaim) apiproxy.Match {
			return apiproxy.Match{Verb: apiproxy.Create, When: func(r apiproxy.Request) bool {
				return strings.Contains(string(r.Body), "deleted-"+string(claim.UID))
			}}
		},
		func(claim *corev1.PersistentVolumeClaim) apiproxy.Match {
			return apiproxy.Match{Verb: apiproxy.Patch, Name: claim.Spec.VolumeName}
		},
		func(claim *corev1.PersistentVolumeClaim) apiproxy.Match {
			return apiproxy.Match{Verb: apiproxy.Patch, Namespace: claim.Namespace, Name: claim.Name}
		},
	} {
		claim := s.Claim(fmt.Sprint("data", i), "1Gi", s.class.Name)
		pv := s.protect(claim)
		s.WaitFor(pv, "to have its zone", func() bool { return pv.Annotations["moorage.dev/disk-zone"] != "" })
		volumes[claim.Name], claims, holds = pv, append(claims, claim), append(holds, s.Proxy.Hold(last(claim)))
	}
	s.Delete(claims...)
	for _, hold := range holds {
		s.Until("the write", hold.Reached)
	}
	s.Moorage.Kill()
	for _, hold := range holds {
		hold.Lift()
	}
	s.Must(s.Moorage.Start())
	s.WaitGone(claims...)
	s.run(0, "undelete --all")
	for name, pv := range volumes {
		s.has(name, pv)
	}
}

// slowBinder undeletes a claim while the write that makes its holding claim Bound is on its way.
func slowBinder(s tenant) {
	status := s.Proxy.Hold(apiproxy.Match{
		Resource: "persistentvolumeclaims", Subresource: "status", Namespace: bed.SystemNamespace,
	})
	defer status.Lift()
	before := s.deleted("data")
	pv := before.DeepCopy()
	s.Until("the binder's write", status.Reached)
	var command sync.WaitGroup
	defer command.Wait()
	command.Go(func() { s.run(0, "undelete pvc/data", "Done") })
	s.WaitFor(pv, "to be taken, or waited for", func() bool {
		held := s.holding()
		return pv.Spec.ClaimRef.Namespace == s.Namespace || len(held) == 1 && held[0].Annotations["moorage.dev/moved"] != ""
	})
	status.Lift()
	if pv.Spec.ClaimRef.Namespace == s.Namespace {
		s.T().Errorf("the volume was taken from a holding claim that was still being bound")
	}
	command.Wait()
	s.has("data", before)
}

func turnedOff(s tenant) {
	s.setWindow("20s")
	claim := s.Claim("live", "1Gi", s.class.Name)
	live, dead := s.protect(claim), s.deleted("dead")
	if kept, err := s.Moorage.Metric("moorage_undelete_kept_volumes"); kept == 0 {
		s.T().Errorf("the metric counts no kept volume: %v", err)
	}
	s.Must(s.Moorage.Restart("--duties=bind,provision"))
	s.WaitFor(claim, "to lose the finalizer", func() bool { return !slices.Contains(claim.Finalizers, finalizer) })
	s.Delete(claim)
	s.waitErased(live)
	s.waitErased(dead)
}

func uninstalled(s tenant) {
	live, dying := s.Claim("live", "1Gi", s.class.Name), s.Claim("dying", "1Gi", s.class.Name)
	s.protect(live)
	pv := s.protect(dying)
	s.Must(s.Moorage.Stop())
	s.Delete(dying)
	s.WaitFor(dying, "to wait for Moorage", func() bool { return slices.Equal(dying.Finalizers, []string{finalizer}) })
	s.diagnose(2, "explain pvc/dying --stuck-after=0s", "moorage uninstall")
	s.Expect(2, []string{"uninstall"}, "moorage undelete pvc/dying")
	s.WaitGone(dying)
	s.Get(live)
	if slices.Contains(live.Finalizers, finalizer) {
		s.T().Errorf("claim %s keeps the finalizer", live.Name)
	}
	s.Must(s.Moorage.Start("--duties=provision"))
	s.run(0, "purge pvc/dying")
	s.waitErased(pv)
}
