package conformance_test

import (
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
)

type fake interface {
	fakecloud.Cloud
	conformance.World
}

func run(t *testing.T, f fake, zones [2]cloud.Zone, connect func() (cloud.Provider, error)) {
	t.Cleanup(f.Close)
	conformance.SetEnv(t, f.Env())
	const delay = 30 * time.Millisecond
	f.SetDelays(fakecloud.Delays{Create: delay, Attach: delay, Detach: delay, Delete: delay})
	conformance.Run(t, conformance.Target{
		World: f, Connect: connect, Zones: zones, Inject: f.Inject,
		Effects: []fakecloud.Effect{
			fakecloud.Stall, fakecloud.FailLate, fakecloud.LoseReply, fakecloud.Throttle, fakecloud.Deny, fakecloud.Crash,
		},
	})
}

func TestFakeEC2(t *testing.T) {
	f := ec2.New()
	// Each case has a provider of its own, so together they would exceed the account's limits.
	for _, action := range []string{"DescribeVolumes", "DescribeInstances", "AttachVolume", "CreateVolume"} {
		f.SetRateLimit(action, 1e6, 1e6)
	}
	run(t, f, [2]cloud.Zone{"us-east-1a", "us-east-1b"}, func() (cloud.Provider, error) { return ebs.New(t.Context()) })
}

func TestFakeOpenStack(t *testing.T) {
	f := openstack.New()
	f.SetVolumeZones("az1", "az2")
	f.Configure(func(s *openstack.Settings) { s.PageSize = 10 })
	run(t, f, [2]cloud.Zone{"az1", "az2"}, func() (cloud.Provider, error) { return cinder.New(cinder.Options{}) })
}

func TestFakeNovaDeletions(t *testing.T) {
	f := openstack.New()
	t.Cleanup(f.Close)
	f.Configure(func(s *openstack.Settings) { s.PageSize = 10 })
	f.SetVolumeZones("az1")
	conformance.SetEnv(t, f.Env())
	conformance.RunNovaDeletions(t, f, "az1")
}
