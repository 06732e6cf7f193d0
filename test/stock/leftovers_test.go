//go:build real

package stock_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
)

// ownerTag names a test's namespace on each of its disks. It is no template, so it does not depend on the command.
const ownerTag = "test-namespace"

// taggedClass returns a class whose disks the operator can find.
func (o operator) taggedClass(name string, parameters params) *storagev1.StorageClass {
	class := o.DelayedClass(name)
	class.Parameters = params{"tagSpecification_1": ownerTag + "=" + o.Namespace}
	maps.Copy(class.Parameters, parameters)
	return class
}

func diskID(pv *corev1.PersistentVolume) string { return string(volume.DiskOf(pv).CloudID()) }

func (o operator) diskOf(pv *corev1.PersistentVolume) fakecloud.Disk {
	disk, _ := o.fake.Disk(diskID(pv))
	return disk
}

func (o operator) disks() []fakecloud.Disk {
	return slices.DeleteFunc(o.fake.Disks(), func(d fakecloud.Disk) bool { return d.Tags[ownerTag] != o.Namespace })
}

// volumes returns the PVs of the namespace's classes, and any other that names one of its disks.
func (o operator) volumes() []corev1.PersistentVolume {
	var all corev1.PersistentVolumeList
	o.Must(o.Client.List(o.T().Context(), &all))
	return slices.DeleteFunc(all.Items, func(pv corev1.PersistentVolume) bool {
		return !strings.HasPrefix(pv.Spec.StorageClassName, o.Name("")) && o.diskOf(&pv).Tags[ownerTag] != o.Namespace
	})
}

// recorded counts the PVs that have the record of an unfinished operation.
func (o operator) recorded() int {
	return len(slices.DeleteFunc(o.volumes(),
		func(pv corev1.PersistentVolume) bool { return !metav1.HasAnnotation(pv.ObjectMeta, moving.AnnMove) }))
}

// leavesOnly waits until no operation has left a trace, and each disk has one PV, which mayStay accepts.
func (o operator) leavesOnly(mayStay func(*corev1.PersistentVolume) bool) {
	o.T().Helper()
	o.Eventually("nothing to be left over", func() error {
		left := slices.Concat(o.leftInStorage(mayStay), o.leftOnClaims(), temporaryObjects(o.Bed, o.createdByOperator))
		if len(left) > 0 {
			return errors.New(strings.Join(left, "; "))
		}
		return nil
	})
}

func (o operator) leftInStorage(mayStay func(*corev1.PersistentVolume) bool) (left []string) {
	volumes, volumesOf := o.volumes(), map[string]int{}
	var own corev1.PersistentVolumeClaimList
	o.Must(o.Client.List(o.T().Context(), &own, client.InNamespace(bed.SystemNamespace)))
	for _, pv := range volumes {
		volumesOf[diskID(&pv)]++
		marked := metav1.HasAnnotation(pv.ObjectMeta, moving.AnnMove) ||
			metav1.HasAnnotation(pv.ObjectMeta, moving.AnnReservedIn)
		if marked || pv.Status.Phase == corev1.VolumeAvailable || pv.DeletionTimestamp != nil || !mayStay(&pv) {
			left = append(left, fmt.Sprintf("volume %s, which is %s, with %q", pv.Name, pv.Status.Phase, pv.Annotations))
		}
		for _, claim := range own.Items {
			if claim.Spec.VolumeName == pv.Name && !volume.Paired(&claim, &pv) {
				left = append(left, "claim "+claim.Name+", which has lost its volume")
			}
		}
	}
	for _, disk := range o.disks() {
		if snapshots := o.fake.SnapshotsOf(disk.ID); volumesOf[disk.ID] != 1 || len(snapshots) > 0 {
			left = append(left, fmt.Sprintf("disk %s, with %d PVs and the snapshots %q", disk.ID, volumesOf[disk.ID], snapshots))
		}
	}
	return left
}

// leftOnClaims also looks at the StatefulSets, which a command annotates to wake their controller.
func (o operator) leftOnClaims() (left []string) {
	var (
		claims corev1.PersistentVolumeClaimList
		owners appsv1.StatefulSetList
	)
	o.Must(errors.Join(o.Client.List(o.T().Context(), &claims, client.InNamespace(o.Namespace)),
		o.Client.List(o.T().Context(), &owners, client.InNamespace(o.Namespace))))
	check := func(obj metav1.ObjectMeta, finalizers ...string) {
		annotated := slices.ContainsFunc(slices.Collect(maps.Keys(obj.Annotations)),
			func(key string) bool { return strings.HasPrefix(key, volume.Prefix+"move") })
		if annotated || obj.DeletionTimestamp != nil || !sets.New(obj.Finalizers...).Equal(sets.New(finalizers...)) {
			left = append(left, fmt.Sprintf("%s, with %q and %q", obj.Name, obj.Finalizers, obj.Annotations))
		}
	}
	for _, claim := range claims.Items {
		check(claim.ObjectMeta, volume.ClaimProtection, holding.Finalizer)
	}
	for _, set := range owners.Items {
		check(set.ObjectMeta)
	}
	return left
}

func (o operator) createdByOperator(moveID string) bool {
	_, created := o.moveIDs.Load(moveID)
	return created
}

// temporaryObjects names the claims, classes and snapshots that some moves have created, and that still exist.
func temporaryObjects(b *bed.Bed, isOfMove func(id string) bool) (left []string) {
	note := func(kind, name string) {
		if found := temporaryName.FindStringSubmatch(name); found != nil && isOfMove(found[1]) {
			left = append(left, kind+" "+name)
		}
	}
	for _, kind := range []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), storagev1.SchemeGroupVersion.WithKind("StorageClass"),
		snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshot"),
	} {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind)
		b.Must(b.Client.List(b.T().Context(), &list, client.HasLabels{moving.Label}))
		for _, obj := range list.Items {
			note(kind.Kind, obj.Name)
		}
	}
	var contents unstructured.UnstructuredList
	contents.SetGroupVersionKind(snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshotContent"))
	b.Must(b.Client.List(b.T().Context(), &contents))
	for _, content := range contents.Items {
		name, _, _ := unstructured.NestedString(content.Object, "spec", "volumeSnapshotRef", "name")
		note("the content of VolumeSnapshot", name)
	}
	return left
}

// checkNoMisboundWarning fails the test if any claim of the cluster has been told that its volume names another claim.
func checkNoMisboundWarning(b *bed.Bed) {
	b.T().Helper()
	var events corev1.EventList
	b.Must(b.Client.List(b.T().Context(), &events, client.MatchingFields{"reason": reason.ClaimMisbound.Name}))
	for _, event := range events.Items {
		b.T().Errorf("claim %s/%s has the warning: %s", event.Namespace, event.InvolvedObject.Name, event.Message)
	}
}
