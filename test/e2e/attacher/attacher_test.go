// Package attacher_test drives the attach duty and the survey, on both fake clouds.
package attacher_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/cinder"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
)

type cases map[string]func(*stage)

// onEveryCloud share a bed with each other, and with a cloud's own cases.
var onEveryCloud = cases{
	"stock's objects are written and removed": stockObjects,
	"attachments stuck on deleted nodes":      deletedNode,
	"out-of-band detach":                      outOfBandDetach,
	"a busy detach completes later":           busyDetach,
	"throttled detach":                        throttledDetach,
	"P5 a deleted attachment that is mounted": deletedWhileMounted,
	"P5 a Node that was silent is deleted":    silentNodeDeleted,
	"P6 deleted under a node's patch":         deletedUnderPatch,
	"lost replies":                            lostReplies,
	"silent failures":                         silentFailures,
	"refusals are explained":                  refusals,
	"a disk on an outside machine":            heldOutside,
	"a PV without a zone":                     zoneFilledIn,
	"orphans and vanished disks":              orphansAndVanished,
}

func TestEBS(t *testing.T) {
	fake := ec2.New()
	shared := start(t, fake, false, func() (cloud.Provider, error) { return ebs.New(t.Context()) })
	shared.play(onEveryCloud, cases{
		"interfaces use up slots": interfaces,
		"stuck attaching":         stuckAttaching,
		"taken device names":      takenDeviceNames,
	})
	fake.SetStaleness(time.Second)
	shared.play(cases{"reads go backwards": readsGoBackwards})
	fake.SetStaleness(0)
	shared.play(cases{"an impaired zone": impairedZone})
	shared.play(cases{"P10 hand-over and kill -9": handOver})
	shared.play(cases{"P10 a Lease in another namespace": leaseElsewhere})
}

func TestCinder(t *testing.T) {
	shared := start(t, openstack.New(), false, func() (cloud.Provider, error) { return cinder.New(cinder.Options{}) })
	shared.play(onEveryCloud)
	shared.play(cases{"a full server": fullServer, "Nova's record outlives Cinder's": novaLags})
	shared.play(cases{"P10 hand-over and kill -9": handOver})
}

func TestBesideStock(t *testing.T) {
	shared := start(t, ec2.New(), true, func() (cloud.Provider, error) { return ebs.New(t.Context()) })
	shared.play(cases{
		"stock's objects are written and removed": stockObjects,
		"attachments stuck on deleted nodes":      deletedNode,
		"out-of-band detach":                      outOfBandDetach,
		"a busy detach completes later":           busyDetach,
		"throttled detach":                        throttledDetach,
		"P4 stock cannot delete an attachment":    stockCannotDelete,
	})
}

// stage is one case's view of a bed.
type stage struct {
	*bed.Bed
	t *testing.T
	// other is the cloud as somebody else with access to the account sees it.
	other cloud.Provider
}

func start(t *testing.T, fake fakecloud.Cloud, beside bool, connect func() (cloud.Provider, error)) *stage {
	conformance.SetEnv(t, fake.Env())
	fake.SetDelays(fakecloud.Delays{Attach: 100 * time.Millisecond, Detach: 100 * time.Millisecond})
	b := bed.Start(t, bed.Options{
		Cloud: fake, Beside: beside, Proxy: true, NoScheduler: true, Nodes: []fakenode.Spec{},
		Flags: []string{"--components=reconciler", "--duties=attach", "--drift-interval=1s", "--stuck-attach-after=3s"},
	})
	other, err := connect()
	b.Must(err)
	return &stage{Bed: b, t: t, other: other}
}

func (s *stage) play(sets ...cases) {
	bed.AtOnce(s.t, s.Bed, func(t *testing.T, b *bed.Bed) *stage { return &stage{Bed: b, t: t, other: s.other} }, sets...)
}

func (s *stage) node(name string) *fakenode.Node {
	return s.AddNode(fakenode.Spec{Name: s.Name(name), Zone: bed.ZoneA})
}

// disk is a bound PV, whose claim has the same short name.
type disk struct {
	pv        *corev1.PersistentVolume
	id, claim string
}

func (s *stage) disk(name string, changes ...func(*corev1.PersistentVolume)) disk {
	s.t.Helper()
	pv, claim := s.DiskVolume(name, "1Gi", "", bed.ZoneA), s.Claim(name, "1Gi", "")
	pv.Spec.ClaimRef, claim.Spec.VolumeName = &corev1.ObjectReference{Namespace: s.Namespace, Name: name}, pv.Name
	for _, change := range changes {
		change(pv)
	}
	s.Create(pv)
	s.WaitVolume(pv, corev1.VolumeAvailable) // Stock's binder would otherwise wait for its resync.
	s.Create(claim)
	return disk{pv: s.WaitBound(claim), id: pv.Spec.CSI.VolumeHandle, claim: name}
}

func (s *stage) pod(name string, node *fakenode.Node, d disk) *corev1.Pod {
	s.t.Helper()
	pod := s.PodOn(node.Name, name, d.claim)
	s.Create(pod)
	return pod
}

func (s *stage) running(name string, node *fakenode.Node, d disk) *corev1.Pod {
	s.t.Helper()
	pod := s.pod(name, node, d)
	s.WaitRunning(pod)
	return pod
}

// attachment waits for a disk's VolumeAttachment on a node.
func (s *stage) attachment(d disk, node *fakenode.Node) *storagev1.VolumeAttachment {
	s.t.Helper()
	va := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: fakenode.AttachmentName(s.Cloud.Driver(), d.id, node.Name)},
	}
	s.WaitFor(va, "to exist", func() bool { return true })
	return va
}

func (s *stage) waitError(va *storagev1.VolumeAttachment, texts ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("an error with %q", texts), func() error {
		s.Get(va)
		failure := va.Status.AttachError
		if va.DeletionTimestamp != nil {
			failure = va.Status.DetachError
		}
		for _, text := range texts {
			if failure == nil || !strings.Contains(failure.Message, text) {
				return fmt.Errorf("the status is %+v", va.Status)
			}
		}
		return nil
	})
}

func (s *stage) fault(op fakecloud.Op, d disk, effect fakecloud.Effect, times int) (lift func()) {
	lift = s.Cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: op, Disk: d.id}, Effect: effect, Times: times})
	s.t.Cleanup(lift)
	return lift
}

// on returns an error unless the disk is on this machine alone, and usable there or not as said.
func (s *stage) on(d disk, instance string, usable bool) func() error {
	return func() error {
		actual, _ := s.Cloud.Disk(d.id)
		if held := actual.Attachments; len(held) != 1 || held[0].Instance != instance || held[0].Usable != usable {
			return fmt.Errorf("disk %s is held by %+v, want %s with usable=%t", d.id, held, instance, usable)
		}
		return nil
	}
}

// gone waits for a disk's attachments to go, by when the cloud must have let go of it.
func (s *stage) gone(d disk) {
	s.t.Helper()
	s.WaitDetached(d.pv)
	if actual, _ := s.Cloud.Disk(d.id); len(actual.Attachments) > 0 {
		s.t.Fatalf("the VolumeAttachment went while the cloud has %+v", actual.Attachments)
	}
}

func (s *stage) calm(pods ...*corev1.Pod) {
	s.t.Helper()
	for _, pod := range pods {
		if warnings := s.Warnings(pod); len(warnings) > 0 {
			s.t.Errorf("pod %s has warnings: %q", pod.Name, warnings)
		}
	}
}

func (s *stage) finalizer() string {
	return "external-attacher/" + strings.ReplaceAll(s.Cloud.Driver(), ".", "-")
}
