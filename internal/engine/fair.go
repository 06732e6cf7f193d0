package engine

// fairOrder gives the tenants their turns one after another, so that one with 5,000 keys delays the next by one key.
// Its work queue holds a lock around each call.
type fairOrder[K comparable] struct {
	tenantOf func(K) string
	// turns has each tenant that has a key, once.
	turns []string
	keys  map[string][]K
	count int
}

func (f *fairOrder[K]) Touch(K)  {}
func (f *fairOrder[K]) Len() int { return f.count }

func (f *fairOrder[K]) Push(key K) {
	tenant := f.tenantOf(key)
	if len(f.keys[tenant]) == 0 {
		f.turns = append(f.turns, tenant)
	}
	f.keys[tenant] = append(f.keys[tenant], key)
	f.count++
}

func (f *fairOrder[K]) Pop() K {
	tenant := f.turns[0]
	keys := f.keys[tenant]
	f.turns = f.turns[1:]
	if len(keys) == 1 {
		delete(f.keys, tenant)
	} else {
		f.keys[tenant], f.turns = keys[1:], append(f.turns, tenant)
	}
	f.count--
	return keys[0]
}
