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

// ebsType has the limits of a volume type. If maxIOPS is 0, the type has no IOPS setting.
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
	raiseIOPS, encrypted, awaitInitialized           bool
	kmsKey                                           string
	// ratioTag and keepRatioTag are the values of the tags IOPSPerGb and AllowAutoIOPSIncreaseOnModify, which the stock
	// resizer reads. Each is "" if the class does not set the matching parameter.
	ratioTag, keepRatioTag string
	// format holds the filesystem options for the node plugin, which accepts only lower-case keys.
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

func (c *Class) applyEBSParameter(p parameter) {
	applied := c.applySharedParameter(p)
	switch o := &c.ebs; {
	case applied:
	case formatOptions[p.key] != nil:
		o.setFormat(p)
	case p.key == "iopspergb":
		o.iopsPerGiB = p.parseNumber()
		if p.value != "" {
			o.ratioTag = fmt.Sprint(o.iopsPerGiB)
		}
	case p.key == "allowautoiopspergbincrease":
		o.raiseIOPS = p.parseBool()
	case p.key == "allowautoiopsincreaseonmodify":
		o.keepRatioTag = strconv.FormatBool(p.parseBool())
	case p.key == "encrypted":
		o.encrypted = p.parseBool()
	case p.key == "kmskeyid":
		o.kmsKey = p.value
	case p.key == "volumeinitializationrate":
		o.initializationRate = max(0, p.parseNumber())
		if !o.validInitializationRate() {
			p.warn("must be from 100 to 300 MiB/s, or no snapshot can be restored")
		}
	case p.key == "blockattachuntilinitialized":
		o.awaitInitialized = p.parseBool()
	case p.key == "blockexpress": // Ignored, because every io2 volume is Block Express.
	case p.namesSecret():
		p.warn("has no effect: EBS needs no Secret")
	case p.key == "zone" || p.key == "zones":
		p.refuse("is only for the provisioner kubernetes.io/aws-ebs: use allowedTopologies")
	default:
		p.refuse("is not one that EBS takes: correct or remove it")
	}
}

// applySharedParameter applies a parameter that both a StorageClass and a VolumeAttributesClass can set. It returns
// false if p is not such a parameter.
func (c *Class) applySharedParameter(p parameter) bool {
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
		c.ebs.iops = max(0, p.parseNumber())
	case p.key == "throughput":
		c.ebs.throughput = max(0, p.parseNumber())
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
		p.refuseUnsupported("is not a usable tag: %v", err)
	case err != nil && c.settings.WarnOnInvalidTag && strings.Contains(p.value, "="):
		p.warn("is left out: %v", err)
	case err != nil:
		p.refuse("is not a usable tag: %v", err)
	default:
		c.tags = append(c.tags, tag)
		if tag.String() != p.raw {
			p.warnStockDiffers(tag.String(), "keeps its spaces")
		}
	}
}

func (c *Class) applyAttributeParameter(p parameter) {
	applied := c.applySharedParameter(p)
	switch {
	case applied:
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
		enabled := p.parseBool()
		if enabled {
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

// checkEBS checks the parameters that a VolumeAttributesClass cannot change.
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
	if o.keepRatioTag == "true" && o.iopsPerGiB <= 0 {
		r.warnf("allowAutoIOPSIncreaseOnModify", "has no effect until the disk has an iopsPerGB")
	}
}

func (o ebsOptions) validInitializationRate() bool {
	return o.initializationRate == 0 || o.initializationRate >= 100 && o.initializationRate <= 300
}
