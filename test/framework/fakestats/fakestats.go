// Package fakestats stands in for a kubelet's /stats/summary. It serves TLS on loopback, and authorizes each token as
// a kubelet does.
package fakestats

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
)

// Kubelet serves the statistics of one node.
type Kubelet struct {
	server *httptest.Server
	bed    *bed.Bed
	node   string
	reads  atomic.Int64

	mu sync.Mutex
	// pods has each pod's entry, already encoded.
	pods    map[types.UID][]byte
	volumes map[types.UID]map[string]statsv1.VolumeStats
	misuse  http.HandlerFunc
	token   string
}

// Start serves a node's statistics under the cluster's certificate, and puts the address on the Node.
func Start(b *bed.Bed, node string) *Kubelet {
	certificate, err := b.Cluster.Certificate()
	b.Must(err)
	return start(b, node, &tls.Config{Certificates: []tls.Certificate{certificate}})
}

// StartSelfSigned is Start with a certificate that the cluster has not signed, as a kubelet has by default.
func StartSelfSigned(b *bed.Bed, node string) *Kubelet { return start(b, node, nil) }

func start(b *bed.Bed, node string, config *tls.Config) *Kubelet {
	k := &Kubelet{
		bed: b, node: node, pods: map[types.UID][]byte{}, volumes: map[types.UID]map[string]statsv1.VolumeStats{},
	}
	k.server = httptest.NewUnstartedServer(http.HandlerFunc(k.serve))
	k.server.TLS, k.server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	k.server.StartTLS()
	b.T().Cleanup(k.Stop)
	patch := fmt.Appendf(nil, `{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],`+
		`"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`, k.server.Listener.Addr().(*net.TCPAddr).Port)
	b.Must(b.Client.Status().Patch(b.T().Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}},
		client.RawPatch(types.MergePatchType, patch)))
	return k
}

// Stop closes the port.
func (k *Kubelet) Stop() {
	k.server.CloseClientConnections()
	k.server.Close()
}

// Reads counts the authorized requests.
func (k *Kubelet) Reads() int { return int(k.reads.Load()) }

// Token returns the last token that was authorized, or "" if there was none.
func (k *Kubelet) Token() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.token
}

// Answer replaces the summary, or with nil restores it.
func (k *Kubelet) Answer(misuse http.HandlerFunc) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.misuse = misuse
}

// Hang is an answer that never comes.
func Hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// Filesystem returns the figures of an ext4 filesystem on a disk of some GiB.
func Filesystem(diskGiB, percentUsed float64) statsv1.FsStats {
	capacity, inodes := uint64(diskGiB*0.975*(1<<30)), uint64(diskGiB*65536)
	used := uint64(float64(capacity) * percentUsed / 100)
	return statsv1.FsStats{
		CapacityBytes: &capacity, UsedBytes: &used, AvailableBytes: new(capacity - used),
		Inodes: &inodes, InodesUsed: new(uint64(11)), InodesFree: new(inodes - 11),
	}
}

// Sample reports new figures for a pod's claim, or with the claim "" only lists the pod. It does not check that the pod
// is on this node.
func (k *Kubelet) Sample(pod *corev1.Pod, claim string, figures statsv1.FsStats) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.volumes[pod.UID] == nil {
		k.volumes[pod.UID] = map[string]statsv1.VolumeStats{}
	}
	// A summary has whole seconds, and two samples must differ.
	figures.Time = metav1.NewTime(slices.MaxFunc(
		[]time.Time{time.Now(), k.volumes[pod.UID][claim].Time.Add(time.Second)}, time.Time.Compare))
	if claim != "" {
		k.volumes[pod.UID][claim] = statsv1.VolumeStats{
			FsStats: figures, Name: claim, PVCRef: &statsv1.PVCReference{Namespace: pod.Namespace, Name: claim},
		}
	}
	// The kubelet indents its answer, which makes it larger.
	k.pods[pod.UID], _ = json.MarshalIndent(entryOf(pod, slices.Collect(maps.Values(k.volumes[pod.UID]))), "  ", " ")
}

func (k *Kubelet) serve(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if r.URL.Path != "/stats/summary" || token == "" || token != k.Token() && !k.allows(r.Context(), token) {
		http.Error(w, "Forbidden", http.StatusForbidden)
		return
	}
	k.mu.Lock()
	misuse, entries := k.misuse, slices.Collect(maps.Values(k.pods))
	k.token = token
	k.mu.Unlock()
	defer k.reads.Add(1)
	if misuse != nil {
		misuse(w, r)
		return
	}
	_, _ = fmt.Fprintf(w, `{"node":{"nodeName":%q},"pods":[%s]}`, k.node, bytes.Join(entries, []byte(",")))
}

func (k *Kubelet) allows(ctx context.Context, token string) bool {
	who := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if k.bed.Client.Create(ctx, who) != nil || !who.Status.Authenticated {
		return false
	}
	may := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: who.Status.User.Username, Groups: who.Status.User.Groups,
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "get", Resource: "nodes", Subresource: "stats", Name: k.node,
		},
	}}
	return k.bed.Client.Create(ctx, may) == nil && may.Status.Allowed
}

// entryOf has the fields that a kubelet reports for a pod with one container, so that a summary has its real size.
func entryOf(pod *corev1.Pod, volumes []statsv1.VolumeStats) statsv1.PodStats {
	now, n, disk := metav1.Now(), new(uint64(123456789012)), Filesystem(100, 30)
	disk.Time = now
	cpu := &statsv1.CPUStats{Time: now, UsageNanoCores: n, UsageCoreNanoSeconds: n}
	memory := &statsv1.MemoryStats{
		Time: now, AvailableBytes: n, UsageBytes: n, WorkingSetBytes: n, RSSBytes: n, PageFaults: n, MajorPageFaults: n,
	}
	swap := &statsv1.SwapStats{Time: now, SwapAvailableBytes: n, SwapUsageBytes: n}
	eth0 := statsv1.InterfaceStats{Name: "eth0", RxBytes: n, RxErrors: n, TxBytes: n, TxErrors: n}
	return statsv1.PodStats{
		PodRef: statsv1.PodReference{Name: pod.Name, Namespace: pod.Namespace, UID: string(pod.UID)}, StartTime: now,
		Containers: []statsv1.ContainerStats{
			{Name: "app", StartTime: now, CPU: cpu, Memory: memory, Rootfs: &disk, Logs: &disk, Swap: swap},
		},
		CPU: cpu, Memory: memory, Swap: swap, EphemeralStorage: &disk, ProcessStats: &statsv1.ProcessStats{ProcessCount: n},
		Network:     &statsv1.NetworkStats{Time: now, InterfaceStats: eth0, Interfaces: []statsv1.InterfaceStats{eth0}},
		VolumeStats: append(volumes, statsv1.VolumeStats{FsStats: disk, Name: "kube-api-access"}),
	}
}
