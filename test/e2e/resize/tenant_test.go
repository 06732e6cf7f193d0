package resize_test

import (
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/process"
)

const byHand = client.FieldOwner("kubectl-create")

// tenant has a namespace and a class that allows expansion. Its commands run with the chart's role for operators.
type tenant struct {
	*bed.Bed
	class      *storagev1.StorageClass
	kubeconfig string
}

func newTenant(_ *testing.T, b *bed.Bed) tenant {
	s := tenant{b, b.DelayedClass("disks"), b.Kubeconfig(b.Operator())}
	s.class.AllowVolumeExpansion = new(true)
	b.Create(s.class)
	return s
}

func (s tenant) args(line string) []string {
	return append(strings.Fields(line), "-n", s.Namespace, s.kubeconfig)
}

func (s tenant) run(code int, line string, texts ...string) bed.Result {
	s.T().Helper()
	result := s.Expect(code, s.args(line), texts...)
	s.T().Logf("$ moorage %s\n%s%s", line, result.Stdout, result.Stderr)
	return result
}

// refuse fails the test if the command has written to a claim's spec or to a StatefulSet's annotations.
func (s tenant) refuse(line string, texts ...string) {
	s.T().Helper()
	s.changeNothing(1, line, texts...)
}

func (s tenant) changeNothing(code int, line string, texts ...string) {
	s.T().Helper()
	before := s.describeSizes()
	s.run(code, line, append(texts, "Nothing was changed")...)
	if after := s.describeSizes(); !maps.Equal(before, after) {
		s.T().Fatalf("moorage %s changed %v to %v", line, before, after)
	}
}

func (s tenant) describeSizes() map[string]string {
	sizes := map[string]string{}
	var sets appsv1.StatefulSetList
	s.Must(s.Client.List(s.T().Context(), &sets, client.InNamespace(s.Namespace)))
	for _, set := range sets.Items {
		sizes[set.Name] = fmt.Sprint(set.Annotations)
	}
	var claims corev1.PersistentVolumeClaimList
	s.Must(s.Client.List(s.T().Context(), &claims, client.InNamespace(s.Namespace)))
	for _, claim := range claims.Items {
		sizes[claim.Name] = claim.Spec.Resources.Requests.Storage().String()
	}
	return sizes
}

// running is a command that the test watches.
type running struct {
	tenant
	*process.Process
}

func (s tenant) start(line string) running {
	s.T().Helper()
	binary, err := bed.Binary()
	s.Must(err)
	cmd := exec.Command(binary, s.args(line)...)
	cmd.Env = []string{"HOME=" + s.Cluster.Dir}
	started, err := process.Start(cmd, filepath.Join(s.T().(*testing.T).TempDir(), "log"))
	s.Must(err)
	s.T().Cleanup(func() {
		started.Kill()
		s.T().Logf("$ moorage %s\n%s", line, started.Log())
	})
	return running{s, started}
}

func (r running) await(texts ...string) {
	r.T().Helper()
	r.Until(fmt.Sprintf("the command to print %q", texts), func() bool { return bed.Says(r.Log(), texts...) })
}

func (r running) awaitExit(succeeds bool, texts ...string) {
	r.T().Helper()
	r.Until("the command to end", r.Exited)
	if err := r.Wait(); (err == nil) != succeeds || !bed.Says(r.Log(), texts...) {
		r.T().Fatalf("the command ended with %v, and should have printed %q", err, texts)
	}
}

// playResizer does what the resizer does for the namespace, and what the kubelet does for a claim that has a pod.
func (s tenant) playResizer() {
	ctx, cancel := context.WithCancel(s.T().Context())
	var playing sync.WaitGroup
	playing.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			var claims corev1.PersistentVolumeClaimList
			_ = s.Client.List(ctx, &claims, client.InNamespace(s.Namespace)) // The next round tries again.
			for i := range claims.Items {
				if volume.Resizing(&claims.Items[i]) {
					_ = s.advanceResize(ctx, &claims.Items[i])
				}
			}
		}, 300*time.Millisecond)
	})
	s.T().Cleanup(func() {
		cancel()
		playing.Wait()
	})
}

func (s tenant) advanceResize(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	var (
		pods corev1.PodList
		pv   corev1.PersistentVolume
	)
	if err := s.Client.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &pv); err != nil {
		return err
	}
	if err := s.Client.List(ctx, &pods, client.InNamespace(s.Namespace)); err != nil {
		return err
	}
	mounts := func(pod corev1.Pod) bool { return slices.Contains(volume.ClaimNames(&pod), claim.Name) }
	switch asked := claim.Spec.Resources.Requests; {
	case pv.Spec.Capacity.Storage().Cmp(*asked.Storage()) < 0:
		pv.Spec.Capacity = asked
		return s.Client.Update(ctx, &pv)
	case claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] != corev1.PersistentVolumeClaimNodeResizePending:
		setStage(claim, corev1.PersistentVolumeClaimNodeResizePending, "", "")
	case slices.ContainsFunc(pods.Items, mounts):
		claim.Status.Capacity, claim.Status.AllocatedResourceStatuses = asked, nil
	}
	return s.Client.Status().Update(ctx, claim)
}

func setStage(
	claim *corev1.PersistentVolumeClaim, stage corev1.ClaimResourceStatus,
	condition corev1.PersistentVolumeClaimConditionType, message string,
) {
	claim.Status.AllocatedResources, claim.Status.Conditions = claim.Spec.Resources.Requests, nil
	claim.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
		corev1.ResourceStorage: stage,
	}
	if condition != "" {
		claim.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
			{Type: condition, Status: corev1.ConditionTrue, Message: message},
		}
	}
}

// statefulSet returns the manifest of db, whose claims have 1Gi.
func (s tenant) statefulSet(replicas int32, templates ...string) *appsv1.StatefulSet {
	labels := map[string]string{"app": "db"}
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "db"}}
	set.Spec = appsv1.StatefulSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
		PodManagementPolicy: appsv1.ParallelPodManagement,
		Template:            corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: s.Pod("").Spec},
	}
	for _, name := range templates {
		template := s.Claim(name, "1Gi", s.class.Name)
		template.Namespace = ""
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, *template)
	}
	return set
}

func (s tenant) createSet(set *appsv1.StatefulSet) *appsv1.StatefulSet {
	s.T().Helper()
	s.Must(s.Client.Create(s.T().Context(), set, byHand))
	s.awaitPods(*set.Spec.Replicas)
	return set
}

func (s tenant) scale(set *appsv1.StatefulSet, replicas int32) {
	s.T().Helper()
	s.Update(set, func() { set.Spec.Replicas = &replicas })
	s.awaitPods(replicas)
}

// awaitPods returns the UIDs of the namespace's pods, once there are so many and all of them run.
func (s tenant) awaitPods(count int32) (uids []types.UID) {
	s.T().Helper()
	s.Until(fmt.Sprint(count, " pods to run"), func() bool {
		var pods corev1.PodList
		s.Must(s.Client.List(s.T().Context(), &pods, client.InNamespace(s.Namespace)))
		uids = nil
		for _, pod := range pods.Items {
			if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
				uids = append(uids, pod.UID)
			}
		}
		return len(uids) == int(count) && len(pods.Items) == int(count)
	})
	return uids
}

// mount gives a claim a running pod, and with it a volume.
func (s tenant) mount(name string) *corev1.PersistentVolumeClaim {
	s.T().Helper()
	pod := s.Pod(name, name)
	s.Create(pod)
	s.WaitRunning(pod)
	return s.Claim(name, "1Gi", "")
}

func (s tenant) createClaim(name string) *corev1.PersistentVolumeClaim {
	s.T().Helper()
	s.Must(s.Client.Create(s.T().Context(), s.Claim(name, "1Gi", s.class.Name), byHand))
	return s.mount(name)
}

// expectSize checks a claim's request and its capacity, and returns its PV.
func (s tenant) expectSize(name, request, capacity string) *corev1.PersistentVolume {
	s.T().Helper()
	claim := s.Claim(name, "1Gi", "")
	pv := s.WaitBound(claim)
	asks, has := claim.Spec.Resources.Requests.Storage().String(), claim.Status.Capacity.Storage().String()
	if asks != request || has != capacity {
		s.T().Fatalf("claim %s asks for %s and has %s, want %s and %s", name, asks, has, request, capacity)
	}
	return pv
}

// deleteClaim deletes a claim once it can be undeleted, and returns its PV.
func (s tenant) deleteClaim(name string) *corev1.PersistentVolume {
	s.T().Helper()
	claim := s.Claim(name, "1Gi", "")
	pv := s.WaitBound(claim)
	s.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, holding.Finalizer) })
	s.Delete(claim)
	s.WaitGone(claim)
	return pv
}

func (s tenant) expectVolume(name string, pv *corev1.PersistentVolume) {
	s.T().Helper()
	if got := s.WaitBound(s.Claim(name, "1Gi", "")); got.UID != pv.UID {
		s.T().Fatalf("claim %s has volume %s, and not its data on volume %s", name, got.Name, pv.Name)
	}
}
