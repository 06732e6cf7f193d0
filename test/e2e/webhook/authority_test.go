package webhook_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"

	"moorage.dev/moorage/test/framework/bed"
)

func secret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage-webhook-tls"}}
}

func mutating() *admissionv1.MutatingWebhookConfiguration {
	return &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "moorage"}}
}

func validating() *admissionv1.ValidatingWebhookConfiguration {
	return &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "moorage"}}
}

func caBundle(b *bed.Bed) []byte {
	registration := mutating()
	b.Get(registration)
	return registration.Webhooks[0].ClientConfig.CABundle
}

func trusting(bundle []byte) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(bundle)
	return config
}

// served shakes hands with a replica as an API server with that caBundle would.
func served(replica *bed.Moorage, bundle []byte) (*x509.Certificate, error) {
	conn, err := tls.Dial("tcp", replica.Flag("webhook-bind-address"), trusting(bundle))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

// serves says why a replica does not serve the first certificate in these files.
func serves(replica *bed.Moorage, bundle []byte, files map[string][]byte) error {
	cert, err := served(replica, bundle)
	if block, _ := pem.Decode(files["tls.crt"]); err == nil &&
		(block == nil || !cert.Equal(&x509.Certificate{Raw: block.Bytes})) {
		return errors.New("a replica serves another certificate")
	}
	return err
}

// wantAgreement waits until the replicas serve the Secret's certificate, and the API server calls both webhooks.
func wantAgreement(b *bed.Bed, replicas ...*bed.Moorage) {
	b.T().Helper()
	b.Eventually("the replicas to serve what the Secret holds", func() error {
		stored := secret()
		err := b.Refresh(stored)
		for _, replica := range replicas {
			err = errors.Join(err, serves(replica, stored.Data["ca.crt"], stored.Data))
		}
		return err
	})
	wantCalled(b)
}

func wantCalled(b *bed.Bed) {
	b.T().Helper()
	await(b, doubtful(b), "seen by both webhooks", (*answer).seenByBoth)
}

func doubtful(b *bed.Bed) *corev1.PersistentVolumeClaim { return b.Claim("data", "1Gi", "missing") }

func (a *answer) seenByBoth() bool { return a.annotated() && a.warns("does not exist") }

// issue returns a new CA and a certificate for loopback, under the names that a Secret has for them.
func issue(b *bed.Bed, from, until time.Time) map[string][]byte {
	files := map[string][]byte{}
	sign := func(name string, template, parent *x509.Certificate, signer *ecdsa.PrivateKey) *ecdsa.PrivateKey {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		b.Must(err)
		if signer == nil {
			signer = key
		}
		der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
		b.Must(err)
		files[name+".crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		files[name+".key"], err = keyutil.MarshalPrivateKeyToPEM(key)
		b.Must(err)
		return key
	}
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: from, NotAfter: until, IsCA: true,
		BasicConstraintsValid: true,
	}
	sign("tls", &x509.Certificate{
		NotBefore: from, NotAfter: until, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		Subject: pkix.Name{CommonName: "test"},
	}, ca, sign("ca", ca, ca, nil))
	return files
}

// aged returns a Secret's CA as it will be near the end of its life.
func aged(b *bed.Bed, data map[string][]byte) []byte {
	ca, err := tls.X509KeyPair(data["ca.crt"], data["ca.key"])
	b.Must(err)
	ca.Leaf.NotBefore, ca.Leaf.NotAfter = time.Now().Add(-100*time.Hour), time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, ca.Leaf, ca.Leaf, ca.Leaf.PublicKey, ca.PrivateKey)
	b.Must(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
