package cloud

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Kind classifies a cloud's errors by what the caller should do next.
type Kind string

// The kinds of error. After any kind but Unclear, the call is known to have changed nothing.
const (
	// Unclear is a timeout, a 5xx or a lost reply. The call may have taken effect, so read the object to find out.
	Unclear Kind = "Unclear"
	// Throttled means that the call hit a rate limit. Retry the same call later.
	Throttled Kind = "Throttled"
	// DiskNotFound means that the disk is gone, or is too new to be seen.
	DiskNotFound Kind = "DiskNotFound"
	// InstanceNotFound means that the machine is gone, or is too new to be seen.
	InstanceNotFound Kind = "InstanceNotFound"
	// NothingFound means that the credentials find none of this cluster's machines or disks. They may be for another
	// account.
	NothingFound Kind = "NothingFound"
	// InUse means that the disk is attached, attaching or detaching on some machine, possibly the requested one.
	InUse Kind = "InUse"
	// NotAttached means that the disk is not attached to the requested machine.
	NotAttached Kind = "NotAttached"
	// Busy means that the disk or the machine is in a state that does not allow the call yet.
	Busy Kind = "Busy"
	// InstanceFull means that the machine has no free slot.
	InstanceFull Kind = "InstanceFull"
	// WrongZone means that the machine cannot reach the disk's zone.
	WrongZone Kind = "WrongZone"
	// ZoneUnavailable means that this zone cannot supply the disk, though another might.
	ZoneUnavailable Kind = "ZoneUnavailable"
	// TokenSpent means that the idempotency token belongs to a disk that has other parameters or was deleted.
	TokenSpent Kind = "TokenSpent"
	// Quota means that a limit of the account was reached.
	Quota Kind = "Quota"
	// Invalid means that the call will keep failing until the request changes.
	Invalid Kind = "Invalid"
	// Denied means that the credentials lack a permission. It does not show whether the object exists.
	Denied Kind = "Denied"
)

// Error is a failed cloud call.
type Error struct {
	Kind Kind
	// Op, Code and Message are in the cloud's own words.
	Op, Code, Message string
	// RequestID identifies the call to the cloud's support team.
	RequestID string
}

func (e *Error) Error() string {
	text := e.Op + ": " + e.Message
	if e.Code != "" {
		text = fmt.Sprintf("%s: %s: %s", e.Op, e.Code, e.Message)
	}
	if e.RequestID != "" {
		text += " (request " + e.RequestID + ")"
	}
	return text
}

// KindOf returns the kind of err. It returns "" for nil, and Unclear if err does not wrap an *Error.
func KindOf(err error) Kind {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Unclear
}

// Persistent reports whether errors of this kind are likely to continue until somebody fixes the cause.
func (k Kind) Persistent() bool {
	return slices.Contains([]Kind{InstanceFull, WrongZone, ZoneUnavailable, TokenSpent, Quota, Invalid, Denied}, k)
}

// SummarizeError describes err without the details that differ between calls, such as the request ID. Otherwise every
// failed call would raise a new event.
func SummarizeError(err error) string {
	if e, fromCloud := errors.AsType[*Error](err); fromCloud {
		return e.Op + ": " + cmp.Or(e.Code, string(e.Kind))
	}
	return "no answer"
}
