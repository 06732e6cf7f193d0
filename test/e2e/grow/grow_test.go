// Package grow_test runs the duty grow against a real API server and fake kubelets. The tests play the resizer.
package grow_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/fakestats"
)

const (
	driver = "disks.example.com"
	byHand = client.FieldOwner("kubectl-create")
)

// tenant has a node of its own, and a class whose claims may grow to 50Gi.
type tenant struct {
	*bed.Bed
	node    string
	kubelet *fakestats.Kubelet
	class   *storagev1.StorageClass
}

func start(t *testing.T) *bed.Bed {
	shared := bed.Start(t, bed.Options{
		NoScheduler: true, Nodes: []fakenode.Spec{}, Drivers: []string{driver},
		Flags:       []string{"--duties=bind,grow", "--unsafe-kubelet-every=300ms"},
		Controllers: &cluster.Controllers{More: []string{"resourcequota-controller"}},
	})
	shared.Create(&storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
	return shared
}

func newTenant(_ *testing.T, b *bed.Bed) tenant {
	s := tenant{Bed: b, class: b.Class("disks")}
	s.class.AllowVolumeExpansion, s.class.Annotations = new(true), map[string]string{volume.AnnGrowLimit: "50Gi"}
	s.Create(s.class)
	return s.onNode("node", fakestats.Start)
}

func (s tenant) onNode(name string, serve func(*bed.Bed, string) *fakestats.Kubelet) tenant {
	s.node = s.AddNode(fakenode.Spec{Name: s.Name(name)}).Name
	s.kubelet = serve(s.Bed, s.node)
	return s
}

// disk is a claim of 10Gi, with its pod.
type disk struct {
	tenant
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
	pod   *corev1.Pod
}

// createDisk creates the claim as kubectl create does.
func (s tenant) createDisk(name string) disk {
	s.T().Helper()
	s.Must(s.Client.Create(s.T().Context(), s.Claim(name, "10Gi", s.class.Name), byHand))
	return s.mount(name)
}

// mount gives a claim that exists a volume and a pod.
func (s tenant) mount(name string) disk {
	s.T().Helper()
	d := disk{tenant: s, claim: s.Claim(name, "10Gi", ""), pod: s.PodOn(s.node, name, name)}
	s.Create(s.CSIVolume(name, "10Gi", s.class.Name, driver))
	d.pv = s.WaitBound(d.claim)
	s.Create(d.pod)
	return d
}

func (d disk) fill(percent float64) {
	d.Get(d.claim)
	size := d.claim.Status.Capacity.Storage().AsApproximateFloat64() / (1 << 30)
	d.kubelet.Sample(d.pod, d.claim.Name, fakestats.Filesystem(size, percent))
}

func (d disk) request() string { return d.claim.Spec.Resources.Requests.Storage().String() }

func (d disk) waitRequest(size string) {
	d.T().Helper()
	d.WaitFor(d.claim, "to ask for "+size, func() bool { return d.request() == size })
}

func (d disk) expectRequest(size string) {
	d.T().Helper()
	d.Get(d.claim)
	if d.request() != size || d.claim.DeletionTimestamp != nil {
		d.T().Fatalf("claim %s asks for %s, want %s", d.claim.Name, d.request(), size)
	}
}

func (d disk) finishResize() {
	d.Update(d.pv, func() { d.pv.Spec.Capacity = d.claim.Spec.Resources.Requests })
	d.UpdateStatus(d.claim, func() { d.claim.Status.Capacity = d.claim.Spec.Resources.Requests })
}

func (d disk) annotate(key, value string) {
	d.Update(d.claim, func() { metav1.SetMetaDataAnnotation(&d.claim.ObjectMeta, key, value) })
}

// awaitReads returns once Moorage has asked the kubelet three more times.
func (s tenant) awaitReads() {
	s.T().Helper()
	reads := s.kubelet.Reads()
	s.Until("more reads of the kubelet", func() bool { return s.kubelet.Reads() >= reads+3 })
}

func TestGrow(t *testing.T) {
	t.Parallel()
	shared := start(t)
	// This comes first, while the cluster has no other case's objects.
	t.Run("doctor", func(t *testing.T) { checkDoctor(newTenant(t, shared.For(t))) })
	bed.AtMost(8, t, shared, newTenant, growthCases, kubeletCases, ownerCases)

	t.Run("a pause holds it", func(t *testing.T) {
		d := newTenant(t, shared.For(t)).createDisk("data")
		d.Expect(0, []string{"pause"})
		d.fill(85)
		d.WaitEvent(d.claim, "Paused", "growing claim")
		d.expectRequest("10Gi")
		d.Expect(0, []string{"resume"})
		d.waitRequest("13Gi")
	})

	t.Run("--kubelet-insecure-tls", func(t *testing.T) {
		d := newTenant(t, shared.For(t)).onNode("self-signed", fakestats.StartSelfSigned).createDisk("data")
		d.fill(85)
		d.WaitEvent(d.Node(d.node), "UsageUnknown", "has not signed")
		if d.kubelet.Token() != "" {
			t.Error("a kubelet that was not verified got a token")
		}
		d.Must(d.Moorage.Restart("--kubelet-insecure-tls=true"))
		d.waitRequest("13Gi")
	})
}

var growthCases = map[string]func(tenant){
	"grows up to its limit": func(s tenant) {
		d := s.createDisk("data")
		d.annotate(volume.AnnGrowLimit, "15 GiB")
		d.fill(85)
		d.waitRequest("13Gi")
		d.WaitEvent(d.claim, "Growing", "from 10Gi to 13Gi")
		d.finishResize()
		d.fill(90)
		d.waitRequest("15Gi")
		d.finishResize()
		d.fill(100)
		d.WaitEvent(d.claim, "GrowLimitReached", "its limit is 15Gi")
		d.WaitEvent(d.claim, "DiskFull")
		inNamespace := `namespace="` + s.Namespace + `"`
		full, _ := s.Moorage.Metric("moorage_filling_claims", inNamespace, `level="full"`)
		grown, _ := s.Moorage.Metric("moorage_grown_bytes_total", inNamespace)
		if full != 1 || grown != 5<<30 {
			s.T().Errorf("the metrics count %v full claims, and %v bytes of growth", full, grown)
		}
		s.Until("the history", func() bool {
			return strings.Contains(s.Command("history").Stdout, s.Namespace+"/data")
		})
	},
	"steady usage causes no write": func(s tenant) {
		d := s.createDisk("data")
		d.fill(40)
		s.WaitFor(d.pv, "to have its usage", func() bool { return usage.Of(d.pv).Bytes.Percent() >= 39 })
		before := d.pv.ResourceVersion
		for range 3 {
			d.fill(40)
			s.awaitReads()
		}
		s.Get(d.pv)
		if d.pv.ResourceVersion != before {
			s.T().Errorf("the PV was written again: %s", d.pv.Annotations[usage.AnnUsage])
		}
	},
	"uses what the quota has left": func(s tenant) {
		d := s.createDisk("data")
		quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "team"}}
		quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("11Gi")}
		s.Create(quota)
		s.WaitFor(quota, "to be counted", func() bool { return len(quota.Status.Used) > 0 })
		d.fill(85)
		d.waitRequest("11Gi")
		d.finishResize()
		d.fill(86)
		d.WaitEvent(d.claim, "GrowthBlocked", `ResourceQuota "team"`)
	},
	"a malformed annotation on the claim": func(s tenant) {
		d := s.createDisk("data")
		d.annotate(volume.AnnGrowAt, "eighty")
		d.WaitEvent(d.claim, "GrowMisconfigured", volume.AnnGrowAt, "eighty")
		d.fill(96)
		d.WaitEvent(d.claim, "DiskFilling")
		d.expectRequest("10Gi")
	},
	"a malformed annotation on the class": func(s tenant) {
		s.Update(s.class, func() { s.class.Annotations[volume.AnnGrowLimit] = "500" })
		s.WaitEvent(s.class, "GrowMisconfigured", volume.AnnGrowLimit, "no unit")
		d := s.createDisk("data")
		d.fill(96)
		d.WaitEvent(d.claim, "GrowMisconfigured", s.class.Name)
		d.expectRequest("10Gi")
	},
}
