package sim_test

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
)

const (
	bySetController = "StatefulSet controller"
	// The controller's back-off doubles from firstBackOff to longestBackOff.
	firstBackOff, longestBackOff = 100 * time.Millisecond, 1000 * time.Second
)

var setLabels = map[string]string{"app": setName}

func replicaName(ordinal int) string { return fmt.Sprint(setName, "-", ordinal) }

func (wl *workload) set() *appsv1.StatefulSet {
	return one[*appsv1.StatefulSet](wl.w, tenants, setName)
}

func (wl *workload) claim(name string) *corev1.PersistentVolumeClaim {
	return one[*corev1.PersistentVolumeClaim](wl.w, tenants, name)
}

func (wl *workload) claimNames(pod string) (names []string) {
	for _, template := range wl.templates {
		names = append(names, template+"-"+pod)
	}
	return names
}

func (wl *workload) allClaimNames() (names []string) {
	for ordinal := range wl.replicas {
		names = append(names, wl.claimNames(replicaName(ordinal))...)
	}
	return names
}

func newReplicaClaim(name string) *corev1.PersistentVolumeClaim {
	claim := newClaim(tenants, name, firstClass, "")
	claim.Labels = setLabels
	return claim
}

func (wl *workload) newSet() *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: setName},
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(wl.replicas)), Selector: &metav1.LabelSelector{MatchLabels: setLabels},
			Template:            corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: setLabels}},
			PodManagementPolicy: appsv1.OrderedReadyPodManagement,
		},
	}
	if wl.parallel {
		set.Spec.PodManagementPolicy = appsv1.ParallelPodManagement
	}
	for _, name := range wl.templates {
		set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, *newClaim("", name, firstClass, ""))
	}
	return set
}

// isUp reports whether a pod is Ready. The model's pods are Ready as soon as they run.
func isUp(pod *corev1.Pod) bool {
	return pod != nil && pod.Status.Phase == corev1.PodRunning && !deleting(pod)
}

func (wl *workload) readyReplicas() int { return len(filter(wl.w.pods(), isUp)) }

// setController is the StatefulSet controller, with the garbage collector. It does not watch claims.
type setController struct {
	*workload
	// retryAt is the end of its back-off, which a change of the StatefulSet or of a pod cuts short.
	retryAt time.Time
	backOff time.Duration
}

func (c *setController) wake() { c.retryAt = time.Time{} }

func (c *setController) act() bool {
	w, set := c.w, c.set()
	for _, pod := range w.pods() {
		if !deleting(pod) && (set == nil || pod.OwnerReferences[0].UID != set.UID) {
			w.remove("garbage collector", pod)
			return true
		}
	}
	for _, class := range all[*storagev1.StorageClass](w) {
		if owners := class.OwnerReferences; len(owners) > 0 && one[*corev1.PersistentVolume](w, "", owners[0].Name) == nil {
			w.remove("garbage collector", class)
			return true
		}
	}
	if set == nil || time.Now().Before(c.retryAt) {
		return false
	}
	refused := false
	for ordinal := range c.replicas {
		name := replicaName(ordinal)
		pod := one[*corev1.Pod](w, tenants, name)
		if pod == nil || pod.Status.Phase == corev1.PodPending && !deleting(pod) {
			if c.createMissingClaim(name) {
				return true
			}
			terminating := slices.ContainsFunc(c.claimNames(name), func(claim string) bool { return deleting(c.claim(claim)) })
			if pod == nil && !terminating {
				w.add(bySetController, c.newPod(set, name))
				return true
			}
			refused = refused || terminating
		}
		if !c.parallel && !isUp(pod) {
			break
		}
	}
	c.backOff = min(max(2*c.backOff, firstBackOff), longestBackOff)
	if !refused {
		c.backOff = 0
		return false
	}
	c.retryAt = time.Now().Add(c.backOff)
	w.after(c.backOff, w.wakeActors)
	return false
}

func (c *setController) createMissingClaim(pod string) bool {
	for _, name := range c.claimNames(pod) {
		if c.claim(name) == nil {
			c.w.add(bySetController, newReplicaClaim(name))
			return true
		}
	}
	return false
}

func (c *setController) newPod(set *appsv1.StatefulSet, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: tenants, Name: name, Labels: setLabels,
		OwnerReferences: []metav1.OwnerReference{
			*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet")),
		},
	}}
	for i, claim := range c.claimNames(name) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: c.templates[i], VolumeSource: source})
	}
	return pod
}

// budgetsIn returns the budget with a status that is always current. The budget is pruned with the StatefulSet.
func (wl *workload) budgetsIn(namespace string) []policyv1.PodDisruptionBudget {
	if !wl.hasBudget || namespace != tenants || wl.set() == nil {
		return nil
	}
	expected, healthy := int32(wl.replicas), int32(wl.readyReplicas())
	return []policyv1.PodDisruptionBudget{{
		ObjectMeta: metav1.ObjectMeta{Namespace: tenants, Name: setName},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: setLabels}},
		Status: policyv1.PodDisruptionBudgetStatus{
			ExpectedPods: expected, DesiredHealthy: expected - 1, CurrentHealthy: healthy,
			DisruptionsAllowed: max(healthy-(expected-1), 0),
		},
	}}
}

func (wl *workload) admitEviction(ref cache.Ref) error {
	pod, budgets := one[*corev1.Pod](wl.w, ref.Namespace, ref.Name), wl.budgetsIn(ref.Namespace)
	switch {
	case pod == nil:
		return notFound(ref)
	case isUp(pod) && len(budgets) > 0 && budgets[0].Status.DisruptionsAllowed == 0:
		wl.w.counts["evictions that a budget refused"]++
		return apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
	default:
		return nil
	}
}
