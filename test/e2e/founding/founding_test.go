// Package founding_test runs the five founding cases at full size.
package founding_test

import (
	"sync"
	"testing"
	"time"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/framework/moto"
)

// pastBackOff outlasts the kubelet's longest back-off, after which the original case's events appeared.
const pastBackOff = 2*time.Minute + 5*time.Second

type cases map[string]func(founding.Stage)

func TestFounding(t *testing.T) {
	// FinishedPod spends two minutes watching, so the other clouds take their turns meanwhile.
	var clouds sync.WaitGroup
	defer clouds.Wait()
	started := make(chan struct{})
	clouds.Go(func() {
		<-started
		t.Run("moto", func(t *testing.T) {
			cloud, err := moto.Start(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			play(t, founding.Start(t, cloud),
				cases{
					"node-status": founding.NodeStatus, "node-status legacy handle": founding.LegacyHandle,
					"unused-claim": founding.UnusedClaim,
				})
		})
		t.Run("cinder", func(t *testing.T) { play(t, founding.Start(t, slow(openstack.New())), firstStarts(10)) })
	})

	booted := sync.OnceFunc(func() { close(started) })
	defer booted()
	t.Run("ebs", func(t *testing.T) {
		shared := founding.Start(t, slow(ec2.New()))
		booted()
		all := firstStarts(50)
		all["finished-pod"] = func(s founding.Stage) { founding.FinishedPod(s, pastBackOff) }
		all["node-status"] = founding.NodeStatus
		all["node-status legacy handle"] = founding.LegacyHandle
		all["unused-claim"] = founding.UnusedClaim
		all["recycling"] = func(s founding.Stage) {
			founding.Recycling(s, founding.Calm)
			founding.Recycling(founding.On(shared, s.T()), founding.Conflicts)
		}
		play(t, shared, all)
	})
}

func firstStarts(rounds int) cases {
	return cases{
		"first-start":                            func(s founding.Stage) { founding.FirstStart(s, rounds) },
		"first-start during detach on that node": func(s founding.Stage) { founding.StartDuringDetach(s, founding.SameNode) },
		"first-start during detach on another": func(s founding.Stage) {
			founding.StartDuringDetach(s, founding.OtherNode)
		},
	}
}

// slow makes an attach outlast a node's status tick, so a start that races the attach loses.
func slow(cloud fakecloud.Cloud) fakecloud.Cloud {
	const delay = 250 * time.Millisecond
	cloud.SetDelays(fakecloud.Delays{Create: delay, Attach: delay, Detach: delay, Delete: delay})
	return cloud
}

func play(t *testing.T, shared *bed.Bed, all cases) {
	bed.AtOnce(t, shared, func(t *testing.T, b *bed.Bed) founding.Stage {
		return founding.Stage{Bed: b, Note: t.Logf}
	}, all)
}
