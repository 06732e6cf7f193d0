package class

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Refusal is everything that is wrong with a class, or with a claim for it.
type Refusal struct {
	Subject  string
	Problems []Problem
}

// Problem is one fault.
type Problem struct {
	// Parameter is the key as it was written, or "" where no one parameter is at fault.
	Parameter string
	Why       string
	// StockTakes is set where the stock provisioner would honour or ignore what Moorage refuses.
	StockTakes bool
}

func (p Problem) String() string {
	if p.Parameter == "" {
		return p.Why
	}
	return fmt.Sprintf("parameter %.80q %s", p.Parameter, p.Why)
}

func (r *Refusal) Error() string {
	texts := make([]string, len(r.Problems))
	for i, p := range r.Problems {
		texts[i] = p.String()
	}
	return r.Subject + ": " + strings.Join(texts, "; ")
}

// StockTakes reports whether the stock provisioner would go ahead all the same.
func (r *Refusal) StockTakes() bool {
	return !slices.ContainsFunc(r.Problems, func(p Problem) bool { return !p.StockTakes })
}

func (r *Refusal) addf(parameter, format string, args ...any) {
	r.Problems = append(r.Problems, Problem{Parameter: parameter, Why: fmt.Sprintf(format, args...)})
}

// tolerated adds a problem that the stock provisioner passes over.
func (r *Refusal) tolerated(parameter, format string, args ...any) {
	r.addf(parameter, format, args...)
	r.Problems[len(r.Problems)-1].StockTakes = true
}

func (r *Refusal) orNil() error {
	if len(r.Problems) == 0 {
		return nil
	}
	return r
}

// parameter is one entry of a class. Its key is in lower case and under its present name.
type parameter struct {
	written, key, value string
	refusal             *Refusal
}

var presentNames = map[string]string{sidecarPrefix + "fstype": "fstype", "volumetype": "type"}

// parameters cleans up the entries, in a fixed order. One setting may come in two spellings only if they agree.
func parameters(entries map[string]string, r *Refusal) []parameter {
	var all []parameter
	first := map[string]parameter{}
	for _, written := range slices.Sorted(maps.Keys(entries)) {
		p := parameter{written: written, key: strings.ToLower(trim(written)), value: trim(entries[written]), refusal: r}
		if name, renamed := presentNames[p.key]; renamed {
			p.key = name
		}
		if other, again := first[p.key]; !again {
			first[p.key] = p
			all = append(all, p)
		} else if other.value != p.value {
			p.refuse("contradicts %.80q: keep one", other.written)
		}
	}
	return all
}

func trim(text string) string {
	const byteOrderMark = '\uFEFF'
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark })
}

func (p parameter) refuse(format string, args ...any) { p.refusal.addf(p.written, format, args...) }

func (p parameter) unsupported(format string, args ...any) {
	p.refusal.tolerated(p.written, format, args...)
}

// flag refuses what is neither true nor false, where the stock driver would silently leave a disk unencrypted.
func (p parameter) flag() bool {
	switch strings.ToLower(p.value) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0", "":
	default:
		p.unsupported("must be true or false, not %.40q", p.value)
	}
	return false
}

// number reads a count. Zero and an empty value both leave the setting out.
func (p parameter) number() int32 {
	n, err := strconv.ParseInt(p.value, 10, 32)
	if p.value != "" && (err != nil || n < 0) {
		p.refuse("must be a whole number from 0 to 2147483647, not %.40q", p.value)
		return 0
	}
	return int32(n)
}
