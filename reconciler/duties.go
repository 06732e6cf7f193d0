package reconciler

import (
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler/attachdetach"
	"moorage.dev/moorage/reconciler/attacher"
	"moorage.dev/moorage/reconciler/bind"
	"moorage.dev/moorage/reconciler/cloudsync"
	"moorage.dev/moorage/reconciler/deletion"
	"moorage.dev/moorage/reconciler/diagnose"
	"moorage.dev/moorage/reconciler/duty"
	"moorage.dev/moorage/reconciler/failover"
	"moorage.dev/moorage/reconciler/fence"
	"moorage.dev/moorage/reconciler/grow"
	"moorage.dev/moorage/reconciler/kcmdetect"
	"moorage.dev/moorage/reconciler/movecleanup"
	"moorage.dev/moorage/reconciler/provision"
	"moorage.dev/moorage/reconciler/recycle"
	"moorage.dev/moorage/reconciler/schedulerwake"
	"moorage.dev/moorage/reconciler/undelete"
)

// buildDuties returns everything that a leader runs with these settings.
func (t terms) buildDuties(settings *config.Run) duty.Run {
	// The duties in inPlaceOfStock stop if stock's binder or attach controller turns out to be running.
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
		always = append(always, t.inPlaceOfSidecar(config.Provision,
			duty.Together(provision.Run, provision.ReleaseSnapshots, deletion.Run(provision.Clones))))
	}

	if settings.Does(config.Bind) || settings.Does(config.Provision) {
		always = append(always, schedulerwake.Run)
	}

	attacher := &attacher.Duty{}
	if settings.Does(config.Attach) {
		always = append(always, t.inPlaceOfSidecar(config.Attach, attacher.Run))
	}
	if settings.Cloud != config.NoCloud {
		always = append(always, cloudsync.Run(attacher))
	}

	// These three run even if --duties does not name them. Failover and fence then only report, and undelete only cleans
	// up.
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
	if settings.Does(config.Grow) {
		always = append(always, withActiveMetric(config.Grow, grow.Run(t.kubeletTrust)))
	}

	if settings.Mode == config.Beside {
		always = append(always, kcmdetect.RemoveProbe)
	} else {
		always = append(always, kcmdetect.RunUntilStockDetected(duty.Together(inPlaceOfStock...)))
	}
	return duty.Together(append(always, diagnose.CountStuck)...)
}
