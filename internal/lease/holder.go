package lease

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
)

// Holder returns the identity of a Lease's holder, or "" if the Lease is free or has expired. It is for CLI commands,
// and allows twice the Lease's duration because a laptop's clock may be wrong.
func Holder(held *coordinationv1.Lease, now time.Time) string {
	if held == nil || now.After(heldUntil(held)) {
		return ""
	}
	return ptr.Deref(held.Spec.HolderIdentity, "")
}

func heldUntil(held *coordinationv1.Lease) time.Time {
	if held.Spec.RenewTime == nil {
		return time.Time{}
	}
	return held.Spec.RenewTime.Add(2 * durationOf(held))
}

func durationOf(held *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(held.Spec.LeaseDurationSeconds, 0)) * time.Second
}
