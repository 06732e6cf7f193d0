package cinder

import (
	"cmp"
	"maps"
	"sync"

	"moorage.dev/moorage/internal/cloud"
)

// holders maps servers to the state in which they were last known to hold a volume.
type holders map[string]cloud.AttachmentState

// tick orders the changes to pendingPairs.
type tick uint64

// pendingPairs remembers which servers to ask about a volume, since Nova cannot be asked by volume. It is
// only a cache. After a restart Cinder's status still shows a transit, and Nova refuses an attach that comes early.
type pendingPairs struct {
	mu      sync.Mutex
	clock   tick
	volumes map[string]map[string]pendingPair
}

type pendingPair struct {
	state cloud.AttachmentState
	noted tick
}

func (p *pendingPairs) now() tick {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clock++
	return p.clock
}

func (p *pendingPairs) of(volume string) holders {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := holders{}
	for server, pair := range p.volumes[volume] {
		known[server] = pair.state
	}
	return known
}

// note records that an attach or a detach was just asked for.
func (p *pendingPairs) note(volume, server string, state cloud.AttachmentState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clock++
	p.pairsOf(volume)[server] = pendingPair{state, p.clock}
}

// noteIfNew is note, but keeps the state of a pair that is already known.
func (p *pendingPairs) noteIfNew(volume, server string, state cloud.AttachmentState) {
	p.note(volume, server, cmp.Or(p.of(volume)[server], state))
}

// update records a reading. What was learnt after the reading began is newer, and stays.
func (p *pendingPairs) update(volume string, seen []cloud.Attachment, began tick) {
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
