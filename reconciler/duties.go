package reconciler

import (
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler/internal/attachdetach"
	"moorage.dev/moorage/reconciler/internal/attacher"
	"moorage.dev/moorage/reconciler/internal/bind"
	"moorage.dev/moorage/reconciler/internal/cloudsync"
	"moorage.dev/moorage/reconciler/internal/deletion"
	"moorage.dev/moorage/reconciler/internal/duty"
	"moorage.dev/moorage/reconciler/internal/explain"
	"moorage.dev/moorage/reconciler/internal/failover"
	"moorage.dev/moorage/reconciler/internal/fence"
	"moorage.dev/moorage/reconciler/internal/kcmdetect"
	"moorage.dev/moorage/reconciler/internal/movecleanup"
	"moorage.dev/moorage/reconciler/internal/provision"
	"moorage.dev/moorage/reconciler/internal/recycle"
	"moorage.dev/moorage/reconciler/internal/undelete"
)

// duties is all that a leader does with these settings.
func (t terms) duties(settings *config.Run) duty.Run {
	// Where stock's binder or attach controller turns out to be on, those of inPlaceOfStock stop.
	var always, inPlaceOfStock []duty.Run

	switch {
	case settings.Mode == config.Replace:
		inPlaceOfStock = append(inPlaceOfStock, withActiveMetric(config.Bind, bind.Run), attachdetach.Run)
	case settings.Does(config.Bind):
		always = append(always, withActiveMetric(config.Bind, bind.Run))
	}

	switch {
	case !settings.Does(config.Recycle):
	case settings.Mode == config.Replace:
		inPlaceOfStock = append(inPlaceOfStock, withActiveMetric(config.Recycle, recycle.Run))
	default:
		always = append(always, withActiveMetric(config.Recycle, recycle.Run))
	}

	if settings.Does(config.Provision) {
		always = append(always, t.inPlaceOfSidecar(config.Provision, duty.Together(provision.Run, provision.ReleaseSnapshots, deletion.Run(provision.Clones))))
	}

	attacher := &attacher.Duty{}
	if settings.Does(config.Attach) {
		always = append(always, t.inPlaceOfSidecar(config.Attach, attacher.Run))
	}
	if settings.Cloud != config.NoCloud {
		always = append(always, cloudsync.Run(attacher))
	}

	// Where they are not named, failover and fence only report, and undelete clears up after itself.
	named := func(name config.Duty, run duty.Run) duty.Run {
		if settings.Does(name) {
			return withActiveMetric(name, run)
		}
		return run
	}
	if settings.Cloud != config.NoCloud {
		always = append(always, named(config.Failover, named(config.Fence, failover.Run(fence.Run))))
	}
	always = append(always, named(config.Undelete, undelete.Run), movecleanup.Run)

	if settings.Mode == config.Beside {
		always = append(always, kcmdetect.RemoveProbe)
	} else {
		always = append(always, kcmdetect.WhileOff(duty.Together(inPlaceOfStock...)))
	}
	return withHistory(duty.HeedingPause(duty.Together(append(always, explain.CountStuck)...)))
}
