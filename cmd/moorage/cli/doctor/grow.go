package doctor

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

const growTopic = "grow"

// checkGrow reports what would keep the duty grow from seeing a disk fill, or from growing its claim.
func (v *checker) checkGrow(ctx context.Context, controller *stockDeployment) {
	v.checkGrowAnnotations()
	if !v.settings.Does(config.Grow) {
		v.checkLimitsWithoutDuty()
		return
	}
	growing := slices.DeleteFunc(v.api.Claims.List(), func(claim *corev1.PersistentVolumeClaim) bool {
		return v.growPolicyOf(claim).Limit == 0
	})
	v.checkExpansion(growing, controller)
	v.checkSizeOwners(ctx, len(growing))
	if v.settings.Grow.KubeletInsecureTLS {
		v.Add(growTopic, checklist.OK, "", "kubelets' certificates are not verified, because of --kubelet-insecure-tls")
	}
	// Until the duty is on, the chart has not granted its permissions, and no kubelet has been read.
	if v.installed != nil && v.installed.Does(config.Grow) {
		v.checkStatsAccount(ctx)
		v.checkKubelets(ctx)
	}
}

func (v *checker) growPolicyOf(claim *corev1.PersistentVolumeClaim) growth.Policy {
	policy, _ := growth.PolicyOf(claim, v.api.Classes.Get("", volume.ClassOf(claim)))
	return policy
}

// checkGrowAnnotations only warns about claims, because any tenant can annotate one.
func (v *checker) checkGrowAnnotations() {
	for _, name := range namesWhere(v.api.Classes.List(), hasMalformedGrowth) {
		_, err := growth.Parse(v.api.Classes.Get("", name).Annotations)
		v.Add(growTopic, checklist.Failure, "Correct the annotation. Until then, Moorage grows no claim of this class",
			"%v", &growth.Malformed{OnClass: true, Name: name, Err: err})
	}
	if malformed := claimsWhere(v.api.Claims.List(), hasMalformedGrowth); len(malformed) > 0 {
		v.Add(growTopic, checklist.Warning, "Run moorage explain for each claim, and correct the annotation that it names",
			"these claims do not grow, because their annotation %s or %s is invalid: %s",
			volume.AnnGrowLimit, volume.AnnGrowAt, terminal.AbbreviateList(malformed))
	}
}

type annotated interface{ GetAnnotations() map[string]string }

func hasMalformedGrowth[T annotated](obj T) bool {
	_, err := growth.Parse(obj.GetAnnotations())
	return err != nil
}

func hasGrowLimit[T annotated](obj T) bool {
	parsed, _ := growth.Parse(obj.GetAnnotations())
	return parsed.Limit > 0
}

func (v *checker) checkLimitsWithoutDuty() {
	var limited []string
	for _, name := range namesWhere(v.api.Classes.List(), hasGrowLimit) {
		limited = append(limited, "StorageClass "+name)
	}
	for _, name := range claimsWhere(v.api.Claims.List(), hasGrowLimit) {
		limited = append(limited, "claim "+name)
	}
	if len(limited) > 0 {
		v.Add(growTopic, checklist.Warning, "Add grow to duties in the chart's values, or remove the annotations",
			"the duty grow is off, so the annotation %s has no effect on: %s",
			volume.AnnGrowLimit, terminal.AbbreviateList(limited))
	}
}

// checkExpansion checks that a raised request would be admitted, and that a resizer would act on it.
func (v *checker) checkExpansion(growing []*corev1.PersistentVolumeClaim, controller *stockDeployment) {
	isUsed := map[string]bool{}
	for _, claim := range growing {
		isUsed[volume.ClassOf(claim)] = true
	}
	classes := slices.DeleteFunc(v.api.Classes.List(), func(class *storagev1.StorageClass) bool {
		return !isUsed[class.Name] && !hasGrowLimit(class)
	})
	forbidding := namesWhere(classes, func(class *storagev1.StorageClass) bool {
		return !ptr.Deref(class.AllowVolumeExpansion, false)
	})
	if len(forbidding) > 0 {
		v.Add(growTopic, checklist.Warning, "If a class's driver can expand volumes, set allowVolumeExpansion: true on it",
			"these StorageClasses do not allow expansion, so their claims cannot grow despite %s: %s",
			volume.AnnGrowLimit, terminal.AbbreviateList(forbidding))
	}
	if controller == nil {
		return
	}
	_, hasResizer := controller.sidecar(resizerName)
	if !hasResizer && slices.ContainsFunc(classes, func(class *storagev1.StorageClass) bool {
		return volume.DriverOf(class.Provisioner) == controller.cloud.Driver()
	}) {
		v.Add(growTopic, checklist.Failure, "Add the sidecar "+resizerName+" to the driver's installation",
			"Deployment %s has no %s, so no disk grows when Moorage raises a request", controller.Name, resizerName)
	}
}

// checkSizeOwners lists the claims again, because the cache does not keep their field managers.
func (v *checker) checkSizeOwners(ctx context.Context, withLimit int) {
	if withLimit == 0 {
		v.Add(growTopic, checklist.OK, "", "no claim has a limit in %s, so Moorage only reports usage", volume.AnnGrowLimit)
		return
	}
	var live corev1.PersistentVolumeClaimList
	listed := v.warnOnError(growTopic, v.api.Client.List(ctx, &live))
	if !listed {
		return
	}
	owned := map[string]bool{}
	for i := range live.Items {
		claim := &live.Items[i]
		owner := growth.OwnerOf(claim, growth.IsOfReplica(claim, v.api.PodsNaming(claim.Namespace, claim.Name)))
		if policy := v.growPolicyOf(claim); policy.Limit > 0 && !owner.Permits(policy) {
			owned[claim.Namespace+"/"+claim.Name] = true
		}
	}
	v.Add(growTopic, checklist.OK, "", "claims with a limit, on themselves or on their class: %d", withLimit)
	if len(owned) > 0 {
		v.Add(growTopic, checklist.Warning, "When one of these claims needs more room, change the size in its manifest. "+
			"Its event GrowthBlocked then names that size, and says how to allow automatic growth",
			"these claims have a limit but do not grow automatically, because a tool such as Helm or Flux may set "+
				"their size: %s", terminal.AbbreviateList(slices.Sorted(maps.Keys(owned))))
	}
}

// claimsWhere returns the namespace and name of the claims that match.
func claimsWhere(all []*corev1.PersistentVolumeClaim, matches func(*corev1.PersistentVolumeClaim) bool) []string {
	var names []string
	for _, claim := range all {
		if matches(claim) {
			names = append(names, claim.Namespace+"/"+claim.Name)
		}
	}
	slices.Sort(names)
	return names
}
