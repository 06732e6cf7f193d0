package rebind

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

// vacate takes the pods off every claim that must go. Each then stays Terminating: no scheduler starts a pod on it, and
// no controller can create an empty one under its name.
func (m *mover) vacate() step {
	for _, id := range m.record.Leaving {
		if claim := m.exactly(id); claim != nil && !m.stays(claim) {
			if s := m.vacateClaim(claim); s.due() {
				return s
			}
		}
	}
	return step{}
}

// stays reports whether a claim already is what the move is to end with, as when one is undone before its claim was
// deleted.
func (m *mover) stays(claim *corev1.PersistentVolumeClaim) bool {
	return m.record.Kind == moving.Undo && claim.DeletionTimestamp == nil && keyOf(claim) == m.record.To.Claim.Key() &&
		claim.Spec.VolumeName == m.pv.Name
}

func (m *mover) vacateClaim(claim *corev1.PersistentVolumeClaim) step {
	if pv := m.volume(claim.Spec.VolumeName); volume.Paired(claim, pv) {
		if s := m.keep(claim, pv); s.due() {
			return s
		}
	}
	switch {
	case claim.DeletionTimestamp != nil:
	case !controllerutil.ContainsFinalizer(claim, moving.Finalizer):
		return patch(m.cluster, claim, fmt.Sprintf("putting a finalizer on claim %q", keyOf(claim)),
			func(claim *corev1.PersistentVolumeClaim) {
				controllerutil.AddFinalizer(claim, moving.Finalizer)
			})
	default:
		if err := m.checkPods(claim); err != nil { // Hours may have passed, and the deletion cannot be taken back.
			return step{refusal: err}
		}
		return m.remove(claim, fmt.Sprintf("deleting claim %q, whose name stays taken", keyOf(claim)))
	}
	pods := slices.DeleteFunc(m.podsOf(claim), func(pod corev1.Pod) bool { return pod.Spec.NodeName == "" })
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil {
			return m.evict(&pod)
		}
	}
	switch {
	case len(pods) > 0:
		return wait("for pod %q to stop", keyOf(&pods[0]))
	case slices.Contains(claim.Finalizers, volume.ClaimProtection):
		return wait("for Kubernetes to find claim %q unused", keyOf(claim))
	default:
		return step{}
	}
}

// keep has a leaving claim's volume outlive it.
func (m *mover) keep(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) step {
	return patch(m.cluster, pv, fmt.Sprintf("setting volume %q to Retain", pv.Name), func(pv *corev1.PersistentVolume) {
		if left, _ := moving.LeftOn(pv); m.record.Kind == moving.Undelete && (left == nil || left.Successor != m.pv.Name) {
			owner := moving.OwnerOf(savedclaim.Of(claim), claim.UID, pv)
			moving.Left{Owner: owner, Successor: m.pv.Name, SuccessorClaim: m.record.To.UID, LastClaim: claim.UID}.Write(pv)
		}
		retain(pv)
	})
}

func (m *mover) evict(pod *corev1.Pod) step {
	if !m.Evict {
		return refuse("pod %q uses the claim: stop it, or pass --evict", keyOf(pod))
	}
	return step{
		say: fmt.Sprintf("evicting pod %q, as soon as its disruption budget allows", keyOf(pod)),
		do:  func() error { return m.sendEviction(pod, nil) },
	}
}

// sendEviction deletes a finished pod whatever its budget says.
func (m *mover) sendEviction(pod *corev1.Pod, dryRun []string) error {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}, DryRun: dryRun}
	return m.client.SubResource("eviction").Create(m.ctx, pod, &policyv1.Eviction{DeleteOptions: options})
}

// waitDetached comes before a PV leaves a claim that pods have used. Only then has every write reached the disk.
func (m *mover) waitDetached(pv *corev1.PersistentVolume) step {
	var attachments storagev1.VolumeAttachmentList
	m.list(&attachments)
	for _, va := range attachments.Items {
		if ptr.Deref(va.Spec.Source.PersistentVolumeName, "") == pv.Name {
			return wait("for volume %q to be detached from node %q", pv.Name, va.Spec.NodeName)
		}
	}
	return step{}
}

// displace adds a claim to those that must go.
func (m *mover) displace(claim *corev1.PersistentVolumeClaim) step {
	if err := m.checkPods(claim); err != nil {
		return step{refusal: err}
	}
	s := m.amend(fmt.Sprintf("claim %q must go too, and its volume is kept", keyOf(claim)), func(r *moving.Record) {
		r.Leaving = append(r.Leaving, moving.IDOf(claim))
	})
	write := s.do
	s.do = func() error {
		m.replaced++
		return write()
	}
	return s
}

func (m *mover) leaving(claim *corev1.PersistentVolumeClaim) bool {
	return slices.Contains(m.record.Leaving, moving.IDOf(claim))
}
