package reconciler

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/volume"
)

var (
	volumesByPhase = prometheus.NewDesc("moorage_volumes", "PersistentVolumes, by phase. Every replica reports all.",
		[]string{"phase"}, nil)
	claimsByPhase = prometheus.NewDesc("moorage_claims", "Claims, by phase. Every replica reports all.",
		[]string{"phase"}, nil)
	attachments = prometheus.NewDesc("moorage_attachments",
		"VolumeAttachments, by state: attaching, attached or detaching. Every replica reports all.", []string{"state"}, nil)
)

// objectCounts exports object counts, to replace the metrics that kube-controller-manager no longer has in replace
// mode.
type objectCounts struct{ cluster atomic.Pointer[cache.Cluster] }

var counts objectCounts

func init() { metrics.Registry.MustRegister(&counts) }

func (*objectCounts) Describe(descs chan<- *prometheus.Desc) {
	descs <- volumesByPhase
	descs <- claimsByPhase
	descs <- attachments
}

func (o *objectCounts) Collect(out chan<- prometheus.Metric) {
	c := o.cluster.Load()
	if c == nil {
		return
	}
	collectCounts(out, volumesByPhase, c.Volumes, func(pv *corev1.PersistentVolume) string {
		if pv.Name == volume.ProbeName {
			return ""
		}
		return string(pv.Status.Phase)
	}, "Pending", "Available", "Bound", "Released", "Failed")
	collectCounts(out, claimsByPhase, c.Claims,
		func(claim *corev1.PersistentVolumeClaim) string { return string(claim.Status.Phase) }, "Pending", "Bound", "Lost")
	collectCounts(out, attachments, c.Attachments, func(va *storagev1.VolumeAttachment) string {
		switch {
		case va.DeletionTimestamp != nil:
			return "detaching"
		case va.Status.Attached:
			return "attached"
		default:
			return "attaching"
		}
	}, "attaching", "attached", "detaching")
}

func collectCounts[T cache.Pointer](
	out chan<- prometheus.Metric, desc *prometheus.Desc, store *cache.Store[T], labelOf func(T) string, labels ...string,
) {
	tally := map[string]float64{}
	for _, obj := range store.List() {
		tally[labelOf(obj)]++
	}
	for _, label := range labels {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, tally[label], label)
	}
}
