package founding

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
)

// UnusedClaim follows a database's disk from a claim with no pod, through a rollout, to its deletion.
func UnusedClaim(s Stage) {
	claim := s.alphaClaim("3Gi", "foo")
	pv, disk := s.provision(claim)
	s.Consistently("a disk with no pod to stay unattached", time.Second, func() error {
		if now, _ := s.Cloud.Disk(disk); now.Status != "available" || len(s.Attachments(pv)) > 0 {
			return fmt.Errorf("it is %+v", now)
		}
		return nil
	})
	s.explainIdle(claim)

	labels := map[string]string{"app": "database"}
	database := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "database"},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.pod("database", claim).Spec},
		},
	}
	s.Create(database)
	first := s.waitRollout("")
	s.expectHeldBy(first.Spec.NodeName, disk)
	s.Note("the Deployment's pod runs on %s, and the disk is in-use", first.Spec.NodeName)

	// A rolling update starts the new pod before it stops the old pod, and the scheduler prefers different nodes for them.
	began := time.Now()
	s.Update(database, func() { database.Spec.Template.Annotations = map[string]string{"version": "2"} })
	second := s.waitRollout("2")
	s.expectHeldBy(second.Spec.NodeName, disk)
	s.Note("rolled out in %s: the new pod has the disk on %s, with no Multi-Attach stall",
		since(began), second.Spec.NodeName)

	s.Delete(database, claim)
	s.WaitDisk(disk, "")
	s.WaitGone(pv)
	s.Note("the Deployment and its claim are deleted, and so is the disk")
}

var nextLabel = regexp.MustCompile(` (Fix|Run|To delete|Note): `)

func (s Stage) explainIdle(claim *corev1.PersistentVolumeClaim) {
	s.T().Helper()
	result := s.Command("explain", "pvc/"+claim.Name, "-n", s.Namespace)
	_, why, _ := strings.Cut(bed.Unwrap(result.Stdout), "Why: ")
	why = nextLabel.Split(why, 2)[0]
	if result.ExitCode == 0 && strings.Contains(strings.ToLower(why), "no pod uses") {
		s.Note("the disk stays available, and moorage explain says why: %s", why)
		return
	}
	s.T().Errorf("moorage explain should say that no pod uses the claim, but exited with %d:\n%s%s",
		result.ExitCode, result.Stdout, result.Stderr)
}

// waitRollout waits until the namespace has only one pod, which has this version and is running. It returns that pod.
func (s Stage) waitRollout(version string) *corev1.Pod {
	s.T().Helper()
	var pods corev1.PodList
	s.Until("the rollout to finish", func() bool {
		s.expectNoWarning()
		pods = corev1.PodList{}
		s.Must(s.Client.List(s.T().Context(), &pods, client.InNamespace(s.Namespace)))
		return len(pods.Items) == 1 && pods.Items[0].Annotations["version"] == version
	})
	s.waitFirstTry(&pods.Items[0])
	return &pods.Items[0]
}
