package openstack

import (
	"maps"
	"net/http"
	"slices"

	"moorage.dev/moorage/test/framework/fakecloud"
)

// conflict returns Nova's refusal if the server cannot attach or detach a volume at the moment.
func (s *server) conflict(action string) (refusal reply, refused bool) {
	switch {
	case s.locked:
		return refuse(http.StatusConflict, "Instance %s is locked", s.id), true
	case s.power == fakecloud.Stopping:
		return refuse(http.StatusConflict, "Cannot '%s' instance %s while it is in task_state powering-off",
			action, s.id), true
	}
	return reply{}, false
}

func (c *Cloud) attach(r *request, s *server) reply {
	if refusal, refused := c.refuseAttach(r, s); refused {
		return refusal
	}
	v := c.volume(r.call.Disk)
	a := &attachment{server: s.id, device: s.freeDevice()}
	s.mappings[v.id] = a.device
	v.attachments = append(v.attachments, a)
	v.status = "reserved"

	c.runLater(
		step{after: c.delays.Attach / 2, do: func() {
			if v.attachmentTo(s.id) == a {
				v.updateStatus()
			}
		}},
		step{c.delays.Attach / 2, r.stall, func() {
			switch {
			case v.attachmentTo(s.id) != a: // the server was deleted
			case r.failLate:
				delete(s.mappings, v.id)
				v.dropAttachment(a)
			default:
				a.finished = true
				v.updateStatus()
			}
		}})
	return reply{http.StatusOK, object{"volumeAttachment": s.mappingView(v.id)}}
}

func (c *Cloud) refuseAttach(r *request, s *server) (refusal reply, refused bool) {
	if refusal, refused := s.conflict("attach_volume"); refused {
		return refusal, true
	}
	v := c.volume(r.call.Disk)
	if v == nil {
		return noVolume(r.call.Disk), true
	}
	mapped := slices.ContainsFunc(c.servers, func(other *server) bool {
		return other.mappings[v.id] != "" && (other == s || !v.multiAttach)
	})
	switch limit := c.settings.MaxDisks; {
	case mapped:
		return refuse(http.StatusBadRequest, "Invalid volume: volume %s is already attached to instances", v.id), true
	case s.compute != ComputeUp:
		return refuse(http.StatusInternalServerError,
			"Unexpected API Error. <class 'oslo_messaging.exceptions.MessagingTimeout'>"), true
	case limit > 0 && len(s.mappings) >= limit:
		return refuse(http.StatusForbidden,
			"The maximum allowed number of disk devices (%d) to attach to a single instance has been exceeded.", limit), true
	case v.zone != s.zone && !c.settings.CrossZoneAttach:
		return refuse(http.StatusBadRequest,
			"Invalid volume: Instance %s and volume %s are not in the same availability_zone. "+
				"Instance is in %s. Volume is in %s", s.id, v.id, s.zone, v.zone), true
	case v.multiAttach && r.minor < minorMultiAttach:
		return refuse(http.StatusBadRequest,
			"Multiattach volumes are only supported starting with compute API version 2.60."), true
	case v.status != "available" && (!v.multiAttach || v.status != "in-use"):
		return badInput("Invalid volume: "+
			"Volume %s status must be available or downloading to reserve, but the current status is %s.", v.id, v.status), true
	}
	return reply{}, false
}

func (s *server) freeDevice() string {
	const letters = 26
	taken := slices.Collect(maps.Values(s.mappings))
	for i := 1; ; i++ {
		suffix := string(rune('a' + i%letters))
		if i >= letters {
			suffix = string(rune('a'+i/letters-1)) + suffix
		}
		if device := "/dev/vd" + suffix; !slices.Contains(taken, device) {
			return device
		}
	}
}

func (c *Cloud) detach(r *request, s *server) reply {
	v := c.volume(r.call.Disk)
	if v == nil {
		return noVolume(r.call.Disk)
	}
	if s.mappings[v.id] == "" {
		return refuse(http.StatusNotFound, "Instance %s is not attached to volume %s", s.id, v.id)
	}
	if refusal, refused := s.conflict("detach_volume"); refused {
		return refusal
	}
	a := v.attachmentTo(s.id)
	switch {
	case s.compute == ComputeDown:
		return refuse(http.StatusConflict, "Service is unavailable at this time.")
	case a == nil || v.status != "in-use":
		return refuse(http.StatusBadRequest, "Invalid volume: Unable to detach volume. "+
			"Volume status must be 'in-use' and attach_status must be 'attached' to detach.")
	}
	a.leaving = true
	v.updateStatus()

	if r.failLate { // the guest does not release the device
		c.runLater(step{c.delays.Detach, nil, func() {
			a.leaving = false
			if v.attachmentTo(s.id) == a {
				v.updateStatus()
			}
		}})
		return reply{status: http.StatusAccepted}
	}
	// Either Nova or Cinder may be the first to delete its record of the attachment.
	first, second, gate := func() { delete(s.mappings, v.id) }, func() { v.dropAttachment(a) }, c.held[Cinder]
	if c.held[Nova] != nil {
		first, second, gate = second, first, c.held[Nova]
	}
	c.runLater(step{c.delays.Detach * 9 / 10, r.stall, first}, step{c.delays.Detach / 10, gate, second})
	return reply{status: http.StatusAccepted}
}

// DetachOutOfBand detaches a disk at once, as an administrator might.
func (c *Cloud) DetachOutOfBand(disk, instance string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.volume(disk)
	delete(c.server(instance).mappings, disk)
	v.dropAttachment(v.attachmentTo(instance))
}
