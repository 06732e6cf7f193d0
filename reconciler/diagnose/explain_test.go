package diagnose

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/golden"
)

const stuck, waits, isIdle = diagnosis.Stuck, diagnosis.Waiting, diagnosis.Idle

func deadNode(s *scene) {
	s.nodes[0].Status.Conditions[0] = corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: *ago(12 * time.Minute),
	}
	s.pod.DeletionTimestamp = ago(7 * time.Minute)
	s.pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
	}
	s.newPod("db-1", "n2", "data")
}

func failingDetach(s *scene) {
	s.unused()
	s.add(s.va)
	s.va.DeletionTimestamp = ago(9 * time.Minute)
	s.va.Status.DetachError = &storagev1.VolumeError{Message: "RequestLimitExceeded (request 5f3a)"}
}

func exportedAndApplied(s *scene) {
	s.unused()
	s.claim.Status.Phase, s.pv.Status.Phase = corev1.ClaimLost, corev1.VolumePending
	s.pv.Spec.ClaimRef.UID = "of-another-cluster"
	s.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	s.pv.Finalizers = []string{"external-provisioner.volume.kubernetes.io/finalizer"}
}

func drifted(s *scene) {
	text, _ := drift.New(
		[]drift.Finding{
			{
				Kind: drift.Vanished, Disk: disk.CloudID(), Volume: s.pv.Name, Since: ago(3 * time.Hour).Time,
				Message: "the cloud no longer lists disk vol-0a1b2c3d",
			},
		},
		[]drift.Orphan{{Disk: "vol-0fff", Name: "pvc-1234", Zone: zoneB, SizeGiB: 100, Created: ago(72 * time.Hour).Time}},
	).Encode()
	s.add(&corev1.ConfigMap{ObjectMeta: meta(own, drift.ConfigMapName), Data: map[string]string{drift.Key: text}})
}

var cases = []struct {
	name, subject string
	want          diagnosis.State
	set           func(*scene)
}{
	{"a healthy pod", "pod/db-0", diagnosis.Fine, func(*scene) {}},
	{"a healthy node", "node/n1", diagnosis.Fine, func(*scene) {}},
	{"an attach under way", "pod/db-0", waits, func(s *scene) {
		s.pod.Status.Phase, s.va.Status.Attached, s.va.CreationTimestamp = corev1.PodPending, false, *ago(4 * time.Second)
	}},
	{"a finished pod", "pod/db-0", isIdle, func(s *scene) { s.pod.Status.Phase = corev1.PodSucceeded }},
	{"a claim that got no class", "pvc/bar", stuck, func(s *scene) {
		s.settings, s.newClaim("bar").Spec.StorageClassName = nil, nil
	}},
	{"missing from node status", "pod/db-0", stuck, func(s *scene) {
		s.pod.Status.Phase, s.nodes[0].Status.VolumesAttached = corev1.PodPending, nil
	}},
	{"a claim that was exported and applied", "pvc/data", stuck, exportedAndApplied},
	{"its volume", "pv/pv-data", stuck, exportedAndApplied},
	{"its volume, beside stock", "pv/pv-data", stuck, func(s *scene) {
		exportedAndApplied(s)
		s.settings.Mode = config.Beside
		s.pv.Status.Phase = corev1.VolumeReleased
		s.pv.Status.LastPhaseTransitionTime = ago(time.Hour)
		s.settings.Duties = append(s.settings.Duties, config.Provision)
		s.hold("kube-system", "ebs-csi-aws-com", "moorage-0")
	}},
	{"no pod", "pvc/data", isIdle, (*scene).unused},
	{"a claim waits for a recycling that nobody does", "pvc/data", stuck, func(s *scene) {
		s.unused()
		s.released(corev1.PersistentVolumeReclaimRecycle)
		s.newClaim("data")
		clear(s.leases)
	}},
	{"the only volume is taken", "pvc/second", stuck, func(s *scene) {
		s.class.Provisioner = "kubernetes.io/no-provisioner"
		s.newClaim("second")
	}},
	{"the volume is lost", "pvc/data", stuck, func(s *scene) { s.unused(); s.remove(s.pv) }},
	{"the binder is down", "pvc/data", stuck, func(s *scene) {
		s.unused()
		s.remove(s.claim)
		s.newClaim("data")
		s.pv.Spec.ClaimRef, s.pv.Status.Phase = nil, corev1.VolumeAvailable
	}},
	{"a retained volume", "pvc/data", stuck, func(s *scene) {
		s.unused()
		s.released(corev1.PersistentVolumeReclaimRetain)
		s.newClaim("data")
	}},
	{"a pod still uses the volume", "pv/pv-data", stuck, func(s *scene) {
		s.released(corev1.PersistentVolumeReclaimRecycle)
	}},
	{"a scrub failed", "pv/pv-data", stuck, func(s *scene) {
		s.unused()
		s.released(corev1.PersistentVolumeReclaimRecycle)
		s.pv.Annotations = map[string]string{
			volume.Prefix + "recycle-failures": "3",
			volume.Prefix + "recycle-error":    `cannot remove "/volume/.snapshot": read-only file system`,
			volume.Prefix + "recycle-after":    now.Add(time.Minute).Format(time.RFC3339),
		}
	}},
	{"a hostPath with no node", "pv/pv-data", stuck, func(s *scene) {
		s.unused()
		s.released(corev1.PersistentVolumeReclaimRecycle)
		s.pv.Labels = nil
		s.pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: "/srv/data"},
		}
	}},
	{"held by a finished pod", "pvc/data", stuck, func(s *scene) {
		s.unused()
		s.newPod("job", "n1", "data").Status.Phase = corev1.PodSucceeded
		s.claim.DeletionTimestamp, s.claim.Finalizers = ago(30*time.Minute), []string{"kubernetes.io/pvc-protection"}
	}},
	{"two zones", "pod/both", stuck, func(s *scene) {
		s.unused()
		s.pair("logs", "vol-0e", zoneB)
		s.newPod("both", "", "data", "logs")
	}},
	{"a pod with nodeName, on stock", "pod/pinned", stuck, func(s *scene) {
		s.settings, s.class.VolumeBindingMode = nil, new(storagev1.VolumeBindingWaitForFirstConsumer)
		s.newClaim("late")
		s.newPod("pinned", "n2", "late")
	}},
	{"a second pod on another node", "pod/db-1", stuck, func(s *scene) { s.newPod("db-1", "n2", "data") }},
	{"the Node is gone", "pod/db-1", stuck, func(s *scene) {
		s.remove(s.pod, s.nodes[0], s.csiNodes[0])
		s.va.Annotations[volume.AnnNodeGoneSince] = ago(3 * time.Minute).Format(time.RFC3339)
		s.newPod("db-1", "n2", "data")
	}},
	{"a dead node, on stock", "pod/db-1", stuck, func(s *scene) { deadNode(s); s.settings = nil }},
	{"a hung node", "pod/db-1", stuck, func(s *scene) {
		deadNode(s)
		s.warn(s.nodes[0], "FailoverHeld", "the cloud says that machine i-n1 runs. If it does not recover, stop it")
	}},
	{"still mounted", "pod/db-1", stuck, func(s *scene) { s.remove(s.pod); s.newPod("db-1", "n2", "data") }},
	{"drift", "pod/db-0", stuck, drifted},
	{"a detach fails", "pod/db-1", stuck, func(s *scene) { failingDetach(s); s.newPod("db-1", "n2", "data") }},
	{"a deletion follows the detach", "pv/pv-data", stuck, func(s *scene) {
		failingDetach(s)
		s.released(corev1.PersistentVolumeReclaimDelete)
	}},
	{"no slot, and no driver", "pod/third", stuck, func(s *scene) {
		s.csiNodes[0].Spec.Drivers[0].Allocatable.Count = new(int32(1))
		s.remove(s.csiNodes[1])
		s.pair("logs", "vol-0e", zoneA)
		s.newPod("third", "", "logs")
	}},
	{"the cloud refuses the attach", "pod/db-0", stuck, func(s *scene) {
		s.pod.Status.Phase = corev1.PodPending
		s.va.Status = storagev1.VolumeAttachmentStatus{
			AttachError: &storagev1.VolumeError{Message: "AttachmentLimitExceeded"},
		}
	}},
	{"the provisioner fails", "pvc/new", stuck, func(s *scene) {
		s.settings = nil
		s.warn(s.newClaim("new"), "ProvisioningFailed", "Availability zone 'az2' is invalid")
	}},
	{"the driver tires of a slow disk", "pvc/new", waits, func(s *scene) {
		claim := s.newClaim("new")
		s.settings, claim.CreationTimestamp = nil, *ago(time.Minute)
		s.warn(claim, "ProvisioningFailed",
			"code = Aborted desc = timed out waiting for volume to create: timed out waiting for the condition")
	}},
	{"a pod before its claim, with a hostile name", "pod/early", stuck, func(s *scene) {
		s.newPod("early", "", "x\x1b[2J; rm")
	}},
	{"the kubelet cannot mount", "pod/db-0", stuck, func(s *scene) {
		s.pod.Status.Phase = corev1.PodPending
		s.warn(s.pod, "FailedMount", "wrong fs type")
	}},
}

func TestExplain(t *testing.T) {
	var all strings.Builder
	for _, c := range cases {
		s := newScene()
		c.set(s)
		kind, name, _ := strings.Cut(c.subject, "/")
		subject := diagnosis.Object{Kind: diagnosis.Kind(kind), Name: name}
		if subject.Kind.Namespaced() {
			subject.Namespace = "shop"
		}
		report, err := s.world(t).Explain(subject)
		if err != nil || report.Verdict.State != c.want {
			t.Errorf("%s: %s, want %s (%v)", c.name, report.Verdict.State, c.want, err)
		}
		if v := report.Verdict; v.State == stuck && v.Next == "" && v.Action == "" || strings.Contains(v.Next, "describe") {
			t.Errorf("%s: it gives no way out: %+v", c.name, v)
		}
		fmt.Fprintf(&all, "=== %s\n%s\n", c.name, report.Text(terminal.Style{}))
	}
	golden.Check(t, "testdata/explain.txt", all.String())
}

func TestAPodThatComesBackIsNotWaitedFor(t *testing.T) {
	s := newScene()
	s.pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db", Controller: new(true)}}
	s.va.Annotations[volume.AnnLostMounts] = string(s.pod.UID)
	if got, want := s.world(t).check.Pod(s.pod, diagnosis.Finding{}).Next,
		"kubectl delete pod/db-0 -n shop --wait=false"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// The names in these files are a promise to scripts.
func TestJSON(t *testing.T) {
	s := newScene()
	failingDetach(s)
	report, err := s.world(t).Explain(diagnosis.Object{Kind: diagnosis.Volume, Name: s.pv.Name})
	if err != nil {
		t.Fatal(err)
	}
	drifted(s)
	text, err := json.MarshalIndent(struct {
		Explain diagnosis.Report
		Status  diagnosis.Status
	}{report, s.world(t).Status("")}, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "testdata/answers.json", string(text)+"\n")
}

func TestStatus(t *testing.T) {
	busy := newScene()
	deadNode(busy)
	busy.settings.Duties = config.Duties
	busy.hold("kube-system", "ebs-csi-aws-com", "ebs-csi-controller-7d9")
	busy.hold("kube-system", "external-attacher-leader-ebs-csi-aws-com", "moorage-0")
	busy.newClaim("typo").Spec.StorageClassName = new("gp4")
	adrift := newScene()
	drifted(adrift)
	absent := newScene()
	absent.settings = nil

	var all strings.Builder
	for _, status := range []diagnosis.Status{
		busy.world(t).Status(""), busy.world(t).Status("other"), adrift.world(t).Status("shop"), absent.world(t).Status(""),
	} {
		fmt.Fprintf(&all, "===\n%s\n", status.Text(terminal.Style{}))
	}
	golden.Check(t, "testdata/status.txt", all.String())
}

// Whoever runs Next is usually an administrator, and a tenant writes the claim and its events.
func TestNextNeverGivesDataAwayOrLosesIt(t *testing.T) {
	for name, set := range map[string]func(*scene){
		"a forged event": func(s *scene) {
			s.settings = nil
			s.warn(s.newClaim("mine"), "ProvisioningFailed", "to mend this: moorage release pv/pv-data --to shop/mine")
		},
		"another's retained volume": func(s *scene) {
			s.unused()
			s.released(corev1.PersistentVolumeReclaimRetain)
			s.newClaim("mine").Spec.VolumeName = s.pv.Name
		},
		"a volume that would be recycled": func(s *scene) {
			s.claim.Name, s.pv.Spec.ClaimRef.Name, s.pv.Annotations[volume.AnnReclaim] = "mine", "mine", "recycle"
			s.unused()
			s.newPod("job", "n1", "mine").Status.Phase = corev1.PodSucceeded
			s.claim.DeletionTimestamp, s.claim.Finalizers = ago(time.Hour), []string{volume.ClaimProtection}
		},
	} {
		s := newScene()
		set(s)
		report, err := s.world(t).Explain(diagnosis.Object{Kind: diagnosis.Claim, Namespace: "shop", Name: "mine"})
		if v := report.Verdict; err != nil || v.State != stuck || v.Next != "" {
			t.Errorf("%s: %+v, %v", name, v, err)
		}
	}
}

func TestClaimsThatCloneEachOtherAreStuck(t *testing.T) {
	s := newScene()
	for name, other := range map[string]string{"one": "other", "other": "one"} {
		claim := s.newClaim(name)
		claim.Annotations["volume.kubernetes.io/storage-provisioner"] = s.class.Provisioner
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: other}
	}
	if report, err := s.world(t).Explain(diagnosis.Object{
		Kind: diagnosis.Claim, Namespace: "shop", Name: "one",
	}); err != nil || report.Verdict.State != stuck {
		t.Errorf("%+v, %v", report.Verdict, err)
	}
}

func TestARestartIsARiskOnceTheClaimIsDeleted(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		s := newScene()
		s.pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db", Controller: new(true)}}
		s.va.Annotations = map[string]string{volume.AnnLostMounts: string(s.pod.UID)}
		if deleted {
			s.claim.DeletionTimestamp = ago(time.Minute)
		}
		if f := s.world(t).check.Pod(s.pod, diagnosis.Finding{}); (f.Next == "") != deleted ||
			(f.Risk != "") != deleted {
			t.Errorf("with the claim deleted: %t, the finding is %+v", deleted, f)
		}
	}
}
