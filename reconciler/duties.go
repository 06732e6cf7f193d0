package reconciler

import (
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler/internal/attach"
	"moorage.dev/moorage/reconciler/internal/bind"
	"moorage.dev/moorage/reconciler/internal/duty"
	"moorage.dev/moorage/reconciler/internal/execute"
	"moorage.dev/moorage/reconciler/internal/failover"
	"moorage.dev/moorage/reconciler/internal/provision"
	"moorage.dev/moorage/reconciler/internal/recycle"
	"moorage.dev/moorage/reconciler/internal/stock"
	"moorage.dev/moorage/reconciler/internal/survey"
)

// duties is all that a leader does with these settings.
func (t terms) duties(settings *config.Run) duty.Run {
	// Where stock's binder or attach controller turns out to be on, those of inPlaceOfStock stop.
	var inPlaceOfStock []duty.Run
	always := []duty.Run{publishSettings}

	switch {
	case settings.Mode == config.Replace:
		inPlaceOfStock = append(inPlaceOfStock, counted(config.Bind, bind.Run), attach.Run)
	case settings.Does(config.Bind):
		always = append(always, counted(config.Bind, bind.Run))
	}

	switch {
	case !settings.Does(config.Recycle):
	case settings.Mode == config.Replace:
		inPlaceOfStock = append(inPlaceOfStock, counted(config.Recycle, recycle.Run))
	default:
		always = append(always, counted(config.Recycle, recycle.Run))
	}

	if settings.Does(config.Provision) {
		always = append(always, t.inPlaceOfProvisioner(counted(config.Provision, provision.Run)))
	}

	attacher := &execute.Duty{}
	if settings.Does(config.Attach) {
		always = append(always, t.inPlaceOfAttacher(counted(config.Attach, attacher.Run)))
	}
	if settings.Cloud != config.NoCloud {
		always = append(always, survey.Run(attacher))
	}

	switch {
	case settings.Does(config.Failover):
		always = append(always, counted(config.Failover, failover.Run))
	case settings.Cloud != config.NoCloud:
		always = append(always, failover.Run) // It only reports.
	}

	if settings.Mode == config.Beside {
		return duty.Together(append(always, stock.RemoveProbe)...)
	}
	return duty.Together(append(always, stock.WhileOff(duty.Together(inPlaceOfStock...)))...)
}
