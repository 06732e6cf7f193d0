package upgrade_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/guide"
	"moorage.dev/moorage/test/framework/outage"
)

func rollsForwardAndBack(t *testing.T, old build, mode string) {
	o := guide.Start(t, bed.Options{Beside: mode == "beside", Cloud: ec2.New()})
	duties := "bind,recycle,provision,attach,failover"
	if old.commit == lastRelease {
		duties += ",undelete"
	}
	o.Sh("helm install moorage " + old.dir +
		"/manifests/chart -n moorage-system --set cloud=aws --set clusterID=test --set mode=" + mode +
		" --set image.tag=" + old.commit + " --set duties={" + duties + "}")
	o.Sh("helm get values moorage -n moorage-system --all -o yaml > moorage-values.yaml")
	o.Binary = old.binary
	o.RollOut()
	class, steady := o.Class("disks"), o.Pod("steady", "steady")
	class.Annotations = map[string]string{"moorage.dev/undelete-window": "0"}
	claim := o.Claim("steady", "1Gi", class.Name)
	o.Create(class, claim)
	disk := o.WaitBound(claim).Spec.CSI.VolumeHandle
	o.Create(steady)
	o.WaitRunning(steady)
	warnings := o.Warnings(steady)
	o.Cloud.Observe(func(call fakecloud.Call) {
		if call.Disk == disk && (call.Op == fakecloud.Detach || call.Op == fakecloud.Delete) {
			t.Errorf("the cloud was asked to %s the disk of a pod that runs", call.Op)
		}
	})

	page := o.Open("guides/upgrade.md", "REVISION", "1")
	var records *stored
	if old.commit == lastRelease {
		records = storeRecords(o.For(t), old)
	}
	work := []func(){
		halfCreated(o.For(t), class), halfScrubbed(o.For(t)), halfDetached(o.For(t)), halfFailedOver(o.For(t)),
	}
	if records != nil {
		records.pause()
	}
	o.Binary = ""
	page.Next("helm upgrade", "kubectl")
	if records != nil {
		records.open()
	}
	for _, finish := range work {
		finish()
	}
	o.Until("no intent to be left", func() bool {
		return !strings.Contains(o.Sh("kubectl -n moorage-system get configmaps -l moorage.dev/intent"), "provision-")
	})
	page.Await("moorage status", 0, "Duty attach:     Moorage")
	sameAnswers(t, o, old, class)

	// A later change of settings makes the revision before the last one the wrong one to go back to.
	o.Helm("--set duties={bind,recycle,provision,attach,failover,undelete} --set undelete.window=12h")
	page.Next("moorage undelete")
	if old.commit == firstRelease {
		page.Next("helm upgrade", "kubectl")
	} else {
		page.Skip("helm upgrade", "kubectl")
	}
	work = []func(){halfScrubbed(o.For(t)), halfDetached(o.For(t)), halfFailedOver(o.For(t))}
	o.Binary = old.binary
	page.Next("helm history", "helm get values", "helm rollback", "helm get values")
	wantInstalled(t, o, old, duties)
	for _, finish := range append(work, halfCreated(o.For(t), class)) {
		finish()
	}
	o.Get(steady)
	if steady.Status.Phase != corev1.PodRunning || len(o.Warnings(steady)) > len(warnings) {
		t.Errorf("the pod that ran throughout is %s, with the warnings %q", steady.Status.Phase, o.Warnings(steady))
	}
}

func wantInstalled(t *testing.T, o *guide.Operator, release build, duties string) {
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage"}}
	o.Get(deployment)
	container := deployment.Spec.Template.Spec.Containers[0]
	if !strings.HasSuffix(container.Image, ":"+release.commit) || !slices.Contains(container.Args, "--duties="+duties) {
		t.Fatalf("the rollback installed %s with %q, want %s with the duties %s",
			container.Image, container.Args, release.commit, duties)
	}
}

// sameAnswers has both builds look at a cluster in which one pod is stuck.
func sameAnswers(t *testing.T, o *guide.Operator, old build, class *storagev1.StorageClass) {
	claim, pod := o.Claim("stuck", "1Gi", class.Name+"-missing"), o.Pod("stuck", "stuck")
	o.Create(claim, pod)
	o.WaitEvent(pod, "FailedScheduling")
	for _, line := range []string{"explain pod/steady", "explain pod/stuck", "status", "doctor", "uninstall --dry-run"} {
		args := append(strings.Fields(line), "-o", "json", "-n", o.Namespace)
		promised := fieldsOf(t, o.CommandOf(old.binary, args...).Stdout)
		// No command fixes this pod, so it has no next any more: see CHANGELOG.md.
		maps.DeleteFunc(promised, func(path string, _ sets.Empty) bool {
			return strings.HasSuffix(path, ".next") || strings.HasSuffix(path, "."+removedField)
		})
		stillThere(t, promised, fieldsOf(t, o.Command(args...).Stdout))
	}
	o.Delete(pod, claim)
}

// Each of the following leaves some work half done. What it returns lets that go on, and waits for its end.

func halfCreated(b *bed.Bed, class *storagev1.StorageClass) func() {
	lift := b.Cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Create}, Effect: fakecloud.Stall})
	claim := b.Claim("data", "1Gi", class.Name)
	b.Create(claim)
	disks := func() []fakecloud.Disk {
		return slices.DeleteFunc(b.Cloud.Disks(),
			func(disk fakecloud.Disk) bool { return disk.Name != "pvc-"+string(claim.UID) })
	}
	b.Until("the cloud to begin the disk", func() bool { return len(disks()) > 0 })
	return func() {
		lift()
		if pv := b.WaitBound(claim); len(disks()) != 1 || disks()[0].ID != pv.Spec.CSI.VolumeHandle {
			b.T().Errorf("the claim has the disks %+v", disks())
		}
		b.Delete(claim)
		b.Until("the disk to be deleted", func() bool { return len(disks()) == 0 })
	}
}

func halfScrubbed(b *bed.Bed) func() {
	held := b.Nodes.HoldStart(fakenode.IsScrub)
	pv, claim := b.NFSVolume("share", "1Gi", b.Namespace), b.Claim("data", "1Gi", b.Namespace)
	pv.Annotations = map[string]string{volume.AnnReclaim: "recycle"}
	b.Create(pv, claim)
	b.WriteFile(b.WaitBound(claim), "secret", "the last tenant's")
	b.Delete(claim)
	b.Until("the scrub pod to reach its node", held.Reached)
	return func() {
		held.Release()
		b.WaitVolume(pv, corev1.VolumeAvailable)
		if len(b.Files(pv)) > 0 {
			b.T().Errorf("the recycled volume has %q", b.Files(pv))
		}
	}
}

// stallDetach returns once the cloud is detaching a disk, which cause has set off.
func stallDetach(b *bed.Bed, disk string, cause func()) (lift func()) {
	lift = b.Cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Detach, Disk: disk}, Effect: fakecloud.Stall})
	cause()
	b.Until("the cloud to begin the detach", func() bool {
		found, _ := b.Cloud.Disk(disk)
		return len(found.Attachments) == 1 && !found.Attachments[0].Usable
	})
	return lift
}

func halfDetached(b *bed.Bed) func() {
	site := outage.At(b)
	db := site.Run(site.Machine("n"), "db")
	lift := stallDetach(b, db.Disk, func() { b.Delete(db.Pod) })
	return func() {
		lift()
		b.WaitDetached(db.Volume)
	}
}

func halfFailedOver(b *bed.Bed) func() {
	site := outage.At(b)
	dead := site.Machine("dead")
	db, spare := site.RunStatefulSet("db"), site.Machine("spare")
	lift := stallDetach(b, db.Disk, func() { site.Kill(dead) })
	node := b.Node(dead.Name)
	if len(outage.OutOfService(node)) == 0 {
		b.T().Fatalf("node %s has no taint", node.Name)
	}
	return func() {
		lift()
		site.WaitMoved(db, spare)
		b.WaitFor(node, "to lose its taint", func() bool { return len(outage.OutOfService(node)) == 0 })
		b.Update(node, func() { node.Spec.Unschedulable = true }) // No node lifecycle controller keeps later pods off it.
	}
}
