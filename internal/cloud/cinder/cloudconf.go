package cinder

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var (
	sectionLine = regexp.MustCompile(`^\[\s*([\w-]+)\s*(?:"([^"]*)")?\s*\]\s*(?:[;#].*)?$`)
	settingLine = regexp.MustCompile(`^([\w-]+)[\s\pZ]*(?:[=:](.*)|[;#].*)?$`)
	secretLine  = regexp.MustCompile(`(?i)^[\w-]*(password|secret)\s*[=:][^"]*$`)
	assignment  = regexp.MustCompile(`^[\w-]+\s*[=:]\s*[^=\s]`)
	escapes     = map[rune]rune{'\\': '\\', 'n': '\n', 't': '\t', 'b': '\b'}
)

// cloudConf has the [Global] and [Global "name"] sections of the stock driver's cloud.conf, by name. Other sections
// belong to other programs, which share the file.
type cloudConf map[string]settings

// addFile parses the text of a file in git-config's format, and adds its [Global] sections.
func (globals cloudConf) addFile(text string) error {
	var section settings
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		line, number := strings.TrimSpace(lines[i]), i+1
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		if header := sectionLine.FindStringSubmatch(line); header != nil {
			section = settings{}
			if strings.EqualFold(header[1], "global") {
				section.fillDefaults(globals[header[2]])
				globals[header[2]] = section
			}
			continue
		}
		for strings.HasSuffix(line, `\`) && i+1 < len(lines) && !endsSecret(line, lines[i+1]) {
			i++
			line = strings.TrimSuffix(line, `\`) + strings.TrimRightFunc(lines[i], unicode.IsSpace)
		}
		setting := settingLine.FindStringSubmatch(line)
		if setting == nil {
			return fmt.Errorf("line %d is neither [Section] nor key = value", number)
		}
		if section == nil {
			return fmt.Errorf("line %d is outside any section: put [Global] above it", number)
		}
		value, closed := unquote(setting[2])
		if !closed {
			return fmt.Errorf(`line %d opens a quote and does not close it: write a quote inside a value as \"`, number)
		}
		if !strings.ContainsAny(line, "=:") {
			value = "true"
		}
		section.set(setting[1], value)
	}
	return nil
}

// endsSecret reports whether a line's final backslash is the last character of a password, and does not join the next
// line.
func endsSecret(line, next string) bool {
	next = strings.TrimSpace(next)
	return secretLine.MatchString(line) &&
		(next == "" || next[0] == '#' || next[0] == ';' || sectionLine.MatchString(next) || assignment.MatchString(next))
}

// global returns the section with that name. If name is "" or no section has it, global returns the unnamed section. If
// name is "" and there is no unnamed section, global returns the only section.
func (globals cloudConf) global(name string) (settings, error) {
	if len(globals) == 0 {
		return nil, errors.New("it has no [Global] section")
	}
	if globals[name] == nil && globals[""] != nil {
		name = "" // With use-clouds, OS_CLOUD may name an entry of clouds.yaml instead of a section.
	}
	name, err := chooseCloud(globals, name)
	return globals[name], err
}

// unquote reads a value as the stock driver does: outside double quotes, # and ; start a comment.
func unquote(raw string) (value string, closed bool) {
	var out []rune
	quoted, kept := false, 0
	in := []rune(strings.TrimSpace(raw))
	for i := 0; i < len(in) && (quoted || in[i] != '#' && in[i] != ';'); i++ {
		switch c, last := in[i], i+1 == len(in); {
		case c == '"':
			quoted = !quoted
		case c == '\\' && !last && in[i+1] == '"':
			i++
			out = append(out, '"')
		case c == '\\' && !last && quoted && escapes[in[i+1]] != 0:
			i++
			out = append(out, escapes[in[i]])
		default:
			out = append(out, c)
		}
		if quoted || !unicode.IsSpace(in[i]) {
			kept = len(out)
		}
	}
	return string(out[:kept]), !quoted
}
