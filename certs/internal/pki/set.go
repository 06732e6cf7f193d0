// Package pki decides what the certificate Secret should hold. It reads no clock and calls no server.
package pki

import (
	"crypto/x509"
	"slices"
	"time"
)

// overlap is how long a replaced CA stays trusted, for replicas that still serve a certificate that it signed.
const overlap = time.Hour

// Set is what the Secret holds. A pair that is missing or cannot be read is nil.
type Set struct {
	// Trusted is the caBundle: the current CA, followed by the CAs that it replaced.
	Trusted []*x509.Certificate
	CA      *Pair
	Serving *Pair
}

// Want is the host name and the lifetimes that a replica needs from a Set.
type Want struct {
	Host                 string
	Lifetime, CALifetime time.Duration
}

// Change says what Renew did. It is empty if nothing changed.
type Change string

// The changes.
const (
	NewCA      Change = "made a CA and a serving certificate"
	NewServing Change = "made a serving certificate"
	DroppedCA  Change = "stopped trusting a replaced CA"
)

// Parse reads a Secret's data, and leaves out any part that is missing or invalid.
func Parse(data map[string][]byte) Set {
	set := Set{Trusted: ParseCerts(data[CACert])}
	set.Serving, _ = ParsePair(data[ServingCert], data[ServingKey])
	for _, cert := range set.Trusted {
		if ca, err := ParsePair(EncodeCerts([]*x509.Certificate{cert}), data[CAKey]); err == nil && canSignCerts(cert) {
			set.CA = ca
			break
		}
	}
	return set
}

func canSignCerts(cert *x509.Certificate) bool {
	return cert.IsCA && (cert.KeyUsage == 0 || cert.KeyUsage&x509.KeyUsageCertSign != 0)
}

// Encode is the reverse of Parse, for a Set that Renew returned.
func (s Set) Encode() (data map[string][]byte, err error) {
	data = map[string][]byte{CACert: EncodeCerts(s.Trusted), ServingCert: EncodeCerts(s.Serving.Chain)}
	data[CAKey], err = s.CA.encodeKey()
	if err != nil {
		return nil, err
	}
	data[ServingKey], err = s.Serving.encodeKey()
	return data, err
}

// Renew returns the Set that should be stored in place of s.
//
// served is the Set that the replica has in memory, if any. If the Secret was lost, API servers still trust the CA in
// served, so that CA cross-signs the new CA.
func (s Set) Renew(served Set, want Want, now time.Time) (Set, Change, error) {
	if s.CA == nil || !valid(s.CA.Cert(), now) || !now.Before(renewAt(s.CA.Cert())) {
		return s.withNewCA(served, want, now)
	}
	if !s.hasValidServing(want.Host, now) || !now.Before(renewAt(s.Serving.Cert())) {
		var crossSigned []*x509.Certificate
		if s.hasValidServing("", now) {
			crossSigned = Current(s.Serving.Chain[1:], now)
		}
		next, err := s.withServing(crossSigned, want, now)
		if err == nil && !next.hasValidServing(want.Host, now) {
			return s.withNewCA(served, want, now) // A user-supplied CA has constraints that exclude this host.
		}
		return next, NewServing, err
	}
	if len(s.Trusted) > 1 && !now.Before(s.dropAt()) {
		s.Trusted = []*x509.Certificate{s.CA.Cert()}
		return s, DroppedCA, nil
	}
	return s, "", nil
}

// Due returns the time when Renew will next change the Set. The Set must have come from Renew.
func (s Set) Due() time.Time {
	due := earliest(renewAt(s.CA.Cert()), renewAt(s.Serving.Cert()))
	if len(s.Trusted) > 1 {
		return earliest(due, s.dropAt())
	}
	return due
}

// dropAt returns when to stop trusting the replaced CAs: at the end of the overlap, or sooner if they have all expired.
func (s Set) dropAt() time.Time {
	var last time.Time
	for _, cert := range s.Trusted {
		if !cert.Equal(s.CA.Cert()) && cert.NotAfter.After(last) {
			last = cert.NotAfter
		}
	}
	return earliest(last, issuedAt(s.CA.Cert()).Add(overlap))
}

func (s Set) hasValidServing(host string, now time.Time) bool {
	return s.Serving != nil && s.Serving.Verify([]*x509.Certificate{s.CA.Cert()}, host, now) == nil
}

func (s Set) withNewCA(served Set, want Want, now time.Time) (Set, Change, error) {
	ca, err := newCA(now, want.CALifetime)
	if err != nil {
		return Set{}, "", err
	}
	var crossSigned []*x509.Certificate
	for _, old := range []*Pair{s.CA, served.CA} {
		if old != nil && valid(old.Cert(), now) {
			cert, err := crossSign(old, ca)
			if err != nil {
				return Set{}, "", err
			}
			crossSigned = append(crossSigned, cert)
			break
		}
	}
	s.CA, s.Trusted = ca, Current(slices.Concat([]*x509.Certificate{ca.Cert()}, s.Trusted, served.Trusted), now)
	s, err = s.withServing(crossSigned, want, now)
	return s, NewCA, err
}

func (s Set) withServing(crossSigned []*x509.Certificate, want Want, now time.Time) (_ Set, err error) {
	hosts := []string{want.Host}
	if s.Serving != nil {
		// Keep the old hosts. Otherwise replicas with different host names would replace each other's certificate forever.
		hosts = append(hosts, hostsOf(s.Serving.Cert())...)
	}
	s.Serving, err = newServing(s.CA, hosts, now, want.Lifetime)
	if err != nil {
		return Set{}, err
	}
	s.Serving.appendToChain(crossSigned...)
	return s, nil
}
