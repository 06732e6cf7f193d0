package fence

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/stops"
	"moorage.dev/moorage/reconciler/failover"
	"moorage.dev/moorage/reconciler/nodehealth"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// decided starts from a machine that is about to be stopped, with everything stored and checked.
func decided(change func(*snapshot, *machine)) engine.Step {
	s := snapshot{
		settings: config.Defaults("own"),
		record:   stops.Record{Stops: []stops.Stop{{Node: "n1", Instance: "i-1", At: now, Stage: stops.Stopping}}},
	}
	m := machine{}
	s.settings.Duties, s.stored = []config.Duty{config.Failover, config.Fence}, &corev1.ConfigMap{}
	m.Machine, m.CloudDisks = failover.Machine{Node: "n1", Instance: "i-1"}, []failover.CloudDisk{{ID: "vol-1"}}
	m.Node = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n1", Annotations: map[string]string{AnnIntent: "i-1"}},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///a/i-1"},
	}
	m.since = now.Add(-s.settings.Fence.After)
	m.cluster = tally{4, 3}
	m.zone = tally{1, 1}
	m.check = new(nodehealth.Heartbeats).Check("n1")
	m.lastCheck.Began, m.lastCheck.Ended = now.Add(-2*time.Second), now.Add(-time.Second)
	m.power.At = now
	m.power.Found = true
	m.power.Value = cloud.Instance{Power: cloud.Running, Disks: []cloud.DiskID{"vol-1"}}
	change(&s, &m)
	return s.decideMachine(m, now)
}

func TestDecide(t *testing.T) {
	earlier := func(stages ...stops.Stage) (all []stops.Stop) {
		for _, stage := range stages {
			all = append(all, stops.Stop{Node: "n0", At: now.Add(-time.Minute), Stage: stage})
		}
		return all
	}
	for want, changes := range map[string][]func(*snapshot, *machine){
		"call stop machine i-1:": {func(*snapshot, *machine) {}},
		"call stop machine i-1 by force": {func(s *snapshot, m *machine) {
			s.record.Stops[0].At = now.Add(-s.settings.Timers.ForceStopAfter)
			m.power.Value.Power = cloud.Unsettled
			m.power.Value.Stopping = true
		}},
		"wait: node": {
			func(_ *snapshot, m *machine) { m.since = m.since.Add(time.Second) },
			func(_ *snapshot, m *machine) { m.power.Value.Power = cloud.Unsettled },
			func(s *snapshot, m *machine) {
				s.record.Stops, m.power.Value.Power, m.power.Value.Stopping = nil, cloud.Unsettled, true
			},
		},
		"call read the Lease": {
			func(s *snapshot, _ *machine) { s.lastChange = now },
			func(_ *snapshot, m *machine) { m.lastCheck.Began = now.Add(-maxCheckAge) },
		},
		"wait: making sure":   {func(_ *snapshot, m *machine) { m.power.At = m.lastCheck.Began }},
		"patch ConfigMap":     {func(s *snapshot, _ *machine) { s.record.Stops = earlier(stops.Over, stops.Over) }},
		"patch Node":          {func(_ *snapshot, m *machine) { m.Node.Annotations = nil }},
		"would now stop it":   {func(s *snapshot, _ *machine) { s.settings.Duties = nil }},
		"itself runs there":   {func(s *snapshot, _ *machine) { s.settings.Fence.OwnNode = "n1" }},
		"half of the other":   {func(_ *snapshot, m *machine) { m.cluster.renewing = 2 }},
		"in its zone":         {func(_ *snapshot, m *machine) { m.zone = tally{} }},
		"not Ready elsewhere": {func(s *snapshot, _ *machine) { s.record.Stops = earlier(stops.Stopped) }},
		"allows 3 stops": {func(s *snapshot, _ *machine) {
			s.record.Stops = earlier(stops.Over, stops.Over, stops.Over)
		}},
		"has the label": {func(_ *snapshot, m *machine) {
			m.Node.Labels = map[string]string{failover.LabelFailover: "false"}
		}},
		"which machine it is": {
			func(_ *snapshot, m *machine) { m.Node.Spec.ProviderID = "aws:///a/i-2" },
			func(_ *snapshot, m *machine) { m.power.Value.Disks = nil },
			func(_ *snapshot, m *machine) { m.twin = "n2" },
		},
	} {
		for i, change := range changes {
			if step := decided(change); !strings.Contains(step.String()+": "+step.Why.Message, want) {
				t.Errorf("case %d of %q: got %s: %s", i, want, step, step.Why.Message)
			}
		}
	}
}
