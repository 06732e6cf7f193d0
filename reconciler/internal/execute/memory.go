package execute

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/guard"
)

// throttledEvery spaces the retries of throttled calls. It is twice as fast as EC2 refills its bucket, so the bucket is
// never idle, and a crowd gets its turns in order without asking again and again.
const throttledEvery = 100 * time.Millisecond

// memory is the progress of the attachments that are not settled.
type memory struct {
	mu       sync.Mutex
	progress map[types.UID]progress
	// lastTurn is the latest moment given to a throttled call.
	lastTurn time.Time
	// lanes has, for each machine with a call under way, what to do when that returns.
	lanes map[cloud.InstanceID][]func()
}

func newMemory() *memory {
	return &memory{progress: map[types.UID]progress{}, lanes: map[cloud.InstanceID][]func(){}}
}

// update changes an attachment's progress, and returns it.
func (m *memory) update(uid types.UID, change func(progress) progress) progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := change(m.progress[uid])
	if p.goal.aim == aimNone && !p.leftUnused && !p.calling && p.mayLand.IsZero() {
		delete(m.progress, uid)
	} else {
		m.progress[uid] = p
	}
	return p
}

func (m *memory) forget(uid types.UID) {
	m.update(uid, func(progress) progress { return progress{} })
}

func (m *memory) nextTurn(now time.Time) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastTurn = guard.Latest(m.lastTurn, now.Add(firstRetry)).Add(throttledEvery)
	return m.lastTurn
}

// enter takes a machine's lane, or else arranges for retry to be called when it is free.
func (m *memory) enter(instance cloud.InstanceID, retry func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting, taken := m.lanes[instance]
	if taken {
		waiting = append(waiting, retry)
	}
	m.lanes[instance] = waiting
	return !taken
}

func (m *memory) leave(instance cloud.InstanceID) {
	m.mu.Lock()
	waiting := m.lanes[instance]
	delete(m.lanes, instance)
	m.mu.Unlock()
	for _, retry := range waiting {
		retry()
	}
}
