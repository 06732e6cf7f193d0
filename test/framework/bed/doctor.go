package bed

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// DoctorSays runs doctor until it has exactly the wanted findings on a topic, in any order. Each is a level followed by
// texts from the message and the fix.
func (b *Bed) DoctorSays(topic string, flags []string, want ...[]string) {
	b.t.Helper()
	b.Eventually("doctor's findings on "+topic, func() error {
		var report struct {
			Items []struct{ Topic, Level, Message, Fix string }
		}
		said := b.Command(append([]string{"doctor", "-o", "json"}, flags...)...)
		if err := json.Unmarshal([]byte(said.Stdout), &report); err != nil {
			return fmt.Errorf("%w: %s", err, said.Stderr)
		}
		var lines []string
		for _, item := range report.Items {
			if item.Topic == topic {
				lines = append(lines, item.Level+" "+item.Message+"\n  Fix: "+item.Fix)
			}
		}
		missing := slices.ContainsFunc(want, func(texts []string) bool {
			return !slices.ContainsFunc(lines, func(line string) bool {
				return strings.HasPrefix(line, texts[0]) &&
					!slices.ContainsFunc(texts[1:], func(text string) bool { return !strings.Contains(line, text) })
			})
		})
		if missing || len(lines) != len(want) {
			return fmt.Errorf("want %q, and it says:\n%s", want, strings.Join(lines, "\n"))
		}
		return nil
	})
}
