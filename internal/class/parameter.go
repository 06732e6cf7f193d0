package class

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Refusal is an error that lists everything that is wrong with a class, or with a claim that uses the class.
type Refusal struct {
	Subject  string
	Problems []Problem
	// warnings are problems that do not prevent provisioning.
	warnings []Problem
}

// Problem is one error or warning about a class or a claim.
type Problem struct {
	// Parameter is the key as it was written, or "" if the problem is not about a single parameter.
	Parameter string
	Why       string
	// StockAccepts is set if the stock provisioner would accept what Moorage refuses.
	StockAccepts bool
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

// StockAccepts reports whether the stock provisioner would provision the disk despite all of the problems.
func (r *Refusal) StockAccepts() bool {
	return !slices.ContainsFunc(r.Problems, func(p Problem) bool { return !p.StockAccepts })
}

func (r *Refusal) addf(parameter, format string, args ...any) {
	r.Problems = append(r.Problems, Problem{Parameter: parameter, Why: fmt.Sprintf(format, args...)})
}

func (r *Refusal) warnf(parameter, format string, args ...any) {
	r.warnings = append(r.warnings, Problem{Parameter: parameter, Why: fmt.Sprintf(format, args...)})
}

func (r *Refusal) orNil() error {
	if len(r.Problems) == 0 {
		return nil
	}
	return r
}

// parameter is one parameter of a class. written and raw are the original key and value. key is in lower case, with an
// alias replaced by its canonical name. value is trimmed.
type parameter struct {
	written, key string
	raw, value   string
	refusal      *Refusal
}

var canonicalKeys = map[string]string{sidecarPrefix + "fstype": "fstype", "volumetype": "type"}

// parseParameters normalizes a class's parameters, in sorted order. If two keys name the same setting, the first wins.
func parseParameters(entries map[string]string, r *Refusal) []parameter {
	var all []parameter
	first := map[string]parameter{}
	for _, written := range slices.Sorted(maps.Keys(entries)) {
		p := parameter{
			written: written, key: strings.ToLower(trim(written)),
			raw: entries[written], value: trim(entries[written]),
			refusal: r,
		}
		if name, renamed := canonicalKeys[p.key]; renamed {
			p.key = name
		}
		switch other, again := first[p.key]; {
		case !again || strings.HasPrefix(p.key, tagPrefix):
			first[p.key] = p
			all = append(all, p)
		case other.value == p.value:
		case p.key == "fstype":
			p.refuse("contradicts %.80q: keep one", other.written)
		default:
			p.warn("has no effect, as it contradicts %.80q: keep one", other.written)
		}
	}
	return all
}

func trim(text string) string {
	const byteOrderMark = '\uFEFF'
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark })
}

func (p parameter) refuse(format string, args ...any) { p.refusal.addf(p.written, format, args...) }

// refuseUnsupported refuses a parameter that the stock provisioner would accept.
func (p parameter) refuseUnsupported(format string, args ...any) {
	p.refuse(format, args...)
	p.refusal.Problems[len(p.refusal.Problems)-1].StockAccepts = true
}

func (p parameter) warn(format string, args ...any) { p.refusal.warnf(p.written, format, args...) }

// warnStockDiffers warns that Moorage reads a parameter as the user meant it, but the stock driver reads it literally.
func (p parameter) warnStockDiffers(meant, stock string) {
	p.warn("is taken as %.80q, but the stock driver %s: write it exactly so", meant, stock)
}

// namesSecret reports whether the parameter refers to a Secret. This includes the provisioner's older spellings, such
// as csiProvisionerSecretName.
func (p parameter) namesSecret() bool {
	return strings.HasPrefix(p.key, "csi") && strings.Contains(p.key, "secret")
}

func (p parameter) parseBool() bool {
	switch strings.ToLower(p.value) {
	case "true", "yes", "on", "1":
		if p.raw != "true" {
			p.warnStockDiffers("true", "reads it as false")
		}
		return true
	case "false", "no", "off", "0", "":
	default:
		p.warn("is taken as false, as %.40q is neither true nor false", p.value)
	}
	return false
}

// parseNumber parses an integer. It returns 0 for an empty value. Callers treat zero or less as unset.
func (p parameter) parseNumber() int32 {
	n, err := strconv.ParseInt(p.value, 10, 32)
	switch {
	case p.value != "" && err != nil:
		p.refuse("must be a whole number from 0 to 2147483647, not %.40q", p.value)
		return 0
	case n < 0:
		p.warn("has no effect, as it is negative")
	}
	return int32(n)
}
