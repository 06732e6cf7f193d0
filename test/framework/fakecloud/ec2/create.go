package ec2

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"moorage.dev/moorage/test/framework/fakecloud"
)

type tokenUse struct {
	parameters Parameters
	volume     string
}

type span struct{ least, most int }

func (s span) holds(n int) bool { return s.least <= n && n <= s.most }

var volumeTypes = map[string]struct {
	size, iops span
	iopsPerGiB int
}{
	"gp3":      {span{1, 65536}, span{3000, 80000}, 500},
	"io1":      {span{4, 16384}, span{100, 64000}, 50},
	"io2":      {span{4, 65536}, span{100, 256000}, 1000},
	"gp2":      {size: span{1, 16384}},
	"st1":      {size: span{125, 16384}},
	"sc1":      {size: span{125, 16384}},
	"standard": {size: span{1, 1024}},
}

func (r *request) volumeSpec() volumeXML {
	return volumeXML{
		Status: "creating", Zone: r.Get("AvailabilityZone"), Size: r.number("Size"), Type: cmp.Or(r.Get("VolumeType"), "gp2"),
		IOPS: r.number("Iops"), Throughput: r.number("Throughput"), MultiAttach: r.Get("MultiAttachEnabled") == "true",
		Encrypted: r.Get("Encrypted") == "true", KMSKey: r.Get("KmsKeyId"), Snapshot: r.Get("SnapshotId"),
	}
}

func (c *Cloud) createVolume(r *request) (reply, *refusal) {
	spec := r.volumeSpec()
	source, found := c.snapshots[spec.Snapshot]
	initRate := r.number("VolumeInitializationRate")
	switch {
	case r.Has("AvailabilityZoneId") && spec.Zone != "":
		return nil, refuse("InvalidParameterCombination", "A zone cannot be given both by name and by ID.")
	case r.Has("AvailabilityZoneId"):
		spec.Zone = zoneNamed(r.Get("AvailabilityZoneId"))
		if spec.Zone == "" {
			return nil, refuse("InvalidZone.NotFound", "The zone '%s' does not exist.", r.Get("AvailabilityZoneId"))
		}
	}
	switch {
	case spec.Zone == "":
		return nil, refuse("MissingParameter", "The request must contain the parameter zone")
	case spec.Snapshot != "" && !found:
		return nil, noSnapshot(spec.Snapshot)
	case found && source.Status != "completed":
		return nil, refuse("IncorrectState", "Snapshot is in invalid state - %s", source.Status)
	case initRate != 0 && (spec.Snapshot == "" || !span{100, 300}.holds(initRate)):
		return nil, refuse("InvalidParameterCombination",
			"An initialization rate needs a snapshot, and lies between 100 and 300.")
	}
	return c.create(r, spec, source.Size)
}

func (c *Cloud) copyVolumes(r *request) (reply, *refusal) {
	source, refused := c.volume(r.Get("SourceVolumeId"))
	if refused != nil {
		return nil, refused
	}
	if !source.usable() {
		return nil, refuse("IncorrectState", "The volume '%s' is '%s'.", source.ID, source.Status)
	}
	spec := r.volumeSpec()
	spec.Zone, spec.CloneOf = source.Zone, source.ID
	spec.Encrypted, spec.KMSKey = spec.Encrypted || source.Encrypted, cmp.Or(spec.KMSKey, source.KMSKey)
	made, refused := c.create(r, spec, source.Size)
	return volumesXML{Volumes: []volumeXML{made}}, refused
}

func (c *Cloud) create(r *request, spec volumeXML, sourceSize int) (volumeXML, *refusal) {
	spec.Size = cmp.Or(spec.Size, sourceSize)
	if spec.Type == "gp3" && spec.IOPS > 0 { // kubernetes-sigs/aws-ebs-csi-driver#1879
		spec.IOPS = max(spec.IOPS, volumeTypes[spec.Type].iops.least)
	}
	token := r.Get("ClientToken")
	if refused := cmp.Or(checkSpec(spec, sourceSize), checkTags(r.tags())); refused != nil {
		return spec, refused
	}
	used, replayed := c.tokens[token]
	switch {
	case r.dryRun():
		return spec, wouldSucceed
	case len(token) > 64:
		return spec, refuse("InvalidParameterValue", "The client token is longer than 64 characters.")
	case c.impaired[spec.Zone]:
		return spec, unavailable
	case c.volumeQuota > 0 && len(c.disks()) >= c.volumeQuota: // EC2 checks this before the token
		return spec, refuse("VolumeLimitExceeded", "You have exceeded your maximum storage limit in this region.")
	case replayed && (!maps.Equal(used.parameters, r.parameters()) || c.volumes[used.volume].Status == "deleted"):
		return spec, refuse("IdempotentParameterMismatch", "The client token you have provided is associated with a "+
			"resource that is already deleted, or with other parameters.")
	case replayed:
		made, _ := c.volumes[used.volume].asOf(time.Now())
		return made, nil
	case c.exhausted[spec.Zone]:
		return spec, &refusal{
			http.StatusInternalServerError, "InsufficientVolumeCapacity",
			"There is not enough capacity to fulfill your EBS volume provision request.",
		}
	}

	v := c.addVolume(spec, r.tags())
	v.data = c.snapshots[spec.Snapshot].data
	if token != "" {
		c.tokens[token] = tokenUse{r.parameters(), v.ID}
	}
	c.finishLater(r, c.delays.Create, func() {
		if r.effect == fakecloud.FailLate || c.disabledKeys[v.KMSKey] {
			v.setStatus("deleted")
		} else if v.Status == "creating" {
			v.setStatus("available")
		}
	})
	return v.volumeXML, nil
}

func checkSpec(v volumeXML, sourceSize int) *refusal {
	limits, known := volumeTypes[v.Type]
	provisioned := v.Type == "io1" || v.Type == "io2"
	switch {
	case !known:
		return refuse("UnknownVolumeType", "Unsupported volume type '%s' for volume creation.", v.Type)
	// The stock driver parses the next three messages to learn each volume type's IOPS limit.
	case v.IOPS != 0 && limits.iopsPerGiB == 0:
		return refuse("InvalidParameterCombination", "The parameter iops is not supported for %s volumes.", v.Type)
	case v.IOPS > limits.iops.most && v.Type == "io2":
		return refuse("InvalidParameterCombination", "io2 volumes with more than %dK IOPS are not supported.",
			limits.iops.most/1000)
	case v.IOPS > limits.iops.most:
		return refuse("InvalidParameterValue", "Volume iops of %d is too high; maximum is %d.", v.IOPS, limits.iops.most)
	case !limits.size.holds(v.Size):
		return refuse("InvalidParameterValue", "Volume of %d GiB is out of range: %s takes %d to %d GiB.",
			v.Size, v.Type, limits.size.least, limits.size.most)
	case v.Size < sourceSize:
		return refuse("InvalidParameterValue", "Volume of %d GiB is smaller than its source, of %d GiB.", v.Size, sourceSize)
	case provisioned && v.IOPS == 0:
		return refuse("InvalidParameterCombination", "The parameter iops must be specified for %s volumes.", v.Type)
	case v.IOPS != 0 && !limits.iops.holds(v.IOPS):
		return refuse("InvalidParameterValue", "Volume iops of %d is out of range: %d to %d.",
			v.IOPS, limits.iops.least, limits.iops.most)
	case v.IOPS > max(limits.iops.least, limits.iopsPerGiB*v.Size):
		return refuse("InvalidParameterValue", "Iops to volume size ratio is too high; maximum is %d.", limits.iopsPerGiB)
	case v.Throughput != 0 && (v.Type != "gp3" || !span{125, 2000}.holds(v.Throughput)):
		return refuse("InvalidParameterCombination", "Throughput is for gp3 volumes, and lies between 125 and 2000.")
	case v.MultiAttach && !provisioned:
		return refuse("InvalidParameterCombination", "Multi-Attach is not supported for %s volumes.", v.Type)
	case v.KMSKey != "" && !v.Encrypted:
		return refuse("InvalidParameterDependency", "The parameter KmsKeyId requires the parameter Encrypted to be set.")
	}
	return nil
}

func checkTags(tags map[string]string) *refusal {
	if len(tags) > 50 {
		return refuse("TagLimitExceeded", "The maximum number of tags for a resource is 50.")
	}
	for key, value := range tags {
		if key == "" || utf8.RuneCountInString(key) > 128 || utf8.RuneCountInString(value) > 256 ||
			strings.HasPrefix(key, "aws:") {
			return refuse("InvalidParameterValue", "The tag '%s' is too long, or has a reserved key.", key)
		}
	}
	return nil
}
