package leader_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

// undeletedAfterBackup returns a claim that is in use, and the function that restores an etcd in which it is a deleted
// claim whose window has ended. The operator has paused Moorage for the restore, and the backup has no pause.
func undeletedAfterBackup(
	b *bed.Bed, backUp func(context.Context) (func() error, error),
) (*corev1.PersistentVolume, func() error) {
	class := b.Class("brief")
	class.Annotations = map[string]string{"moorage.dev/undelete-window": "1s"}
	claim := b.Claim("data", "1Gi", class.Name)
	b.Create(class, claim)
	pv := b.WaitBound(claim)
	b.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, "moorage.dev/undelete") })
	b.Expect(0, []string{"pause"})
	b.Delete(claim)
	b.WaitEvent(pv, "Paused")

	b.Must(b.Moorage.Stop())
	b.Expect(0, []string{"resume"})
	restore, err := backUp(b.T().Context())
	b.Must(err)
	b.Must(b.Cluster.StartControllers(b.T().Context(), cluster.Controllers{}))
	b.Expect(0, []string{"pause"})
	b.Must(b.Moorage.Start())
	b.Expect(0, []string{"undelete", "pvc/data", "-n", b.Namespace})
	return pv, restore
}

// waitHeld waits until a leader has decided to end the claim's window, and has held that step.
func waitHeld(b *bed.Bed, pv *corev1.PersistentVolume) {
	b.T().Helper()
	b.Eventually("the end of the window to be held", func() error {
		if _, exists := b.Cloud.Disk(pv.Spec.CSI.VolumeHandle); !exists {
			b.T().Fatalf("the disk of a claim that was undeleted after the backup has been erased")
		}
		said := b.Command("resume", "--dry-run").Stdout
		if !strings.Contains(said, "restore of etcd") || !strings.Contains(said, pv.Name) {
			return fmt.Errorf("moorage resume --dry-run says:\n%s", said)
		}
		return nil
	})
}

// recoverClaim follows the guide, and checks that erasing goes on afterwards.
func recoverClaim(b *bed.Bed, pv *corev1.PersistentVolume) {
	b.T().Helper()
	scratch := b.Claim("scratch", "1Gi", b.Name("brief"))
	b.Create(scratch)
	unwanted := b.WaitBound(scratch)
	b.Delete(scratch)
	b.WaitEvent(unwanted, "Paused", "etcd was restored")
	b.Expect(0, []string{"undelete", "pvc/data", "-n", b.Namespace})
	b.Expect(0, []string{"resume"}, "The pause has ended")
	b.WaitGone(unwanted)
	b.WaitDisk(pv.Spec.CSI.VolumeHandle, "available")
}

func TestNothingIsErasedAfterARestore(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, bed.Options{
		Cloud: ec2.New(), NoScheduler: true, NoPromises: true, Nodes: []fakenode.Spec{{Name: bed.NodeA1, Zone: bed.ZoneA}},
		Flags: []string{
			reconcilerOnly, "--leader-elect", "--duties=bind,provision,attach,failover,undelete", "--stuck-after=4s",
		},
	})

	t.Run("with a bumped revision", func(t *testing.T) {
		b := shared.For(t)
		pv, restore := undeletedAfterBackup(b, b.Cluster.BackUpEtcdToBump)
		b.Must(restore())
		b.Must(b.Cluster.StartControllers(t.Context(), cluster.Controllers{}))
		waitHeld(b, pv)
		b.Expect(1, []string{"purge", "pvc/data", "-n", b.Namespace}, "etcd was restored")
		b.Expect(2, []string{"status", "-A"}, "EtcdRestored", "moorage undelete -A")
		b.Expect(0, []string{"explain", "pv/" + pv.Name}, "restore of etcd")
		waitMetric(b, 1, "moorage_stuck", `reason="EtcdRestored"`)

		t.Log("a timed pause does not end it, nor does a restart, and failover goes on")
		b.Expect(0, []string{"pause", "--for=1s"}, "erases nothing until moorage resume")
		b.Must(b.Moorage.Stop())
		b.Must(b.Moorage.Start())
		site := outage.At(b)
		dead := site.Machine("dead")
		db := site.Run(dead, "db")
		site.Kill(dead)
		b.WaitGone(db.Pod)
		waitHeld(b, pv)
		recoverClaim(b, pv)
	})

	t.Run("that only a standby has seen", func(t *testing.T) {
		b := shared.For(t)
		pv, restore := undeletedAfterBackup(b, b.Cluster.BackUpEtcd)
		standby := b.Replica()
		b.Must(standby.Start())
		b.Moorage.Kill()
		b.Must(restore())
		b.Until("the standby to store the pause",
			func() bool { return strings.Contains(standby.Log(), "so Moorage erases nothing until") })
		b.Must(standby.Stop())
		b.Must(b.Cluster.StartControllers(t.Context(), cluster.Controllers{}))
		b.Must(b.Moorage.Start())
		waitHeld(b, pv)
		recoverClaim(b, pv)
	})
}
