package diagnose

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/reconciler/diagnose/facts"
)

func podTemplate() corev1.PodTemplateSpec {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{Name: "data", VolumeSource: source}}}}
}

// statefulSet makes the scene's pod the first of StatefulSet db.
func (s *scene) statefulSet(replicas int32) *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{
		ObjectMeta: meta("shop", "db"), Spec: appsv1.StatefulSetSpec{Replicas: &replicas, Template: podTemplate()},
		Status: appsv1.StatefulSetStatus{Replicas: 1, ReadyReplicas: 1},
	}
	ownBy(s.pod, "StatefulSet", "db")
	s.workloads = append(s.workloads, set)
	return set
}

// deployment adds Deployment web, which wants one pod and has none.
func (s *scene) deployment() *appsv1.Deployment {
	web := &appsv1.Deployment{ObjectMeta: meta("shop", "web"), Spec: appsv1.DeploymentSpec{Template: podTemplate()}}
	s.workloads = append(s.workloads, web)
	return web
}

// rollout returns the pod that is to replace the scene's pod.
func (s *scene) rollout(node string) *corev1.Pod {
	s.deployment().Status.Replicas = 2
	ownBy(s.pod, "ReplicaSet", "web-old")
	return ownBy(s.newPod("web-new-1", node, "data"), "ReplicaSet", "web-new")
}

func refusedWith(message string) func(*scene) {
	return func(s *scene) { s.warn(s.statefulSet(2), "FailedCreate", message) }
}

const refusedByEvent = "workload: pod refused, by an event"

var workloadCases = []testCase{
	{"scaled to zero", "deployment/web", "workload: wants no pod", isIdle, func(s *scene) {
		s.deployment().Spec.Replicas = new(int32(0))
	}},
	{"a healthy StatefulSet", "statefulset/db", "workload: has its pods", isFine, func(s *scene) { s.statefulSet(1) }},
	{"no volumes", "deployment/web", "workload: has its pods", isIdle, func(s *scene) {
		web := s.deployment()
		web.Spec.Template.Spec.Volumes, web.Status.Replicas = nil, 1
	}},
	{"in a deleted namespace", "deployment/web", "workload: namespace is deleted", isIdle, func(s *scene) {
		s.deployment()
		markDeleted(s.namespace)
	}},
	{"a quota", "statefulset/db", refusedByEvent + " (quota)", stuck, refusedWith(
		`persistentvolumeclaims "data-db-1" is forbidden: exceeded quota: storage, requested: requests.storage=5Gi`)},
	{"no ServiceAccount", "statefulset/db", refusedByEvent + " (service account)", stuck, refusedWith(
		`pods "db-1" is forbidden: error looking up service account shop/db: serviceaccount "db" not found`)},
	{"Pod Security", "statefulset/db", refusedByEvent + " (Pod Security)", stuck, refusedWith(
		`pods "db-1" is forbidden: violates PodSecurity "restricted:latest": runAsNonRoot != true`)},
	{"a webhook is down", "statefulset/db", refusedByEvent + " (webhook down)", stuck, refusedWith(
		`Internal error occurred: failed calling webhook "policy.example.com": connection refused`)},
	{"a webhook denies", "statefulset/db", refusedByEvent + " (webhook)", stuck, refusedWith(
		`admission webhook "policy.example.com" denied the request: the label team is required`)},
	{"an invalid template", "statefulset/db", refusedByEvent, stuck, refusedWith(
		`Pod "db-1" is invalid: spec.containers[0].volumeMounts[0].name: Not found: "dta"`)},
	{"a missing limit", "deployment/web", "workload: pod refused (quota needs a value)", stuck, func(s *scene) {
		s.deployment().Status.Conditions = []appsv1.DeploymentCondition{{
			Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue,
			Message: `pods "web-1" is forbidden: failed quota: compute: must specify limits.cpu`,
		}}
	}},
	{"one pod at a time", "statefulset/db", "workload: waits for its other pods", waits, func(s *scene) {
		s.statefulSet(2).Status.ReadyReplicas = 0
	}},
	{"a Job between two attempts", "job/backup", "workload: backs off", waits, func(s *scene) {
		s.workloads = append(s.workloads, &batchv1.Job{
			ObjectMeta: meta("shop", "backup"), Spec: batchv1.JobSpec{Template: podTemplate()},
			Status: batchv1.JobStatus{Failed: 1},
		})
	}},
	{"a refusal that a success has followed", "statefulset/db", "workload: controller silent", stuck, func(s *scene) {
		set := s.statefulSet(2)
		s.warn(set, "FailedCreate", "exceeded quota: storage")
		s.inform(set, "SuccessfulCreate", "create Pod db-0 in StatefulSet db successful", time.Second)
	}},
	{"a missing pod, and no events", "statefulset/db", "workload: lacks a pod, events unknown", stuck, func(s *scene) {
		s.statefulSet(2)
		s.hide(facts.NeedEvents)
	}},
}
