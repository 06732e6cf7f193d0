package rebind

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// checkPods says why a claim's pods cannot be taken off it, or would not come back.
func (m *mover) checkPods(claim *corev1.PersistentVolumeClaim) error {
	for _, pod := range m.podsOf(claim) {
		if pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil {
			continue
		}
		switch owner := metav1.GetControllerOfNoCopy(&pod); {
		case volume.Ended(&pod):
		case owner == nil:
			return fmt.Errorf("pod %q has no controller, so nothing would bring it back: delete it yourself first", keyOf(&pod))
		case m.pins(pod.Namespace, owner):
			return fmt.Errorf("the template of %s %q has a nodeName, so its pods would come straight back to the claim: "+
				"use a nodeSelector", owner.Kind, owner.Name)
		}
		if err := m.checkOtherVolumes(&pod, claim); err != nil {
			return err
		}
		if !m.Evict && !m.DryRun {
			return fmt.Errorf("pod %q uses claim %q: stop it, or pass --evict", keyOf(&pod), claim.Name)
		}
		if err := m.sendEviction(&pod, []string{metav1.DryRunAll}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("pod %q cannot be evicted: %s", keyOf(&pod), strings.TrimSuffix(err.Error(), "."))
		}
		m.warn("pod %q is evicted, which needs --evict, and does not run until this has ended", keyOf(&pod))
	}
	return nil
}

// checkOtherVolumes looks for data that only lasts as long as a pod which is about to be evicted.
func (m *mover) checkOtherVolumes(pod *corev1.Pod, moved *corev1.PersistentVolumeClaim) error {
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
		m.warn("the data on the ephemeral volumes of pod %q is erased when that pod is evicted", keyOf(pod))
	}
	for _, name := range volume.ClaimNames(pod) {
		other := m.claim(types.NamespacedName{Namespace: pod.Namespace, Name: name})
		if name == moved.Name || other == nil || other.DeletionTimestamp == nil || isProtected(other) {
			continue
		}
		if pv := m.volume(other.Spec.VolumeName); volume.Paired(other, pv) && !retained(pv) {
			return fmt.Errorf("evicting pod %q would erase the data of claim %q, "+
				"which has been deleted and lasts only as long as that pod. %s\n"+
				"Then run this command again", keyOf(pod), name, volume.HowToReserve(pv.Name))
		}
	}
	return nil
}

// pins reports whether a workload's pods bypass the scheduler. Of other groups' kinds, nothing is known.
func (m *mover) pins(namespace string, owner *metav1.OwnerReference) bool {
	workload := &unstructured.Unstructured{}
	workload.SetAPIVersion(owner.APIVersion)
	workload.SetKind(owner.Kind)
	if !slices.Contains([]string{"StatefulSet", "ReplicaSet", "Job"}, owner.Kind) ||
		owner.APIVersion != "apps/v1" && owner.APIVersion != "batch/v1" ||
		!m.get(namespace, owner.Name, workload) {
		return false
	}
	node, _, _ := unstructured.NestedString(workload.Object, "spec", "template", "spec", "nodeName")
	return node != ""
}

// templateOf returns the StatefulSet that would create a claim of this name, and that claim.
func (m *mover) templateOf(claim types.NamespacedName) (*appsv1.StatefulSet, *corev1.PersistentVolumeClaim) {
	var sets appsv1.StatefulSetList
	m.list(&sets, client.InNamespace(claim.Namespace))
	for _, set := range sets.Items {
		for _, template := range set.Spec.VolumeClaimTemplates {
			if _, isReplica := volume.ReplicaOrdinal(claim.Name, template.Name, set.Name); isReplica {
				return &set, &template
			}
		}
	}
	return nil, nil
}

// checkTemplate says why a StatefulSet's own claim would pass a PV over, and get an empty disk.
func (m *mover) checkTemplate(pv *corev1.PersistentVolume) error {
	set, template := m.templateOf(m.record.To.Claim.Key())
	if set == nil {
		return nil
	}
	if mismatch := volume.ReservedMismatch(template, pv); mismatch != "" {
		return fmt.Errorf("StatefulSet %q would make its claim from template %q, and the volume %s: make the two agree first",
			keyOf(set), template.Name, mismatch)
	}
	return nil
}

func (m *mover) warnOfFinalizers(claim *corev1.PersistentVolumeClaim) {
	for _, finalizer := range claim.Finalizers {
		if !strings.Contains(finalizer, "kubernetes.io/") && !strings.HasPrefix(finalizer, volume.Prefix) {
			m.warn("this waits until the finalizer %s is removed from claim %q, which is up to the controller that added it",
				finalizer, keyOf(claim))
		}
	}
}

// checkDestination says why the claim that the move ends with could not get a PV. It adds a claim that is in the way to
// those that leave.
func (m *mover) checkDestination(pv *corev1.PersistentVolume) error {
	to := m.record.To.Claim.Key()
	if m.record.Kind == moving.Undelete && !m.settings.Does(config.Undelete) {
		m.warn(
			"Moorage does not have the duty undelete now, so the data of claim %q is not kept if that claim is deleted again. "+
				"Turn the duty on, or set the volume to Retain afterwards", to)
	}
	if namespace := m.namespace(to.Namespace); namespace != nil && namespace.DeletionTimestamp != nil {
		return fmt.Errorf("namespace %q is being deleted: wait until it is gone", to.Namespace)
	}
	for _, rival := range m.API.VolumesNaming(to.Namespace, to.Name) {
		if rival.Spec.ClaimRef.UID == "" {
			return fmt.Errorf("volume %q is reserved for claim %q, which could take that one", rival.Name, to)
		}
	}
	switch claim := m.claim(to); {
	case claim == nil && m.namespace(to.Namespace) != nil:
		if err := m.client.Create(m.ctx, m.record.To.Claim.For(pv),
			client.DryRunAll); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("claim %q could not be created: %w", to, err)
		}
	case claim == nil || m.leaving(claim):
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("claim %q is being deleted: wait until it is gone", to)
	case !m.Replace:
		return fmt.Errorf("a claim %q exists. With --replace it gets this data, and its own volume is kept", to)
	case volume.ReservedMismatch(claim, pv) != "":
		return fmt.Errorf("volume %q does not fit claim %q: the volume %s. Do not delete that claim to make room: "+
			"a StatefulSet or a GitOps tool would create it again on an empty disk. "+
			"Give the data to a claim of another name with --to", pv.Name, to, volume.ReservedMismatch(claim, pv))
	case claim.Spec.VolumeName != "":
		m.record.Leaving = append(m.record.Leaving, moving.IDOf(claim))
		m.warnOfFinalizers(claim)
		return cmp.Or(m.checkTemplate(pv), m.checkPods(claim))
	}
	if m.record.Holding != nil && m.claim(to) == nil {
		return nil // The claim that the command makes binds whatever the template says.
	}
	return m.checkTemplate(pv)
}
