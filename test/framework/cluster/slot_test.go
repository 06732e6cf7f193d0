package cluster_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/tools"
)

func TestATestHoldsOneSlotUntilItEnds(t *testing.T) {
	t.Setenv("MOORAGE_TOOLS", t.TempDir())
	t.Setenv("MOORAGE_CONTROL_PLANES", "2")
	hasRoom := func() bool {
		// The first attempt is made even after this deadline.
		ctx, cancel := context.WithDeadline(t.Context(), time.Time{})
		defer cancel()
		unlock, err := tools.LockOneOf(ctx, "control-plane", 2)
		if errors.Is(err, context.DeadlineExceeded) {
			return false
		}
		if err != nil {
			t.Fatal(err)
		}
		unlock()
		return true
	}

	cluster.WaitForSlot(t)
	cluster.WaitForSlot(t)
	if !hasRoom() {
		t.Fatal("one test holds both slots")
	}
	t.Run("second", func(t *testing.T) {
		cluster.WaitForSlot(t)
		if hasRoom() {
			t.Error("two tests hold the two slots, and a third is let in")
		}
	})
	if !hasRoom() {
		t.Error("a test that has ended still holds its slot")
	}
}
