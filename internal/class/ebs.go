package class

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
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
	liftIOPS, encrypted, awaitInitialized            bool
	kmsKey                                           string
	// ratio and keepRatio are the values of the two tags that the stock resizer reads, or "" where the class lacks the
	// key.
	ratio, keepRatio string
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
		if p.value != "" {
			o.ratio = fmt.Sprint(o.iopsPerGiB)
		}
	case p.key == "allowautoiopspergbincrease":
		o.liftIOPS = p.flag()
	case p.key == "allowautoiopsincreaseonmodify":
		o.keepRatio = strconv.FormatBool(p.flag())
	case p.key == "encrypted":
		o.encrypted = p.flag()
	case p.key == "kmskeyid":
		o.kmsKey = p.value
	case p.key == "volumeinitializationrate":
		o.initializationRate = max(0, p.number())
		if !o.validRate() {
			p.warn("must be from 100 to 300 MiB/s, or no snapshot can be restored")
		}
	case p.key == "blockattachuntilinitialized":
		o.awaitInitialized = p.flag()
	case p.key == "blockexpress": // Every io2 volume is Block Express by now.
	case p.namesSecret():
		p.warn("has no effect: EBS needs no Secret")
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
		} else if name == "" {
			c.diskType = defaultEBSType
		} else {
			p.refuse("must be one of %s, not %.40q", strings.Join(slices.Sorted(maps.Keys(ebsTypes)), ", "), p.value)
		}
	case p.key == "iops":
		c.ebs.iops = max(0, p.number())
	case p.key == "throughput":
		c.ebs.throughput = max(0, p.number())
	case strings.HasPrefix(p.key, tagPrefix):
		c.setTag(p)
	default:
		return false
	}
	return true
}

func (c *Class) setTag(p parameter) {
	switch tag, err := ParseTag(c.Driver, p.value); {
	case errors.Is(err, errLoops):
		p.unsupported("is not a usable tag: %v", err)
	case err != nil && c.settings.WarnOnInvalidTag && strings.Contains(p.value, "="):
		p.warn("is left out: %v", err)
	case err != nil:
		p.refuse("is not a usable tag: %v", err)
	default:
		c.tags = append(c.tags, tag)
		if tag.String() != p.raw {
			p.differs(tag.String(), "keeps its spaces")
		}
	}
}

func (c *Class) setAttribute(p parameter) {
	switch {
	case c.setShared(p):
		if p.key == "iops" && c.ebs.iops > 0 {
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
		value = ""
		if p.flag() {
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

// checkEBS checks what no VolumeAttributesClass can change.
func (c Class) checkEBS(r *Refusal) {
	o, known := c.ebs, slices.Contains(ebsFilesystems, c.FSType)
	if !known && c.FSType != "" {
		r.warnf("fstype", "is %.40q, so only claims with volumeMode Block work: the node plugin mounts only %s",
			c.FSType, strings.Join(ebsFilesystems, ", "))
	}
	for _, option := range slices.Sorted(maps.Keys(o.format)) {
		if known && !slices.Contains(formatOptions[option], c.FSType) {
			r.addf(option, "applies to %s, not to %s", strings.Join(formatOptions[option], ", "), c.FSType)
		}
	}
	if o.format["ext4clustersize"] != "" && o.format["ext4bigalloc"] == "" {
		r.addf("ext4ClusterSize", "needs ext4BigAlloc")
	}
	if o.iops > 0 && o.iopsPerGiB > 0 {
		r.addf("iops", "cannot be combined with iopsPerGB: keep one")
	}
	if o.keepRatio == "true" && o.iopsPerGiB <= 0 {
		r.warnf("allowAutoIOPSIncreaseOnModify", "has no effect until the disk has an iopsPerGB")
	}
}

func (o ebsOptions) validRate() bool {
	return o.initializationRate == 0 || o.initializationRate >= 100 && o.initializationRate <= 300
}
