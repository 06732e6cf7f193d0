// Package checklist is the output format of "moorage doctor" and "moorage uninstall".
package checklist

import (
	"fmt"
	"slices"
	"strings"

	"moorage.dev/moorage/internal/terminal"
)

// Level is the outcome of one item.
type Level string

// The levels.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Item is one thing that was checked or cleared.
type Item struct {
	Topic   string `json:"topic"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Checklist has the items in the order in which they were added.
type Checklist struct {
	Items []Item `json:"items"`
}

// Add appends an item. An item that is not OK should have a fix.
func (c *Checklist) Add(topic string, level Level, fix, format string, args ...any) {
	c.Items = append(c.Items, Item{Topic: topic, Level: level, Message: fmt.Sprintf(format, args...), Fix: fix})
}

// Failed reports whether any item is a failure.
func (c *Checklist) Failed() bool {
	return slices.ContainsFunc(c.Items, func(item Item) bool { return item.Level == Failure })
}

// Text has a paragraph for each item, and one for its fix.
func (c *Checklist) Text(style terminal.Style) string {
	var out strings.Builder
	colours := map[Level]terminal.Colour{OK: terminal.Green, Warning: terminal.Yellow, Failure: terminal.Red}
	for _, item := range c.Items {
		level := style.Paint(colours[item.Level], fmt.Sprintf("%-7s", item.Level))
		out.WriteString(style.Wrap(level+"  ", item.Topic+": "+item.Message))
		if item.Fix != "" {
			out.WriteString(style.WrapInstruction("         Fix: ", item.Fix))
		}
	}
	return out.String()
}
