package openstack

import (
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"
)

// The first Nova microversions that show a deleted server's action log, and that show an action's events to a user who
// is not an administrator.
const (
	minorDeletedActions = 21
	minorActionEvents   = 51
)

// The events that a compute service adds to an action.
const (
	eventStart     = "compute_start_instance"
	eventStop      = "compute_stop_instance"
	eventTerminate = "compute_terminate_instance"
)

// action is an entry in a server's action log. Nova's API adds the entry, and the compute service adds the event.
type action struct{ name, request, event string }

func (s *server) record(name string) *action {
	a := &action{name: name, request: "req-" + uuid.NewString()}
	s.actions, s.updated = append(s.actions, a), time.Now()
	return a
}

func (a *action) finish(event string) { a.event = event }

func (a *action) view() object { return object{"action": a.name, "request_id": a.request} }

func (c *Cloud) onActionLog(handle func(*request, *server) reply) func(*request) reply {
	return func(r *request) reply {
		if s := c.server(r.call.Instance); s.exists() || s != nil && s.actions != nil && r.minor >= minorDeletedActions {
			return handle(r, s)
		}
		return noServer(r.call.Instance)
	}
}

func (c *Cloud) listActions(r *request, s *server) reply {
	var rows []object
	for _, a := range s.actions {
		rows = append(rows, a.view())
	}
	return c.pageBy(r, "instanceActions", "request_id", "links", rows)
}

func showAction(r *request, s *server) reply {
	i := slices.IndexFunc(s.actions, func(a *action) bool { return a.request == r.PathValue("request") })
	if i < 0 {
		return refuse(http.StatusNotFound, "Action %s not found", r.PathValue("request"))
	}
	view, events := s.actions[i].view(), []object{}
	if event := s.actions[i].event; event != "" {
		events = append(events, object{"event": event, "result": "Success"})
	}
	if r.minor >= minorActionEvents {
		view["events"] = events
	}
	return reply{http.StatusOK, object{"instanceAction": view}}
}

// AddAction adds an entry to a server's action log. Unless event is "", the entry has that event, marked as successful.
func (c *Cloud) AddAction(instance, name, event string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.server(instance).record(name).finish(event)
}

// ArchiveDeleted removes the action logs of deleted servers, as nova-manage db archive_deleted_rows does.
func (c *Cloud) ArchiveDeleted() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.servers {
		if s.deleted {
			s.actions = nil
		}
	}
}
