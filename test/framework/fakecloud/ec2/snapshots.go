package ec2

import (
	"maps"
	"slices"
	"time"
)

type snapshotXML struct {
	ID      string    `xml:"snapshotId"`
	Volume  string    `xml:"volumeId"`
	Status  string    `xml:"status"`
	Started time.Time `xml:"startTime"`
	Size    int       `xml:"volumeSize"`
	Tags    []tagXML  `xml:"tagSet>item"`
	data    string
}

type snapshotsXML struct {
	Snapshots []snapshotXML `xml:"snapshotSet>item"`
}

func (c *Cloud) addSnapshot(v *volume, status string, tags map[string]string) snapshotXML {
	s := snapshotXML{
		newID("snap"), v.ID, status, time.Now().UTC().Truncate(time.Millisecond), v.Size, tagList(tags), v.data,
	}
	c.snapshots[s.ID] = s
	return s
}

// AddSnapshot takes a snapshot of a disk and returns its ID.
func (c *Cloud) AddSnapshot(disk string) (id string) {
	c.locked(func() { id = c.addSnapshot(c.volumes[disk], "completed", nil).ID })
	return id
}

// SnapshotsOf returns the IDs of a disk's snapshots, which outlive it.
func (c *Cloud) SnapshotsOf(disk string) (ids []string) {
	c.locked(func() {
		for id, s := range c.snapshots {
			if s.Volume == disk {
				ids = append(ids, id)
			}
		}
	})
	return ids
}

func (c *Cloud) createSnapshot(r *request) (reply, *refusal) {
	v, refused := c.volume(r.Get("VolumeId"))
	if refused != nil {
		return nil, refused
	}
	if !v.usable() {
		return nil, refuse("IncorrectState", "The volume '%s' is '%s'.", v.ID, v.Status)
	}
	began := c.addSnapshot(v, "pending", r.tags())
	c.finishLater(r, c.delays.Create, func() {
		if s, exists := c.snapshots[began.ID]; exists {
			s.Status = "completed"
			c.snapshots[s.ID] = s
		}
	})
	return began, nil
}

func noSnapshot(id string) *refusal {
	return refuse("InvalidSnapshot.NotFound", "The snapshot '%s' does not exist.", id)
}

func (c *Cloud) deleteSnapshot(r *request) (reply, *refusal) {
	id := r.Get("SnapshotId")
	if _, exists := c.snapshots[id]; !exists {
		return nil, noSnapshot(id)
	}
	delete(c.snapshots, id)
	return returnXML{true}, nil
}

func (c *Cloud) describeSnapshots(r *request) (reply, *refusal) {
	ids := r.list("SnapshotId")
	if refused := checkQuery(r, ids, "volume-id"); refused != nil {
		return nil, refused
	}
	if len(ids) == 0 {
		ids = slices.Sorted(maps.Keys(c.snapshots))
	}
	var out snapshotsXML
	for _, id := range ids {
		s, exists := c.snapshots[id]
		if !exists {
			return nil, noSnapshot(id)
		}
		fields := map[string]string{"volume-id": s.Volume}
		for _, tag := range s.Tags {
			fields["tag:"+tag.Key] = tag.Value
		}
		if passes(r.filters(), fields) {
			out.Snapshots = append(out.Snapshots, s)
		}
	}
	return out, nil
}
