package reconciler_test

import (
	"fmt"
	"testing"
	"time"

	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

// BenchmarkSilentNodes measures a leader with all duties while nodes of the large cluster stop renewing their Leases,
// although their machines run. With 45% silent, fence checks each machine for a stop. With all silent, it must stop
// none.
func BenchmarkSilentNodes(b *testing.B) {
	const fenceAfter, mostCores = 30 * time.Second, 0.5
	c := large(b, *nodes)
	leases := renewLeases(b, c)
	defer leases.stop()
	startAllDuties(c, fmt.Sprint("--fence-after=", fenceAfter), "--stuck-after=1h")
	fake, pid := c.Cloud.(*ec2.Cloud), c.Moorage.Process().PID()

	for _, phase := range []struct{ silent, stops int }{{*nodes, 0}, {*nodes * 45 / 100, 1}} {
		b.Run(fmt.Sprint(phase.silent), func(b *testing.B) {
			stops := fake.Count("StopInstances").Calls
			leases.silent.Store(int64(phase.silent))
			time.Sleep(2 * fenceAfter)
			used, calls := measure.CPU(c, pid), fake.Calls()
			time.Sleep(2 * idle)
			b.ReportMetric(float64(fake.Calls()-calls)/(2*idle).Seconds(), "EC2-calls/s")
			b.ReportMetric(measure.PeakMiB(pid), "peak-MiB")
			atMost(b, "cores", (measure.CPU(c, pid)-used).Seconds()/(2*idle).Seconds(), mostCores)
			stops = fake.Count("StopInstances").Calls - stops
			b.ReportMetric(float64(stops), "stops")
			if stops != phase.stops {
				b.Errorf("fence stopped %d machines, want %d", stops, phase.stops)
			}
		})
	}
}
