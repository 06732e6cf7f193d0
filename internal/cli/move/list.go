package move

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/holding"
	"moorage.dev/moorage/internal/moving"
	"moorage.dev/moorage/internal/state"
)

// Kept is the deleted claims that can be brought back, the oldest first. The JSON names are permanent.
type Kept struct {
	At    time.Time   `json:"at"`
	Items []KeptClaim `json:"items"`
}

// KeptClaim is one of them.
type KeptClaim struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	Volume    string            `json:"volume"`
	Size      resource.Quantity `json:"size"`
	Deleted   time.Time         `json:"deleted"`
	// Until is zero once an undelete has begun, as the window then has no end.
	Until time.Time `json:"until,omitzero"`
}

// List looks at a namespace, or with "" at all.
func List(ctx context.Context, api *state.API, own, namespace string) (Kept, error) {
	kept := Kept{At: time.Now(), Items: []KeptClaim{}}
	err := api.Read(ctx, state.Live{}, state.Ref{Kind: state.Claim, Namespace: own}, state.Ref{Kind: state.Volume})
	for _, d := range holding.List(api.Cluster, own, namespace, "") {
		spec := d.Holding.Spec
		kept.Items = append(kept.Items, KeptClaim{d.Claim.Namespace, d.Claim.Name, spec.VolumeName, *spec.Resources.Requests.Storage(), d.Holding.CreationTimestamp.Time, d.Until()})
	}
	for _, pv := range api.Volumes.List() {
		record, _ := moving.Of(pv) // moorage status reports one that cannot be read.
		if record == nil || record.Kind != moving.Undelete || namespace != "" && record.From.Claim.Namespace != namespace {
			continue
		}
		if i := slices.IndexFunc(kept.Items, func(c KeptClaim) bool { return c.Volume == pv.Name }); i >= 0 {
			kept.Items[i].Until = time.Time{}
			continue
		}
		claim := record.From.Claim
		kept.Items = append(kept.Items, KeptClaim{claim.Namespace, claim.Name, pv.Name, *pv.Spec.Capacity.Storage(), record.Began.Time, time.Time{}})
	}
	return kept, err
}

// Text is a table.
func (k Kept) Text(diagnosis.Style) string {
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
		rows = append(rows, []string{c.Namespace, c.Name, c.Size.String(), c.Volume, diagnosis.Age(c.Deleted, k.At) + " ago", until})
	}
	diagnosis.WriteTable(&out, rows)
	return out.String()
}
