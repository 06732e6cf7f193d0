package nodehealth

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestHeartbeat(t *testing.T) {
	// A read is how many seconds ago it began, and how many ago the Lease says it was renewed.
	type read struct{ at, renewed int }
	now := time.Now()
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	const noLease = 1 << 20
	for _, c := range []struct {
		name                   string
		seconds                int32
		reads                  []read
		missed, stale, lasting bool
	}{
		{"on time", 40, []read{{0, 10}}, false, false, false},
		{"one beat missed", 40, []read{{0, 11}}, true, false, false},
		{"stale", 40, []read{{7, 12}, {0, 12}}, true, true, false},
		{"lasting", 40, []read{{14, 30}, {7, 30}, {0, 30}}, true, true, true},
		{"a kubelet with a longer Lease", 120, []read{{0, 30}}, false, false, false},
		{"a slow clock", 40, []read{{11, 611}, {7, 601}, {0, 601}}, true, false, false},
		{"a slow clock that beats", 40, []read{{7, 610}, {0, 600}}, false, false, false},
		{"a fast clock", 40, []read{{21, -600}, {14, -600}, {7, -600}, {0, -600}}, true, true, false},
		{"a read that was overtaken", 40, []read{{0, 1}, {9, 60}}, false, false, false},
		{"an API outage is no silence", 40, []read{{600, 601}}, false, false, false},
		{"nor does it make one last", 40, []read{{600, 612}, {0, 612}}, true, true, false},
		{"no Lease yet", 40, []read{{7, noLease}, {0, noLease}}, false, false, false},
		{"no Lease for long", 40, []read{{21, 22}, {7, noLease}, {0, noLease}}, true, true, false},
	} {
		var h Heartbeat
		for _, r := range c.reads {
			var lease coordinationv1.LeaseSpec
			if r.renewed != noLease {
				lease.LeaseDurationSeconds = &c.seconds
				lease.RenewTime = new(metav1.NewMicroTime(ago(r.renewed)))
			}
			h = h.withRead(lease, ago(r.at))
		}
		if h.Missed() != c.missed || h.stale() != c.stale || h.SilenceConfirmed() != c.lasting {
			t.Errorf("%s: missed %v, stale %v, lasting %v; want %v, %v, %v",
				c.name, h.Missed(), h.stale(), h.SilenceConfirmed(), c.missed, c.stale, c.lasting)
		}
	}
}
