package bed

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/fakenode"
)

// The builders return plain objects, for the test to adjust and then pass to Create.

// Name makes a cluster-wide name this test's own. The builders of classes and volumes apply it.
func (b *Bed) Name(name string) string { return b.Namespace + "-" + name }

// Class is an Immediate class with policy Delete: the cloud's, or with no cloud one that provisions nothing.
func (b *Bed) Class(name string) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: b.Name(name)}, Provisioner: "kubernetes.io/no-provisioner",
	}
	if b.Cloud != nil {
		class.Provisioner = b.Cloud.Driver()
	}
	return class
}

// DelayedClass is Class with WaitForFirstConsumer.
func (b *Bed) DelayedClass(name string) *storagev1.StorageClass {
	class := b.Class(name)
	class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	return class
}

// Claim is a ReadWriteOnce claim. For static volumes, b.Namespace is a class name that keeps other tests' volumes
// apart.
func (b *Bed) Claim(name, size, class string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class,
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: storage(size)},
		},
	}
}

// Volume is a ReadWriteOnce volume with policy Retain.
func (b *Bed) Volume(name, size, class string, source corev1.PersistentVolumeSource) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: b.Name(name)},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: class, Capacity: storage(size), PersistentVolumeSource: source,
			AccessModes:                   []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		},
	}
}

// NFSVolume is a Volume on a share of its own.
func (b *Bed) NFSVolume(name, size, class string) *corev1.PersistentVolume {
	return b.Volume(name, size, class,
		corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.invalid", Path: "/" + b.Name(name)}})
}

// HostPathVolume is a Volume in a directory of that node.
func (b *Bed) HostPathVolume(name, size, class, node string) *corev1.PersistentVolume {
	pv := b.Volume(name, size, class,
		corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/srv/" + b.Name(name)}})
	pv.Spec.NodeAffinity = Affinity(corev1.LabelHostname, node)
	return pv
}

// CSIVolume is a Volume of any driver, with its own name as the handle.
func (b *Bed) CSIVolume(name, size, class, driver string) *corev1.PersistentVolume {
	return b.Volume(name, size, class,
		corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: b.Name(name)}})
}

// DiskVolume is a Volume on a disk that it adds to the cloud, with the affinity of the disk's zone.
func (b *Bed) DiskVolume(name, size, class, zone string) *corev1.PersistentVolume {
	pv := b.CSIVolume(name, size, class, b.Cloud.Driver())
	pv.Spec.CSI.VolumeHandle = b.Cloud.AddDisk(zone, int(max(1, pv.Spec.Capacity.Storage().Value()>>30)), nil)
	pv.Spec.NodeAffinity = Affinity(fakenode.ZoneKeys[b.Cloud.Driver()], zone)
	return pv
}

// Affinity allows the nodes that have one of these values for a label.
func Affinity(key string, values ...string) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}},
	}}}}
}

// Pod mounts these claims, and runs until it is deleted or finished.
func (b *Bed) Pod(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: name}}
	container := corev1.Container{Name: "app", Image: "app"}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: claim, MountPath: "/mnt/" + claim})
	}
	pod.Spec.Containers = []corev1.Container{container}
	return pod
}

// PodOn is a Pod with spec.nodeName set, which no scheduler sees.
func (b *Bed) PodOn(node, name string, claims ...string) *corev1.Pod {
	pod := b.Pod(name, claims...)
	pod.Spec.NodeName = node
	return pod
}

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}
