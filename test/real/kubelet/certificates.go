package kubelet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// writeServingCertificate returns a file with a kubelet's certificate and key, as serverTLSBootstrap would give it.
func writeServingCertificate(node, address string, authority tls.Certificate) (string, error) {
	return writeCertificate(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}},
		IPAddresses: []net.IP{net.ParseIP(address)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, &authority)
}

// writeClientCertificate returns a file with the certificate and key that the API server shows to the kubelets. It is
// self-signed, because the API server needs it before the cluster's certificate authority exists.
func writeClientCertificate() (string, error) {
	return writeCertificate(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "kube-apiserver-kubelet-client", Organization: []string{"system:masters"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, nil)
}

func writeCertificate(template *x509.Certificate, authority *tls.Certificate) (string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", err
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	signed, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return "", err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "certificate-*.pem")
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = file.Write(append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), keyPEM...))
	return file.Name(), err
}
