// Package failover_test kills, cuts off and restarts machines under the built binary.
package failover_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

// settle is how long something that must not happen is watched for. It spans a reading of the power and its
// confirmation.
const settle = 5 * time.Second

// site is where one case is played.
type site struct {
	outage.Site
	t      *testing.T
	beside bool
}

func start(t *testing.T, cloud fakecloud.Cloud, beside bool, flags ...string) *bed.Bed {
	options := bed.Options{Cloud: cloud, Beside: beside, Proxy: true, Nodes: []fakenode.Spec{}, Flags: flags}
	if beside {
		// Stock notices a deleted VolumeAttachment only at this check, which comes once a minute as shipped.
		options.Controllers = &cluster.Controllers{
			Binder: true, AttachDetach: true, Unthrottled: true, Args: []string{"--attach-detach-reconcile-sync-period=5s"},
		}
	}
	return bed.Start(t, options)
}

func TestFailover(t *testing.T) {
	t.Parallel()
	for _, newCloud := range []struct {
		name string
		make func() fakecloud.Cloud
		// only are the cases that the other cloud's fake cannot play.
		only map[string]func(site)
	}{
		{"aws", func() fakecloud.Cloud { return ec2.New() }, map[string]func(site){
			"HibernatedIsNoProof": hibernated, "NotFoundIsProofOnlyWithItsDisks": notFound,
		}},
		{"openstack", func() fakecloud.Cloud { return openstack.New() }, map[string]func(site){
			"DeletedOnADeadHost":         func(s site) { s.DeleteOnDeadHost(deadHost{s}, false) },
			"DeletedOnADeadHostWithNode": func(s site) { s.DeleteOnDeadHost(deadHost{s}, true) },
		}},
	} {
		for _, mode := range []string{"replace", "beside"} {
			t.Run(newCloud.name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				shared := start(t, newCloud.make(), mode == "beside", "--duties=bind,attach,failover")
				bed.AtOnce(t, shared, func(t *testing.T, b *bed.Bed) site { return site{outage.At(b), t, mode == "beside"} }, cases,
					newCloud.only)
				if newCloud.name == "aws" && mode == "beside" {
					t.Run("TerminatedMachine", func(t *testing.T) { terminatedMachineBesideStock(outage.At(shared.For(t))) })
				}
			})
		}
	}
}

// Stock forgets an attachment whose record is corrected. Without the failover duty, nothing else would delete it.
func terminatedMachineBesideStock(s outage.Site) {
	s.Must(s.Moorage.Restart("--duties=attach", "--drift-interval=1s"))
	gone, spare := s.Machine("gone"), s.Machine("spare")
	db := s.Run(gone, "db")
	s.Cloud.SetPower(gone.Instance, fakecloud.Terminated)
	s.Delete(s.Node(gone.Name))
	s.WaitEvent(db.Volume, "DiskDetachedOutside")
	s.ForceDelete(db.Pod)
	s.WaitRunning(s.Replace(db, spare))
	s.Until("one VolumeAttachment to be left", func() bool { return len(s.Attachments(db.Volume)) == 1 })
}

var cases = map[string]func(site){
	"DeadNodeGivesUpItsVolume":        deadNode,
	"NoWaitAfterConsolidation":        consolidation,
	"PodToleratesEveryTaint":          tolerantPod,
	"PodHasAFinalizer":                podWithFinalizer,
	"HalfDoneByAnEarlierRelease":      halfDoneByAnEarlierRelease,
	"ZoneDiesWhole":                   zoneDies,
	"NodeOptsOut":                     optOut,
	"StaleCloudRead":                  staleCloudRead,
	"RestartAtTheTaint":               restartAtTaint,
	"RestartAtAPodsDeletion":          restartAtDeletion,
	"RestartAtClearingOfVolumesInUse": restartAtClearing,
	"RestartDuringTheDetach":          restartDuringDetach,
}

// deadHost is the compute host of a site, in the fake OpenStack.
type deadHost struct{ site }

func (h deadHost) DeleteServer(instance string) {
	nova := h.Cloud.(*openstack.Cloud)
	nova.SetCompute(h.Zone, openstack.ComputeDown)
	nova.SetPower(instance, fakecloud.Terminated)
	nova.SetCompute(h.Zone, openstack.ComputeUp)
}

func (h deadHost) PowerOffGuest(instance string) { h.Cloud.SetPower(instance, fakecloud.Stopped) }

// untouched returns an error if anything has been forced on a database or its node.
func (s site) untouched(node *fakenode.Node, db outage.Database) error {
	if taints := outage.OutOfService(s.Node(node.Name)); len(taints) > 0 {
		return fmt.Errorf("node %s is tainted out of service: %q", node.Name, taints)
	}
	return errors.Join(s.exists(db.Pod), s.Holds(node, db))
}

func (s site) exists(pod *corev1.Pod) error {
	live := pod.DeepCopy()
	if err := s.Refresh(live); err != nil || live.UID == pod.UID {
		return err
	}
	return fmt.Errorf("pod %s has been replaced", pod.Name)
}

func (s site) waitUntainted(node *fakenode.Node) {
	s.t.Helper()
	live := s.Node(node.Name)
	s.WaitFor(live, "to lose its out-of-service taint", func() bool { return len(outage.OutOfService(live)) == 0 })
}

func (s site) waitMetric(m *bed.Moorage, name, label string, holds func(float64) bool) {
	s.t.Helper()
	s.Eventually(name+"{"+label+"}", func() error {
		value, err := m.Metric(name, label)
		if err == nil && !holds(value) {
			err = fmt.Errorf("it is %v", value)
		}
		return err
	})
}

func positive(value float64) bool { return value > 0 }
