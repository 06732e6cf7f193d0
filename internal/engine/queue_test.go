package engine

import (
	"context"
	"slices"
	"testing"
)

func TestTenantsTakeTurns(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var order []string
	want := []string{"a1", "b1", "c1", "a2", "b2", "a3", "a4"}
	q := newQueue(nil, "", 1, func(key string) string { return key[:1] }, func(_ context.Context, key string, _ func()) {
		order = append(order, key)
		if len(order) == len(want) {
			stop()
		}
	})
	for _, key := range slices.Sorted(slices.Values(want)) {
		q.Add(key)
	}
	q.Run(ctx)
	if !slices.Equal(order, want) {
		t.Errorf("the keys were worked on in the order %v, want %v", order, want)
	}
}
