package terminal

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// looksLikeCommand matches a command with a flag, wherever it stands in a sentence.
var looksLikeCommand = regexp.MustCompile(`\b(` + strings.Join(programs, "|") + `) [^.]* --?\w`)

// Fold wraps the long lines of a finished message, and keeps their indents. It leaves the rows of a table alone, and
// any line with a command that it could not set apart. Without a terminal it changes nothing, so that a log has each
// message on one line.
func (s Style) Fold(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		body := strings.TrimSpace(line)
		if s.Width == 0 || utf8.RuneCountInString(line) <= s.Width || strings.Contains(body, "  ") || hidesCommand(body) {
			out.WriteString(line)
			continue
		}
		indent, _, _ := strings.Cut(line, body)
		out.WriteString(strings.TrimSuffix(s.WrapInstruction(indent, body), "\n"))
		if strings.HasSuffix(line, "\n") {
			out.WriteString("\n")
		}
	}
	return out.String()
}

func hidesCommand(text string) bool {
	for text != "" {
		var prose string
		prose, _, text = cutCommand(text)
		if looksLikeCommand.MatchString(prose) {
			return true
		}
	}
	return false
}
