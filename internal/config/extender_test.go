package config_test

import (
	"errors"
	"strings"
	"testing"

	"moorage.dev/moorage/internal/config"
)

func TestExtenderNeedsTLSOffLoopback(t *testing.T) {
	for args, want := range map[string]string{
		"--extender-bind-address=[::1]:1":                       "",
		"--extender-bind-address=LOCALHOST:1":                   "",
		"--extender-bind-address=0":                             "",
		"--extender-bind-address=:1 --extender-cert-dir=/certs": "",
		"--extender-bind-address=:1 --components=reconciler":    "",
		"--extender-bind-address=:1":                            "needs TLS",
		"--extender-bind-address=localhost.example.com:1":       "needs TLS",
		"--extender-bind-address=8090":                          "HOST:PORT",
		"--extender-client-ca=/ca":                              "needs --extender-cert-dir",
	} {
		err := errors.Join(config.Problems(append(strings.Fields(args), "--scrub-image=moorage:test"))...)
		if (err != nil) != (want != "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestBindNeedsACertificateOffLoopback(t *testing.T) {
	for settings, want := range map[config.ExtenderSettings]bool{
		{Address: "127.0.0.1:1"}: false, {Address: ":1"}: true, {Address: "127.0.0.1:1", ClientCA: "/ca"}: true,
	} {
		if settings.BindNeedsCertificate() != want {
			t.Errorf("%+v: want %t", settings, want)
		}
	}
}
