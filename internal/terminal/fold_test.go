package terminal

import "testing"

func TestFold(t *testing.T) {
	const (
		refusal = "  The pods must be stopped for this step. To go ahead: moorage move pvc/data -n shop --evict\n"
		inline  = "The pods must be stopped for this step, so run moorage move pvc/data -n shop --evict now\n"
		row     = "data-db-0  100Gi  gp3  us-east-1a  a volume with a description that is long\n"
	)
	for name, c := range map[string]struct {
		width      int
		text, want string
	}{
		"no terminal":           {0, refusal, refusal},
		"a command in a clause": {40, inline, inline},
		"a row":                 {40, row, row},
		"short lines":           {40, "one\n\ntwo", "one\n\ntwo"},
		"prose, and its command": {44, refusal, "  The pods must be stopped for this step. To\n  go ahead:\n" +
			"    moorage move pvc/data -n shop --evict\n"},
	} {
		if got := (Style{Width: c.width}).Fold(c.text); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
