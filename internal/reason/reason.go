// Package reason is the catalogue of why Moorage acts or waits. One Reason feeds the log, the event and moorage
// explain.
package reason

import "fmt"

// Code is a kind of reason. Its name is the reason of the event, which people filter on, so it is permanent.
type Code struct {
	Name string
	// Trouble is set where somebody may have to step in. The event is then a Warning.
	Trouble bool
}

// Reason is a code, and a message that names the object, the cause and the way out.
type Reason struct {
	Code
	Message string
}

// Withf gives the code a message.
func (c Code) Withf(format string, args ...any) Reason {
	return Reason{Code: c, Message: fmt.Sprintf(format, args...)}
}

func routine(name string) Code { return Code{Name: name} }
func trouble(name string) Code { return Code{Name: name, Trouble: true} }

// Reasons that any controller gives.
var (
	// Settled means that there is nothing to do.
	Settled = routine("Settled")
	// Confirming means that the cache is not proof enough for the next step.
	Confirming = routine("Confirming")
	// Retrying means that a read, a write or a call has failed, and is tried again.
	Retrying = trouble("Retrying")
	// WriteRefused means that the API server refused a write, for a cause other than a conflict.
	WriteRefused = trouble("WriteRefused")
	// Paused means that a step which cannot be undone waits for moorage resume.
	Paused = trouble("Paused")
	// PauseForgotten means that a pause with no end has lasted for over an hour.
	PauseForgotten = trouble("PauseForgotten")
	// SidecarLeaseElsewhere means that a sidecar's Lease in another namespace holds a duty back, and no sidecar does the
	// work.
	SidecarLeaseElsewhere = trouble("SidecarLeaseElsewhere")
	// EtcdRestored means that etcd was restored from a backup, so Moorage erases nothing until moorage resume.
	EtcdRestored = trouble("EtcdRestored")
)
