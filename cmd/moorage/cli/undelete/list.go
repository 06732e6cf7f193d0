package undelete

import (
	"context"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/rebind/operation"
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
	// Until is when Moorage stops keeping the volume. It is zero unless KeptBy is the window.
	Until  time.Time        `json:"until,omitzero"`
	KeptBy operation.Keeper `json:"keptBy"`
}

// listKeptClaims lists the deleted claims of a namespace, or of all namespaces if namespace is "".
func listKeptClaims(ctx context.Context, api *cache.API, own, namespace string) (keptClaims, error) {
	kept := keptClaims{At: time.Now(), Items: []keptClaim{}}
	all, err := operation.ListDeleted(ctx, api, own, namespace)
	for _, d := range all {
		kept.Items = append(kept.Items,
			keptClaim{
				d.Claim.Namespace, d.Claim.Name, d.Volume.Name, *d.Volume.Spec.Capacity.Storage(), d.At, d.Until, d.KeptBy,
			})
	}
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
		until := map[operation.Keeper]string{
			operation.Window: c.Until.UTC().Format(time.RFC3339), operation.Policy: "you delete the volume (Retain)",
			operation.Pods: "its pods stop (still Terminating)", operation.Unfinished: "its unfinished undelete is run again",
		}[c.KeptBy]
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
