package fence

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/stops"
	"moorage.dev/moorage/reconciler/failover"
	"moorage.dev/moorage/reconciler/nodehealth"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

type change func(*snapshot, *machine)

// decided starts from a machine that has the turn, with everything checked and no request sent yet.
func decided(changes ...change) engine.Step {
	s := snapshot{
		settings: config.Defaults("own"), advice: ebs.Traits.StopAdvice, term: "this",
		record: stops.Record{Stops: []stops.Stop{
			{Node: "n1", Instance: "i-1", At: now.Add(-5 * time.Second), Stage: stops.Stopping, UnsentIn: "this"},
		}},
	}
	m := machine{}
	s.settings.Duties, s.stored = []config.Duty{config.Failover, config.Fence}, &corev1.ConfigMap{}
	m.Machine, m.CloudDisks = failover.Machine{Node: "n1", Instance: "i-1"}, []failover.CloudDisk{{ID: "vol-1"}}
	m.Node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n1"}, Spec: corev1.NodeSpec{ProviderID: "aws:///a/i-1"}}
	m.since = now.Add(-s.settings.Fence.After)
	m.Heartbeat.ReadAt, m.Heartbeat.MissedAt = now, m.since
	m.surveyed, m.cluster, m.zone = true, tally{4, 3, 1}, tally{1, 1, 0}
	m.check = new(nodehealth.Heartbeats).Check("n1")
	m.lastCheck.Began, m.lastCheck.Ended = now.Add(-2*time.Second), now.Add(-time.Second)
	m.power.At, m.power.Found = now, true
	m.power.Value = cloud.Instance{ID: "i-1", Power: cloud.Running, Disks: []cloud.DiskID{"vol-1"}}
	for _, change := range changes {
		change(&s, &m)
	}
	progressOf := func(stop stops.Stop) progress {
		p := progress{Stop: stop, node: m.Node, hangs: m.Pods == nil, silent: m.Pods == nil}
		if stop.Node == "n1" {
			p.power, p.calls = m.power, m.calls.since(stop.At)
		} else {
			p.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{AnnIntent: ""}}}
		}
		return p
	}
	s.last, s.unready = progressOf(s.record.Last()), "shop/data"
	for _, stop := range s.record.Failed {
		s.failed = append(s.failed, progressOf(stop))
	}
	if s.last.hangs {
		s.silent = []machine{m}
	}
	return decide(s, now)
}

// describe shows a step, its events, and the record that it stores.
func describe(step engine.Step) string {
	step = step.Preparation()
	text := step.String()
	for _, event := range step.Events {
		text += "; " + event.Why.Name + ": " + event.Why.Message
	}
	if stored, isRecord := step.New.(*corev1.ConfigMap); isRecord {
		record, _ := stops.Decode(stored)
		text = fmt.Sprintf("store %s, %d counted, %d failed", record.Last().Stage, record.SentInLastHour(now),
			len(record.Failed))
	}
	return text + "."
}

func noTurn(s *snapshot, _ *machine) { s.record.Stops = nil }

func back(_ *snapshot, m *machine) { m.Pods = []*corev1.Pod{} }

func sent(s *snapshot, m *machine) {
	s.record.Stops[0].UnsentIn, m.Node.Annotations = "", map[string]string{AnnIntent: "i-1"}
}

func inherited(s *snapshot, m *machine) {
	sent(s, m)
	s.record.Stops[0].UnsentIn = "an earlier term"
}

func turnAge(age time.Duration) change {
	return func(s *snapshot, _ *machine) { s.record.Stops[0].At = now.Add(-age) }
}

func answered(kind cloud.Kind) change {
	return func(_ *snapshot, m *machine) {
		m.calls.plain = engine.Outcome{Count: 1, Began: now.Add(-time.Second), Ended: now.Add(-time.Second)}
		if kind != "" {
			m.calls.plain.Err = &cloud.Error{Kind: kind}
		}
	}
}

func stopping(_ *snapshot, m *machine) {
	m.power.Value.Power, m.power.Value.Stopping = cloud.Unsettled, true
}

func off(_ *snapshot, m *machine) { m.power.Value.Power = cloud.Off }

func earlier(stages ...stops.Stage) change {
	return func(s *snapshot, _ *machine) {
		s.record.Stops = nil
		for _, stage := range stages {
			s.record.Stops = append(s.record.Stops, stops.Stop{Node: "n0", At: now.Add(-time.Minute), Stage: stage})
		}
	}
}

func failed(node string, ago time.Duration, refusal string) change {
	failure := stops.Failure{At: now.Add(-ago), Count: 1, Refusal: refusal}
	if refusal == "" {
		failure.SentAt = failure.At
	}
	return func(s *snapshot, _ *machine) {
		s.record.Failed = append(s.record.Failed, stops.Stop{Node: node, Instance: "i-1", Failure: failure})
	}
}

func expect(t *testing.T, cases map[string][][]change) {
	t.Helper()
	for want, variants := range cases {
		for i, changes := range variants {
			if got := describe(decided(changes...)); !strings.Contains(got, want) {
				t.Errorf("case %d of %q: got %s", i, want, got)
			}
		}
	}
}

func TestConditions(t *testing.T) {
	without := func(c change) []change { return []change{noTurn, c} }
	expect(t, map[string][][]change{
		"call stop machine i-1;":         {{}},
		"call stop machine i-1 by force": {{sent, stopping, turnAge(30 * time.Second)}},
		"call read the Lease": {
			{func(s *snapshot, _ *machine) { s.lastChange = now }},
			{func(_ *snapshot, m *machine) { m.lastCheck.Began = now.Add(-maxCheckAge) }},
		},
		"wait.": {
			{func(_ *snapshot, m *machine) { m.power.At = m.lastCheck.Began }},
			without(func(_ *snapshot, m *machine) { m.since = m.since.Add(time.Second) }),
			without(func(_ *snapshot, m *machine) { m.power.Value.Power = cloud.Unsettled }),
			without(stopping),
			// None of these shows anything to warn about.
			without(func(_ *snapshot, m *machine) { m.surroundings = surroundings{} }),
			without(func(_ *snapshot, m *machine) { m.cluster = tally{4, 2, 1} }),
			without(func(_ *snapshot, m *machine) { m.zone = tally{nodes: 1} }),
			without(func(_ *snapshot, m *machine) { m.power.At, m.power.Value.Disks = now.Add(-time.Hour), nil }),
		},
		"would now stop it":           {without(func(s *snapshot, _ *machine) { s.settings.Duties = nil })},
		"itself runs on that node":    {without(func(s *snapshot, _ *machine) { s.settings.Fence.OwnNode = "n1" })},
		"half of the other nodes are": {without(func(_ *snapshot, m *machine) { m.cluster = tally{4, 2, 2} })},
		"other nodes in its zone":     {without(func(_ *snapshot, m *machine) { m.zone = tally{1, 0, 1} })},
		"only node in its zone":       {without(func(_ *snapshot, m *machine) { m.zone = tally{} })},
		"cannot read the nodes' Leases": {without(func(_ *snapshot, m *machine) {
			m.Heartbeat.ReadAt, m.cluster = now.Add(-time.Minute), tally{4, 0, 4}
		})},
		"kubectl delete node n1": {without(func(_ *snapshot, m *machine) {
			m.power.Value.Manager, m.CloudDisks = "eks.amazonaws.com", nil
		})},
		"has the label": {without(func(_ *snapshot, m *machine) {
			m.Node.Labels = map[string]string{failover.LabelFailover: "false"}
		})},
		"which machine it is": {
			without(func(_ *snapshot, m *machine) { m.Node.Spec.ProviderID = "aws:///a/i-2" }),
			without(func(_ *snapshot, m *machine) { m.power.Value.Disks = nil }),
			without(func(_ *snapshot, m *machine) { m.twin = "n2" }),
		},
	})
}

func TestTurns(t *testing.T) {
	const over, overdue = stops.Over, 5*time.Minute + time.Second
	inDoubt := func(s *snapshot, _ *machine) { s.inDoubtUntil = now.Add(time.Second) }
	optedOut := func(_ *snapshot, m *machine) { m.Node.Labels = map[string]string{Label: "false"} }
	expect(t, map[string][][]change{
		"store stopping, 3 counted, 0 failed": {
			{earlier(over, over)},
			{earlier(over, over), failed("n1", time.Minute, "")}, // A retry does not count twice.
		},
		"store stopping, 3 counted, 1 failed": {{earlier(over, over), failed("n2", time.Minute, "refused")}},
		"limit of 3 stops": {
			{earlier(over, over, over)},
			{earlier(over, over), failed("n2", time.Minute, "")},
			{earlier(over, over, over), failed("n1", time.Minute, "refused")},
		},
		"not Ready elsewhere":    {{earlier(stops.Stopped)}, {earlier(stops.Stopped), failed("n1", time.Minute, "refused")}},
		"is being stopped first": {{earlier(stops.Stopping)}},

		"store stopping, 1 counted": {{answered("")}, {answered(cloud.Unclear)}, {noTurn, failed("n1", time.Minute, "no")}},
		"patch Node":                {{sent, func(_ *snapshot, m *machine) { m.Node.Annotations = nil }}},
		"store stopped, 1 counted, 0 failed": {
			{sent, off}, {sent, back}, {inherited, back}, {noTurn, failed("n1", 2*time.Hour, ""), off},
		},
		"store over, 0 counted, 0 failed": {
			{back}, {off}, {optedOut}, {answered(cloud.Throttled), turnAge(overdue)},
			{noTurn, failed("n1", time.Second, "refused"), back},
		},
		"store over, 0 counted, 1 failed": {{answered(cloud.Denied)}, {answered(cloud.Invalid)}, {answered(cloud.Busy)}},
		"store over, 1 counted, 1 failed": {
			{sent, stopping, turnAge(overdue)}, {sent, answered(cloud.Unclear), turnAge(overdue)},
			{inherited, answered(cloud.Invalid)},
		},
		"wait.":                  {{sent, answered(cloud.Busy), inDoubt}},
		"wait; Fencing":          {{sent, answered(cloud.Busy), stopping}},
		"call stop machine i-1;": {{answered(cloud.Throttled)}, {answered(cloud.Denied), turnAge(time.Millisecond)}},

		"refusal: no tag":                {{noTurn, failed("n1", time.Second, "no tag")}},
		"terminate-instances":            {{noTurn, failed("n1", time.Minute, ""), stopping}},
		"call stop machine i-1 by force": {{earlier(stops.Stopped), failed("n1", overdue, ""), stopping}},
	})
}

// A pause holds only destructive steps. A turn that is stored during one would count for a new leader.
func TestAPauseHoldsTheTurn(t *testing.T) {
	if step := decided(noTurn); step.Harm == "" || step.Preparation().Verb != engine.VerbPatch {
		t.Errorf("got %s, which has the harm %q", step.Preparation(), step.Harm)
	}
}

// Release 38b33f7 left this record for good when the cloud refused a stop.
func TestARecordOfTheLastReleaseFreesItsTurn(t *testing.T) {
	const text = `{"version":1,"stops":[{"node":"n1","instance":"i-1","at":"2029-12-25T00:00:00Z","stage":"stopping",` +
		`"claims":[{"Namespace":"shop","Name":"data"}]}]}`
	record, err := stops.Decode(&corev1.ConfigMap{Data: map[string]string{"stops.json": text}})
	if err != nil || record.Last().Claims[0].Name != "data" {
		t.Fatalf("got %+v, %v", record, err)
	}
	expect(t, map[string][][]change{
		"store over, 0 counted, 1 failed": {{sent, func(s *snapshot, _ *machine) { s.record = record }}},
	})
}
