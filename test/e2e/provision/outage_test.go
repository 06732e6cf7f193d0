package provision_test

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
)

func staleClaim(s stage) {
	claim := s.heldClaim("data")
	writing := s.Proxy.Hold(apiproxy.Match{Verb: apiproxy.Create, Resource: "persistentvolumes"})
	s.selectNode(claim, bed.NodeA1)
	s.Until("the PV to be on its way", writing.Reached)

	frozen := s.Proxy.FreezeWatch("persistentvolumeclaims")
	defer frozen.Lift()
	s.Delete(claim)
	s.WaitGone(claim)
	writing.Lift()
	s.WaitGone(intentOf(claim))
	frozen.Lift()
	s.leavesNothing(claim)

	s.boundClaim("later") // By now the old events have arrived.
	expect(s, "the number of disks asked for", s.calls.of(creating(claim)), 1)
}

// stockSpec is the stock driver's request for a heldClaim in zone A, written out from its documentation.
func (s stage) stockSpec(claim *corev1.PersistentVolumeClaim) cloud.DiskSpec {
	name := diskName(claim)
	spec := cloud.DiskSpec{Name: name, Zone: bed.ZoneA, SizeGiB: 1, Tags: map[string]string{
		"team": "storage", "cinder.csi.openstack.org/cluster": bed.ClusterID,
		"csi.storage.k8s.io/pvc/name": claim.Name, "csi.storage.k8s.io/pvc/namespace": claim.Namespace,
		"csi.storage.k8s.io/pv/name": name,
	}}
	if s.onEBS() {
		spec.Tags = map[string]string{
			"team": "storage", "kubernetes.io/cluster/" + bed.ClusterID: "owned", "KubernetesCluster": bed.ClusterID,
			"ebs.csi.aws.com/cluster-name": bed.ClusterID, "Name": bed.ClusterID + "-dynamic-" + name,
			"kubernetes.io/created-for/pvc/name": claim.Name, "kubernetes.io/created-for/pvc/namespace": claim.Namespace,
			"kubernetes.io/created-for/pv/name": name,
		}
	}
	return spec
}

// stockCreates plays the stock driver: on EBS it sends its token, and on Cinder it first looks for the name.
func (s stage) stockCreates(claim *corev1.PersistentVolumeClaim) string {
	if !s.onEBS() {
		found, err := s.stock.FindDisks(s.t.Context(), diskName(claim))
		s.Must(err)
		if len(found) > 0 {
			return string(found[0].ID)
		}
	}
	id, err := s.stock.CreateDisk(s.t.Context(), s.stockSpec(claim))
	s.Must(err)
	return string(id)
}

func (s stage) stockDelivers(claim *corev1.PersistentVolumeClaim, disk string) {
	pv := s.CSIVolume("", "1Gi", *claim.Spec.StorageClassName, s.Cloud.Driver())
	pv.Name = diskName(claim)
	pv.Spec.CSI.VolumeHandle = disk
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	pv.Annotations = map[string]string{storagehelpers.AnnDynamicallyProvisioned: s.Cloud.Driver()}
	pv.Spec.ClaimRef = &corev1.ObjectReference{
		APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
	}
	s.Create(pv)
}

// stockLeads gives the provisioner's Lease to the stock sidecar, and returns the function by which that steps down.
func (s stage) stockLeads() (stepDown func()) {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: strings.ReplaceAll(s.Cloud.Driver(), ".", "-"),
		},
	}
	s.Update(lease, func() {
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new("csi-controller"), new(int32(3600))
	})
	// The killed process also held the attacher's, which would take a while to expire.
	s.Delete(&coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: lease.Namespace, Name: "external-attacher-leader-" + lease.Name},
	})
	return func() { s.Update(lease, func() { lease.Spec.HolderIdentity = new("") }) }
}

// halfDone begins a disk for each claim, and kills Moorage before it has recorded any answer.
func (s stage) halfDone(claims ...*corev1.PersistentVolumeClaim) {
	recordsDisk := func(r apiproxy.Request) bool { return bytes.Contains(r.Body, []byte("wanted")) }
	defer s.Proxy.Fail(apiproxy.Match{Verb: apiproxy.Patch, Resource: "configmaps", When: recordsDisk},
		http.StatusServiceUnavailable).Lift()
	for _, claim := range claims {
		s.selectNode(claim, bed.NodeA1)
	}
	for _, claim := range claims {
		s.Until("the disk to be begun", func() bool { return len(s.disksOf(claim)) > 0 })
	}
	s.Moorage.Kill()
}

// restoreIntent puts a copy of a claim's intent in its place, as a backup tool would.
func (s stage) restoreIntent(claim *corev1.PersistentVolumeClaim) *corev1.ConfigMap {
	stored := intentOf(claim)
	s.Get(stored)
	s.remove(stored.DeepCopy())
	stored.UID, stored.ResourceVersion = "", ""
	s.Create(stored)
	return stored
}

// outage shares one crash among the cases that need one.
func outage(s stage) {
	var (
		resumed, deleted, givenBack  = s.heldClaim("resumed"), s.heldClaim("deleted"), s.heldClaim("given-back")
		doubled, restored, takenOver = s.heldClaim("doubled"), s.heldClaim("restored"), s.heldClaim("taken-over")
		retained                     = s.heldClaim("retained",
			func(c *storagev1.StorageClass) { c.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain) })
	)
	s.halfDone(resumed, deleted, givenBack, doubled, restored, retained)
	stepDown := s.stockLeads()

	s.Delete(deleted, restored, retained)
	s.WaitGone(deleted, restored, retained)
	copied := s.restoreIntent(restored)
	begun := s.disksOf(givenBack)[0].ID
	s.stockDelivers(givenBack, s.stockCreates(givenBack))
	other := s.Cloud.AddDisk(bed.ZoneA, 1,
		map[string]string{"CSIVolumeName": diskName(doubled), "csi.storage.k8s.io/pv/name": diskName(doubled)})
	s.stockDelivers(doubled, other)
	s.selectNode(takenOver, bed.NodeA1)
	stocks := s.stockCreates(takenOver)

	s.Must(s.Moorage.Start())
	s.WaitBound(givenBack)
	s.Consistently("Moorage to wait for the Lease", time.Second, func() error {
		s.Get(resumed)
		if resumed.Spec.VolumeName != "" || len(s.disksOf(deleted)) == 0 {
			return errors.New("it provisions")
		}
		return nil
	})
	stepDown()

	s.together(cases{
		"a crash during creation leaks nothing":  func(s stage) { s.leavesNothing(deleted) },
		"a crash during creation makes one disk": func(s stage) { s.settled(resumed) },
		"P10 stock finishes Moorage's disk": func(s stage) {
			_, disk := s.settled(givenBack)
			expect(s, "the disk", disk.ID, begun)
		},
		"P10 Moorage finishes stock's disk": func(s stage) {
			_, disk := s.settled(takenOver)
			expect(s, "the disk", disk.ID, stocks)
		},
		"the PV exists with another disk": func(s stage) {
			_, disk := s.settled(doubled)
			expect(s, "the disk", disk.ID, other)
		},
		"a restored intent is inert": func(s stage) {
			s.WaitEvent(copied, "IntentInert", "restored")
			s.keeps(s.disksOf(restored)[0].ID)
		},
		"a disk that may have been retained is kept": func(s stage) {
			pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: diskName(retained)}}
			s.WaitVolume(pv, corev1.VolumeReleased)
			s.WaitGone(intentOf(retained))
			expect(s, "the deletes", s.calls.of(fakecloud.Call{Op: fakecloud.Delete, Disk: pv.Spec.CSI.VolumeHandle}), 0)
		},
	})
}
