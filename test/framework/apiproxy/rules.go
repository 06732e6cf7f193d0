package apiproxy

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
)

type effect int

const (
	conflict effect = iota
	fail
	hold
	dropReply
	freeze
)

// Rule spoils the requests that match it, until it is lifted.
type Rule struct {
	match  Match
	effect effect
	status int
	hits   atomic.Int64
	lifted chan struct{}
	lift   func()
}

// Hits returns how many requests the rule has applied to.
func (r *Rule) Hits() int { return int(r.hits.Load()) }

// Reached reports whether the rule has applied to a request.
func (r *Rule) Reached() bool { return r.Hits() > 0 }

// Lift removes the rule, and lets whatever it holds go on.
func (r *Rule) Lift() { r.lift() }

// ForceConflicts changes the object, with an annotation, just before each update, patch or delete of it, so the API
// server itself refuses a guarded write. The attempts that follow are left alone until one is not a conflict.
func (p *Proxy) ForceConflicts(match Match) *Rule { return p.add(match, conflict, 0) }

// Fail answers with that HTTP status, and forwards nothing.
func (p *Proxy) Fail(match Match, status int) *Rule { return p.add(match, fail, status) }

// Hold keeps requests back. They are forwarded when the rule is lifted, unless their sender has given up.
func (p *Proxy) Hold(match Match) *Rule { return p.add(match, hold, 0) }

// DropReply forwards requests, and then breaks the stream instead of answering.
func (p *Proxy) DropReply(match Match) *Rule { return p.add(match, dropReply, 0) }

// FreezeWatch delays all that the watches of a resource send, so the caches behind them go stale. Nothing is lost.
func (p *Proxy) FreezeWatch(resource string) *Rule {
	return p.add(Match{Verb: Watch, Resource: resource}, freeze, 0)
}

func (p *Proxy) add(match Match, effect effect, status int) *Rule {
	rule := &Rule{match: match, effect: effect, status: status, lifted: make(chan struct{})}
	rule.lift = sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.rules = slices.DeleteFunc(p.rules, func(r *Rule) bool { return r == rule })
		close(rule.lifted)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, rule)
	return rule
}

// take returns the first rule with that effect on the request, if there is one, and counts the hit.
func (p *Proxy) take(effect effect, r Request) *Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, rule := range p.rules {
		if rule.effect == effect && (rule.match.Times == 0 || rule.Hits() < rule.match.Times) && rule.match.matches(r) {
			rule.hits.Add(1)
			return rule
		}
	}
	return nil
}

// await waits for as long as a rule with that effect applies to the request.
func (p *Proxy) await(ctx context.Context, effect effect, r Request) error {
	for rule := p.take(effect, r); rule != nil; rule = p.take(effect, r) {
		select {
		case <-rule.lifted:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// gatedBody waits after each read, so nothing that arrives during a freeze gets through.
type gatedBody struct {
	io.ReadCloser
	gate func() error
}

func (b gatedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if err := b.gate(); err != nil {
		return 0, err
	}
	return n, err
}
