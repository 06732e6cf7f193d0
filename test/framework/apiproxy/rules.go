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

// Rule injects a fault into the requests that match it, until Lift is called.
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

// Lift removes the rule, and releases the requests and watches that the rule is holding.
func (r *Rule) Lift() { r.lift() }

// ForceConflicts changes an annotation on the object just before each update, patch or delete of the object. The API
// server itself then refuses a write that has a resourceVersion precondition. Retries of that write are forwarded
// unchanged, until one of them gets an answer other than a conflict.
func (p *Proxy) ForceConflicts(match Match) *Rule { return p.add(match, conflict, 0) }

// Fail answers matching requests with the given HTTP status, and does not forward them.
func (p *Proxy) Fail(match Match, status int) *Rule { return p.add(match, fail, status) }

// Hold delays matching requests. They are forwarded when the rule is lifted, unless the client has canceled them.
func (p *Proxy) Hold(match Match) *Rule { return p.add(match, hold, 0) }

// DropReply forwards requests, and then breaks the stream instead of answering.
func (p *Proxy) DropReply(match Match) *Rule { return p.add(match, dropReply, 0) }

// FreezeWatch delays every watch event of a resource, so the client's caches become stale. No event is lost.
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

// hitRule returns the first rule that has the given effect and applies to the request, or nil. It counts the hit.
func (p *Proxy) hitRule(effect effect, r Request) *Rule {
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

// awaitLift waits for as long as a rule with the given effect applies to the request.
func (p *Proxy) awaitLift(ctx context.Context, effect effect, r Request) error {
	for rule := p.hitRule(effect, r); rule != nil; rule = p.hitRule(effect, r) {
		select {
		case <-rule.lifted:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// gatedBody calls gate after each read, so that data which arrives during a freeze does not reach the client early.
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
