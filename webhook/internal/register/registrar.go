package register

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"moorage.dev/moorage/certs"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/follow"
)

const (
	// abandonedAfter is how long another replica's settings stay registered while no replica with those settings answers.
	abandonedAfter = 10 * time.Second
	probeInterval  = 2 * time.Second
)

// Registrar maintains the webhook configurations, and needs no leader. Replicas can have different settings, for
// example during a rollout. The replica that started last registers its settings, and the other replicas leave them in
// place for as long as that replica answers probes.
type Registrar struct {
	settings *config.Run
	clients  kubernetes.Interface
	certs    *certs.Source
	callers  map[Phase]*callers

	// yieldUntil is the time until which another replica's settings may stay registered. A phase has no entry at first, so
	// a new replica registers its own settings at once.
	yieldUntil map[Phase]time.Time

	readiness
}

// New returns a Registrar that has registered nothing yet.
func New(settings *config.Run, clients kubernetes.Interface, source *certs.Source) *Registrar {
	r := &Registrar{
		settings: settings, clients: clients, certs: source, callers: map[Phase]*callers{}, yieldUntil: map[Phase]time.Time{},
	}
	r.behindService, r.notReadyErr = settings.Webhook.URL == "", errors.New("the webhook is not registered yet")
	for _, phase := range phases {
		r.callers[phase] = newCallers()
	}
	return r
}

// Run registers the webhook and repairs the registration until ctx ends. It leaves the registration in
// place for the next replica.
func (r *Registrar) Run(ctx context.Context) {
	loop := follow.NewLoop()
	target := func(phase Phase) follow.Target {
		return follow.Target{Client: r.clients.AdmissionregistrationV1().RESTClient(), Resource: phase.resource(), Name: Name}
	}
	var watches sync.WaitGroup
	defer watches.Wait()
	watches.Go(func() {
		follow.Watch(ctx, target(Mutate), func(c *admissionv1.MutatingWebhookConfiguration) {
			if c != nil && len(c.Webhooks) > 0 {
				r.callers[Mutate].recordToken(registeredToken(c.Webhooks[0].ClientConfig), time.Now())
			}
			loop.Wake()
		})
	})
	watches.Go(func() {
		follow.Watch(ctx, target(Validate), func(c *admissionv1.ValidatingWebhookConfiguration) {
			if c != nil && len(c.Webhooks) > 0 {
				r.callers[Validate].recordToken(registeredToken(c.Webhooks[0].ClientConfig), time.Now())
			}
			loop.Wake()
		})
	})
	watches.Go(func() {
		for {
			select {
			case <-r.certs.Changed():
				loop.Wake()
			case <-ctx.Done():
				return
			}
		}
	})
	loop.Run(ctx, func(ctx context.Context) (time.Duration, error) {
		delay, err := r.reconcile(ctx)
		if err != nil {
			err = maskToken(err)
			r.recordError(err)
		}
		return delay, err
	})
}

// reconcile syncs both configurations, and probes the webhook if necessary. It returns how long to wait
// before the next run.
func (r *Registrar) reconcile(ctx context.Context) (time.Duration, error) {
	registered := map[Phase]configuration{}
	yielding := false
	for _, phase := range phases {
		lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
		err := retry.OnError(retry.DefaultRetry, lostRace, func() (err error) {
			registered[phase], err = r.syncConfiguration(ctx, phase)
			return err
		})
		if err != nil {
			return 0, fmt.Errorf("keeping %s/%s: %w", phase.resource(), Name, err)
		}
		yielding = yielding || !r.isOwn(phase, registered[phase])
	}
	if r.isCalled() && !yielding {
		return follow.Never, nil
	}

	answers, err := r.sendProbe(ctx)
	if err != nil {
		return 0, err
	}
	for phase, answer := range answers {
		if answer == registered[phase].Annotations[annFingerprint] {
			r.yieldUntil[phase] = time.Now().Add(abandonedAfter)
		}
	}
	if r.isCalled() {
		return probeInterval, nil
	}
	return r.updateReadiness(ctx, registered, len(answers) == len(phases))
}

// ownFingerprint returns the fingerprint of this replica's entries. With an empty token it matches no registration, so
// this replica's answers do not keep a registration without a token in place.
func (r *Registrar) ownFingerprint(phase Phase, secret token) string {
	return fingerprint(desiredHooks(r.settings, phase, secret))
}

// isOwn reports whether a configuration was written with this replica's settings.
func (r *Registrar) isOwn(phase Phase, c configuration) bool {
	return c.Annotations[annFingerprint] == r.ownFingerprint(phase, c.chooseToken())
}

// syncConfiguration repairs one configuration, unless it is yielding to another replica's settings. It returns the
// resulting configuration.
func (r *Registrar) syncConfiguration(ctx context.Context, phase Phase) (configuration, error) {
	client, webhook := r.clients.AdmissionregistrationV1().RESTClient(), r.settings.Webhook
	stored, err := readConfiguration(ctx, client, phase)
	if err != nil {
		return stored, err
	}
	now := time.Now()
	foreign := stored.isUnmodified() && !r.isOwn(phase, stored)
	until, started := r.yieldUntil[phase]
	if foreign && started && until.IsZero() {
		until = now.Add(abandonedAfter)
		r.yieldUntil[phase] = until
	}
	if foreign && now.Before(until) {
		return stored, nil
	}
	hooks := desiredHooks(r.settings, phase, stored.chooseToken())
	next := stored.withSettings(hooks, webhook.CertDir == "", webhook.InjectCAFrom)
	bundle := stored.bundle()
	if !next.isCAInjected() {
		bundle, err = r.certs.Bundle(ctx, bundle)
		if err != nil {
			return stored, err
		}
	}
	next.Webhooks = withBundle(next.Webhooks, bundle)
	if !equality.Semantic.DeepEqual(stored, next) {
		if err := writeConfiguration(ctx, client, phase, next); err != nil {
			return stored, err
		}
		logr.FromContextOrDiscard(ctx).Info("registered the webhook", "resource", phase.resource(), "name", Name)
	}
	r.yieldUntil[phase] = time.Time{}
	return next, nil
}

// updateReadiness records the result of a probe. Another replica may have answered the probe, so it first checks that
// the registered caBundle accepts this replica's certificate.
func (r *Registrar) updateReadiness(
	ctx context.Context, registered map[Phase]configuration, answered bool,
) (time.Duration, error) {
	for phase, c := range registered {
		// With no caBundle, the API server uses its own root CAs. Only a call can show whether they accept the certificate.
		if len(c.bundle()) == 0 && answered {
			continue
		}
		if err := r.certs.Verify(c.bundle()); err != nil {
			return 0, fmt.Errorf("the caBundle of %s/%s does not vouch for this replica's certificate: %w",
				phase.resource(), Name, err)
		}
	}
	return r.recordProbe(logr.FromContextOrDiscard(ctx), answered, time.Now()), nil
}
