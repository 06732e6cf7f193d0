package provision_test

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
)

const snapshotGroup = "snapshot.storage.k8s.io"

type fields = map[string]any

// installSnapshotKinds installs the snapshotter's two kinds, with no schema.
func installSnapshotKinds(s stage) {
	for kind, scope := range map[string]string{"VolumeSnapshot": "Namespaced", "VolumeSnapshotContent": "Cluster"} {
		plural := strings.ToLower(kind) + "s"
		s.Create(&unstructured.Unstructured{Object: fields{
			"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
			"metadata": fields{
				"name": plural + "." + snapshotGroup, "annotations": fields{"api-approved.kubernetes.io": "unapproved, for tests"},
			},
			"spec": fields{
				"group": snapshotGroup, "scope": scope, "names": fields{"kind": kind, "plural": plural}, "versions": []any{fields{
					"name": "v1", "served": true, "storage": true,
					"schema": fields{"openAPIV3Schema": fields{"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
				}},
			},
		}})
	}
}

// takeSnapshot plays the stock snapshotter, which needs no more of a PV than its driver and handle.
func (s stage) takeSnapshot(name string, pv *corev1.PersistentVolume) (id string) {
	return s.recordSnapshot(name, pv,
		s.Cloud.(interface{ AddSnapshot(string) string }).AddSnapshot(pv.Spec.CSI.VolumeHandle))
}

func (s stage) recordSnapshot(name string, pv *corev1.PersistentVolume, id string) string {
	snapshot := &unstructured.Unstructured{Object: fields{
		"apiVersion": snapshotGroup + "/v1", "kind": "VolumeSnapshot",
		"metadata": fields{"namespace": s.Namespace, "name": name},
		"status": fields{
			"readyToUse": true, "restoreSize": pv.Spec.Capacity.Storage().String(),
			"boundVolumeSnapshotContentName": s.Name(name),
		},
	}}
	s.Eventually("the kind to be served", func() error { return s.Client.Create(s.t.Context(), snapshot) })
	content := &unstructured.Unstructured{Object: fields{
		"apiVersion": snapshotGroup + "/v1", "kind": "VolumeSnapshotContent", "metadata": fields{"name": s.Name(name)},
		"spec": fields{
			"driver": pv.Spec.CSI.Driver, "sourceVolumeMode": "Filesystem",
			"volumeSnapshotRef": fields{"namespace": s.Namespace, "name": name, "uid": string(snapshot.GetUID())},
		},
		"status": fields{"snapshotHandle": id},
	}}
	s.Eventually("the kind to be served", func() error { return s.Client.Create(s.t.Context(), content) })
	return id
}

func (s stage) claimFrom(class *storagev1.StorageClass, group, kind, name string) *corev1.PersistentVolumeClaim {
	claim := s.Claim("copy", "2Gi", class.Name)
	claim.Spec.DataSourceRef = &corev1.TypedObjectReference{Kind: kind, Name: name}
	if group != "" {
		claim.Spec.DataSourceRef.APIGroup = &group
	}
	s.Create(class, claim)
	return claim
}

func restore(s stage) {
	_, original := s.boundClaim("data")
	claim := s.claimFrom(s.Class("restores"), snapshotGroup, "VolumeSnapshot", "nightly")
	s.WaitEvent(claim, "ProvisioningFailed", `VolumeSnapshot "nightly"`)
	s.neverAsked(claim)

	id := s.takeSnapshot("nightly", original)
	pv, disk := s.settled(claim)
	expect(s, "the source", disk.Source, id)
	expect(s, "the size", disk.SizeGiB, 2)
	expect(s, "whether the node plugin is told to grow it",
		pv.Spec.CSI.VolumeAttributes["cinder.csi.openstack.org/resizeRequired"] == "true", !s.onEBS())
}

func awaitInitialization(s stage) {
	_, original := s.boundClaim("data")
	finish := s.Cloud.(*ec2.Cloud).HoldInitialization(s.takeSnapshot("nightly", original))
	class := s.Class("restores")
	class.Parameters = map[string]string{"blockAttachUntilInitialized": "true", "volumeInitializationRate": "200"}
	claim := s.claimFrom(class, snapshotGroup, "VolumeSnapshot", "nightly")
	pod := s.Pod("app", claim.Name)
	s.Create(pod)
	s.WaitEvent(pod, "still fetching its blocks")
	expect(s, "whether it counts as attached", s.Attachments(s.WaitBound(claim))[0].Status.Attached, false)
	finish()
	s.WaitRunning(pod)
}

func restoreBackup(s stage) {
	_, original := s.boundClaim("data")
	id := s.recordSnapshot("weekly", original, s.Cloud.(*openstack.Cloud).AddBackup(original.Spec.CSI.VolumeHandle))
	_, disk := s.settled(s.claimFrom(s.Class("restores"), snapshotGroup, "VolumeSnapshot", "weekly"))
	expect(s, "the source", disk.Source, id)
}

func cloneAcrossZones(s stage) {
	stack := s.Cloud.(*openstack.Cloud)
	stack.Configure(func(settings *openstack.Settings) { settings.CrossZoneCopies = true })
	defer stack.Configure(func(settings *openstack.Settings) { settings.CrossZoneCopies = false })
	original, _ := s.boundClaim("data")
	claim := s.claimFrom(s.DelayedClass("clones"), "", "PersistentVolumeClaim", original.Name)
	s.selectNode(claim, bed.NodeB1)
	_, disk := s.settled(claim)
	expect(s, "the zone", disk.Zone, bed.ZoneB)
}

// cloneAndFreshClaim is backube/volsync#1329. The test plays a scheduler that picks the wrong zone for both.
func cloneAndFreshClaim(s stage) {
	copied, fresh := s.claimFrom(s.DelayedClass("clones"), "", "PersistentVolumeClaim", "data"), s.heldClaim("cache")
	pod := s.Pod("app", copied.Name, fresh.Name)
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "test/held"}}
	s.Create(pod)
	s.boundClaim("data")
	s.selectNode(fresh, bed.NodeB1)
	s.WaitEvent(fresh, "WaitingForDataSource", "decides the zone of both")
	s.selectNode(copied, bed.NodeB1)
	s.settled(copied)
	s.Update(pod, func() { pod.Spec.SchedulingGates = nil })
	s.WaitRunning(pod)
	expect(s, "the number of disks asked for", s.calls.of(creating(fresh)), 1)
}

// clone has the scheduler choose a node in the wrong zone, and inherits the finalizer of a clone that stock began.
func clone(s stage) {
	const finalizer = "provisioner.storage.kubernetes.io/cloning-protection"
	original := s.heldClaim("data")
	claim := s.claimFrom(s.DelayedClass("clones"), "", "PersistentVolumeClaim", original.Name)
	s.selectNode(claim, bed.NodeB1)
	s.WaitEvent(claim, "WaitingForDataSource", "not bound")
	s.neverAsked(claim)
	s.Update(original, func() { original.Finalizers = append(original.Finalizers, finalizer) })

	s.selectNode(original, bed.NodeA1)
	_, source := s.settled(original)
	_, disk := s.settled(claim)
	expect(s, "the source", disk.Source, source.ID)
	expect(s, "the zone", disk.Zone, bed.ZoneA)
	s.WaitFor(original, "to lose stock's finalizer",
		func() bool { return !slices.Contains(original.Finalizers, finalizer) })
}

func populator(s stage) {
	claim := s.claimFrom(s.Class("filled"), "images.example.com", "Image", "debian")
	s.WaitEvent(claim, "LeftToPopulator", "Image.images.example.com")
	s.neverAsked(claim)
}
