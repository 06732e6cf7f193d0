package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"
)

// The keys of the Secret, and the files of a mounted directory, which needs no CAKey.
const (
	CACert      = "ca.crt"
	CAKey       = "ca.key"
	ServingCert = "tls.crt"
	ServingKey  = "tls.key"
)

// Pair is a private key, its certificate, and the certificates that are sent along with it.
type Pair struct {
	TLS   tls.Certificate
	Chain []*x509.Certificate
}

// ParsePair reads a key and the chain whose first certificate is that key's.
func ParsePair(certPEM, keyPEM []byte) (*Pair, error) {
	parsed, err := tls.X509KeyPair(plain(certPEM), plain(keyPEM))
	if err != nil {
		return nil, err
	}
	return PairOf(parsed)
}

// PairOf adds the parsed chain to a certificate and its key.
func PairOf(parsed tls.Certificate) (*Pair, error) {
	chain, err := x509.ParseCertificates(bytes.Join(parsed.Certificate, nil))
	if err != nil {
		return nil, err
	}
	return &Pair{TLS: parsed, Chain: chain}, nil
}

// Cert is the key's own certificate.
func (p *Pair) Cert() *x509.Certificate { return p.Chain[0] }

// Verify says why a client that trusts these CAs would refuse the pair as host's. An empty host is not checked.
func (p *Pair) Verify(trusted []*x509.Certificate, host string, now time.Time) error {
	if len(trusted) == 0 {
		return errors.New("no CA is trusted")
	}
	_, err := p.Cert().Verify(x509.VerifyOptions{
		Roots: pool(trusted), Intermediates: pool(p.Chain[1:]), DNSName: host, CurrentTime: now,
	})
	return err
}

// ParseCerts returns the certificates in a bundle, and passes over whatever else is there.
func ParseCerts(bundle []byte) []*x509.Certificate {
	var certs []*x509.Certificate
	for block, rest := pem.Decode(plain(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs
}

// EncodeCerts is the reverse of ParseCerts.
func EncodeCerts(certs []*x509.Certificate) []byte {
	var bundle []byte
	for _, cert := range certs {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})...)
	}
	return bundle
}

// Current returns the certificates that are valid now, each once, in their order.
func Current(certs []*x509.Certificate, now time.Time) []*x509.Certificate {
	var kept []*x509.Certificate
	for _, cert := range certs {
		if valid(cert, now) && !slices.ContainsFunc(kept, cert.Equal) {
			kept = append(kept, cert)
		}
	}
	return kept
}

func valid(cert *x509.Certificate, now time.Time) bool {
	return !now.Before(cert.NotBefore) && now.Before(cert.NotAfter)
}

func (p *Pair) encodeKey() ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(p.TLS.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("encoding a private key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// plain undoes what editors and pasting do to PEM, which the decoder would take for no PEM at all.
func plain(text []byte) []byte {
	var lines []byte
	for _, line := range bytes.FieldsFunc(bytes.ReplaceAll(text, []byte("\uFEFF"), nil),
		func(r rune) bool { return r == '\n' || r == '\r' }) {
		lines = append(append(lines, bytes.TrimSpace(line)...), '\n')
	}
	return lines
}

func pool(certs []*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, cert := range certs {
		p.AddCert(cert)
	}
	return p
}
