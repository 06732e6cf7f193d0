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

// These are the keys of the Secret, and the file names in a mounted directory. A directory needs no CAKey.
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

// ParsePair parses a private key and a certificate chain. The first certificate must belong to the key.
func ParsePair(certPEM, keyPEM []byte) (*Pair, error) {
	parsed, err := tls.X509KeyPair(normalizePEM(certPEM), normalizePEM(keyPEM))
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

// Cert returns the certificate that belongs to the private key.
func (p *Pair) Cert() *x509.Certificate { return p.Chain[0] }

// Verify returns an error if a client that trusts these CAs would reject the certificate for host. An empty
// host is not checked.
func (p *Pair) Verify(trusted []*x509.Certificate, host string, now time.Time) error {
	if len(trusted) == 0 {
		return errors.New("no CA is trusted")
	}
	_, err := p.Cert().Verify(x509.VerifyOptions{
		Roots: newPool(trusted), Intermediates: newPool(p.Chain[1:]), DNSName: host, CurrentTime: now,
	})
	return err
}

// ParseCerts returns the certificates in a PEM bundle, and skips any other content.
func ParseCerts(bundle []byte) []*x509.Certificate {
	var certs []*x509.Certificate
	for block, rest := pem.Decode(normalizePEM(bundle)); block != nil; block, rest = pem.Decode(rest) {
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

// Current returns the certificates that are valid now, in their original order and without duplicates.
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

// normalizePEM removes the byte order marks, carriage returns and surrounding spaces that editors and pasting add. The
// PEM decoder would otherwise find no block.
func normalizePEM(text []byte) []byte {
	var lines []byte
	isLineBreak := func(r rune) bool { return r == '\n' || r == '\r' }
	for _, line := range bytes.FieldsFunc(bytes.ReplaceAll(text, []byte("\uFEFF"), nil), isLineBreak) {
		lines = append(append(lines, bytes.TrimSpace(line)...), '\n')
	}
	return lines
}

func newPool(certs []*x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	for _, cert := range certs {
		p.AddCert(cert)
	}
	return p
}
