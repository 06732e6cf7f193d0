package placement_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/volume"
)

type pvc = corev1.PersistentVolumeClaim

func requiring(key string, values ...string) func(*pv) {
	return func(v *pv) {
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: pt.Selector(pt.In(key, values...))}
	}
}

func withoutDrivers(node string) *storagev1.CSINode {
	return &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
}

// changeClaim changes the claim of the objects that data returns.
func changeClaim(objects pt.Objects, change func(*pvc)) pt.Objects {
	change(objects[1].(*pvc))
	return objects
}

func ephemeral(p *pod) {
	source := corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
	p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: "tmp", VolumeSource: source})
}

func TestVolumeRule(t *testing.T) {
	const nowhere = "no no no"
	user := app(using("data"))
	onePod := func(other *pod) pt.Objects {
		return append(changeClaim(data(nfs), func(c *pvc) { c.Spec.AccessModes[0] = corev1.ReadWriteOncePod }), other)
	}
	inTree := func(v *pv) {
		v.Spec.CSI, v.Spec.AWSElasticBlockStore = nil, &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-1"}
	}
	migrated := pt.With(pt.CSINode("a1", 2), func(n *storagev1.CSINode) {
		n.Annotations = map[string]string{corev1.MigratedPluginsAnnotationKey: "kubernetes.io/aws-ebs"}
	})
	driverZone := host("a1", pt.ZoneA, func(n *node) { n.Labels[volume.EBSZoneKey] = pt.ZoneA })
	checkRule(t, placement.RuleVolumes, ruleCases{
		"another zone": {data(inZones(pt.ZoneB)), user, "no no yes",
			`node "a1" is not in us-east-1b, where claim "data" can be used`},
		"the zone under a label that the node lacks": {
			append(data(requiring(volume.EBSZoneKey, pt.ZoneA)), driverZone), user, "yes no no", "node affinity of volume",
		},
		"an in-tree affinity is translated where the kubelet does so": {
			append(data(inTree, requiring(corev1.LabelFailureDomainBetaZone, pt.ZoneA)), driverZone, migrated), user,
			"yes no no", "node affinity",
		},
		"a share's legacy zone label": {
			data(nfs, labelled(corev1.LabelFailureDomainBetaZone, pt.ZoneB+"__x")), user, "no no yes", "match the label",
		},
		"a region label, and a node without topology": {
			append(data(nfs, labelled(corev1.LabelTopologyRegion, "eu")), host("b1", "")), user, "no no yes", "region=eu",
		},
		"a missing claim":       {nil, user, nowhere, `claim "data" does not exist`},
		"a Terminating claim":   {changeClaim(data(), func(c *pvc) { pt.Deleted(c) }), user, nowhere, "being deleted"},
		"a missing PV":          {data()[1:], user, nowhere, "has lost its volume"},
		"a PV of another claim": {changeClaim(data(), func(c *pvc) { c.UID = "new" }), user, nowhere, "has lost its volume"},
		"a binding that is under way": {
			changeClaim(data(), func(c *pvc) { c.Status.Phase = corev1.ClaimPending }), user,
			"unknown unknown unknown", "not bound yet",
		},
		"an ephemeral volume without its claim": {nil, app(ephemeral), "unknown unknown unknown", `"tmp"`},
		"a disk that another pod holds": {
			append(data(), peer("a2", "other", using("data"))), user, "no yes no", "holds",
		},
		"ReadWriteOncePod": {
			onePod(peer("a2", "other", using("data"))), user, nowhere, `pod "shop/other" uses it`,
		},
		"ReadWriteOncePod and a terminating pod": {
			onePod(peer("a2", "other", using("data"), terminating)), user, "unknown unknown unknown", "terminating",
		},
		"ReadWriteOncePod and itself": {onePod(peer("a2", "app", using("data"))), user, "yes yes yes", ""},
		"an inline disk twice on one node": {
			pt.Objects{pt.With(inline("vol-1"), func(p *pod) { p.Name, p.Spec.NodeName = "other", "a1" })}, inline("vol-1"),
			nowhere, `pod "shop/other", which uses the disk of volume "disk"`,
		},
	})
}

func TestClaimsThatWaitForThePod(t *testing.T) {
	user := app(using("data"))
	class := func(change func(*storagev1.StorageClass)) pt.Objects {
		return pt.Objects{pt.Claim("data", "fast"), pt.With(pt.Class("fast", cloud.EBS), change)}
	}
	unchanged := func(*storagev1.StorageClass) {}
	local := func(name, node string) *pv {
		v := pt.With(pt.With(pt.Volume(name), nfs), requiring(byHost, node))
		v.Spec.StorageClassName, v.Status.Phase = "local", corev1.VolumeAvailable
		return v
	}
	locals := pt.Objects{
		pt.Class("local", storagehelpers.NotSupportedProvisioner), pt.Claim("data", "local"), pt.Claim("logs", "local"),
		local("one", "a1"), local("two", "a2"), local("three", "a2"),
	}
	checkRule(t, placement.RuleVolumes, ruleCases{
		"a class that waits for the pod": {class(unchanged), user, "yes yes yes", ""},
		"a class that binds at once": {
			class(func(c *storagev1.StorageClass) { c.VolumeBindingMode = nil }), user, "unknown unknown unknown", "not bound",
		},
		"allowedTopologies under a label that nodes lack": {class(func(c *storagev1.StorageClass) {
			c.AllowedTopologies = []corev1.TopologySelectorTerm{{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
					{Key: volume.EBSZoneKey, Values: []string{pt.ZoneA}},
				},
			}}
		}), user, "no no no", "allowedTopologies"},
		"a driver that publishes its capacity": {append(class(unchanged), &storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: string(cloud.EBS)}, Spec: storagev1.CSIDriverSpec{StorageCapacity: new(true)},
		}), user, "unknown unknown unknown", "capacity"},
		"a node was already selected": {append(class(unchanged), pt.With(pt.Claim("data", "fast"), func(c *pvc) {
			c.Annotations = map[string]string{storagehelpers.AnnSelectedNode: "a2"}
		})), user, "unknown yes unknown", `for node "a2"`},
		"free local volumes":        {locals, user, "yes yes no", "no free volume"},
		"one volume for each claim": {locals, app(using("data", "logs")), "no yes no", `claim "logs"`},
	})
}

func TestAttachLimitRule(t *testing.T) {
	user := app(using("data"))
	disks := slices.Concat(data(), pt.Bound(pt.Volume("x")), pt.Bound(pt.Volume("y")))
	with := func(more ...pt.Objects) pt.Objects { return slices.Concat(disks, slices.Concat(more...)) }
	full := pt.Objects{peer("a1", "other", using("x", "y"))}
	noAttach := &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: string(cloud.EBS)}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	}
	oneSlot := host("a1", pt.ZoneA, func(n *node) { n.Annotations = map[string]string{volume.AnnSlots(cloud.EBS): "1"} })
	checkRule(t, placement.RuleAttachLimit, ruleCases{
		"a full node":                 {with(full), user, "no yes yes", "limit of 2 volumes of ebs.csi.aws.com"},
		"the last slot":               {with(pt.Objects{peer("a1", "other", using("x"))}), user, "yes yes yes", ""},
		"volumes that need no attach": {with(full, pt.Objects{noAttach}), user, "no yes yes", "limit of 2"},
		"preemption":                  {with(full), app(using("data"), important), "unknown yes yes", "lower priority"},
		"the cloud's lower limit": {
			with(pt.Objects{oneSlot, peer("a1", "other", using("x"))}), user, "no yes yes", `node "a1" has too few free slots`,
		},
		"disks that are detaching": {
			with(pt.Objects{pt.Attached("x", "a1"), pt.Attached("y", "a1")}), user, "unknown yes yes", "are detached",
		},
		"claims that only their PVs show": {
			slices.Concat(data(), pt.Bound(pt.Volume("x"))[:1], pt.Bound(pt.Volume("y"))[:1], full), user, "no yes yes", "limit",
		},
		"claims that nothing shows": {append(data(), full...), user, "unknown yes yes", "unknown claims"},
	})
	t.Run("its own attachment", func(t *testing.T) {
		running := peer("a1", "app", using("data"))
		objects := with(pt.Objects{running, pt.Attached("data", "a1"), peer("a1", "other", using("x"))})
		set(objects...).expect(t, running, "yes yes no")
	})
}
