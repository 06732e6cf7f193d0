package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/internal/terminal"
)

// A tenant can put any character into a claimName, an event or a tag. Some of them control a terminal, such as U+009B,
// or reverse the text after them, such as U+202E, and the JSON and YAML libraries print those as they are.

func isUnprintable(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }

func escapeWith(text []byte, escape func(rune) string) []byte {
	if !bytes.ContainsFunc(text, isUnprintable) {
		return text
	}
	var out bytes.Buffer
	for _, r := range string(text) {
		if isUnprintable(r) {
			out.WriteString(escape(r))
		} else {
			out.WriteRune(r)
		}
	}
	return out.Bytes()
}

func asJSONEscape(r rune) string {
	if high, low := utf16.EncodeRune(r); high != unicode.ReplacementChar {
		return fmt.Sprintf(`\u%04x\u%04x`, high, low)
	}
	return fmt.Sprintf(`\u%04x`, r)
}

// asYAMLEscape differs from asJSONEscape, because YAML has no surrogate pairs.
func asYAMLEscape(r rune) string {
	if utf16.RuneLen(r) == 2 {
		return fmt.Sprintf(`\U%08x`, r)
	}
	return fmt.Sprintf(`\u%04x`, r)
}

// JSONWriter escapes the unprintable characters in the JSON that is written to it. Each write must hold whole values.
type JSONWriter struct{ Out io.Writer }

func (w JSONWriter) Write(text []byte) (int, error) {
	if _, err := w.Out.Write(escapeWith(text, asJSONEscape)); err != nil {
		return 0, err
	}
	return len(text), nil
}

// YAML returns the JSON form of a value as YAML that has only printable characters, and decodes to the same strings.
func YAML(value any) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	text, err = yaml.JSONToYAML(escapeWith(text, asYAMLEscape))
	if err != nil || !bytes.ContainsFunc(text, isUnprintable) {
		return text, err
	}
	// YAML has escapes only within double quotes.
	var document yamlv3.Node
	if err := yamlv3.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	quoteUnprintable(&document)
	var out bytes.Buffer
	encoder := yamlv3.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err = encoder.Encode(&document)
	return escapeWith(out.Bytes(), asYAMLEscape), err
}

func quoteUnprintable(node *yamlv3.Node) {
	if strings.ContainsFunc(node.Value, isUnprintable) {
		node.Style = yamlv3.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteUnprintable(child)
	}
}

// escapeStrings returns decoded JSON with every string as the text formats print it. It is applied to a template's
// input and not to its output, so that the template's own tabs and newlines stay, and a name cannot add a line.
func escapeStrings(decoded any) any {
	switch value := decoded.(type) {
	case string:
		return terminal.Printable(value)
	case []any:
		for i := range value {
			value[i] = escapeStrings(value[i])
		}
	case map[string]any:
		escaped := make(map[string]any, len(value))
		for key, field := range value {
			escaped[terminal.Printable(key)] = escapeStrings(field)
		}
		return escaped
	}
	return decoded
}
