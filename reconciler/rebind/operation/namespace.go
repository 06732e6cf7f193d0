package operation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/rebind"
)

// namespace is what the checks know of one namespace. Its pods are whole, unlike those in the cache.
type namespace struct {
	// object is nil if the namespace does not exist.
	object      *corev1.Namespace
	pods        []*corev1.Pod
	podsByClaim map[string][]*corev1.Pod
	sets        []appsv1.StatefulSet
	deployments []appsv1.Deployment
	budgets     []policyv1.PodDisruptionBudget
	quotas      []corev1.ResourceQuota
}

func (p *planner) read(refs ...cache.Ref) {
	if p.err == nil {
		p.err = p.API.Read(p.ctx, cache.Live{}, refs...)
	}
}

func (p *planner) list(list client.ObjectList, options ...client.ListOption) {
	if p.err == nil {
		p.err = p.API.Client.List(p.ctx, list, options...)
	}
}

// listPods returns whole pods. The namespace "" stands for all.
func (p *planner) listPods(in string) (pods []*corev1.Pod) {
	const pageSize = 500
	for next := ""; ; {
		var page corev1.PodList
		p.list(&page, client.InNamespace(in), client.Limit(pageSize), client.Continue(next))
		for i := range page.Items {
			page.Items[i].ManagedFields = nil
			pods = append(pods, &page.Items[i])
		}
		if next = page.Continue; next == "" {
			return pods
		}
	}
}

// in returns a namespace, which it reads on first use. That also puts the namespace's claims into the cache.
func (p *planner) in(name string) *namespace {
	if n := p.namespaces[name]; n != nil {
		return n
	}
	p.read(cache.Ref{Kind: cache.Namespace, Name: name}, cache.Ref{Kind: cache.Claim, Namespace: name})
	var (
		sets        appsv1.StatefulSetList
		deployments appsv1.DeploymentList
		budgets     policyv1.PodDisruptionBudgetList
		quotas      corev1.ResourceQuotaList
	)
	for _, list := range []client.ObjectList{&sets, &deployments, &budgets, &quotas} {
		p.list(list, client.InNamespace(name))
	}
	n := &namespace{
		object: p.cluster.Namespaces.Get("", name), pods: p.listPods(name), podsByClaim: map[string][]*corev1.Pod{},
		sets: sets.Items, deployments: deployments.Items, budgets: budgets.Items, quotas: quotas.Items,
	}
	slices.SortFunc(n.pods, byName)
	for _, pod := range n.pods {
		for _, claim := range volume.ClaimNames(pod) {
			n.podsByClaim[claim] = append(n.podsByClaim[claim], pod)
		}
	}
	p.namespaces[name] = n
	return n
}

func (p *planner) volume(name string) *corev1.PersistentVolume {
	return p.cluster.Volumes.Get("", name)
}

func (p *planner) claim(name types.NamespacedName) *corev1.PersistentVolumeClaim {
	p.in(name.Namespace)
	return p.cluster.Claims.Get(name.Namespace, name.Name)
}

// volumeOf returns the PV that is bound to a claim, or nil. The PVs were listed before the claims, so it reads a PV
// again that does not seem to be bound yet.
func (p *planner) volumeOf(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if claim == nil || claim.Spec.VolumeName == "" {
		return nil
	}
	if !volume.Paired(claim, p.volume(claim.Spec.VolumeName)) {
		p.read(cache.Ref{Kind: cache.Volume, Name: claim.Spec.VolumeName})
	}
	if pv := p.volume(claim.Spec.VolumeName); volume.Paired(claim, pv) {
		return pv
	}
	return nil
}

func (p *planner) podsOf(claim types.NamespacedName) []*corev1.Pod {
	return p.in(claim.Namespace).podsByClaim[claim.Name]
}

// replica is the place of a claim in its StatefulSet.
type replica struct {
	set      *appsv1.StatefulSet
	template *corev1.PersistentVolumeClaim
	ordinal  int32
}

// replicaOf returns the zero value for a claim that no StatefulSet would create.
func (p *planner) replicaOf(claim types.NamespacedName) replica {
	n := p.in(claim.Namespace)
	for i := range n.sets {
		if template, ordinal := rebind.TemplateOf(&n.sets[i], claim.Name); template != nil {
			return replica{&n.sets[i], template, ordinal}
		}
	}
	return replica{}
}

func (r replica) podName() string { return fmt.Sprintf("%s-%d", r.set.Name, r.ordinal) }

// wanted reports whether the StatefulSet runs a pod for this replica.
func (r replica) wanted() bool {
	return r.set.DeletionTimestamp == nil && volume.HasOrdinal(r.set, r.ordinal)
}

func (n *namespace) pod(name string) *corev1.Pod {
	if i, found := slices.BinarySearchFunc(n.pods, name,
		func(pod *corev1.Pod, name string) int { return cmp.Compare(pod.Name, name) }); found {
		return n.pods[i]
	}
	return nil
}

func (n *namespace) set(name string) *appsv1.StatefulSet {
	if i := slices.IndexFunc(n.sets, func(set appsv1.StatefulSet) bool { return set.Name == name }); i >= 0 {
		return &n.sets[i]
	}
	return nil
}

func (n *namespace) deployment(name string) *appsv1.Deployment {
	if i := slices.IndexFunc(n.deployments, func(d appsv1.Deployment) bool { return d.Name == name }); i >= 0 {
		return &n.deployments[i]
	}
	return nil
}

// mounts reports whether a pod template names a claim.
func mounts(template *corev1.PodTemplateSpec, claim string) bool {
	return slices.ContainsFunc(template.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
	})
}

// selects reports whether the request is for a claim, which need not exist.
func (p *planner) selects(claim types.NamespacedName, claimLabels map[string]string) bool {
	switch {
	case p.Namespace != "" && claim.Namespace != p.Namespace:
		return false
	case !p.narrows() || p.named[claim.Name]:
		return true
	case p.Labels != nil:
		return p.Labels.Matches(labels.Set(claimLabels))
	}
	n := p.in(claim.Namespace)
	return slices.ContainsFunc(p.StatefulSets, func(name string) bool {
		own, set := p.replicaOf(claim).set, n.set(name)
		if set == nil { // It may have been pruned with its claims.
			return own == nil && strings.HasSuffix(strings.TrimRight(claim.Name, "0123456789"), "-"+name+"-")
		}
		return own == set || mounts(&set.Spec.Template, claim.Name)
	}) || slices.ContainsFunc(p.Deployments, func(name string) bool {
		deployment := n.deployment(name)
		return deployment != nil && mounts(&deployment.Spec.Template, claim.Name)
	})
}

// checkWorkloadsExist refuses a name that matches nothing, which is most likely a mistake.
func (p *planner) checkWorkloadsExist() error {
	for _, name := range p.Deployments {
		if p.in(p.Namespace).deployment(name) == nil {
			return fmt.Errorf("there is no deploy/%s in namespace %q. Apply it again, or name its claims", name, p.Namespace)
		}
	}
	for _, name := range p.StatefulSets {
		if p.Kind == moving.Move && p.in(p.Namespace).set(name) == nil {
			return fmt.Errorf("there is no sts/%s in namespace %q", name, p.Namespace)
		}
	}
	return nil
}
