package cloudsync

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const repairerGrace = 5 * time.Second

// driftWatch compares the cluster with the cloud during one leadership term.
type driftWatch struct {
	duty.Env
	repairer  Repairer
	reporter  engine.Reporter
	history   history
	report    atomic.Pointer[string]
	publisher *engine.Controller[string, reportSnapshot]
	// lastFullRead is when the last successful read of all disks began. The cluster then had disksAtFullRead disks.
	lastFullRead    time.Time
	disksAtFullRead int
}

func watchDrift(repairer Repairer) duty.Run {
	return func(ctx context.Context, env duty.Env) {
		w := &driftWatch{Env: env, repairer: repairer, reporter: env.Events.NewReporter()}
		var last drift.Report
		if held := w.gather(drift.ConfigMapName, engine.Pass{}).held; held != nil {
			last, _ = drift.Decode(held.Data[drift.Key]) // A report that cannot be decoded is replaced.
		}
		w.history = resumeHistory(last)
		w.publisher = engine.New(env.Env,
			engine.Spec[string, reportSnapshot]{Name: "drift", Workers: 1, Gather: w.gather, Decide: decideReport})

		if env.Settings.Does(config.Attach) {
			// The attach duty starts a moment later, under its own Lease. If another process holds that Lease, drift is reported
			// but not repaired.
			_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, repairerGrace, true,
				func(context.Context) (bool, error) { return repairer.Active(), nil })
		}
		var publishing sync.WaitGroup
		publishing.Go(func() { w.publisher.Run(ctx) })
		for ctx.Err() == nil {
			w.compareOnce(ctx)
			select {
			case <-time.After(w.pauseAfterComparison()):
			case <-ctx.Done():
			}
		}
		publishing.Wait()
		updateMetrics(nil, drift.Report{}) // A standby reports no drift, so that a sum over replicas is correct.
	}
}

func (w *driftWatch) compareOnce(ctx context.Context) {
	log, seen := logr.FromContextOrDiscard(ctx), w.readInventory(ctx)
	if ctx.Err() != nil {
		return
	}
	repairs := w.repairer.Active()
	result := compare(w.API.Cluster, w.Cloud.Traits(), seen, repairs)
	for _, disk := range result.suspect {
		w.repairer.Repair(disk)
	}
	w.history = w.history.addComparison(result, seen, time.Now())
	findings := confirmed(w.history.findings)
	var events []engine.Event
	for _, finding := range findings {
		events = append(events, w.eventsFor(finding)...)
	}
	w.reporter.Report(events...)

	failure := cmp.Or(seen.readErr, seen.listErr)
	report := drift.New(findings, confirmed(w.history.orphans))
	report.Repairs, report.Incomplete = repairs, cloud.KindOf(failure)
	updateMetrics(findings, report)
	if failure == nil {
		lastComplete.SetToCurrentTime()
	} else {
		log.Error(failure, "part of the cloud could not be compared with the cluster")
	}
	text, err := report.Encode()
	if err != nil {
		log.Error(err, "cannot encode the drift report")
		return
	}
	w.report.Store(&text)
	w.publisher.Wake(drift.ConfigMapName)
}

// eventsFor returns the events that report a finding on the disk's PVs, their claims and the pods that use the disk.
func (w *driftWatch) eventsFor(finding drift.Finding) (events []engine.Event) {
	why, _ := finding.Why()
	disk := volume.Disk{Driver: w.Cloud.Driver(), Handle: string(finding.Disk)}
	for _, pv := range w.API.VolumesOf(disk) {
		events = append(events, engine.Event{On: pv, Why: why})
		for _, claim := range w.API.ClaimsNaming(pv.Name) {
			if volume.Paired(claim, pv) {
				events = append(events, engine.Event{On: claim, Why: why})
			}
		}
	}
	for _, use := range w.API.UsesOf(disk) {
		events = append(events, engine.Event{On: use.Pod, Why: why})
	}
	return events
}

// reportSnapshot is the stored ConfigMap, or nil, and the report that the ConfigMap should hold.
type reportSnapshot struct {
	namespace string
	held      *corev1.ConfigMap
	report    *string
}

func (w *driftWatch) gather(name string, _ engine.Pass) reportSnapshot {
	namespace := w.Settings.Namespace
	return reportSnapshot{namespace: namespace, held: w.API.ConfigMaps.Get(namespace, name), report: w.report.Load()}
}

func decideReport(s reportSnapshot, _ time.Time) engine.Step {
	why := reason.CloudSurveyed.Withf("the comparison with the cloud is in ConfigMap %s/%s",
		s.namespace, drift.ConfigMapName)
	data := map[string]string{drift.Key: *s.report}
	switch {
	case s.held == nil:
		return engine.Create(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: drift.ConfigMapName}, Data: data,
		}, why)
	case s.held.Data[drift.Key] != *s.report:
		return engine.Patch(s.held, why, func(held *corev1.ConfigMap) { held.Data = data })
	default:
		return engine.Done(why)
	}
}
