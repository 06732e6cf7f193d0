package leader_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/test/framework/bed"
)

// A replica can finish a step between a restore and its next list. This cache has no watch, so it stays in that
// interval.
func liveReadConfirmsNothing(t *testing.T, b *bed.Bed) {
	pv := b.Volume("data", "1Gi", b.Namespace,
		corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "filer", Path: "/data"}})
	b.Create(pv)
	restore, err := b.Cluster.BackUpEtcdToBump(t.Context())
	b.Must(err)
	b.Update(pv, func() { pv.Labels = map[string]string{"changed": "after-the-backup"} })

	api, err := cache.Connect(b.Cluster.Config, "")
	b.Must(err)
	reads := []cache.Ref{cache.RefOf(pv), {Kind: cache.Volume}}
	b.Must(api.Read(t.Context(), cache.Live{}, reads...))
	b.Must(restore())
	for _, ref := range reads {
		live := cache.Live{}
		if err := api.Read(t.Context(), live, ref); err == nil || !strings.Contains(err.Error(), "restore of etcd") ||
			len(live) > 0 {
			t.Errorf("reading %s returned %v and confirmed %v, though the cache has a version that no longer exists",
				ref, err, live)
		}
	}
}
