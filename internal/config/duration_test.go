package config

import (
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	const day, refused = 24 * time.Hour, -1
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "7d": 7 * day, " 1D 12h\r\n": 36 * time.Hour, "1.5d": 36 * time.Hour,
		"": refused, "d": refused, "7": refused, "1d-1h": refused, "1h1d": refused, "1w": refused, "9999d2562047h": refused,
	} {
		if got, err := ParseDuration(text); (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}
