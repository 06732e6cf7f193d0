package upgrade_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
)

// service stands in for the webhook's Service. It picks a replica for each call rather than for each connection, so
// that a test decides who is called. It fails the test if a replica refuses a call.
type service struct {
	*bed.Bed
	url string

	mu        sync.Mutex
	endpoints []*bed.Moorage
	// turns counts the calls of each phase.
	turns map[string]int
}

func startService(b *bed.Bed) *service {
	s := &service{Bed: b, turns: map[string]int{}}
	server := httptest.NewUnstartedServer(http.HandlerFunc(s.forward))
	server.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		files := s.certificate().Data
		pair, err := tls.X509KeyPair(files["tls.crt"], files["tls.key"])
		return &tls.Config{Certificates: []tls.Certificate{pair}}, err
	}}
	server.StartTLS()
	b.T().Cleanup(server.Close)
	s.url = server.URL
	return s
}

// certificate is empty until a replica has stored it.
func (s *service) certificate() *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage-webhook-tls"}}
	_ = s.Refresh(secret)
	return secret
}

// transport trusts what the API server trusts.
func (s *service) transport() *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.certificate().Data["ca.crt"])
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
}

func (s *service) sendTo(endpoints ...*bed.Moorage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endpoints = endpoints
}

func (s *service) forward(w http.ResponseWriter, r *http.Request) {
	phase := path.Base(r.URL.Path)
	s.mu.Lock()
	s.turns[phase]++
	replica := s.endpoints[s.turns[phase]%len(s.endpoints)]
	s.mu.Unlock()

	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: replica.Flag("webhook-bind-address")})
	proxy.Transport = s.transport()
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.StatusCode != http.StatusOK {
			s.T().Errorf("a replica answered the API server's call of %s with %s", r.URL.Path, response.Status)
		}
		return nil
	}
	proxy.ServeHTTP(w, r)
}
