package ec2

import "cmp"

type modificationXML struct {
	Volume string `xml:"volumeId"`
	State  string `xml:"modificationState"`
	Size   int    `xml:"targetSize"`
}

type modifiedXML struct {
	Modification modificationXML `xml:"volumeModification"`
}

type modificationsXML struct {
	Modifications []modificationXML `xml:"volumeModificationSet>item"`
}

// modifyVolume finishes at once.
func (c *Cloud) modifyVolume(r *request) (reply, *refusal) {
	v, refused := c.volume(r.Get("VolumeId"))
	if refused != nil {
		return nil, refused
	}
	if !v.usable() {
		return nil, refuse("IncorrectState", "The volume '%s' is '%s'.", v.ID, v.Status)
	}
	next := v.volumeXML
	next.Type = cmp.Or(r.Get("VolumeType"), v.Type)
	if next.Type != v.Type {
		next.IOPS, next.Throughput = 0, 0
	}
	next.Size, next.IOPS = cmp.Or(r.number("Size"), next.Size), cmp.Or(r.number("Iops"), next.IOPS)
	next.Throughput = cmp.Or(r.number("Throughput"), next.Throughput)
	if refused := checkSpec(next, v.Size); refused != nil {
		return nil, refused
	}
	v.volumeXML, v.modified = next, &modificationXML{v.ID, "completed", next.Size}
	v.recordVersion()
	return modifiedXML{*v.modified}, nil
}

func (c *Cloud) describeModifications(r *request) (reply, *refusal) {
	var out modificationsXML
	for _, id := range r.list("VolumeId") {
		v, refused := c.volume(id)
		switch {
		case refused != nil:
			return nil, refused
		case v.modified == nil:
			return nil, refuse("InvalidVolumeModification.NotFound", "Modification for volume '%s' does not exist.", id)
		}
		out.Modifications = append(out.Modifications, *v.modified)
	}
	return out, nil
}

func (c *Cloud) changeTags(r *request) (reply, *refusal) {
	v, refused := c.volume(r.Get("ResourceId.1"))
	if refused != nil {
		return nil, refused
	}
	tags := v.toDisk().Tags
	for key, value := range r.tagsUnder("Tag") {
		tags[key] = value
		if r.Get("Action") == "DeleteTags" {
			delete(tags, key)
		}
	}
	if refused := checkTags(tags); refused != nil {
		return nil, refused
	}
	v.Tags = tagList(tags)
	v.recordVersion()
	return returnXML{true}, nil
}
