// Package growth has the rules for making a claim larger, which the duty grow, moorage resize and the webhook share:
// the annotations, who owns a claim's size, and what limits that size.
package growth

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/volume"
)

// DefaultPercent is the usage at which a claim grows, unless an annotation says otherwise.
const DefaultPercent = 80

// Off is the limit with which a claim opts out of its class's growth.
const Off = "off"

// Policy is what the annotations of a claim and its class ask for.
type Policy struct {
	// Limit is in bytes. It is 0 if the claim is not to grow.
	Limit int64
	// LimitedByClass says that Limit is the class's. OwnLimit says that the claim has a limit too.
	LimitedByClass, OwnLimit bool
	// Percent is the usage at which the claim grows.
	Percent int
}

// Annotations are the settings on one object. A setting that is absent is 0.
type Annotations struct {
	Limit   int64
	Off     bool
	Percent int
}

// Parse reads the annotations of a claim or a class. Its error names the annotation.
func Parse(annotations map[string]string) (a Annotations, err error) {
	if text, has := annotations[volume.AnnGrowLimit]; has {
		word := strings.ToLower(strings.TrimSpace(text))
		a.Off = word == Off || word == "false" || word == "0" // YAML reads a bare off as false.
		if !a.Off {
			a.Limit, err = ParseSize(text)
		}
		if err != nil {
			return Annotations{}, fmt.Errorf("%s: %w", volume.AnnGrowLimit, err)
		}
	}
	if text, has := annotations[volume.AnnGrowAt]; has {
		a.Percent, err = strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")))
		if err != nil || a.Percent < 10 || a.Percent > 99 {
			return Annotations{}, fmt.Errorf("%s: %.40q is not a whole percentage from 10%% to 99%%", volume.AnnGrowAt, text)
		}
	}
	return a, nil
}

// Malformed is the error for an annotation that cannot be read.
type Malformed struct {
	OnClass bool
	// Name is the name of the claim or of the class.
	Name string
	Err  error
}

func (m *Malformed) Error() string {
	kind := "claim"
	if m.OnClass {
		kind = "StorageClass"
	}
	return fmt.Sprintf("%s %q has an invalid annotation %v", kind, m.Name, m.Err)
}

// PolicyOf combines the annotations of a claim and of its class, which may be nil. If an annotation is malformed, the
// claim is not to grow.
func PolicyOf(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (Policy, *Malformed) {
	own, err := Parse(claim.Annotations)
	if err != nil {
		return Policy{}, &Malformed{Name: claim.Name, Err: err}
	}
	var ofClass Annotations
	if class != nil {
		ofClass, err = Parse(class.Annotations)
	}
	switch {
	case err != nil:
		return Policy{}, &Malformed{OnClass: true, Name: class.Name, Err: err}
	case own.Off || ofClass.Off:
		return Policy{}, nil
	}
	p := Policy{Limit: own.Limit, OwnLimit: own.Limit > 0, Percent: cmp.Or(own.Percent, ofClass.Percent, DefaultPercent)}
	if ofClass.Limit > 0 && (own.Limit == 0 || ofClass.Limit <= own.Limit) {
		p.Limit, p.LimitedByClass = ofClass.Limit, true
	}
	return p, nil
}
