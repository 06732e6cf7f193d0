package symptom

import "testing"

func TestEveryPatternCompiles(t *testing.T) {
	for _, table := range [][]entry{mountErrors, exitErrors, storageErrors} {
		for _, row := range table {
			if row.pattern.matches(newText("")) {
				t.Errorf("%s matches an empty message", row.name)
			}
			if row.when != nil {
				row.when(evidence{})
			}
		}
	}
}
