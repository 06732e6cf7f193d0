package cinder

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// cloudEntry keeps each value as it was written, so that the password 007 does not become a number.
// gophercloud's own reader is not used: it panics on an entry without auth, and its errors quote values.
type cloudEntry map[string]yaml.Node

var lineOfError = regexp.MustCompile(`line \d+`)

// readCloudsYAML returns one cloud's settings. secure.yaml overrides them, and the vendor profile supplies defaults.
func readCloudsYAML(path, name string, env settings) (settings, error) {
	clouds, err := readEntries(path, "clouds")
	if err != nil {
		return nil, err
	}
	if len(clouds) == 0 {
		return nil, fmt.Errorf("%s lists no clouds", path)
	}
	name, err = chooseCloud(clouds, name)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}

	dirs := append([]string{filepath.Dir(path)}, searchPath()...)
	secure, err := readEntries(cmp.Or(env["client-secure-file"], findFile("secure", dirs)), "clouds")
	if err != nil {
		return nil, err
	}
	s := settings{}
	s.set("region", env["region"])
	s.set("endpoint-type", env["endpoint-type"])
	s.fillDefaults(secure[name].settings())
	s.fillDefaults(clouds[name].settings())

	if profile := cmp.Or(s["profile"], s["cloud"]); profile != "" {
		public, err := readEntries(findFile("clouds-public", dirs), "public-clouds")
		if err != nil {
			return nil, err
		}
		s.fillDefaults(public[profile].settings())
	}
	// If the files omit a secret or a TLS file, take it from the environment.
	for _, key := range []string{"ca-file", "cert-file", "key-file", "password"} {
		s.set(key, cmp.Or(s[key], env[key]))
	}
	if s["application-credential-id"] != "" || s["application-credential-name"] != "" {
		s.fillDefaults(settings{"application-credential-secret": env["application-credential-secret"]})
	}
	return s, nil
}

// readEntries returns the clouds under a file's top-level key. It returns nil if path is "".
func readEntries(path, topKey string) (map[string]cloudEntry, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	var top map[string]yaml.Node
	var entries map[string]cloudEntry
	err = yaml.Unmarshal([]byte(text), &top)
	for key, node := range top {
		if err == nil && strings.EqualFold(key, topKey) {
			err = node.Decode(&entries)
		}
	}
	if err != nil {
		// The parser's own message may quote a secret.
		return nil, fmt.Errorf("%s: near %s: this is not YAML of the form {%s: {NAME: {auth: "+
			"...}}}; look for tabs, repeated keys and unquoted values",
			path, cmp.Or(lineOfError.FindString(err.Error()), "the top"), topKey)
	}
	return entries, nil
}

func (e cloudEntry) settings() settings {
	s := settings{}
	add := func(entry cloudEntry) {
		for key, node := range entry {
			if node.Alias != nil {
				node = *node.Alias
			}
			if node.Kind == yaml.ScalarNode && node.Tag != "!!null" {
				s.set(key, node.Value)
			}
		}
	}
	add(e)
	for key, node := range e {
		if !strings.EqualFold(key, "auth") {
			continue
		}
		var auth cloudEntry
		if err := node.Decode(&auth); err == nil {
			add(auth)
		}
	}
	return s
}

// searchPath is where OpenStack's clients look for their files.
func searchPath() []string {
	dirs := []string{"."}
	if config, err := os.UserConfigDir(); err == nil {
		dirs = append(dirs, filepath.Join(config, "openstack"))
	}
	return append(dirs, "/etc/openstack")
}

func findFile(base string, dirs []string) string {
	for _, dir := range dirs {
		for _, ext := range []string{".yaml", ".yml"} {
			path := filepath.Join(dir, base+ext)
			if _, err := os.Stat(path); err == nil {
				return path
			}
		}
	}
	return ""
}
