package kcmdetect

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

const (
	// binderResponseTime is how long stock's binder is given to react to a probe that has just been set to Released.
	binderResponseTime = time.Second
	// probeTimeout is how long all binding is delayed if the probe cannot be written, for example because of an admission
	// policy.
	probeTimeout = 10 * time.Second
)

// watchBinder keeps a probe PV without a claim in phase Released. Whenever stock's binder starts, it makes such a PV
// Available at once, so detecting the binder needs no further writes.
func watchBinder(ctx context.Context, env duty.Env, seen context.CancelCauseFunc, checked func()) {
	timer := time.AfterFunc(probeTimeout, checked)
	defer timer.Stop()
	env.API.Volumes.Subscribe(ctx, func(old, current *corev1.PersistentVolume) {
		switch {
		case current == nil || current.Name != volume.ProbeName:
		case isReleasedProbe(current):
			timer.Reset(binderResponseTime)
		case isReleasedProbe(old) && old.UID == current.UID && Answered(current):
			seen(Binder)
		}
	})
	if isReleasedProbe(env.API.Volumes.Get("", volume.ProbeName)) {
		checked()
	}
	runProbe(ctx, env, setProbe)
}

// RemoveProbe deletes the probe PV that an earlier run in replace mode has left.
func RemoveProbe(ctx context.Context, env duty.Env) {
	runProbe(ctx, env, func(probe *corev1.PersistentVolume, _ time.Time) engine.Step {
		why := reason.Settled.Withf("beside mode needs no probe for stock's binder")
		if probe == nil || probe.DeletionTimestamp != nil || !volume.IsProbe(probe) {
			return engine.Done(why)
		}
		return engine.Delete(probe, why)
	})
}

func runProbe(ctx context.Context, env duty.Env, decide func(*corev1.PersistentVolume, time.Time) engine.Step) {
	probes := engine.New(env.Env, engine.Spec[string, *corev1.PersistentVolume]{
		Name: "probe", Workers: 1, Decide: decide,
		Gather: func(name string, _ engine.Pass) *corev1.PersistentVolume { return env.API.Volumes.Get("", name) },
	})
	env.API.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if pv.Name == volume.ProbeName {
			probes.Wake(pv.Name)
		}
	})
	probes.Wake(volume.ProbeName)
	probes.Run(ctx)
}

func setProbe(probe *corev1.PersistentVolume, _ time.Time) engine.Step {
	why := reason.Settled.Withf(
		"volume %q has no storage. Moorage keeps it Released to notice kube-controller-manager's binder", volume.ProbeName)
	switch {
	case probe == nil:
		return engine.Create(volume.NewProbe(volume.ProbeName), why)
	case isReleasedProbe(probe) || probe.DeletionTimestamp != nil:
		return engine.Done(why)
	case !volume.IsProbe(probe):
		return engine.Wait(reason.VolumeMismatch.Withf(
			"the name %q is reserved for Moorage, which never binds it. "+
				"Create the volume under another name", probe.Name)).
			WithEvent(probe)
	default:
		return engine.PatchStatus(probe, why, func(pv *corev1.PersistentVolume) {
			pv.Status.Phase, pv.Status.Message = corev1.VolumeReleased, why.Message
		})
	}
}

func isReleasedProbe(probe *corev1.PersistentVolume) bool {
	return probe != nil && volume.IsProbe(probe) && probe.Status.Phase == corev1.VolumeReleased
}

// Answered reports whether a binder has acted on a volume that volume.NewProbe made.
func Answered(probe *corev1.PersistentVolume) bool {
	return probe.Status.Phase == corev1.VolumeAvailable
}
