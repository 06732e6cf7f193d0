package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestExtraTags(t *testing.T) {
	run := &Run{Cloud: AWS}
	p := Defaults("").Provision
	p.TagEntries = []string{`a=1, b={{ .PVCName | field "," 0 }}, `, "c="}
	if problems := p.check(run); len(problems) > 0 || len(p.ExtraTags) != 3 {
		t.Errorf("got %d tags and %v", len(p.ExtraTags), problems)
	}

	p = Provisioning{TagEntries: []string{"bare,CSIVolumeName=x"}}
	problems := fmt.Sprint(p.check(run))
	for _, want := range []string{
		"--cloud-consistency-window", "--volume-name-prefix", `"bare" is not of the form`, "reserved",
	} {
		if !strings.Contains(problems, want) {
			t.Errorf("%s does not say %s", problems, want)
		}
	}
}
