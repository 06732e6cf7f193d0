//go:build real

package corpus_test

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// answers is the absolute path of a directory. If it is set, the test saves there what explain prints for each state,
// as text and as JSON. It then compares that one answer, and skips status and the printed commands.
var answers = os.Getenv("ANSWERS")

// settled is how long a verdict must last before it is saved. It is well over the patience.
const settled = 12 * time.Second

func (s stage) saveAnswer(name, subject string, want state) {
	var last diagnosis.Finding
	var result string
	changed := time.Now()
	for lasted := time.Duration(0); lasted < settled; {
		time.Sleep(settled / 3)
		var report diagnosis.Report
		result = s.run(&report, "explain", subject, want.patienceFlag()).Stdout
		if v := report.Verdict; v.State != last.State || v.Reason != last.Reason || v.Object != last.Object {
			changed = time.Now()
		}
		last, lasted = report.Verdict, time.Since(changed)
	}
	text := s.Command("explain", subject, want.patienceFlag(), "-n", s.Namespace)

	dir := filepath.Join(answers, map[bool]string{true: "with-moorage", false: "without"}[s.moorage])
	path := filepath.Join(dir, strings.NewReplacer(" ", "-", "'", "", ",", "", ":", "").Replace(name))
	s.Must(os.MkdirAll(dir, 0o755))
	s.Must(os.WriteFile(path+".txt", []byte(text.Stdout+text.Stderr), 0o644))
	s.Must(os.WriteFile(path+".json", []byte(result), 0o644))
	if want.differs(last) {
		s.t.Errorf("the verdict is %+v", last)
	}
}
