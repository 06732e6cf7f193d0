package cloudsync

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// zoneSnapshot is a PV that lacks a zone, or nil, and the zone of its disk if the cloud has reported it.
type zoneSnapshot struct {
	pv       *corev1.PersistentVolume
	zone     cloud.Zone
	nextRead time.Time
}

func publishZones(ctx context.Context, env duty.Env) {
	gather := func(name string, pass engine.Pass) zoneSnapshot {
		pv := env.API.Volumes.Get("", name)
		if !lacksZone(pv, env.Cloud.Traits()) {
			return zoneSnapshot{}
		}
		reading := pass.Disk(volume.DiskOf(pv).CloudID())
		return zoneSnapshot{pv: pv, zone: reading.Value.Zone, nextRead: nextRound(env.Settings, reading.At)}
	}
	controller := engine.New(env.Env,
		engine.Spec[string, zoneSnapshot]{Name: "zones", Workers: workers, Gather: gather, Decide: decideZone})
	env.API.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if lacksZone(pv, env.Cloud.Traits()) {
			controller.Wake(pv.Name)
		}
	})
	controller.Run(ctx)
}

func lacksZone(pv *corev1.PersistentVolume, traits *cloud.Traits) bool {
	return pv != nil && pv.DeletionTimestamp == nil && volume.DiskOf(pv).Driver == traits.Driver &&
		traits.UnsupportedVolume(pv) == "" && volume.ZoneMap{}.Zones(pv) == nil
}

func decideZone(s zoneSnapshot, _ time.Time) engine.Step {
	switch {
	case s.pv == nil:
		return engine.Done(reason.Settled.Withf("the volume needs no zone"))
	case s.zone == "":
		return engine.WaitForDisk(volume.DiskOf(s.pv).CloudID(), s.nextRead,
			reason.Confirming.Withf("the cloud has not told the zone of volume %q", s.pv.Name))
	}
	why := reason.CloudSurveyed.Withf("volume %q names no zone, and its disk is in %s", s.pv.Name, s.zone)
	return engine.Patch(s.pv, why, func(pv *corev1.PersistentVolume) {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volume.AnnZone, string(s.zone))
	})
}
