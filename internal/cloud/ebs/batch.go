package ebs

import (
	"cmp"
	"context"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"

	"k8s.io/utils/lru"

	"moorage.dev/moorage/internal/cloud"
)

const (
	maxFilterValues = 200
	pageSize        = 500
	// maxRetries limits the extra calls after a failed batch, so that Moorage does not flood EC2 during an outage.
	maxRetries = 16
	// zoneCacheSize is the number of disks and machines whose zones are cached between calls.
	zoneCacheSize = 50_000
)

type reader[T any] func(ctx context.Context, ids []string) ([]T, error)

// wellFormedIDs drops duplicate IDs and malformed IDs. A filter might treat a malformed ID as a wildcard.
func wellFormedIDs[ID ~string](ids []ID, form *regexp.Regexp) []string {
	var kept []string
	for _, id := range ids {
		if form.MatchString(string(id)) {
			kept = append(kept, string(id))
		}
	}
	slices.Sort(kept)
	return slices.Compact(kept)
}

// readAll reads ids in batches. One object in an impaired zone makes its whole batch fail. Such a batch is read again
// one zone at a time, using the retry function.
func readAll[T any](ctx context.Context, known zoneCache, ids []string, read, retry reader[T]) ([]T, error) {
	return readEach(ctx, slices.Collect(slices.Chunk(ids, maxFilterValues)),
		func(ctx context.Context, batch []string) ([]T, error) {
			values, err := read(ctx, batch)
			if cloud.KindOf(err) != cloud.Unclear || ctx.Err() != nil {
				return values, err
			}
			groups := known.groupByZone(batch)
			values, retryErr := readEach(ctx, groups[:min(len(groups), maxRetries)], retry)
			if len(groups) > maxRetries {
				return values, err
			}
			return values, retryErr
		})
}

// readEach reads all groups concurrently. It returns the values that it read, and the first error.
func readEach[T any](ctx context.Context, groups [][]string, read reader[T]) ([]T, error) {
	values, errs := make([][]T, len(groups)), make([]error, len(groups))
	var calls sync.WaitGroup
	for i, group := range groups {
		calls.Go(func() { values[i], errs[i] = read(ctx, group) })
	}
	calls.Wait()
	return slices.Concat(values...), cmp.Or(errs...)
}

// zoneCache remembers the zone in which each disk and machine was last seen.
type zoneCache struct{ seen *lru.Cache }

func (z zoneCache) recordZone(id string, zone cloud.Zone) { z.seen.Add(id, zone) }

// groupByZone groups ids by zone. Each ID with an unknown zone gets its own group at the end. Those groups are
// shuffled, so that maxRetries does not cut off the same IDs every time.
func (z zoneCache) groupByZone(ids []string) [][]string {
	byZone := map[cloud.Zone][]string{}
	var groups, singles [][]string
	for _, id := range ids {
		if zone, ok := z.seen.Get(id); ok {
			byZone[zone.(cloud.Zone)] = append(byZone[zone.(cloud.Zone)], id)
		} else {
			singles = append(singles, []string{id})
		}
	}
	for _, group := range byZone {
		groups = append(groups, group)
	}
	rand.Shuffle(len(singles), func(i, j int) { singles[i], singles[j] = singles[j], singles[i] })
	return append(groups, singles...)
}
