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
	// maxRetries bounds the extra calls after a failed batch, so that an outage is not met with a flood.
	maxRetries = 16
	// remembered bounds what is kept of disks and machines between calls.
	remembered = 50_000
)

type reader[T any] func(ctx context.Context, ids []string) ([]T, error)

// wellFormed drops duplicates, and the IDs that can name nothing and might be taken for wildcards.
func wellFormed[ID ~string](ids []ID, form *regexp.Regexp) []string {
	var kept []string
	for _, id := range ids {
		if form.MatchString(string(id)) {
			kept = append(kept, string(id))
		}
	}
	slices.Sort(kept)
	return slices.Compact(kept)
}

// readAll reads ids in batches. One object in an impaired zone fails its whole batch, which is then
// read again zone by zone, with retry.
func readAll[T any](ctx context.Context, known zones, ids []string, read, retry reader[T]) ([]T, error) {
	return readEach(ctx, slices.Collect(slices.Chunk(ids, maxFilterValues)),
		func(ctx context.Context, batch []string) ([]T, error) {
			values, err := read(ctx, batch)
			if cloud.KindOf(err) != cloud.Unclear || ctx.Err() != nil {
				return values, err
			}
			groups := known.split(batch)
			values, retryErr := readEach(ctx, groups[:min(len(groups), maxRetries)], retry)
			if len(groups) > maxRetries {
				return values, err
			}
			return values, retryErr
		})
}

// readEach reads all groups at once, and returns what it got with the first error.
func readEach[T any](ctx context.Context, groups [][]string, read reader[T]) ([]T, error) {
	values, errs := make([][]T, len(groups)), make([]error, len(groups))
	var calls sync.WaitGroup
	for i, group := range groups {
		calls.Go(func() { values[i], errs[i] = read(ctx, group) })
	}
	calls.Wait()
	return slices.Concat(values...), cmp.Or(errs...)
}

// zones remembers where disks and machines were last seen.
type zones struct{ seen *lru.Cache }

func (z zones) note(id string, zone cloud.Zone) { z.seen.Add(id, zone) }

// split groups ids by zone. Those never seen follow singly and shuffled, so that each gets its turn.
func (z zones) split(ids []string) [][]string {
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
