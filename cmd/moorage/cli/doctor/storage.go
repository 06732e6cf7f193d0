package doctor

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

// checkStorage reports the StorageClasses and PVs that these settings would not serve, or would erase.
func (v *checker) checkStorage() {
	const topic = "classes and volumes"
	before, replace := len(v.Items), v.settings.Mode == config.Replace
	flag := func(level checklist.Level, fix, what string, names []string) {
		if len(names) > 0 {
			v.Add(topic, level, fix, "%s: %s", what, terminal.AbbreviateList(names))
		}
	}
	classes, volumes := v.api.Classes.List(), v.api.Volumes.List()
	slices.SortFunc(classes, func(a, b *storagev1.StorageClass) int { return strings.Compare(a.Name, b.Name) })
	for _, sc := range classes {
		if !v.settings.Does(config.Provision) || volume.DriverOf(sc.Provisioner) != v.settings.Cloud.Driver() {
			continue
		}
		switch parsed, err := v.settings.Classes().Parse(sc); {
		case err != nil:
			v.Add(topic, checklist.Failure, "Create the class again without that, or leave the duty provision to stock",
				"%v", err)
		case parsed.Usable() != nil:
			v.Add(topic, checklist.Warning,
				"Recreate the class with that corrected, unless its claims have a VolumeAttributesClass that corrects it",
				"%v", parsed.Usable())
		case parsed.Warning() != "":
			v.Add(topic, checklist.Warning, "Create the class again, so that it says what you mean", "%s", parsed.Warning())
		}
	}
	v.checkUnsupported(topic)
	flag(checklist.Failure, "Use a CSI driver for them, or --mode=beside",
		"replace mode provisions no class of an in-tree plugin that has no CSI driver",
		namesWhere(classes, func(sc *storagev1.StorageClass) bool {
			return replace && sc.Provisioner != "kubernetes.io/no-provisioner" &&
				strings.HasPrefix(string(volume.DriverOf(sc.Provisioner)), "kubernetes.io/")
		}))
	flag(checklist.Failure, "Use a CSI driver for them, or --mode=beside",
		"replace mode attaches no in-tree iSCSI or Fibre Channel volume",
		namesWhere(volumes, func(pv *corev1.PersistentVolume) bool {
			return replace && (pv.Spec.ISCSI != nil || pv.Spec.FC != nil)
		}))
	flag(checklist.Warning, "Create them again with the disk's ID", "these volumes have an ID that cannot be read",
		namesWhere(volumes, func(pv *corev1.PersistentVolume) bool {
			_, err := volume.AsCSI(pv)
			return err != nil
		}))
	flag(checklist.Warning, "To keep the data, set the policy to Retain, with no annotation "+volume.AnnReclaim,
		"Moorage would erase these released volumes at once",
		namesWhere(volumes, func(pv *corev1.PersistentVolume) bool {
			due := volume.AsksForRecycling(pv) ||
				replace && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle
			return v.settings.Does(config.Recycle) && due && volume.Released(pv)
		}))
	if len(v.Items) == before {
		v.Add(topic, checklist.OK, "", "all %d classes and %d volumes can be served", len(classes), len(volumes))
	}
}

// checkUnsupported reports the objects that only the stock driver supports, if Moorage has the duty that they need.
func (v *checker) checkUnsupported(topic string) {
	traits := providers.Of(v.settings.Cloud.Driver())
	if traits == nil {
		return
	}
	type finding struct {
		duty config.Duty
		what string
	}
	found := map[finding][]string{}
	note := func(duty config.Duty, what, name string) {
		if key := (finding{duty, what}); what != "" && v.settings.Does(duty) {
			found[key] = append(found[key], name)
		}
	}
	for _, pv := range v.api.Volumes.List() {
		note(config.Attach, traits.UnsupportedVolume(pv), "pv/"+pv.Name)
		if pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			note(config.Provision, traits.UnsupportedVolume(pv), "pv/"+pv.Name)
		}
	}
	for _, node := range v.api.Nodes.List() {
		note(config.Provision, traits.UnsupportedNode(node.Labels), "node/"+node.Name)
		note(config.Attach, traits.Unsupported(nil, v.instanceOf(node)), "node/"+node.Name)
	}
	for _, sc := range v.api.Classes.List() {
		parsed, _ := v.settings.Classes().Parse(sc)
		isUnsupported := func(p class.Segments) bool { return traits.UnsupportedNode(p) != "" }
		if i := slices.IndexFunc(parsed.Places(), isUnsupported); i >= 0 {
			note(config.Provision, traits.UnsupportedNode(parsed.Places()[i]), "storageclass/"+sc.Name)
		}
	}
	byDuty := func(a, b finding) int { return cmp.Or(cmp.Compare(a.duty, b.duty), cmp.Compare(a.what, b.what)) }
	for _, f := range slices.SortedFunc(maps.Keys(found), byDuty) {
		v.Add(topic, checklist.Failure, "Leave the duty "+string(f.duty)+" to stock", "the duty %s does not serve %s: %s",
			f.duty, f.what, terminal.AbbreviateList(found[f]))
	}
}

func (v *checker) checkNodePlugins() {
	const topic = "node plugin"
	if v.Platform == eksAutoMode {
		v.Add(topic, checklist.OK, "", "%s is built into the nodes", volume.AutoModeDriver)
		return
	}
	driver, nodes := v.settings.Cloud.Driver(), slices.DeleteFunc(v.api.Nodes.List(), volume.InAutoMode)
	if !v.api.NeedsAttach(driver) {
		v.Add(topic, checklist.Failure, "Create it again with attachRequired: true",
			"CSIDriver %s says that its disks need no attaching", driver)
	} else if v.api.Drivers.Get("", string(driver)) == nil {
		v.Add(topic, checklist.Warning, "Install the driver in full: a node-only install of the EBS chart leaves it out",
			"there is no CSIDriver %s, so its fsGroup policy does not apply", driver)
	}
	switch lacking := namesWhere(nodes, func(node *corev1.Node) bool { return v.instanceOf(node) == "" }); {
	case len(lacking) == 0:
		v.Add(topic, checklist.OK, "", "%s has registered on all %d nodes", driver, len(nodes))
	case len(lacking) == len(nodes):
		v.Add(topic, checklist.Failure, "Install the stock driver's node plugin", "no CSINode lists %s", driver)
	default:
		v.Add(topic, checklist.Warning, "If they should take disks, check the node plugin's pods there",
			"%s has not registered on %s", driver, terminal.AbbreviateList(lacking))
	}
	if own := namesWhere(nodes, func(node *corev1.Node) bool { return !volume.Managed(node) }); len(own) > 0 {
		v.Add(topic, checklist.Warning, "Set enableControllerAttachDetach in their kubelets' configuration",
			"no CSI volume can be attached to %s", terminal.AbbreviateList(own))
	}
}

func (v *checker) instanceOf(node *corev1.Node) cloud.InstanceID {
	return v.api.MachineOf(node, v.settings.Cloud.Driver())
}

// checkZones looks for a StorageClass whose Cinder zone matches no node's zone. The stock driver handles that case with
// ignore-volume-az.
func (v *checker) checkZones() {
	if v.settings.Cloud != config.OpenStack {
		return
	}
	for _, sc := range v.api.Classes.List() {
		parsed, err := v.settings.Classes().Parse(sc)
		if err == nil && parsed.Driver == cloud.Cinder && parsed.Availability != "" {
			v.checkZoneReachable(parsed.Availability, "class "+sc.Name)
		}
	}
}

func (v *checker) checkZoneReachable(zone cloud.Zone, user string) {
	reach := v.settings.ZoneMap.Reach(cloud.Cinder, zone)
	canReach := func(node *corev1.Node) bool { return slices.Contains(reach, volume.NodeZone(node)) }
	if reach != nil && !v.api.WithoutTopology(cloud.Cinder) && !slices.ContainsFunc(v.api.Nodes.List(), canReach) {
		v.Add("zones", checklist.Failure,
			"Set --zone-map="+string(zone)+"=NOVA_ZONE,..., or =* where the stock driver has ignore-volume-az",
			"%s is in Cinder zone %q, which no node is known to reach", user, zone)
	}
}
