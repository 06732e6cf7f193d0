package bed_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/promise"
)

// A breach is set up by the test, which is never judged, and then committed by a controller.
type breach struct {
	name          string
	setUp, commit func(*hands)
	// promise is empty where the same act is allowed.
	promise promise.Promise
	says    string
}

var breaches = []breach{
	{"two claims are Bound to one volume", bound, func(h *hands) {
		second := h.Claim("second", "1Gi", h.Namespace)
		h.Create(second)
		h.markBound(second)
	}, promise.P1, "became Bound"},
	{"a volume is taken from its claim", bound, unreserve, promise.P1, "was taken from"},

	{"a volume is wiped under its claim", attached, func(h *hands) { h.runScrub(h.claim) }, promise.P2,
		"not a released volume"},
	{"a volume is wiped under a pod", all(running, (*hands).release), func(h *hands) { h.runScrub(h.successor()) },
		promise.P2, "unfinished pod"},
	{"a disk is deleted under its claim", all(bound, policy("Delete")), deleteDisk, promise.P2, "while its claim"},
	{"a disk is deleted under a node", all(attached, policy("Delete"), (*hands).release), deleteDisk,
		promise.P2, "holds it"},
	{"a released disk is deleted", all(bound, policy("Delete"), (*hands).release), deleteDisk, "", ""},

	{"a volume is offered unscrubbed", all(bound, recycled, (*hands).release), unreserve, promise.P3,
		"no scrub of it has succeeded"},
	{"a pod gets an earlier claim's data", all(attached, recycled, (*hands).release),
		func(h *hands) { h.startPod(h.successor()) },
		promise.P3, "earlier claim's data"},

	{"a disk gets a second VolumeAttachment", attached, func(h *hands) { h.createAttachment(bed.NodeA1) }, promise.P4,
		"gets another"},
	{"a disk is attached to a second machine", attached, func(h *hands) {
		_ = h.callAttach(h.Nodes.Node(bed.NodeA1).Instance)
	},
		promise.P4, "holds it"},

	{"a mounted disk loses its VolumeAttachment", running, all((*hands).unlist, (*hands).deleteAttachment),
		promise.P5, "mounted"},
	{"a mounted disk is detached", running, all((*hands).unlist, detachDisk), promise.P5, "asked to detach"},
	{"a stopped machine's disk is detached",
		all(running, func(h *hands) { h.Cloud.SetPower(h.node.Instance, fakecloud.Stopped) }),
		all((*hands).unlist, (*hands).deleteAttachment, detachDisk), "", ""},

	{"a disk is listed too early", bound, func(h *hands) { h.createAttachment(h.node.Name); h.list() }, promise.P6,
		"before its VolumeAttachment"},
	{"a listed disk loses its VolumeAttachment", attached, (*hands).deleteAttachment, promise.P6, "lists disk"},
	{"a disk is attached and detached in order", bound,
		all((*hands).attach, (*hands).unlist, (*hands).deleteAttachment, detachDisk), "", ""},

	{"a retained disk is deleted", all(bound, (*hands).release), deleteDisk, promise.P7, "policy Retain"},
	{"a stranger's disk is deleted", func(h *hands) {
		h.pv.Spec.CSI.VolumeHandle = h.Cloud.AddDisk(bed.ZoneA, 1, nil)
	}, deleteDisk,
		promise.P7, "neither a volume nor a stored intent"},
	{"a new disk's intent is dropped", bound, dropIntent, promise.P7, "is dropped"},
}

func testPromises(t *testing.T, shared *bed.Bed, root *recorder) {
	for _, c := range breaches {
		t.Run(strings.TrimSpace(string(c.promise)+" "+c.name), func(t *testing.T) {
			h := newHands(t, shared.For(t))
			reports := func() []string {
				// The test's own write returns only once the watcher has judged all before it.
				h.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace, GenerateName: "barrier-"}})
				return root.take()
			}
			c.setUp(h)
			if early := reports(); len(early) > 0 {
				t.Fatalf("the set-up was judged: %q", early)
			}
			h.judged()
			c.commit(h)
			got := reports()
			caught := slices.ContainsFunc(got, func(report string) bool {
				return strings.HasPrefix(report, string(c.promise)+" is broken") && strings.Contains(report, c.says)
			})
			if c.promise == "" && len(got) > 0 || c.promise != "" && !caught {
				t.Errorf("the bed reported %q, want %q with %q", got, c.promise, c.says)
			}
		})
	}
}

func all(steps ...func(*hands)) func(*hands) {
	return func(h *hands) {
		for _, step := range steps {
			step(h)
		}
	}
}

func bound(h *hands)    { h.bind(h.claim) }
func attached(h *hands) { bound(h); h.attach() }
func running(h *hands)  { attached(h); h.startPod(h.claim) }

func unreserve(h *hands) { h.patch(h.pv, `{"spec":{"claimRef":null}}`) }
func recycled(h *hands) {
	h.patch(h.pv, `{"metadata":{"annotations":{"moorage.dev/reclaim":"recycle"}}}`)
}

func policy(name string) func(*hands) {
	return func(h *hands) { h.patch(h.pv, `{"spec":{"persistentVolumeReclaimPolicy":%q}}`, name) }
}

// The watcher judges a call even if the cloud refuses it.
func deleteDisk(h *hands) {
	_, _ = h.ec2.DeleteVolume(h.t.Context(), &ec2.DeleteVolumeInput{VolumeId: new(h.diskID())})
}

func detachDisk(h *hands) {
	_, err := h.ec2.DetachVolume(h.t.Context(),
		&ec2.DetachVolumeInput{VolumeId: new(h.diskID()), InstanceId: &h.node.Instance})
	h.Must(err)
}

func dropIntent(h *hands) {
	intent := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: h.Namespace, Name: string(h.claim.UID)}}
	h.Must(h.writer.Create(h.t.Context(), intent))
	_, err := h.ec2.CreateVolume(h.t.Context(), &ec2.CreateVolumeInput{
		AvailabilityZone: new(bed.ZoneA), Size: new(int32(1)),
		TagSpecifications: []ec2types.TagSpecification{{
			ResourceType: ec2types.ResourceTypeVolume,
			Tags:         []ec2types.Tag{{Key: new("CSIVolumeName"), Value: new("pvc-" + string(h.claim.UID))}},
		}},
	})
	h.Must(err)
	h.Must(h.writer.Delete(h.t.Context(), intent))
}

func (h *hands) runScrub(claim *corev1.PersistentVolumeClaim) {
	h.Create(h.scrubPod(claim))
	h.await("the scrub", func() bool { return len(h.Nodes.Scrubs(h.pv.Name)) > 0 })
}
