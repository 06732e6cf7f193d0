package cluster

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

const (
	adminUser       = "admin"
	controllersUser = "system:kube-controller-manager"
	schedulerUser   = "system:kube-scheduler"

	lifetime = 30 * 24 * time.Hour
)

// credentials are generated for each cluster. One key serves TLS and signs service account tokens.
type credentials struct {
	certFile, keyFile, tokenFile string
	cert                         []byte
	tokens                       map[string]string
}

func newCredentials(dir string) (*credentials, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "moorage test cluster"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(lifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:        true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return nil, err
	}
	c := &credentials{
		certFile:  filepath.Join(dir, "tls.crt"),
		keyFile:   filepath.Join(dir, "tls.key"),
		tokenFile: filepath.Join(dir, "tokens.csv"),
		cert:      pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		tokens:    map[string]string{},
	}
	var table []byte
	for _, user := range []string{adminUser, controllersUser, schedulerUser} {
		c.tokens[user] = rand.Text()
		table = fmt.Appendf(table, "%s,%s,%[2]s,system:masters\n", c.tokens[user], user)
	}
	return c, errors.Join(
		os.WriteFile(c.certFile, c.cert, 0o600), os.WriteFile(c.keyFile, keyPEM, 0o600),
		os.WriteFile(c.tokenFile, table, 0o600))
}

func (c *credentials) config(host, user string) *rest.Config {
	return &rest.Config{
		Host: host, BearerToken: c.tokens[user], TLSClientConfig: rest.TLSClientConfig{CAData: c.cert},
		QPS: -1, WarningHandler: rest.NoWarnings{},
	}
}

// ServiceAccount creates a service account, unless it exists, and returns its credentials. The account has only the
// permissions that RBAC gives it.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (*rest.Config, error) {
	accounts := c.Clientset.CoreV1().ServiceAccounts(namespace)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := accounts.Create(ctx, account, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, fmt.Errorf("creating service account %s/%s: %w", namespace, name, err)
	}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime.Seconds()))},
	}
	request, err = accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("getting a token for service account %s/%s: %w", namespace, name, err)
	}
	config := rest.CopyConfig(c.Config)
	config.BearerToken = request.Status.Token
	return config, nil
}

// WriteKubeconfig saves a configuration's host, CA and token as a new file in Dir, and returns its path.
func (c *Cluster) WriteKubeconfig(config *rest.Config) (string, error) {
	const name = "moorage-test"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: config.Host, CertificateAuthorityData: config.CAData},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return "", err
	}
	return c.writeFile("kubeconfig-*", content)
}

func (c *Cluster) writeFile(pattern string, content []byte) (string, error) {
	file, err := os.CreateTemp(c.Dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Close())
}

// Certificate returns a serving certificate for 127.0.0.1 that the cluster's clients trust.
func (c *Cluster) Certificate() (tls.Certificate, error) {
	return tls.LoadX509KeyPair(c.credentials.certFile, c.credentials.keyFile)
}
