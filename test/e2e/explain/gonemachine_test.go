package explain_test

import (
	"encoding/json"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/bed"
)

// A driver that cannot find a deleted machine fails every detach (kubernetes-sigs/vsphere-csi-driver#359). The test
// plays that driver's attacher, in replace mode.
func TestDetachFromADeletedMachine(t *testing.T) {
	t.Parallel()
	b := bed.Start(t, bed.Options{
		NoScheduler: true, NoPromises: true, Drivers: []string{driver}, Flags: []string{"--force-detach-after=3s"},
	})
	stopAttacher := b.Nodes.StartAttacher(driver)
	pv, first := b.CSIVolume("v", "1Gi", "c", driver), b.PodOn(bed.NodeA1, "first", "data")
	b.Create(pv, b.Claim("data", "1Gi", "c"), first)
	b.WaitRunning(first)
	stopAttacher()
	va := &b.Attachments(pv)[0]
	b.Nodes.Node(bed.NodeA1).StopHeartbeat()
	b.Delete(b.Node(bed.NodeA1))
	b.ForceDelete(first)
	b.WaitFor(va, "to be deleted", func() bool { return va.DeletionTimestamp != nil })
	b.UpdateStatus(va, func() {
		va.Status.DetachError = &storagev1.VolumeError{Message: "failed to find VirtualMachine for node a1"}
	})
	next := b.PodOn(bed.NodeA2, "next", "data")
	b.Create(next)

	var report diagnosis.Report
	b.Must(json.Unmarshal([]byte(b.Expect(2, []string{"explain", "pod/next", "-n", b.Namespace, "-o", "json"}).Stdout),
		&report))
	v := report.Verdict
	if v.Next != "" || !strings.Contains(v.Risk, "corrupt") || !v.Since.Equal(volume.GoneSince(va)) {
		t.Fatalf("want only a last resort, and the age since the Node went at %s: %+v", volume.GoneSince(va), v)
	}
	b.Tool("kubectl", strings.Fields(strings.ReplaceAll(strings.TrimPrefix(v.LastResort, "kubectl "), "'", ""))...)
	b.WaitGone(va)
	b.Nodes.StartAttacher(driver)
	b.WaitRunning(next)
}
