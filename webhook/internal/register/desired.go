// Package register maintains Moorage's two webhook configurations, and checks that the API server calls the webhook.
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
	"moorage.dev/moorage/internal/growth"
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
	// labelOptOut, with the value skip, exempts a namespace or a single object from the webhook.
	labelOptOut = volume.Prefix + "admission"
	// labelProbe is on the ConfigMap whose dry run shows that the webhook is called.
	labelProbe = volume.Prefix + "probe"

	timeoutSeconds = 2
)

// podSources are the fields of a pod's volume for which volume.Persistent can return true.
var podSources = []string{
	"persistentVolumeClaim", "ephemeral", "awsElasticBlockStore", "cinder",
	"azureDisk", "azureFile", "fc", "flexVolume", "gcePersistentDisk", "iscsi", "portworxVolume", "vsphereVolume",
}

// hook is an entry of either configuration. A validating entry has the same fields, except for ReinvocationPolicy.
type hook = admissionv1.MutatingWebhook

// desiredHooks returns a configuration's entries, with no caBundle. Every default is set explicitly, so that the API
// server stores the entries unchanged. An entry matches updates only under match conditions that few updates meet.
func desiredHooks(settings *config.Run, phase Phase, secret token) []hook {
	pods := newHook(settings, phase, "pods", "", admissionv1.NamespacedScope)
	pods.MatchConditions = []admissionv1.MatchCondition{{
		Name: "has-claims-or-disks",
		Expression: "has(object.spec.volumes) && object.spec.volumes.exists(v, has(v." +
			strings.Join(podSources, ") || has(v.") + "))",
	}, {
		Name: "not-a-mirror-pod",
		Expression: "!has(object.metadata.annotations) || !('" + corev1.MirrorPodAnnotationKey +
			"' in object.metadata.annotations)",
	}}

	probe := newHook(settings, phase, "configmaps", "", admissionv1.NamespacedScope)
	probe.Name = "probe." + string(phase) + ".moorage.dev"
	probe.NamespaceSelector = &metav1.LabelSelector{
		MatchLabels: map[string]string{corev1.LabelMetadataName: settings.Namespace},
	}
	probe.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{labelProbe: "true"}}

	hooks := []hook{pods, newHook(settings, phase, "persistentvolumeclaims", "", admissionv1.NamespacedScope), probe}
	volumes := newHook(settings, phase, "persistentvolumes", "", admissionv1.ClusterScope)
	if phase == Validate {
		classes := newHook(settings, phase, "storageclasses", "storage.k8s.io", admissionv1.ClusterScope)
		hooks = append(hooks, classes, volumes)
		hooks = append(hooks, newAnnotationHooks(settings)...)
	} else {
		volumes.MatchConditions = []admissionv1.MatchCondition{hasClaimUID}
		hooks = append(hooks, volumes, newStaleUpdateHook(settings))
	}
	for i := range hooks {
		hooks[i].ClientConfig = newClientConfig(settings, phase, secret)
	}
	return hooks
}

var hasClaimUID = admissionv1.MatchCondition{
	Name: "has-claim-uid", Expression: "has(object.spec.claimRef) && has(object.spec.claimRef.uid)",
}

// newStaleUpdateHook returns the entry that matches an exported manifest being applied over an existing PV. The usual
// writes of a binder or a provisioner do not match, so they never wait for Moorage.
func newStaleUpdateHook(settings *config.Run) hook {
	const (
		uid         = "object.spec.?claimRef.?uid.orValue('')"
		oldUID      = "oldObject.spec.?claimRef.?uid.orValue('')"
		exportedUID = "oldObject.metadata.?annotations[?'" + volume.AnnExportedUID + "'].orValue('')"
		sameName    = "object.spec.?claimRef.?name.orValue('') == oldObject.spec.?claimRef.?name.orValue('')"
	)
	h := newHook(settings, Mutate, "persistentvolumes", "", admissionv1.ClusterScope)
	h.Name, h.Rules[0].Operations = "claimrefs.mutate.moorage.dev", []admissionv1.OperationType{admissionv1.Update}
	h.MatchConditions = []admissionv1.MatchCondition{
		hasClaimUID,
		{Name: "changes-claim-uid", Expression: uid + " != " + oldUID},
		{Name: "may-be-an-export", Expression: exportedUID + " != '' || " + oldUID + " != '' && " + sameName},
	}
	return h
}

// newAnnotationHooks returns the entries that let the webhook warn about a malformed annotation. They match only a
// write that sets or changes the annotation, so no controller waits for Moorage.
func newAnnotationHooks(settings *config.Run) []hook {
	newEntry := func(resource, group string, scope admissionv1.ScopeType, annotations ...string) hook {
		var tests []string
		for _, name := range annotations {
			value := ".metadata.?annotations[?'" + name + "']"
			tests = append(tests,
				"object"+value+".hasValue() && (oldObject == null || object"+value+" != oldObject"+value+")")
		}
		h := newHook(settings, Validate, resource, group, scope)
		h.Name, h.Rules[0].Operations = "annotations."+h.Name, []admissionv1.OperationType{admissionv1.Update}
		h.MatchConditions = []admissionv1.MatchCondition{{Name: "sets-annotation", Expression: strings.Join(tests, " || ")}}
		return h
	}
	sets := newEntry("statefulsets", "apps", admissionv1.NamespacedScope, growth.AnnSize)
	sets.Rules[0].Operations = []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
	return []hook{
		newEntry("persistentvolumeclaims", "", admissionv1.NamespacedScope, volume.AnnGrowLimit, volume.AnnGrowAt),
		newEntry("storageclasses", "storage.k8s.io", admissionv1.ClusterScope, volume.AnnGrowLimit, volume.AnnGrowAt),
		sets,
	}
}

func newHook(settings *config.Run, phase Phase, resource, group string, scope admissionv1.ScopeType) hook {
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

// newClientConfig returns the webhook's address. The path ends in the phase, because replicas of every release route a
// request by the last element of its path.
func newClientConfig(settings *config.Run, phase Phase, secret token) admissionv1.WebhookClientConfig {
	path := "/" + string(secret) + "/" + string(phase)
	if settings.Webhook.URL != "" {
		return admissionv1.WebhookClientConfig{URL: new(settings.Webhook.URL + path)}
	}
	return admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{
		Namespace: settings.Namespace, Name: settings.Webhook.Service, Path: &path, Port: new(settings.Webhook.ServicePort),
	}}
}

// fingerprint returns a hash of the entries that ignores their caBundle.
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
