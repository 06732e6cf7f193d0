// Package founding_test runs the five founding cases at full size.
package founding_test

import (
	"sync"
	"testing"
	"time"

	"moorage.dev/moorage/test/bed"
	"moorage.dev/moorage/test/fakecloud"
	"moorage.dev/moorage/test/fakecloud/ec2"
	"moorage.dev/moorage/test/fakecloud/openstack"
	"moorage.dev/moorage/test/founding"
	"moorage.dev/moorage/test/moto"
)

// pastBackOff outlasts the kubelet's longest back-off, after which the original case's events appeared.
const pastBackOff = 2*time.Minute + 5*time.Second

type cases map[string]func(founding.Stage)

func TestFounding(t *testing.T) {
	// F2 spends two minutes watching, so the other clouds take their turns meanwhile.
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
			play(t, founding.Start(t, cloud), cases{"F3": founding.F3, "F3 legacy handle": founding.F3LegacyHandle, "F4": founding.F4})
		})
		t.Run("cinder", func(t *testing.T) { play(t, founding.Start(t, slow(openstack.New())), f1(10)) })
	})

	booted := sync.OnceFunc(func() { close(started) })
	defer booted()
	t.Run("ebs", func(t *testing.T) {
		shared := founding.Start(t, slow(ec2.New()))
		booted()
		all := f1(50)
		all["F2"] = func(s founding.Stage) { founding.F2(s, pastBackOff) }
		all["F3"], all["F3 legacy handle"], all["F4"] = founding.F3, founding.F3LegacyHandle, founding.F4
		all["F5"] = func(s founding.Stage) {
			founding.F5(s, founding.Calm)
			founding.F5(founding.On(shared, s.T()), founding.Conflicts)
		}
		play(t, shared, all)
	})
}

func f1(rounds int) cases {
	return cases{
		"F1":                            func(s founding.Stage) { founding.F1(s, rounds) },
		"F1 during detach on that node": func(s founding.Stage) { founding.F1DuringDetach(s, founding.SameNode) },
		"F1 during detach on another":   func(s founding.Stage) { founding.F1DuringDetach(s, founding.OtherNode) },
	}
}

// slow makes an attach outlast a node's status tick, so a start that races the attach loses.
func slow(cloud fakecloud.Cloud) fakecloud.Cloud {
	const delay = 250 * time.Millisecond
	cloud.SetDelays(fakecloud.Delays{Create: delay, Attach: delay, Detach: delay, Delete: delay})
	return cloud
}

func play(t *testing.T, shared *bed.Bed, all cases) {
	bed.AtOnce(t, shared, func(t *testing.T, b *bed.Bed) founding.Stage { return founding.Stage{Bed: b, Note: t.Logf} }, all)
}
