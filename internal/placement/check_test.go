package placement_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/placement"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

type (
	pv  = corev1.PersistentVolume
	pod = corev1.Pod
	// refusals has the nodes that are refused. All others must pass.
	refusals map[string]reason.Code
)

var now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// scene is a pod in a cluster of the nodes a1, a2 and b1, with two slots each. Its own objects replace those.
type scene struct {
	objects []pt.Objects
	// pod is by default one on the claim "data".
	pod     *pod
	options placement.Options
	want    refusals
	// says is in every refusal.
	says string
}

func (s scene) prepare() (*cache.Cluster, *placement.Plan) {
	c := cache.New(slices.Concat(pt.Node("a1", pt.ZoneA, 2), pt.Node("a2", pt.ZoneA, 2), pt.Node("b1", pt.ZoneB, 2),
		slices.Concat(s.objects...))...)
	if s.pod == nil {
		s.pod = pt.Pod("app", "data")
	}
	s.options.Now = now
	return c, placement.Prepare(c, s.pod, s.options)
}

func play(t *testing.T, scenes map[string]scene) {
	t.Helper()
	for name, s := range scenes {
		t.Run(name, func(t *testing.T) {
			c, plan := s.prepare()
			for _, node := range c.Nodes.List() {
				var got reason.Reason
				if why := plan.Check(placement.NewNodeInfo(c, node)); why != nil {
					got = *why
					if !strings.Contains(got.Message, s.says) || !plan.Restricts() {
						t.Errorf("%s: %q should say %q, and Restricts is %t", node.Name, got.Message, s.says, plan.Restricts())
					}
				}
				if got.Code != s.want[node.Name] {
					t.Errorf("%s: got %+v, want %q", node.Name, got, s.want[node.Name].Name)
				}
			}
		})
	}
}

func data(changes ...func(*pv)) pt.Objects {
	v := pt.Volume("data")
	for _, change := range changes {
		change(v)
	}
	return pt.Bound(v)
}

func inZones(zones ...string) func(*pv) {
	return func(v *pv) { v.Spec.NodeAffinity = pt.Volume("", zones...).Spec.NodeAffinity }
}

func labelled(label, value string) func(*pv) {
	return func(v *pv) { metav1.SetMetaDataLabel(&v.ObjectMeta, label, value) }
}

func seenIn(zone string) func(*pv) {
	return func(v *pv) { metav1.SetMetaDataAnnotation(&v.ObjectMeta, volume.AnnZone, zone) }
}

func cinder(v *pv) { v.Spec.CSI.Driver = string(cloud.Cinder) }
func nfs(v *pv)    { v.Spec.CSI, v.Spec.NFS = nil, &corev1.NFSVolumeSource{} }

func inline(id string) *pod {
	return pt.With(pt.Pod("app"), func(p *pod) {
		source := corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: id}}
		p.Spec.Volumes = []corev1.Volume{{Name: "disk", VolumeSource: source}}
	})
}

func all(code reason.Code) refusals { return refusals{"a1": code, "a2": code, "b1": code} }

var (
	onlyZoneA = refusals{"b1": reason.OutOfReach}
	onlyZoneB = refusals{"a1": reason.OutOfReach, "a2": reason.OutOfReach}
)

func TestZones(t *testing.T) {
	legacy := func(v *pv) {
		v.Spec.CSI = nil
		v.Spec.AWSElasticBlockStore = &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://us-east-1b/vol-1"}
	}
	requires := func(requirements ...corev1.NodeSelectorRequirement) func(*pv) {
		return func(v *pv) {
			v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: requirements}}},
			}
		}
	}
	mapped := func(zones ...cloud.Zone) placement.Options {
		return placement.Options{ZoneMap: volume.ZoneMap{"nova": zones}}
	}
	unlabelled := pt.Objects{pt.BareNode("a1", ""), pt.BareNode("a2", ""), pt.BareNode("b1", "")}
	beta := corev1.LabelFailureDomainBetaZone
	play(t, map[string]scene{
		"no zone": {objects: []pt.Objects{data()}},
		"affinity": {
			objects: []pt.Objects{data(inZones(pt.ZoneA))}, want: onlyZoneA, says: `not in us-east-1a, where claim "data"`,
		},
		"beta affinity":       {objects: []pt.Objects{data(requires(pt.In(beta, pt.ZoneB)))}, want: onlyZoneB},
		"beta label":          {objects: []pt.Objects{data(labelled(beta, pt.ZoneB))}, want: onlyZoneB},
		"label with two":      {objects: []pt.Objects{data(labelled(beta, pt.ZoneA+"__us-east-1c"))}, want: onlyZoneA},
		"told by the cloud":   {objects: []pt.Objects{data(seenIn(pt.ZoneB))}, want: onlyZoneB},
		"zone with no nodes":  {objects: []pt.Objects{data(seenIn("us-east-1c"))}, want: all(reason.OutOfReach)},
		"one unlabelled node": {objects: []pt.Objects{data(seenIn(pt.ZoneB)), unlabelled[:1]}, want: onlyZoneB},
		"no labels at all":    {objects: []pt.Objects{data(seenIn(pt.ZoneB)), unlabelled}},
		"zone and host": {
			objects: []pt.Objects{
				data(requires(pt.In(corev1.LabelTopologyZone, pt.ZoneA), pt.In(corev1.LabelHostname, "a2", "b1"))),
			},
			want: refusals{"a1": reason.OutOfReach, "b1": reason.OutOfReach},
		},

		"legacy PV's ID": {objects: []pt.Objects{data(legacy)}, want: onlyZoneB},
		"CSI handle's zone": {
			objects: []pt.Objects{data(func(v *pv) { v.Spec.CSI.VolumeHandle = "aws://us-east-1a/vol-1" })}, want: onlyZoneA,
		},
		"inline ID":           {pod: inline("aws://us-east-1b/vol-1"), want: onlyZoneB, says: `volume "disk"`},
		"inline ID, capitals": {pod: inline(" AWS://US-EAST-1B/vol-1"), want: onlyZoneB},
		"inline, a region":    {pod: inline("aws://us-east-1/vol-1")},
		"inline, bare":        {pod: inline("vol-1")},
		"inline, a PV knows": {
			pod: inline("aws://us-east-1b/vol-data"), objects: []pt.Objects{data(inZones(pt.ZoneA))}, want: onlyZoneA,
		},
		"inline, attached": {
			pod: inline("vol-data"), objects: []pt.Objects{data(), {pt.Attached("data", "b1")}}, want: onlyZoneB,
		},
		"inline, malformed": {pod: inline("aws://us-east-1a/disk"), want: all(reason.UnreadableID)},

		"mapped": {
			objects: []pt.Objects{data(cinder, seenIn("nova"))}, options: mapped(pt.ZoneB), want: onlyZoneB,
		},
		"mapped to all": {objects: []pt.Objects{data(cinder, seenIn("nova"))}, options: mapped(volume.AnyZone)},
		"mapped to an empty one": {
			objects: []pt.Objects{data(cinder, seenIn("nova"))}, options: mapped("az9"), want: all(reason.OutOfReach),
		},
		"not mapped":               {objects: []pt.Objects{data(cinder, seenIn("nova"))}},
		"Cinder with Nova's names": {objects: []pt.Objects{data(cinder, seenIn(pt.ZoneA))}, want: onlyZoneA},

		"a share's label does not bind": {objects: []pt.Objects{data(nfs, labelled(beta, pt.ZoneB))}},
		"a share's affinity does":       {objects: []pt.Objects{data(nfs, inZones(pt.ZoneB))}, want: onlyZoneB},
	})
}

func TestDrivers(t *testing.T) {
	fresh := pt.Objects{pt.BareNode("new", pt.ZoneA)}
	other := func(v *pv) { v.Spec.CSI.Driver = "files.example.com" }
	noAttach := &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: "files.example.com"}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	}
	leftOver := pt.With(pt.CSINode("a1", 2), func(n *storagev1.CSINode) {
		n.OwnerReferences = []metav1.OwnerReference{{Kind: "Node", UID: "earlier"}}
	})
	play(t, map[string]scene{
		"no CSINode": {
			objects: []pt.Objects{data(), fresh}, want: refusals{"new": reason.DriverMissing}, says: "ebs.csi.aws.com",
		},
		"an earlier node's":       {objects: []pt.Objects{data(), {leftOver}}, want: refusals{"a1": reason.DriverMissing}},
		"another driver":          {objects: []pt.Objects{data(other)}, want: all(reason.DriverMissing)},
		"a driver with no attach": {objects: []pt.Objects{data(other), {noAttach}, fresh}},
		"a share":                 {objects: []pt.Objects{data(nfs), fresh}},
		"no volumes":              {objects: []pt.Objects{fresh}, pod: pt.Pod("app")},
		"a claim that is missing": {objects: []pt.Objects{fresh}},
		"a provisioner, no driver": {
			objects: []pt.Objects{fresh, {pt.Class("c", "example.com/local-path"), pt.Claim("data", "c")}},
		},
	})
}

func TestUnboundClaims(t *testing.T) {
	claim := pt.Objects{pt.Claim("data", "c")}
	static := pt.Objects{pt.Class("c", "kubernetes.io/no-provisioner")}
	free := func(zone string) pt.Objects {
		return pt.Objects{pt.With(pt.Volume("free", zone), func(v *pv) { v.Spec.StorageClassName = "c" })}
	}
	zoneB := pt.Objects{pt.With(pt.Class("c", cloud.EBS), func(class *storagev1.StorageClass) {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
				{Key: corev1.LabelTopologyZone, Values: []string{pt.ZoneB}},
			},
		}}
	})}
	nova := pt.With(pt.Class("c", cloud.Cinder),
		func(class *storagev1.StorageClass) { class.Parameters = map[string]string{"Availability": "nova"} })
	reserved := pt.With(pt.Volume("reserved", pt.ZoneB),
		func(v *pv) { v.Spec.ClaimRef = &corev1.ObjectReference{Namespace: pt.Namespace, Name: "data"} })
	play(t, map[string]scene{
		"provisioned anywhere": {objects: []pt.Objects{claim, {pt.Class("c", cloud.EBS)}}},
		"allowed topologies":   {objects: []pt.Objects{claim, zoneB}, want: onlyZoneB},
		"or a free volume":     {objects: []pt.Objects{claim, zoneB, free(pt.ZoneA)}},
		"static only":          {objects: []pt.Objects{claim, static, free(pt.ZoneA)}, want: onlyZoneA},
		"nothing fits":         {objects: []pt.Objects{claim, static}},
		"reserved comes first": {objects: []pt.Objects{claim, static, free(pt.ZoneA), {reserved}}, want: onlyZoneB},
		"a legacy class needs the driver": {
			objects: []pt.Objects{claim, {pt.Class("c", "kubernetes.io/aws-ebs"), pt.BareNode("new", pt.ZoneA)}},
			want:    refusals{"new": reason.DriverMissing},
		},
		"the class's zone": {
			objects: []pt.Objects{claim, {nova}}, options: placement.Options{ZoneMap: volume.ZoneMap{"nova": {pt.ZoneA}}},
			want: onlyZoneA,
		},
	})
}

func TestHolders(t *testing.T) {
	holder := func(change func(*pod)) pt.Objects { return pt.Objects{pt.With(pt.PodOn("a1", "old", "data"), change)} }
	running := holder(func(*pod) {})
	onlyA1 := refusals{"a2": reason.HeldElsewhere, "b1": reason.HeldElsewhere}
	manyModes := func(v *pv) { v.Spec.AccessModes = append(v.Spec.AccessModes, corev1.ReadWriteMany) }
	shared := func(v *pv) { manyModes(v); v.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }
	iscsi := func(v *pv) { v.Spec.CSI, v.Spec.ISCSI = nil, &corev1.ISCSIPersistentVolumeSource{} }
	foreign := pt.With(inline("aws://us-east-1a/vol-data"),
		func(p *pod) { p.Namespace, p.Name, p.Spec.NodeName = "bank", "secret", "a1" })
	off := pt.With(pt.BareNode("a1", pt.ZoneA),
		func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} })
	play(t, map[string]scene{
		"running": {
			objects: []pt.Objects{data(), running, {pt.Attached("data", "a1")}}, want: onlyA1,
			says: `pod "old" holds it on node "a1"`,
		},
		"not yet attached": {objects: []pt.Objects{data(), running}, want: onlyA1},
		"reserved": {
			objects: []pt.Objects{data()},
			options: placement.Options{Reserved: []*pod{pt.PodOn("a1", "old", "data")}}, want: onlyA1,
		},
		"not yet bound":  {objects: []pt.Objects{{pt.Class("c", cloud.EBS), pt.Claim("data", "c")}, running}, want: onlyA1},
		"iSCSI":          {objects: []pt.Objects{data(iscsi), running}, want: onlyA1},
		"another tenant": {objects: []pt.Objects{data(), {foreign}}, want: onlyA1, says: "a pod of another namespace"},
		"split already": {
			objects: []pt.Objects{data(), running, {pt.PodOn("a2", "ahead", "data"), pt.Attached("data", "a1")}}, want: onlyA1,
		},

		"finished": {
			objects: []pt.Objects{
				data(), holder(func(p *pod) { p.Status.Phase = corev1.PodSucceeded }), {pt.Attached("data", "a1")},
			}, want: onlyZoneA,
		},
		"terminating":     {objects: []pt.Objects{data(), holder(func(p *pod) { pt.Deleted(p) })}},
		"unscheduled":     {objects: []pt.Objects{data(), holder(func(p *pod) { p.Spec.NodeName = "" })}},
		"its node gone":   {objects: []pt.Objects{data(), holder(func(p *pod) { p.Spec.NodeName = "gone" })}},
		"its node is off": {objects: []pt.Objects{data(), running, {off}}, want: refusals{"a1": reason.NodeOutOfService}},
		"its own name":    {objects: []pt.Objects{data(), holder(func(p *pod) { p.Name = "app" })}},
		"multi-node":      {objects: []pt.Objects{data(shared), running}},
		"one filesystem": {
			objects: []pt.Objects{data(manyModes), running},
			want:    refusals{"a2": reason.HeldElsewhere, "b1": reason.HeldElsewhere},
		},
		"a share": {objects: []pt.Objects{data(nfs), running}},
	})
}
