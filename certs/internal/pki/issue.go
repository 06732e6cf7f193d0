package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
	"time"
)

// backdate lets an API server whose clock is behind accept a certificate that was made just now.
const backdate = time.Hour

func newCA(now time.Time, lifetime time.Duration) (*Pair, error) {
	return issuePair(&x509.Certificate{
		// During a rotation two CAs are trusted at once. The random suffix lets people tell them apart.
		Subject:   pkix.Name{CommonName: "moorage-ca-" + rand.Text()[:8]},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

func newServing(ca *Pair, hosts []string, now time.Time, lifetime time.Duration) (*Pair, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "moorage"},
		NotBefore: now.Add(-backdate), NotAfter: earliest(now.Add(lifetime), ca.Cert().NotAfter),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return issuePair(template, ca)
}

// crossSign returns a certificate with the new CA's name and key, signed by the old CA. The server sends it along with
// a serving certificate from the new CA, so that a client which trusts only the old CA still connects. The serving
// certificate and the caBundle can then change in either order.
func crossSign(old, next *Pair) (*x509.Certificate, error) {
	template := *next.Cert()
	template.SerialNumber, template.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm
	template.NotAfter = earliest(template.NotAfter, old.Cert().NotAfter)
	der, err := x509.CreateCertificate(rand.Reader, &template, old.Cert(), template.PublicKey, old.TLS.PrivateKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// issuePair generates a key and a certificate signed by ca. If ca is nil, the certificate is self-signed.
func issuePair(template *x509.Certificate, ca *Pair) (*Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	pair := &Pair{TLS: tls.Certificate{PrivateKey: key}}
	parent, signer := template, pair
	if ca != nil {
		parent, signer = ca.Cert(), ca
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer.TLS.PrivateKey)
	if err != nil {
		return nil, err
	}
	pair.TLS.Leaf, err = x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	pair.appendToChain(pair.TLS.Leaf)
	return pair, nil
}

func (p *Pair) appendToChain(certs ...*x509.Certificate) {
	for _, cert := range certs {
		p.Chain, p.TLS.Certificate = append(p.Chain, cert), append(p.TLS.Certificate, cert.Raw)
	}
}

func hostsOf(cert *x509.Certificate) []string {
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// issuedAt returns NotBefore with the backdating undone. A certificate whose lifetime is too short to have been
// backdated was not issued by Moorage, so its NotBefore is returned unchanged.
func issuedAt(cert *x509.Certificate) time.Time {
	if at := cert.NotBefore.Add(backdate); at.Before(cert.NotAfter) {
		return at
	}
	return cert.NotBefore
}

// renewAt returns the time when a third of the certificate's lifetime is left. It uses the certificate's own dates and
// not a flag, so that replicas with different flags agree.
func renewAt(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(issuedAt(cert)) / 3)
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
