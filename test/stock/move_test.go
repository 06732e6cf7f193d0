//go:build real

package stock_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/guide"
	"moorage.dev/moorage/test/stock"
)

const (
	dataClaim = "data-db-0"
	// cutsAtOnce bounds the commands that run together.
	cutsAtOnce = 12
)

// TestUndeleteAndMove has the stock sidecars do all that touches the cloud, and a real StatefulSet controller make the
// claims.
func TestUndeleteAndMove(t *testing.T) {
	for mode, beside := range map[string]bool{"beside": true, "replace": false} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			options := threeZones(bed.Options{Beside: beside, Controllers: &cluster.Controllers{
				Binder: beside, AttachDetach: beside, Unthrottled: true, Args: []string{"--attach-detach-reconcile-sync-period=5s"},
			}})
			options.Cloud.(*ec2.Cloud).SetRateLimit("CreateSnapshot", 1000, 1000)
			shared := bed.Start(t, options)
			stack := stock.Install(shared, "{}")
			stack.StartSnapshots()
			stack.Start(stock.Provisioner, "--kube-api-qps=200", "--retry-interval-max=5s")
			stack.Start(stock.Attacher, "--kube-api-qps=200")
			shared.Must(shared.Moorage.Start("--cloud=none", "--duties=bind,undelete"))

			var moveWrites, undoWrites, undeleteWrites int
			bed.AtOnce(t, shared, newDatabase, map[string]func(database){
				"to another zone, and back": func(d database) { moveWrites, undoWrites = d.movesAndReturns() },
				"as the guide says":         database.followsTheGuide,
				"to another class":          database.changesClass,
				"undeleted":                 func(d database) { undeleteWrites = d.undeleted(-1) },
			})
			t.Logf("a move takes %d writes, its undoing %d, and an undelete %d", moveWrites, undoWrites, undeleteWrites)
			cuts := map[string]func(database){}
			for n := 1; n <= moveWrites; n++ {
				cuts[fmt.Sprintf("a move is cut after write %d, and run again", n)] = func(d database) { d.moveIsCut(n, false) }
				cuts[fmt.Sprintf("a move is cut after write %d, and undone", n)] = func(d database) { d.moveIsCut(n, true) }
			}
			for n := 1; n <= undoWrites; n++ {
				cuts[fmt.Sprintf("an undoing is cut after write %d", n)] = func(d database) { d.undoIsCut(n) }
			}
			for n := 1; n < undeleteWrites; n++ {
				cuts[fmt.Sprintf("an undelete is cut after write %d", n)] = func(d database) { d.undeleted(n) }
			}
			// Unless all are asked for, the two modes share a sample.
			names := slices.Sorted(maps.Keys(cuts))
			for i, name := range names {
				if os.Getenv("STOCK_CUTS") != "all" && i%5 != len(mode)%5 {
					delete(cuts, name)
				}
			}
			bed.AtMost(cutsAtOnce, t, shared, newDatabase, cuts)
		})
	}
}

// database is a StatefulSet of one pod, with data on its disk.
type database struct {
	team
	set  *appsv1.StatefulSet
	fake *ec2.Cloud
	// first is the volume that it began with.
	first     *corev1.PersistentVolume
	otherZone string
}

func newDatabase(t *testing.T, b *bed.Bed) database {
	d := database{team: newTeam(t, b), fake: b.Cloud.(*ec2.Cloud), otherZone: zoneC}
	d.set = d.statefulSet(1)
	d.Create(d.set)
	d.first = d.runsWith("")
	d.fake.SetData(d.first.Spec.CSI.VolumeHandle, "early")
	if disk, _ := d.fake.Disk(d.first.Spec.CSI.VolumeHandle); disk.Zone == zoneC {
		d.otherZone = bed.ZoneA
	}
	return d
}

// runsWith waits until the pod runs, and fails the test unless it finds that data.
func (d database) runsWith(data string) *corev1.PersistentVolume {
	d.T().Helper()
	pod, claim := d.Pod("db-0"), d.Claim(dataClaim, "1Gi", "")
	d.WaitFor(pod, "to run", func() bool { return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil })
	pv := d.WaitBound(claim)
	if got := d.fake.Data(pv.Spec.CSI.VolumeHandle); got != data ||
		pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete ||
		claim.DeletionTimestamp != nil || slices.Contains(claim.Finalizers, "moorage.dev/moving") {
		d.T().Fatalf("the pod should find %q, and finds %q on %+v through %+v", data, got, pv, claim)
	}
	return pv
}

// command runs as an operator. After that many writes, unless it is negative, no request gets through any more, as if
// the process had been killed. It returns how many writes took effect.
func (d database) command(line string, cutAfter int) (writes int) {
	d.T().Helper()
	proxy, err := apiproxy.Start(d.Cluster.Config)
	d.Must(err)
	defer proxy.Stop()
	var sent atomic.Int64
	cut := proxy.Fail(apiproxy.Match{When: func(r apiproxy.Request) bool {
		over := cutAfter >= 0 && sent.Load() >= int64(cutAfter)
		if r.IsWrite() && !r.DryRun && !strings.Contains(string(r.Body), "All") && !over {
			sent.Add(1)
		}
		return over
	}}, http.StatusInternalServerError)
	r := d.Command(append(strings.Fields(line), "--evict", "-n", d.Namespace, d.Kubeconfig(proxy.Route(d.Operator())))...)
	if r.ExitCode != 0 && !cut.Reached() {
		d.T().Fatalf("moorage %s:\n%s%s", line, r.Stdout, r.Stderr)
	}
	return int(sent.Load())
}

// writesToTheEnd has the present pod write once more as it stops, after the first snapshot.
func (d database) writesToTheEnd() {
	pod := d.Pod("db-0")
	d.Get(pod)
	stopping := d.Nodes.HoldUnmount(func(other *corev1.Pod) bool { return other.UID == pod.UID })
	d.T().Cleanup(stopping.Release)
	go func() {
		_ = wait.PollUntilContextCancel(d.T().Context(), 50*time.Millisecond, true,
			func(context.Context) (bool, error) { return stopping.Reached(), nil })
		time.Sleep(time.Second) // Long enough for a command that did not wait to take its snapshot.
		d.fake.SetData(d.first.Spec.CSI.VolumeHandle, "last")
		stopping.Release()
	}()
}

func (d database) followsTheGuide() {
	page := (&guide.Operator{Bed: d.Bed}).Open("guides/move.md", "shop", d.Namespace, "us-east-1b", d.otherZone)
	page.Next("moorage move", "moorage move")
	if disk, _ := d.fake.Disk(d.runsWith("early").Spec.CSI.VolumeHandle); disk.Zone != d.otherZone {
		d.T().Errorf("the disk is in %s", disk.Zone)
	}
	page.Next("moorage move")
	if d.runsWith("early").UID != d.first.UID {
		d.T().Errorf("the claim did not get its first volume back")
	}
}

func (d database) move() string { return "move pvc/" + dataClaim + " --to-zone " + d.otherZone }

const undo = "move pvc/" + dataClaim + " --undo"

// leaves waits until the namespace has only that many volumes and disks, and nothing temporary.
func (d database) leaves(most int) {
	d.T().Helper()
	d.Eventually("nothing else to be left", func() error {
		var (
			volumes   corev1.PersistentVolumeList
			claims    corev1.PersistentVolumeClaimList
			snapshots unstructured.UnstructuredList
			left      []string
		)
		snapshots.SetGroupVersionKind(stock.Snapshot("", d.Claim("", "1Gi", "")).GroupVersionKind())
		d.Must(errors.Join(d.Client.List(d.T().Context(), &volumes),
			d.Client.List(d.T().Context(), &claims, client.InNamespace(bed.SystemNamespace)),
			d.Client.List(d.T().Context(), &snapshots, client.InNamespace(d.Namespace))))
		volumes.Items = slices.DeleteFunc(volumes.Items, func(pv corev1.PersistentVolume) bool {
			return !strings.HasPrefix(pv.Spec.StorageClassName, d.class.Name)
		})
		for _, pv := range volumes.Items {
			if pv.Annotations["moorage.dev/move"] != "" || pv.Status.Phase == corev1.VolumeAvailable ||
				len(d.fake.SnapshotsOf(pv.Spec.CSI.VolumeHandle)) > 0 {
				left = append(left, pv.Name+" has a record, a reservation or a snapshot")
			}
		}
		for _, claim := range claims.Items {
			if strings.HasPrefix(*claim.Spec.StorageClassName, d.class.Name) {
				left = append(left, claim.Name)
			}
		}
		if len(left)+len(snapshots.Items) > 0 || len(volumes.Items) > most {
			return fmt.Errorf("there are %d volumes, %d snapshots and %q", len(volumes.Items), len(snapshots.Items), left)
		}
		return nil
	})
}

func (d database) hasMoved() *corev1.PersistentVolume {
	d.T().Helper()
	pv := d.runsWith("last")
	if disk, _ := d.fake.Disk(pv.Spec.CSI.VolumeHandle); disk.Zone != d.otherZone {
		d.T().Fatalf("the disk is in %s", disk.Zone)
	}
	d.leaves(2)
	d.WaitDisk(d.first.Spec.CSI.VolumeHandle, "available")
	return pv
}

func (d database) movesAndReturns() (moveWrites, undoWrites int) {
	d.writesToTheEnd()
	moveWrites = d.command(d.move(), -1)
	moved := d.hasMoved()
	d.fake.SetData(moved.Spec.CSI.VolumeHandle, "newer")
	undoWrites = d.command(undo, -1)
	d.runsWith("last")
	d.WaitVolume(moved, corev1.VolumeReleased)
	d.leaves(2)
	if got := d.fake.Data(moved.Spec.CSI.VolumeHandle); got != "newer" ||
		moved.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		d.T().Errorf("the copy has %q, and the policy %s", got, moved.Spec.PersistentVolumeReclaimPolicy)
	}
	return moveWrites, undoWrites
}

func (d database) changesClass() {
	fast := d.Class("disks-fast")
	fast.Name, fast.Parameters = d.class.Name+"-fast", params{"type": "gp2"}
	d.Create(fast)
	d.command("move pvc/"+dataClaim+" --to-class "+fast.Name, -1)
	moved, _ := d.fake.Disk(d.runsWith("early").Spec.CSI.VolumeHandle)
	if old, _ := d.fake.Disk(d.first.Spec.CSI.VolumeHandle); moved.Type != "gp2" || moved.Zone != old.Zone {
		d.T().Errorf("the disk was %+v, and is %+v", old, moved)
	}
	d.leaves(2)
}

func (d database) moveIsCut(after int, undone bool) {
	d.writesToTheEnd()
	d.command(d.move(), after)
	if !undone {
		d.command(d.move(), -1)
		d.hasMoved()
		return
	}
	// Only a copy that the user's claim has had may be kept.
	most := 1
	out := d.Expect(0, append(strings.Fields(undo), "--evict", "-n", d.Namespace))
	if strings.Contains(out.Stdout, "is kept") {
		most = 2
	}
	if pv := d.runsWith(d.fake.Data(d.first.Spec.CSI.VolumeHandle)); pv.Name != d.first.Name {
		d.T().Fatalf("the claim has volume %s", pv.Name)
	}
	d.leaves(most)
}

func (d database) undoIsCut(after int) {
	d.command(d.move(), -1)
	d.runsWith("early")
	d.command(undo, after)
	d.command(undo, -1)
	if pv := d.runsWith("early"); pv.Name != d.first.Name {
		d.T().Fatalf("the claim has volume %s", pv.Name)
	}
	d.leaves(2)
}

// undeleted has the StatefulSet make an empty claim in place of a deleted one.
func (d database) undeleted(cutAfter int) (writes int) {
	claim := d.Claim(dataClaim, "1Gi", "")
	d.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, "moorage.dev/undelete") })
	deleted := claim.UID
	d.Delete(claim, d.Pod("db-0"))
	d.Eventually("an empty claim to be made", func() error {
		if err := d.Refresh(claim); err == nil && claim.UID != deleted {
			return nil
		}
		// It ends the controller's back-off.
		d.Update(d.set, func() { d.set.Annotations = map[string]string{"tried": time.Now().String()} })
		return errors.New("there is none")
	})
	d.runsWith("")
	line := "undelete pvc/" + dataClaim + " --replace"
	writes = d.command(line, cutAfter)
	if cutAfter >= 0 {
		d.Get(d.first)
		if d.first.Annotations["moorage.dev/move"] != "" { // A run may take fewer writes than the one that counted them.
			d.command(line, -1)
		}
	}
	d.runsWith("early")
	d.leaves(2)
	return writes
}
