package config

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/pflag"
)

// DefaultExtenderAddress is on loopback, for a scheduler in the same pod or on the same host network.
const DefaultExtenderAddress = "127.0.0.1:8090"

// ExtenderSettings are the settings of the scheduler extender.
type ExtenderSettings struct {
	Address string
	// CertDir holds tls.crt and tls.key. If CertDir is "", the extender serves plain HTTP.
	CertDir string
	// ClientCA is the file of the CA that signs the scheduler's client certificate.
	ClientCA string
	// ServeBind allows callers on loopback to use the bind verb without a client certificate.
	ServeBind bool
}

// BindNeedsCertificate reports whether the bind verb requires a client certificate. If it does and ClientCA is not set,
// no client can bind.
func (e *ExtenderSettings) BindNeedsCertificate() bool {
	return !e.ServeBind || e.ClientCA != "" || !e.onLoopback()
}

func (e *ExtenderSettings) onLoopback() bool {
	host, _, _ := net.SplitHostPort(e.Address)
	return IsLoopback(host)
}

// IsLoopback reports whether host is localhost or a loopback address.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func (e *ExtenderSettings) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&e.Address, "extender-bind-address", DefaultExtenderAddress,
		"where the scheduler extender is served; plain HTTP on loopback only; 0 is off")
	flags.StringVar(&e.CertDir, "extender-cert-dir", "",
		"serve the extender over TLS with tls.crt and tls.key from this directory, and reload them")
	flags.StringVar(&e.ClientCA, "extender-client-ca", "",
		"file of the CA that signs the scheduler's client certificate, which may then call /bind")
	flags.BoolVar(&e.ServeBind, "extender-serve-bind", false,
		"serve /bind on loopback with no client certificate, "+
			"for a second scheduler in the same pod; never on a host's network")
}

func (e *ExtenderSettings) check(run *Run) []error {
	e.Address = strings.TrimSpace(e.Address)
	if err := checkAddress("extender-bind-address", e.Address); err != nil {
		return []error{err}
	}
	switch {
	case e.ServeBind && e.Address != Off && !e.onLoopback():
		return []error{
			fmt.Errorf("--extender-serve-bind is for loopback only. To serve /bind on %q, set --extender-client-ca instead",
				e.Address),
		}
	case e.Address == Off || e.CertDir != "" || !run.Runs(Extender):
		return nil
	case !e.onLoopback():
		return []error{
			fmt.Errorf("--extender-bind-address: %q is not on loopback, so it needs TLS: set --extender-cert-dir, or use %s",
				e.Address, DefaultExtenderAddress),
		}
	case e.ClientCA != "":
		return []error{errors.New("--extender-client-ca needs --extender-cert-dir: client certificates are a part of TLS")}
	}
	return nil
}
