package upgrade_test

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

// oldCommand is a command of the last release that is cut short.
type oldCommand struct {
	line, undo string
	// prepare returns the volumes that each claim has at the start, and once the command has finished.
	prepare func(*bed.Bed) (start, end volumes)
}

// volumes maps the names of claims to their PVs.
type volumes map[string]*corev1.PersistentVolume

var oldCommands = map[string]oldCommand{
	"move": {"move pvc/data --to renamed", "move pvc/data --undo --evict", func(b *bed.Bed) (start, end volumes) {
		class := b.Class("disks")
		b.Create(class, b.Claim("data", "1Gi", class.Name))
		_, pv := waitProtected(b, "data")
		return volumes{"data": pv}, volumes{"renamed": pv}
	}},
	"undelete": {"undelete pvc/data-db-0 --replace --evict", "undelete pvc/data-db-0 --undo --evict", startOnEmptyClaim},
}

func waitProtected(b *bed.Bed, name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim := b.Claim(name, "1Gi", "")
	pv := b.WaitBound(claim)
	b.WaitFor(claim, "undelete's finalizer", func() bool { return slices.Contains(claim.Finalizers, holding.Finalizer) })
	return claim, pv
}

func startOnEmptyClaim(b *bed.Bed) (start, end volumes) {
	class, labels := b.Class("disks"), map[string]string{"app": "db"}
	b.Create(class, b.Claim("data-db-0", "1Gi", class.Name))
	deleted, data := waitProtected(b, "data-db-0")
	b.Delete(deleted)
	b.WaitGone(deleted)
	b.Create(&appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: labels},
			Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: b.Pod("").Spec},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*b.Claim("data", "1Gi", class.Name)},
		},
	})
	_, empty := waitProtected(b, "data-db-0")
	b.WaitRunning(b.Pod("db-0"))
	return volumes{"data-db-0": empty}, volumes{"data-db-0": data}
}

// halfDone is a namespace in which a command of the last release was cut short.
type halfDone struct {
	namespace  string
	start, end volumes
	// writes is how many writes got through. carryOn is the command that the last release printed.
	writes  int
	carryOn string
}

// cutAfter lets a command of the last release make this many writes. The command must leave its record behind.
func (c oldCommand) cutAfter(b *bed.Bed, old build, operator *rest.Config, writes int) halfDone {
	h := halfDone{namespace: b.Namespace}
	h.start, h.end = c.prepare(b)
	proxy, err := apiproxy.Start(b.Cluster.Config)
	b.Must(err)
	defer proxy.Stop()
	var sent atomic.Int64
	cut := proxy.Fail(apiproxy.Match{When: func(r apiproxy.Request) bool {
		if r.IsWrite() && !r.DryRun && !bytes.Contains(r.Body, []byte(metav1.DryRunAll)) {
			sent.Add(1)
		}
		return sent.Load() > int64(writes)
	}}, http.StatusInternalServerError)
	result := b.CommandOf(old.binary,
		append(strings.Fields(c.line), "-n", b.Namespace, b.Kubeconfig(proxy.Route(operator)))...)
	h.writes = min(int(sent.Load()), writes)
	printed := matches(`To carry on: moorage (.*)`, result.Stderr)
	switch {
	case cut.Reached() && len(printed) > 0:
		h.carryOn = printed[0][1]
	case result.ExitCode != 0:
		b.T().Fatalf("the last release's moorage %s: %+v", c.line, result)
	}
	return h
}

// takesOverCommands cuts the last release's commands after each of their writes, under that release's leader. It then
// upgrades the leader, and has this build carry each command on or take it back.
func takesOverCommands(t *testing.T, old build) {
	shared := bed.Start(t, bed.Options{
		Cloud: ec2.New(), NoMoorage: true, Flags: []string{"--duties=bind,provision,attach,undelete"},
		Controllers: &cluster.Controllers{Unthrottled: true},
	})
	shared.Moorage.SetBinary(old.binary)
	shared.Must(shared.Moorage.Start())
	operator := shared.Operator()
	kubeconfig := shared.Kubeconfig(operator)

	var mu sync.Mutex
	cuts, endings := map[string]func(*bed.Bed){}, map[string]func(*bed.Bed){}
	for name, c := range oldCommands {
		writes := c.cutAfter(shared.For(t), old, operator, math.MaxInt).writes
		if writes < 5 {
			t.Fatalf("the last release's %s made only %d writes", name, writes)
		}
		for n := 1; n < writes; n++ {
			for ending, finish := range map[string]func(*bed.Bed, halfDone, string){
				"carried on": c.expectCarriedOn, "undone": c.expectUndone,
			} {
				title := fmt.Sprintf("%s after write %d, %s", name, n, ending)
				cuts[title] = func(b *bed.Bed) {
					h := c.cutAfter(b, old, operator, n)
					if h.carryOn == "" {
						return // The number of writes varies, and this run has needed fewer.
					}
					mu.Lock()
					defer mu.Unlock()
					endings[title] = func(b *bed.Bed) {
						b.Namespace = h.namespace
						finish(b, h, kubeconfig)
					}
				}
			}
		}
	}
	plain := func(_ *testing.T, b *bed.Bed) *bed.Bed { return b }
	t.Run("cut", func(t *testing.T) { bed.AtMost(16, t, shared, plain, cuts) })
	if len(endings) < len(cuts)/2 {
		t.Fatalf("only %d of %d commands were left half done", len(endings), len(cuts))
	}
	shared.Moorage.SetBinary("")
	shared.Must(shared.Moorage.Restart(bed.QuickTakeover))
	bed.AtMost(16, t, shared, plain, endings)
}

func (c oldCommand) expectCarriedOn(b *bed.Bed, h halfDone, kubeconfig string) {
	b.Expect(0, append(strings.Fields(h.carryOn), kubeconfig), "Done")
	h.expectVolumes(b, h.end)
}

// expectUndone also runs the command again afterwards, which shows that the undo has kept everything.
func (c oldCommand) expectUndone(b *bed.Bed, h halfDone, kubeconfig string) {
	b.Expect(0, append(strings.Fields(c.undo), "-n", b.Namespace, kubeconfig), "Done")
	h.expectVolumes(b, h.start)
	b.Expect(0, append(strings.Fields(c.line), "-n", b.Namespace, kubeconfig), "Done")
	h.expectVolumes(b, h.end)
}

// expectVolumes fails the test unless the namespace has exactly these claims, and no disk or record is left wrong.
func (h halfDone) expectVolumes(b *bed.Bed, want volumes) {
	b.T().Helper()
	for name, pv := range want {
		claim, got := waitProtected(b, name)
		if got.UID != pv.UID || got.Spec.PersistentVolumeReclaimPolicy != pv.Spec.PersistentVolumeReclaimPolicy ||
			claim.DeletionTimestamp != nil || slices.Contains(claim.Finalizers, moving.Finalizer) {
			b.T().Fatalf("claim %s should have volume %s as before. The claim is %+v, and its volume %+v",
				name, pv.Name, claim.ObjectMeta, got)
		}
	}
	b.Until("the other claims to go", func() bool {
		var claims corev1.PersistentVolumeClaimList
		b.Must(b.Client.List(b.T().Context(), &claims, client.InNamespace(b.Namespace)))
		return len(claims.Items) == len(want)
	})
	for _, original := range slices.AppendSeq(slices.Collect(maps.Values(h.start)), maps.Values(h.end)) {
		pv := original.DeepCopy()
		b.Get(pv)
		if _, exists := b.Cloud.Disk(pv.Spec.CSI.VolumeHandle); !exists || pv.Annotations[moving.AnnMove] != "" ||
			pv.Status.Phase == corev1.VolumeAvailable {
			b.T().Errorf("volume %s is %s, with the annotations %v. Its disk exists: %t",
				pv.Name, pv.Status.Phase, pv.Annotations, exists)
		}
	}
}
