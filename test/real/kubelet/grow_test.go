//go:build real

package kubelet_test

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/real/kubelet"
	"moorage.dev/moorage/test/stock"
)

var (
	// defaultPeriods leaves the kubelets' periods at a minute. The pod then writes at a quarter of the rate.
	defaultPeriods = os.Getenv("GROW_DEFAULT_PERIODS") != ""
	// filesystem is not ext4, which the kernel grows online only for a process with CAP_SYS_RESOURCE. Root may lack it.
	filesystem = cmp.Or(os.Getenv("GROW_FILESYSTEM"), "xfs")
)

// The first size of each disk, and how much the writer puts on it.
const firstMiB, goalMiB = 1024, 1152

// steadyWriter prints the MiB that it has written and synced. Any failed write ends it.
const steadyWriter = `
n=0
while :; do
  dd if=/dev/zero of=/mnt/data/$n bs=1M count=%[1]d conv=fsync status=none
  n=$((n+%[1]d))
  echo $n
  sleep 1
done`

// TestGrow has Moorage read the real kubelets, and the stock resizer, EBS controller and node plugin do the resizing.
func TestGrow(t *testing.T) {
	nodes := kubelet.Nodes{StockPlugin: true, Period: 5 * time.Second}
	if defaultPeriods {
		nodes.Period = 0
	}
	shared := nodes.Start(t, bed.Options{Flags: []string{"--duties=bind,provision,attach,grow"}})
	startStockController(shared).Start(stock.Resizer)

	bed.AtOnce(t, shared, func(t *testing.T, _ *bed.Bed) *bed.Bed { return kubelet.On(shared, t).Bed },
		map[string]func(*bed.Bed){
			"WritesPastTheFirstSize":   writesPastTheFirstSize,
			"TokenReadsOnlyStatistics": tokenReadsOnlyStatistics,
			"SelfSignedIsRefused":      selfSignedIsRefused,
			"Directories":              directories,
			"FullDiskIsResized":        fullDiskIsResized,
		})
}

// createDisk creates the claim "data" as kubectl create does. Its limit is far above one step, so that the limit cannot
// hide a second step.
func createDisk(b *bed.Bed) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	class := b.Class("disks")
	class.AllowVolumeExpansion, class.Annotations = new(true), map[string]string{volume.AnnGrowLimit: "100Gi"}
	class.Parameters = map[string]string{"csi.storage.k8s.io/fstype": filesystem}
	b.Create(class)
	claim := b.Claim("data", fmt.Sprint(firstMiB, "Mi"), class.Name)
	b.Must(b.Client.Create(b.T().Context(), claim, client.FieldOwner("kubectl-create")))
	return claim, b.WaitBound(claim)
}

// startIdle runs a pod that mounts these claims, and does nothing.
func startIdle(b *bed.Bed, node string, claims ...string) *corev1.Pod {
	return startCommand(b, node, nil, claims...)
}

func startCommand(b *bed.Bed, node string, command []string, claims ...string) *corev1.Pod {
	pod := b.Pod("app", claims...)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.Containers[0].Image, pod.Spec.Containers[0].Command = kubelet.BusyboxImage, command
	b.Create(pod)
	b.WaitRunning(pod)
	return pod
}

func writesPastTheFirstSize(b *bed.Bed) {
	mibPerSecond := 8
	if defaultPeriods {
		mibPerSecond /= 4
	}
	claim, pv := createDisk(b)
	pod := startCommand(b, kubelet.Node2, []string{"sh", "-ec", fmt.Sprintf(steadyWriter, mibPerSecond)}, claim.Name)
	stats, began, last := newStatsClient(b), time.Now(), ""

	// The filesystem must also have been published, since a second step would come from the figures before that.
	for written := 0; written < goalMiB || usage.Of(pv).Capacity <= firstMiB<<20; {
		written = awaitMoreThan(b, pod, written)
		b.Get(claim)
		b.Get(pv)
		sample := stats.sample(pod, claim)
		state := fmt.Sprintf("request %s, disk %s, filesystem %s; the sample of %s has %d of %d MiB",
			claim.Spec.Resources.Requests.Storage(), pv.Spec.Capacity.Storage(), claim.Status.Capacity.Storage(),
			sample.At.Format(time.TimeOnly), sample.Bytes.Used>>20, sample.Capacity>>20)
		if state != last {
			b.T().Logf("%3.0f s, %4d MiB written: %s", time.Since(began).Seconds(), written, state)
		}
		if last = state; written > 2*goalMiB {
			b.T().Fatalf("Moorage has not published the larger filesystem: %s", pv.Annotations[usage.AnnUsage])
		}
	}

	b.Get(claim)
	record, request := usage.Of(pv), claim.Spec.Resources.Requests.Storage()
	grown := b.WaitEvent(claim, "Growing", "from 1Gi to "+request.String())
	b.T().Logf("%s", grown.Message)
	if disk, _ := b.Cloud.Disk(pv.Spec.CSI.VolumeHandle); int64(disk.SizeGiB)<<30 != request.Value() ||
		len(record.Disk.Changes) != 1 || record.Inodes.Used == 0 || record.Inodes.Free == 0 {
		b.T().Errorf("want one step to %s, and figures for inodes. The disk has %d GiB, and its record is %+v",
			request, disk.SizeGiB, record)
	}
	b.Get(pod)
	if status := pod.Status.ContainerStatuses[0]; status.State.Running == nil || status.RestartCount > 0 ||
		len(b.Warnings(pod)) > 0 {
		b.T().Errorf("the writer was disturbed: %+v, with the warnings %q", status, b.Warnings(pod))
	}
	b.T().Logf("the claim's warnings: %q", b.Warnings(claim))
	stats.logSize()
	b.ForceDelete(pod)
}

// awaitMoreThan returns the MiB that the writer has written. It fails the test if the writer prints an error.
func awaitMoreThan(b *bed.Bed, pod *corev1.Pod, before int) (written int) {
	b.T().Helper()
	b.Until("the pod to write", func() bool {
		line, err := b.Clientset.CoreV1().Pods(pod.Namespace).
			GetLogs(pod.Name, &corev1.PodLogOptions{TailLines: new(int64(1))}).DoRaw(b.T().Context())
		b.Must(err)
		written, err = strconv.Atoi(strings.TrimSpace(string(line)))
		if err != nil && len(line) > 0 {
			b.T().Fatalf("after %d MiB, the writer says: %s", before, line)
		}
		return written > before
	})
	return written
}

func selfSignedIsRefused(b *bed.Bed) {
	claim, pv := createDisk(b)
	startIdle(b, kubelet.Node1, claim.Name)
	b.T().Logf("%s", b.WaitEvent(b.Node(kubelet.Node1), "UsageUnknown", "has not signed").Message)
	b.Get(pv)
	if usage.Of(pv).Known() {
		b.T().Errorf("Moorage has read a kubelet that it could not verify: %s", pv.Annotations[usage.AnnUsage])
	}
}

// directories shows that a kubelet has no figures for a hostPath volume, and that a local volume in a directory has
// those of the node's whole filesystem.
func directories(b *bed.Bed) {
	class := b.Class("directories")
	class.Provisioner = "kubernetes.io/no-provisioner"
	hostPath := b.HostPathVolume("host-path", "1Gi", class.Name, kubelet.Node2)
	hostPath.Spec.HostPath.Type = new(corev1.HostPathDirectoryOrCreate)
	local := b.Volume("local", "1Gi", class.Name,
		corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/srv"}})
	local.Spec.NodeAffinity = hostPath.Spec.NodeAffinity
	onHostPath, onLocal := b.Claim("host-path", "1Gi", class.Name), b.Claim("local", "1Gi", class.Name)
	onHostPath.Spec.VolumeName, onLocal.Spec.VolumeName = hostPath.Name, local.Name
	b.Create(class, hostPath, local, onHostPath, onLocal)
	b.WaitBound(onHostPath)
	b.WaitBound(onLocal)
	pod, stats := startIdle(b, kubelet.Node2, onHostPath.Name, onLocal.Name), newStatsClient(b)

	// A kubelet samples all of a pod's volumes together.
	awaitSample(b, stats, pod, onLocal)
	if figures := stats.sample(pod, onHostPath); figures.Known() {
		b.T().Errorf("the kubelet has figures for a hostPath volume: %+v", figures)
	}
	b.WaitFor(local, "to have its usage", func() bool { return usage.Of(local).Known() })
	if record := usage.Of(local); !record.OfWholeServer(local) {
		b.T().Errorf("the node's filesystem was taken for the volume's own: %+v", record)
	}
}

// awaitSample outlasts the default period, which may be longer than one wait of the bed.
func awaitSample(b *bed.Bed, stats statsClient, pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) {
	for began := time.Now(); !stats.sample(pod, claim).Known(); time.Sleep(time.Second) {
		if time.Since(began) > 3*bed.Patience {
			b.T().Fatalf("the kubelet has taken no sample of claim %s", claim.Name)
		}
	}
}

// startStockController starts the EBS driver's controller, and no sidecar.
func startStockController(b *bed.Bed) *stock.Stack {
	// The driver's chart brings its own.
	b.Delete(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: b.Cloud.Driver()}})
	return stock.Install(b, "{}")
}
