// Package register keeps Moorage's two webhook configurations, and finds out whether the API server follows them.
package register

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
)

// Name is the name of both configurations.
const Name = config.WebhookConfiguration

// Phase is one of the two rounds of admission. It is also the last element of the URL's path.
type Phase string

// The phases.
const (
	Mutate   Phase = "mutate"
	Validate Phase = "validate"
)

var phases = []Phase{Mutate, Validate}

const (
	// labelOptOut, with the value skip, keeps a namespace or one object from the webhook.
	labelOptOut = volume.Prefix + "admission"
	// labelProbe is on the ConfigMap whose dry run shows that the webhook is called.
	labelProbe = volume.Prefix + "probe"

	timeoutSeconds = 2
)

// podSources are the fields of a pod's volume for which volume.Persistent can hold.
var podSources = []string{
	"persistentVolumeClaim", "ephemeral", "awsElasticBlockStore", "cinder",
	"azureDisk", "azureFile", "fc", "flexVolume", "gcePersistentDisk", "iscsi", "portworxVolume", "vsphereVolume",
}

// hook is an entry of either configuration: a validating one has the same fields, less ReinvocationPolicy.
type hook = admissionv1.MutatingWebhook

// desired returns a configuration's entries, with no caBundle. Every default is spelled out, so that they come back
// from the API server as they went. Apart from staleUpdates, only creation is asked about.
func desired(settings *config.Run, phase Phase, secret token) []hook {
	pods := entry(settings, phase, "pods", "", admissionv1.NamespacedScope)
	pods.MatchConditions = []admissionv1.MatchCondition{{
		Name: "has-claims-or-disks",
		Expression: "has(object.spec.volumes) && object.spec.volumes.exists(v, has(v." +
			strings.Join(podSources, ") || has(v.") + "))",
	}, {
		Name: "not-a-mirror-pod",
		Expression: "!has(object.metadata.annotations) || !('" + corev1.MirrorPodAnnotationKey +
			"' in object.metadata.annotations)",
	}}

	probe := entry(settings, phase, "configmaps", "", admissionv1.NamespacedScope)
	probe.Name = "probe." + string(phase) + ".moorage.dev"
	probe.NamespaceSelector = &metav1.LabelSelector{
		MatchLabels: map[string]string{corev1.LabelMetadataName: settings.Namespace},
	}
	probe.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{labelProbe: "true"}}

	hooks := []hook{pods, entry(settings, phase, "persistentvolumeclaims", "", admissionv1.NamespacedScope), probe}
	volumes := entry(settings, phase, "persistentvolumes", "", admissionv1.ClusterScope)
	if phase == Validate {
		hooks = append(hooks, entry(settings, phase, "storageclasses", "storage.k8s.io", admissionv1.ClusterScope), volumes)
	} else {
		volumes.MatchConditions = []admissionv1.MatchCondition{hasClaimUID}
		hooks = append(hooks, volumes, staleUpdates(settings))
	}
	for i := range hooks {
		hooks[i].ClientConfig = target(settings, phase, secret)
	}
	return hooks
}

var hasClaimUID = admissionv1.MatchCondition{
	Name: "has-claim-uid", Expression: "has(object.spec.claimRef) && has(object.spec.claimRef.uid)",
}

// staleUpdates matches an export that is applied over an existing PV. The usual writes of a binder or a provisioner do
// not match, so they never wait for Moorage.
func staleUpdates(settings *config.Run) hook {
	const (
		uid         = "object.spec.?claimRef.?uid.orValue('')"
		oldUID      = "oldObject.spec.?claimRef.?uid.orValue('')"
		exportedUID = "oldObject.metadata.?annotations[?'" + volume.AnnExportedUID + "'].orValue('')"
		sameName    = "object.spec.?claimRef.?name.orValue('') == oldObject.spec.?claimRef.?name.orValue('')"
	)
	h := entry(settings, Mutate, "persistentvolumes", "", admissionv1.ClusterScope)
	h.Name, h.Rules[0].Operations = "claimrefs.mutate.moorage.dev", []admissionv1.OperationType{admissionv1.Update}
	h.MatchConditions = []admissionv1.MatchCondition{
		hasClaimUID,
		{Name: "changes-claim-uid", Expression: uid + " != " + oldUID},
		{Name: "may-be-an-export", Expression: exportedUID + " != '' || " + oldUID + " != '' && " + sameName},
	}
	return h
}

func entry(settings *config.Run, phase Phase, resource, group string, scope admissionv1.ScopeType) hook {
	exempt := append([]string{
		metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease, settings.Namespace,
	}, settings.Webhook.Exempt...)
	slices.Sort(exempt)
	optedIn := metav1.LabelSelectorRequirement{
		Key: labelOptOut, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"skip"},
	}
	h := hook{
		Name: resource + "." + string(phase) + ".moorage.dev",
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule: admissionv1.Rule{
				APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{resource}, Scope: &scope,
			},
		}},
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: slices.Compact(exempt)}, optedIn,
		}},
		ObjectSelector:          &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{optedIn}},
		FailurePolicy:           new(admissionv1.Ignore),
		MatchPolicy:             new(admissionv1.Equivalent),
		SideEffects:             new(admissionv1.SideEffectClassNone),
		TimeoutSeconds:          new(int32(timeoutSeconds)),
		AdmissionReviewVersions: []string{"v1"},
	}
	if phase == Mutate {
		// A later webhook may add a volume.
		h.ReinvocationPolicy = new(admissionv1.IfNeededReinvocationPolicy)
	}
	return h
}

// target ends in the phase, because replicas of every release go by a path's last element.
func target(settings *config.Run, phase Phase, secret token) admissionv1.WebhookClientConfig {
	path := "/" + string(secret) + "/" + string(phase)
	if settings.Webhook.URL != "" {
		return admissionv1.WebhookClientConfig{URL: new(settings.Webhook.URL + path)}
	}
	return admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{
		Namespace: settings.Namespace, Name: settings.Webhook.Service, Path: &path, Port: new(settings.Webhook.ServicePort),
	}}
}

// fingerprint tells one set of entries from another, whatever their caBundle.
func fingerprint(hooks []hook) string {
	text, _ := json.Marshal(withBundle(hooks, nil)) // Plain data always encodes.
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}

func withBundle(hooks []hook, bundle []byte) []hook {
	hooks = slices.Clone(hooks)
	for i := range hooks {
		hooks[i].ClientConfig.CABundle = bundle
	}
	return hooks
}
