//go:build real

package kubelet_test

import (
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/real/kubelet"
)

// fill leaves what a scrub with too few rights would miss: another user's files, under sticky and closed directories.
const fill = "mkdir -p .hidden/sticky tables; echo %s >tables/owner; touch .hidden/sticky/file; ln -s /etc link; " +
	"chown -R 1234 .hidden tables; chmod 1777 .hidden/sticky; chmod 0 .hidden"

// list leaves out what the file system came with.
const list = "find . -mindepth 1 ! -path ./lost+found; "

func recycledDisk(s founding.Stage) {
	recycle(s, s.DiskVolume("disk", "5Gi", s.Namespace, bed.ZoneA), kubelet.Node1, kubelet.Node2)
}

func recycledHostPath(s founding.Stage) {
	pv := s.HostPathVolume("directory", "5Gi", s.Namespace, kubelet.Node2)
	pv.Spec.HostPath.Type = new(corev1.HostPathDirectoryOrCreate)
	recycle(s, pv, kubelet.Node2, kubelet.Node2)
}

// recycle is the founding case of recycling, with a conflict forced on every write to the volume. Each tenant is on the
// other node than the last.
func recycle(s founding.Stage, pv *corev1.PersistentVolume, here, there string) {
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle
	name := pv.Name
	defer s.Proxy.ForceConflicts(apiproxy.Match{
		Verb: apiproxy.AnyWrite, When: func(r apiproxy.Request) bool { return r.Name == name },
	}).Lift()
	scrubs := watchScrubs(s.Bed, name)
	claim := s.Claim("data", "5Gi", s.Namespace)
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Provisioner: "kubernetes.io/no-provisioner",
	}
	s.Create(class, pv, claim)
	s.WaitBound(claim)
	pod := start(s.Bed, here, fmt.Sprintf(fill, "first"), "")

	for round, next := range []struct {
		owner, moment string
		reached       func() bool
	}{
		{"second", "as soon as the old one was gone", func() bool { return true }},
		{"third", "once the scrub had a node", func() bool { return len(scrubs()) == 2 }},
	} {
		s.Delete(pod, claim)
		s.WaitGone(claim)
		s.Until("the moment: "+next.moment, next.reached)
		claim = s.Claim("data", "5Gi", s.Namespace)
		s.Create(claim)
		if bound := s.WaitBound(claim); bound.UID != pv.UID {
			s.T().Fatalf("the new claim is bound to volume %s", bound.Name)
		}
		here, there = there, here
		pod = start(s.Bed, here, list+fmt.Sprintf(fill, next.owner), "")
		s.Note("claim %d came %s, and found the volume empty on %s", round+2, next.moment, here)
	}

	s.Delete(pod)
	s.Delete(start(s.Bed, there, "cat tables/owner", "third\n"))
	if got, want := scrubs(), []string{kubelet.MoorageImage, kubelet.MoorageImage}; !slices.Equal(got, want) {
		s.T().Errorf("after two releases, scrubs have run the images %q, want %q", got, want)
	}
}

// watchScrubs returns a function that gives the image of each of a volume's scrub pods that has had a node.
func watchScrubs(b *bed.Bed, volume string) func() []string {
	changes, err := b.Clientset.CoreV1().Pods(bed.SystemNamespace).Watch(b.T().Context(), metav1.ListOptions{})
	b.Must(err)
	var (
		mu     sync.Mutex
		images []string
	)
	go func() {
		seen := map[types.UID]bool{}
		for change := range changes.ResultChan() {
			pod, ok := change.Object.(*corev1.Pod)
			if ok && pod.Annotations["moorage.dev/scrub-of"] == volume && pod.Spec.NodeName != "" && !seen[pod.UID] {
				seen[pod.UID] = true
				mu.Lock()
				images = append(images, pod.Spec.Containers[0].Image)
				mu.Unlock()
			}
		}
	}()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(images)
	}
}
