// Package workload_test recovers and moves whole workloads with the built binary, under the real StatefulSet,
// disruption and quota controllers. Moves that copy a disk are tested in test/stock.
package workload_test

import (
	"testing"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

const (
	zoneC      = "us-east-1c"
	baseDuties = "--duties=bind,provision,attach"
	// casesAtOnce keeps each wait far below bed.Patience on a busy machine.
	casesAtOnce = 10
)

// start returns a bed with two nodes in each of three zones, and the function that gives a case its tenant.
func start(t *testing.T, beside bool) (*bed.Bed, func(*testing.T, *bed.Bed) tenant) {
	var nodes []fakenode.Spec
	for _, zone := range []string{bed.ZoneA, bed.ZoneB, zoneC} {
		for _, number := range []string{"1", "2"} {
			nodes = append(nodes, fakenode.Spec{Name: zone[len(zone)-1:] + number, Zone: zone})
		}
	}
	shared := bed.Start(t, bed.Options{
		Cloud: ec2.New(), Beside: beside, Nodes: nodes,
		Flags: []string{baseDuties + ",undelete", bed.QuickTakeover, "--stuck-after=5s"},
		Controllers: &cluster.Controllers{
			Binder: beside, AttachDetach: beside, Unthrottled: true,
			More: []string{"disruption-controller", "resourcequota-controller"},
		},
	})
	operator := shared.Operator()
	template := tenant{operator: operator, kubeconfig: shared.Kubeconfig(operator), hasDuty: true}
	return shared, func(_ *testing.T, b *bed.Bed) tenant { return template.on(b) }
}

func TestBeside(t *testing.T) {
	t.Parallel()
	shared, newTenant := start(t, true)
	installSnapshotKinds(shared)
	bed.AtMost(casesAtOnce, t, shared, newTenant,
		statefulSetCases, selectionCases, retainCases, terminatingCases,
		claimCases, moveCases, diagnosisCases)
	t.Run("two operators", func(t *testing.T) { bed.AtMost(casesAtOnce, t, shared, newTenant, contestCases()) })

	t.Run("without the duty", func(t *testing.T) {
		shared.Must(shared.Moorage.Restart(baseDuties))
		bed.AtOnce(t, shared, func(t *testing.T, b *bed.Bed) tenant {
			s := newTenant(t, b)
			s.hasDuty = false
			return s
		}, retainCases, terminatingCases)
	})
}

func TestReplace(t *testing.T) {
	t.Parallel()
	shared, newTenant := start(t, false)
	bed.AtOnce(t, shared, newTenant, statefulSetCases, terminatingCases)
}
