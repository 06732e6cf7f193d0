package class

import (
	"encoding/json"
	"maps"
	"slices"

	"moorage.dev/moorage/internal/cloud"
)

func (c *Class) applyCinderParameter(p parameter) {
	switch {
	case p.key == "type":
		c.diskType = p.exactKeyValue("type")
	case p.key == "availability":
		c.Availability = cloud.Zone(p.exactKeyValue("availability"))
	case p.key == "appendvolumemetadata":
		p.exactKeyValue("appendVolumeMetadata")
		c.setMetadata(p)
	case p.namesSecret():
		p.refuseUnsupported(
			"is not supported: its Secret may name another cloud, and Moorage serves one, with its own credentials")
	default:
		p.warn("has no effect: it is not one of type, availability, appendVolumeMetadata and fstype")
	}
}

// exactKeyValue returns the parameter's value. It warns if the key is not spelled exactly as given, because the stock
// Cinder driver ignores other spellings.
func (p parameter) exactKeyValue(key string) string {
	if p.written != key {
		p.warnStockDiffers(key, "ignores it")
	}
	return p.value
}

func (c *Class) setMetadata(p parameter) {
	if p.value == "" {
		return
	}
	var metadata map[string]string
	if err := json.Unmarshal([]byte(p.value), &metadata); err != nil {
		p.warn(`has no effect: it must be a JSON object of strings, such as {"team": "shop"}`)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		tag := Tag{key: key, text: metadata[key]}
		if _, err := tag.valueFor(c.Driver, sampleData); err != nil {
			p.warn("is left out in part: %v", err)
			continue
		}
		c.tags = append(c.tags, tag)
	}
}
