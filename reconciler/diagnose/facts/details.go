package facts

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/placement"
)

// maxDetailReads limits the requests for details in one diagnosis, so that a status of many stuck pods stays quick.
const maxDetailReads = 300

// Details reads what the Cluster trims or lacks. That sharpens the text of a finding, and never changes its state or
// its reason. A nil Details knows nothing: a bundle must not hold pods' containers, and the leader only counts.
type Details struct {
	ctx    context.Context
	client client.Reader
	reads  int
	// nodes and sidecars have nil for what could not be read.
	nodes    map[string]*wholeNode
	sidecars map[Sidecar]*SidecarContainer
}

type wholeNode struct {
	*corev1.Node
	pods []*corev1.Pod
}

// NewDetails returns Details that read under ctx.
func NewDetails(ctx context.Context, c client.Reader) *Details {
	return &Details{ctx: ctx, client: c, nodes: map[string]*wholeNode{}, sidecars: map[Sidecar]*SidecarContainer{}}
}

func (d *Details) mayRead() bool {
	d.reads++
	return d.reads <= maxDetailReads
}

func (d *Details) get(key client.ObjectKey, into client.Object) bool {
	return d.mayRead() && d.client.Get(d.ctx, key, into) == nil
}

func (d *Details) list(into client.ObjectList, options ...client.ListOption) bool {
	return d.mayRead() && d.client.List(d.ctx, into, options...) == nil
}

func (d *Details) listPods(options ...client.ListOption) (pods []*corev1.Pod, known bool) {
	var list corev1.PodList
	if !d.list(&list, options...) {
		return nil, false
	}
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}
	return pods, true
}

// Pod returns the whole pod, or nil.
func (d *Details) Pod(trimmed *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{}
	if d == nil || !d.get(client.ObjectKeyFromObject(trimmed), pod) || pod.UID != trimmed.UID {
		return nil
	}
	return pod
}

// Node returns the whole Node and its pods of all namespaces, or nil.
func (d *Details) Node(name string) (*corev1.Node, []*corev1.Pod) {
	if d == nil {
		return nil, nil
	}
	if _, tried := d.nodes[name]; !tried {
		d.nodes[name] = nil
		node := &corev1.Node{}
		if pods, known := d.listPods(client.MatchingFields{"spec.nodeName": name}); known &&
			d.get(client.ObjectKey{Name: name}, node) {
			d.nodes[name] = &wholeNode{node, pods}
		}
	}
	if whole := d.nodes[name]; whole != nil {
		return whole.Node, whole.pods
	}
	return nil, nil
}

// PodsSelectedBy returns the pods that a whole pod's affinity, anti-affinity and topology spread refer to. It may
// return more.
func (d *Details) PodsSelectedBy(pod *corev1.Pod) (selected []*corev1.Pod, known bool) {
	for _, term := range placement.PodSelectors(pod) {
		selector, err := metav1.LabelSelectorAsSelector(term.Selector)
		if err != nil || term.Selector == nil {
			continue // It selects nothing.
		}
		pods, known := d.listPods(client.InNamespace(term.Namespace), client.MatchingLabelsSelector{Selector: selector})
		if !known {
			return nil, false
		}
		selected = append(selected, pods...)
	}
	return selected, true
}

// PodsOn returns a namespace's pods on a node, or none if they are not known.
func (d *Details) PodsOn(namespace, node string) []*corev1.Pod {
	if d == nil {
		return nil
	}
	pods, _ := d.listPods(client.InNamespace(namespace), client.MatchingFields{"spec.nodeName": node})
	return pods
}

// LacksCapacityReports reports whether a class is known to have no CSIStorageCapacity.
func (d *Details) LacksCapacityReports(class string) bool {
	var list storagev1.CSIStorageCapacityList
	return d != nil && d.list(&list) && !slices.ContainsFunc(list.Items,
		func(capacity storagev1.CSIStorageCapacity) bool { return capacity.StorageClassName == class })
}

// BudgetAgainstStoppingAll returns a PodDisruptionBudget that does not let a pod and its peers stop together, or "".
func (d *Details) BudgetAgainstStoppingAll(trimmed *corev1.Pod) string {
	var budgets policyv1.PodDisruptionBudgetList
	pod := d.Pod(trimmed)
	if pod == nil || !d.list(&budgets, client.InNamespace(pod.Namespace)) {
		return ""
	}
	for _, budget := range budgets.Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err == nil && selector.Matches(labels.Set(pod.Labels)) &&
			budget.Status.DisruptionsAllowed < budget.Status.CurrentHealthy {
			return budget.Name
		}
	}
	return ""
}

// Claim returns the whole claim with its managedFields, or else the trimmed one.
func (d *Details) Claim(trimmed *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{}
	if d == nil || !d.get(client.ObjectKeyFromObject(trimmed), claim) || claim.UID != trimmed.UID {
		return trimmed
	}
	return claim
}

// ClaimsIn returns a namespace's claims, or none if they are not known.
func (d *Details) ClaimsIn(namespace string) (claims []*corev1.PersistentVolumeClaim) {
	var list corev1.PersistentVolumeClaimList
	if d == nil || !d.list(&list, client.InNamespace(namespace)) {
		return nil
	}
	for i := range list.Items {
		claims = append(claims, &list.Items[i])
	}
	return claims
}

// Allowance returns what limits the size of a namespace's claims. It limits nothing if it could not be read.
func (d *Details) Allowance(namespace string) growth.Allowance {
	if d == nil || !d.mayRead() {
		return growth.Allowance{}
	}
	allowance, _ := growth.ReadAllowance(d.ctx, d.client, namespace) // moorage resize checks it again.
	return allowance
}

// Sidecar identifies one of a driver's stock sidecars.
type Sidecar struct {
	// Program is the name of its image, such as csi-attacher.
	Program string
	Lease   string
}

// SidecarContainer is where a sidecar runs.
type SidecarContainer struct{ Namespace, Pod, Container string }

// Find returns the container that last held a sidecar's Lease, or nil. A sidecar names itself by its pod's hostname.
func (d *Details) Find(sidecar Sidecar) *SidecarContainer {
	if d == nil {
		return nil
	}
	if _, tried := d.sidecars[sidecar]; !tried && d.mayRead() {
		d.sidecars[sidecar] = d.findHolder(sidecar)
	}
	return d.sidecars[sidecar]
}

func (d *Details) findHolder(sidecar Sidecar) *SidecarContainer {
	leases, _ := lease.ListNamed(d.ctx, d.client, sidecar.Lease) // The advice then says how to find the pod.
	for _, held := range leases {
		pod := &corev1.Pod{}
		if held.Spec.HolderIdentity == nil || *held.Spec.HolderIdentity == "" ||
			!d.get(client.ObjectKey{Namespace: held.Namespace, Name: *held.Spec.HolderIdentity}, pod) {
			continue
		}
		runsIt := func(c corev1.Container) bool { return strings.Contains(c.Image, sidecar.Program) }
		if i := slices.IndexFunc(pod.Spec.Containers, runsIt); i >= 0 {
			return &SidecarContainer{Namespace: pod.Namespace, Pod: pod.Name, Container: pod.Spec.Containers[i].Name}
		}
	}
	return nil
}
