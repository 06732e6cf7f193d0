package cinder

import (
	"cmp"
	"maps"
	"sync"

	"moorage.dev/moorage/internal/cloud"
)

// holders maps each server to the last known state of its attachment to one volume.
type holders map[string]cloud.AttachmentState

// tick is a logical clock that orders the changes to pendingPairs.
type tick uint64

// pendingPairs remembers which servers to ask about each volume, because Nova cannot list attachments by volume.
// It is only a cache. After a restart, Cinder's status still shows that an attach or detach is in progress, and Nova
// refuses an attach that comes too early.
type pendingPairs struct {
	mu      sync.Mutex
	clock   tick
	volumes map[string]map[string]pendingPair
}

type pendingPair struct {
	state cloud.AttachmentState
	noted tick
}

func (p *pendingPairs) nextTick() tick {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clock++
	return p.clock
}

func (p *pendingPairs) holdersOf(volume string) holders {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := holders{}
	for server, pair := range p.volumes[volume] {
		known[server] = pair.state
	}
	return known
}

// recordRequest records that an attach or a detach was just requested.
func (p *pendingPairs) recordRequest(volume, server string, state cloud.AttachmentState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clock++
	p.pairsOf(volume)[server] = pendingPair{state, p.clock}
}

// recordRequestIfNew is like recordRequest, but keeps the state of a pair that is already known.
func (p *pendingPairs) recordRequestIfNew(volume, server string, state cloud.AttachmentState) {
	p.recordRequest(volume, server, cmp.Or(p.holdersOf(volume)[server], state))
}

// recordReading replaces a volume's pairs with those in a reading. It keeps any pair that was recorded after the
// reading began, because that pair is newer.
func (p *pendingPairs) recordReading(volume string, seen []cloud.Attachment, began tick) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pairs := p.pairsOf(volume)
	maps.DeleteFunc(pairs, func(_ string, pair pendingPair) bool { return pair.noted < began })
	for _, a := range seen {
		if _, newer := pairs[string(a.Instance)]; !newer {
			pairs[string(a.Instance)] = pendingPair{a.State, began}
		}
	}
	if len(pairs) == 0 {
		delete(p.volumes, volume)
	}
}

func (p *pendingPairs) pairsOf(volume string) map[string]pendingPair {
	if p.volumes == nil {
		p.volumes = map[string]map[string]pendingPair{}
	}
	if p.volumes[volume] == nil {
		p.volumes[volume] = map[string]pendingPair{}
	}
	return p.volumes[volume]
}
