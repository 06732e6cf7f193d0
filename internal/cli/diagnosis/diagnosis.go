// Package diagnosis is what moorage explain and moorage status find, and how they print it. The JSON names are permanent.
package diagnosis

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/drift"
)

// Kind is a kind of link, by the name that kubectl takes.
type Kind string

// The links of a chain, in its order.
const (
	Pod        Kind = "pod"
	Claim      Kind = "pvc"
	Volume     Kind = "pv"
	Attachment Kind = "volumeattachment"
	Node       Kind = "node"
)

// Object names a link. An attachment that does not exist yet has the name that it will get.
type Object struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (o Object) String() string { return string(o.Kind) + "/" + o.Name }

// Namespaced reports whether objects of this kind lie in a namespace.
func (k Kind) Namespaced() bool { return k == Pod || k == Claim }

var spellings = map[Kind][]string{
	Pod:    {"po", "pod", "pods"},
	Claim:  {"pvc", "pvcs", "persistentvolumeclaim", "persistentvolumeclaims"},
	Volume: {"pv", "pvs", "persistentvolume", "persistentvolumes"},
	Node:   {"no", "node", "nodes"},
}

// ParseObject reads KIND/NAME or KIND NAME, under any of kubectl's spellings.
func ParseObject(args ...string) (Object, error) {
	text := strings.Join(args, "/")
	word, name, _ := strings.Cut(strings.ToLower(text), "/")
	word, name = strings.TrimSpace(word), strings.TrimSpace(name)
	for kind, words := range spellings {
		if !slices.Contains(words, word) {
			continue
		}
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return Object{}, fmt.Errorf("%q is not the name of a %s: write %[2]s/NAME, and give a namespace with -n", name, kind)
		}
		return Object{Kind: kind, Name: name}, nil
	}
	return Object{}, fmt.Errorf("cannot explain %q: write pod/NAME, pvc/NAME, pv/NAME or node/NAME", text)
}

// State is how a link fares.
type State string

// The states, from best to worst.
const (
	Fine State = "fine"
	// Idle means that nothing happens, and rightly so.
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
	Reason     string    `json:"reason,omitempty"`
	Cause      string    `json:"cause,omitempty"`
	Since      time.Time `json:"since,omitzero"`
	CloudError string    `json:"cloudError,omitempty"`
	// Next is a command that loses no data.
	Next string `json:"next,omitempty"`
}

// Link is one object of a chain, and those that it rests on.
type Link struct {
	Finding
	Summary string `json:"summary"`
	Links   []Link `json:"links,omitempty"`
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

// Report is the answer of moorage explain.
type Report struct {
	Subject Object    `json:"subject"`
	At      time.Time `json:"at"`
	Verdict Finding   `json:"verdict"`
	Chain   Link      `json:"chain"`
	// Notes are what limits the report, such as something that could not be read.
	Notes []string `json:"notes,omitempty"`
}

// Status is the answer of moorage status.
type Status struct {
	At time.Time `json:"at"`
	// Mode is empty if Moorage is not installed.
	Mode   config.Mode  `json:"mode,omitempty"`
	Cloud  config.Cloud `json:"cloud,omitempty"`
	Leader string       `json:"leader,omitempty"`
	Duties []Holder     `json:"duties"`
	// Namespace is the one that Stuck is confined to, if any.
	Namespace string `json:"namespace,omitempty"`
	// Stuck has the oldest first.
	Stuck []Problem     `json:"stuck"`
	Drift *drift.Report `json:"drift,omitempty"`
	Notes []string      `json:"notes,omitempty"`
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
