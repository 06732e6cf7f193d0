package facts

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/bundle"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// Workload is what bears on storage of a StatefulSet, a Deployment or a Job.
type Workload struct {
	diagnosis.Object
	bundle.WorkloadState
}

// WorkloadOf is zero for any other kind.
func WorkloadOf(obj runtime.Object) (w Workload) {
	switch o := obj.(type) {
	case *appsv1.StatefulSet:
		w = newWorkload(diagnosis.StatefulSet, &o.ObjectMeta, &o.Spec.Template.Spec)
		w.Wanted, w.Present, w.Ready = ptr.Deref(o.Spec.Replicas, 1), o.Status.Replicas, o.Status.ReadyReplicas
		w.InOrder = o.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
		w.FirstOrdinal = volume.FirstOrdinal(o)
		for _, template := range o.Spec.VolumeClaimTemplates {
			w.ClaimTemplates, w.HasVolumes = append(w.ClaimTemplates, template.Name), true
		}
		w.Claims = slices.DeleteFunc(w.Claims, func(name string) bool { return slices.Contains(w.ClaimTemplates, name) })
		if _, err := growth.TemplateSizesOf(o); err != nil {
			w.BadSizes = err.Error()
		}
	case *appsv1.Deployment:
		w = newWorkload(diagnosis.Deployment, &o.ObjectMeta, &o.Spec.Template.Spec)
		w.Wanted, w.Present, w.Ready = ptr.Deref(o.Spec.Replicas, 1), o.Status.Replicas, o.Status.ReadyReplicas
		w.Surges = o.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType
		for _, c := range o.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				w.Failure = c.Message
			}
		}
		if o.Spec.Paused && w.Present == 0 {
			w.Resting = "it is paused"
		}
	case *batchv1.Job:
		w = newWorkload(diagnosis.Job, &o.ObjectMeta, &o.Spec.Template.Spec)
		w.Wanted, w.Present, w.Retrying = ptr.Deref(o.Spec.Parallelism, 1), o.Status.Active, o.Status.Failed > 0
		if o.Spec.Completions != nil {
			w.Wanted = min(w.Wanted, *o.Spec.Completions-o.Status.Succeeded)
		} else if o.Status.Succeeded > 0 {
			w.Wanted = w.Present
		}
		w.Resting = jobResting(o)
	}
	if w.Wanted <= 0 && w.Present == 0 {
		w.Resting = cmp.Or(w.Resting, "it is scaled to zero")
	}
	return w
}

func jobResting(job *batchv1.Job) string {
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) {
			return fmt.Sprintf("it has ended with the condition %s (%s)", c.Type, c.Message)
		}
	}
	if ptr.Deref(job.Spec.Suspend, false) {
		return "it is suspended"
	}
	return ""
}

func newWorkload(kind diagnosis.Kind, meta *metav1.ObjectMeta, pods *corev1.PodSpec) Workload {
	w := Workload{Object: diagnosis.Object{Kind: kind, Namespace: meta.Namespace, Name: meta.Name}}
	w.UID, w.Changed = meta.UID, meta.CreationTimestamp.Time
	for _, entry := range meta.ManagedFields {
		if entry.Time != nil && entry.Time.After(w.Changed) {
			w.Changed = entry.Time.Time
		}
	}
	for i, v := range pods.Volumes {
		w.HasVolumes = w.HasVolumes || volume.Persistent(&pods.Volumes[i])
		if v.PersistentVolumeClaim != nil {
			w.Claims = append(w.Claims, v.PersistentVolumeClaim.ClaimName)
		}
	}
	if meta.DeletionTimestamp != nil {
		w.Resting = "it is being deleted"
	}
	return w
}

// LacksPods reports whether it has fewer than it should, or cannot make the next.
func (w Workload) LacksPods() bool {
	return w.Resting == "" && (w.Present < w.Wanted || w.Failure != "")
}

// Owns reports whether a pod of its namespace is one of its own. A Deployment's ReplicaSets have its name and a hash.
func (w Workload) Owns(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || w.Kind != diagnosis.Deployment {
		return owner != nil && owner.UID == w.UID
	}
	hash, named := strings.CutPrefix(owner.Name, w.Name+"-")
	return owner.Kind == "ReplicaSet" && named && !strings.Contains(hash, "-")
}
