package class

import (
	"fmt"

	"moorage.dev/moorage/internal/cloud"
)

// Usable returns a *Refusal if the class's IOPS or throughput is invalid for every disk size. A VolumeAttributesClass
// can still fix such a class by overriding those parameters.
func (c Class) Usable() error {
	r := &Refusal{Subject: c.title}
	c.checkSpeed(r)
	return r.orNil()
}

func (c Class) checkSpeed(r *Refusal) {
	o, limits := c.ebs, ebsTypes[c.diskType]
	switch {
	case c.Driver != cloud.EBS || !limits.needsIOPS:
	case o.iops == 0 && o.iopsPerGiB <= 0:
		r.addf("", "type %s needs the parameter iops or iopsPerGB", c.diskType)
	case o.iops > 0 && int64(o.iops) < limits.minIOPS && !o.raiseIOPS:
		r.addf("iops", "must be at least %d for type %s, not %d", limits.minIOPS, c.diskType, o.iops)
	}
	switch {
	case o.throughput == 0:
	case c.diskType != "gp3":
		r.addf("throughput", "applies only to type gp3, not to %s", c.diskType)
	case o.throughput < 125 || o.throughput > 2000:
		r.addf("throughput", "must be from 125 to 2000 MiB/s, not %d", o.throughput)
	}
}

func (c Class) unusedIOPS() []Problem {
	key := "iops"
	if c.ebs.iops == 0 {
		key = "iopsPerGB"
	}
	if ebsTypes[c.diskType].maxIOPS > 0 || max(c.ebs.iops, c.ebs.iopsPerGiB) <= 0 {
		return nil
	}
	return []Problem{
		{Parameter: key, Why: fmt.Sprintf("has no effect on type %s: remove it, or use gp3, io1 or io2", c.diskType)},
	}
}

// iopsFor returns the IOPS to request for a disk. Like the stock driver, it caps a value that is too high. It returns 0
// if the class leaves the IOPS to EC2. For gp3, EC2 itself raises a value that is too low.
func (c Class) iopsFor(sizeGiB int64) int64 {
	limits := ebsTypes[c.diskType]
	iops := max(int64(c.ebs.iops), int64(c.ebs.iopsPerGiB)*sizeGiB)
	if iops > 0 && c.ebs.raiseIOPS {
		iops = max(iops, limits.minIOPS)
	}
	return min(iops, limits.maxIOPS, max(limits.iopsPerGiB*sizeGiB, limits.minIOPS))
}

// Performance returns the type and the provisioned IOPS of a disk of this class. The type is "" if the class leaves it
// to Cinder, and the IOPS are 0 for a type that has none.
func (c Class) Performance(sizeGiB int64) (diskType string, iops int64) {
	if c.Driver != cloud.EBS {
		return c.diskType, 0
	}
	return c.diskType, max(c.iopsFor(sizeGiB), ebsTypes[c.diskType].minIOPS)
}
