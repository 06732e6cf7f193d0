package bind_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

const thirdParty = "disks.example.com"

func zonal(b *bed.Bed, name, size, class, zone string) *corev1.PersistentVolume {
	pv := b.NFSVolume(name, size, class)
	pv.Spec.NodeAffinity = bed.Affinity(corev1.LabelTopologyZone, zone)
	return pv
}

// podOfTwoClaims creates a pod and volumes. The best fit for its first claim is in a zone that has nothing for the
// second. Until the rule is lifted Moorage cannot find the second absent, however late it comes.
func podOfTwoClaims(b *bed.Bed) (pod *corev1.Pod, small, large *corev1.PersistentVolumeClaim, read *apiproxy.Rule) {
	pod = b.Pod("app", "small", "large")
	small = b.Claim("small", "1Gi", b.Namespace)
	large = b.Claim("large", "5Gi", b.Namespace)
	last := zonal(b, "b5", "5Gi", b.Namespace, bed.ZoneB)
	b.Create(pod, zonal(b, "a1", "1Gi", b.Namespace, bed.ZoneA), zonal(b, "b2", "2Gi", b.Namespace, bed.ZoneB), last)
	b.WaitVolume(last, corev1.VolumeAvailable)
	return pod, small, large,
		b.Proxy.Hold(apiproxy.Match{Verb: apiproxy.Get, Resource: claims, Namespace: b.Namespace, Name: large.Name})
}

func onePodOneZone(t *testing.T, b *bed.Bed) {
	pod, small, large, read := podOfTwoClaims(b)
	defer read.Lift()
	b.Create(small, large)
	read.Lift()
	b.WaitRunning(pod)
	if pod.Spec.NodeName != bed.NodeB1 {
		t.Errorf("the pod runs on %s", pod.Spec.NodeName)
	}
}

func secondClaimBehindTheWatch(t *testing.T, b *bed.Bed) {
	_, small, large, read := podOfTwoClaims(b)
	defer read.Lift()
	b.Create(small)
	b.Until("a live read of the second claim", read.Reached)
	defer b.Proxy.FreezeWatch(claims).Lift()
	b.Create(large)
	read.Lift()
	if got := b.WaitBound(small); got.Name != b.Name("b2") {
		t.Errorf("bound to %s, which leaves the second claim without a volume", got.Name)
	}
}

func pinnedPodGetsVolume(t *testing.T, b *bed.Bed) {
	class := b.DelayedClass("late")
	claim := b.Claim("data", "1Gi", class.Name)
	pod := b.PodOn(bed.NodeB1, "app", "data")
	near := zonal(b, "b", "2Gi", class.Name, bed.ZoneB)
	b.Create(class, zonal(b, "a", "1Gi", class.Name, bed.ZoneA), near, claim)
	b.WaitEvent(claim, "WaitForFirstConsumer")
	b.Create(pod)
	if got := b.WaitBound(claim); got.Name != near.Name {
		t.Fatalf("bound to %s, which the pod's node cannot use", got.Name)
	}
	b.WaitRunning(pod)
}

func schedulerPicksVolume(t *testing.T, b *bed.Bed) {
	class := b.DelayedClass("late")
	claim := b.Claim("data", "1Gi", class.Name)
	pod := b.Pod("app", "data")
	near := zonal(b, "b", "2Gi", class.Name, bed.ZoneB)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: bed.ZoneB}
	b.Create(class, zonal(b, "a", "1Gi", class.Name, bed.ZoneA), near, claim, pod)
	b.WaitRunning(pod)
	if got := b.WaitBound(claim); got.Name != near.Name {
		t.Errorf("bound to %s", got.Name)
	}
}

// podsBeforeDefaultClass is kubernetes/kubernetes#44370.
func podsBeforeDefaultClass(_ *testing.T, b *bed.Bed) {
	class := b.DelayedClass("default")
	class.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	var pods []*corev1.Pod
	for i := range 10 {
		claim := b.Claim(fmt.Sprint("data-", i), "1Gi", "")
		claim.Spec.StorageClassName = nil
		pods = append(pods, b.Pod(claim.Name, claim.Name))
		b.Create(claim, pods[i], b.NFSVolume(claim.Name, "1Gi", class.Name))
	}
	for _, pod := range pods {
		b.WaitEvent(pod, "unbound immediate")
	}
	b.Create(class)
	defer b.Delete(class)
	b.WaitRunning(pods...)
}

// schedulerReminded plays a scheduler that has missed a claim's last change, which a real one does only now and then.
func schedulerReminded(_ *testing.T, b *bed.Bed) {
	class := b.DelayedClass("late")
	claim := b.Claim("data", "1Gi", class.Name)
	b.Create(class, claim)
	for _, name := range []string{"one", "other"} {
		pod := b.Pod(name, claim.Name)
		pod.Spec.SchedulerName = "absent"
		b.Create(pod)
		b.UpdateStatus(pod, func() {
			pod.Status.Conditions = []corev1.PodCondition{
				{
					Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
					Message: "pod has unbound immediate PersistentVolumeClaims",
				},
			}
		})
	}
	b.WaitFor(claim, "to be touched", func() bool { return claim.Annotations["moorage.dev/scheduler-woken"] != "" })
	b.Consistently("one write for each pod at most", 2*time.Second, func() error {
		if writes := b.Proxy.Writes(apiproxy.Match{Resource: claims, Namespace: b.Namespace}); len(writes) > 2 {
			return fmt.Errorf("there were %v", writes)
		}
		return nil
	})
}

func ephemeralVolume(_ *testing.T, b *bed.Bed) {
	pod, pv := b.Pod("app", "scratch"), b.NFSVolume("v", "1Gi", b.Namespace)
	pod.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
		VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: b.Claim("", "1Gi", b.Namespace).Spec},
	}}
	b.Create(pv, pod)
	b.WaitRunning(pod)
	b.Delete(pod)
	b.WaitVolume(pv, corev1.VolumeReleased)
}

func thirdPartyProvisioner(t *testing.T, b *bed.Bed) {
	startProvisioner(t, b)
	defer b.Nodes.StartAttacher(thirdParty)()
	immediate, delayed := b.Class("now"), b.DelayedClass("late")
	for _, class := range []*storagev1.StorageClass{immediate, delayed} {
		class.Provisioner = thirdParty
		b.Create(class)
	}
	b.Create(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: thirdParty}})

	pods := map[*corev1.Pod]*corev1.PersistentVolumeClaim{
		b.Pod("immediate", "immediate"):         b.Claim("immediate", "1Gi", immediate.Name),
		b.Pod("scheduled", "scheduled"):         b.Claim("scheduled", "1Gi", delayed.Name),
		b.PodOn(bed.NodeB1, "pinned", "pinned"): b.Claim("pinned", "1Gi", delayed.Name),
	}
	for pod, claim := range pods {
		b.Create(claim, pod)
	}
	for pod, claim := range pods {
		b.WaitRunning(pod)
		pv := b.WaitBound(claim)
		if node := pv.Spec.CSI.VolumeAttributes["node"]; pod.Name != "immediate" && node != pod.Spec.NodeName {
			t.Errorf("the volume of pod %q was made for node %q, and the pod is on %q", pod.Name, node, pod.Spec.NodeName)
		}
		b.Delete(pod, claim)
		defer b.WaitGone(pv)
	}
}

func startProvisioner(t *testing.T, b *bed.Bed) {
	root, err := tools.Root()
	b.Must(err)
	binary := filepath.Join(root, "bin", "provisioner")
	if output, err := exec.Command("go", "-C", filepath.Join(root, "test", "tools", "provisioner"), "build", "-o", binary,
		".").CombinedOutput(); err != nil {
		t.Fatalf("building the provisioner: %v\n%s", err, output)
	}
	p, err := process.Start(exec.Command(binary, b.Cluster.Kubeconfig, thirdParty), filepath.Join(t.TempDir(), "log"))
	b.Must(err)
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("the provisioner's log:\n%s", p.Tail(20))
		}
	})
}
