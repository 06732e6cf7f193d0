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
		"--extender-serve-bind":                                 "",
		"--extender-serve-bind --extender-bind-address=:1":      "loopback only",
		"--extender-client-ca=/ca":                              "needs --extender-cert-dir",
	} {
		err := errors.Join(config.Problems(append(strings.Fields(args), "--scrub-image=moorage:test"))...)
		if (err != nil) != (want != "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestBindIsOpenOnlyOnRequest(t *testing.T) {
	const loopback = "127.0.0.1:1"
	for settings, open := range map[config.ExtenderSettings]bool{
		{Address: loopback}:                                  false,
		{Address: loopback, ServeBind: true}:                 true,
		{Address: loopback, ServeBind: true, ClientCA: "ca"}: false,
		{Address: loopback, ClientCA: "ca"}:                  false,
		{Address: ":1"}:                                      false,
		{Address: ":1", ServeBind: true}:                     false,
	} {
		if settings.BindNeedsCertificate() == open {
			t.Errorf("with %+v, /bind is open to all: %t", settings, !open)
		}
	}
}
