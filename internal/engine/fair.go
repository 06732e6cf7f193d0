package engine

// fairOrder serves tenants round-robin, so that a tenant with 5,000 keys delays the next tenant by only one key. It
// needs no lock, because the work queue holds one around each call.
type fairOrder[K comparable] struct {
	tenantOf func(K) string
	// turns lists each tenant that has queued keys once, in the order in which they are served.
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
