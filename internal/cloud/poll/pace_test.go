package poll

import (
	"fmt"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
)

func TestReadsFollowHowLongTheCloudTakes(t *testing.T) {
	run(t, func(t *testing.T, p *Poller, s *source) {
		serial := 0
		create := func(takes time.Duration) (reads int, late time.Duration) {
			serial++
			id, began, before := cloud.DiskID(fmt.Sprint(serial)), time.Now(), len(s.calls())
			s.ready = began.Add(takes)
			for after := began; ; {
				woken := make(chan struct{})
				p.Disks.WakeDuring(id, During{Create, began}, after, func() { close(woken) })
				<-woken
				r := await(p, id, after)
				if r.Value.State == cloud.DiskReady {
					return len(s.calls()) - before, time.Since(s.ready)
				}
				after = Next(began, r.At)
			}
		}
		for range minSamples {
			create(2 * time.Second)
		}
		if reads, late := create(2 * time.Second); reads > 3 || late > 500*time.Millisecond {
			t.Errorf("a creation like the last ones took %d reads, and was noticed %s late", reads, late)
		}
		for range 3 {
			create(0)
		}
		if _, late := create(0); late > 500*time.Millisecond {
			t.Errorf("once the cloud is quick again, a creation is noticed %s late", late)
		}
	})
}
