package terminal

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// defaultWidth is the width of output that does not go to a terminal.
	defaultWidth = 100
	// narrowestProse keeps text readable when a label takes most of a narrow terminal.
	narrowestProse = 30
	// commandIndent sets a command apart from the prose above it. Wrapped prose never has this indent.
	commandIndent = "  "
)

// programs are the first words of the commands that Moorage prints.
var programs = []string{"kubectl", "moorage", "helm", "aws", "openstack"}

var (
	colourCode = regexp.MustCompile("\x1b\\[[0-9;]*m")
	spacedWord = regexp.MustCompile(" *[^ ]+")
)

// Wrap returns the label and the text as whole lines that fit the terminal, with a hanging indent as wide as the label.
// It escapes the text, which may come from a tenant, and never splits a word.
func (s Style) Wrap(label, text string) string {
	return hang(label, s.fill(label, text))
}

// WrapInstruction is Wrap for text that Moorage wrote, such as a fix or a note. It puts each command whole on a line of
// its own. A command starts the text or follows a colon, begins with one of the programs, and ends with its sentence:
//
//	Read the log: kubectl logs db-0 -n shop. Then fix the error.
//
// Never use it for a cause or a quoted error, or a tenant's text could pass as one of Moorage's commands.
func (s Style) WrapInstruction(label, text string) string {
	var lines []string
	for text != "" {
		var prose, command string
		prose, command, text = cutCommand(text)
		lines = append(lines, s.fill(label, prose)...)
		if command != "" && len(lines) > 0 {
			command = commandIndent + command
		}
		if command != "" {
			lines = append(lines, Printable(command))
		}
	}
	return hang(label, lines)
}

// CommandUnder returns a command as the line that follows the text which was wrapped with this label.
func CommandUnder(label, command string) string {
	return strings.Repeat(" ", columns(label)) + commandIndent + Printable(command) + "\n"
}

// fill breaks text into lines that fit beside the label. It never breaks before the name of a program, because that
// line would look like a command.
func (s Style) fill(label, text string) (lines []string) {
	room := max(cmp.Or(s.Width, defaultWidth)-columns(label), narrowestProse)
	words := spacedWord.FindAllString(Printable(text), -1)
	for len(words) > 0 {
		words[0] = strings.TrimLeft(words[0], " ")
		end, used := 0, 0
		for i, word := range words {
			used += utf8.RuneCountInString(word)
			if used > room && end > 0 {
				break
			}
			if i+1 == len(words) || !slices.Contains(programs, strings.TrimLeft(words[i+1], " ")) {
				end = i + 1
			}
		}
		lines, words = append(lines, strings.Join(words[:end], "")), words[end:]
	}
	return lines
}

func hang(label string, lines []string) string {
	indent := strings.Repeat(" ", columns(label))
	return strings.TrimRight(label+strings.Join(lines, "\n"+indent), " ") + "\n"
}

func columns(label string) int { return utf8.RuneCountInString(colourCode.ReplaceAllString(label, "")) }

// cutCommand splits text around its first command. It skips what is in double quotes, where a tenant's names are.
func cutCommand(text string) (prose, command, rest string) {
	start := indexUnquoted(text, `"`, func(i int) bool {
		return (i == 0 || strings.HasSuffix(text[:i], ": ")) &&
			slices.ContainsFunc(programs, func(program string) bool { return strings.HasPrefix(text[i:], program+" ") })
	})
	prose, text = text[:start], text[start:]
	end := indexUnquoted(text, `"'`, func(i int) bool {
		endsSentence := text[i:] == "." || strings.HasPrefix(text[i:], ". ")
		return endsSentence && text[i-1] != '.' && text[i-1] != ' '
	})
	return prose, text[:end], strings.TrimLeft(text[end:], ". ")
}

// indexUnquoted returns the first index outside the given kinds of quotes that matches, or else the text's length.
func indexUnquoted(text, quotes string, matches func(int) bool) int {
	var open byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && open != '\'':
			i++
		case open != 0:
			if c == open {
				open = 0
			}
		case strings.IndexByte(quotes, c) >= 0:
			open = c
		case matches(i):
			return i
		}
	}
	return len(text)
}
