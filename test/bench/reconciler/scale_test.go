package reconciler_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
)

var nodes = flag.Int("nodes", 1000, "the size of the large cluster: each node has 10 attached volumes and 30 pods")

const (
	disksPerNode, podsPerNode = 10, 30
	// idle covers two of stock's resyncs, after settling has passed.
	settling, idle = 10 * time.Second, 30 * time.Second
	// starts is odd, and enough to outvote the first, which finds the API server cold.
	starts = 5
	// listed is replace mode with lists that are not streamed, as on older API servers.
	listed contender = "replace-listed"
	// complete is replace mode with a cloud, an election and all duties.
	complete contender = "replace-complete"
)

type footprint struct {
	peakMiB, idleCores, writes float64
	firstBind                  time.Duration
}

// BenchmarkLargeCluster starts each contender on a cluster that is at rest but for one waiting claim.
func BenchmarkLargeCluster(b *testing.B) {
	small, big := onCluster(b, *nodes/10, replace, tuned), onCluster(b, *nodes, replace, listed, stock, tuned, complete)
	atLeast(b, "tuned's peak memory over replace mode's", big[tuned].peakMiB/big[replace].peakMiB, 3)
	atLeast(b, "the same, with lists not streamed", big[tuned].peakMiB/big[listed].peakMiB, 3)
	atLeast(b, "tuned's idle processor time over replace mode's", big[tuned].idleCores/big[replace].idleCores, 40)
	atLeast(b, "tuned's peak memory over that with all duties", big[tuned].peakMiB/big[complete].peakMiB, 3)
	atLeast(b, "tuned's idle processor time over that with all duties", big[tuned].idleCores/big[complete].idleCores, 20)
	atLeast(b, "tuned's time to the first bind over replace mode's",
		big[tuned].firstBind.Seconds()/big[replace].firstBind.Seconds(), 0.9)
	atLeast(b, "ten times the small cluster's memory over the large one's",
		10*small[replace].peakMiB/big[replace].peakMiB, 1)
	atLeast(b, "the same for the time to the first bind, less a fifth for noise",
		10*small[replace].firstBind.Seconds()/big[replace].firstBind.Seconds(), 0.8)
	if big[replace].writes > 0 {
		b.Errorf("replace mode's restart wrote %.0f times", big[replace].writes)
	}
}

func onCluster(b *testing.B, nodes int, contenders ...contender) (got map[contender]footprint) {
	b.Run(fmt.Sprint(nodes), func(b *testing.B) {
		c := large(b, nodes)
		got = each(b, contenders, func(b *testing.B, who contender) footprint {
			if who == complete {
				return withAllDuties(b, c)
			}
			return restart(b, c, who)
		})
	})
	return got
}

// restart takes the median of some starts, and leaves the last one running for the other figures.
func restart(b *testing.B, c *bed.Bed, who contender) (got footprint) {
	c.Moorage.SetEnv(fmt.Sprint("KUBE_FEATURE_WatchListClient=", who != listed))
	stop := func() {
		c.Cluster.StopControllers()
		c.Moorage.Kill()
	}
	defer stop()
	var (
		pid               int
		before            float64
		took, own, server []time.Duration
	)
	for i := range starts {
		stop()
		name := fmt.Sprint(who, i)
		claim, pv := c.Claim(name, "1Gi", name), c.NFSVolume(name, "1Gi", name)
		c.Create(pv, claim)
		c.UpdateStatus(pv, func() { pv.Status.Phase = corev1.VolumeAvailable })
		before = writes(c)
		began, served := time.Now(), measure.CPU(c, c.Cluster.APIServerPID())
		pid = launch(c, who, c.Cluster.Config)
		for c.Get(claim); claim.Status.Phase != corev1.ClaimBound; c.Get(claim) {
			time.Sleep(50 * time.Millisecond)
		}
		took = append(took, time.Since(began))
		own = append(own, measure.CPU(c, pid))
		server = append(server, measure.CPU(c, c.Cluster.APIServerPID())-served)
	}
	got.firstBind = measure.Median(took)
	got.measureIdle(b, c, pid, idle)
	got.writes = writes(c) - before - 4 // Those of the one bind.
	b.ReportMetric(got.firstBind.Seconds(), "s-to-first-bind")
	b.ReportMetric(measure.Median(own).Seconds(), "own-cpu-s")
	b.ReportMetric(measure.Median(server).Seconds(), "apiserver-cpu-s")
	b.ReportMetric(got.writes, "writes")
	return got
}

func (got *footprint) measureIdle(b *testing.B, c *bed.Bed, pid int, span time.Duration) {
	time.Sleep(settling)
	used := measure.CPU(c, pid)
	time.Sleep(span)
	got.idleCores, got.peakMiB = (measure.CPU(c, pid)-used).Seconds()/span.Seconds(), measure.PeakMiB(pid)
	if got.peakMiB == 0 {
		b.Fatal("the process has ended")
	}
	b.ReportMetric(got.idleCores, "idle-cores")
	b.ReportMetric(got.peakMiB, "peak-MiB")
}

// writes is the API server's own count of the writes to storage objects, nodes and pods.
func writes(c *bed.Bed) (sum float64) {
	page, err := c.Clientset.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(c.T().Context())
	c.Must(err)
	has := func(line, label string, values ...string) bool {
		return slices.ContainsFunc(values,
			func(value string) bool { return strings.Contains(line, fmt.Sprintf(",%s=%q", label, value)) })
	}
	for line := range strings.Lines(string(page)) {
		if strings.HasPrefix(line, "apiserver_request_total{") && strings.Contains(line, `dry_run=""`) &&
			has(line, "verb", "POST", "PUT", "PATCH", "DELETE") &&
			has(line, "resource", "nodes", "pods", "persistentvolumes", "persistentvolumeclaims", "volumeattachments") {
			n, err := strconv.ParseFloat(strings.Fields(line)[1], 64)
			c.Must(err)
			sum += n
		}
	}
	return sum
}

// large returns a cluster at rest, whose disks and machines are in a fake EC2. Moorage is stopped, and is given no
// cloud.
func large(b *testing.B, nodes int) *bed.Bed {
	c := bed.Start(b, bed.Options{
		Cloud: ec2.New(), NoScheduler: true, NoPromises: true, NoMoorage: true, Nodes: []fakenode.Spec{},
		Flags: []string{"--components=reconciler", "--cloud=none", "--duties=bind,recycle"},
	})
	c.Cluster.StopControllers()
	c.Nodes.Stop()
	// A first run leaves the probe for stock's binder in place, so that the measured one is a restart.
	c.Must(c.Moorage.Start())
	probe := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: volume.ProbeName}}
	c.WaitVolume(probe, corev1.VolumeReleased)
	c.Moorage.Kill()

	ctx := b.Context()
	measure.Together(c, nodes, func(n int) error {
		node := bareNode(fmt.Sprint("n", n))
		for i := range 20 {
			node.Status.Images = append(node.Status.Images,
				corev1.ContainerImage{Names: []string{fmt.Sprintf("example.com/team/image-%d@sha256:%064d", i, i)}})
		}
		node.Status.Allocatable = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("16"), corev1.ResourceMemory: resource.MustParse("64Gi"),
			corev1.ResourcePods: resource.MustParse("110"),
		}
		machine := c.Cloud.AddInstance(bed.ZoneA)
		node.Labels = map[string]string{corev1.LabelTopologyZone: bed.ZoneA, fakenode.ZoneKeys[c.Cloud.Driver()]: bed.ZoneA}
		errs := []error{c.Client.Create(ctx, node), c.Client.Create(ctx, &storagev1.CSINode{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name},
			Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: c.Cloud.Driver(), NodeID: machine}}},
		})}
		for i := range podsPerNode {
			pod := ordinaryPod(c, node.Name, fmt.Sprintf("p%d-%d", n, i))
			if i < disksPerNode {
				pod.Spec.Volumes = c.Pod("", pod.Name).Spec.Volumes
				disk, err := attached(b, c, node.Name, machine, pod.Name)
				errs = append(errs, err)
				node.Status.VolumesInUse = append(node.Status.VolumesInUse, disk.UniqueName())
				node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: disk.UniqueName()})
			}
			errs = append(errs, c.Client.Create(ctx, pod))
			pod.Status.Phase = corev1.PodRunning
			if i < disksPerNode {
				errs = append(errs, c.Client.Status().Update(ctx, pod))
			}
		}
		return errors.Join(append(errs, c.Client.Status().Update(ctx, node))...)
	})
	return c
}

// ordinaryPod has the labels, settings and probes of a typical application's.
func ordinaryPod(c *bed.Bed, node, name string) *corev1.Pod {
	pod := c.PodOn(node, name)
	pod.Labels = map[string]string{
		"app.kubernetes.io/name": "app", "app.kubernetes.io/instance": name, "pod-template-hash": "7d9c6b5f4",
	}
	app := &pod.Spec.Containers[0]
	app.Resources.Requests = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("128Mi"),
	}
	app.ReadinessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"ready"}}},
	}
	for i := range 8 {
		app.Env = append(app.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a value of ordinary length"})
	}
	return pod
}

// attached makes a bound claim, its volume and its attachment.
func attached(b *testing.B, c *bed.Bed, node, machine, name string) (volume.Disk, error) {
	ctx, claim, pv := b.Context(), c.Claim(name, "1Gi", "fast"), c.DiskVolume(name, "1Gi", "fast", bed.ZoneA)
	claim.Spec.VolumeName, claim.Annotations = pv.Name, map[string]string{storagehelpers.AnnBindCompleted: "yes"}
	first := c.Client.Create(ctx, claim)
	pv.Spec.ClaimRef = volume.ClaimRef(claim.Namespace, claim.Name, claim.UID)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	disk, fake := volume.DiskOf(pv), c.Cloud.(*ec2.Cloud)
	fake.AttachOutOfBand(disk.Handle, machine)
	inCloud, _ := fake.Disk(disk.Handle)
	va := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name: disk.AttachmentName(node), Annotations: map[string]string{volume.AnnInstance: machine},
		},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: fake.Driver(), NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
		},
	}
	created := errors.Join(first, c.Client.Create(ctx, pv), c.Client.Create(ctx, va))
	pv.Status.Phase, va.Status.Attached = corev1.VolumeBound, true
	va.Status.AttachmentMetadata = map[string]string{"devicePath": inCloud.Attachments[0].Device}
	claim.Status = corev1.PersistentVolumeClaimStatus{
		Phase: corev1.ClaimBound, AccessModes: pv.Spec.AccessModes, Capacity: pv.Spec.Capacity,
	}
	return disk, errors.Join(created, c.Client.Status().Update(ctx, pv), c.Client.Status().Update(ctx, claim),
		c.Client.Status().Update(ctx, va))
}
