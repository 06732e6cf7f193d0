package cinder

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gophercloud/gophercloud/v2"
	"golang.org/x/text/encoding/unicode"
)

const (
	address   = "https://keystone.invalid/v3"
	cleanConf = "[Global]\nauth-url = " + address +
		"\nusername = ann\npassword = hunter2\ntenant-name = shop\ndomain-name = corp\nregion = west\n"
	cleanYAML = "clouds:\n  prod:\n    region_name: west\n    auth:\n      auth_url: " + address +
		"\n      username: ann\n      password: hunter2\n      project_name: shop\n      user_domain_name: corp\n"
)

// inHome moves the test to an empty directory that holds these files, with no OS_* variables but these.
func inHome(t *testing.T, files map[string]string, env ...string) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OS_") {
			t.Setenv(name, "")
		}
	}
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	for name, content := range files {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEveryWayToWriteTheSameAccount(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanConf)
	edit := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	openrc := []string{
		"OS_AUTH_URL=" + address, "OS_USERNAME=ann", "OS_PASSWORD=hunter2\n", "OS_TENANT_NAME=old", "OS_PROJECT_NAME=shop",
		"OS_USER_DOMAIN_NAME=corp", `OS_REGION_NAME="west"`,
	}
	for name, c := range map[string]struct {
		conf  string
		files map[string]string
		env   []string
	}{
		"cloud.conf":   {conf: cleanConf},
		"BOM and CRLF": {conf: "\ufeff" + edit(cleanConf, "\n", "\r\n")},
		"UTF-16":       {conf: utf16},
		"case and spaces": {
			conf: edit(cleanConf, "[Global]", " [ GLOBAL ] ; ours", "username = ", "\tUserName=", "\n", " \t\n\n"),
		},
		"quotes and comments": {
			conf: "# ours\n" + edit(cleanConf, "hunter2", `"hunter2" # old`, "west", "'west' ; or east"),
		},
		"continued line": {conf: edit(cleanConf, "hunter2", "hun\\\nter2")},
		"other spellings": {
			conf: edit(cleanConf, "auth-url", "auth_url", "tenant-name", "project-name", "region", "region_name"),
		},
		"other sections": {
			conf: "[LoadBalancer]\nregion = east\n" + cleanConf + "[BlockStorage]\nbs-version=v3\nignore-volume-az\n",
		},
		"only a named section": {conf: edit(cleanConf, "[Global]", `[Global "one"]`)},
		"a chosen section": {
			conf: edit(cleanConf, "[Global]", "[Global]\nregion=east\n[Global \"one\"]"), env: []string{"OS_CLOUD=one"},
		},
		"the file beats openrc": {conf: cleanConf, env: []string{"OS_AUTH_URL=https://other.invalid", "OS_PROJECT_ID=other"}},
		"use-clouds": {
			conf:  "[Global]\nuse-clouds = True\nclouds-file = x.yaml\ncloud = prod\nregion = west\n",
			files: map[string]string{"x.yaml": edit(cleanYAML, "west", "east") + "  test: {}\n"},
		},
		"clouds.yaml as the flag": {conf: "\ufeff" + edit(cleanYAML, "\n", "\r\n")},
		"clouds.yaml alone":       {files: map[string]string{"clouds.yaml": cleanYAML}},
		"secure.yaml": {files: map[string]string{
			"clouds.yaml": edit(cleanYAML, "hunter2", "wrong"), "secure.yaml": "clouds: {prod: {auth: {password: hunter2}}}",
		}},
		"a vendor's profile": {files: map[string]string{
			"clouds.yaml":        edit(cleanYAML, "region_name: west", "profile: acme"),
			"clouds-public.yaml": "public-clouds: {acme: {region_name: west}}",
		}},
		"YAML anchors": {
			files: map[string]string{
				"clouds.yaml": edit(cleanYAML, "prod:", "prod: &prod", "west", "east") +
					"  two:\n    <<: *prod\n    region_name: west\n",
			},
			env: []string{"OS_CLOUD=two"},
		},
		"the password from the environment": {
			files: map[string]string{"clouds.yaml": edit(cleanYAML, "hunter2", "")}, env: []string{"OS_PASSWORD=hunter2"},
		},
		"openrc": {env: openrc},
		"openrc beats an unchosen file": {
			env: openrc, files: map[string]string{"clouds.yaml": edit(cleanYAML, "shop", "other")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inHome(t, c.files, c.env...)
			got, err := loadAccount(saved(t, c.conf)...)
			if err != nil {
				t.Fatal(err)
			}
			want := gophercloud.AuthOptions{
				IdentityEndpoint: address, Username: "ann", Password: "hunter2", DomainName: "corp",
				Scope: &gophercloud.AuthScope{ProjectName: "shop", DomainName: "corp"},
			}
			if diff := cmp.Diff(want, got.auth); diff != "" || got.endpoint.Region != "west" {
				t.Errorf("region %q; credentials (-want +got):\n%s", got.endpoint.Region, diff)
			}
		})
	}
}

func TestALaterFileAddsToAnEarlierOne(t *testing.T) {
	inHome(t, nil)
	got, err := loadAccount(slices.Concat(saved(t, cleanConf), saved(t, "[Global]\npassword = newer\n"))...)
	if err != nil || got.auth.Username != "ann" || got.auth.Password != "newer" {
		t.Errorf("got user %q with password %q, and error %v", got.auth.Username, got.auth.Password, err)
	}
}

// saved returns the path of a file with that content, or no path for none.
func saved(t *testing.T, content string) []string {
	if content == "" {
		return nil
	}
	path := filepath.Join(t.TempDir(), "cloud.conf")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{path}
}

func TestSecretsAreReadAsWritten(t *testing.T) {
	inHome(t, nil)
	for _, c := range []struct{ file, written, want string }{
		{cleanConf, `" a#b;c "`, " a#b;c "},
		{cleanConf, `"a\"b\\c"`, `a"b\c`},
		{cleanConf, `'a=b:c'`, `'a=b:c'`},
		{cleanConf, `pä ss`, `pä ss`},
		{cleanConf, `abc\`, `abc\`},
		{cleanConf, `"abc\\"`, `abc\`},
		{cleanYAML, `007`, `007`},
		{cleanYAML, `yes`, `yes`},
		{cleanYAML, `'"a" '`, `"a" `},
	} {
		got, err := loadAccount(saved(t, strings.Replace(c.file, "hunter2", c.written, 1))...)
		if err != nil || got.auth.Password != c.want {
			t.Errorf("%s was read as %q (%v), want %q", c.written, got.auth.Password, err, c.want)
		}
	}
}

func TestCredentials(t *testing.T) {
	type auth = gophercloud.AuthOptions
	for name, c := range map[string]struct {
		given settings
		want  auth
	}{
		"an application credential beats a password, and takes no scope": {
			settings{
				"application-credential-id": "i", "application-credential-secret": "s", "username": "u", "password": "p",
				"tenant-id": "t",
			},
			auth{ApplicationCredentialID: "i", ApplicationCredentialSecret: "s"},
		},
		"an application credential by name": {
			settings{"application-credential-name": "n", "application-credential-secret": "s", "username": "u"},
			auth{ApplicationCredentialName: "n", ApplicationCredentialSecret: "s", Username: "u", DomainID: "default"},
		},
		"IDs beat names": {
			settings{"user-id": "i", "username": "u", "password": "p", "domain-name": "d", "tenant-id": "t", "tenant-name": "n"},
			auth{UserID: "i", Password: "p", Scope: &gophercloud.AuthScope{ProjectID: "t"}},
		},
		"user and project in different domains": {
			settings{"username": "u", "password": "p", "user-domain-name": "ldap", "tenant-name": "n", "tenant-domain-id": "d"},
			auth{
				Username: "u", Password: "p", DomainName: "ldap", Scope: &gophercloud.AuthScope{ProjectName: "n", DomainID: "d"},
			},
		},
		"a trust": {
			settings{"trust-id": "t", "trustee-id": "i", "trustee-password": "p", "tenant-id": "ignored"},
			auth{UserID: "i", Password: "p", Scope: &gophercloud.AuthScope{TrustID: "t"}},
		},
	} {
		got, err := c.given.credentials()
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestBadSettingsNameTheCauseAndNoSecret(t *testing.T) {
	inHome(t, nil)
	for content, want := range map[string]string{
		"\n":                             "no [Global] section",
		"password = hunter2\n":           "line 1 is outside any section",
		"[Global]\npassword hunter2\n":   "line 2 is neither",
		"[Global]\npassword = \"hunter2": "line 2 opens a quote",
		"[Global]\npassword = hunter2\n": "auth-url is missing\nno credentials",
		"[Global \"a\"]\n[Global \"b\"]": "set OS_CLOUD",
		"[Global]\n\x00hunter2":          "is not text",
		strings.Repeat("#", 2<<20):       "larger than 1 MiB",

		cleanConf + "auth-url = keystone:5000":                  "starting with https://",
		cleanConf + "auth-url = https://ann:hunter2@k.invalid":  "must not hold a user",
		cleanConf + "application-credential-secret = hunter2":   "application-credential-id",
		cleanConf + "tls-insecure = hunter2":                    "tls-insecure must be true or false",
		cleanConf + "os-endpoint-type = private":                "public, internal or admin",
		cleanConf + "ca-file = missing.pem":                     "missing.pem",
		cleanConf + "use-clouds = true\nclouds-file = none.yml": "none.yml",

		"clouds:\n":                          "lists no clouds",
		"clouds:\n  prod:\n":                 "auth-url is missing",
		"clouds:\n  prod: hunter2\n":         "near line 2",
		"clouds:\n  prod:\n\tauth: hunter2":  "near line 3",
		"clouds: {a: {password: *hunter2}}":  "not YAML",
		cleanYAML + "  test: {}\n":           `["prod" "test"]: set OS_CLOUD`,
		"clouds: &a {b: {auth: *a, <<: *a}}": "cloud.conf",
	} {
		_, err := loadAccount(saved(t, content)...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.80q: got %v, want %q and no secret", content, err, want)
		}
	}
}

func TestCertificates(t *testing.T) {
	keystone := httptest.NewTLSServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer keystone.Close()
	inHome(t, map[string]string{
		"ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: keystone.Certificate().Raw})),
	})
	for setting, want := range map[string]string{
		"": "unknown authority", "ca-file = ca.pem": "401", "tls-insecure = True": "401",
	} {
		_, failure := logIn(t.Context(), saved(t, strings.Replace(cleanConf, address, keystone.URL, 1)+setting))
		if failure == nil || !strings.Contains(failure.Error(), want) {
			t.Errorf("with %q: got %v, want %q", setting, failure, want)
		}
	}
}
