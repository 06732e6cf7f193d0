package provision

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/records/intent"
)

// blockedClaims holds the claims that a change to a class, a node or another claim may unblock. Claims that only wait
// for the cloud are left out, so that a backlog at the cloud's rate limit is not decided again at each such change.
type blockedClaims struct {
	mu    sync.Mutex
	byUID map[types.UID]intent.Claim
	// awaited has the sibling whose disk a claim waits for. bySibling is its inverse.
	awaited   map[intent.Claim]types.NamespacedName
	bySibling map[types.NamespacedName]sets.Set[intent.Claim]
}

func newBlockedClaims() *blockedClaims {
	return &blockedClaims{
		byUID: map[types.UID]intent.Claim{}, awaited: map[intent.Claim]types.NamespacedName{},
		bySibling: map[types.NamespacedName]sets.Set[intent.Claim]{},
	}
}

func (b *blockedClaims) add(key intent.Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if key.Name != "" { // The key of a damaged intent has only a UID, and must not replace the key of its claim.
		b.byUID[key.UID] = key
	}
}

func (b *blockedClaims) remove(key intent.Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byUID[key.UID] == key {
		delete(b.byUID, key.UID)
	}
}

// setAwaited records the sibling that a claim waits for, or that it waits for none if sibling is "". It reports whether
// the claim has just begun to wait for that sibling.
func (b *blockedClaims) setAwaited(key intent.Claim, sibling string) (began bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	name, before := types.NamespacedName{Namespace: key.Namespace, Name: sibling}, b.awaited[key]
	delete(b.awaited, key)
	b.bySibling[before].Delete(key)
	if len(b.bySibling[before]) == 0 {
		delete(b.bySibling, before)
	}
	if sibling == "" {
		return false
	}
	if b.bySibling[name] == nil {
		b.bySibling[name] = sets.New[intent.Claim]()
	}
	b.bySibling[name].Insert(key)
	b.awaited[key] = name
	return name != before
}

func (b *blockedClaims) all() []intent.Claim {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.byUID))
}

func (b *blockedClaims) withUID(uid types.UID) (intent.Claim, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	key, blocked := b.byUID[uid]
	return key, blocked
}

func (b *blockedClaims) awaiting(sibling types.NamespacedName) []intent.Claim {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bySibling[sibling].UnsortedList()
}
