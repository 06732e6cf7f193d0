package reconciler

import (
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/reconciler/internal/duty"
)

// duties is all that a leader does with these settings.
func (t terms) duties(settings *config.Run) duty.Run {
	// Where stock's binder or attach controller turns out to be on, those of inPlaceOfStock stop.
	var always, inPlaceOfStock []duty.Run

	// bind

	// recycle

	// provision: t.inPlaceOfProvisioner(counted(config.Provision, provision.Run))

	// attach: t.inPlaceOfAttacher(counted(config.Attach, execute.Run))

	_ = settings
	return duty.Together(append(always, inPlaceOfStock...)...)
}
