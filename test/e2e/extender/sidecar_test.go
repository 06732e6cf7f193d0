package extender_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/scheduler"
	"moorage.dev/moorage/test/framework/bed"
)

// sidecar is the second scheduler's own extender, which it reaches over TLS with a client certificate.
type sidecar struct {
	*bed.Moorage
	url                      string
	server, client, stranger identity
}

// identity is a certificate for 127.0.0.1 that is its own CA.
type identity struct {
	tls.Certificate
	dir, certFile, keyFile string
}

func newIdentity(t *testing.T, b *bed.Bed) identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	b.Must(err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotBefore: time.Now().Add(-time.Hour),
		NotAfter: time.Now().Add(time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "extender test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	b.Must(err)
	keyText, err := keyutil.MarshalPrivateKeyToPEM(key)
	b.Must(err)
	id := identity{dir: t.TempDir()}
	id.certFile, id.keyFile = filepath.Join(id.dir, "tls.crt"), filepath.Join(id.dir, "tls.key")
	b.Must(errors.Join(os.WriteFile(id.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(id.keyFile, keyText, 0o600)))
	id.Certificate, err = tls.LoadX509KeyPair(id.certFile, id.keyFile)
	b.Must(err)
	return id
}

func startSidecar(t *testing.T, b *bed.Bed) sidecar {
	s := sidecar{server: newIdentity(t, b), client: newIdentity(t, b), stranger: newIdentity(t, b)}
	s.Moorage = b.Replica("--components=extender", "--extender-cert-dir="+s.server.dir,
		"--extender-client-ca="+s.client.certFile)
	s.url = "https://" + s.Flag("extender-bind-address")
	b.Must(s.Launch())
	_, err := b.Cluster.StartScheduler(t.Context(), b.SchedulerConfig("--setup=second", "--extender-url="+s.url,
		"--ca-file="+s.server.certFile, "--cert-file="+s.client.certFile, "--key-file="+s.client.keyFile))
	b.Must(errors.Join(err, s.WaitReady()))
	return s
}

// post calls either extender. The status is 0 if there was no reply.
func (s stage) post(url string, body []byte, as ...tls.Certificate) (status int, text string) {
	secure := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: as}
	secure.RootCAs.AddCert(s.side.server.Leaf)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}}
	reply, err := client.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	answer, err := io.ReadAll(reply.Body)
	s.Must(err)
	return reply.StatusCode, string(answer)
}

// waitKnown waits until both extenders' caches have caught up with an obstacle, so that no test depends on their speed.
// It asks for a pod with no name, which leaves no trace.
func (s stage) waitKnown(obstacle string, like *corev1.Pod, nodes ...string) {
	s.T().Helper()
	probe := &corev1.Pod{Spec: like.Spec}
	probe.Namespace = like.Namespace
	body, err := json.Marshal(extenderv1.ExtenderArgs{Pod: probe, NodeNames: &nodes})
	s.Must(err)
	for _, url := range []string{s.Moorage.ExtenderURL(), s.side.url} {
		s.Eventually("the extender to say "+obstacle, func() error {
			if _, answer := s.post(url+"/filter", body); strings.Count(answer, obstacle) != len(nodes) {
				return errors.New(answer)
			}
			return nil
		})
	}
}

func strangers(s stage) {
	node, pod := s.node("a", bed.ZoneA), s.pod("app")
	s.Create(pod)
	url := s.side.url + "/bind"
	body := fmt.Appendf(nil, `{"PodNamespace":%q,"PodName":%q,"PodUID":%q,"Node":%q}`,
		pod.Namespace, pod.Name, pod.UID, node)
	nobody, _ := s.post(url, body)
	stranger, _ := s.post(url, body, s.side.stranger.Certificate)
	s.Get(pod)
	if nobody != http.StatusForbidden || stranger != 0 || pod.Spec.NodeName != "" {
		s.T().Fatalf("with no certificate: %d; with another CA's: %d; the pod's node: %q",
			nobody, stranger, pod.Spec.NodeName)
	}
	s.post(url, body, s.side.client.Certificate)
	s.waitRunningOn(node, pod)
}

// The bed's own extender is set up as the chart sets up the one on the control plane.
func bindIsNotServed(s stage) {
	node, pod := s.node("a", bed.ZoneA), s.pod("app")
	s.Create(pod)
	body := fmt.Appendf(nil, `{"PodNamespace":%q,"PodName":%q,"Node":%q}`, pod.Namespace, pod.Name, node)
	status, text := s.post(s.Moorage.ExtenderURL()+"/bind", body)
	s.Get(pod)
	if status != http.StatusForbidden || !strings.Contains(text, "--extender-serve-bind") || pod.Spec.NodeName != "" {
		s.T().Errorf("the answer is %d %q, and the pod's node is %q", status, text, pod.Spec.NodeName)
	}
}

// outage stops both extenders. The default scheduler goes on, and the second waits. A pod whose obstacle goes meanwhile
// is woken at the next start.
func outage(s stage) {
	second := stage{s.Bed, scheduler.SecondName, s.side}
	node := s.node("a", bed.ZoneA)
	s.publishSlots(node, 1)
	s.disks("data")
	finish := s.lingering(node, "old")
	refused, web, held := s.pod("refused", "data"), s.pod("web"), second.pod("held")
	s.waitKnown(noSlot, refused, node)
	s.Create(refused)
	s.waitPending(refused, noSlot)

	s.Must(errors.Join(s.Moorage.Stop(), s.side.Stop()))
	s.Create(web, held)
	s.waitRunningOn(node, web)
	s.waitPending(held, "connection refused")
	finish()
	s.Must(errors.Join(s.Moorage.Start(), s.side.Start()))
	s.waitRunningOn(node, held)
	s.waitRunningOn(node, refused)
}
