//go:build real

package kubelet_test

import (
	"crypto/rand"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/real/kubelet"
)

// tenant is a pod that the scheduler must put on that node. It runs a script on the claim "data", and then idles.
func tenant(b *bed.Bed, node, script string) *corev1.Pod {
	pod := b.Pod("tenant-"+strings.ToLower(rand.Text()[:6]), "data")
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.Containers[0].Image = kubelet.BusyboxImage
	first := pod.Spec.Containers[0]
	first.Name, first.WorkingDir = "script", first.VolumeMounts[0].MountPath
	first.Command = []string{"sh", "-ec", "exec >/dev/termination-log 2>&1; " + script}
	pod.Spec.InitContainers = []corev1.Container{first}
	return pod
}

// start runs a tenant, and fails the test unless its script prints exactly that.
func start(b *bed.Bed, node, script, want string) *corev1.Pod {
	b.T().Helper()
	pod := tenant(b, node, script)
	b.Create(pod)
	b.WaitFor(pod, "to start", func() bool { return pod.Status.Phase != corev1.PodPending })
	if ended := pod.Status.InitContainerStatuses[0].State.Terminated; ended == nil || ended.ExitCode != 0 ||
		ended.Message != want {
		b.T().Fatalf("on %s, `%s` ended as %+v, want the output %q", node, script, ended, want)
	}
	return pod
}

// dataFollowsThePod creates each pod the moment that the last is deleted. Nothing calls sync, so only a clean unmount
// before the detach brings the data across.
func dataFollowsThePod(s founding.Stage) {
	claim := s.Claim("data", "1Gi", founding.Class)
	s.Create(claim)
	pv := s.WaitBound(claim)
	const write = "head -c 4000000 /dev/urandom >table; sha256sum table >sum; "
	holder, journal := start(s.Bed, kubelet.Node1, write+"touch journal", ""), ""
	for round, node := range []string{kubelet.Node2, kubelet.Node2, kubelet.Node1, kubelet.Node1, kubelet.Node2} {
		s.Delete(holder)
		last, entry := holder, fmt.Sprint("round ", round, " on ", node)
		holder = start(s.Bed, node, "sha256sum -c sum; cat journal; "+write+"echo "+entry+" >>journal", "table: OK\n"+journal)
		journal += entry + "\n"
		s.WaitGone(last)
		s.Note("%s read what was written on %s", node, last.Spec.NodeName)
	}
	s.Delete(holder, claim)
	s.WaitGone(pv)
	s.WaitDisk(pv.Spec.CSI.VolumeHandle, "")
}
