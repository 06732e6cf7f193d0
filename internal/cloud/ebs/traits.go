package ebs

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

// Traits describes how EBS differs from other clouds.
var Traits = &cloud.Traits{
	Name: "EBS", Driver: cloud.EBS, ProviderIDPrefix: "aws://",
	UnsupportedNodes:  map[string]string{"topology.ebs.csi.aws.com/outpost-id": "AWS Outposts"},
	UnsupportedVolume: unsupportedVolume, UnsupportedMachine: unsupportedMachine,

	Resizes: cloud.ResizeRules{ChangesPerDay: 4, SettlesPerTiB: 6 * time.Hour},

	ReadsInOneRequest: true,

	IdempotentCreate: true, WhyVanished: whyVanished,
	NameTags:              []string{"CSIVolumeName", "csi.storage.k8s.io/pv/name", "kubernetes.io/created-for/pv/name"},
	ClusterTagOnRootDisks: true, ClustersOf: clustersOf,
	ClaimTags: []cloud.ClaimTags{cloud.CreatedForTags, cloud.CSIClaimTags}, TagCommand: tagCommand,

	ZoneKeys: []string{corev1.LabelTopologyZone, volume.EBSZoneKey, corev1.LabelFailureDomainBetaZone},

	DeviceKey: "devicePath", MountsByDevice: true, CanCancelAttach: true,

	StopAdvice: stopAdvice,
}

// Traits implements cloud.Provider.
func (*Provider) Traits() *cloud.Traits { return Traits }

func unsupportedVolume(pv *corev1.PersistentVolume) string {
	if volume.DiskOf(pv).NodeLocal() {
		return "a node-local volume"
	}
	return ""
}

func unsupportedMachine(id cloud.InstanceID) string {
	if strings.HasPrefix(string(id), "hyperpod-") {
		return "a machine of SageMaker HyperPod"
	}
	return ""
}

func whyVanished(spec cloud.DiskSpec) string {
	key := "the account's default key"
	if spec.KMSKey != "" {
		key = fmt.Sprintf("key %q", spec.KMSKey)
	}
	return "which EC2 does when it cannot use the KMS key. Check that " + key +
		" exists, is enabled, and allows Moorage's role to use it"
}

func clustersOf(tags map[string]string) (ids []string) {
	for key, value := range tags {
		if id, found := strings.CutPrefix(key, clusterTagPrefix); found {
			ids = append(ids, id)
		} else if key == "KubernetesCluster" || key == "ebs.csi.aws.com/cluster-name" {
			ids = append(ids, value)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}
