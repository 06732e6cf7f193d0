package growth

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/volume"
)

// AnnSize is on a StatefulSet. It has the size with which the claims of new replicas start, for each claim template, as
// in data=200Gi,logs=20Gi.
const AnnSize = volume.Prefix + "size"

// TemplateSizes is the value of AnnSize: a size in bytes for some of a StatefulSet's claim templates.
type TemplateSizes map[string]int64

// String returns the annotation's value.
func (s TemplateSizes) String() string {
	var entries []string
	for _, template := range slices.Sorted(maps.Keys(s)) {
		entries = append(entries, template+"="+Quantity(s[template]).String())
	}
	return strings.Join(entries, ",")
}

// TemplateNames returns the names of a StatefulSet's claim templates.
func TemplateNames(set *appsv1.StatefulSet) (names []string) {
	for i := range set.Spec.VolumeClaimTemplates {
		names = append(names, set.Spec.VolumeClaimTemplates[i].Name)
	}
	return names
}

// TemplateSizesOf reads a StatefulSet's annotation. Its error names the StatefulSet and the annotation.
func TemplateSizesOf(set *appsv1.StatefulSet) (TemplateSizes, error) {
	sizes, err := ParseTemplateSizes(set.Annotations[AnnSize], TemplateNames(set))
	if err != nil {
		return nil, fmt.Errorf("StatefulSet %q has an invalid annotation %w", set.Name, err)
	}
	return sizes, nil
}

// spaceBeforeEntry finds entries that only spaces separate, as after YAML has folded their lines.
var spaceBeforeEntry = regexp.MustCompile(`\s+([\w.-]+\s*[=:])`)

// ParseTemplateSizes reads a value of AnnSize for a StatefulSet that has these claim templates. With only one template,
// a size needs no name. The error names the annotation, and then no entry counts.
func ParseTemplateSizes(text string, templates []string) (TemplateSizes, error) {
	sizes := TemplateSizes{}
	isSeparator := func(r rune) bool { return strings.ContainsRune(",;\r\n", r) }
	for entry := range strings.FieldsFuncSeq(spaceBeforeEntry.ReplaceAllString(text, ",$1"), isSeparator) {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		if err := sizes.add(strings.TrimSpace(entry), templates); err != nil {
			return nil, fmt.Errorf("%s: %w", AnnSize, err)
		}
	}
	return sizes, nil
}

func (s TemplateSizes) add(entry string, templates []string) (err error) {
	name, size, isNamed := strings.Cut(strings.Replace(entry, ":", "=", 1), "=")
	switch {
	case len(templates) == 0:
		return fmt.Errorf("%.40q has no effect, because the StatefulSet has no volumeClaimTemplates", entry)
	case !isNamed && len(templates) > 1:
		return fmt.Errorf("%.40q is not TEMPLATE=SIZE, such as %s=200Gi", entry, templates[0])
	case !isNamed:
		name, size = templates[0], entry
	}
	name = strings.ToLower(strings.TrimSpace(name))
	switch {
	case !slices.Contains(templates, name):
		return fmt.Errorf("there is no claim template %.63q, only %.200s", name, strings.Join(templates, ", "))
	case s[name] > 0:
		return fmt.Errorf("claim template %q has more than one size", name)
	}
	s[name], err = ParseSize(strings.TrimSpace(size))
	return err
}

// HasReplicaLabels reports whether a claim has the labels that a StatefulSet gives to the claims that it creates.
func HasReplicaLabels(claim *corev1.PersistentVolumeClaim, set *appsv1.StatefulSet) bool {
	for key, value := range ptr.Deref(set.Spec.Selector, metav1.LabelSelector{}).MatchLabels {
		if claim.Labels[key] != value {
			return false
		}
	}
	return true
}
