package bed_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

const device = "/dev/xvdba"

var keys = credentials.NewStaticCredentialsProvider("testing", "testing", "")

// hands does a controller's work step by step, on one disk, one claim and one node of its own.
type hands struct {
	*bed.Bed
	t *testing.T
	// writer is the test's exempt client, until judged is called.
	writer client.Client
	ec2    *ec2.Client
	node   *fakenode.Node
	pv     *corev1.PersistentVolume
	claim  *corev1.PersistentVolumeClaim
}

func newHands(t *testing.T, b *bed.Bed) *hands {
	h := &hands{Bed: b, t: t, writer: b.Client, node: b.AddNode(fakenode.Spec{Name: b.Name("node"), Zone: bed.ZoneA})}
	for _, setting := range b.Cloud.Env() {
		if endpoint, ok := strings.CutPrefix(setting, "AWS_ENDPOINT_URL="); ok {
			h.ec2 = ec2.New(ec2.Options{Region: "us-east-1", BaseEndpoint: &endpoint, Credentials: keys})
		}
	}
	h.pv, h.claim = b.DiskVolume("disk", "1Gi", b.Namespace, bed.ZoneA), b.Claim("data", "1Gi", b.Namespace)
	b.Create(h.pv, h.claim)
	return h
}

// judged makes the writes from now on a controller's, which the watcher holds to the promises.
func (h *hands) judged() {
	var err error
	h.writer, err = client.New(h.Cluster.Config, client.Options{Mapper: h.Client.RESTMapper()})
	h.Must(err)
}

func (h *hands) patch(object client.Object, format string, args ...any) {
	h.t.Helper()
	patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
	if strings.HasPrefix(format, `{"status"`) {
		h.Must(h.writer.Status().Patch(h.t.Context(), object, patch))
		return
	}
	h.Must(h.writer.Patch(h.t.Context(), object, patch))
}

// await is Bed.Until that goes on after a promise has been broken.
func (h *hands) await(what string, condition func() bool) {
	h.t.Helper()
	for start := time.Now(); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > bed.Patience {
			h.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (h *hands) awaitPod(pod *corev1.Pod, phase corev1.PodPhase) {
	h.t.Helper()
	h.await("pod "+pod.Name+" to be "+string(phase),
		func() bool { return h.Refresh(pod) == nil && pod.Status.Phase == phase })
}

func (h *hands) reserve(claim *corev1.PersistentVolumeClaim) {
	h.patch(h.pv, `{"spec":{"claimRef":{"namespace":%q,"name":%q,"uid":%q}}}`, claim.Namespace, claim.Name, claim.UID)
}

func (h *hands) markBound(claim *corev1.PersistentVolumeClaim) {
	h.patch(claim, `{"spec":{"volumeName":%q}}`, h.pv.Name)
	h.patch(claim, `{"status":{"phase":"Bound"}}`)
}

func (h *hands) bind(claim *corev1.PersistentVolumeClaim) {
	h.reserve(claim)
	h.markBound(claim)
}

// release takes the claim away, even from under a pod.
func (h *hands) release() {
	h.Delete(h.claim)
	h.await("the claim to go", func() bool {
		return h.Client.Patch(h.t.Context(), h.claim,
			client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))) != nil
	})
	h.patch(h.pv, `{"status":{"phase":"Released"}}`)
}

func (h *hands) diskID() string { return h.pv.Spec.CSI.VolumeHandle }

func (h *hands) uniqueName() corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + h.Cloud.Driver() + "^" + h.diskID())
}

func (h *hands) attachment(node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: fakenode.AttachmentName(h.Cloud.Driver(), h.diskID(), node)},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: h.Cloud.Driver(), NodeName: node,
			Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &h.pv.Name},
		},
	}
}

func (h *hands) createAttachment(node string) {
	h.Must(h.writer.Create(h.t.Context(), h.attachment(node)))
}

func (h *hands) deleteAttachment() { h.Must(h.writer.Delete(h.t.Context(), h.attachment(h.node.Name))) }

func (h *hands) markAttached(path string) {
	h.patch(h.attachment(h.node.Name), `{"status":{"attached":true,"attachmentMetadata":{"devicePath":%q}}}`, path)
}

func (h *hands) list() {
	h.patch(h.Node(h.node.Name), `{"status":{"volumesAttached":[{"name":%q,"devicePath":""}]}}`, h.uniqueName())
}

func (h *hands) unlist() { h.patch(h.Node(h.node.Name), `{"status":{"volumesAttached":null}}`) }

func (h *hands) callAttach(instance string) error {
	_, err := h.ec2.AttachVolume(h.t.Context(),
		&ec2.AttachVolumeInput{VolumeId: new(h.diskID()), InstanceId: &instance, Device: new(device)})
	return err
}

func (h *hands) attachInCloud() {
	h.Must(h.callAttach(h.node.Instance))
	h.await("the attach", func() bool {
		disk, _ := h.Cloud.Disk(h.diskID())
		return len(disk.Attachments) == 1 && disk.Attachments[0].Usable
	})
}

func (h *hands) attach() {
	h.createAttachment(h.node.Name)
	h.attachInCloud()
	h.markAttached(device)
	h.list()
}

// startPod runs a pod on a claim that is bound, and whose disk is attached.
func (h *hands) startPod(claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	pod := h.PodOn(h.node.Name, "on-"+claim.Name, claim.Name)
	h.Create(pod)
	h.awaitPod(pod, corev1.PodRunning)
	return pod
}

func (h *hands) scrubPod(claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	pod := h.PodOn(h.node.Name, "scrub", claim.Name)
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.Containers[0].Args = []string{"scrub", "/mnt/" + claim.Name}
	return pod
}

// successor binds a further claim to the volume.
func (h *hands) successor() *corev1.PersistentVolumeClaim {
	claim := h.Claim("next", "1Gi", h.Namespace)
	h.Create(claim)
	h.bind(claim)
	return claim
}
