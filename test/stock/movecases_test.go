//go:build real

package stock_test

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

// These zones have no node until a case adds one, which is then tainted against the pods of the other cases.
const (
	zoneToEmpty = "us-east-1d"
	zoneToFill  = "us-east-1e"
)

func addTaintedNode(b *bed.Bed, zone string) (name string) {
	return b.AddNode(fakenode.Spec{
		Name: zone + "-node", Zone: zone, Labels: map[string]string{zoneIDKey: ec2.ZoneID(zone)},
		Taints: []corev1.Taint{{Key: zone, Effect: corev1.TaintEffectNoSchedule}},
	}).Name
}

func (d database) tolerate(zone string) {
	d.set.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: zone, Operator: corev1.TolerationOpExists}}
}

func (d database) getsTheUsersTags() {
	class := d.taggedClass("tagged",
		params{"tagSpecification_2": "team={{ .PVCNamespace }}", "tagSpecification_3": "claim={{ .PVCName | toUpper }}"})
	d.Create(class)
	d.command("move sts/db --to-class "+class.Name, 0)
	disk := d.diskOf(d.runsWith("early"))
	if disk.Tags["team"] != d.Namespace || disk.Tags["claim"] != strings.ToUpper(dataClaim) {
		d.T().Errorf("the copy has the tags %q", disk.Tags)
	}
	d.checkCreatedFor(disk, dataClaim)
	d.leaves(2)
}

// outlastsLockedSnapshots has EC2 refuse to delete the disk's snapshots, as it does until a lock expires.
func (d database) outlastsLockedSnapshots() {
	d.fake.SetGate(func(call ec2.Parameters) bool {
		return call["Action"] != "DeleteSnapshot" || !slices.Contains(d.fake.SnapshotsOf(diskID(d.first)), call["SnapshotId"])
	})
	moved := d.command(d.move(), 0)
	d.runsWith("early")
	if locked := d.fake.SnapshotsOf(diskID(d.first)); len(locked) != 2 || d.recorded() > 0 {
		d.T().Errorf("the disk has the snapshots %q, and %d volumes have a record", locked, d.recorded())
	}
	named := d.printed(moved, `kubectl describe volumesnapshot .*`)
	if len(named) != 2 {
		d.T().Errorf("both snapshots should be named: %q", named)
	}
	d.paste(named...)
	d.fake.SetGate(nil)
	d.leaves(2)
}

func (d database) undoIsPaused() {
	d.cut(d.moorage(d.move()+" --evict"), func(_ int, write apiproxy.Request) bool {
		return write.Verb == apiproxy.Create && write.Resource == "persistentvolumeclaims" &&
			strings.HasSuffix(write.Name, "-copy")
	})
	d.Until("the copy to be provisioned", func() bool { return len(d.volumes()) == 2 })
	isRecorded := func() bool {
		return strings.Contains(d.expect(0, d.moorage("history pvc/"+dataClaim)).output, string(duty.DeletesDisk))
	}

	d.expect(0, "moorage pause")
	defer d.Command("resume") // The later cases need that, even if this one fails.
	d.expect(1, d.moorage(undo+" --evict"), "paused", "moorage resume")
	if pv := d.runsWith("early"); pv.Name != d.first.Name {
		d.T().Errorf("during the pause, the claim has volume %s", pv.Name)
	}
	volumes := d.volumes()
	retained := slices.ContainsFunc(volumes, func(pv corev1.PersistentVolume) bool {
		return pv.Name != d.first.Name && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
	})
	if !retained || len(d.disks()) != 2 || isRecorded() {
		d.T().Errorf("the pause did not hold the deletion of the copy: %+v", volumes)
	}

	d.expect(0, "moorage resume")
	d.command(undo, 0)
	d.leaves(1)
	if !isRecorded() {
		d.T().Errorf("the claim's history does not have the deletion of the copy")
	}
}

func (d database) leavesOriginalAsWaste() {
	d.command(d.move(), 0)
	moved := d.runsWith("early")
	d.leaves(2)
	checkNoMisboundWarning(d.Bed)
	waste := d.expect(0, d.moorage("waste"), d.first.Name,
		fmt.Sprintf("the original of claim %s/%s, which was moved to volume %s", d.Namespace, dataClaim, moved.Name))
	if temporaryName.MatchString(waste.output) {
		d.T().Errorf("waste names a temporary claim")
	}
}

func emptiesZone(b *bed.Bed) {
	node := addTaintedNode(b, zoneToEmpty)
	var databases []database
	for _, namespace := range []*bed.Bed{b, b.For(b.T())} {
		d := planDatabase(namespace, nil)
		d.tolerate(zoneToEmpty)
		claim := d.Claim(dataClaim, "1Gi", *d.set.Spec.VolumeClaimTemplates[0].Spec.StorageClassName)
		selectNode(claim, node)
		d.Create(claim)
		if zone := d.diskOf(d.WaitBound(claim)).Zone; zone != zoneToEmpty {
			d.T().Fatalf("the disk is in %s", zone)
		}
		databases = append(databases, d.start())
	}
	line := "moorage move --evict --from-zone " + zoneToEmpty
	databases[0].expect(0, line)
	for _, d := range databases {
		if zone := d.diskOf(d.runsWith("early")).Zone; zone == zoneToEmpty {
			d.T().Errorf("the disk of namespace %s is still in %s", d.Namespace, zone)
		}
		d.leaves(2)
	}
	databases[0].expect(0, line, "Nothing was changed")
}

func awaitsNode(b *bed.Bed) {
	d := planDatabase(b, nil)
	d.tolerate(zoneToFill)
	d = d.start()
	d.otherZone = zoneToFill
	refused := d.expect(1, d.moorage(d.move()+" --evict"), "no Ready node", "--expect-node")
	if refused.writes > 0 {
		d.T().Errorf("the refused move made %d writes", refused.writes)
	}

	d.writesToTheEnd()
	var (
		line    = d.printed(refused, `moorage move .*`)[0]
		running errgroup.Group
		moved   run
	)
	running.Go(func() (err error) {
		moved, err = d.try(line, uncut)
		return err
	})
	// As an autoscaler does, add the node only for a pod that the scheduler cannot place.
	claim, pod := d.Claim(dataClaim, "1Gi", ""), d.Pod("db-0")
	d.WaitDetached(d.first)
	d.Until("the copy to be provisioned", func() bool { return len(d.volumes()) == 2 })
	d.WaitFor(claim, "to have the copy",
		func() bool { return claim.Status.Phase == corev1.ClaimBound && claim.Spec.VolumeName != d.first.Name })
	d.WaitFor(pod, "to be unschedulable", func() bool {
		return slices.ContainsFunc(pod.Status.Conditions,
			func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable })
	})
	addTaintedNode(b, zoneToFill)
	d.Must(running.Wait())
	if moved.exitCode != 0 {
		d.T().Fatalf("%s:\n%s", line, moved.output)
	}
	d.hasMoved()
}

func changesInPlace(b *bed.Bed) {
	d := planDatabase(b, params{"type": "gp2"}).start()
	gp3, pod, claim := d.taggedClass("gp3", params{"type": "gp3"}), d.Pod("db-0"), d.Claim(dataClaim, "1Gi", "")
	d.Create(gp3)
	d.Get(pod)
	before := pod.UID

	plan := d.command("move sts/db --dry-run --to-class "+gp3.Name, 0)
	d.paste(d.printed(plan, `(?m)^  (echo|kubectl) .*`)...)
	d.WaitFor(claim, "to have its attributes", func() bool { return claim.Status.CurrentVolumeAttributesClassName != nil })
	pv := d.runsWith("early")
	d.Get(pod)
	if disk := d.diskOf(pv); disk.Type != "gp3" || pv.UID != d.first.UID || pod.UID != before {
		d.T().Errorf("pod %s was replaced by %s, or the disk is wrong: %+v", before, pod.UID, disk)
	}
	d.leaves(1)
}
