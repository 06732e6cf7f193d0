package config

import (
	"strings"
	"testing"
)

func FuzzDuration(f *testing.F) {
	f.Add("1.5D 12h")
	f.Add("9999d2562047h")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(d.String()); err != nil || again != d || d < 0 && !strings.Contains(text, "-") {
			t.Errorf("%q is %s, and then %s (%v)", text, d, again, err)
		}
	})
}
