package drain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// fate is what the drain and the pod's controller do with a pod.
type fate int

const (
	evicted fate = iota
	daemon
	static
	finished
	leaving
	unwanted
)

var exemptions = map[fate]string{
	daemon: "stays: DaemonSet", static: "stays: static pod", finished: "has finished", leaving: "already terminating",
	unwanted: "its workload no longer wants it",
}

func (s *subject) isEvicted() bool { return s.fate != daemon && s.fate != static }

var (
	daemonSet   = schema.GroupKind{Group: appsv1.GroupName, Kind: "DaemonSet"}
	statefulSet = schema.GroupKind{Group: appsv1.GroupName, Kind: "StatefulSet"}
	replicaSet  = schema.GroupKind{Group: appsv1.GroupName, Kind: "ReplicaSet"}
	job         = schema.GroupKind{Group: batchv1.GroupName, Kind: "Job"}
	knownOwners = []schema.GroupKind{statefulSet, replicaSet, job}
)

func ownerKind(owner *metav1.OwnerReference) schema.GroupKind {
	if owner == nil {
		return schema.GroupKind{}
	}
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
}

// owners has the workloads by UID.
type owners map[types.UID]metav1.Object

func indexOwners(c *Cluster) owners {
	all := owners{}
	for _, o := range c.StatefulSets {
		all[o.UID] = o
	}
	for _, o := range c.ReplicaSets {
		all[o.UID] = o
	}
	for _, o := range c.Jobs {
		all[o.UID] = o
	}
	return all
}

// of returns a pod's StatefulSet, ReplicaSet or Job, or nil.
func (all owners) of(pod *corev1.Pod) metav1.Object {
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		return all[ref.UID]
	}
	return nil
}

// findSuccessor decides whether a pod is evicted, and which pod replaces it.
func (c *check) findSuccessor(s *subject) {
	ref, owner := metav1.GetControllerOfNoCopy(s), c.owners.of(s.Pod)
	kind := ownerKind(ref)
	switch {
	case metav1.HasAnnotation(s.ObjectMeta, corev1.MirrorPodAnnotationKey):
		s.fate = static
	case volume.Ended(s.Pod) && kind != statefulSet:
		s.fate = finished
	case kind == daemonSet:
		s.fate = daemon
	case s.DeletionTimestamp != nil && (ref == nil || kind == replicaSet): // A ReplicaSet has replaced the pod already.
		s.fate = leaving
	case ref == nil:
		s.add(Stranded, "the pod has no controller, so nothing would recreate it, and kubectl drain refuses to evict it "+
			"without --force", saveManifest(s))
	case owner == nil && slices.Contains(knownOwners, kind):
		s.add(Stranded, fmt.Sprintf("%s %q no longer exists, so nothing would recreate the pod", ref.Kind, ref.Name),
			saveManifest(s))
	case owner != nil && !wants(owner, s.Pod):
		s.fate = unwanted
	default:
		s.successor = successorOf(s.Pod, owner)
		c.checkOwner(s, owner)
	}
}

func saveManifest(s *subject) fix {
	return fix{
		"Save the pod's manifest, and remove its nodeName. After the drain, create the pod again from it. " +
			"To see the manifest, run",
		fmt.Sprintf("kubectl get pod %s -n %s -o yaml", s.Name, s.Namespace),
	}
}

func wants(owner metav1.Object, pod *corev1.Pod) bool {
	set, isSet := owner.(*appsv1.StatefulSet)
	return owner.GetDeletionTimestamp() == nil &&
		(!isSet || volume.HasOrdinal(set, ordinalOf(pod)))
}

func ordinalOf(pod *corev1.Pod) int32 {
	ordinal, _ := strconv.ParseInt(pod.Name[strings.LastIndex(pod.Name, "-")+1:], 10, 32)
	return int32(ordinal)
}

func templateOf(owner metav1.Object) *corev1.PodSpec {
	switch o := owner.(type) {
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec
	case *batchv1.Job:
		return &o.Spec.Template.Spec
	default:
		return &corev1.PodSpec{}
	}
}

// successorOf returns the pod that a controller would create next. It keeps the old pod's name, UID and node. The old
// pod has what admission adds, so it is preferred to the template unless the template has changed.
func successorOf(pod *corev1.Pod, owner metav1.Object) *corev1.Pod {
	next := pod.DeepCopy()
	next.DeletionTimestamp, next.Status = nil, corev1.PodStatus{}
	set, isSet := owner.(*appsv1.StatefulSet)
	switch {
	case !isSet || isAtRevision(pod, set.Status.UpdateRevision):
		restoreRequests(next, templateOf(owner))
	case !isHeldBack(set, pod):
		next = rebind.ReplicaPod(set, ordinalOf(pod))
		next.UID, next.Spec.NodeName = pod.UID, pod.Spec.NodeName
		if next.Spec.PriorityClassName == pod.Spec.PriorityClassName {
			next.Spec.Priority, next.Spec.PreemptionPolicy = pod.Spec.Priority, pod.Spec.PreemptionPolicy
		}
	}
	return next
}

func isAtRevision(pod *corev1.Pod, revision string) bool {
	return revision == "" || pod.Labels[appsv1.StatefulSetRevisionLabel] == revision
}

// isHeldBack reports whether a partition keeps a replica at its old revision.
func isHeldBack(set *appsv1.StatefulSet, pod *corev1.Pod) bool {
	update := set.Spec.UpdateStrategy.RollingUpdate
	return update != nil && ordinalOf(pod) < volume.FirstOrdinal(set)+ptr.Deref(update.Partition, 0)
}

// restoreRequests undoes a resize that made the pod smaller than its template.
func restoreRequests(pod *corev1.Pod, template *corev1.PodSpec) {
	for _, original := range template.Containers {
		i := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == original.Name })
		for name, amount := range original.Resources.Requests {
			if i >= 0 && pod.Spec.Containers[i].Resources.Requests != nil &&
				amount.Cmp(pod.Spec.Containers[i].Resources.Requests[name]) > 0 {
				pod.Spec.Containers[i].Resources.Requests[name] = amount
			}
		}
	}
}

// checkOwner finds what keeps a controller from replacing a pod on another node.
func (c *check) checkOwner(s *subject, owner metav1.Object) {
	if node := templateOf(owner).NodeName; node != "" {
		s.successor = nil
		edited := metav1.GetControllerOfNoCopy(s)
		if parent := metav1.GetControllerOfNoCopy(owner); parent != nil && parent.Kind == "Deployment" {
			edited = parent
		}
		remedy := fix{
			"Remove spec.template.spec.nodeName, or replace it with a nodeSelector",
			fmt.Sprintf("kubectl edit %s %s -n %s", strings.ToLower(edited.Kind), edited.Name, s.Namespace),
		}
		if edited.Kind == "Job" { // A Job's template cannot be changed.
			remedy = waitForJob(owner)
		}
		s.add(Stranded, fmt.Sprintf("the template of %s %q has nodeName %s, so the pod's replacement bypasses the scheduler "+
			"and goes to that node", edited.Kind, edited.Name, node), remedy)
	}
}

func waitForJob(job metav1.Object) fix {
	return fix{
		"Let the Job finish before the drain",
		fmt.Sprintf("kubectl wait job/%s -n %s --for=condition=Complete --timeout=1h", job.GetName(), job.GetNamespace()),
	}
}

// checkJobs finds the Jobs that would give up, because each eviction counts as a failure.
func (c *check) checkJobs() {
	evictions := map[*batchv1.Job][]*subject{}
	for _, s := range c.subjects {
		if job, isJob := c.owners.of(s.Pod).(*batchv1.Job); isJob && s.successor != nil {
			evictions[job] = append(evictions[job], s)
		}
	}
	const defaultBackoffLimit = 6
	for job, pods := range evictions {
		limit := ptr.Deref(job.Spec.BackoffLimit, defaultBackoffLimit)
		for _, s := range pods {
			switch {
			case ignoresEvictions(job):
			case job.Spec.PodFailurePolicy != nil || job.Spec.BackoffLimitPerIndex != nil:
				s.add(Uncertain, fmt.Sprintf("Job %q has its own rules for failed pods, and may count the eviction as a "+
					"failure and not retry", job.Name), waitForJob(job))
			case job.Status.Failed+int32(len(pods)) > limit:
				s.add(Stranded, fmt.Sprintf("an eviction counts as a failure, so Job %q would exceed its backoffLimit of %d "+
					"and would not recreate the pod", job.Name, limit), waitForJob(job))
			}
		}
	}
}

// ignoresEvictions reports whether the first rule of a Job's failure policy ignores them. An earlier rule on exit codes
// could match first.
func ignoresEvictions(job *batchv1.Job) bool {
	policy := job.Spec.PodFailurePolicy
	return policy != nil && len(policy.Rules) > 0 && policy.Rules[0].Action == batchv1.PodFailurePolicyActionIgnore &&
		slices.ContainsFunc(policy.Rules[0].OnPodConditions, func(c batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
			return c.Type == corev1.DisruptionTarget && c.Status != corev1.ConditionFalse
		})
}

// checkOrder finds the replicas that an OrderedReady StatefulSet would not recreate, because an earlier replica is not
// Ready or would not come back.
func (c *check) checkOrder() {
	evictions := map[*appsv1.StatefulSet]map[int32]*subject{}
	for _, s := range c.subjects {
		set, isSet := c.owners.of(s.Pod).(*appsv1.StatefulSet)
		if !isSet || s.fate != evicted || set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
			continue
		}
		if evictions[set] == nil {
			evictions[set] = map[int32]*subject{}
		}
		evictions[set][ordinalOf(s.Pod)] = s
	}
	for set, replicas := range evictions {
		var obstacle Problem
		for ordinal := volume.FirstOrdinal(set); len(replicas) > 0; ordinal++ {
			s := replicas[ordinal]
			delete(replicas, ordinal)
			own := c.obstacleOf(set, ordinal, s)
			if s != nil && obstacle.Verdict != "" && worse(s.verdict(), obstacle.Verdict) != s.verdict() {
				s.problems = append(s.problems, obstacle)
			}
			if obstacle.Verdict == "" || own.Verdict == Stranded && obstacle.Verdict != Stranded {
				obstacle = own
			}
		}
	}
}

// obstacleOf returns the problem that one replica causes for the later replicas. s is nil unless it is evicted.
func (c *check) obstacleOf(set *appsv1.StatefulSet, ordinal int32, s *subject) Problem {
	name := fmt.Sprintf("%s-%d", set.Name, ordinal)
	pod := c.pods[types.NamespacedName{Namespace: set.Namespace, Name: name}]
	waits := fmt.Sprintf("StatefulSet %q creates its pods in order, so it recreates this pod only once pod %q is Ready",
		set.Name, name)
	switch {
	case s != nil && s.verdict() != Safe:
		// If this pod is evicted before the earlier pod, it may be recreated in time.
		return Problem{Verdict: Uncertain, Cause: waits, Fix: fmt.Sprintf("Fix the problem of pod %q first", name)}
	case pod != nil && isHealthy(pod):
		return Problem{}
	}
	problem := Problem{
		Verdict: Stranded, Cause: waits + ", which it is not now", Fix: "Get that pod Ready first. To see why it is not, run",
		Command: fmt.Sprintf("moorage explain sts/%s -n %s", set.Name, set.Namespace),
	}
	if s != nil { // The earlier pod is recreated too, and may do better on its new node.
		problem.Verdict = Uncertain
	}
	return problem
}
