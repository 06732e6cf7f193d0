package class

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	defaultEBSType = "gp3"
	tagPrefix      = "tagspecification"
)

// ebsType has the limits of a volume type. A type without maxIOPS takes no IOPS.
type ebsType struct {
	minGiB, maxGiB               int64
	minIOPS, maxIOPS, iopsPerGiB int64
	needsIOPS                    bool
}

var ebsTypes = map[string]ebsType{
	"gp3":      {minGiB: 1, maxGiB: 65536, minIOPS: 3000, maxIOPS: 80000, iopsPerGiB: 500},
	"io1":      {minGiB: 4, maxGiB: 16384, minIOPS: 100, maxIOPS: 64000, iopsPerGiB: 50, needsIOPS: true},
	"io2":      {minGiB: 4, maxGiB: 65536, minIOPS: 100, maxIOPS: 256000, iopsPerGiB: 1000, needsIOPS: true},
	"gp2":      {minGiB: 1, maxGiB: 16384},
	"st1":      {minGiB: 125, maxGiB: 16384},
	"sc1":      {minGiB: 125, maxGiB: 16384},
	"standard": {minGiB: 1, maxGiB: 1024},
}

type ebsOptions struct {
	iops, iopsPerGiB, throughput, initializationRate int32
	liftIOPS, liftOnResize                           bool
	encrypted, awaitInitialized                      bool
	kmsKey                                           string
	// format goes to the node plugin, which reads the keys in lower case only.
	format map[string]string
}

var (
	ebsFilesystems = []string{"ext3", "ext4", "xfs", "ntfs"}
	// formatOptions has the filesystems that each option applies to.
	formatOptions = map[string][]string{
		"blocksize":             {"ext3", "ext4", "xfs"},
		"inodesize":             {"ext3", "ext4", "xfs"},
		"bytesperinode":         {"ext3", "ext4"},
		"numberofinodes":        {"ext3", "ext4"},
		"ext4bigalloc":          {"ext4"},
		"ext4clustersize":       {"ext4"},
		"ext4encryptionsupport": {"ext4"},
	}
	alphanumeric = regexp.MustCompile(`^[a-zA-Z0-9]*$`)
)

func (c *Class) setEBS(p parameter) {
	switch o := &c.ebs; {
	case c.setShared(p):
	case formatOptions[p.key] != nil:
		o.setFormat(p)
	case p.key == "iopspergb":
		o.iopsPerGiB = p.number()
	case p.key == "allowautoiopspergbincrease":
		o.liftIOPS = p.flag()
	case p.key == "allowautoiopsincreaseonmodify":
		o.liftOnResize = p.flag()
	case p.key == "encrypted":
		o.encrypted = p.flag()
	case p.key == "kmskeyid":
		o.kmsKey = p.value
	case p.key == "volumeinitializationrate":
		if o.initializationRate = p.number(); o.initializationRate != 0 && (o.initializationRate < 100 || o.initializationRate > 300) {
			p.refuse("must be from 100 to 300 MiB/s, not %d", o.initializationRate)
		}
	case p.key == "blockattachuntilinitialized":
		o.awaitInitialized = p.flag()
	case p.key == "blockexpress":
		p.flag() // Every io2 volume is Block Express by now.
	case p.key == "zone" || p.key == "zones":
		p.refuse("is only for the provisioner kubernetes.io/aws-ebs: use allowedTopologies")
	default:
		p.refuse("is not one that EBS takes: correct or remove it")
	}
}

// setShared takes what both kinds of class can set, and reports whether p was such.
func (c *Class) setShared(p parameter) bool {
	switch {
	case p.key == "type":
		name := strings.ToLower(p.value)
		if _, known := ebsTypes[name]; known {
			c.diskType = name
		} else if name != "" {
			p.refuse("must be one of %s, not %.40q", strings.Join(slices.Sorted(maps.Keys(ebsTypes)), ", "), p.value)
		}
	case p.key == "iops":
		c.ebs.iops = p.number()
	case p.key == "throughput":
		c.ebs.throughput = p.number()
	case strings.HasPrefix(p.key, tagPrefix):
		if tag, err := ParseTag(c.Driver, p.value); err != nil {
			p.refuse("is not a usable tag: %v", err)
		} else {
			c.tags = append(c.tags, tag)
		}
	default:
		return false
	}
	return true
}

func (c *Class) setAttribute(p parameter) {
	switch {
	case c.setShared(p):
		if p.key == "iops" {
			c.ebs.iopsPerGiB = 0
		}
	case p.key == "iopspergb" || p.key == "allowautoiopsincreaseonmodify" || strings.HasPrefix(p.key, "tagdeletion"):
		p.refuse("applies only to a disk that exists: give the claim this class once it is bound")
	default:
		p.refuse("is not one of type, iops, throughput and tagSpecification*")
	}
}

func (o *ebsOptions) setFormat(p parameter) {
	value := p.value
	if p.key == "ext4bigalloc" || p.key == "ext4encryptionsupport" {
		if value = ""; p.flag() {
			value = "true"
		}
	}
	switch {
	case !alphanumeric.MatchString(value):
		p.refuse("may hold only letters and digits, not %.40q", value)
	case value == "":
	case o.format == nil:
		o.format = map[string]string{p.key: value}
	default:
		o.format[p.key] = value
	}
}

func (c Class) checkFormat(r *Refusal) {
	if !slices.Contains(ebsFilesystems, c.FSType) {
		r.addf("fstype", "must be one of %s, not %.40q: the node plugin mounts no other", strings.Join(ebsFilesystems, ", "), c.FSType)
		return
	}
	for _, option := range slices.Sorted(maps.Keys(c.ebs.format)) {
		if !slices.Contains(formatOptions[option], c.FSType) {
			r.addf(option, "applies to %s, not to %s", strings.Join(formatOptions[option], ", "), c.FSType)
		}
	}
	if c.ebs.format["ext4clustersize"] != "" && c.ebs.format["ext4bigalloc"] == "" {
		r.addf("ext4ClusterSize", "needs ext4BigAlloc")
	}
}

func (c Class) checkSpeed(r *Refusal) {
	if slices.ContainsFunc(r.Problems, func(p Problem) bool { return strings.EqualFold(trim(p.Parameter), "type") }) {
		return // The limits of the default type would only mislead.
	}
	o, limits := c.ebs, ebsTypes[c.diskType]
	switch {
	case o.iops > 0 && o.iopsPerGiB > 0:
		r.addf("iops", "cannot be combined with iopsPerGB: keep one")
	case o.iops > 0 && limits.maxIOPS == 0:
		r.tolerated("iops", "does not apply to type %s: remove it, or use gp3, io1 or io2", c.diskType)
	case o.iopsPerGiB > 0 && limits.maxIOPS == 0:
		r.tolerated("iopsPerGB", "does not apply to type %s: remove it, or use gp3, io1 or io2", c.diskType)
	case o.iops > 0 && int64(o.iops) < limits.minIOPS && !o.liftIOPS:
		r.addf("iops", "must be at least %d for type %s, not %d", limits.minIOPS, c.diskType, o.iops)
	}
	switch {
	case o.throughput == 0:
	case c.diskType != "gp3":
		r.addf("throughput", "applies only to type gp3, not to %s", c.diskType)
	case o.throughput < 125 || o.throughput > 2000:
		r.addf("throughput", "must be from 125 to 2000 MiB/s, not %d", o.throughput)
	}
	if o.liftOnResize && o.iopsPerGiB == 0 && r.Subject == c.title {
		r.addf("allowAutoIOPSIncreaseOnModify", "needs iopsPerGB")
	}
}

// iopsFor caps what is too high, as the stock driver does. It is 0 where the class leaves IOPS to EC2.
func (c Class) iopsFor(sizeGiB int64) int64 {
	limits := ebsTypes[c.diskType]
	iops := max(int64(c.ebs.iops), int64(c.ebs.iopsPerGiB)*sizeGiB)
	if iops > 0 && c.ebs.liftIOPS {
		iops = max(iops, limits.minIOPS)
	}
	return min(iops, limits.maxIOPS, max(limits.iopsPerGiB*sizeGiB, limits.minIOPS))
}
