package safeguard

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/pause"
)

// flushTimeout limits how long a command that has done its work waits for the history.
const flushTimeout = 10 * time.Second

// CommandGate is the engine.Gate of a CLI command. It holds destructive steps during a pause, and collects those that
// are taken until Flush stores them.
type CommandGate struct {
	api          *cache.API
	own, command string

	mu    sync.Mutex
	taken []history.Entry
}

var _ engine.Gate = (*CommandGate)(nil)

// ForCommand returns the gate for a command such as "purge". own is Moorage's namespace, and api must hold the
// ConfigMaps of that namespace.
func ForCommand(api *cache.API, own, command string) *CommandGate {
	return &CommandGate{api: api, own: own, command: "moorage " + strings.TrimPrefix(command, "moorage ")}
}

// Admit implements engine.Gate. It always reads the pause live, because no watch tells a command that a pause has
// ended.
func (g *CommandGate) Admit(_ context.Context, proposal engine.Proposal) (engine.Step, error) {
	stored, confirmed := g.api.ConfigMaps.Confirmed(proposal.Live, g.own, pause.ConfigMapName)
	if !confirmed {
		return readPause(g.own), nil
	}
	if wait, held := waitForPause(stored, proposal.Step); held {
		return wait, nil
	}
	return proposal.Step, nil
}

// Taken implements engine.Gate.
func (g *CommandGate) Taken(proposal engine.Proposal, unclear bool) {
	entry := entryFor(proposal)
	entry.Controller, entry.Unclear = g.command, unclear
	g.mu.Lock()
	defer g.mu.Unlock()
	g.taken = append(g.taken, entry)
}

// PassEnded implements engine.Gate.
func (*CommandGate) PassEnded(engine.Key, engine.Step) {}

// Flush adds the steps that were taken since the last successful Flush to the history. It does so even if ctx has been
// cancelled, because an interrupted command has still taken them. An error does not mean that a step failed, so print
// it as a warning.
func (g *CommandGate) Flush(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.taken) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	pending, user := &pendingEntries{}, g.lookUpUser(ctx)
	for _, entry := range g.taken {
		entry.User = user
		pending.add(entry)
	}
	if err := g.store(ctx, pending); err != nil {
		return fmt.Errorf("moorage history will not show what this command did, because ConfigMap %s/%s "+
			"could not be written: %w", g.own, history.ConfigMapName, err)
	}
	g.taken = nil
	return nil
}

// lookUpUser returns "" if the API server does not say who the caller is. The steps are still worth recording.
func (g *CommandGate) lookUpUser(ctx context.Context) string {
	review := &authenticationv1.SelfSubjectReview{}
	if err := g.api.Client.Create(ctx, review); err != nil {
		return ""
	}
	return engine.Truncate(review.Status.UserInfo.Username)
}

func (g *CommandGate) store(ctx context.Context, pending *pendingEntries) error {
	ref := cache.Ref{Kind: cache.ConfigMap, Namespace: g.own, Name: history.ConfigMapName}
	if err := g.api.Read(ctx, cache.Live{}, ref); err != nil {
		return err
	}
	for {
		last, err := engine.Once(ctx, g.api, pending.writerSpec(g.api.Cluster, g.own), history.ConfigMapName)
		switch {
		case last.Verb == engine.VerbDone: // Even after an error: the write lost its reply, and was read back.
			return nil
		case last.Verb == engine.VerbWait:
			return errors.New(last.Why.Message)
		case !apierrors.IsConflict(err):
			return err
		}
	}
}
