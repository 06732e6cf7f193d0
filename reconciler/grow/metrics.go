package grow

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/reconciler/duty"
)

var (
	usedBytes = prometheus.NewDesc("moorage_disk_used_bytes",
		"The used bytes of a namespace's mounted claims, without those that share a filesystem.", []string{"namespace"}, nil)
	capacityBytes = prometheus.NewDesc("moorage_disk_capacity_bytes",
		"The size of the filesystems that moorage_disk_used_bytes counts.", []string{"namespace"}, nil)
	fillingClaims = prometheus.NewDesc("moorage_filling_claims",
		"A namespace's claims that are running out of room, by level: filling or full. It has no series while it is 0.",
		[]string{"namespace", "level"}, nil)
	kubeletsByState = prometheus.NewDesc("moorage_kubelets",
		"The kubelets that have claims, by state: answering or failing.", []string{"state"}, nil)
	grownBytes = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "moorage_grown_bytes_total",
		Help: "The bytes that the duty grow has added to the requests of claims.",
	}, []string{"namespace"})
)

// exported has the readers of the current term, or nil.
var exported atomic.Pointer[readers]

type collector struct{}

func init() { metrics.Registry.MustRegister(collector{}) }

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{usedBytes, capacityBytes, fillingClaims, kubeletsByState} {
		descs <- desc
	}
}

func (collector) Collect(out chan<- prometheus.Metric) {
	r := exported.Load()
	if r == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	used, capacity, now := map[string]float64{}, map[string]float64{}, time.Now()
	// Anybody can read the metrics, so they name no claim.
	filling := map[[2]string]float64{}
	for _, claim := range r.cluster.Claims.List() {
		pv := r.cluster.Volumes.Get("", claim.Spec.VolumeName)
		if seen := r.readings.get(client.ObjectKeyFromObject(claim), claim.UID, now); seen.Known() && pv != nil &&
			!seen.OfWholeServer(pv) {
			used[claim.Namespace] += float64(seen.Bytes.Used)
			capacity[claim.Namespace] += float64(seen.Capacity)
		}
		// The stored level outlasts a change of leader, so that an alert does not end and fire again.
		if level := usage.LevelOf(pv); level != usage.Roomy && pv.Spec.ClaimRef.UID == claim.UID {
			filling[[2]string{claim.Namespace, string(level)}]++
		}
	}
	for labels, count := range filling {
		gauge(fillingClaims, count, labels[:]...)
	}
	for namespace := range used {
		gauge(usedBytes, used[namespace], namespace)
		gauge(capacityBytes, capacity[namespace], namespace)
	}
	answering, failing := r.report()
	gauge(kubeletsByState, float64(answering), "answering")
	gauge(kubeletsByState, float64(len(failing)), "failing")
}

func countGrowth(key types.NamespacedName, step engine.Step) {
	if step.Harm == duty.GrowsDisk {
		grownBytes.WithLabelValues(key.Namespace).Add(float64(requestOf(step.New) - requestOf(step.Old)))
	}
}

func requestOf(claim client.Object) int64 {
	return claim.(*corev1.PersistentVolumeClaim).Spec.Resources.Requests.Storage().Value()
}
