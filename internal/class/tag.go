package class

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"unicode/utf8"

	"moorage.dev/moorage/internal/cloud"
)

// Tag is a tag of an EBS volume, or an entry in a Cinder volume's metadata.
type Tag struct {
	key, text string
	// template is nil if text is a literal value.
	template *template.Template
}

// templateData holds the names that a tag's template can use.
type templateData struct{ PVCName, PVCNamespace, PVName string }

var sampleData = templateData{PVCName: "c", PVCNamespace: "n", PVName: "v"}

// tagRules are a cloud's length limits for tags, and the keys that the cloud or the stock driver reserves.
type tagRules struct {
	keyLength, valueLength int
	reserved               *regexp.Regexp
}

const (
	maxEBSTags  = 50
	maxTemplate = 4096
)

var tagRulesByDriver = map[cloud.Driver]tagRules{
	cloud.EBS: {128, 256,
		regexp.MustCompile(`^(CSIVolume(Snapshot)?Name$|kubernetes\.io|ebs\.csi\.aws\.com/|(?i:aws:))`)},
	cloud.Cinder: {255, 255,
		regexp.MustCompile(`^(cinder\.csi\.openstack\.org/cluster|csi\.storage\.k8s\.io/(pvc/name|pvc/namespace|pv/name))$`)},
}

// loopingAction matches the template actions that could make a template run forever.
var loopingAction = regexp.MustCompile(`\{\{-?\s*(range|template|block|define)\b`)

var errLoops = errors.New("may not loop or call templates")

// templateFuncs are the stock driver's template functions. The text is the last argument, so that it can be piped in.
var templateFuncs = template.FuncMap{
	"toUpper":   strings.ToUpper,
	"toLower":   strings.ToLower,
	"contains":  func(part, text string) bool { return strings.Contains(text, part) },
	"index":     func(part, text string) int { return strings.Index(text, part) },
	"lastIndex": func(part, text string) int { return strings.LastIndex(text, part) },
	"field": func(separator string, i int, text string) (string, error) {
		fields := strings.Split(text, separator)
		if i < 0 || i >= len(fields) {
			return "", fmt.Errorf("%q has no field %d", text, i)
		}
		return fields[i], nil
	},
	"substring": func(start, end int, text string) string {
		if end < 0 || end > len(text) {
			end = len(text)
		}
		return text[min(max(start, 0), end):end]
	},
}

// ParseTag reads "key=value". The value may be a Go template over .PVCName, .PVCNamespace and .PVName.
func ParseTag(driver cloud.Driver, text string) (Tag, error) {
	key, value, paired := strings.Cut(text, "=")
	tag := Tag{key: trim(key), text: trim(value)}
	switch {
	case !paired:
		return Tag{}, fmt.Errorf("%.80q is not of the form KEY=VALUE", text)
	case len(value) > maxTemplate:
		return Tag{}, fmt.Errorf("the value of %.80q is longer than %d bytes", key, maxTemplate)
	case loopingAction.MatchString(value):
		return Tag{}, fmt.Errorf("the template of %.80q %w", key, errLoops)
	case !strings.Contains(value, "{{"):
		_, err := tag.valueFor(driver, sampleData)
		return tag, err
	}
	var err error
	tag.template, err = template.New(tag.key).Funcs(templateFuncs).Parse(tag.text)
	if err != nil {
		return Tag{}, err
	}
	// Check only the key here. Whether the template can be executed depends on the claim.
	return tag, tag.checkKey(driver)
}

func (t Tag) String() string { return t.key + "=" + t.text }

func (t Tag) checkKey(driver cloud.Driver) error {
	rules := tagRulesByDriver[driver]
	switch {
	case t.key == "":
		return errors.New("the key is empty")
	case utf8.RuneCountInString(t.key) > rules.keyLength:
		return fmt.Errorf("the key %.40q... is longer than %d characters", t.key, rules.keyLength)
	case rules.reserved.MatchString(t.key):
		return fmt.Errorf("the key %q is reserved", t.key)
	default:
		return nil
	}
}

func (t Tag) valueFor(driver cloud.Driver, n templateData) (string, error) {
	if err := t.checkKey(driver); err != nil {
		return "", err
	}
	value := t.text
	if t.template != nil {
		var filled strings.Builder
		if err := t.template.Execute(&filled, n); err != nil {
			return "", err
		}
		value = filled.String()
	}
	if most := tagRulesByDriver[driver].valueLength; utf8.RuneCountInString(value) > most {
		return "", fmt.Errorf("the value of %q is longer than %d characters", t.key, most)
	}
	return value, nil
}

// tagsFor returns exactly the tags that the stock driver would set. Do not add any: the stock driver may have to repeat
// Moorage's request, and EC2 honours a repeated token only for an identical request (P10).
func (c Class) tagsFor(o Order, r *Refusal) map[string]string {
	var n templateData
	tags, namePrefix := c.ebsTags(o.Name), "kubernetes.io/created-for/"
	if c.Driver == cloud.Cinder {
		tags, namePrefix = map[string]string{"cinder.csi.openstack.org/cluster": c.settings.ClusterID}, sidecarPrefix
	}
	if c.settings.ExtraCreateMetadata {
		n = templateData{PVCName: o.Claim.Name, PVCNamespace: o.Claim.Namespace, PVName: o.Name}
		tags[namePrefix+"pvc/name"] = n.PVCName
		tags[namePrefix+"pvc/namespace"] = n.PVCNamespace
		tags[namePrefix+"pv/name"] = n.PVName
	}
	for _, tag := range slices.Concat(c.tags, c.settings.ExtraTags) {
		switch value, err := tag.valueFor(c.Driver, n); {
		case err == nil:
			tags[tag.key] = value
		case !c.settings.WarnOnInvalidTag:
			r.addf("", "tag %q: %v", tag.key, err)
		}
	}
	return tags
}

func (c Class) ebsTags(name string) map[string]string {
	tags := map[string]string{"CSIVolumeName": name, "ebs.csi.aws.com/cluster": "true"}
	if id := c.settings.ClusterID; c.settings.TagClusterID {
		tags["kubernetes.io/cluster/"+id], tags["Name"] = "owned", id+"-dynamic-"+name
		tags["KubernetesCluster"], tags["ebs.csi.aws.com/cluster-name"] = id, id
	}
	if c.ebs.ratioTag != "" {
		tags["ebs.csi.aws.com/IOPSPerGb"] = c.ebs.ratioTag
	}
	if c.ebs.keepRatioTag != "" {
		tags["ebs.csi.aws.com/AllowAutoIOPSIncreaseOnModify"] = c.ebs.keepRatioTag
	}
	return tags
}
