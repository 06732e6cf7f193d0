// Package fair has the queue in which tenants take turns.
package fair

import "slices"

// Queue serves tenants round-robin, so that a tenant with 5,000 items delays the next tenant by only one item. The zero
// value is an empty queue. It is not safe for concurrent use.
type Queue[T comparable] struct {
	// turns lists each tenant that has queued items once, in the order in which they are served.
	turns []string
	items map[string][]T
	count int
}

// Len returns the number of items of all tenants.
func (q *Queue[T]) Len() int { return q.count }

// Push adds an item behind the tenant's other items.
func (q *Queue[T]) Push(tenant string, item T) {
	if q.items == nil {
		q.items = map[string][]T{}
	}
	if len(q.items[tenant]) == 0 {
		q.turns = append(q.turns, tenant)
	}
	q.items[tenant] = append(q.items[tenant], item)
	q.count++
}

// Pop removes the oldest item of the tenant whose turn it is. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	tenant := q.turns[0]
	items := q.items[tenant]
	q.turns = q.turns[1:]
	if len(items) == 1 {
		delete(q.items, tenant)
	} else {
		q.items[tenant], q.turns = items[1:], append(q.turns, tenant)
	}
	q.count--
	return items[0]
}

// Remove removes an item, if it is still queued.
func (q *Queue[T]) Remove(tenant string, item T) {
	i := slices.Index(q.items[tenant], item)
	if i < 0 {
		return
	}
	q.items[tenant] = slices.Delete(q.items[tenant], i, i+1)
	q.count--
	if len(q.items[tenant]) == 0 {
		delete(q.items, tenant)
		q.turns = slices.DeleteFunc(q.turns, func(other string) bool { return other == tenant })
	}
}

// Ahead returns how many of the queued items could be served before a new item of the tenant.
func (q *Queue[T]) Ahead(tenant string) (count int) {
	rounds := len(q.items[tenant]) + 1
	for _, items := range q.items {
		count += min(len(items), rounds)
	}
	return count
}
