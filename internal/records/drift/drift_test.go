package drift_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/drift"
)

func TestReportIsBoundedAndReadsBack(t *testing.T) {
	const many = 5000
	var findings []drift.Finding
	var orphans []drift.Orphan
	for i := range many {
		id, at := cloud.DiskID(fmt.Sprint("vol-", i)), time.Unix(int64(many-i), 0)
		findings = append(findings,
			drift.Finding{Disk: id, Since: at, Volume: strings.Repeat("v", 253), Message: strings.Repeat("m", 1024)})
		orphans = append(orphans, drift.Orphan{
			Disk: id, Created: at, SizeGiB: 2, Name: strings.Repeat("<", 128), Type: strings.Repeat("<", 128), IOPS: 256000,
			ClaimNamespace: strings.Repeat("n", 63), ClaimName: strings.Repeat("c", 253),
		})
	}
	text, err := drift.New(findings, orphans).Encode()
	if err != nil || len(text) > 1<<20 {
		t.Fatalf("the report has %d bytes: %v", len(text), err)
	}
	r, err := drift.Decode(text)
	if err != nil || len(r.Findings) != drift.MaxListed || r.TotalFindings != many || r.OrphanGiB != 2*many ||
		r.Orphans[0].Disk != "vol-4999" {
		t.Errorf("got %d of %d findings, and %d GiB: %v", len(r.Findings), r.TotalFindings, r.OrphanGiB, err)
	}
}

func TestDecodeRefusesWhatItCannotRead(t *testing.T) {
	for _, text := range []string{"", "{}", `{"version":2}`} {
		if _, err := drift.Decode(text); err == nil {
			t.Errorf("%q was read", text)
		}
	}
}
