package cloudsync

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/records/drift"
)

var (
	driftFindings = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "moorage_drift_findings",
		Help: "Disks that are not where the cluster has them, by kind: Detached, Vanished or HeldOutside.",
	}, []string{"kind"})
	orphanDisks = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "moorage_orphan_disks",
		Help: "Disks that have this cluster's tags and no PV.",
	})
	orphanBytes = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "moorage_orphan_bytes",
		Help: "The size of the disks that have this cluster's tags and no PV.",
	})
	lastComplete = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "moorage_drift_last_complete_timestamp_seconds",
		Help: "When this replica last compared every disk with the cloud, or 0.",
	})
)

// updateMetrics sets the drift gauges. It takes all findings separately, because the report lists only some.
func updateMetrics(findings []drift.Finding, report drift.Report) {
	counts := map[drift.Kind]float64{}
	for _, finding := range findings {
		counts[finding.Kind]++
	}
	for _, kind := range drift.Kinds {
		driftFindings.WithLabelValues(string(kind)).Set(counts[kind])
	}
	orphanDisks.Set(float64(report.TotalOrphans))
	orphanBytes.Set(float64(report.OrphanGiB << 30))
}
