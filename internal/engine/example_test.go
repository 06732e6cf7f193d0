package engine_test

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// A controller that labels each volume with its disk's zone.
func Example() {
	labelVolumes(context.Background(), engine.Env{})
}

// docs/contributing/architecture.md shows all below this line.

type snapshot struct {
	pv   *corev1.PersistentVolume
	disk poll.Reading[cloud.Disk]
}

func decide(s snapshot, _ time.Time) engine.Step {
	switch {
	case s.pv == nil || s.pv.Labels["example.com/zone"] != "":
		return engine.Done(reason.Settled.Withf("the volume needs no label"))
	case !s.disk.Found:
		why := reason.Confirming.Withf("the cloud has not listed the disk of volume %q", s.pv.Name)
		return engine.WaitForDisk(volume.DiskOf(s.pv).CloudID(), s.disk.At.Add(time.Minute), why).WithEvent(s.pv)
	default:
		why := reason.Settled.Withf("the disk of volume %q is in %s", s.pv.Name, s.disk.Value.Zone)
		return engine.Patch(s.pv, why, func(pv *corev1.PersistentVolume) {
			metav1.SetMetaDataLabel(&pv.ObjectMeta, "example.com/zone", string(s.disk.Value.Zone))
		})
	}
}

func labelVolumes(ctx context.Context, env engine.Env) {
	controller := engine.New(env, engine.Spec[string, snapshot]{
		Name: "label", Workers: 4, Decide: decide,
		Gather: func(name string, pass engine.Pass) snapshot {
			pv := env.API.Volumes.Get("", name)
			return snapshot{pv, pass.Disk(volume.DiskOf(pv).CloudID())}
		},
	})
	env.API.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if volume.DiskOf(pv).Driver == env.Cloud.Driver() {
			controller.Wake(pv.Name)
		}
	})
	controller.Run(ctx)
}
