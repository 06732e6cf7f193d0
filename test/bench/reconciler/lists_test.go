package reconciler_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// BenchmarkLists times the commands that list every claim of the large cluster, and checks that its bundle opens.
func BenchmarkLists(b *testing.B) {
	c := large(b, *nodes)
	bundle := filepath.Join(b.TempDir(), "bundle.zip")
	c.Expect(0, []string{"bundle", "-A", bundle})
	b.ReportMetric(0, "ns/op")
	for unit, args := range map[string][]string{
		"s-volumes": {"volumes", "-A"}, "s-volumes-of-bundle": {"volumes", "-A", "--bundle", bundle},
		"s-waste": {"waste", "-A"},
	} {
		began := time.Now()
		result := c.Expect(0, args)
		b.ReportMetric(time.Since(began).Seconds(), unit)
		if fine := strings.Count(result.Stdout, " fine "); args[0] == "volumes" && fine != *nodes*disksPerNode {
			b.Errorf("moorage %s lists %d claims as fine", args, fine)
		}
	}
}
