package diagnosis

import (
	"strings"

	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
)

// GrowthState is what the duty grow does about a claim.
type GrowthState string

// The states of growth.
const (
	// NoLimit means that no annotation asks for growth, or that one turns it off.
	NoLimit GrowthState = "noLimit"
	// Watching means that the claim grows when it needs room.
	Watching GrowthState = "watching"
	Growing  GrowthState = "growing"
	AtLimit  GrowthState = "limitReached"
	Blocked  GrowthState = "blocked"
	Paused   GrowthState = "paused"
	// DutyOff means that a limit is set, but that nobody does the duty.
	DutyOff       GrowthState = "dutyOff"
	Misconfigured GrowthState = "misconfigured"
	// GrowthUnknown means that Moorage's settings, or the claim's class or usage, are not known.
	GrowthUnknown GrowthState = Unknown
)

// Growth is the duty's view of one claim.
type Growth struct {
	State GrowthState `json:"state"`
	// Limit is in bytes, and Percent is the usage at which the claim grows.
	Limit   int64 `json:"limit,omitempty"`
	Percent int   `json:"percent,omitempty"`
	// LimitSetOn and PercentSetOn are the claim or its class. PercentSetOn is zero for the default.
	LimitSetOn   Object `json:"limitSetOn,omitzero"`
	PercentSetOn Object `json:"percentSetOn,omitzero"`
	// Message may quote an event or an annotation, which a tenant can write.
	Message string `json:"message"`
}

// writeGrowth prints all of it for the subject. For other links, it prints the first few that need attention.
func (r Report) writeGrowth(out *strings.Builder, style terminal.Style) {
	printed := map[string]bool{}
	for link := range r.Chain.All() {
		g := link.Growth
		if g == nil || printed[g.Message] {
			continue
		}
		needsAttention := g.State != NoLimit && g.State != Watching && g.State != GrowthUnknown ||
			link.Usage != nil && link.Usage.Level != usage.Roomy
		if link.Object == r.Subject || style.Wide || needsAttention && len(printed) < mostNames {
			printed[g.Message] = true
			out.WriteString("\n" + style.Wrap("Growth: ", g.Message))
		}
	}
}
