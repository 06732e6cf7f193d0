//go:build chaos

package chaos_test

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
)

// atRest says what is left of the tenants, once they have all gone.
func (r *run) atRest() error {
	var (
		volumes     corev1.PersistentVolumeList
		claims      corev1.PersistentVolumeClaimList
		pods        corev1.PodList
		attachments storagev1.VolumeAttachmentList
		intents     corev1.ConfigMapList
		nodes       corev1.NodeList
	)
	left := []error{r.user.List(r.ctx, &intents, client.HasLabels{"moorage.dev/intent"})}
	for _, list := range []client.ObjectList{&volumes, &claims, &pods, &attachments, &nodes} {
		left = append(left, r.user.List(r.ctx, list))
	}
	disks := r.Cloud.Disks()
	for what, n := range map[string]int{
		"claims": len(claims.Items), "pods": len(pods.Items), "attachments": len(attachments.Items),
		"intents": len(intents.Items), "disks": len(disks) - staticPairs,
	} {
		if n != 0 {
			left = append(left, fmt.Errorf("%d %s are left", n, what))
		}
	}
	for _, pv := range volumes.Items {
		if pv.Name != volume.ProbeName && (pv.Status.Phase != corev1.VolumeAvailable || len(r.Files(&pv)) > 0) {
			left = append(left, fmt.Errorf("volume %s is %s, with the files %q", pv.Name, pv.Status.Phase, r.Files(&pv)))
		}
	}
	for _, disk := range disks {
		if disk.Status != "available" || disk.Name != "" {
			left = append(left, fmt.Errorf("the cloud has %+v", disk))
		}
	}
	for _, node := range nodes.Items {
		if len(node.Status.VolumesAttached) > 0 {
			left = append(left, fmt.Errorf("node %s lists %v", node.Name, node.Status.VolumesAttached))
		}
	}
	return errors.Join(left...)
}

// footprint is the leader's, at rest.
type footprint struct{ goroutines, heapMiB float64 }

func (r *run) footprint() (f footprint) {
	leader := r.leader()
	if leader == nil || !r.await("the leader's metrics", func() (err error) {
		goroutines, err := leader.Metric("go_goroutines")
		heap, heapErr := leader.Metric("go_gc_heap_live_bytes")
		f = footprint{goroutines, heap / (1 << 20)}
		return errors.Join(err, heapErr)
	}) || f.goroutines == 0 || f.heapMiB == 0 {
		r.t.Fatalf("the leader's footprint is %+v", f)
	}
	return f
}

// staysFlat allows for the record of recent events, which grows up to its bound, and for idle connections.
func (r *run) staysFlat(before footprint) {
	var after footprint
	r.await("the leader to be as small as before", func() error {
		after = r.footprint()
		if after.goroutines > 1.1*before.goroutines || after.heapMiB > 1.5*before.heapMiB {
			return fmt.Errorf("it went from %+v to %+v", before, after)
		}
		return nil
	})
	r.t.Logf(
		"the leader at rest, before and after the last round: %.0f and %.0f goroutines, %.1f and %.1f MiB of live heap",
		before.goroutines, after.goroutines, before.heapMiB, after.heapMiB)
}
