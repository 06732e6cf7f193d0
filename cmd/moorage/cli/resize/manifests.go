package resize

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"

	"moorage.dev/moorage/internal/growth"
)

// This file says which manifests the user must update.

func (p *plan) adviseOnClaim(c subject, owner growth.Owner, size int64) {
	change := fmt.Sprintf("set spec.resources.requests.storage to %s", growth.Quantity(size))
	var advice string
	switch {
	case owner.Tool == growth.NoTool:
		return
	case owner.Tool == growth.UnknownTool:
		advice = fmt.Sprintf("If claim %q has a manifest, %s there. Applying the old size again fails.", c.claim.Name, change)
	case owner.Excluded:
		advice = fmt.Sprintf("Claim %q belongs to %s, which does not apply it now. In its manifest, %s. "+
			"If Flux ever applies the old size again, it can delete the claim.", c.claim.Name, owner, change)
	default:
		advice = fmt.Sprintf("The size of claim %q is also set by %s. There, %s. Applying the old size again fails.",
			c.claim.Name, owner, change)
	}
	p.manifests = append(p.manifests, advice)
}

func (p *plan) adviseOnSet(set *appsv1.StatefulSet) {
	owner, harm := growth.OwnerOfSet(set), "so the apply would fail"
	where := fmt.Sprintf("StatefulSet %q is applied by %s. In its manifest", set.Name, owner)
	switch owner.Tool {
	case growth.NoTool:
		return
	case growth.UnknownTool:
		where = fmt.Sprintf("If StatefulSet %q has a manifest", set.Name)
	case growth.KubectlApply:
		where = fmt.Sprintf("StatefulSet %q was applied with kubectl. In its manifest", set.Name)
	case growth.FluxKustomization:
		harm += ", and Flux with force would delete the StatefulSet and its pods"
	case growth.FluxHelmRelease:
		harm += ", and Flux can be set to uninstall a release whose upgrade fails"
	}
	p.manifests = append(p.manifests, fmt.Sprintf("%s, put this under the StatefulSet's own metadata.annotations:\n"+
		"    %s: %s\n  Do not change volumeClaimTemplates, or a chart value that sets it. That field is immutable, %s.",
		where, growth.AnnSize, p.sizes, harm))
}
