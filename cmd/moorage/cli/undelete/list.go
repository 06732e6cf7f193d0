package undelete

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// keptClaims lists the deleted claims that can be restored, the oldest first. Its JSON names must not change.
type keptClaims struct {
	At    time.Time   `json:"at"`
	Items []keptClaim `json:"items"`
}

// keptClaim is a deleted claim whose volume Moorage keeps.
type keptClaim struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Volume    string            `json:"volume"`
	Size      resource.Quantity `json:"size"`
	Deleted   time.Time         `json:"deleted"`
	// Until is when Moorage stops keeping the volume. It is zero once an undelete has begun, as there is then no deadline.
	Until time.Time `json:"until,omitzero"`
}

// listKeptClaims lists the deleted claims of a namespace, or of all namespaces if namespace is "".
func listKeptClaims(ctx context.Context, api *cache.API, own, namespace string) (keptClaims, error) {
	kept := keptClaims{At: time.Now(), Items: []keptClaim{}}
	err := api.Read(ctx, cache.Live{}, cache.Ref{Kind: cache.Claim, Namespace: own}, cache.Ref{Kind: cache.Volume})
	for _, d := range holding.List(api.Cluster, own, namespace, "") {
		spec := d.Holding.Spec
		kept.Items = append(kept.Items, keptClaim{
			d.Claim.Namespace, d.Claim.Name, spec.VolumeName, *spec.Resources.Requests.Storage(),
			d.Holding.CreationTimestamp.Time, d.Until(),
		})
	}
	for _, pv := range api.Volumes.List() {
		record, _ := moving.Of(pv) // moorage status reports a record that cannot be read.
		if record == nil || record.Kind != moving.Undelete || namespace != "" && record.From.Claim.Namespace != namespace {
			continue
		}
		if i := slices.IndexFunc(kept.Items, func(c keptClaim) bool { return c.Volume == pv.Name }); i >= 0 {
			kept.Items[i].Until = time.Time{}
			continue
		}
		claim := record.From.Claim
		kept.Items = append(kept.Items,
			keptClaim{claim.Namespace, claim.Name, pv.Name, *pv.Spec.Capacity.Storage(), record.Began.Time, time.Time{}})
	}
	slices.SortStableFunc(kept.Items, func(a, b keptClaim) int { return a.Deleted.Compare(b.Deleted) })
	return kept, err
}

// Text is a table.
func (k keptClaims) Text(terminal.Style) string {
	if len(k.Items) == 0 {
		return "No deleted claim is kept.\n"
	}
	var out strings.Builder
	rows := [][]string{{"NAMESPACE", "CLAIM", "SIZE", "VOLUME", "DELETED", "KEPT UNTIL"}}
	for _, c := range k.Items {
		until := c.Until.UTC().Format(time.RFC3339)
		if c.Until.IsZero() {
			until = "its unfinished undelete is run again"
		}
		rows = append(rows, []string{
			c.Namespace, c.Name, c.Size.String(), c.Volume, terminal.Age(c.Deleted, k.At) + " ago", until,
		})
	}
	terminal.WriteTable(&out, rows)
	return out.String()
}

// Objects returns the deleted claims.
func (k keptClaims) Objects() (claims []diagnosis.Object) {
	for _, c := range k.Items {
		claims = append(claims, diagnosis.Object{Kind: diagnosis.Claim, Namespace: c.Namespace, Name: c.Name})
	}
	return claims
}
