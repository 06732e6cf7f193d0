package ec2

import "fmt"

// zoneLetters holds the last letter of the name of each zone that has a zone ID.
const zoneLetters = "abcdef"

// ZoneID returns the ID of a zone of the region, or "". As in EC2, zone IDs do not sort in the order of zone names.
func ZoneID(zone string) string {
	for i, letter := range zoneLetters {
		if zone == Region+string(letter) {
			return fmt.Sprint("use1-az", len(zoneLetters)-i)
		}
	}
	return ""
}

func zoneNamed(id string) string {
	for _, letter := range zoneLetters {
		if zone := Region + string(letter); ZoneID(zone) == id {
			return zone
		}
	}
	return ""
}

type zoneXML struct {
	Name string `xml:"zoneName"`
	ID   string `xml:"zoneId"`
}

type zonesXML struct {
	Zones []zoneXML `xml:"availabilityZoneInfo>item"`
}

func (*Cloud) describeZones(r *request) (reply, *refusal) {
	if r.dryRun() {
		return nil, wouldSucceed
	}
	var out zonesXML
	for _, letter := range zoneLetters {
		zone := Region + string(letter)
		out.Zones = append(out.Zones, zoneXML{zone, ZoneID(zone)})
	}
	return out, nil
}
