package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/scheduler"
	"moorage.dev/moorage/internal/volume"
)

func (v *checker) checkLeader(ctx context.Context) {
	holder, known := v.readLeaseHolder(ctx, "Moorage", v.Namespace, config.LeaderLease)
	switch {
	case !known || !v.installed.LeaderElect:
	case holder == "":
		v.Add("Moorage", checklist.Failure, "kubectl -n "+v.Namespace+" get pods", "no replica holds its Lease")
	default:
		v.Add("Moorage", checklist.OK, "", "%s leads", holder)
	}
}

// checkReplicas reports each of the chart's Deployments that has no ready replica. It runs even if no settings are
// published, because a Moorage that has never started has published none.
func (v *checker) checkReplicas(ctx context.Context) {
	for _, d := range v.deployments {
		if d.Namespace != v.Namespace || d.Labels["app.kubernetes.io/name"] != "moorage" || d.Status.ReadyReplicas > 0 {
			continue
		}
		var pods corev1.PodList
		selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
		parsed := v.warnOnError("Moorage", err)
		if !parsed {
			continue
		}
		err = v.api.Client.List(ctx, &pods,
			client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: selector})
		listed := v.warnOnError("Moorage", err)
		if listed {
			v.Add("Moorage", checklist.Failure, "Fix that cause in the chart's values, or in namespace "+d.Namespace,
				"no replica of Deployment %s is ready: %s", d.Name, whyNotReady(&d, pods.Items))
		}
	}
}

// findOwnContainer returns the reconciler's container in the chart's Deployment.
func (v *checker) findOwnContainer() (corev1.Container, bool) {
	for i := range v.deployments {
		if d := &v.deployments[i]; d.Namespace == v.Namespace && d.Name == "moorage" {
			return containerOf(d, "moorage", "moorage")
		}
	}
	return corev1.Container{}, false
}

func whyNotReady(d *appsv1.Deployment, pods []corev1.Pod) string {
	for _, pod := range pods {
		for _, c := range pod.Status.ContainerStatuses {
			if ended := c.LastTerminationState.Terminated; ended != nil {
				return fmt.Sprintf("pod %s ended with exit code %d (%s) %s",
					pod.Name, ended.ExitCode, ended.Reason, strings.TrimSpace(ended.Message))
			}
			if waits := c.State.Waiting; waits != nil {
				return fmt.Sprintf("pod %s waits: %s %s", pod.Name, waits.Reason, waits.Message)
			}
		}
		for _, c := range pod.Status.Conditions {
			if c.Status == corev1.ConditionFalse && c.Message != "" {
				return fmt.Sprintf("pod %s says: %s", pod.Name, c.Message)
			}
		}
	}
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return c.Message
		}
	}
	return fmt.Sprintf("it has %d pods, and none has started", len(pods))
}

func (v *checker) checkWebhook(ctx context.Context) {
	const topic = "webhook"
	own, _ := v.findOwnContainer()
	address, _ := flagOf(own, "webhook-bind-address")
	fix := "See Moorage's log. The usual cause is a firewall between the control plane and port " +
		cmp.Or(address[strings.LastIndex(address, ":")+1:], "9443") + " of its pods"
	var registered admissionv1.MutatingWebhookConfiguration
	err := v.api.Client.Get(ctx, client.ObjectKey{Name: config.WebhookConfiguration}, &registered)
	if apierrors.IsNotFound(err) {
		v.Add(topic, checklist.Warning, "Run the component webhook, if you want it", "it is not registered")
		return
	}
	found := v.warnOnError(topic, err)
	if !found {
		return
	}
	if !v.Probe {
		v.Add(topic, checklist.Warning, "--probe makes a dry run of a claim",
			"it is registered; whether the API server reaches it was not checked")
		return
	}
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "moorage-doctor-"},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: new(""), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1")},
			},
		},
	}
	admitted := v.warnOnError(topic, v.api.Client.Create(ctx, claim, client.DryRunAll))
	if !admitted {
		return
	}
	for key := range claim.Annotations {
		if strings.HasPrefix(key, volume.Prefix) {
			v.Add(topic, checklist.OK, "", "the API server calls it")
			return
		}
	}
	v.Add(topic, checklist.Failure, fix, "a claim in namespace %q was admitted without it", claim.Namespace)
}

// checkSchedulerSkew applies Kubernetes' version skew policy to the second scheduler. The scheduler must not be newer
// than the API server, and may be at most one minor version older.
func (v *checker) checkSchedulerSkew() {
	const topic = "second scheduler"
	for i := range v.deployments {
		d := &v.deployments[i]
		container, found := containerOf(d, "scheduler", "kube-scheduler")
		if !found || d.Namespace != v.Namespace || d.Name != scheduler.SecondName {
			continue
		}
		name, _, _ := strings.Cut(container.Image, "@")
		fix := "Set secondScheduler.image to kube-scheduler v" + v.server.String()
		switch own, err := version.ParseGeneric(name[strings.LastIndex(name, ":")+1:]); {
		case err != nil:
			v.Add(topic, checklist.Warning, fix, "the tag of %s tells no version", container.Image)
		case own.Minor() > v.server.Minor() || own.Minor()+1 < v.server.Minor():
			v.Add(topic, checklist.Failure, fix, "version %s does not go with an API server of version %s", own, v.server)
		case own.Minor() < v.server.Minor():
			v.Add(topic, checklist.Warning, fix, "version %s would not go with the cluster's next upgrade", own)
		default:
			v.Add(topic, checklist.OK, "", "version %s goes with the API server", own)
		}
	}
}
