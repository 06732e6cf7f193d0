package ec2

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"moorage.dev/moorage/test/framework/fakecloud"
)

const maxMultiAttach = 16

var deviceName = regexp.MustCompile(`^/dev/(xvd[a-d][a-z]|xvd[a-z]|sd[b-z]|sda[12])$`)

// sameDevice reports whether two names refer to the same device. /dev/sdX and /dev/xvdX do.
func sameDevice(a, b string) bool {
	return strings.Replace(a, "/dev/sd", "/dev/xvd", 1) == strings.Replace(b, "/dev/sd", "/dev/xvd", 1)
}

func (v *volume) attachment(instance string) *attachmentXML {
	for i := range v.Attachments {
		if v.Attachments[i].Instance == instance {
			return &v.Attachments[i]
		}
	}
	return nil
}

func (v *volume) attach(instance, device string, card int, status string) attachmentXML {
	a := attachmentXML{
		Volume: v.ID, Instance: instance, Device: device, Card: card, Status: status,
		Since: time.Now().UTC().Truncate(time.Millisecond),
	}
	v.Attachments = append(v.Attachments, a)
	v.recordVersion()
	return a
}

func (v *volume) release(instance string) {
	if v.attachment(instance) != nil {
		v.Attachments = slices.DeleteFunc(v.Attachments, func(a attachmentXML) bool { return a.Instance == instance })
		v.recordVersion()
	}
}

// finishOperation ends an attach or a detach, and leaves the volume attached or not. It does nothing if a later
// operation has changed the attachment.
func (v *volume) finishOperation(began attachmentXML, attached bool) {
	a := v.attachment(began.Instance)
	switch {
	case a == nil || *a != began:
	case attached:
		a.Status = "attached"
		v.recordVersion()
	default:
		v.release(began.Instance)
	}
}

func (c *Cloud) attachVolume(r *request) (reply, *refusal) {
	v, refused := c.volume(r.Get("VolumeId"))
	if refused != nil {
		return nil, refused
	}
	i, refused := c.instance(r.Get("InstanceId"))
	if refused != nil {
		return nil, refused
	}
	device, card := r.Get("Device"), r.number("EbsCardIndex")
	switch {
	case i.power != fakecloud.Running && i.power != fakecloud.Stopped:
		return nil, refuse("IncorrectState", "Instance '%s' is not 'running'.", i.id)
	case !v.usable():
		return nil, refuse("IncorrectState", "%s is not 'available'.", v.ID)
	case v.Zone != i.zone:
		return nil, refuse("InvalidVolume.ZoneMismatch",
			"The volume '%s' is not in the same availability zone as instance '%s'", v.ID, i.id)
	case v.attachment(i.id) != nil, len(v.Attachments) > 0 && !v.MultiAttach, len(v.Attachments) >= maxMultiAttach:
		return nil, refuse("VolumeInUse", "%s is already attached to an instance", v.ID)
	}
	if refused := c.checkRoom(i, device, card); refused != nil {
		return nil, refused
	}
	began := v.attach(i.id, device, card, "attaching")
	c.finishLater(r, c.delays.Attach, func() { v.finishOperation(began, r.effect != fakecloud.FailLate) })
	return began, nil
}

func (c *Cloud) checkRoom(i *instance, device string, card int) *refusal {
	held, taken, onCard := 0, slices.Clone(i.hiddenDevices), 0
	for _, v := range c.volumes {
		if a := v.attachment(i.id); a != nil {
			held, taken = held+1, append(taken, a.Device)
			if a.Card == card {
				onCard++
			}
		}
	}
	switch {
	case !deviceName.MatchString(device):
		return refuse("InvalidParameterValue",
			"Value (%s) for parameter device is invalid. %[1]s is not a valid EBS device name.", device)
	case slices.ContainsFunc(taken, func(t string) bool { return sameDevice(t, device) }):
		return refuse("InvalidParameterValue", "Invalid value '%s' for unixDevice. Attachment point %[1]s is already in use",
			device)
	case card >= i.kind.Cards:
		return refuse("InvalidParameterValue", "Instance '%s' has no EBS card %d.", i.id, card)
	case held >= i.slots() || onCard >= i.kind.Slots/i.kind.Cards:
		return refuse("AttachmentLimitExceeded", "Instance '%s' has reached its limit of attachments.", i.id)
	}
	return nil
}

func (c *Cloud) detachVolume(r *request) (reply, *refusal) {
	if !r.Has("InstanceId") || r.Get("Force") == "true" {
		return nil, refuse("InvalidParameterCombination",
			"Stricter than EC2: a detach must name its instance, and never forces.")
	}
	v, refused := c.volume(r.Get("VolumeId"))
	if refused != nil {
		return nil, refused
	}
	i, refused := c.instance(r.Get("InstanceId"))
	if refused != nil {
		return nil, refused
	}
	a := v.attachment(i.id)
	switch {
	case len(v.Attachments) == 0:
		return nil, refuse("IncorrectState", "Volume '%s' is in the '%s' state.", v.ID, v.Status)
	case a == nil:
		return nil, refuse("InvalidAttachment.NotFound", "The volume %s is not attached to instance %s", v.ID, i.id)
	case v.root:
		return nil, refuse("IncorrectState", "Unable to detach root volume '%s' from instance '%s'", v.ID, i.id)
	case a.Status == "detaching" || a.Status == "busy":
		return *a, nil
	}
	a.Status = "detaching"
	if r.effect == fakecloud.Stall {
		a.Status = "busy"
	}
	v.recordVersion()
	began := *a
	c.finishLater(r, c.delays.Detach, func() { v.finishOperation(began, r.effect == fakecloud.FailLate) })
	return began, nil
}

// AttachOutOfBand attaches a disk at once, as somebody else with access to the account would.
func (c *Cloud) AttachOutOfBand(disk, instance string) {
	c.locked(func() {
		for letter := 'f'; letter <= 'z'; letter++ {
			if device := "/dev/sd" + string(letter); c.checkRoom(c.instances[instance], device, 0) == nil {
				c.volumes[disk].attach(instance, device, 0, "attached")
				return
			}
		}
		panic("no room for " + disk + " on " + instance)
	})
}

// DetachOutOfBand detaches a disk at once, as somebody else with access to the account would.
func (c *Cloud) DetachOutOfBand(disk, instance string) {
	c.locked(func() { c.volumes[disk].release(instance) })
}
