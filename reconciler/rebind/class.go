package rebind

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/savedclaim"
	"moorage.dev/moorage/internal/volume"
)

var (
	// templateAction matches an action of a Go template, as in the EBS driver's tags.
	templateAction = regexp.MustCompile(`\{\{.*?\}\}`)
	claimField     = regexp.MustCompile(`\$?\.PVCName(space)?\b`)
	// claimVariable matches a variable in a Secret's name, or in the directory of a share.
	claimVariable = regexp.MustCompile(`\$\{pvc\.(?:metadata\.)?(name|namespace|annotations\['([^']+)'\])\}`)
)

// temporaryClass returns the class from which a copy is provisioned. The copy's claim has a temporary name, so the
// class's templates are filled in for the user's claim. No free PV has this class, so a binder cannot bind one instead.
//
// withoutNode is for a zone that has no node yet, where the class itself must name the zone.
func temporaryClass(
	r moving.Record, wanted *storagev1.StorageClass, source *corev1.PersistentVolume, withoutNode bool,
) *storagev1.StorageClass {
	sc := wanted.DeepCopy()
	sc.ObjectMeta = metav1.ObjectMeta{
		Name: moving.TemporaryName(r.ID, copyRole), Labels: map[string]string{moving.Label: r.ID},
	}
	// Only the record on the PV names this class. If the PV is erased first, Kubernetes deletes the class.
	sc.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "v1", Kind: "PersistentVolume", Name: source.Name, UID: source.UID},
	}
	// With Delete, the provisioner removes a disk that arrives after an undo has deleted its claim.
	sc.ReclaimPolicy = new(corev1.PersistentVolumeReclaimDelete)
	sc.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	for name, value := range sc.Parameters {
		sc.Parameters[name] = fillTemplates(value, r.To.Claim)
	}
	if withoutNode && r.Copy.Zone != "" {
		sc.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
		sc.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
				{Key: ZoneKeyOf(source), Values: []string{string(r.Copy.Zone)}},
			},
		}}
	}
	return sc
}

// fillTemplates replaces each reference to the claim, and leaves the rest of a template to the provisioner.
func fillTemplates(text string, claim savedclaim.Claim) string {
	text = templateAction.ReplaceAllStringFunc(text, func(action string) string {
		return claimField.ReplaceAllStringFunc(action, func(field string) string {
			if strings.HasSuffix(field, "space") {
				return strconv.Quote(claim.Namespace)
			}
			return strconv.Quote(claim.Name)
		})
	})
	return claimVariable.ReplaceAllStringFunc(text, func(variable string) string {
		switch found := claimVariable.FindStringSubmatch(variable); found[1] {
		case "name":
			return claim.Name
		case "namespace":
			return claim.Namespace
		default:
			// A tenant writes the annotation, so it must not be able to add template text.
			if value := claim.Annotations[found[2]]; len(validation.IsDNS1123Subdomain(value)) == 0 {
				return value
			}
			return variable
		}
	})
}

// ZoneKeyOf returns the node label by which a PV's driver names zones.
func ZoneKeyOf(pv *corev1.PersistentVolume) string {
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		for _, term := range affinity.Required.NodeSelectorTerms {
			for _, rule := range term.MatchExpressions {
				if slices.Contains(volume.ZoneKeys, rule.Key) {
					return rule.Key
				}
			}
		}
	}
	return corev1.LabelTopologyZone
}
