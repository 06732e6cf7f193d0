package history

import (
	"fmt"
	"slices"
	"strings"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/reconciler/duty"
)

// nameDeletedClaims adds the user's claim to each entry that names only its holding claim. When a disk is deleted, the
// holding claim is already gone, so only the entry for the end of the window links the two. own is Moorage's namespace.
func nameDeletedClaims(entries []history.Entry, own string) {
	const claimPrefix = string(cache.Claim) + " "
	holdingPrefix := cache.Ref{Kind: cache.Claim, Namespace: own, Name: holding.Name("")}.String()
	deletedClaims := map[string]string{}
	for _, entry := range entries {
		if entry.Kind != string(duty.EndsUndeleteWindow) {
			continue
		}
		var held, deleted string
		for _, object := range entry.Objects {
			if strings.HasPrefix(object, holdingPrefix) {
				held = object
			} else if strings.HasPrefix(object, claimPrefix) {
				deleted = object
			}
		}
		deletedClaims[held] = deleted
	}
	for i, entry := range entries {
		for _, object := range entry.Objects {
			if deleted := deletedClaims[object]; deleted != "" && !slices.Contains(entry.Objects, deleted) {
				entries[i].Objects = append(entries[i].Objects, deleted)
				entries[i].Message += fmt.Sprintf(" (the data of deleted claim %q)", strings.TrimPrefix(deleted, claimPrefix))
			}
		}
	}
}
