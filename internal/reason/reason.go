// Package reason is the catalogue of reasons why Moorage acts or waits. The same Reason appears in the log, in the
// event and in moorage explain.
package reason

import (
	"fmt"
	"strings"
)

// Code is a kind of reason. Its name is the event's reason field. People filter on that field, so a name must never
// change.
type Code struct {
	Name string
	// Trouble is set if somebody may have to intervene. The event is then a Warning.
	Trouble bool
}

// Reason is a code with a message. The message names the object, the cause and the fix.
type Reason struct {
	Code
	Message string
	// Fix is the end of Message, if that says what a person should do. moorage explain prints it apart from the cause.
	Fix string
}

// Withf returns a Reason with this code and a formatted message.
func (c Code) Withf(format string, args ...any) Reason {
	return Reason{Code: c, Message: fmt.Sprintf(format, args...)}
}

// WithFix adds an instruction to the message. A Reason takes one. An empty instruction adds nothing.
func (r Reason) WithFix(format string, args ...any) Reason {
	r.Fix = fmt.Sprintf(format, args...)
	if r.Fix != "" {
		r.Message += ". " + r.Fix
	}
	return r
}

// Cause returns the message without its Fix.
func (r Reason) Cause() string { return strings.TrimSuffix(r.Message, ". "+r.Fix) }

func routine(name string) Code { return Code{Name: name} }
func trouble(name string) Code { return Code{Name: name, Trouble: true} }

// Reasons that any controller gives.
var (
	// Settled means that there is nothing to do.
	Settled = routine("Settled")
	// Confirming means that cached data is not enough for the next step, so Moorage is confirming it first.
	Confirming = routine("Confirming")
	// Retrying means that a read, a write or a call has failed, and is tried again.
	Retrying = trouble("Retrying")
	// WriteRefused means that the API server refused a write, for a cause other than a conflict.
	WriteRefused = trouble("WriteRefused")
	// Paused means that a step which cannot be undone is waiting for moorage resume.
	Paused = trouble("Paused")
	// PauseForgotten means that a pause with no end has lasted for over an hour.
	PauseForgotten = trouble("PauseForgotten")
	// SidecarLeaseElsewhere means that a sidecar's Lease in another namespace blocks one of Moorage's duties, and no
	// sidecar is doing the work.
	SidecarLeaseElsewhere = trouble("SidecarLeaseElsewhere")
	// EtcdRestored means that etcd was restored from a backup, so Moorage erases nothing until moorage resume.
	EtcdRestored = trouble("EtcdRestored")
)
