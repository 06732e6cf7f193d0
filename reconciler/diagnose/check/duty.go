package check

import (
	"slices"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// This file is about the cluster as a whole: duties that nobody does, and pauses that wait for an operator.

// vacancy finds a sidecar's duty that somebody once had, and nobody has now. Without its Lease, nothing can be told.
func (c *Checker) vacancy(duty config.Duty, driver cloud.Driver) *finding {
	if !slices.Contains(c.CloudDrivers(), driver) {
		return nil
	}
	key := c.Settings.SidecarLease(duty, driver)
	held, _ := c.Lease(key)
	if held == nil || held.Spec.RenewTime == nil || lease.Holder(held, c.Now) != "" || c.RivalLease(duty, driver) != nil {
		return nil
	}
	object := diagnosis.Object{Kind: diagnosis.Lease, Namespace: key.Namespace, Name: key.Name}
	f := subject{c, object, held.Spec.RenewTime.Time}.stuckAfter(c.Patience, reason.NobodyHasDuty.Withf(
		"nobody has the duty %s for %s: neither Moorage nor the stock sidecar holds Lease %s", duty, driver, key))
	if c.Does(duty, driver) {
		return f.fix("Get Moorage running. To see what prevents that, run: moorage doctor")
	}
	return f.fix("Start the driver's controller, or add %s to the duties in Moorage's Helm values. "+
		"Deleting the Lease only ends this finding. Do that only if the controller runs without leader election: %s",
		duty, command("kubectl delete", object))
}

// Vacancies returns the duties that nobody does for a driver that some node runs.
func (c *Checker) Vacancies(duties ...config.Duty) (found []diagnosis.Finding) {
	for _, driver := range c.CloudDrivers() {
		for _, duty := range duties {
			if !c.IsCSI(driver) || c.HasOnlyAutoMode() { // The stock driver's Leases stay after a migration to Auto Mode.
				break
			}
			if f := c.vacancy(duty, driver); f != nil {
				found = append(found, f.finish("lease: nobody has the duty"))
			}
		}
	}
	return found
}

// ForgottenPause returns a finding for a pause that waits for an operator: one after a restore of etcd, or one that has
// no end and has lasted.
func (c *Checker) ForgottenPause() []diagnosis.Finding {
	stored := c.Pause()
	if !stored.Holds(c.Now) || !stored.Until.IsZero() {
		return nil
	}
	s := subject{c, diagnosis.Object{Kind: diagnosis.ConfigMap, Namespace: c.Own, Name: pause.ConfigMapName}, stored.Since}
	if stored.AfterRestore() {
		return []diagnosis.Finding{s.from(stored.Restored).stuck(reason.EtcdRestored.Withf(
			"etcd was restored from a backup, so the cluster may list volumes as deleted that are in use again. " +
				"Moorage erases nothing until an operator resumes it. A stock provisioner can still erase them")).
			fix("Set the volumes that you need to Retain now. The restore has undone each undelete since the backup, so run " +
				"moorage undelete again for those claims. " +
				"To list the deleted claims, run: moorage undelete -A. " +
				"Check the steps that Moorage holds: moorage resume --dry-run. Then run: moorage resume").
			finish("pause: after a restore")}
	}
	return []diagnosis.Finding{s.stuckAfter(slowFactor*c.Patience, reason.PauseForgotten.Withf(
		"Moorage is paused with no end, so no disk is deleted and no machine is failed over")).
		fix("Check the steps that Moorage holds: moorage resume --dry-run. To carry them out now, run: moorage resume. " +
			"To carry them out in an hour, run: moorage pause --for 1h --shorten").
		finish("pause: forgotten")}
}
