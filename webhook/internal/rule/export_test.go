package rule_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/webhook/internal/rule"
)

// provisioned is a provisioner's new PV for the claim shop/data with this UID.
func provisioned(uid types.UID, changes ...func(*pv)) *pv {
	v := disk("a", "a")
	v.Annotations = map[string]string{storagehelpers.AnnDynamicallyProvisioned: "ebs.csi.aws.com"}
	v.Spec.PersistentVolumeReclaimPolicy, v.Status.Phase = corev1.PersistentVolumeReclaimDelete, corev1.VolumePending
	v.Spec.ClaimRef = volume.ClaimRef("shop", "data", uid)
	return with(v, changes...)
}

func inPhase(phase corev1.PersistentVolumePhase) func(*pv) {
	return func(v *pv) { v.Status.Phase = phase }
}

func annotated(key, value string) func(*pv) { return func(v *pv) { v.Annotations[key] = value } }

func withPolicy(policy corev1.PersistentVolumeReclaimPolicy) func(*pv) {
	return func(v *pv) { v.Spec.PersistentVolumeReclaimPolicy = policy }
}

func liveClaim(volumeName string) *pvc {
	return with(claim("data", ""), func(c *pvc) { c.UID, c.Spec.VolumeName = "live", volumeName })
}

func rulesOver(have ...cache.Object) rule.Rules {
	return rule.Rules{Cluster: cache.New(have...), Settings: &config.Run{}}
}

// wantClaimRef takes "unchanged", or the UID of the new claimRef.
func wantClaimRef(t *testing.T, name string, change rule.Change, want types.UID) {
	t.Helper()
	switch ref := change.ClaimRef; {
	case ref == nil && want == "unchanged":
	case ref == nil || *ref != *volume.ClaimRef("shop", "data", want) || len(change.Proof) == 0:
		t.Errorf("%s: the change is %+v, want the UID %q", name, change, want)
	}
}

func TestAnExportedVolumeIsReserved(t *testing.T) {
	bound := inPhase(corev1.VolumeBound)
	writtenBy := func(manager string, operation metav1.ManagedFieldsOperationType, fields string) func(*pv) {
		return func(v *pv) {
			v.ManagedFields = []metav1.ManagedFieldsEntry{
				{Manager: manager, Operation: operation, FieldsV1: metav1.NewFieldsV1(fields)},
			}
		}
	}
	const finalizer = `{"f:metadata":{"f:finalizers":{"v:\"kubernetes.io/pv-protection\"":{}}}}`
	recycle := annotated(volume.AnnReclaim, "recycle")
	retain := withPolicy(corev1.PersistentVolumeReclaimRetain)
	deleted := with(liveClaim("a"), func(c *pvc) { c.DeletionTimestamp = &metav1.Time{} })
	for name, c := range map[string]struct {
		volume *pv
		have   objects
		want   types.UID
	}{
		"status Bound": {provisioned("stale", bound), nil, ""},
		"policy Recycle": {provisioned("stale", bound, withPolicy(corev1.PersistentVolumeReclaimRecycle)), nil,
			""},
		"recycled by Moorage":       {provisioned("stale", bound, retain, recycle), nil, ""},
		"static":                    {provisioned("stale", func(v *pv) { v.Annotations = nil }), nil, ""},
		"applied":                   {provisioned("stale", annotated(corev1.LastAppliedConfigAnnotation, "{}")), nil, ""},
		"applied on the server":     {provisioned("stale", writtenBy("flux", "Apply", "{}")), nil, ""},
		"created by kubectl":        {provisioned("stale", writtenBy("kubectl-create", "Update", "{}")), nil, ""},
		"with a stored finalizer":   {provisioned("stale", writtenBy("script", "Update", finalizer)), nil, ""},
		"its claim came first":      {provisioned("stale"), objects{liveClaim("a")}, "live"},
		"that claim is deleted":     {provisioned("stale", bound), objects{deleted}, ""},
		"the claim has another":     {provisioned("stale", bound), objects{liveClaim("b")}, ""},
		"its own claim exists":      {provisioned("live", bound), objects{liveClaim("a")}, "unchanged"},
		"a provisioner's":           {provisioned("stale", writtenBy("csi-provisioner", "Update", "{}")), nil, "unchanged"},
		"one for a replaced claim":  {provisioned("stale"), objects{liveClaim("")}, "unchanged"},
		"retained":                  {provisioned("stale", bound, retain), nil, "unchanged"},
		"released before an export": {provisioned("stale", inPhase(corev1.VolumeReleased)), nil, "unchanged"},
		"in a scrub":                {provisioned("stale", bound, annotated(volume.AnnRecycling, "{}")), nil, "unchanged"},
	} {
		change := rulesOver(c.have...).Mutate(c.volume)
		wantClaimRef(t, name, change, c.want)
		if value, set := change.Annotations[storagehelpers.AnnBoundByController]; change.ClaimRef != nil &&
			(!set || value != "") {
			t.Errorf("%s: bound-by-controller stays, so a binder may drop the reservation", name)
		}
	}
}

func TestAnExportDoesNotReplaceAClaimRef(t *testing.T) {
	marked, retain := annotated(volume.AnnExportedUID, "stale"), withPolicy(corev1.PersistentVolumeReclaimRetain)
	another := func(v *pv) { v.Spec.ClaimRef.Name = "another" }
	for name, c := range map[string]struct {
		old, next *pv
		want      types.UID
	}{
		"over a reservation":      {provisioned("", marked), provisioned("stale"), ""},
		"over a binding":          {provisioned("live", marked), provisioned("stale", retain), "live"},
		"over a free volume":      {provisioned("", marked, func(v *pv) { v.Spec.ClaimRef = nil }), provisioned("stale"), ""},
		"an older export":         {provisioned("live"), provisioned("older"), "live"},
		"a binder's write":        {provisioned("", marked), provisioned("live"), "unchanged"},
		"a move gives a copy up":  {provisioned("live"), provisioned(moving.NoClaim), "unchanged"},
		"a scrub hands it back":   {provisioned("scrub", marked, another), provisioned("gone"), "unchanged"},
		"nothing would be erased": {provisioned("live"), provisioned("older", retain), "unchanged"},
	} {
		wantClaimRef(t, name, rulesOver(liveClaim("a")).MutateVolumeUpdate(c.old, c.next), c.want)
	}
}

func TestAnExportedClaimIsUnmarkedOnlyForItsVolume(t *testing.T) {
	marked := annotated(volume.AnnExportedUID, "stale")
	exported := with(liveClaim("a"),
		func(c *pvc) { c.Annotations = map[string]string{storagehelpers.AnnBindCompleted: "yes"} })
	for have, want := range map[*pv]bool{
		provisioned("", marked): true, provisioned(""): false, provisioned("stale", marked): false,
		provisioned("", marked, func(v *pv) { v.Spec.ClaimRef.Namespace = "other" }): false,
	} {
		if _, got := rulesOver(have).Mutate(exported).Annotations[storagehelpers.AnnBindCompleted]; got != want {
			t.Errorf("with the claimRef %+v and %v, bind-completed is removed: %t", have.Spec.ClaimRef, have.Annotations, got)
		}
	}
}
