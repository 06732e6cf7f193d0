//go:build real

package stock_test

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// resize has the stock resizer grow the disk, and then plays the kubelet's part.
func (d database) resize(size string) {
	d.T().Helper()
	args, claim := []string{"resize", "sts/db", "-n", d.Namespace, "--size", size}, d.Claim(dataClaim, size, "")
	d.Expect(0, append(args, "--no-wait"), "start at "+size)
	d.WaitFor(claim, "to wait for the kubelet", func() bool {
		return claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] == corev1.PersistentVolumeClaimNodeResizePending
	})
	d.Expect(1, append(args, "--timeout", "1s"), "the disk has grown. Waiting for the kubelet")
	d.UpdateStatus(claim, func() {
		claim.Status.Capacity = claim.Spec.Resources.Requests
		claim.Status.AllocatedResourceStatuses, claim.Status.Conditions = nil, nil
	})
	d.Expect(0, args, "Done")
}

// isResizedAndMoved ends with an undo to a volume that is smaller than the StatefulSet's annotation.
func (d database) isResizedAndMoved() {
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: d.first.Spec.StorageClassName}}
	d.Update(class, func() { class.AllowVolumeExpansion = new(true) })
	d.resize("3Gi")
	d.writesToTheEnd()
	d.command(d.move(), 0)
	moved := d.hasMoved()
	if has := moved.Spec.Capacity.Storage().String(); has != "3Gi" {
		d.T().Errorf("the copy has %s", has)
	}
	d.fake.SetData(moved.Spec.CSI.VolumeHandle, "newer")
	d.resize("5Gi")
	d.command(undo, 0)
	d.runsWith("last")
	d.leaves(2)
}
