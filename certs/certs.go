// Package certs supplies a TLS server with a certificate that stays valid, and its clients with the CAs to trust.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/certs/internal/pki"
	"moorage.dev/moorage/internal/trigger"
)

// Options say where the certificate comes from.
type Options struct {
	// Host is the name or address under which clients reach the server.
	Host string
	// Dir holds tls.crt, tls.key and optionally ca.crt, which another program renews. If Dir is set, the
	// fields below are not used.
	Dir string

	// Namespace and Secret name the Secret that replicas share.
	Namespace, Secret    string
	Lifetime, CALifetime time.Duration
}

// Source holds the current certificate in memory.
type Source struct {
	host    string
	keeper  keeper
	current atomic.Pointer[pki.Set]
	changed trigger.Trigger
}

// keeper keeps a Source up to date, from a Secret or from a directory.
type keeper interface {
	run(ctx context.Context)
	chooseBundle(ctx context.Context, registered []byte) ([]byte, error)
}

var expiry = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "moorage_certificate_expiry_timestamp_seconds",
	Help: "When the certificate that this replica holds expires, by certificate: serving or ca.",
}, []string{"certificate"})

var errNoCertificate = errors.New("there is no serving certificate yet")

// Setup adds a runnable to the manager that keeps the certificate up to date.
func Setup(mgr manager.Manager, options Options) (*Source, error) {
	source := &Source{host: options.Host, changed: trigger.New()}
	if options.Dir != "" {
		dir, err := newDirectory(source, options.Dir)
		if err != nil {
			return nil, err
		}
		if err := mgr.Add(dir.watcher); err != nil {
			return nil, err
		}
		source.keeper = dir
	} else {
		clients, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
		if err != nil {
			return nil, err
		}
		source.keeper = &secret{source: source, core: clients.CoreV1(), options: options}
	}
	return source, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		source.keeper.run(logr.NewContext(ctx, mgr.GetLogger().WithName("certs")))
		return nil
	}))
}

// GetCertificate returns the serving certificate. It fits the tls.Config field of the same name.
func (s *Source) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	set := s.current.Load()
	if set == nil {
		return nil, errNoCertificate
	}
	return &set.Serving.TLS, nil
}

// Bundle returns the caBundle that should replace the registered caBundle. The two may be equal.
//
// Read the registered caBundle first, and guard the write with the resourceVersion from that read. A replica then never
// overwrites the caBundle of a replica that has newer CAs.
func (s *Source) Bundle(ctx context.Context, registered []byte) ([]byte, error) {
	return s.keeper.chooseBundle(ctx, registered)
}

// Verify returns an error if a client with this caBundle would reject the serving certificate.
func (s *Source) Verify(bundle []byte) error {
	set := s.current.Load()
	if set == nil {
		return errNoCertificate
	}
	return set.Serving.Verify(pki.ParseCerts(bundle), s.host, time.Now())
}

// Changed returns a channel that gets a value after the certificate or its CAs change. It supports one receiver.
func (s *Source) Changed() <-chan struct{} { return s.changed }

func (s *Source) setCurrent(set pki.Set) {
	old := s.current.Swap(&set)
	same := func(a, b []*x509.Certificate) bool { return slices.EqualFunc(a, b, (*x509.Certificate).Equal) }
	if old != nil && same(old.Serving.Chain, set.Serving.Chain) && same(old.Trusted, set.Trusted) {
		return
	}
	expiry.WithLabelValues("serving").Set(float64(set.Serving.Cert().NotAfter.Unix()))
	if len(set.Trusted) > 0 {
		expiry.WithLabelValues("ca").Set(float64(set.Trusted[0].NotAfter.Unix()))
	}
	s.changed.Fire()
}
