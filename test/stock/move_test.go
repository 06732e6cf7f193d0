//go:build real

package stock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/guide"
	"moorage.dev/moorage/test/stock"
)

const (
	dataClaim = "data-db-0"
	// cutsAtOnce bounds the commands that run together.
	cutsAtOnce = 12
)

// TestUndeleteAndMove has the stock sidecars do all that touches the cloud, and a real StatefulSet controller make the
// claim.
func TestUndeleteAndMove(t *testing.T) {
	for m, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			shared, stack := startSidecars(t, mode)
			stack.Start(stock.Resizer)

			var moveWrites, undoWrites, undeleteWrites int
			on := func(play func(database)) func(*bed.Bed) { return func(b *bed.Bed) { play(newDatabase(t, b)) } }
			cases := map[string]func(*bed.Bed){
				"to another zone, and back": on(func(d database) { moveWrites, undoWrites = d.movesAndReturns() }),
				"undeleted":                 on(func(d database) { undeleteWrites = d.undeleted(0) }),
				"as the guide says":         on(database.followsTheGuide),
				"to a class with tags":      on(database.getsTheUsersTags),
				"a snapshot is locked":      on(database.outlastsLockedSnapshots),
				"an undo is paused":         on(database.undoIsPaused),
				"resized and moved":         on(database.isResizedAndMoved),
				"a zone is emptied":         emptiesZone,
				"to a zone without a node":  awaitsNode,
				"from gp2 to gp3":           changesInPlace,
			}
			if mode == "replace" {
				cases["the original is waste"] = on(database.leavesOriginalAsWaste)
			}
			bed.AtOnce(t, shared, plainBed, cases)
			t.Logf("a move takes %d writes, its undoing %d, and an undelete %d", moveWrites, undoWrites, undeleteWrites)

			// The two modes share a sample. It is sparse where TestAStatefulSetUnderFlux has its own.
			cuts := map[string]func(database){}
			add := func(format string, writes, sampleEvery int, play func(d database, n int)) {
				for n := 1; n <= writes; n++ {
					if everyCut() && isInPart(t, n) || !everyCut() && n%sampleEvery == 2+m*sampleEvery/2 {
						cuts[fmt.Sprintf(format, n)] = func(d database) { play(d, n) }
					}
				}
			}
			add("a move is cut after write %d, and run again", moveWrites, 24, database.moveIsResumed)
			add("a move is cut after write %d, and undone", moveWrites, 12, database.moveIsUndone)
			add("an undoing is cut after write %d", undoWrites, 6, database.undoIsCut)
			add("an undelete is cut after write %d", undeleteWrites-1, 12, func(d database, n int) { d.undeleted(n) })
			bed.AtMost(cutsAtOnce, t, shared, newDatabase, cuts)

			if left := temporaryObjects(shared, func(string) bool { return true }); len(left) > 0 {
				t.Errorf("these are left over: %q", left)
			}
		})
	}
}

// database is a StatefulSet of one pod, with data on its disk.
type database struct {
	operator
	set *appsv1.StatefulSet
	// first is the volume that it began with.
	first     *corev1.PersistentVolume
	otherZone string
}

func newDatabase(_ *testing.T, b *bed.Bed) database { return planDatabase(b, nil).start() }

// planDatabase creates only the class, with these parameters.
func planDatabase(b *bed.Bed, parameters params) database {
	d := database{operator: newOperator(b), otherZone: zoneC}
	class := d.taggedClass("disks", parameters)
	b.Create(class)
	d.set = team{b, class}.statefulSet(1)
	return d
}

func (d database) start() database {
	d.Create(d.set)
	d.first = d.runsWith("")
	d.fake.SetData(diskID(d.first), "early")
	if d.diskOf(d.first).Zone == zoneC {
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

// command is killed after that many writes, unless the number is 0.
func (d database) command(args string, cutAfter int) run {
	d.T().Helper()
	return d.cut(d.moorage(args+" --evict"), afterWrite(cutAfter))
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
	fast := d.taggedClass("fast", params{"type": "gp2"})
	d.Create(fast)
	page := (&guide.Operator{Bed: d.Bed}).Open("guides/move.md",
		"shop", d.Namespace, "--to-class fast", "--to-class "+fast.Name)
	page.Next("moorage move", "moorage move")
	if moved, old := d.diskOf(d.runsWith("early")), d.diskOf(d.first); moved.Type != "gp2" || moved.Zone != old.Zone {
		d.T().Errorf("the disk was %+v, and is %+v", old, moved)
	}
	page.Next("moorage move")
	if d.runsWith("early").UID != d.first.UID {
		d.T().Errorf("the claim did not get its first volume back")
	}
}

func (d database) move() string { return "move pvc/" + dataClaim + " --to-zone " + d.otherZone }

const undo = "move pvc/" + dataClaim + " --undo"

// leaves waits until the namespace has at most that many volumes and disks, and nothing temporary.
func (d database) leaves(most int) {
	d.T().Helper()
	d.Until(fmt.Sprint("at most ", most, " volumes to be left"), func() bool { return len(d.volumes()) <= most })
	d.leavesOnly(func(pv *corev1.PersistentVolume) bool {
		return pv.Status.Phase == corev1.VolumeReleased || pv.Spec.ClaimRef.Namespace == d.Namespace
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
	moveWrites = d.command(d.move(), 0).writes
	moved := d.hasMoved()
	d.fake.SetData(moved.Spec.CSI.VolumeHandle, "newer")
	undoWrites = d.command(undo, 0).writes
	d.runsWith("last")
	d.WaitVolume(moved, corev1.VolumeReleased)
	d.leaves(2)
	if got := d.fake.Data(moved.Spec.CSI.VolumeHandle); got != "newer" ||
		moved.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		d.T().Errorf("the copy has %q, and the policy %s", got, moved.Spec.PersistentVolumeReclaimPolicy)
	}
	return moveWrites, undoWrites
}

func (d database) moveIsResumed(after int) {
	d.writesToTheEnd()
	d.command(d.move(), after)
	d.command(d.move(), 0)
	d.hasMoved()
}

func (d database) moveIsUndone(after int) {
	d.writesToTheEnd()
	d.command(d.move(), after)
	// Only a copy that the user's claim has had may be kept.
	most := 1
	if strings.Contains(d.command(undo, 0).output, "is kept") {
		most = 2
	}
	if pv := d.runsWith(d.fake.Data(d.first.Spec.CSI.VolumeHandle)); pv.Name != d.first.Name {
		d.T().Fatalf("the claim has volume %s", pv.Name)
	}
	d.leaves(most)
}

func (d database) undoIsCut(after int) {
	d.command(d.move(), 0)
	d.runsWith("early")
	d.command(undo, after)
	d.command(undo, 0)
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
	writes = d.command(line, cutAfter).writes
	if cutAfter > 0 {
		d.Get(d.first)
		if d.first.Annotations["moorage.dev/move"] != "" { // A run may take fewer writes than the one that counted them.
			d.command(line, 0)
		}
	}
	d.runsWith("early")
	d.leaves(2)
	return writes
}
