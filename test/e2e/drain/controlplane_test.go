package drain_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/tools"
)

const className = "gp3"

// controlPlane has the stock scheduler with no extender, and the stock controllers of workloads and budgets. Moorage
// does not run on it.
type controlPlane struct {
	*cluster.Cluster
	client  client.Client
	kubelet *kubelet
	// path is a directory with moorage and kubectl.
	path string
}

const schedulerConfig = `
clientConnection: {qps: 10000, burst: 10000}
podMaxBackoffSeconds: 1
percentageOfNodesToScore: 100
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startControlPlane(t *testing.T) *controlPlane {
	log.SetLogger(logr.Discard())
	ctx, p := t.Context(), &controlPlane{path: t.TempDir()}
	moorage, err := bed.Binary()
	must(t, err)
	kubectl, err := tools.Kubernetes(ctx, "kubectl")
	must(t, err)
	must(t, errors.Join(
		os.Symlink(moorage, filepath.Join(p.path, "moorage")), os.Symlink(kubectl, filepath.Join(p.path, "kubectl"))))

	cluster.WaitForSlot(t)
	p.Cluster, err = cluster.Start(ctx, cluster.Options{
		Controllers: cluster.Controllers{
			Only: true, Unthrottled: true,
			// The node controller taints a cordoned node, which topology spread may read. The nodes send no heartbeats.
			More: []string{
				"statefulset-controller", "deployment-controller", "replicaset-controller", "job-controller",
				"daemonset-controller", "disruption-controller", "node-lifecycle-controller",
			},
			Args: []string{"--node-monitor-grace-period=24h", "--node-startup-grace-period=24h"},
		},
		APIServerArgs: []string{
			"--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection,TaintNodesByCondition",
		},
	})
	must(t, err)
	t.Cleanup(p.Stop)
	_, err = p.StartScheduler(ctx, []byte(schedulerConfig))
	must(t, err)
	p.client, err = client.New(p.Config, client.Options{})
	must(t, err)
	must(t, p.client.Create(ctx,
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: highPriority}, Value: 1000}))
	must(t, p.client.Create(ctx,
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: className}, Provisioner: driver}))
	p.kubelet = startKubelet(t, p)
	return p
}

// run runs a command line as a user would, and returns all that it printed and its exit code.
func (p *controlPlane) run(ctx context.Context, words ...string) (output string, code int) {
	var text strings.Builder
	cmd := exec.CommandContext(ctx, filepath.Join(p.path, words[0]), words[1:]...)
	if words[0] == "sh" {
		cmd = exec.CommandContext(ctx, "sh", words[1:]...)
	}
	cmd.Env = []string{
		"PATH=" + p.path, "HOME=" + p.Dir, "KUBECONFIG=" + p.Kubeconfig, "AWS_EC2_METADATA_DISABLED=true",
		"GORACE=atexit_sleep_ms=0",
	}
	cmd.Stdout, cmd.Stderr = &text, &text
	if err := process.Run(cmd); cmd.ProcessState == nil {
		return fmt.Sprint(err), -1
	}
	return text.String(), cmd.ProcessState.ExitCode()
}

// create stores a world, and lets the real controllers and the real scheduler place its pods.
func (p *controlPlane) create(t *testing.T, w *world) {
	ctx := t.Context()
	p.kubelet.serve(w)
	must(t, p.client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.name}}))
	for _, node := range w.nodes {
		must(t, p.client.Create(ctx, node.DeepCopy()))
	}
	for _, pv := range w.volumes {
		pv, claim := pv.DeepCopy(), newClaim(w.name, pv.Spec.ClaimRef.Name)
		claim.Spec.VolumeName, claim.Annotations = pv.Name, map[string]string{storagehelpers.AnnBindCompleted: "yes"}
		must(t, p.client.Create(ctx, claim))
		claim.Status.Phase, pv.Spec.ClaimRef.UID = corev1.ClaimBound, claim.UID
		must(t, p.client.Status().Update(ctx, claim))
		must(t, p.client.Create(ctx, pv))
		pv.Status.Phase = corev1.VolumeBound
		must(t, p.client.Status().Update(ctx, pv))
	}
	for _, obj := range w.objects {
		must(t, p.client.Create(ctx, obj.DeepCopyObject().(client.Object)))
	}
	p.waitUntilSettled(t, w, settling)
	for _, name := range w.cordoned {
		must(t, p.client.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}},
			client.RawPatch(types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`))))
	}
}

func (p *controlPlane) remove(t *testing.T, w *world) {
	for _, kind := range []client.Object{
		&appsv1.Deployment{}, &appsv1.StatefulSet{}, &appsv1.DaemonSet{}, &batchv1.Job{}, &policyv1.PodDisruptionBudget{},
		&appsv1.ReplicaSet{}, &corev1.Pod{}, &corev1.PersistentVolumeClaim{},
	} {
		must(t, p.client.DeleteAllOf(t.Context(), kind, client.InNamespace(w.name), client.GracePeriodSeconds(0),
			client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
	for _, kind := range []client.Object{&corev1.PersistentVolume{}, &corev1.Node{}, &storagev1.CSINode{}} {
		must(t, p.client.DeleteAllOf(t.Context(), kind, client.MatchingLabels{worldLabel: w.name}))
	}
}

const (
	// settling outlasts the scheduler's back-off, and retrying the 5 s after which kubectl drain repeats an eviction.
	settling = 3 * time.Second
	retrying = 8 * time.Second
)

func eventually(ctx context.Context, condition func() bool) bool {
	return wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 2*bed.Patience, true,
		func(context.Context) (bool, error) { return condition(), nil }) == nil
}

// waitUntilSettled returns once the scheduler and the controllers have dealt with every object of a world, and no pod
// has changed for a while. No verdict of "safe" is judged by that silence: see judge.
func (p *controlPlane) waitUntilSettled(t *testing.T, w *world, silence time.Duration) {
	t.Helper()
	if !eventually(t.Context(), func() bool { return p.isSettled(t, w, silence) }) {
		t.Fatalf("the pods did not settle:\n%s", describePods(p.kubelet.podsOf(w)))
	}
}

func (p *controlPlane) isSettled(t *testing.T, w *world, silence time.Duration) bool {
	pods := p.kubelet.podsOf(w)
	if p.kubelet.silentFor(w) < silence || slices.ContainsFunc(pods, p.kubelet.isInTransit) {
		return false
	}
	var (
		sets        appsv1.StatefulSetList
		deployments appsv1.DeploymentList
		budgets     policyv1.PodDisruptionBudgetList
	)
	for _, list := range []client.ObjectList{&sets, &deployments, &budgets} {
		must(t, p.client.List(t.Context(), list, client.InNamespace(w.name)))
	}
	count := func(selector *metav1.LabelSelector, counts func(corev1.Pod) bool) (n int32) {
		for _, pod := range pods {
			if pod.Labels[appLabel] == selector.MatchLabels[appLabel] && counts(pod) {
				n++
			}
		}
		return n
	}
	exists := func(corev1.Pod) bool { return true }
	return !slices.ContainsFunc(sets.Items, func(s appsv1.StatefulSet) bool {
		all, running := count(s.Spec.Selector, exists), count(s.Spec.Selector, isRunning)
		return s.Status.Replicas != all || s.Status.ReadyReplicas != running || all == running && all < *s.Spec.Replicas
	}) && !slices.ContainsFunc(deployments.Items, func(d appsv1.Deployment) bool {
		return count(d.Spec.Selector, exists) != *d.Spec.Replicas
	}) && !slices.ContainsFunc(budgets.Items, func(b policyv1.PodDisruptionBudget) bool {
		// If two budgets select the same pods, the disruption controller keeps only one of them up to date.
		return !slices.ContainsFunc(budgets.Items, func(twin policyv1.PodDisruptionBudget) bool {
			return twin.Name != b.Name && twin.Spec.Selector.String() == b.Spec.Selector.String()
		}) && (b.Status.ObservedGeneration < b.Generation || b.Status.CurrentHealthy != count(b.Spec.Selector, isRunning))
	})
}

// startDrain runs the real kubectl drain. Its result function reports whether the command has ended, and how.
func (p *controlPlane) startDrain(t *testing.T, w *world) (result func() (ended, succeeded bool), stop func() string) {
	var (
		mu       sync.Mutex
		done     sync.WaitGroup
		output   string
		code     int
		finished bool
	)
	ctx, cancel := context.WithCancel(t.Context())
	p.kubelet.touch(w)
	done.Go(func() {
		text, exit := p.run(ctx, slices.Concat([]string{"kubectl", "drain", "--ignore-daemonsets", "--force"}, w.drained)...)
		p.kubelet.touch(w)
		mu.Lock()
		defer mu.Unlock()
		output, code, finished = text, exit, true
	})
	result = func() (bool, bool) {
		mu.Lock()
		defer mu.Unlock()
		return finished, finished && code == 0
	}
	return result, func() string { cancel(); done.Wait(); return output }
}

func isRunning(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
}

func describePods(pods []corev1.Pod) string {
	var lines []string
	for _, pod := range pods {
		line := fmt.Sprintf("%-26s %-8s %-9s %s", pod.Name, pod.Status.Phase, pod.Spec.NodeName,
			pod.Spec.Containers[0].Resources.Requests.Cpu())
		for _, c := range pod.Status.Conditions {
			line += " " + c.Message
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
