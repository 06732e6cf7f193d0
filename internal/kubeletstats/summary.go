// Package kubeletstats reads the usage of claims from a kubelet's /stats/summary. It does not trust the kubelet: the
// answer may be huge, malformed, or about the claims of other nodes.
package kubeletstats

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	jsoniter "github.com/json-iterator/go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
)

// Path is where a kubelet serves its summary.
const Path = "/stats/summary"

const (
	// A pod's entry takes a few KiB. Only one entry is in memory at a time.
	maxEntry, maxSummary = 512 << 10, 8 << 20
	// maxFigure keeps sums from overflowing. Only a service without a real size, such as EFS, reports more.
	maxFigure = 1 << 60
)

// ErrTooLarge is the error for a summary that exceeds a limit.
var ErrTooLarge = fmt.Errorf("the answer is over %d MiB, or has an entry of over %d KiB", maxSummary>>20, maxEntry>>10)

// Mount is a claim that a pod uses.
type Mount struct {
	Pod   types.UID
	Claim *corev1.PersistentVolumeClaim
}

// MountsOn returns all that a node's kubelet may report on. A raw block device has no usage.
func MountsOn(c *cache.Cluster, node string) (mounts []Mount) {
	for _, pod := range c.PodsOn(node) {
		for i := range pod.Spec.Volumes {
			source := &pod.Spec.Volumes[i]
			claim := c.Claims.Get(pod.Namespace, volume.ClaimName(pod, source))
			if claim != nil && claim.Status.Phase == corev1.ClaimBound && !class.IsBlock(claim) &&
				volume.UsesClaim(pod, source, claim) && !volume.Finished(pod) {
				mounts = append(mounts, Mount{pod.UID, claim})
			}
		}
	}
	return mounts
}

// Sample is a kubelet's measurement of a claim. Its At is by the kubelet's clock.
type Sample struct {
	Claim *corev1.PersistentVolumeClaim
	usage.Figures
}

// podEntry is the part of statsv1.PodStats that is read. Decoding the rest would take most of the time.
type podEntry struct {
	PodRef  statsv1.PodReference  `json:"podRef"`
	Volumes []statsv1.VolumeStats `json:"volume"`
}

// Read returns the newest sample of each claim in mounts. It leaves out a claim whose figures are missing or
// impossible.
func Read(summary io.Reader, mounts []Mount) (samples []Sample, _ error) {
	err := eachPod(summary, func(pod podEntry) {
		for _, stats := range pod.Volumes {
			i := slices.IndexFunc(mounts, func(m Mount) bool {
				return string(m.Pod) == pod.PodRef.UID && stats.PVCRef != nil &&
					*stats.PVCRef == statsv1.PVCReference{Namespace: m.Claim.Namespace, Name: m.Claim.Name}
			})
			if figures := figuresOf(stats.FsStats); i >= 0 && figures.Known() {
				samples = withNewest(samples, Sample{mounts[i].Claim, figures})
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return samples, nil
}

func withNewest(samples []Sample, sample Sample) []Sample {
	i := slices.IndexFunc(samples, func(s Sample) bool { return s.Claim.UID == sample.Claim.UID })
	if i < 0 {
		return append(samples, sample)
	}
	if sample.At.After(samples[i].At) {
		samples[i] = sample
	}
	return samples
}

func figuresOf(stats statsv1.FsStats) usage.Figures {
	bytes := meterOf(stats.CapacityBytes, stats.UsedBytes, stats.AvailableBytes)
	if bytes.Total() == 0 || stats.Time.IsZero() {
		return usage.Figures{}
	}
	return usage.Figures{
		At: stats.Time.UTC().Truncate(time.Second), Capacity: int64(*stats.CapacityBytes), Bytes: bytes,
		Inodes: meterOf(stats.Inodes, stats.InodesUsed, stats.InodesFree),
	}
}

// meterOf never reads a missing figure as 0, which would make an empty disk look full.
func meterOf(total, used, free *uint64) usage.Meter {
	if total == nil || used == nil || free == nil || *total > maxFigure || *used > *total || *free > *total {
		return usage.Meter{}
	}
	return usage.Meter{Used: int64(*used), Free: int64(*free)}
}

// eachPod uses jsoniter, which skips the unread fields four times as fast as encoding/json does.
func eachPod(summary io.Reader, visit func(podEntry)) error {
	limited := &limitedReader{source: summary}
	stream := jsoniter.Parse(jsoniter.ConfigFastest, limited, 4<<10)
	isComplete := stream.ReadObjectCB(func(stream *jsoniter.Iterator, key string) bool {
		if key != "pods" {
			stream.Skip()
			return stream.Error == nil
		}
		return stream.ReadArrayCB(func(stream *jsoniter.Iterator) bool {
			var pod podEntry
			limited.entryBegan = limited.read
			stream.ReadVal(&pod)
			visit(pod)
			return stream.Error == nil
		})
	})
	if limited.err != nil || !isComplete || stream.Error != nil {
		return cmp.Or(limited.err, stream.Error, io.ErrUnexpectedEOF)
	}
	_, err := io.Copy(io.Discard, limited) // Only a connection that was read to its end is used again.
	return err
}

// limitedReader fails once an entry exceeds maxEntry, or the whole exceeds maxSummary.
type limitedReader struct {
	source           io.Reader
	read, entryBegan int
	// err is kept, because the parser replaces it with an error of its own.
	err error
}

func (l *limitedReader) Read(buffer []byte) (int, error) {
	room := min(l.entryBegan+maxEntry, maxSummary) - l.read
	if room <= 0 {
		l.err = ErrTooLarge
		return 0, l.err
	}
	n, err := l.source.Read(buffer[:min(len(buffer), room)])
	l.read += n
	return n, err
}
