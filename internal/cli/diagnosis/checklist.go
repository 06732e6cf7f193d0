package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// Level is how an item of a checklist came out.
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

// Checklist is the answer of moorage doctor and of moorage uninstall.
type Checklist struct {
	Items []Item `json:"items"`
	// Values is set by moorage doctor if it has found the stock controller.
	Values *ChartValues `json:"values,omitempty"`
}

// Add appends an item. One that is not OK has a fix.
func (c *Checklist) Add(topic string, level Level, fix, format string, args ...any) {
	c.Items = append(c.Items, Item{Topic: topic, Level: level, Message: fmt.Sprintf(format, args...), Fix: fix})
}

// Failed reports whether any item is a failure.
func (c *Checklist) Failed() bool {
	return slices.ContainsFunc(c.Items, func(item Item) bool { return item.Level == Failure })
}

// Text has a line for each item, and one for its fix.
func (c *Checklist) Text(style Style) string {
	var out strings.Builder
	shades := map[Level]State{OK: Fine, Warning: Waiting, Failure: Stuck}
	for _, item := range c.Items {
		fmt.Fprintf(&out, "%s  %s: %s\n", style.paint(shades[item.Level], fmt.Sprintf("%-7s", item.Level)), item.Topic, Printable(item.Message))
		if item.Fix != "" {
			fmt.Fprintf(&out, "         Fix: %s\n", Printable(item.Fix))
		}
	}
	if c.Values != nil {
		text, _ := yaml.Marshal(c.Values) // Plain data always encodes.
		out.WriteString("\n# The chart values that match the stock controller:\n")
		for line := range strings.Lines(string(text)) {
			out.WriteString(Printable(strings.TrimSuffix(line, "\n")) + "\n")
		}
	}
	return out.String()
}

// Some lists the first few names, and counts the rest.
func Some(names []string) string {
	const most = 5
	if slices.Sort(names); len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
