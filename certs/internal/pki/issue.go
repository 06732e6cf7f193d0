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
	return issue(&x509.Certificate{
		// Two CAs are trusted at once, and people tell them apart by name.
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
	return issue(template, ca)
}

// bridge is the new CA's name and key, signed by the old CA. Sent along with a serving certificate of the new CA, it
// satisfies a client that still trusts only the old one, so it does not matter which changes first: certificate or
// caBundle.
func bridge(old, next *Pair) (*x509.Certificate, error) {
	template := *next.Cert()
	template.SerialNumber, template.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm
	template.NotAfter = earliest(template.NotAfter, old.Cert().NotAfter)
	der, err := x509.CreateCertificate(rand.Reader, &template, old.Cert(), template.PublicKey, old.TLS.PrivateKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// issue makes a key, and has its certificate signed by ca, or by itself if that is nil.
func issue(template *x509.Certificate, ca *Pair) (*Pair, error) {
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
	pair.add(pair.TLS.Leaf)
	return pair, nil
}

func (p *Pair) add(certs ...*x509.Certificate) {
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

// issuedAt undoes the backdating. A certificate that is too short to have had any was made by somebody else.
func issuedAt(cert *x509.Certificate) time.Time {
	if at := cert.NotBefore.Add(backdate); at.Before(cert.NotAfter) {
		return at
	}
	return cert.NotBefore
}

// renewAt goes by the certificate and not by a flag, so that replicas with different flags agree.
func renewAt(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(issuedAt(cert)) / 3)
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
