// Package check has the diagnoses. For each kind of object there is an ordered list of small named checks, and the
// first check that finds something gives the object's finding. A finding carries its own remedy. Checks ask the
// controllers' own decide functions for causes, and never follow a chain: the caller passes in what it found below the
// object.
//
// To add a diagnosis, write one function, put it in its kind's list, and add a case to the tests of package diagnose.
package check

import (
	"slices"
	"time"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// check is one diagnosis of a subject.
type check[S about] struct {
	name string
	// when says, from the objects at hand, whether the check applies. It comes before needs, so that a healthy object
	// causes no further read. nil means always.
	when func(S) bool
	// needs are read before find runs. If one of them is unknown, the check is skipped, so that find never takes
	// "unknown" for "none".
	needs needs
	// find returns nil if it finds nothing.
	find func(S) *finding
}

type needs []facts.Need

var (
	needsStorage = needs{facts.NeedStorage}
	needsEvents  = needs{facts.NeedEvents}
)

// about is any subject.
type about interface{ base() subject }

// subject is what all checks know about their object.
type subject struct {
	*Checker
	object diagnosis.Object
	// since is when the object began to wait.
	since time.Time
}

func (s subject) base() subject { return s }

// from returns the subject for a wait that began at another time.
func (s subject) from(since time.Time) subject {
	s.since = since
	return s
}

// on returns the subject for a finding about another object.
func (s subject) on(object diagnosis.Object) subject {
	s.object = object
	return s
}

// list is the checks of one kind of subject, in the order of their precedence.
type list[S about] struct {
	kind   string
	checks []check[S]
}

func newList[S about](kind string, groups ...[]check[S]) list[S] {
	return list[S]{kind, slices.Concat(groups...)}
}

// run returns the first finding. If no check finds anything, the subject is fine.
func (l list[S]) run(s S) diagnosis.Finding {
	base := s.base()
	isUnknown := func(need facts.Need) bool { return !base.Has(need, base.object.Namespace) }
	for _, c := range l.checks {
		if c.when != nil && !c.when(s) || slices.ContainsFunc(c.needs, isUnknown) {
			continue
		}
		if found := c.find(s); found != nil {
			return found.finish(l.kind + ": " + c.name)
		}
	}
	return base.fine("").finish("")
}

func (l list[S]) names() (names []string) {
	for _, c := range l.checks {
		names = append(names, l.kind+": "+c.name)
	}
	return names
}

// Names lists all checks, so that a test can show that each has a case.
func Names() []string {
	return slices.Concat(workloadChecks.names(), podChecks.names(), claimChecks.names(), absentClaimChecks.names(),
		snapshotChecks.names(), volumeChecks.names(), attachmentChecks.names(), requestChecks.names(), nodeChecks.names(),
		namespaceChecks.names())
}
