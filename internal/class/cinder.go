package class

import (
	"encoding/json"
	"maps"
	"slices"

	"moorage.dev/moorage/internal/cloud"
)

func (c *Class) setCinder(p parameter) {
	switch {
	case p.key == "type":
		c.diskType = p.exactly("type")
	case p.key == "availability":
		c.Availability = cloud.Zone(p.exactly("availability"))
	case p.key == "appendvolumemetadata":
		p.exactly("appendVolumeMetadata")
		c.setMetadata(p)
	case p.namesSecret():
		p.unsupported("is not supported: its Secret may name another cloud, and Moorage serves one, with its own credentials")
	default:
		p.warn("has no effect: it is not one of type, availability, appendVolumeMetadata and fstype")
	}
}

// exactly returns the value of a parameter that the stock Cinder driver knows by one spelling alone.
func (p parameter) exactly(key string) string {
	if p.written != key {
		p.differs(key, "ignores it")
	}
	return p.value
}

func (c *Class) setMetadata(p parameter) {
	var metadata map[string]string
	if p.value != "" && json.Unmarshal([]byte(p.value), &metadata) != nil {
		p.warn(`has no effect: it must be a JSON object of strings, such as {"team": "shop"}`)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		tag := Tag{key: key, text: metadata[key]}
		if _, err := tag.valueFor(c.Driver, sampleNames); err != nil {
			p.warn("is left out in part: %v", err)
			continue
		}
		c.tags = append(c.tags, tag)
	}
}
