package growth

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/volume"
)

// Tool is what writes a claim's size again and again. Kubernetes refuses a smaller size than the claim has, so the tool
// fails once the claim has grown.
type Tool string

// The tools.
const (
	// NoTool is for a claim that a StatefulSet or a person has created, and that nothing applies again.
	NoTool Tool = ""
	// FluxKustomization with force deletes a claim that it cannot apply.
	FluxKustomization Tool = "Flux Kustomization"
	// FluxHelmRelease can be set to uninstall a release whose upgrade fails, which deletes its claims.
	FluxHelmRelease Tool = "Flux HelmRelease"
	Helm            Tool = "Helm release"
	ArgoCD          Tool = "Argo CD application"
	KubectlApply    Tool = "kubectl apply"
	// OtherTool is an operator, or any other field manager that is not known.
	OtherTool Tool = "field manager"
	// UnknownTool is for a claim that does not show who created it.
	UnknownTool Tool = "unknown"
)

// Owner is who decides the size of a claim.
type Owner struct {
	Tool Tool
	// Name is the name of the release, the application or the field manager, if the claim shows it.
	Name string
	// Excluded says that Flux has been told not to apply the claim again.
	Excluded bool
}

// String completes "the size is set by".
func (o Owner) String() string {
	switch {
	case o.Tool == UnknownTool:
		return "a manifest, possibly (the claim does not show who created it)"
	case o.Tool == KubectlApply:
		return "a manifest that was applied with kubectl"
	case o.Name == "":
		return "its " + string(o.Tool)
	default:
		return fmt.Sprintf("%s %.100q", o.Tool, o.Name)
	}
}

// MayDelete reports whether the tool may delete a claim that is larger than its manifest says.
func (o Owner) MayDelete() bool {
	return o.Tool == FluxHelmRelease || o.Tool == FluxKustomization && !o.Excluded
}

// Permits reports whether the duty grow may raise the request. A tool's claim grows only if the claim itself asks.
func (o Owner) Permits(policy Policy) bool {
	return !o.MayDelete() && (o.Tool == NoTool || policy.OwnLimit)
}

const (
	fluxGroup   = "kustomize.toolkit.fluxcd.io/"
	fluxManager = "kustomize-controller"
	// FluxExclusion is the annotation that tells Flux to leave a claim alone. It also works if it is only on the live
	// claim.
	FluxExclusion = fluxGroup + "reconcile=disabled"
	// KeepFluxExclusion goes with any advice to set FluxExclusion.
	KeepFluxExclusion = "Before you let Flux apply the claim again, put the claim's size in git, " +
		"or Flux can delete the claim and its data"
)

// ControllerManager is the field manager of a claim that a StatefulSet has created.
const ControllerManager = "kube-controller-manager"

var (
	// controllerManagers has k3s and Rancher's hyperkube too, which embed kube-controller-manager.
	controllerManagers = []string{ControllerManager, "k3s", "hyperkube"}
	// oneTimeManagers write a claim once, and keep no manifest.
	oneTimeManagers = slices.Concat(controllerManagers,
		[]string{"kubectl-create", "kubectl-edit", "kubectl-patch", "kubectl-replace"})
)

// accessModesField cannot be changed, so its manager is whoever created the claim.
const accessModesField = `"f:accessModes"`

// IsFromController reports whether kube-controller-manager created a claim. It needs the claim's managedFields.
func IsFromController(claim *corev1.PersistentVolumeClaim) bool {
	return IsCreatedBy(claim, controllerManagers...)
}

// IsCreatedBy reports whether one of these field managers created a claim.
func IsCreatedBy(claim *corev1.PersistentVolumeClaim, managers ...string) bool {
	return slices.ContainsFunc(claim.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return slices.Contains(managers, entry.Manager) && manages(entry, accessModesField)
	})
}

// OwnerOf needs a claim as the API server has it, with its managedFields. ofReplica says that a StatefulSet's pod has
// the claim from a template.
//
// Whoever raises the request becomes its field manager, and an undelete or a move creates the claim again. So OwnerOf
// also reads the marks that tools leave, and the manager of the access modes, which nobody can change.
func OwnerOf(claim *corev1.PersistentVolumeClaim, ofReplica bool) Owner {
	return findOwner(&claim.ObjectMeta, accessModesField, ofReplica)
}

// OwnerOfSet returns the tool that applies a StatefulSet's claim templates.
func OwnerOfSet(set *appsv1.StatefulSet) Owner {
	return findOwner(&set.ObjectMeta, `"f:volumeClaimTemplates"`, false)
}

func findOwner(object *metav1.ObjectMeta, immutableField string, ofReplica bool) Owner {
	var (
		tools   []string
		oneTime bool
	)
	for _, entry := range object.ManagedFields {
		created := manages(entry, immutableField)
		switch {
		case !created && !manages(entry, `"f:requests"`), entry.Manager == volume.FieldManager:
		case slices.Contains(oneTimeManagers, entry.Manager) && entry.Operation == metav1.ManagedFieldsOperationUpdate:
			oneTime = oneTime || created
		default:
			tools = append(tools, entry.Manager)
		}
	}
	has := func(prefix string) bool {
		return slices.ContainsFunc(tools, func(manager string) bool { return strings.HasPrefix(manager, prefix) })
	}
	labels, annotations := object.Labels, object.Annotations
	application, _, _ := strings.Cut(annotations["argocd.argoproj.io/tracking-id"], ":")
	switch {
	case has("helm-controller") || labels["helm.toolkit.fluxcd.io/name"] != "":
		return Owner{Tool: FluxHelmRelease, Name: labels["helm.toolkit.fluxcd.io/name"]}
	case has(fluxManager) || labels[fluxGroup+"name"] != "":
		return Owner{Tool: FluxKustomization, Name: labels[fluxGroup+"name"], Excluded: isExcludedFromFlux(object)}
	case has("argocd") || application != "":
		return Owner{Tool: ArgoCD, Name: application}
	case has("helm") || annotations["meta.helm.sh/release-name"] != "":
		return Owner{Tool: Helm, Name: annotations["meta.helm.sh/release-name"]}
	case has("kubectl") || annotations[corev1.LastAppliedConfigAnnotation] != "":
		return Owner{Tool: KubectlApply}
	case len(tools) > 0:
		return Owner{Tool: OtherTool, Name: tools[0]}
	case oneTime || ofReplica:
		return Owner{}
	default:
		return Owner{Tool: UnknownTool}
	}
}

func manages(entry metav1.ManagedFieldsEntry, field string) bool {
	return entry.Subresource == "" && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(field))
}

func isExcludedFromFlux(object *metav1.ObjectMeta) bool {
	is := func(key, value string) bool {
		return strings.EqualFold(object.Annotations[key], value) || strings.EqualFold(object.Labels[key], value)
	}
	// Flux obeys IfNotPresent only if it is in the manifest, so it counts only if Flux wrote it.
	fromManifest := slices.ContainsFunc(object.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == fluxManager && manages(entry, `"f:`+fluxGroup+`ssa"`)
	})
	return is(fluxGroup+"reconcile", "disabled") || is(fluxGroup+"ssa", "Ignore") ||
		is(fluxGroup+"ssa", "IfNotPresent") && fromManifest
}

// IsOfReplica reports whether one of a claim's pods belongs to a StatefulSet, and has the claim from a template.
func IsOfReplica(claim *corev1.PersistentVolumeClaim, pods []*corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(pod)
		return owner != nil && owner.Kind == "StatefulSet" && strings.HasSuffix(claim.Name, "-"+pod.Name)
	})
}
