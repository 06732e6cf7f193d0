package config

import (
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cloud"
)

// DescribeRival explains why a sidecar's Lease in another namespace stops a duty, and how to fix that. A tenant can
// write such a Lease, so the holder's name is quoted and truncated.
func (r *Run) DescribeRival(duty Duty, driver cloud.Driver, rival *coordinationv1.Lease) (cause, fix string) {
	cause = fmt.Sprintf(
		"Moorage has stopped its duty %s, because a sidecar may be doing it: %.80q holds Lease %s in namespace %q. "+
			"Moorage's own Lease of that name is in namespace %q, so the two could act at once",
		duty, ptr.Deref(rival.Spec.HolderIdentity, ""), rival.Name, rival.Namespace, r.SidecarLease(duty, driver).Namespace)
	setting := "sidecarLeaseNamespace=%[1]s (--sidecar-lease-namespace=%[1]s)"
	switch {
	case duty == Attach && r.AttacherLeaseNamespace != "":
		setting = "attacherLeaseNamespace=%[1]s (--attacher-lease-namespace=%[1]s)"
	case duty == Attach:
		setting += ", or attacherLeaseNamespace if only the attacher is there"
	}
	fix = fmt.Sprintf("If the stock sidecar runs in that namespace, set the chart value "+setting+
		". Moorage takes over once you remove the sidecar. "+
		"If no sidecar runs there, delete the Lease. "+
		"If a tenant keeps creating it, and no sidecar runs in any other namespace, "+
		"set ignoreOtherSidecarLeases=true (--ignore-other-sidecar-leases)",
		rival.Namespace)
	return cause, fix
}
