package register

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/internal/volume"
)

const (
	// annFingerprint is the fingerprint of a webhook configuration's entries as a replica wrote them.
	annFingerprint = volume.Prefix + "fingerprint"
	annInjectCA    = "cert-manager.io/inject-ca-from"
	// annNoEnforcer keeps AKS from adding to the selectors, which Moorage would undo for ever.
	annNoEnforcer = "admissions.enforcer/disabled"
)

// configuration is a MutatingWebhookConfiguration or a ValidatingWebhookConfiguration. One that does not exist is
// empty.
type configuration struct {
	metav1.ObjectMeta `json:"metadata"`
	Webhooks          []hook `json:"webhooks"`
}

func (p Phase) resource() string {
	if p == Mutate {
		return "mutatingwebhookconfigurations"
	}
	return "validatingwebhookconfigurations"
}

// intact reports whether the entries are as some replica wrote them.
func (c configuration) intact() bool { return c.Annotations[annFingerprint] == fingerprint(c.Webhooks) }

// bundle is the first caBundle among the entries.
func (c configuration) bundle() []byte {
	if i := slices.IndexFunc(c.Webhooks, func(h hook) bool { return len(h.ClientConfig.CABundle) > 0 }); i >= 0 {
		return c.Webhooks[i].ClientConfig.CABundle
	}
	return nil
}

// injected reports whether cert-manager has been asked to keep the caBundle, in either of its ways.
func (c configuration) injected() bool {
	return c.Annotations[annInjectCA] != "" || c.Annotations[annInjectCA+"-secret"] != ""
}

// with returns the configuration with a replica's own settings. Other people's labels and annotations stay.
func (c configuration) with(hooks []hook, ownCA bool, injectFrom string) configuration {
	c.Name, c.Webhooks = Name, hooks
	annotations := map[string]string{}
	maps.Copy(annotations, c.Annotations)
	annotations[annFingerprint], annotations[annNoEnforcer] = fingerprint(hooks), "true"
	if ownCA {
		// Left from the time of a mounted directory, it would have the injector put back a CA that signs nothing.
		maps.DeleteFunc(annotations, func(key, _ string) bool { return strings.HasPrefix(key, annInjectCA) })
	} else if injectFrom != "" {
		annotations[annInjectCA] = injectFrom
	}
	c.Annotations = annotations
	return c
}

func read(ctx context.Context, client rest.Interface, phase Phase) (configuration, error) {
	var c configuration
	result := client.Get().Resource(phase.resource()).Name(Name).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	body, _ := result.Raw()
	err := json.Unmarshal(body, &c)
	return c, err
}

// write is guarded by the resourceVersion that was read.
func write(ctx context.Context, client rest.Interface, phase Phase, c configuration) error {
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	request := client.Post()
	if c.ResourceVersion != "" {
		request = client.Put().Name(Name)
	}
	return request.Resource(phase.resource()).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
}
