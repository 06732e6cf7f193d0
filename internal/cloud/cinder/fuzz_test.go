package cinder

import (
	"strconv"
	"strings"
	"testing"
)

// No error quotes a password, and one in double quotes is read as it was written.
func FuzzCloudConf(f *testing.F) {
	f.Add("[Global \"a\"]\r\nauth-url = https://a ; note\n", `p#"\`)
	f.Fuzz(func(t *testing.T, text, password string) {
		const secret = "S3CRET0123456789"
		if err := (cloudConf{}).addFile("[Global]\npassword=" + secret + text); err != nil &&
			strings.Contains(err.Error(), secret) && !strings.Contains(text, secret) {
			t.Errorf("the error has the password: %v", err)
		}
		if strings.ContainsFunc(password, func(r rune) bool { return r < ' ' || r > '~' }) {
			return
		}
		if got, closed := unquote(strconv.Quote(password)); got != password || !closed {
			t.Errorf("%q is read as %q", password, got)
		}
	})
}
