package bind

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// migrateVolume hands a PV that an in-tree plugin created to the CSI driver that replaced the plugin. It sets the
// migrated-to annotation, which the driver's sidecars check. It also removes the in-tree finalizer, which nothing else
// would remove. That finalizer is removed from a PV of any plugin if the reclaim policy is not Delete.
func migrateVolume(pv *corev1.PersistentVolume) (engine.Step, bool) {
	provisioner := pv.Annotations[storagehelpers.AnnDynamicallyProvisioned]
	driver := string(volume.MigratedTo(provisioner))
	obsolete := func(finalizer string) bool {
		return (driver != "" || !deletedOnRelease(pv)) && finalizer == storagehelpers.PVDeletionInTreeProtectionFinalizer
	}
	if provisioner == "" ||
		pv.Annotations[storagehelpers.AnnMigratedTo] == driver && !slices.ContainsFunc(pv.Finalizers, obsolete) {
		return engine.Step{}, false
	}
	why := whyMigrated(pv.Name, provisioner)
	if pv.Annotations[storagehelpers.AnnMigratedTo] == driver {
		why = reason.FinalizerUpdated.Withf("no in-tree plugin is going to delete volume %q", pv.Name)
	}
	return engine.Patch(pv, why, func(pv *corev1.PersistentVolume) {
		setMigratedTo(&pv.ObjectMeta, driver)
		pv.Finalizers = slices.DeleteFunc(pv.Finalizers, obsolete)
	}), true
}

func migrateClaim(claim *corev1.PersistentVolumeClaim) (engine.Step, bool) {
	provisioner := cmp.Or(claim.Annotations[storagehelpers.AnnStorageProvisioner],
		claim.Annotations[storagehelpers.AnnBetaStorageProvisioner])
	driver := string(volume.MigratedTo(provisioner))
	if provisioner == "" || claim.Annotations[storagehelpers.AnnMigratedTo] == driver {
		return engine.Step{}, false
	}
	why := whyMigrated(claim.Name, provisioner)
	return engine.Patch(claim, why, func(c *corev1.PersistentVolumeClaim) { setMigratedTo(&c.ObjectMeta, driver) }), true
}

func whyMigrated(name, provisioner string) reason.Reason {
	return reason.Migrated.Withf("%q, of provisioner %q, is served by driver %q",
		name, provisioner, volume.DriverOf(provisioner))
}

func setMigratedTo(meta *metav1.ObjectMeta, driver string) {
	if driver == "" {
		delete(meta.Annotations, storagehelpers.AnnMigratedTo)
		return
	}
	metav1.SetMetaDataAnnotation(meta, storagehelpers.AnnMigratedTo, driver)
}
