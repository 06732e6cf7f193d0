package operation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"moorage.dev/moorage/internal/records/moving"
)

// collectRefusals returns what stops the whole operation. With --all, a refused workload is only left out.
func (p *planner) collectRefusals() error {
	refusals, flags, hard := slices.Clone(p.refusals), []string{}, len(p.refusals) > 0
	var passed []*workload
	for _, w := range p.workloads {
		for _, why := range w.missing {
			refusals = append(refusals, errors.New(why))
		}
		refusals, flags = append(refusals, w.refusals...), append(flags, w.flags...)
		hard = hard || len(w.refusals) > 0
		if len(w.refusals)+len(w.missing) == 0 {
			passed = append(passed, w)
		}
	}
	if len(refusals) == 0 {
		return nil
	}
	refusal := Summarize(refusals)
	switch {
	case !hard:
		refusal = fmt.Errorf("%w\nTo go ahead, run: %s", refusal, p.command(p.Request, flags...))
	case p.Kind == moving.Move && p.Goal.FromZone != "" && len(passed) > 0:
		refusal = fmt.Errorf("%w\nTo move the other claims, run: %s", refusal, p.commandFor(passed))
	}
	if !p.All || p.Kind != moving.Undelete || len(passed) == 0 {
		if p.DryRun && !hard && p.err == nil {
			p.showPlan()
		}
		if p.err == nil && (hard || !p.DryRun) {
			p.showChangeInPlace()
		}
		return refusal
	}
	// The others may take long, and these windows are still running.
	p.say("Some claims are not restored, and their undelete windows go on (see moorage undelete -n %s):\n%v",
		p.Namespace, refusal)
	p.workloads, p.leftOut = passed, []error{refusal}
	return nil
}

// commandFor returns the commands that run the request for these workloads only.
func (p *planner) commandFor(workloads []*workload) string {
	claims := map[string][]string{}
	for _, w := range workloads {
		for _, e := range w.entries() {
			from := e.Record.From.Claim
			claims[from.Namespace] = append(claims[from.Namespace], from.Name)
		}
	}
	var commands []string
	for _, namespace := range slices.Sorted(maps.Keys(claims)) {
		part := p.Request
		part.Selection = Selection{Namespace: namespace, Claims: claims[namespace]}
		commands = append(commands, p.command(part))
	}
	return strings.Join(commands, " && ")
}

// Summarize lists the first few distinct errors.
func Summarize(all []error) error {
	const most = 10
	seen := map[string]bool{}
	all = slices.DeleteFunc(slices.Clone(all), func(err error) bool {
		again := seen[err.Error()]
		seen[err.Error()] = true
		return again
	})
	if len(all) > most {
		all = append(all[:most], fmt.Errorf("and %d more", len(all)-most))
	}
	return errors.Join(all...)
}
