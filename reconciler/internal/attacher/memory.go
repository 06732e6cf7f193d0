package attacher

import (
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/volume"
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
	// silent has, by route, until when a detach that met with silence may yet arrive. It outlives the attachment.
	silent *cache.Expiring
}

type route struct {
	disk     volume.Disk
	instance string
}

func routeOf(k key, instance cloud.InstanceID) route {
	return route{k.disk, strings.ToLower(string(instance))}
}

func newMemory() *memory {
	return &memory{progress: map[types.UID]progress{}, lanes: map[cloud.InstanceID][]func(){}, silent: cache.NewExpiring()}
}

// update changes an attachment's progress, and returns it.
func (m *memory) update(uid types.UID, change func(progress) progress) progress {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := change(m.progress[uid])
	if p.goal.operation == opNone && !p.leftUnused && !p.calling && p.mayLand.IsZero() {
		delete(m.progress, uid)
	} else {
		m.progress[uid] = p
	}
	return p
}

func (m *memory) forget(uid types.UID) {
	m.update(uid, func(progress) progress { return progress{} })
}

// noteSilence keeps the moment for long enough after it has passed that a waiting attach takes a new reading.
func (m *memory) noteSilence(r route, now time.Time) {
	m.silent.Set(r, now.Add(landsWithin), 2*landsWithin)
}

func (m *memory) detachMayLand(r route) time.Time {
	value, _ := m.silent.Get(r)
	until, _ := value.(time.Time)
	return until
}

func (m *memory) nextTurn(now time.Time) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastTurn = reconcile.Latest(m.lastTurn, now.Add(firstRetry)).Add(throttledEvery)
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
