package config

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Admission says what the webhook does about an object that can never work.
type Admission string

// The admission modes.
const (
	Enforce Admission = "enforce"
	Warn    Admission = "warn"
)

// shortestLifetime is the minimum lifetime of a certificate. Validity times are in whole seconds, and a certificate is
// renewed when a third of its lifetime is left.
const shortestLifetime = 5 * time.Second

// WebhookSettings are the settings of the webhook and its certificate.
type WebhookSettings struct {
	Admission Admission
	Address   string
	// URL is where the API server reaches the webhook. If URL is "", the API server uses Service and ServicePort.
	URL         string
	Service     string
	ServicePort int32
	// Host is the name that the API server expects in the certificate.
	Host string
	// Exempt lists namespaces that the webhook ignores, in addition to Kubernetes' and Moorage's own.
	Exempt []string
	// Scheduler is the second scheduler's name, or empty if there is none.
	Scheduler string

	CertDir, InjectCAFrom    string
	CertLifetime, CALifetime time.Duration
}

func (w *WebhookSettings) addFlags(flags *pflag.FlagSet) {
	flags.Var(OneOf(&w.Admission, Enforce, Warn), "admission", "warn turns the webhook's refusals into warnings")
	flags.StringVar(&w.Address, "webhook-bind-address", ":9443", "where the webhook is served, over TLS; 0 is off")
	flags.StringVar(&w.URL, "webhook-url", "", "https://HOST:PORT at which the API server reaches the webhook, "+
		"outside a cluster (default: through --webhook-service)")
	flags.StringVar(&w.Service, "webhook-service", "moorage-webhook",
		"the Service, in --namespace, through which the API server reaches the webhook")
	flags.Int32Var(&w.ServicePort, "webhook-service-port", 443, "the port of --webhook-service")
	flags.StringSliceVar(&w.Exempt, "webhook-exempt-namespaces", nil,
		"namespaces that the webhook leaves alone, beside Kubernetes' and Moorage's own")
	flags.StringVar(&w.Scheduler, "second-scheduler", "",
		"send pods with attachable disks to the scheduler of this name, such as moorage-scheduler, while it is up")

	flags.StringVar(&w.CertDir, "webhook-cert-dir", "",
		"serve tls.crt and tls.key from this directory, and reload them (default: Moorage keeps its own in a Secret)")
	flags.StringVar(&w.InjectCAFrom, "webhook-inject-ca-from", "",
		"NAMESPACE/NAME of the cert-manager Certificate whose CA is to be injected; needs --webhook-cert-dir")
	DurationVar(flags, &w.CertLifetime, "webhook-cert-lifetime", 90*24*time.Hour,
		"how long a serving certificate of Moorage's own lasts")
	DurationVar(flags, &w.CALifetime, "webhook-ca-lifetime", 5*365*24*time.Hour, "how long a CA of Moorage's own lasts")
}

func (w *WebhookSettings) check(run *Run) []error {
	problems := []error{checkAddress("webhook-bind-address", w.Address), w.checkTarget(run.Namespace)}
	w.Exempt = slices.DeleteFunc(w.Exempt, func(name string) bool { return strings.TrimSpace(name) == "" })
	for i := range w.Exempt {
		problems = append(problems, checkNamespace("webhook-exempt-namespaces", &w.Exempt[i]))
	}
	w.Scheduler = strings.TrimSpace(w.Scheduler)
	if w.Scheduler != "" && len(validation.IsDNS1123Subdomain(w.Scheduler)) > 0 {
		problems = append(problems,
			fmt.Errorf("--second-scheduler: %q is not a scheduler's name: use lower-case letters, digits, dots and dashes",
				w.Scheduler))
	}
	if w.ServicePort < 1 || w.ServicePort > 65535 {
		problems = append(problems, fmt.Errorf("--webhook-service-port: %d is not between 1 and 65535", w.ServicePort))
	}
	return append(problems, w.checkCertificate()...)
}

func (w *WebhookSettings) checkTarget(namespace string) error {
	w.URL, w.Service = strings.TrimRight(strings.TrimSpace(w.URL), "/"), strings.TrimSpace(w.Service)
	if w.URL == "" {
		w.Host = w.Service + "." + namespace + ".svc"
		if len(validation.IsDNS1123Label(w.Service)) > 0 {
			return fmt.Errorf(
				"--webhook-service: %q is not a Service's name: use up to 63 lower-case letters, digits and dashes", w.Service)
		}
		return nil
	}
	// The URL is not quoted, in case it holds a password.
	wrong := errors.New("--webhook-url is not of the form https://HOST[:PORT][/PATH], with no user, query or fragment")
	parsed, err := url.Parse(w.URL)
	if err != nil || parsed.Scheme != "https" || parsed.User != nil || strings.ContainsAny(w.URL, "?#") {
		return wrong
	}
	w.URL, w.Host = parsed.String(), strings.ToLower(strings.TrimSuffix(parsed.Hostname(), "."))
	if net.ParseIP(w.Host) == nil && len(validation.IsDNS1123Subdomain(w.Host)) > 0 {
		return wrong
	}
	return nil
}

func (w *WebhookSettings) checkCertificate() []error {
	var problems []error
	if w.CertLifetime < shortestLifetime {
		problems = append(problems,
			fmt.Errorf("--webhook-cert-lifetime must be at least %s, not %s", shortestLifetime, w.CertLifetime))
	}
	if w.CALifetime < shortestLifetime {
		problems = append(problems,
			fmt.Errorf("--webhook-ca-lifetime must be at least %s, not %s", shortestLifetime, w.CALifetime))
	}
	w.InjectCAFrom = strings.TrimSpace(w.InjectCAFrom)
	if w.InjectCAFrom == "" {
		return problems
	}
	if w.CertDir == "" {
		problems = append(problems,
			errors.New("--webhook-inject-ca-from needs --webhook-cert-dir, where that Certificate's Secret is mounted"))
	}
	namespace, name, _ := strings.Cut(w.InjectCAFrom, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
		problems = append(problems,
			fmt.Errorf("--webhook-inject-ca-from: %q is not of the form NAMESPACE/NAME", w.InjectCAFrom))
	}
	return problems
}
