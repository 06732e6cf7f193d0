package facts

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/volume"
)

// Does reports whether a cloud duty is Moorage's for a driver.
func (f *Facts) Does(duty config.Duty, driver cloud.Driver) bool {
	return f.Settings.Does(duty) && f.Settings.Cloud.Driver() == driver
}

// Replaces reports whether Moorage binds and attaches in place of kube-controller-manager.
func (f *Facts) Replaces() bool { return f.Settings.Mode == config.Replace }

// MoorageIsAbsent reports whether the cluster is known to have no Moorage.
func (f *Facts) MoorageIsAbsent() bool { return !f.Installed && !f.SettingsUnread }

// MayHaveLeader is false only if Moorage's Lease is known to be free.
func (f *Facts) MayHaveLeader() bool {
	held, known := f.Lease(f.LeaderLease())
	return !f.Settings.LeaderElect || !known || lease.Holder(held, f.Now) != ""
}

// MoorageMayRun needs more than Moorage's settings, which a restore can bring into a cluster that has no Moorage.
func (f *Facts) MoorageMayRun() bool {
	return !f.MoorageIsAbsent() && f.MayHaveLeader() && f.Stopped == ""
}

// StockActive returns the event with which replace mode has stopped for stock's controllers in the present leader's
// term, or nil.
func (f *Facts) StockActive() *corev1.Event {
	probe := f.Volumes.Get("", volume.ProbeName)
	if probe == nil || !f.Replaces() {
		return nil
	}
	var term time.Time
	if held, _ := f.Lease(f.LeaderLease()); held != nil && held.Spec.AcquireTime != nil && f.Settings.LeaderElect {
		term = held.Spec.AcquireTime.Truncate(time.Second)
	} else if at := probe.Status.LastPhaseTransitionTime; at != nil {
		term = at.Time
	}
	return f.LastWarning(probe, term, reason.StockActive.Name)
}

// Pause returns the stored pause, which may have ended or be zero.
func (f *Facts) Pause() pause.Pause { return pause.Of(f.ConfigMaps.Get(f.Own, pause.ConfigMapName)) }
