package cinder

import (
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// Traits is how Cinder and Nova differ from other clouds.
var Traits = &cloud.Traits{
	Name: "Cinder", Driver: cloud.Cinder, ProviderIDPrefix: "openstack://",
	UnsupportedVolume: unsupportedVolume,

	// The stock driver can turn these into scheduler hints.
	IgnoredAnnotations: []string{"cinder.csi.openstack.org/affinity", "cinder.csi.openstack.org/anti-affinity"},
	NameTags:           []string{"csi.storage.k8s.io/pv/name", "kubernetes.io/created-for/pv/name"},

	ZoneKeys: []string{volume.CinderZoneKey, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone},
	OwnZones: true, CopiesMayKeepZone: true,

	// Nova works on one server's disks in turn, so calls would time out in its queue. Cinder has one status for a volume,
	// so one server's attach or detach makes another's fail.
	DeviceKey: "DevicePath", SerialAttach: true, DetachMayRevert: true,
}

// Traits implements cloud.Provider.
func (*Provider) Traits() *cloud.Traits { return Traits }

// annDeletionSecret is where the stock provisioner notes a class's Secret on a PV.
const annDeletionSecret = "volume.kubernetes.io/provisioner-deletion-secret-name"

// unsupportedVolume goes by the Secrets in which the stock driver looks up which of several clouds a volume is in.
func unsupportedVolume(pv *corev1.PersistentVolume) string {
	if csi := pv.Spec.CSI; csi != nil && csi.Driver == string(cloud.Cinder) && (csi.ControllerPublishSecretRef != nil || pv.Annotations[annDeletionSecret] != "") {
		return "a volume whose Secret may name another cloud"
	}
	return ""
}
