package failover_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

const clusterTag = "kubernetes.io/cluster/" + bed.ClusterID

// victim is a machine with a database.
type victim struct {
	*fakenode.Node
	db outage.Database
}

func (s site) victim(name string) victim {
	node := s.Machine(name)
	return victim{node, s.Run(node, name)}
}

// waitFenced waits until a victim's pod is gone. It then deletes the claim, for whose next pod fence would wait.
func (s site) waitFenced(v victim) {
	s.t.Helper()
	s.WaitGone(v.db.Pod)
	s.Delete(v.db.Claim)
}

// Four machines cannot be stopped, and the stop of a fifth never ends. The hour allows three stops.
func TestFenceGoesOnAfterEC2Refuses(t *testing.T) {
	t.Parallel()
	cloud := ec2.New()
	s := site{outage.At(start(t, cloud, false, withFence, "--fence-after=2s", "--unsafe-force-stop-after=1s",
		"--failover-zone-percent=100")), t, false}
	stops := stopsIn(cloud)
	spot, protected, untagged := s.victim("spot"), s.victim("protected"), s.victim("untagged")
	managed, endless, ordinary := s.victim("managed"), s.victim("endless"), s.victim("ordinary")
	s.healthy(6)
	cloud.RequireTagToStop(clusterTag, "owned")
	for _, v := range []victim{spot, protected, managed, endless, ordinary} {
		cloud.TagInstance(v.Instance, clusterTag, "owned")
	}
	cloud.SetSpot(spot.Instance)
	cloud.SetStopProtected(protected.Instance, true)
	cloud.SetManaged(managed.Instance)
	cloud.SetStopHangs(endless.Instance, true)

	for _, v := range []victim{spot, protected, untagged, managed, endless} {
		s.Cut(v.Node)
	}
	terminate := "aws ec2 terminate-instances --region us-east-1 --instance-ids "
	for v, remedy := range map[victim]string{
		spot:      terminate + spot.Instance,
		protected: "--instance-id " + protected.Instance + " --no-disable-api-stop",
		untagged:  "--resources " + untagged.Instance + " --tags Key=" + clusterTag + ",Value=owned",
		managed:   "kubectl delete node " + managed.Name,
		endless:   terminate + endless.Instance,
	} {
		s.WaitEvent(s.Node(v.Name), "FenceHeld", remedy)
		s.Must(s.untouched(v.Node, v.db))
	}
	s.Expect(2, []string{"explain", "node/" + spot.Name}, terminate+spot.Instance)
	s.WaitEvent(managed.db.Pod, "FailoverHeld", "kubectl delete node "+managed.Name)
	s.Cut(ordinary.Node)
	s.waitFenced(ordinary)

	t.Log("a new leader tries again, and the printed remedies work")
	s.Must(s.Moorage.Restart(bed.QuickTakeover))
	cloud.TagInstance(untagged.Instance, clusterTag, "owned")
	s.waitFenced(untagged)
	cloud.SetPower(spot.Instance, fakecloud.Terminated)
	s.waitFenced(spot)
	cloud.SetStopProtected(protected.Instance, false)
	s.WaitEvent(s.Node(protected.Name), "FenceHeld", "limit of 3 stops in an hour")
	if slices.Contains(stops(), managed.Instance) {
		t.Errorf("it tried to stop the machine of EKS Auto Mode")
	}
}

func TestFenceGoesOnAfterNovaRefuses(t *testing.T) {
	t.Parallel()
	cloud := openstack.New()
	s := site{outage.At(start(t, cloud, false, withFence, "--fence-after=2s", "--unsafe-force-stop-after=1s",
		"--failover-zone-percent=100")), t, false}
	locked, onDeadHost, ordinary := s.victim("locked"), s.victim("lost"), s.victim("ordinary")
	s.healthy(3)
	cloud.SetLocked(locked.Instance, true)
	doctorChecksNova(s, cloud, locked.Node)
	cloud.SetHostDown(onDeadHost.Instance, true)
	s.Cut(locked.Node)
	s.Cut(onDeadHost.Node)
	s.WaitEvent(s.Node(locked.Name), "FenceHeld", "openstack server unlock "+locked.Instance)
	s.WaitEvent(s.Node(onDeadHost.Name), "FenceHeld", "openstack server evacuate "+onDeadHost.Instance,
		"Do not delete the server")
	s.Cut(ordinary.Node)
	s.waitFenced(ordinary)
	s.Must(s.untouched(onDeadHost.Node, onDeadHost.db))
	cloud.SetLocked(locked.Instance, false)
	s.waitFenced(locked)
}

// The hour allows one stop. The healthy nodes have no disks, so their Leases are first read when a node falls silent.
func TestFenceCountsOnlyStopsThatWereSent(t *testing.T) {
	t.Parallel()
	cloud := ec2.New()
	s := site{outage.At(start(t, cloud, false, withFence, "--fence-after=2s", "--fence-per-hour=1",
		"--unsafe-force-stop-after=10s", "--failover-zone-percent=100")), t, false}
	stops := stopsIn(cloud)
	back, hung := s.victim("back"), s.victim("hung")
	s.healthy(3)
	s.Expect(0, []string{"pause"})
	s.Cut(back.Node)
	s.WaitEvent(s.Node(back.Name), "Paused", "stops it")
	s.Must(s.Moorage.Restart(bed.QuickTakeover))
	listed := func(want bool) func() error {
		return func() error {
			if said := s.Command("resume", "--dry-run").Stdout; strings.Contains(said, "stop-machine") != want {
				return fmt.Errorf("it says: %s", said)
			}
			return nil
		}
	}
	s.Eventually("the stop to be listed as held", listed(true))
	s.Must(back.Resume(t.Context()))
	s.Eventually("the stop not to be listed any more", listed(false))
	s.Expect(0, []string{"resume"})

	// A stop whose reply is lost does count.
	defer cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.Stop}, Effect: fakecloud.LoseReply})()
	s.Cut(hung.Node)
	s.waitFenced(hung)
	s.Cut(back.Node)
	s.WaitEvent(s.Node(back.Name), "FenceHeld", "--fence-per-hour")
	if slices.Contains(stops(), back.Instance) {
		t.Errorf("it stopped the machine that came back")
	}
	for _, node := range []*corev1.Node{s.Node(back.Name), s.Node(hung.Name)} {
		for _, warning := range s.Warnings(node) {
			if strings.Contains(warning, "other nodes") {
				t.Errorf("the other nodes were never silent, but node %s has the warning %q", node.Name, warning)
			}
		}
	}
}
