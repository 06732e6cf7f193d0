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

// maxFileSize is the most that a Secret can hold.
const maxFileSize = 1 << 20

var looksLikeCloudsYAML = regexp.MustCompile(`(?mi)^[\s{]*["']?clouds["']?\s*:`)

// loadAccount reads the files that were named, else clouds.yaml, else the environment. No error quotes a secret.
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
	// As for the openstack command, a clouds.yaml that nobody chose does not beat a sourced openrc.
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
		if err := conf.read(text); err != nil {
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
	s.fill(defaults)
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

// choose returns the cloud of that name, or the only one when no name is given.
func choose[T any](clouds map[string]T, name string) (string, error) {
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

// readText returns a file as UTF-8 with plain line ends, however an editor saved it.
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
