package symptom

import (
	"regexp"
	"strings"
	"sync"
)

// maxMessage bounds the work that a tenant's message can cause. The kubelet keeps 4096 bytes of a termination message.
const maxMessage = 8192

// entry is one row of a table of errors. The first entry that applies wins.
type entry struct {
	name    Name
	pattern pattern
	// when is a further condition. It may be nil.
	when condition
	word wording
}

// evidence is a text that an entry's pattern has matched.
type evidence struct {
	Subject
	text text
	// captured holds the pattern's named groups. They are a tenant's text until they have been validated.
	captured map[string]string
}

type condition func(evidence) bool

func recognise(table []entry, s Subject, texts ...text) (Symptom, bool) {
	row, e := findEntry(table, s, texts)
	if row == nil {
		return Symptom{}, false
	}
	cause, fix := row.word(e)
	return Symptom{Name: row.name, Cause: e.fillIn(cause), Fix: e.fillIn(fix)}, true
}

func findEntry(table []entry, s Subject, texts []text) (*entry, evidence) {
	for i, row := range table {
		for _, t := range texts {
			captured, found := row.pattern.find(t)
			e := evidence{Subject: s, text: t, captured: captured}
			if found && (row.when == nil || row.when(e)) {
				return &table[i], e
			}
		}
	}
	return nil, evidence{}
}

// text is a message, or a line of one. Both forms have the same offsets.
type text struct{ original, lower string }

func newText(s string) text {
	s = strings.Join(strings.Fields(s), " ")
	lower := []byte(s)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' { // strings.ToLower can change the length.
			lower[i] = b + 'a' - 'A'
		}
	}
	return text{original: s, lower: string(lower)}
}

// unescape undoes the quoting that an error gets when a driver wraps it or logs it as JSON.
var unescape = strings.NewReplacer(`\\\"`, `"`, `\"`, `"`, `\n`, "\n", `\t`, " ")

// shorten drops the middle of a long message. Its start names the operation, and its end has the innermost error.
func shorten(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return message[:maxMessage/2] + "\n" + message[len(message)-maxMessage/2:]
}

func asOneLine(message string) text { return newText(unescape.Replace(shorten(message))) }

// pattern is a list of alternatives. It is compiled on first use, because most commands never need it.
type pattern func() []*regexp.Regexp

// anyOf takes regular expressions in lower case. Begin each with literal text: the search for that is many times faster
// than the search for an alternation.
func anyOf(expressions ...string) pattern {
	return sync.OnceValue(func() []*regexp.Regexp {
		compiled := make([]*regexp.Regexp, len(expressions))
		for i, expression := range expressions {
			compiled[i] = regexp.MustCompile(expression)
		}
		return compiled
	})
}

func (p pattern) find(t text) (captured map[string]string, found bool) {
	for _, re := range p() {
		if prefix, _ := re.LiteralPrefix(); !strings.Contains(t.lower, prefix) {
			continue
		}
		at := re.FindStringSubmatchIndex(t.lower)
		if at == nil {
			continue
		}
		captured = map[string]string{}
		for i, group := range re.SubexpNames() {
			if group != "" && at[2*i] >= 0 {
				captured[group] = t.original[at[2*i]:at[2*i+1]]
			}
		}
		return captured, true
	}
	return nil, false
}

func (p pattern) matches(t text) bool {
	_, found := p.find(t)
	return found
}

// mentions is the condition that the text also matches one of the expressions.
func mentions(expressions ...string) condition {
	p := anyOf(expressions...)
	return func(e evidence) bool { return p.matches(e.text) }
}

func not(c condition) condition { return func(e evidence) bool { return !c(e) } }

func both(a, b condition) condition { return func(e evidence) bool { return a(e) && b(e) } }

func either(a, b condition) condition { return func(e evidence) bool { return a(e) || b(e) } }
