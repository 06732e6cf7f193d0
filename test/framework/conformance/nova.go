package conformance

import (
	"testing"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
)

// Nova is an OpenStack whose compute services can be stopped.
type Nova interface {
	World
	SetCompute(zone string, state openstack.Compute)
}

// RunNovaDeletions deletes servers while their compute service is up, stopped, and marked down. A server must count as
// terminated only if that service has reported it off. Nothing else may use the zone meanwhile.
func RunNovaDeletions(t *testing.T, nova Nova, zone cloud.Zone) {
	s := &suite{T: t, Target: Target{
		World: nova, Zones: [2]cloud.Zone{zone},
		Connect: func() (cloud.Provider, error) { return cinder.New(cinder.Options{}) },
	}}
	s.restart()
	set := func(id cloud.InstanceID, power fakecloud.Power) { nova.SetPower(string(id), power) }
	want := func(what string, id cloud.InstanceID, power cloud.Power) {
		t.Helper()
		found, err := s.Instances(t.Context(), []cloud.InstanceID{id})
		if len(found) != 1 || found[0].Power != power {
			t.Errorf("a server that %s: got %+v, %v; want it %s", what, found, err, power)
		}
	}

	disk, running := s.createAttachedDisk()
	ordinary, stopped, restarted := s.instance(), s.instance(), s.instance()
	stopAsked, queued, twice := s.instance(), s.instance(), s.instance()
	for _, id := range []cloud.InstanceID{stopped, restarted} {
		set(id, fakecloud.Stopped)
		s.awaitPower(id, cloud.Off)
	}
	set(restarted, fakecloud.Running)
	s.awaitPower(restarted, cloud.Running)
	set(ordinary, fakecloud.Terminated)
	s.awaitPower(ordinary, cloud.Terminated)

	nova.SetCompute(string(zone), openstack.ComputeStopped)
	s.must(s.Stop(t.Context(), stopAsked, false))
	set(queued, fakecloud.Terminated)
	set(twice, fakecloud.Terminated)
	want("was deleted before its service was marked down", queued, cloud.Unconfirmed)

	nova.SetCompute(string(zone), openstack.ComputeDown)
	for _, id := range []cloud.InstanceID{running, stopped, restarted, stopAsked, twice} {
		set(id, fakecloud.Terminated)
	}
	want("was deleted after its service was marked down", running, cloud.Unconfirmed)
	want("was deleted before its service was marked down, and again after", twice, cloud.Unconfirmed)
	want("was stopped and started before", restarted, cloud.Unconfirmed)
	want("was asked to stop while its service was stopped", stopAsked, cloud.Unconfirmed)
	want("was stopped before", stopped, cloud.Terminated)
	want("was deleted while its service was up", ordinary, cloud.Terminated)
	s.awaitHolders(disk) // The cloud would now allow the disk to be attached to a second machine.

	nova.SetCompute(string(zone), openstack.ComputeUp)
	s.awaitPower(queued, cloud.Terminated)
	s.awaitPower(twice, cloud.Terminated) // The first request has waited in the message queue.
	want("was deleted after its service was marked down, which is now back", running, cloud.Unconfirmed)
}
