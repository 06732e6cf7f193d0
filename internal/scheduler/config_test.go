package scheduler_test

import (
	"strings"
	"testing"
	"time"

	"moorage.dev/moorage/internal/scheduler"
)

// That kube-scheduler takes what is printed is tested in test/e2e/extender.
func TestConfig(t *testing.T) {
	const remote = "https://extender.example.com:8090"
	for name, test := range map[string]struct {
		options    scheduler.Options
		has, lacks []string
		refusal    []string
	}{
		"default": {
			options: scheduler.Options{URL: " 127.0.0.1:8090/ "},
			has: []string{
				"urlPrefix: http://127.0.0.1:8090\n", "ignorable: true", "percentageOfNodesToScore: 100", "nodeCacheCapable: true",
			},
			lacks: []string{"bindVerb", "leaderElection", "profiles", "tlsConfig", "clientConnection"},
		},
		"second": {
			options: scheduler.Options{Setup: scheduler.Second, URL: "HTTP://localhost:8090"},
			has: []string{
				"ignorable: false", "bindVerb: bind", "schedulerName: moorage-scheduler", "resourceName: moorage-scheduler",
				"resourceNamespace: storage",
			},
		},
		"TLS": {
			options: scheduler.Options{Setup: scheduler.Second, URL: remote, CAFile: "/a: b", CertFile: "/c", KeyFile: "/k"},
			has:     []string{"enableHTTPS: true", "caFile: '/a: b'", "keyFile: /k"},
		},
		"plain off loopback": {
			options: scheduler.Options{URL: "http://extender.example.com"}, refusal: []string{"--extender-url must be https"},
		},
		"no CA":            {options: scheduler.Options{URL: remote}, refusal: []string{"--ca-file"}},
		"a CA with no TLS": {options: scheduler.Options{URL: "[::1]:1", CAFile: "/a"}, refusal: []string{"--ca-file"}},
		"no client": {
			options: scheduler.Options{Setup: scheduler.Second, URL: remote, CAFile: "/a"}, refusal: []string{"--cert-file"},
		},
		"all at once": {
			options: scheduler.Options{URL: "https://u:p@h", KeyFile: "/k"}, refusal: []string{"--extender-url", "--key-file"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.options.Namespace, test.options.Timeout = "storage", time.Second
			text, err := scheduler.Config(test.options)
			if (err != nil) != (test.refusal != nil) {
				t.Fatalf("got the error %v", err)
			}
			if err != nil {
				text = []byte(err.Error())
			}
			for _, want := range append(test.has, test.refusal...) {
				if !strings.Contains(string(text), want) {
					t.Errorf("%q is missing from:\n%s", want, text)
				}
			}
			for _, unwanted := range test.lacks {
				if strings.Contains(string(text), unwanted) {
					t.Errorf("%q is in:\n%s", unwanted, text)
				}
			}
		})
	}
}
