package stock

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/guard"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/internal/duty"
)

const (
	// reaction is how long stock's binder is given to answer a probe that has just been set.
	reaction = time.Second
	// probePatience is how long a probe that cannot be written, for an admission policy say, holds up all binding.
	probePatience = 10 * time.Second
)

// watchBinder keeps a volume without a claim in phase Released. Stock's binder makes any such volume Available at once,
// whenever it starts, so watching for it costs no further write.
func watchBinder(ctx context.Context, env duty.Env, seen context.CancelCauseFunc, checked func()) {
	timer := time.AfterFunc(probePatience, checked)
	defer timer.Stop()
	env.API.Volumes.Subscribe(ctx, func(old, current *corev1.PersistentVolume) {
		switch {
		case current == nil || current.Name != volume.ProbeName:
		case set(current):
			timer.Reset(reaction)
		case set(old) && old.UID == current.UID && current.Status.Phase == corev1.VolumeAvailable:
			seen(binder)
		}
	})
	if set(env.API.Volumes.Get("", volume.ProbeName)) {
		checked()
	}
	tendProbe(ctx, env, setProbe)
}

// RemoveProbe takes away what an earlier run in replace mode has left.
func RemoveProbe(ctx context.Context, env duty.Env) {
	tendProbe(ctx, env, func(probe *corev1.PersistentVolume, _ time.Time) guard.Step {
		why := reason.Settled.Sayf("beside mode needs no probe for stock's binder")
		if probe == nil || probe.DeletionTimestamp != nil || !volume.IsProbe(probe) {
			return guard.Done(why)
		}
		return guard.Delete(probe, why)
	})
}

func tendProbe(ctx context.Context, env duty.Env, decide func(*corev1.PersistentVolume, time.Time) guard.Step) {
	probes := guard.New(env.Env, guard.Spec[string, *corev1.PersistentVolume]{
		Name: "probe", Workers: 1, Decide: decide,
		Gather: func(name string, _ guard.Pass) *corev1.PersistentVolume { return env.API.Volumes.Get("", name) },
	})
	env.API.Volumes.Each(ctx, func(pv *corev1.PersistentVolume) {
		if pv.Name == volume.ProbeName {
			probes.Wake(pv.Name)
		}
	})
	probes.Wake(volume.ProbeName)
	probes.Run(ctx)
}

func setProbe(probe *corev1.PersistentVolume, _ time.Time) guard.Step {
	why := reason.Settled.Sayf("volume %q has no storage. Moorage keeps it Released to notice kube-controller-manager's binder", volume.ProbeName)
	switch {
	case probe == nil:
		return guard.Create(volume.NewProbe(volume.ProbeName), why)
	case set(probe) || probe.DeletionTimestamp != nil:
		return guard.Done(why)
	case !volume.IsProbe(probe):
		return guard.Wait(reason.VolumeMismatch.Sayf("the name %q is reserved for Moorage, which never binds it. Create the volume under another", probe.Name)).Tell(probe)
	default:
		return guard.PatchStatus(probe, why, func(pv *corev1.PersistentVolume) {
			pv.Status.Phase, pv.Status.Message = corev1.VolumeReleased, why.Message
		})
	}
}

func set(probe *corev1.PersistentVolume) bool {
	return probe != nil && volume.IsProbe(probe) && probe.Status.Phase == corev1.VolumeReleased
}
