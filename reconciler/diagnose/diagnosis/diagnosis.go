// Package diagnosis is what moorage explain and moorage status find, and how they print it. The JSON names are
// permanent.
package diagnosis

import (
	"iter"
	"slices"
	"time"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/pause"
)

// State is how a link fares.
type State string

// The states, from best to worst.
const (
	Fine State = "fine"
	// Idle means that nothing happens, and nothing should.
	Idle State = "idle"
	// Waiting means that something is under way that should end by itself.
	Waiting State = "waiting"
	// Stuck means that somebody has to step in.
	Stuck State = "stuck"
)

// Worse reports whether s needs more attention than other.
func (s State) Worse(other State) bool {
	order := []State{Fine, Idle, Waiting, Stuck}
	return slices.Index(order, s) > slices.Index(order, other)
}

// Finding is the state of one link, and why.
type Finding struct {
	Object Object `json:"object"`
	State  State  `json:"state"`
	// Reason is the name that Moorage's event for the same cause has.
	Reason string `json:"reason,omitempty"`
	// Check names the check that made the finding. Several checks can give the same Reason.
	Check string `json:"-"`
	// FullClaim is the claim whose lack of room the finding is about, if any.
	FullClaim Object `json:"-"`
	Cause     string `json:"cause,omitempty"`
	// Since is when the trouble began. It is zero if nothing records that.
	Since time.Time `json:"since,omitzero"`
	// CloudError quotes the cloud, a driver, the kubelet, the scheduler or a container.
	CloudError string `json:"cloudError,omitempty"`
	// Next is a command that fixes the cause and loses no data. Action is the instruction in words.
	Next   string `json:"next,omitempty"`
	Action string `json:"action,omitempty"`
	// LastResort is a command that could lose data, as Risk says.
	LastResort string `json:"lastResort,omitempty"`
	Risk       string `json:"risk,omitempty"`
}

// Link is one object of a chain, and those that it rests on.
type Link struct {
	Finding
	Summary string `json:"summary"`
	// Usage and Growth are on a claim, or on its PV if the chain starts there. UsageUnknown says that the claim has a
	// filesystem, for which there are no current figures.
	Usage        *Usage  `json:"usage,omitempty"`
	UsageUnknown bool    `json:"usageUnknown,omitempty"`
	Growth       *Growth `json:"growth,omitempty"`
	Links        []Link  `json:"links,omitempty"`
}

// Worst returns the finding that needs the most attention. Among equals it is the deepest, as the cause of the others.
func (l Link) Worst() Finding {
	worst := Finding{}
	for _, link := range l.Links {
		if found := link.Worst(); found.State.Worse(worst.State) {
			worst = found
		}
	}
	if l.State.Worse(worst.State) || l.State == worst.State && !l.State.Worse(Idle) {
		return l.Finding
	}
	return worst
}

// All returns the link, and all the links below it.
func (l Link) All() iter.Seq[Link] {
	return func(yield func(Link) bool) { l.visit(yield) }
}

func (l Link) visit(yield func(Link) bool) bool {
	return yield(l) && !slices.ContainsFunc(l.Links, func(below Link) bool { return !below.visit(yield) })
}

// Report is the answer of moorage explain.
type Report struct {
	Subject Object    `json:"subject"`
	At      time.Time `json:"at"`
	Verdict Finding   `json:"verdict"`
	Chain   Link      `json:"chain"`
	// Notes are what limits the report, such as something that could not be read.
	Notes []string `json:"notes,omitempty"`
}

// Reports is the answer of moorage explain for several names, or a selector.
type Reports struct {
	Items []Report `json:"items"`
}

// Status is the answer of moorage status.
type Status struct {
	At time.Time `json:"at"`
	// Mode is empty if Moorage is not installed, or SettingsUnread.
	Mode           config.Mode  `json:"mode,omitempty"`
	Cloud          config.Cloud `json:"cloud,omitempty"`
	Leader         string       `json:"leader,omitempty"`
	Duties         []Holder     `json:"duties"`
	SettingsUnread bool         `json:"settingsUnread,omitempty"`
	// Namespace is the one that Stuck is confined to, if any.
	Namespace string `json:"namespace,omitempty"`
	// Stuck has the oldest first.
	Stuck []Problem `json:"stuck"`
	// Causes has the same, with all that share a cause as one.
	Causes []Problem `json:"causes"`
	// Usage has the claims that are in use, the most urgent first. UsageUnknown counts those without current figures.
	Usage        []ClaimUsage  `json:"usage,omitempty"`
	UsageUnknown int           `json:"usageUnknown,omitempty"`
	Drift        *drift.Report `json:"drift,omitempty"`
	Pause        *pause.Pause  `json:"pause,omitempty"`
	Notes        []string      `json:"notes,omitempty"`
}

// Holder is who does a duty.
type Holder struct {
	Duty config.Duty `json:"duty"`
	// Moorage is set if the duty is being done, and by Moorage.
	Moorage bool   `json:"moorage"`
	Holder  string `json:"holder"`
}

// Problem is a broken link, and the objects that it holds up.
type Problem struct {
	Finding
	Affects []Object `json:"affects"`
}

// Objects returns the subject.
func (r Report) Objects() []Object { return []Object{r.Subject} }

// Objects returns the subject of each report.
func (r Reports) Objects() (subjects []Object) {
	for _, report := range r.Items {
		subjects = append(subjects, report.Subject)
	}
	return subjects
}

// Objects returns each object that is stuck.
func (s Status) Objects() (stuck []Object) {
	for _, problem := range s.Stuck {
		stuck = append(stuck, problem.Object)
	}
	return stuck
}
