package provision

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
)

// ExplainClaim says why a claim has no disk yet. It needs a fresh list of the cluster, and does not call the cloud. The
// cloud's last error comes from the claim's intent, so the Cluster should hold the ConfigMaps of settings.Namespace. Of
// the other settings, only ZoneMap matters. The code is reason.ProvisioningNotAsked for a claim that does not wait for
// the provisioner.
func ExplainClaim(
	c *cache.Cluster, settings *config.Run, traits *cloud.Traits, claim *corev1.PersistentVolumeClaim, now time.Time,
) reason.Reason {
	sc := c.Classes.Get("", volume.ClassOf(claim))
	if sc == nil || volume.DriverOf(sc.Provisioner) != traits.Driver {
		return reason.ProvisioningNotAsked.Withf("claim %q has no class of %s", intent.ClaimOf(claim), traits.Name)
	}
	set := setup{Run: settings, traits: traits, term: "explain"}
	s := gather(c, set, intent.ClaimOf(claim), engine.Pass{})
	s.claimRead, s.pvIsRead, s.topology.nodeIsRead = true, true, true
	if s.needsDisk() && s.intent != nil && s.intent.LastFailure != nil {
		return s.whyFailed(*s.intent.LastFailure)
	}
	if !s.needsDisk() {
		s.intent = nil // The intent's remaining cleanup does not concern the claim.
	}
	if s.intent != nil {
		return s.provideDisk(now).Why
	}
	return decide(s, now).Why
}

// Unfinished reports whether a ConfigMap is an intent, and says why the intent is still needed, or "" if it is not.
func Unfinished(stored *corev1.ConfigMap) (why string, is bool) {
	if !intent.Is(stored) {
		return "", false
	}
	in, err := intent.Decode(stored)
	switch {
	case err != nil:
		return err.Error(), true
	case in.Finished():
		return "", true
	default:
		return fmt.Sprintf("it is the only record of a disk that may have been made for claim %q, under the name %s",
			in.Claim, in.Plan.Disk.Name), true
	}
}
