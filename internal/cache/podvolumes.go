package cache

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache/memo"
	"moorage.dev/moorage/internal/volume"
)

// podVolumes maps each claim and inline disk of a pod to its positions in spec.volumes.
type podVolumes struct {
	byClaim map[string][]int
	// byDisk has the inline disks, in their canonical form.
	byDisk map[volume.Disk][]int
}

// manyVolumes is the number of volumes from which a pod's podVolumes is memoized. A pod can have 50,000 volumes, and is
// looked up once for each of them.
const manyVolumes = 16

var memoizedVolumes = memo.Of(readVolumes)

func volumesOf(pod *corev1.Pod) podVolumes {
	if len(pod.Spec.Volumes) < manyVolumes {
		return readVolumes(pod)
	}
	return memoizedVolumes(pod)
}

func readVolumes(pod *corev1.Pod) (all podVolumes) {
	for i := range pod.Spec.Volumes {
		source := &pod.Spec.Volumes[i]
		if name := volume.ClaimName(pod, source); name != "" {
			all.byClaim = withPosition(all.byClaim, name, i)
		} else if pv, _ := volume.InlineAsCSI(source, pod.Namespace); pv != nil {
			all.byDisk = withPosition(all.byDisk, volume.DiskOf(pv).Canonical(), i)
		}
	}
	return all
}

func withPosition[K comparable](all map[K][]int, key K, position int) map[K][]int {
	if all == nil {
		all = map[K][]int{}
	}
	all[key] = append(all[key], position)
	return all
}

// InlineDisks returns how many disks a pod names directly, without a claim.
func InlineDisks(pod *corev1.Pod) int { return len(volumesOf(pod).byDisk) }
