package failover_test

import (
	"fmt"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

// Stock's eviction controller works through a node's pods slowly, and by name. The pod GC, StatefulSet and Job
// controllers run in every bed.
func TestWithStocksNodeControllers(t *testing.T) {
	t.Parallel()
	for mode, beside := range map[string]bool{"replace": false, "beside": true} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			fullMachineStops(site{outage.At(bed.Start(t, bed.Options{
				Cloud: ec2.New(), Beside: beside, Nodes: []fakenode.Spec{}, Flags: []string{"--duties=bind,attach,failover"},
				Controllers: &cluster.Controllers{
					Binder: beside, AttachDetach: beside, More: []string{"node-lifecycle-controller", "taint-eviction-controller"},
				},
			})), t, beside})
		})
	}
}

func fullMachineStops(s site) {
	dead := s.Machine("dead")
	var others []*corev1.Pod
	for i := range 40 {
		others = append(others, s.PodOn(dead.Name, fmt.Sprint("web-", i)))
		s.Create(others[i])
	}
	tolerant := s.PodOn(dead.Name, "tolerant")
	tolerant.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	job := s.jobThatSurvivesOnlyDisruptions()
	s.Create(tolerant, job)
	dbs := []outage.Database{s.RunStatefulSet("a"), s.RunStatefulSet("b"), s.RunStatefulSet("c")}
	s.waitJobRuns(job, dead)
	spare := s.Machine("spare")
	deletions := s.watchDeletionsOn(spare)

	s.Cloud.SetPower(dead.Instance, fakecloud.Stopped)
	s.WaitEvent(s.Node(dead.Name), "FailoverStarted")
	s.Cut(dead) // It spares the rest of the node lifecycle controller's 50 s.
	s.waitUntainted(dead)
	if i := slices.IndexFunc(others, func(pod *corev1.Pod) bool { return s.exists(pod) == nil }); i >= 0 {
		s.t.Errorf("the taint went before pod %s", others[i].Name)
	}
	for _, db := range dbs {
		s.WaitMoved(db, spare)
	}
	s.waitJobRuns(job, spare)
	s.Consistently("the replacements and the tolerant pod to stay", settle, func() error {
		select {
		case name := <-deletions:
			return fmt.Errorf("pod %s is deleted from its new node", name)
		default:
			return s.exists(tolerant)
		}
	})
	s.Get(job)
	if job.Status.Failed > 0 {
		s.t.Errorf("the Job counts a failure: %+v", job.Status)
	}
}

func (s site) jobThatSurvivesOnlyDisruptions() *batchv1.Job {
	template := corev1.PodTemplateSpec{Spec: s.Pod("").Spec}
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "batch"},
		Spec: batchv1.JobSpec{
			Template: template, BackoffLimit: new(int32(0)),
			PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
				Action: batchv1.PodFailurePolicyActionIgnore,
				OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{
					{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue},
				},
			}}},
		},
	}
}

func (s site) waitJobRuns(job *batchv1.Job, on *fakenode.Node) {
	s.t.Helper()
	s.Until("the Job to run on node "+on.Name, func() bool {
		var pods corev1.PodList
		s.Must(s.Client.List(s.t.Context(), &pods, client.MatchingLabels{batchv1.JobNameLabel: job.Name},
			client.MatchingFields{"spec.nodeName": on.Name}))
		return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	})
}

// watchDeletionsOn gives the name of the first pod that is deleted from a node.
func (s site) watchDeletionsOn(node *fakenode.Node) <-chan string {
	changes, err := s.Client.Watch(s.t.Context(), &corev1.PodList{}, client.MatchingFields{"spec.nodeName": node.Name})
	s.Must(err)
	first := make(chan string, 1)
	go func() {
		defer changes.Stop()
		for change := range changes.ResultChan() {
			if pod, is := change.Object.(*corev1.Pod); is && (change.Type == watch.Deleted || pod.DeletionTimestamp != nil) {
				first <- pod.Name
				return
			}
		}
	}()
	return first
}
