package cinder

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize is the maximum size of a Kubernetes Secret.
const maxFileSize = 1 << 20

var looksLikeCloudsYAML = regexp.MustCompile(`(?mi)^[\s{]*["']?clouds["']?\s*:`)

// loadAccount reads configFiles or, if there are none, clouds.yaml or the environment. Its errors never quote a secret.
func loadAccount(configFiles ...string) (account, error) {
	s, source, err := loadSettings(configFiles)
	if err != nil {
		return account{}, fmt.Errorf("OpenStack settings: %w", err)
	}
	acct, err := s.account()
	if err != nil {
		return account{}, fmt.Errorf("OpenStack settings in %s: %w", source, err)
	}
	return acct, nil
}

func loadSettings(configFiles []string) (s settings, source string, err error) {
	env := environment()
	if len(configFiles) > 0 {
		s, err = readConfigFiles(configFiles, env)
		return s, strings.Join(configFiles, ", "), err
	}
	// As with the openstack command, a sourced openrc takes precedence over a clouds.yaml that was not selected.
	if env["cloud"] == "" && env["client-config-file"] == "" && env["auth-url"] != "" {
		return env, "the OS_* variables", nil
	}
	path := cmp.Or(env["client-config-file"], findFile("clouds", searchPath()))
	if path == "" {
		return nil, "", errors.New(
			"none found: pass --cloud-config, provide a clouds.yaml, or set OS_AUTH_URL and credentials")
	}
	s, err = readCloudsYAML(path, env["cloud"], env)
	return s, path, err
}

func readConfigFiles(paths []string, env settings) (settings, error) {
	conf := cloudConf{}
	for _, path := range paths {
		text, err := readText(path)
		switch isYAML := looksLikeCloudsYAML.MatchString(text); {
		case err != nil:
			return nil, err
		case isYAML && len(paths) > 1:
			return nil, fmt.Errorf("%s is a clouds.yaml, which cannot be combined with other files", path)
		case isYAML:
			return readCloudsYAML(path, env["cloud"], env)
		}
		if err := conf.addFile(text); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	path := strings.Join(paths, ", ")
	s, err := conf.global(env["cloud"])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	useClouds, err := s.flag("use-clouds", false)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if !useClouds {
		return s, nil
	}
	cloudsFile := cmp.Or(s["clouds-file"], env["client-config-file"], findFile("clouds", searchPath()))
	if cloudsFile == "" {
		return nil, fmt.Errorf("%s sets use-clouds, and there is no clouds.yaml: set clouds-file", path)
	}
	defaults, err := readCloudsYAML(cloudsFile, cmp.Or(s["cloud"], env["cloud"]), env)
	s.fillDefaults(defaults)
	return s, err
}

func environment() settings {
	s := settings{}
	// Sorted backwards, so that OS_PROJECT_* is set after the older OS_TENANT_* and wins.
	for _, entry := range slices.Backward(slices.Sorted(slices.Values(os.Environ()))) {
		if key, value, _ := strings.Cut(entry, "="); strings.HasPrefix(key, "OS_") {
			s.set(key, value)
		}
	}
	return s
}

// chooseCloud returns name if that cloud exists. If name is "", chooseCloud returns the name of the only cloud.
func chooseCloud[T any](clouds map[string]T, name string) (string, error) {
	names := slices.Sorted(maps.Keys(clouds))
	switch {
	case slices.Contains(names, name):
		return name, nil
	case name == "" && len(names) == 1:
		return names[0], nil
	case name == "":
		return "", fmt.Errorf("it has the clouds %q: set OS_CLOUD to one of them", names)
	}
	return "", fmt.Errorf("it has no cloud %q, only %q", name, names)
}

// readText returns a file as UTF-8 with Unix line endings. It also accepts UTF-16, a byte order mark, CRLF and CR.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(raw) > maxFileSize {
		return "", fmt.Errorf("%s is larger than 1 MiB", path)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return "", fmt.Errorf("%s is not text: save it as UTF-8", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), nil
}
