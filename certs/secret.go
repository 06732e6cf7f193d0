package certs

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"moorage.dev/moorage/certs/internal/pki"
	"moorage.dev/moorage/internal/follow"
)

// secret keeps a CA and a serving certificate in a Secret. It needs no leader, because a replica serves only what is
// stored and every write is guarded. The first writer wins, and the other replicas use its result.
type secret struct {
	source  *Source
	core    typedcore.CoreV1Interface
	options Options

	mu sync.Mutex // keeps an older read from being served after a newer one
}

func (s *secret) run(ctx context.Context) {
	loop := follow.NewLoop()
	target := follow.Target{
		Client: s.core.RESTClient(), Resource: "secrets", Namespace: s.options.Namespace, Name: s.options.Secret,
	}
	go follow.Watch(ctx, target, func(*corev1.Secret) { loop.Wake() })
	loop.Run(ctx, func(ctx context.Context) (time.Duration, error) {
		if err := s.syncSecret(ctx); err != nil {
			return 0, err
		}
		// Check at least hourly: a timer stops while the machine is suspended, but the certificate still expires.
		return min(time.Until(s.source.current.Load().Due()), time.Hour), nil
	})
}

func (s *secret) chooseBundle(ctx context.Context, registered []byte) ([]byte, error) {
	if set := s.source.current.Load(); set != nil && bytes.Equal(registered, pki.EncodeCerts(set.Trusted)) {
		return registered, nil
	}
	// The caBundles differ. This replica may be the one that is out of date, so read the Secret first.
	if err := s.syncSecret(ctx); err != nil {
		return nil, err
	}
	return pki.EncodeCerts(s.source.current.Load().Trusted), nil
}

func (s *secret) syncSecret(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, lostRace, func() error { return s.renewSecret(ctx) }); err != nil {
		return fmt.Errorf("keeping the certificate in Secret %s/%s: %w", s.options.Namespace, s.options.Secret, err)
	}
	return nil
}

func (s *secret) renewSecret(ctx context.Context) error {
	stored, err := s.core.Secrets(s.options.Namespace).Get(ctx, s.options.Secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		stored = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: s.options.Secret}, Type: corev1.SecretTypeTLS}
	} else if err != nil {
		return err
	}
	var served pki.Set
	if set := s.source.current.Load(); set != nil {
		served = *set
	}
	want := pki.Want{Host: s.options.Host, Lifetime: s.options.Lifetime, CALifetime: s.options.CALifetime}
	set, change, err := pki.Parse(stored.Data).Renew(served, want, time.Now())
	if err != nil {
		return err
	}
	if change != "" {
		if err := s.writeSecret(ctx, stored, set); err != nil {
			return err
		}
		logr.FromContextOrDiscard(ctx).Info(string(change),
			"secret", s.options.Secret, "expires", set.Serving.Cert().NotAfter)
	}
	s.source.setCurrent(set)
	return nil
}

func (s *secret) writeSecret(ctx context.Context, stored *corev1.Secret, set pki.Set) error {
	data, err := set.Encode()
	if err != nil {
		return err
	}
	if stored.Data == nil {
		stored.Data = map[string][]byte{}
	}
	maps.Copy(stored.Data, data)
	secrets := s.core.Secrets(s.options.Namespace)
	if stored.ResourceVersion == "" {
		_, err = secrets.Create(ctx, stored, metav1.CreateOptions{})
	} else {
		_, err = secrets.Update(ctx, stored, metav1.UpdateOptions{})
	}
	return err
}
