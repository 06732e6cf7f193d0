package ec2

// HoldInitialization keeps the disks that are restored from a snapshot initializing, until finish is called.
func (c *Cloud) HoldInitialization(snapshot string) (finish func()) {
	c.locked(func() { c.initializing[snapshot] = true })
	return func() { c.locked(func() { delete(c.initializing, snapshot) }) }
}

type statusDetailXML struct {
	Name   string `xml:"name"`
	Status string `xml:"status"`
}

type volumeStatusXML struct {
	ID      string            `xml:"volumeId"`
	Details []statusDetailXML `xml:"volumeStatus>details>item"`
}

type volumeStatusesXML struct {
	Statuses []volumeStatusXML `xml:"volumeStatusSet>item"`
}

func (c *Cloud) describeVolumeStatus(r *request) (reply, *refusal) {
	var out volumeStatusesXML
	for _, id := range r.list("VolumeId") {
		v, refused := c.volume(id)
		if refused != nil {
			return nil, refused
		}
		state := "completed"
		if c.initializing[v.Snapshot] {
			state = "initializing"
		}
		out.Statuses = append(out.Statuses,
			volumeStatusXML{id, []statusDetailXML{{"io-enabled", "passed"}, {"initialization-state", state}}})
	}
	return out, nil
}
