package lease

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
)

// Holder returns who holds a Lease that has not run out, or "". It is for commands, and allows twice the Lease's duration
// for a laptop's clock.
func Holder(held *coordinationv1.Lease, now time.Time) string {
	if held == nil || held.Spec.RenewTime == nil || now.Sub(held.Spec.RenewTime.Time) > 2*time.Duration(ptr.Deref(held.Spec.LeaseDurationSeconds, 0))*time.Second {
		return ""
	}
	return ptr.Deref(held.Spec.HolderIdentity, "")
}
