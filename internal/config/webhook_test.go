package config

import (
	"strings"
	"testing"
)

func TestWebhookFlags(t *testing.T) {
	for args, want := range map[string]string{
		"--admission=WARN --webhook-url=HTTPS://Example.com:8443/hooks/ --webhook-exempt-namespaces=a,,b": "",
		"--webhook-url=https://[::1]:9443":                       "",
		"--webhook-url=http://example.com":                       "--webhook-url",
		"--webhook-url=https://me:hunter2@example.com":           "--webhook-url",
		"--webhook-service=Web.Hook":                             "--webhook-service",
		"--webhook-service-port=0":                               "--webhook-service-port",
		"--webhook-exempt-namespaces=a,B_":                       `"B_"`,
		"--webhook-cert-lifetime=1s":                             "at least 5s",
		"--webhook-inject-ca-from=a/b":                           "needs --webhook-cert-dir",
		"--webhook-cert-dir=/tls --webhook-inject-ca-from=plain": "NAMESPACE/NAME",
		"--second-scheduler=My/Scheduler":                        "--second-scheduler",
	} {
		problems := Problems(strings.Fields(args))
		if want == "" && len(problems) == 0 {
			continue
		}
		if want == "" || len(problems) != 1 || !strings.Contains(problems[0].Error(), want) ||
			strings.Contains(problems[0].Error(), "hunter2") {
			t.Errorf("%s: the problems are %v, want %q", args, problems, want)
		}
	}
}
