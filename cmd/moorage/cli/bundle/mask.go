package bundle

import (
	"regexp"
	"strings"
)

// Error messages can quote mount options, command lines, URLs, headers and request bodies. If it is unclear where a
// secret ends, this file masks too much rather than too little.

const (
	// secretName matches the end of a name such as DB_PASSWORD or secretAccessKey.
	secretName = `(?:pass(?:word|wd|phrase)2?|secret|token|credentials?|signature|authorization|cookie|` +
		`(?:access|api|account|secret|user|admin|private|shared|encryption|auth)[_-]?key(?:[_-]?id)?)`
	// shortName matches names that indicate a secret only as a whole word. The word may follow an escape such as \n.
	shortName = `(?:^|[^a-z]|\\[nt])(?:pass|pwd|sig)`
	equals    = `[ \t]*(?:=|%3d|\\+u003d)[ \t]*`
	quote     = `(?:\\*["'])`
)

var (
	secretKey = regexp.MustCompile(`(?i)^(?:.*(?:` + secretName + `|` + shortName + `)|--key)$`)
	// beforeSecret matches the text that introduces a secret: name=, "name": or --name.
	beforeSecret = regexp.MustCompile(`(?i)(?:` + secretName + `|` + shortName + `)(?:` + quote + `?(?:` + equals +
		`>?|[ \t]*:)[ \t]*)|` +
		`(?:^|[^a-z]|\\[nt])key` + equals + `|` +
		`(?:^|[\s"'\[])--?(?:[a-z0-9_-]*` + secretName + `|pass|key)(?:` + quote + `,\s*|` + quote + `?\s+)|` +
		`\bbearer\s+`)
	wholeLine = regexp.MustCompile(`(?i)authorization|cookie`)
	// An unquoted value ends at a space, or where the next option begins.
	endOfValue   = regexp.MustCompile(`\s|[,;&][A-Za-z_][\w.-]*=`)
	openingQuote = regexp.MustCompile(`^` + quote)
	// In "cannot get token: context canceled", what follows the colon is an error and not a value.
	startOfError = regexp.MustCompile(`(?i)^(?:failed|error|cannot|could|unable|not?|the|invalid|context|rpc|secrets?)\s`)

	// secretForms match secrets that can be recognized without a name. The text between the two groups is masked.
	secretForms = []*regexp.Regexp{
		regexp.MustCompile(`(?s)(-----BEGIN [A-Z0-9 ]+-----).*?(-----END [A-Z0-9 ]+-----|$)`),
		regexp.MustCompile(`((?:\\*/){2}[^\s/:]*:)\S*(@)`), // The password of a URL, which may have @ and / in it.
		regexp.MustCompile(`(://)[^\s/:@]+(@[^\s:]*(?:[/\s]|$))`),
		regexp.MustCompile(`((?:^|[\s"'=])[\w.-]+:)[^\s/:]\S*(@(?:tcp|unix)\()`),
		regexp.MustCompile(`(?i)(\buser(?:name)?=[^\s,%]+%)[^\s,]+()`), // The user%password of SMB.
		regexp.MustCompile(`(?i)(<\w*` + secretName + `>)[^<]+(<)`),
		// An AWS access key's ID, a JSON web token, a Keystone token and a Ceph key.
		regexp.MustCompile(
			`()\b(?:A[KS]IA[0-9A-Z]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|gAAAAA[\w=-]{20,}|AQ[\w+/]{36}==)()`),
	}
)

// maskText removes the secrets from plain text. The caller must already have decoded any surrounding JSON string.
func maskText(text string) string {
	for _, form := range secretForms {
		text = form.ReplaceAllString(text, "${1}"+removed+"${2}")
	}
	var masked strings.Builder
	isID := !strings.ContainsAny(text, " \t\n\"'")
	done := 0
	for _, match := range beforeSecret.FindAllStringIndex(text, -1) {
		lead, rest := text[match[0]:match[1]], text[match[1]:]
		afterColon := strings.HasSuffix(strings.TrimSpace(lead), ":")
		if match[1] < done || afterColon && startOfError.MatchString(rest) ||
			afterColon && isID && strings.Contains(text[:match[0]], ":") { // An ARN, or a volume's handle.
			continue
		}
		start, end := findValue(rest, wholeLine.MatchString(lead))
		if start < end {
			masked.WriteString(text[done:match[1]+start] + removed)
			done = match[1] + end
		}
	}
	return masked.String() + text[done:]
}

// findValue returns the bounds of the value at the start of text, without its quotes.
func findValue(text string, toEndOfLine bool) (start, end int) {
	if opening := openingQuote.FindString(text); opening != "" {
		return len(opening), findClosingQuote(text, opening)
	}
	switch next := endOfValue.FindStringIndex(text); {
	case strings.HasPrefix(text, "[") && strings.Contains(text, "]"):
		return 0, max(strings.Index(text, "]")+1, append(next, len(text))[0])
	case toEndOfLine:
		return 0, strings.Index(text+"\n", "\n")
	case next != nil:
		return 0, next[0]
	default:
		return 0, len(text)
	}
}

// findClosingQuote returns the index of the closing quote, or len(text) if the message was cut off. It skips a quote
// that is escaped more deeply than the opening quote.
func findClosingQuote(text, opening string) int {
	depth, backslashes := len(opening)-1, 0
	for i := len(opening); i < len(text); i++ {
		// Each backslash at the end of the value adds twice the length of the opening quote.
		if text[i] == opening[depth] && backslashes%(2*len(opening)) == depth {
			return i - depth
		}
		backslashes++
		if text[i] != '\\' {
			backslashes = 0
		}
	}
	return len(text)
}
