package cinder

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gophercloud/gophercloud/v2/pagination"
	"golang.org/x/sync/errgroup"

	"moorage.dev/moorage/internal/cloud"
)

const (
	parallelReads = 16
	// The estimated cost of a list request is listBaseCost single reads, plus one read for every rowsPerRead rows.
	listBaseCost = 8
	rowsPerRead  = 25
)

// batcher helps to choose between reading objects one by one and listing all of the project's objects. Neither Cinder
// nor Nova can filter by a set of IDs.
type batcher struct{ lastListed atomic.Int64 }

// reading is the result of reading several objects. An ID that is in neither map does not exist.
type reading[T any] struct {
	found  map[string]T
	failed map[string]*cloud.Error
}

// err returns one of the failures.
func (r reading[T]) err() error {
	for _, e := range r.failed {
		return e
	}
	return nil
}

// readMany reads objects by ID. Only get can prove that an object does not exist. A list skips rows that move between
// pages, and the servers of a Nova cell that is down.
func readMany[T any](ctx context.Context, b *batcher, ids []string,
	list func(context.Context) (map[string]T, *cloud.Error), get func(context.Context, string) (T, *cloud.Error),
) reading[T] {
	r := reading[T]{found: map[string]T{}, failed: map[string]*cloud.Error{}}
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))

	var listed map[string]T
	if int64(len(ids)) > listBaseCost+b.lastListed.Load()/rowsPerRead {
		var failure *cloud.Error
		listed, failure = list(ctx)
		if failure != nil {
			for _, id := range ids {
				r.failed[id] = failure
			}
			return r
		}
		b.lastListed.Store(int64(len(listed)))
	}

	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, id := range ids {
		group.Go(func() error {
			var failure *cloud.Error
			object, ok := listed[id]
			if !ok {
				object, failure = get(ctx, id)
			}
			mu.Lock()
			defer mu.Unlock()
			if failure == nil {
				r.found[id] = object
			} else if failure.Code != notFound {
				r.failed[id] = failure
			}
			return nil
		})
	}
	_ = group.Wait()
	return r
}

// listAll reads all pages of a list, using markers. It does not follow a page's next link, because behind a proxy that
// link often names a host that must not receive the token.
func listAll[T any](ctx context.Context, s *session, c call, pager func(s *services, marker string) pagination.Pager,
	extract func(pagination.Page) ([]T, error), idOf func(T) string,
) (map[string]T, *cloud.Error) {
	all := map[string]T{}
	for marker := ""; ; {
		var rows []T
		var next string
		failure := s.sendRequest(ctx, c, func(ctx context.Context, s *services) error {
			return pager(s, marker).EachPage(ctx, func(_ context.Context, page pagination.Page) (more bool, err error) {
				rows, err = extract(page)
				if err == nil {
					next, err = page.NextPageURL()
				}
				return false, err
			})
		})
		if failure != nil {
			// A 400 or 404 here means that the marker's object was just deleted. The caller's request is not at fault.
			if failure.Kind == cloud.Invalid && marker != "" {
				failure.Kind = cloud.Unclear
			}
			return nil, failure
		}
		known := len(all)
		for _, row := range rows {
			marker = idOf(row)
			all[marker] = row
		}
		if next == "" {
			return all, nil
		}
		if len(all) == known {
			return nil, &cloud.Error{Kind: cloud.Unclear, Op: c.op, Message: "the next page repeats the last one"}
		}
	}
}
