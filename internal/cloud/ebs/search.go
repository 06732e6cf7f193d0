package ebs

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ratelimit"
)

const (
	// After searchBurst searches in quick succession, one request is sent every searchInterval.
	searchInterval = 100 * time.Millisecond
	searchBurst    = 2
)

// wildcardEscaper escapes the characters that an EC2 filter treats as wildcards.
var wildcardEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

// searches joins the searches by name that arrive at about the same time into one request.
type searches struct {
	requests *rate.Limiter

	mu sync.Mutex
	// open is the search that has not been sent yet. A caller never joins a search that was already sent, because the
	// answer must show every disk that existed when the caller asked.
	open *search
}

type search struct {
	patterns []string
	// done is closed once disks and err are set.
	done  chan struct{}
	disks []cloud.Disk
	err   error
}

// join adds a name to the open search. If join had to start a new search, the caller must send it.
func (s *searches) join(name string) (joined *search, started bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil || len(s.open.patterns) == maxFilterValues {
		s.open, started = &search{done: make(chan struct{})}, true
	}
	s.open.patterns = append(s.open.patterns, wildcardEscaper.Replace(name))
	return s.open, started
}

// close waits until a search may be sent, and then keeps further callers from joining it.
func (s *searches) close(ctx context.Context, due *search) {
	_ = s.requests.Wait(ctx) // If ctx has ended, the request reports that.
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == due {
		s.open = nil
	}
}

// FindDisks implements cloud.Provider.
func (p *Provider) FindDisks(ctx context.Context, name string) ([]cloud.Disk, error) {
	joined, started := p.searches.join(name)
	if started {
		p.searches.close(ctx, joined)
		joined.disks, joined.err = p.describeVolumes(ratelimit.Shared(ctx), "tag:"+nameTag, joined.patterns)
		close(joined.done)
	} else {
		select {
		case <-joined.done:
		case <-ctx.Done():
			return nil, translateError("DescribeVolumes", ctx.Err())
		}
	}
	otherName := func(disk cloud.Disk) bool { return disk.Tags[nameTag] != name }
	return slices.DeleteFunc(slices.Clone(joined.disks), otherName), joined.err
}
