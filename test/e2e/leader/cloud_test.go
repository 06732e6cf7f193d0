package leader_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
)

func envValue(fake fakecloud.Cloud, name string) string {
	for _, entry := range fake.Env() {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// slowWire leads to a fake EC2. It never answers the first AttachVolume, and hands over the function that lands it.
func slowWire(t *testing.T, fake fakecloud.Cloud) (address string, held chan func()) {
	target, err := url.Parse(envValue(fake, "AWS_ENDPOINT_URL"))
	if err != nil {
		t.Fatal(err)
	}
	forward, held := httputil.NewSingleHostReverseProxy(target), make(chan func(), 1)
	var holding atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		copied := r.Clone(context.WithoutCancel(r.Context()))
		copied.Body = io.NopCloser(bytes.NewReader(body))
		if !bytes.Contains(body, []byte("Action=AttachVolume")) || holding.Swap(true) {
			forward.ServeHTTP(w, copied)
			return
		}
		held <- func() { forward.ServeHTTP(httptest.NewRecorder(), copied.WithContext(t.Context())) }
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	return server.URL, held
}

func TestAnAttachLandsUnderTheNextLeader(t *testing.T) {
	t.Parallel()
	fake := ec2.New()
	address, held := slowWire(t, fake)
	b := bed.Start(t, bed.Options{
		Cloud: fake, NoScheduler: true, Env: []string{"AWS_ENDPOINT_URL_EC2=" + address},
		Flags: []string{reconcilerOnly, "--duties=attach", "--leader-elect"},
	})
	var detaches atomic.Int32
	fake.Observe(func(call fakecloud.Call) {
		if call.Op == fakecloud.Detach {
			detaches.Add(1)
		}
	})
	pv, claim := b.DiskVolume("v", "1Gi", b.Namespace, bed.ZoneA), b.Claim("data", "1Gi", b.Namespace)
	pod := b.PodOn(bed.NodeA1, "app", claim.Name)
	b.Create(pv, claim, pod)
	b.Until("the attach to be on the wire", func() bool { return len(held) > 0 })
	b.Must(b.Moorage.Stop())
	b.Delete(pod)
	b.WaitGone(pod)

	b.Must(b.Moorage.Start())
	b.Until("the cloud to tell the next leader that nothing is attached", func() bool { return detaches.Load() > 0 })
	va := &b.Attachments(pv)[0]
	b.Consistently("the VolumeAttachment to outlive the doubt", 4*time.Second, func() error { return b.Refresh(va) })
	(<-held)()
	b.WaitDetached(pv)
	if disk, _ := fake.Disk(pv.Spec.CSI.VolumeHandle); len(disk.Attachments) > 0 || detaches.Load() < 2 {
		t.Errorf("after %d detaches the disk has %+v, and no VolumeAttachment", detaches.Load(), disk.Attachments)
	}
}

func TestOnlyTheCloudsDutiesWaitForKeystone(t *testing.T) {
	t.Parallel()
	fake := openstack.New()
	shared := bed.Start(t, bed.Options{
		Cloud: fake, NoMoorage: true, NoScheduler: true, Nodes: []fakenode.Spec{{Name: bed.NodeA1, Zone: bed.ZoneA}},
	})
	for name, keystone := range map[string]http.HandlerFunc{
		"401":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) },
		"404":     http.NotFound,
		"silence": func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body); <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			b, server := shared.For(t), httptest.NewServer(keystone)
			defer server.Close()
			b.Moorage.SetEnv("OS_AUTH_URL=" + server.URL + "/v3")
			b.Moorage.Kill()
			b.Delete(&coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: lease.Provisioner(cloud.Cinder)},
			})
			b.Must(b.Moorage.Start())
			defer b.Moorage.Kill()
			bindOne(b, "share")
			class := b.Class("disks")
			claim := b.Claim("data", "1Gi", class.Name)
			b.Create(class, claim)
			b.WaitEvent(claim, "ProvisioningFailed", "Keystone log in")
		})
	}
}
