package sim_test

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
)

// storage is what holds data: a disk, or a share.
type storage struct {
	name string
	// disk is nil for a share.
	disk *disk
	// data names the claim whose pod wrote to it, or is "".
	data types.UID
	// keptUntil is until when a deleted claim's owner has been promised its data.
	keptUntil time.Time
	// exported says that its claim is about to be applied again.
	exported bool

	// Only workload histories follow these.
	contents
	custody
}

func (w *world) storageOf(pv *corev1.PersistentVolume) *storage {
	if pv.Spec.CSI != nil {
		return w.storages[pv.Spec.CSI.VolumeHandle]
	}
	return w.storages[pv.Spec.NFS.Path]
}

// stage is how far a kubelet has got with a pod. Each step is a turn of its own, so Moorage can act between any two.
type stage int

const (
	resolved stage = iota
	declared
	verified
	mounted
	running
	stopped
)

// kubeletPod is one volume of a pod, as its kubelet knows it.
type kubeletPod struct {
	pod     *corev1.Pod
	claim   types.UID
	storage *storage
	stage   stage
	// ends is when its container ends by itself, if it does.
	ends time.Time
	// shutsDown is when an application that was told to stop has made its last write.
	shutsDown time.Time
}

func (t *kubeletPod) hasMounted() bool { return t.stage >= mounted }

// act takes one step of the kubelet's.
func (m *machine) act() bool {
	if !m.heard() {
		return false
	}
	if !m.registered {
		m.register()
		return true
	}
	node := one[*corev1.Node](m.w, "", m.name)
	return m.admit() || slices.ContainsFunc(m.tenants, func(t *kubeletPod) bool { return m.advance(t, node) }) ||
		node != nil && m.report(node)
}

func (m *machine) admit() bool {
	w := m.w
	for _, pod := range w.pods() {
		switch {
		case pod.Spec.NodeName != m.name ||
			slices.ContainsFunc(m.tenants, func(t *kubeletPod) bool { return t.pod.UID == pod.UID }):
			continue
		case deleting(pod) && ended(pod):
			w.forceRemove("kubelet "+m.name, pod)
		case ended(pod):
			continue
		case deleting(pod), overdue(pod), isOwn(pod) && pod.Status.Phase == corev1.PodRunning:
			// The last ran before a reboot.
			m.setPhase(pod, corev1.PodFailed)
		case len(w.volumesOf(pod)) < len(pod.Spec.Volumes) || slices.ContainsFunc(w.claimsOf(pod), goneOrDeleting):
			continue
		default:
			for _, pv := range w.volumesOf(pod) {
				m.tenants = append(m.tenants, &kubeletPod{pod: pod, claim: ownerOf(pv), storage: w.storageOf(pv)})
			}
		}
		return true
	}
	return false
}

func overdue(pod *corev1.Pod) bool {
	return pod.Spec.ActiveDeadlineSeconds != nil && *pod.Spec.ActiveDeadlineSeconds == 1
}

// current returns a tenant's pod as the API server has it, or nil.
func (w *world) current(t *kubeletPod) *corev1.Pod {
	if pod := one[*corev1.Pod](w, t.pod.Namespace, t.pod.Name); pod != nil && pod.UID == t.pod.UID {
		return pod
	}
	return nil
}

func (m *machine) advance(t *kubeletPod, node *corev1.Node) bool {
	w, d, pod := m.w, t.storage.disk, m.w.current(t)
	switch {
	case t.stage == stopped, t.stage < running && (pod == nil || deleting(pod) || ended(pod) || overdue(pod)):
		w.note("kubelet %s: is done with the volume of pod %s", m.name, t.pod.Name)
		m.tenants = slices.DeleteFunc(m.tenants, func(other *kubeletPod) bool { return other == t })
	case t.stage == running:
		return m.stop(t, pod)
	case t.stage == mounted:
		if slices.ContainsFunc(m.volumesBeside(t), func(other *kubeletPod) bool { return other.stage < mounted }) {
			return false
		}
		m.run(t, pod)
	case d == nil:
		t.stage = mounted
	case t.stage == resolved && node != nil && slices.Contains(node.Status.VolumesInUse, w.uniqueName(d)):
		t.stage = declared
	case t.stage == declared && w.lists(node, d):
		t.stage = verified
	case t.stage == verified && m.mayMount(d):
		w.note("kubelet %s: mounts %s for pod %s", m.name, d.id, pod.Name)
		t.stage = mounted
	default:
		return false
	}
	return true
}

// volumesBeside returns all volumes of a tenant's pod.
func (m *machine) volumesBeside(t *kubeletPod) []*kubeletPod {
	return filter(m.tenants, func(other *kubeletPod) bool { return other.pod.UID == t.pod.UID })
}

func (m *machine) mayMount(d *disk) bool {
	va, held := m.w.attachmentOf(d, m.name), d.holder()
	return va != nil && va.Status.Attached && !deleting(va) && held.Instance == m.id && held.State == cloud.Attached
}

func (m *machine) run(t *kubeletPod, pod *corev1.Pod) {
	w := m.w
	t.stage, w.onShare[pod.UID] = running, t.storage.disk == nil
	if isOwn(pod) {
		takes := 10 * w.lag()
		t.ends = time.Now().Add(takes)
		w.after(takes, w.wakeActors)
		w.judgeScrub(t)
	} else {
		volumes := m.volumesBeside(t)
		for _, v := range volumes {
			w.judgeStart(v)
			v.stage, v.storage.data = running, v.claim
		}
		if w.workload != nil {
			w.workload.startApplication(volumes)
		}
	}
	m.setPhase(pod, corev1.PodRunning)
}

func (m *machine) stop(t *kubeletPod, pod *corev1.Pod) bool {
	w, phase := m.w, corev1.PodFailed
	switch {
	case pod == nil || deleting(pod) || ended(pod) || overdue(pod):
	case t.ends.IsZero() || time.Now().Before(t.ends):
		return false
	case !isOwn(pod):
		phase = corev1.PodSucceeded
	case !w.fault("scrub fails", 0.2):
		w.judgeScrub(t)
		w.counts[didScrub]++
		t.storage.data, phase = "", corev1.PodSucceeded
	}
	if w.workload != nil && !w.workload.stopApplication(m.volumesBeside(t)) {
		return false
	}
	for _, v := range m.volumesBeside(t) {
		v.stage = stopped
	}
	if pod != nil && !ended(pod) {
		m.setPhase(pod, phase)
	}
	return true
}

func (m *machine) setPhase(pod *corev1.Pod, phase corev1.PodPhase) {
	container := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}
	if phase == corev1.PodRunning {
		container = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	}
	edit(m.w, "kubelet "+m.name, pod, func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.ContainerStatuses = phase, []corev1.ContainerStatus{{Name: "main", State: container}}
	})
}

// report writes the node's status, if that is not what the kubelet knows.
func (m *machine) report(node *corev1.Node) bool {
	var inUse []corev1.UniqueVolumeName
	for _, t := range m.tenants {
		if d := t.storage.disk; d != nil {
			inUse = append(inUse, m.w.uniqueName(d))
		}
	}
	slices.Sort(inUse)
	inUse = slices.Compact(inUse)
	if ready(node) && slices.Equal(inUse, node.Status.VolumesInUse) {
		return false
	}
	edit(m.w, "kubelet "+m.name, node, func(node *corev1.Node) {
		node.Status.VolumesInUse, node.Status.Conditions[0].Status = inUse, corev1.ConditionTrue
	})
	return true
}
