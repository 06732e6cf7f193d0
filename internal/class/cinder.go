package class

import (
	"encoding/json"
	"maps"
	"slices"

	"moorage.dev/moorage/internal/cloud"
)

func (c *Class) setCinder(p parameter) {
	switch p.key {
	case "type":
		c.diskType = p.value
	case "availability":
		c.Availability = cloud.Zone(p.value)
	case "appendvolumemetadata":
		c.setMetadata(p)
	default:
		p.unsupported("is not one of type, availability, appendVolumeMetadata and fstype: correct or remove it")
	}
}

func (c *Class) setMetadata(p parameter) {
	var metadata map[string]string
	if p.value != "" && json.Unmarshal([]byte(p.value), &metadata) != nil {
		p.unsupported(`must be a JSON object of strings, such as {"team": "shop"}`)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		tag := Tag{key: key, text: metadata[key]}
		if _, err := tag.valueFor(c.Driver, sampleNames); err != nil {
			p.unsupported("is not usable: %v", err)
			continue
		}
		c.tags = append(c.tags, tag)
	}
}
