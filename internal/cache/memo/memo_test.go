package memo_test

import (
	"runtime"
	"testing"
	"weak"

	"moorage.dev/moorage/internal/cache/memo"
)

func TestOnceForEachObjectAndNoLonger(t *testing.T) {
	type large [64]int
	copyOf := memo.Of(func(obj *large) *large { return new(*obj) })
	one, other := &large{1}, &large{2}
	first := weak.Make(copyOf(one))
	runtime.GC()
	if copyOf(one) != first.Value() || copyOf(other)[0] != 2 {
		t.Fatal("the value was not kept by its object")
	}
	for first.Value() != nil { // The object is dead from here on. A leak is a time-out.
		runtime.GC()
	}
	runtime.KeepAlive(copyOf)
}
