package purge

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/volume"
)

// request is what the user has asked for.
type request struct {
	// own is Moorage's namespace.
	own   string
	claim types.NamespacedName
	// volume, if set, picks one of several deleted claims that had the same name.
	volume string
	dryRun bool
}

// findDeleted returns the one deleted claim that a request names. It reads that claim's holding claim and PV, and
// Moorage's ConfigMaps, into the cache.
func findDeleted(ctx context.Context, api *cache.API, r request) (holding.Deleted, error) {
	err := api.Read(ctx, cache.Live{},
		cache.Ref{Kind: cache.ConfigMap, Namespace: r.own},
		cache.Ref{Kind: cache.Claim, Namespace: r.claim.Namespace, Name: r.claim.Name},
		cache.Ref{Kind: cache.Claim, Namespace: r.own})
	if err != nil {
		return holding.Deleted{}, err
	}
	for _, claim := range api.ClaimsDeletedFrom(r.claim.Namespace) {
		if d, _ := holding.Of(claim); d.Claim.Name == r.claim.Name && claim.Spec.VolumeName != "" {
			if err := api.Read(ctx, cache.Live{}, volumeRef(d)); err != nil {
				return holding.Deleted{}, err
			}
		}
	}
	all := slices.DeleteFunc(holding.List(api.Cluster, r.own, r.claim.Namespace, r.claim.Name),
		func(d holding.Deleted) bool { return r.volume != "" && d.Holding.Spec.VolumeName != r.volume })
	switch len(all) {
	case 0:
		return holding.Deleted{}, whyNotKept(api.Cluster, r)
	case 1:
		return all[0], nil
	}
	var choices []string
	for _, d := range all {
		choices = append(choices,
			fmt.Sprintf("%s (deleted at %s)", d.Holding.Spec.VolumeName, d.Holding.CreationTimestamp.UTC().Format(time.RFC3339)))
	}
	return holding.Deleted{}, fmt.Errorf("%d deleted claims had the name %q. Choose one with --volume: %s",
		len(all), r.claim, strings.Join(choices, ", "))
}

func whyNotKept(c *cache.Cluster, r request) error {
	settings, err := published.Settings(r.own, c.ConfigMaps.Get(r.own, published.ConfigMapName))
	claim := c.Claims.Get(r.claim.Namespace, r.claim.Name)
	deleting := claim != nil && claim.DeletionTimestamp != nil && slices.Contains(claim.Finalizers, holding.Finalizer)
	switch {
	case err != nil:
		return err
	case deleting && slices.Contains(claim.Finalizers, volume.ClaimProtection):
		return fmt.Errorf("claim %q is still being deleted, because a pod uses it. Run this again once it is gone", r.claim)
	case deleting:
		return fmt.Errorf("claim %q is still being deleted. Run this again once it is gone", r.claim)
	case !settings.Does(config.Undelete):
		return fmt.Errorf("no deleted claim %q is kept: no Moorage in namespace %q has the duty undelete", r.claim, r.own)
	default:
		return fmt.Errorf("no deleted claim %q is kept. moorage undelete -A lists those that are", r.claim)
	}
}

func volumeRef(d holding.Deleted) cache.Ref {
	return cache.Ref{Kind: cache.Volume, Name: d.Holding.Spec.VolumeName}
}
