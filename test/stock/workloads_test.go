//go:build real

package stock_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

// TestTheWholeControllerManager runs every controller that is on by default, but for the two that replace mode needs
// off.
func TestTheWholeControllerManager(t *testing.T) {
	for mode, beside := range map[string]bool{"beside": true, "replace": false} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			shared := bed.Start(t, bed.Options{Cloud: ec2.New(), Beside: beside, Controllers: &cluster.Controllers{
				All: true, Binder: beside, AttachDetach: beside,
				Args: []string{"--authorization-always-allow-paths=/healthz,/metrics"},
			}})
			bed.AtOnce(t, shared, newTeam, map[string]func(team){
				"a StatefulSet's life": statefulSet, "a Deployment rolls": deployment, "a Job with a disk for each pod": job,
				"a quota": quota, "a namespace is deleted": namespaceDeleted,
			})
			if beside {
				seriesAreMapped(newTeam(t, shared))
			}
		})
	}
}

// team has a namespace and a class.
type team struct {
	*bed.Bed
	class *storagev1.StorageClass
}

func newTeam(_ *testing.T, b *bed.Bed) team {
	s := team{b, b.DelayedClass("disks")}
	b.Create(s.class)
	return s
}

var appLabels = map[string]string{"app": "db"}

func (s team) template() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabels}, Spec: s.Pod("", "data").Spec}
}

func (s team) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.Namespace, Name: name}
}

func (s team) statefulSet(replicas int32) *appsv1.StatefulSet {
	template := s.template()
	claim := s.Claim(template.Spec.Volumes[0].Name, "1Gi", s.class.Name)
	template.Spec.Volumes = nil
	return &appsv1.StatefulSet{ObjectMeta: s.meta("db"), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: appLabels}, Template: template,
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*claim},
		PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{
			WhenDeleted: "Delete", WhenScaled: "Delete",
		},
	}}
}

func (s team) waitRolledOut(set *appsv1.StatefulSet, replicas int32) {
	s.WaitFor(set, fmt.Sprint("to have ", replicas, " replicas"), func() bool {
		return set.Status.ObservedGeneration == set.Generation && set.Status.UpdatedReplicas == replicas &&
			set.Status.ReadyReplicas == replicas
	})
}

// waitDisks waits until the namespace has that many disks and as many volumes, and returns the disks' IDs.
func (s team) waitDisks(want int) (ids []string) {
	s.Eventually(fmt.Sprint(want, " disks"), func() error {
		ids = nil
		for _, disk := range s.Cloud.Disks() {
			if disk.Tags["kubernetes.io/created-for/pvc/namespace"] == s.Namespace {
				ids = append(ids, disk.ID)
			}
		}
		var all corev1.PersistentVolumeList
		s.Must(s.Client.List(s.T().Context(), &all))
		volumes := slices.DeleteFunc(all.Items,
			func(pv corev1.PersistentVolume) bool { return pv.Spec.StorageClassName != s.class.Name })
		if len(ids) != want || len(volumes) != want {
			return fmt.Errorf("there are the disks %q, and %d volumes", ids, len(volumes))
		}
		return nil
	})
	return slices.Sorted(slices.Values(ids))
}

func statefulSet(s team) {
	set := s.statefulSet(3)
	s.Create(set)
	s.waitRolledOut(set, 3)
	before := s.waitDisks(3)
	s.Update(set, func() { set.Spec.Template.Annotations = map[string]string{"version": "2"} })
	s.waitRolledOut(set, 3)
	if !slices.Equal(before, s.waitDisks(3)) {
		s.T().Errorf("the update changed the disks")
	}
	s.Update(set, func() { set.Spec.Replicas = new(int32(1)) })
	s.waitDisks(1)
	s.Delete(set)
	s.waitDisks(0)
}

// deployment starts each new pod before the old one goes, so both must be on the disk's node.
func deployment(s team) {
	claim := s.Claim("data", "1Gi", s.class.Name)
	d := &appsv1.Deployment{
		ObjectMeta: s.meta("web"),
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: appLabels}, Template: s.template()},
	}
	s.Create(claim, d)
	for version := range 3 {
		s.WaitFor(d, "to be rolled out", func() bool {
			return d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == 1 && d.Status.UpdatedReplicas == 1 &&
				d.Status.ReadyReplicas == 1
		})
		s.Update(d, func() { d.Spec.Template.Annotations = map[string]string{"version": fmt.Sprint(version)} })
	}
	s.waitDisks(1)
	s.Must(s.Client.Delete(s.T().Context(), d, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	s.Delete(claim)
	s.waitDisks(0)
}

func job(s team) {
	template := s.template()
	template.Spec.RestartPolicy, template.Spec.Containers[0].Command = corev1.RestartPolicyNever, []string{"sleep", "1"}
	template.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
		VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: s.Claim("", "1Gi", s.class.Name).Spec},
	}}
	j := &batchv1.Job{
		ObjectMeta: s.meta("batch"),
		Spec:       batchv1.JobSpec{Completions: new(int32(4)), Parallelism: new(int32(2)), Template: template},
	}
	s.Create(j)
	s.WaitFor(j, "to succeed", func() bool { return j.Status.Succeeded == 4 })
	for _, id := range s.waitDisks(4) {
		s.WaitDisk(id, "available")
	}
	s.Update(j, func() { j.Spec.TTLSecondsAfterFinished = new(int32(0)) })
	s.waitDisks(0)
}

func quota(s team) {
	limit := &corev1.ResourceQuota{ObjectMeta: s.meta("storage")}
	limit.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("2Gi")}
	s.Create(limit)
	s.WaitFor(limit, "to be counted", func() bool { return len(limit.Status.Used) > 0 })
	set := s.statefulSet(3)
	s.Create(set)
	s.WaitEvent(set, "exceeded quota")
	s.waitDisks(2)
	s.Update(limit, func() { limit.Spec.Hard[corev1.ResourceRequestsStorage] = resource.MustParse("3Gi") })
	s.waitRolledOut(set, 3)
	s.Delete(set)
	s.waitDisks(0)
	s.WaitFor(limit, "to be free again",
		func() bool { return new(limit.Status.Used[corev1.ResourceRequestsStorage]).IsZero() })
}

// namespaceDeleted has two disks in use and one half made.
func namespaceDeleted(s team) {
	set, late := s.statefulSet(2), s.Claim("late", "1Gi", s.class.Name)
	s.Create(set, late)
	s.waitRolledOut(set, 2)
	lift := s.Cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Create, Disk: "pvc-" + string(late.UID)}, Effect: fakecloud.Stall,
	})
	s.Create(s.Pod("late", late.Name))
	s.Until("its disk", func() bool { return len(disksOf(s.Bed, late)) > 0 })
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.WaitGone(late)
	lift()
	s.WaitGone(namespace)
	s.waitDisks(0)
}

var storageSeries = regexp.MustCompile(`(?m)^# TYPE ((?:pv_collector|attach_?detach|storage_(?:count|operation)|` +
	`volume_operation|retroactive|csi_operations)\w*)`)

// seriesAreMapped holds the manual to what the two stock controllers really report, with a disk in use and a claim that
// waits.
func seriesAreMapped(s team) {
	set := s.statefulSet(1)
	s.Create(set, s.Claim("waiting", "1Gi", s.class.Name), s.NFSVolume("free", "1Gi", "other"))
	s.waitRolledOut(set, 1)
	page, err := s.Cluster.ControllersMetrics(s.T().Context())
	s.Must(err)
	found, manual := storageSeries.FindAllStringSubmatch(page, -1), readFile(s.Bed, "docs/guides/monitoring.md")
	if len(found) < 5 {
		s.T().Errorf("the controller manager has only the series %q", found)
	}
	for _, series := range found {
		if !strings.Contains(manual, "`"+series[1]+"`") {
			s.T().Errorf("docs/guides/monitoring.md does not say what replaces %s", series[1])
		}
	}
}
