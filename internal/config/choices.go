package config

import (
	"fmt"
	"slices"
	"strings"

	"moorage.dev/moorage/internal/cloud"
)

// Mode says whether kube-controller-manager's binder and attach controller are on.
type Mode string

// The modes.
const (
	Beside  Mode = "beside"
	Replace Mode = "replace"
)

// Duty is a job that an operator hands to the reconciler.
type Duty string

// The duties.
const (
	Bind      Duty = "bind"
	Recycle   Duty = "recycle"
	Provision Duty = "provision"
	Attach    Duty = "attach"
	Failover  Duty = "failover"
	Fence     Duty = "fence"
	Undelete  Duty = "undelete"
	Grow      Duty = "grow"
)

// Duties lists all duties. cloudDuties lists the duties that need a cloud.
var (
	Duties      = []Duty{Bind, Recycle, Provision, Attach, Failover, Fence, Undelete, Grow}
	cloudDuties = []Duty{Provision, Attach, Failover, Fence}
)

// Cloud is the cloud that the cluster's disks are in.
type Cloud string

// The clouds.
const (
	NoCloud   Cloud = "none"
	AWS       Cloud = "aws"
	OpenStack Cloud = "openstack"
)

// Driver returns the cloud's stock CSI driver, or "" for no cloud.
func (c Cloud) Driver() cloud.Driver {
	switch c {
	case AWS:
		return cloud.EBS
	case OpenStack:
		return cloud.Cinder
	default:
		return ""
	}
}

// CloudOf identifies a disk's cloud from the format of the disk's ID.
func CloudOf(id cloud.DiskID) (Cloud, error) {
	for _, c := range []Cloud{AWS, OpenStack} {
		if cloud.CheckDiskID(c.Driver(), id) == nil {
			return c, nil
		}
	}
	return NoCloud, fmt.Errorf(
		"%.80q is neither the ID of an EBS volume, such as vol-0123456789abcdef0, nor the UUID of a Cinder volume", id)
}

// Component is one of the three parts of the binary.
type Component string

// The components.
const (
	Webhook    Component = "webhook"
	Extender   Component = "extender"
	Reconciler Component = "reconciler"
)

// Choice is a flag that takes one of a few words, in any letter case.
type Choice[T ~string] struct {
	Value   *T
	Allowed []T
}

// OneOf sets value to byDefault, and returns a flag that accepts byDefault or one of others.
func OneOf[T ~string](value *T, byDefault T, others ...T) *Choice[T] {
	*value = byDefault
	return &Choice[T]{Value: value, Allowed: append([]T{byDefault}, others...)}
}

func (c *Choice[T]) String() string { return string(*c.Value) }

// Type is shown in the help.
func (c *Choice[T]) Type() string { return join(c.Allowed, "|") }

// Set implements pflag.Value. It accepts one of the allowed words.
func (c *Choice[T]) Set(text string) error {
	word := T(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains(c.Allowed, word) {
		return fmt.Errorf("%q is not one of %s", text, join(c.Allowed, ", "))
	}
	*c.Value = word
	return nil
}

// choices is a flag that takes a comma-separated list. Its first use replaces the default, and later uses append.
type choices[T ~string] struct {
	values  *[]T
	allowed []T
	given   bool
}

func (c *choices[T]) String() string { return join(*c.values, ",") }
func (c *choices[T]) Type() string   { return "list" }

func (c *choices[T]) Set(text string) error {
	if !c.given {
		*c.values, c.given = nil, true
	}
	var unknown []string
	for word := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(word) == "" {
			continue
		}
		var value T
		err := (&Choice[T]{Value: &value, Allowed: c.allowed}).Set(word)
		switch {
		case err != nil:
			unknown = append(unknown, fmt.Sprintf("%q", word))
		case !slices.Contains(*c.values, value):
			*c.values = append(*c.values, value)
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("%s: not among %s", strings.Join(unknown, ", "), join(c.allowed, ", "))
	}
	return nil
}

// Join formats words as a comma-separated flag value.
func Join[T ~string](words []T) string { return join(words, ",") }

func join[T ~string](words []T, separator string) string {
	texts := make([]string, len(words))
	for i, word := range words {
		texts[i] = string(word)
	}
	return strings.Join(texts, separator)
}
