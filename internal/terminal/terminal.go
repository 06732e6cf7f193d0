// Package terminal formats text for people. It escapes everything that tenants and clouds have written.
package terminal

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"
)

// Style says whether text may be coloured, whether long lists are printed in full, and where prose wraps.
type Style struct {
	Colour, Wide bool
	// Width is the terminal's number of columns. It is 0 if the output is no terminal, and prose then wraps at 100.
	Width int
}

// Colour is the parameter of an ANSI escape sequence.
type Colour string

// The colours.
const (
	Green  Colour = "32"
	Yellow Colour = "33"
	Red    Colour = "1;31"
)

// Paint colours the text, if the style allows colour.
func (s Style) Paint(colour Colour, text string) string {
	if !s.Colour {
		return text
	}
	return "\x1b[" + string(colour) + "m" + text + "\x1b[0m"
}

// Printable escapes the characters that could control a terminal. That is needed because messages quote text that
// tenants and clouds have written.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// PrintableLines is Printable for a message that has lines and indents of its own.
func PrintableLines(text string) string {
	return exceptLayout.ReplaceAllStringFunc(text, Printable)
}

var exceptLayout = regexp.MustCompile("[^\n\t]+")

// WriteTable writes rows in aligned columns. It escapes the cells in place.
func WriteTable(out *strings.Builder, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = Printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	table.Flush()
}

// WriteNotes writes the caveats that follow a command's output.
func (s Style) WriteNotes(out *strings.Builder, notes []string) {
	for _, note := range notes {
		out.WriteString("\n" + s.WrapInstruction("Note: ", note))
	}
}

// Age is the time since a moment, as kubectl prints it.
func Age(since, now time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(0, now.Sub(since)))
}

// Size is a number of bytes in GiB, rounded up to a tenth.
func Size(bytes int64) string {
	return strconv.FormatFloat(math.Ceil(float64(bytes)/(1<<30)*10)/10, 'f', -1, 64) + "Gi"
}

// AbbreviateList lists the first few names in alphabetical order, and counts the rest. It sorts names in place.
func AbbreviateList(names []string) string {
	const most = 5
	slices.Sort(names)
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

var plainWord = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9./=-]*$`)

// ShellWord returns text as one word of a shell command, quoted if it has to be.
func ShellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
