//go:build real

package kubelet_test

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/cmd/moorage/cli/volumes"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/real/kubelet"
)

// fillsItsDisk stays up on a full disk, and is Ready only while it can write.
const fillsItsDisk = `dd if=/dev/zero of=/data/ballast bs=1M count=1200 conv=fsync; sleep 9999`

// fullDiskIsResized follows explain's advice. The duty cannot read Node1, so the commands ask its kubelet through the
// API server.
func fullDiskIsResized(b *bed.Bed) {
	createFillingSet(b)
	pod := b.Pod("db-0")
	b.WaitFor(pod, "to run", func() bool { return pod.Status.Phase == corev1.PodRunning })
	awaitUsage(b, "a full disk", func(u *diagnosis.Usage) bool { return u.Bytes.Percent >= 99 })
	b.Eventually("explain to blame the disk", func() error {
		said := b.Command("explain", "sts/db", "-n", b.Namespace, "--stuck-after=1s")
		if !said.Says(`claim "data-db-0" is full`, "moorage resize statefulset/db", "--size 2Gi") {
			return fmt.Errorf("it says:\n%s%s", said.Stdout, said.Stderr)
		}
		b.T().Logf("%s", said.Stdout)
		return nil
	})

	before := pod.UID
	b.T().Logf("%s", b.Expect(0, []string{"resize", "sts/db", "-n", b.Namespace, "--size", "2Gi"}, "Done").Stdout)
	awaitUsage(b, "the larger filesystem", func(u *diagnosis.Usage) bool { return u.Bytes.Total > firstMiB<<20 })
	b.WaitFor(pod, "to be Ready", func() bool { return pod.Status.ContainerStatuses[0].Ready })
	if restarts := pod.Status.ContainerStatuses[0].RestartCount; pod.UID != before || restarts > 0 {
		b.T().Errorf("the pod was replaced, or has restarted %d times", restarts)
	}
}

func createFillingSet(b *bed.Bed) {
	class, labels := b.Class("disks"), map[string]string{"app": "db"}
	class.AllowVolumeExpansion, class.Parameters = new(true), map[string]string{"csi.storage.k8s.io/fstype": filesystem}
	canWrite := corev1.ExecAction{Command: []string{"dd", "if=/dev/zero", "of=/data/probe", "bs=1M", "count=64"}}
	b.Create(class, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: labels},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*b.Claim("data", fmt.Sprint(firstMiB, "Mi"), class.Name)},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				NodeSelector:                  map[string]string{corev1.LabelHostname: kubelet.Node1},
				TerminationGracePeriodSeconds: new(int64(1)),
				Containers: []corev1.Container{{
					Name: "db", Image: kubelet.BusyboxImage, Command: []string{"sh", "-c", fillsItsDisk},
					VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
					ReadinessProbe: &corev1.Probe{
						ProbeHandler: corev1.ProbeHandler{Exec: &canWrite}, InitialDelaySeconds: 20, TimeoutSeconds: 10,
					},
				}},
			}},
		},
	})
}

// awaitUsage waits until moorage volumes shows such figures, from the kubelet, for the namespace's one claim.
func awaitUsage(b *bed.Bed, what string, holds func(*diagnosis.Usage) bool) {
	b.T().Helper()
	b.Eventually(what, func() error {
		var list volumes.List
		said := b.Command("volumes", "-n", b.Namespace, "-o", "json")
		if err := json.Unmarshal([]byte(said.Stdout), &list); err != nil {
			return err
		}
		if u := list.Items[0].Usage; u == nil || u.Source != diagnosis.FromKubelet || !holds(u) {
			return fmt.Errorf("volumes says: %s", said.Stdout)
		}
		return nil
	})
}
