package openstack

import (
	"moorage.dev/moorage/test/framework/fakecloud"
)

// Compute is the state of the nova-compute service on a server's host. The host's guests keep running in every state.
type Compute int

// The states of a compute service.
const (
	ComputeUp Compute = iota
	// ComputeStopped is a stopped service that Nova still considers up, so Nova keeps sending requests to it.
	ComputeStopped
	// ComputeDown is a stopped service that Nova has marked down.
	ComputeDown
)

const taskPoweringOff, taskDeleting = "powering-off", "deleting"

// SetCompute sets the state of the compute service for every server that is now in the zone.
func (c *Cloud) SetCompute(zone string, state Compute) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.servers {
		if s.zone == zone {
			c.setCompute(s, state)
		}
	}
}

// SetHostDown marks the server's compute service as down, or as up again. The server's status does not change.
func (c *Cloud) SetHostDown(instance string, down bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := ComputeUp
	if down {
		state = ComputeDown
	}
	c.setCompute(c.server(instance), state)
}

// setCompute sets the state of a server's compute service. A service that comes back up runs the queued request.
func (c *Cloud) setCompute(s *server, state Compute) {
	s.compute = state
	if state != ComputeUp || s.task == "" {
		return
	}
	asked := s.actions[len(s.actions)-1]
	switch s.task {
	case taskPoweringOff:
		s.power = fakecloud.Stopped
		asked.finish(eventStop)
	case taskDeleting:
		c.terminate(s, asked)
	}
	s.task = ""
}

// SetPower implements fakecloud.Cloud. Terminated asks Nova to delete the server, which stops the guest only if the
// server's compute service is up.
func (c *Cloud) SetPower(instance string, power fakecloud.Power) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.server(instance)
	if power == fakecloud.Terminated && s.exists() {
		c.deleteServer(s)
		return
	}
	event := map[fakecloud.Power]string{fakecloud.Running: eventStart, fakecloud.Stopped: eventStop}[power]
	switch {
	case s.deleted || s.power == power:
	case power == fakecloud.Running:
		s.record("start").finish(event)
	default:
		s.record("stop").finish(event)
	}
	s.power = power
}

func (c *Cloud) deleteServer(s *server) {
	switch {
	case s.compute == ComputeDown: // Nova calls this a local delete. It leaves no trace in the action log.
		c.forgetServer(s)
	case s.task == taskDeleting:
	case s.compute == ComputeStopped:
		s.task = taskDeleting
		s.record("delete")
	default:
		c.terminate(s, s.record("delete"))
	}
}

func (c *Cloud) terminate(s *server, asked *action) {
	s.power = fakecloud.Terminated
	asked.finish(eventTerminate)
	c.forgetServer(s)
}

// forgetServer deletes the server from the records of Nova and Cinder. It does not stop the guest.
func (c *Cloud) forgetServer(s *server) {
	s.deleted = true
	clear(s.mappings)
	for _, v := range c.volumes {
		v.dropAttachment(v.attachmentTo(s.id))
	}
}
