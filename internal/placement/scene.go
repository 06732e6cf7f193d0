package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// Scene is a what-if copy of the cluster, in which CanRun and FindNode apply the default scheduler's rules as well as
// the volume rules. It never changes the Cluster or the objects that it was built from. It is not safe to change a
// Scene while another goroutine uses it.
type Scene struct {
	// storage is the Scene's own Cluster. The volume rules read it.
	storage *cache.Cluster
	options Options
	// nodes has the real nodes by name, and then those from AddNode.
	nodes      []*corev1.Node
	namespaces map[string]labels.Set
	pods       map[types.NamespacedName]*resident
	// residents and nominees map a node's name to the pods that are on it, and to those that wait for room on it.
	residents, nominees map[string][]*resident
	// diskZones has the zone of each attached EBS disk. If the PV names no zone, only the attachment shows it, and
	// Remove drops attachments.
	diskZones map[volume.Disk]cloud.Zone
}

// resident is a pod of the scene, with what the rules need to know about it.
type resident struct {
	*corev1.Pod
	requests     amounts
	ports        []hostPort
	antiAffinity []podTerm
	// disks are the disks that the pod had when it entered the scene. Bind does not change what is attached.
	disks []volume.Disk
}

// NewScene copies a cluster. nodes, pods and namespaces must be whole objects, because the cache trims pods and nodes.
// c gives the storage objects, and may hold the claims of only some namespaces.
func NewScene(
	c *cache.Cluster, nodes []*corev1.Node, pods []*corev1.Pod, namespaces []*corev1.Namespace, options Options,
) *Scene {
	s := &Scene{
		storage: cache.New(), options: options, nodes: sortedByName(nodes),
		namespaces: map[string]labels.Set{}, pods: map[types.NamespacedName]*resident{},
		residents: map[string][]*resident{}, nominees: map[string][]*resident{},
		diskZones: map[volume.Disk]cloud.Zone{},
	}
	storeAll(s, s.nodes)
	storeAll(s, c.Claims.List())
	storeAll(s, c.Volumes.List())
	storeAll(s, c.Classes.List())
	storeAll(s, c.CSINodes.List())
	storeAll(s, c.Drivers.List())
	storeAll(s, c.Attachments.List())
	for _, namespace := range namespaces {
		s.namespaces[namespace.Name] = namespace.Labels
	}
	for _, pod := range sortedByName(pods) {
		s.insert(pod)
	}
	for _, va := range s.storage.Attachments.List() {
		disk, node := s.storage.DiskOf(va).Canonical(), s.storage.Nodes.Get("", va.Spec.NodeName)
		if disk.Driver == cloud.EBS && va.Status.Attached && node != nil {
			s.diskZones[disk] = volume.NodeZone(node)
		}
	}
	return s
}

// Remove takes the pod of that namespace and name out of the scene, if it is there. The attachments that only this pod
// needs go with it, and the claims of its ephemeral volumes become unbound, as they would be for its replacement.
func (s *Scene) Remove(pod *corev1.Pod) {
	old := s.pods[nameOf(pod)]
	if old == nil {
		return
	}
	isOld := func(r *resident) bool { return r == old }
	node, nominated := old.Spec.NodeName, old.Status.NominatedNodeName
	delete(s.pods, nameOf(pod))
	s.residents[node] = slices.DeleteFunc(s.residents[node], isOld)
	s.nominees[nominated] = slices.DeleteFunc(s.nominees[nominated], isOld)
	// A store never takes back an object that it has forgotten, so replace the pod with one that has no volumes.
	s.store(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})

	for _, va := range s.storage.AttachmentsOn(node) {
		disk := s.storage.DiskOf(va).Canonical()
		usesDisk := func(r *resident) bool { return slices.Contains(r.disks, disk) }
		if usesDisk(old) && !slices.ContainsFunc(s.residents[node], usesDisk) {
			s.storage.Attachments.Forget(va)
		}
	}
	for _, use := range s.storage.Uses(old.Pod) {
		if use.Source.Ephemeral != nil && use.Volume != nil {
			s.unbind(use.Claim, use.Volume)
		}
	}
}

// Add puts a pod on a node. It replaces any pod of that namespace and name.
func (s *Scene) Add(pod *corev1.Pod, node string) {
	s.Remove(pod)
	placed := pod.DeepCopy()
	placed.Spec.NodeName, placed.DeletionTimestamp, placed.Status = node, nil, corev1.PodStatus{}
	s.insert(placed)
}

// Bind makes the scene's claim of that namespace and name Bound to this PV, and not Terminating. Either object may be
// new, and may have no UID.
func (s *Scene) Bind(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	claim, pv = claim.DeepCopy(), pv.DeepCopy()
	claim.UID, claim.DeletionTimestamp = uidOrName(claim), nil
	claim.Spec.VolumeName, claim.Status.Phase = pv.Name, corev1.ClaimBound
	volume.PointAt(pv, claim)
	pv.Status.Phase = corev1.VolumeBound
	s.store(claim)
	s.store(pv)
}

func (s *Scene) unbind(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	claim = claim.DeepCopy()
	claim.Spec.VolumeName, claim.Status.Phase, claim.DeletionTimestamp = "", corev1.ClaimPending, nil
	delete(claim.Annotations, storagehelpers.AnnSelectedNode)
	s.store(claim)
	s.storage.Volumes.Forget(pv)
}

func (s *Scene) insert(pod *corev1.Pod) {
	r := &resident{Pod: pod}
	s.pods[nameOf(pod)] = r
	if len(pod.Spec.Volumes) > 0 {
		s.store(pod)
	}
	for _, use := range s.storage.Uses(pod) {
		if disk := s.diskOf(use); !disk.IsZero() {
			r.disks = append(r.disks, disk)
		}
	}
	switch node, nominated := pod.Spec.NodeName, pod.Status.NominatedNodeName; {
	case volume.Ended(pod): // The scheduler does not see such a pod.
	case node != "":
		r.requests, r.ports, r.antiAffinity = requestsOf(pod, true), hostPortsOf(pod), antiAffinityTerms(pod)
		s.residents[node] = append(s.residents[node], r)
	case nominated != "":
		s.nominees[nominated] = append(s.nominees[nominated], r)
	}
}

// diskOf returns the canonical disk of a pod's volume. If the scene lacks the claim, it finds the PV by its claimRef.
func (s *Scene) diskOf(use cache.Use) volume.Disk {
	if use.Claim == nil && use.ClaimName != "" {
		return volume.DiskOf(s.boundVolume(use)).Canonical()
	}
	return use.Disk.Canonical()
}

func (s *Scene) boundVolume(use cache.Use) *corev1.PersistentVolume {
	for _, pv := range s.storage.VolumesNaming(use.Pod.Namespace, use.ClaimName) {
		if volume.WasBound(pv) && !volume.Released(pv) {
			return pv
		}
	}
	return nil
}

// store puts a copy of an object in the scene's Cluster. The copy has no resourceVersion, so it replaces any other.
func (s *Scene) store(obj cache.Object) {
	obj = obj.DeepCopyObject().(cache.Object)
	obj.SetResourceVersion("")
	if pod, isPod := obj.(*corev1.Pod); isPod {
		pod.UID = uidOrName(pod) // NewNodeInfo tells pods apart by UID.
	}
	s.storage.PutOwned(obj)
}

// storeAll stores objects in the order of their names, in which the indexes append and do not insert.
func storeAll[T cache.Object](s *Scene, objects []T) {
	for _, obj := range sortedByName(objects) {
		s.store(obj)
	}
}

func sortedByName[T cache.Object](objects []T) []T {
	return slices.SortedFunc(slices.Values(objects), cache.CompareNames)
}

func nameOf(obj cache.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func uidOrName(obj cache.Object) types.UID {
	return cmp.Or(obj.GetUID(), types.UID(nameOf(obj).String()))
}
