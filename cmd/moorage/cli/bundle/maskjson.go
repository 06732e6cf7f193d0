package bundle

import (
	"bytes"
	"encoding/json"
	"strings"
)

// maskJSON decodes each string of a valid JSON document, masks it, and encodes it again. This way every field is
// covered, no escape hides a secret, and the document stays valid.
//
// With byKey, the value of a key such as "password" is masked too. Do not use byKey for the bundle's own objects: a
// label can have such a key, and selectors depend on its value.
func maskJSON(document []byte, byKey bool) []byte {
	var (
		masked   = make([]byte, 0, len(document))
		previous string
		// harmless caches the strings that need no masking. Most strings are keys or labels that repeat many times.
		harmless = map[string]bool{}
	)
	for {
		start := bytes.IndexByte(document, '"')
		if start < 0 {
			return append(masked, document...)
		}
		end := start + 1
		for ; document[end] != '"'; end++ {
			if document[end] == '\\' {
				end++
			}
		}
		between, literal := document[:start], document[start:end+1]
		document = document[end+1:]

		var text string
		_ = json.Unmarshal(literal, &text) // The document is valid.
		isValue, clean := string(bytes.TrimSpace(between)) == ":", text
		switch {
		case byKey && text != "" && (isValue || strings.HasPrefix(previous, "-")) && secretKey.MatchString(previous):
			clean = removed
		case isValue && previous == "message":
			clean = maskText(text)
		case isDocument(text):
			clean = string(maskJSON([]byte(text), true)) // One of Moorage's records, which must stay readable.
		case !harmless[text]:
			clean = maskText(text)
			harmless[text] = clean == text
		}
		previous = text
		if clean != text {
			literal, _ = json.Marshal(clean) // A string always encodes.
		}
		masked = append(append(masked, between...), literal...)
	}
}

func isDocument(text string) bool {
	return (strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[")) && json.Valid([]byte(text))
}
