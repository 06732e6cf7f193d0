package recycle

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

func volumeInUse(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	first, second := v.startPod("first"), v.startPod("second")
	v.leaveByForce()
	s.WaitEvent(v.pv, "RecycleWaiting", first.Name, second.Name)

	s.Delete(first)
	s.WaitGone(first)
	v.expectUntouched()

	s.Must(s.Nodes.Finish(second, 0))
	v.expectRecycled()
	v.expectScrubs(1)
}

func sameNameClaim(s stage) {
	old := s.occupy(s.recyclable(s.share("old")))
	user := old.startPod("user")
	old.leaveByForce()

	next := &tenancy{s, s.recyclable(s.share("next")), s.Claim(old.claim.Name, "1Gi", s.Namespace)}
	next.claim.Spec.VolumeName = next.pv.Name
	s.Create(next.pv)
	s.WaitVolume(next.pv, corev1.VolumeAvailable)
	s.Create(next.claim)
	s.WaitBound(next.claim)
	s.WriteFile(next.pv, "data", "newer")
	// A pod from the same second as the new claim may have mounted either volume, and would hold the scrub too.
	s.Until("the next second", func() bool { return metav1.Now().Unix() > next.claim.CreationTimestamp.Unix() })
	next.startPod("successor")
	old.expectUntouched()

	s.Delete(user)
	old.expectRecycled()
	next.expectScrubs(0)
	next.expectData()
}

func csiVolume(s stage) {
	v := s.occupy(s.recyclable(s.CSIVolume("disk", "1Gi", s.Namespace, driver)))
	pod := v.startPod("user")
	mounted := s.Nodes.HoldUnmount(fakenode.Named(pod))
	s.ForceDelete(pod)
	v.leave()
	s.WaitEvent(v.pv, "RecycleWaiting", "reports the disk in use")
	v.expectUntouched()

	mounted.Release()
	v.expectRecycled()
	v.expectScrubs(1)
	s.WaitDetached(v.pv)
}

func sharedDirectory(s stage) {
	outer, inner := s.recyclable(s.share("outer")), s.share("inner")
	inner.Spec.NFS.Path = outer.Spec.NFS.Path + "/inner/"
	v, neighbour := s.occupy(outer), s.occupy(inner)
	v.leave()
	s.WaitEvent(v.pv, "RecycleWaiting", inner.Name, "same directory")
	v.expectUntouched()

	neighbour.leave()
	s.WaitVolume(inner, corev1.VolumeReleased)
	s.WaitEvent(v.pv, "RecycleWaiting", inner.Name, "would be erased with it")
	v.expectUntouched()
	neighbour.expectData()

	s.Delete(inner)
	v.expectRecycled()
}

func hostPaths(s stage) {
	var pinned []*tenancy
	for _, node := range []string{bed.NodeA2, bed.NodeB1} {
		pinned = append(pinned, s.occupy(s.recyclable(s.HostPathVolume(node, "1Gi", s.Namespace, node))))
	}
	anywhere := s.HostPathVolume("anywhere", "1Gi", s.Namespace, bed.NodeA1)
	inZone := s.HostPathVolume("zone", "1Gi", s.Namespace, bed.NodeA1)
	anywhere.Spec.NodeAffinity, inZone.Spec.NodeAffinity = nil, bed.Affinity(corev1.LabelTopologyZone, bed.ZoneA)
	ambiguous := []*tenancy{s.occupy(s.recyclable(anywhere)), s.occupy(s.recyclable(inZone))}
	for _, v := range append(pinned, ambiguous...) {
		s.Delete(v.claim)
	}

	for _, v := range pinned {
		v.expectRecycled()
		v.expectScrubs(1)
		if scrub := s.Nodes.Scrubs(v.pv.Name)[0]; s.Name(scrub.Pod.Spec.NodeName) != v.pv.Name || scrub.Dir != s.Dir(v.pv) {
			s.T().Errorf("volume %s was scrubbed in %s on node %s", v.pv.Name, scrub.Dir, scrub.Pod.Spec.NodeName)
		}
	}
	for _, v := range ambiguous {
		v.waitError("no single node")
		v.expectUntouched()
	}
}

func localVolume(s stage) {
	pv := s.Volume("local", "1Gi", s.Namespace,
		corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/" + s.Namespace}})
	pv.Spec.NodeAffinity = bed.Affinity(corev1.LabelHostname, bed.NodeB1)
	s.Create(s.DelayedClass("local"))
	pv.Spec.StorageClassName = s.Name("local")
	v := s.occupy(s.recyclable(pv))
	v.leave()
	v.expectRecycled()
	if pv.Spec.ClaimRef != nil || pv.Spec.StorageClassName != s.Name("local") {
		s.T().Errorf("the volume came back with claimRef %v and class %q", pv.Spec.ClaimRef, pv.Spec.StorageClassName)
	}
}

func blockVolume(s stage) {
	pv := s.recyclable(s.CSIVolume("raw", "1Gi", s.Namespace, driver))
	pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	v := s.occupy(pv)
	v.leave()
	s.WaitEvent(pv, "RecycleRefused", "Block")
	v.waitError("Block")
	v.expectUntouched()
}

func reservation(s stage) {
	pv := s.recyclable(s.share("share"))
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: s.Namespace, Name: pv.Name}
	v := s.occupy(pv)
	v.leave()
	v.expectRecycled()
	if ref := pv.Spec.ClaimRef; ref == nil || ref.Namespace != s.Namespace || ref.Name != v.claim.Name || ref.UID != "" {
		s.T().Fatalf("the reservation came back as %v", ref)
	}
}

func annotatedLater(s stage) {
	v := s.occupy(s.share("share"))
	v.leave()
	v.expectRetained()
	s.Update(v.pv, func() { metav1.SetMetaDataAnnotation(&v.pv.ObjectMeta, annReclaim, " Recycle") })
	v.expectRecycled()
}

func leftToStock(s stage) {
	pv := s.recyclable(s.CSIVolume("disk", "1Gi", s.Namespace, driver))
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle
	v := s.occupy(pv)
	v.leave()
	s.WaitVolume(pv, corev1.VolumeFailed) // Stock has no recycler for CSI.
	v.expectUntouched()
}

func stockPod(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	scrubbing := s.Nodes.HoldExit(v.isScrub)
	v.leave()
	s.Until("the scrub", scrubbing.Reached)
	stock := s.Pod("recycler-for-" + v.pv.Name)
	stock.Namespace = metav1.NamespaceDefault
	s.Create(stock)
	scrubbing.Release()
	s.WaitEvent(v.pv, "RecycleWaiting", stock.Name)
	v.expectNotOffered()

	s.Delete(stock)
	v.expectRecycled()
	v.expectScrubs(1)
}

// inlineMount has a pod of another namespace mount the share with no claim.
func inlineMount(s stage) {
	v := s.occupy(s.recyclable(s.share("share")))
	pod := s.For(s.T()).PodOn(bed.NodeA1, "inline")
	source := &corev1.NFSVolumeSource{Server: "192.0.2.7", Path: v.pv.Spec.NFS.Path + "/db"}
	pod.Spec.Volumes = []corev1.Volume{{Name: "db", VolumeSource: corev1.VolumeSource{NFS: source}}}
	s.Create(pod)
	v.leave()
	s.WaitEvent(v.pv, "RecycleWaiting", pod.Namespace+"/inline", "different-servers=192.0.2.7")
	v.expectUntouched()

	s.Delete(pod)
	v.expectRecycled()
}

func parentVolume(s stage) {
	parent, inner := s.share("parent"), s.recyclable(s.share("inner"))
	inner.Spec.NFS.Path = parent.Spec.NFS.Path + "/inner"
	neighbour, v := s.occupy(parent), s.occupy(inner)
	v.leave()
	s.WaitEvent(v.pv, "RecycleWaiting", parent.Name, "ignore-parent-mounts=true")
	v.expectUntouched()

	s.Tool("kubectl", "annotate", "pv", inner.Name, "--overwrite", "moorage.dev/ignore-parent-mounts=true")
	s.WaitVolume(inner, corev1.VolumeAvailable)
	v.expectScrubs(1)
	neighbour.expectData()
}
