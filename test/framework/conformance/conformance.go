// Package conformance is one test suite for every cloud.Provider. The same cases run on the fakes and on the real
// services, so that other tests can trust the fakes.
package conformance

import (
	"slices"
	"strings"
	"testing"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/test/framework/fakecloud"
)

// World changes a cloud directly, without going through the provider.
type World interface {
	AddInstance(zone string) string
	SetPower(instance string, power fakecloud.Power)
	AddSnapshot(disk string) string
}

// Target is a cloud to test. The cases share it, and run in parallel.
type Target struct {
	World World
	// Connect returns a new provider with no cached state, as in a newly started process.
	Connect func() (cloud.Provider, error)
	// Zones are two zones that both have machines and disks. A machine in one cannot attach a disk in the other.
	Zones [2]cloud.Zone
	// Inject adds a fault. The fault's effect must be in Effects.
	Inject  func(fakecloud.Fault) (lift func())
	Effects []fakecloud.Effect
	// Except names the cases that this target cannot pass, each with the reason.
	Except map[string]string
}

type testCase struct {
	name string
	run  func(*suite)
	// needs is the effect that the case injects, if any.
	needs fakecloud.Effect
}

var cases = []testCase{
	{name: "CreateReadDelete", run: createReadDelete},
	{name: "FindIsExact", run: findIsExact},
	{name: "ClusterDisks", run: clusterDisks},
	{name: "RepeatedCreate", run: repeatedCreate},
	{name: "RefusedCreates", run: refusedCreates},
	{name: "BatchWithBadIDs", run: batchWithBadIDs},
	{name: "Restore", run: restore},
	{name: "Clone", run: clone},
	{name: "DeleteWithSnapshot", run: deleteWithSnapshot},
	{name: "AttachAndDetach", run: attachAndDetach},
	{name: "OneHolder", run: oneHolder},
	{name: "MissingObjects", run: missingObjects},
	{name: "WrongZone", run: wrongZone},
	{name: "MultiAttach", run: multiAttach},
	{name: "StoppedMachine", run: stoppedMachine},
	{name: "StartStamp", run: startStamp},
	{name: "TerminatedMachine", run: terminatedMachine},
	{"WhileCreating", whileCreating, fakecloud.Stall},
	{"WhileAttaching", whileAttaching, fakecloud.Stall},
	{"WhileDetaching", whileDetaching, fakecloud.Stall},
	{"CreateFailsLate", createFailsLate, fakecloud.FailLate},
	{"AttachFailsLate", attachFailsLate, fakecloud.FailLate},
	{"DetachFailsLate", detachFailsLate, fakecloud.FailLate},
	{"LostReplies", lostReplies, fakecloud.LoseReply},
	{"Throttled", refusedCalls(fakecloud.Throttle, cloud.Throttled), fakecloud.Throttle},
	{"Denied", refusedCalls(fakecloud.Deny, cloud.Denied), fakecloud.Deny},
	{"ServerError", refusedCalls(fakecloud.Crash, cloud.Unclear), fakecloud.Crash},
}

// Run runs every case that the target can take part in, and logs the others.
func Run(t *testing.T, target Target) {
	for name := range target.Except {
		if !slices.ContainsFunc(cases, func(c testCase) bool { return c.name == name }) {
			t.Errorf("there is no case %q to leave out", name)
		}
	}
	for _, c := range cases {
		switch reason := target.Except[c.name]; {
		case reason != "":
			t.Logf("not run: %s: %s", c.name, reason)
		case c.needs != "" && !slices.Contains(target.Effects, c.needs):
			t.Logf("not run: %s: this target has no fault %q", c.name, c.needs)
		default:
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				s := &suite{T: t, Target: target}
				s.restart()
				c.run(s)
			})
		}
	}
}

// SetEnv sets variables, each given as NAME=VALUE, until the test ends.
func SetEnv(t *testing.T, env []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}
