package provision_test

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
)

func lifeCycle(s stage) {
	class := s.DelayedClass("fast")
	class.MountOptions = []string{"noatime"}
	claim := s.Claim("data", "1500Mi", class.Name)
	pod := s.Pod("app", claim.Name)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: bed.NodeB1}
	s.Create(class, claim, pod)
	s.WaitRunning(pod)

	pv, disk := s.settled(claim)
	expect(s, "the zone", disk.Zone, bed.ZoneB)
	expect(s, "the affinity", pv.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values[0], bed.ZoneB)
	expect(s, "the capacity", pv.Spec.Capacity.Storage().String(), "2Gi")
	expect(s, "the filesystem", pv.Spec.CSI.FSType, "ext4")
	expect(s, "the mount options", strings.Join(pv.Spec.MountOptions, ","), "noatime")
	expect(s, "the provisioner", pv.Annotations[storagehelpers.AnnDynamicallyProvisioned], s.Cloud.Driver())
	expect(s, "stock's finalizer", slices.Contains(pv.Finalizers, storagehelpers.PVDeletionProtectionFinalizer), true)
	expect(s, "the extra tag", disk.Tags["team"], "storage")
	s.WaitEvent(claim, "ProvisioningSucceeded", disk.ID)
	expect(s, "the warnings", strings.Join(s.Warnings(claim), "\n"), "")

	s.Delete(pod, claim)
	s.leavesNothing(claim)
}

func ebsParameters(s stage) {
	class := s.Class("tuned")
	class.Parameters = map[string]string{
		"Type": "GP3", "iops": "3000", "encrypted": "True", "csi.storage.k8s.io/fstype": "xfs", "inodeSize": "512",
		"tagSpecification_1": "owner={{ .PVCNamespace | toUpper }}",
	}
	faster := &storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name("faster")}, DriverName: s.Cloud.Driver(),
		Parameters: map[string]string{"iops": "4000", "throughput": "250"},
	}
	claim := s.Claim("data", "10Gi", class.Name)
	claim.Spec.VolumeAttributesClassName = &faster.Name
	shared := s.Class("shared")
	shared.Parameters = map[string]string{"type": "io2", "iopsPerGB": "100"}
	raw := s.Claim("raw", "4Gi", shared.Name)
	raw.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	raw.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	s.Create(class, claim, shared, raw)
	settings, attributes := ec2.Settings{IOPS: 3000, Encrypted: true}, ""
	// Before 1.34 the kind is off by default, and the API server drops the claim's field.
	if err := s.Client.List(s.T().Context(), &storagev1.VolumeAttributesClassList{}); !meta.IsNoMatchError(err) {
		s.WaitEvent(claim, "ProvisioningFailed", faster.Name, "does not exist")
		s.Create(faster)
		settings.IOPS, settings.Throughput, attributes = 4000, 250, faster.Name
	}

	pv, disk := s.settled(claim)
	expect(s, "the settings", s.Cloud.(*ec2.Cloud).Settings(disk.ID), settings)
	expect(s, "the tag", disk.Tags["owner"], strings.ToUpper(s.Namespace))
	expect(s, "the format", pv.Spec.CSI.FSType+" "+pv.Spec.CSI.VolumeAttributes["inodesize"], "xfs 512")
	expect(s, "the attributes class", ptr.Deref(pv.Spec.VolumeAttributesClassName, ""), attributes)

	pv, disk = s.settled(raw)
	expect(s, "multi-attach", disk.MultiAttach, true)
	expect(s, "a raw device's filesystem", pv.Spec.CSI.FSType, "")
}

func cinderParameters(s stage) {
	s.Cloud.(*openstack.Cloud).AddType("SSD", false)
	class := s.Class("tuned")
	class.Parameters = map[string]string{
		"type": "SSD", "availability": bed.ZoneB, "appendVolumeMetadata": `{"tier": "gold"}`, "speed": "high",
	}
	claim := s.Claim("data", "1Gi", class.Name)
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	s.Create(class, claim)
	_, disk := s.settled(claim)
	expect(s, "the disk", fmt.Sprint(disk.Type, " ", disk.Zone, " ", disk.Tags["tier"]), "SSD "+bed.ZoneB+" gold")
	s.WaitEvent(claim, "DiskNotShareable")
	s.WaitEvent(claim, "DoubtfulParameter", `"speed" has no effect`)
}

func legacyClass(s stage) {
	class := s.Class("legacy")
	class.Provisioner = "kubernetes.io/cinder"
	class.Parameters = map[string]string{"fsType": "xfs", "availability": bed.ZoneB}
	if s.onEBS() {
		class.Provisioner = "kubernetes.io/aws-ebs"
		class.Parameters = map[string]string{"fsType": "xfs", "zones": bed.ZoneB + ", "}
	}
	claim := s.Claim("data", "1Gi", class.Name)
	s.Create(class, claim)
	pv, disk := s.settled(claim)
	expect(s, "the volume", pv.Spec.CSI.FSType+" "+disk.Zone, "xfs "+bed.ZoneB)
	s.Delete(claim)
	s.leavesNothing(claim)
}

func unknownParameter(s stage) {
	claim := s.heldClaim("typo",
		func(c *storagev1.StorageClass) { c.Parameters = map[string]string{"encryption": "true"} })
	s.selectNode(claim, bed.NodeA1)
	s.WaitEvent(claim, "ProvisioningFailed", `"encryption"`)
	s.neverAsked(claim)

	mended := s.DelayedClass("typo")
	s.Delete(mended)
	s.Create(mended)
	s.settled(claim)
}

func onePodOneZone(s stage) {
	class := s.Class("any")
	names := []string{"logs-0", "logs-1", "cache", "index"} // Left alone, the first two would be dealt to two zones.
	pod := s.Pod("app", names...)
	s.Create(class, pod)
	for _, name := range names {
		s.Create(s.Claim(name, "1Gi", class.Name))
	}
	for _, name := range names {
		s.WaitBound(s.Claim(name, "1Gi", class.Name))
	}
	s.WaitRunning(pod)
}

func statefulSetSpread(s stage) {
	class := s.Class("any")
	s.Create(class)
	var claims []*corev1.PersistentVolumeClaim
	for _, name := range []string{"data-my-db-0", "write-ahead-log-my-db-0", "data-my-db-1", "write-ahead-log-my-db-1"} {
		claims = append(claims, s.Claim(name, "1Gi", class.Name))
		s.Create(claims[len(claims)-1])
	}
	var zones []string
	for _, claim := range claims {
		_, disk := s.settled(claim)
		zones = append(zones, disk.Zone)
	}
	if zones[0] != zones[1] || zones[2] != zones[3] || zones[0] == zones[2] {
		s.t.Errorf("two replicas' two claims each are in %v", zones)
	}
}

func nodeGone(s stage) {
	claim := s.heldClaim("data")
	s.selectNode(claim, "departed")
	s.WaitEvent(claim, "HandedBackToScheduler", "departed")
	s.neverAsked(claim)
	pod := s.Pod("app", claim.Name)
	s.Create(pod)
	s.WaitRunning(pod)
}

// nodesGoDuringScheduling has Moorage remove the selected nodes at about the time of each pod's first attempt. The
// scheduler misses some of those changes, and would then not try again for five minutes.
func nodesGoDuringScheduling(s stage) {
	class := s.DelayedClass("late")
	s.Create(class)
	var pods []*corev1.Pod
	for i := range 12 {
		claim := s.Claim(fmt.Sprint("data", i), "1Gi", class.Name)
		claim.Annotations = map[string]string{storagehelpers.AnnSelectedNode: "departed"}
		pods = append(pods, s.Pod(claim.Name, claim.Name))
		s.Create(claim, pods[i])
	}
	s.WaitRunning(pods...)
	for _, pod := range pods {
		s.Delete(pod)
	}

	// That race is not certain to occur, so also play a scheduler that has lost it.
	claim, pod := s.Claim("missed", "1Gi", class.Name), s.Pod("missed", "missed")
	pod.Spec.SchedulerName = "absent"
	s.Create(claim, pod)
	s.UpdateStatus(pod, func() {
		pod.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
			Message: "3 node(s) didn't find available persistent volumes to bind",
		}}
	})
	s.selectNode(claim, "departed")
	s.WaitFor(claim, "to be updated for its pod", func() bool {
		return strings.HasPrefix(claim.Annotations[volume.AnnSchedulerWoken], string(pod.UID))
	})
}

// controlPlaneZone is kubernetes/kubernetes#34583. Three consecutive ordinals would otherwise get three zones.
func controlPlaneZone(s stage) {
	node := s.AddNode(fakenode.Spec{Name: "control-plane", Zone: "us-east-1d", Taints: []corev1.Taint{
		{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule},
	}})
	defer s.Delete(s.Node(node.Name))
	class := s.Class("now")
	s.Create(class)
	var pods []*corev1.Pod
	for i := range 3 {
		claim := s.Claim(fmt.Sprint("data-db-", i), "1Gi", class.Name)
		pods = append(pods, s.Pod(claim.Name, claim.Name))
		s.Create(claim, pods[i])
	}
	s.WaitRunning(pods...)
}

// exhaustedZone has a zone of its own, whose node is cordoned so that no other case uses it.
func exhaustedZone(s stage) {
	const zone = "us-east-1c"
	s.Cloud.(*ec2.Cloud).SetExhausted(zone, true)
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "c1", Labels: map[string]string{corev1.LabelTopologyZone: zone}},
	}
	node.Spec.Unschedulable = true
	s.Create(node)
	defer s.Delete(node)

	claim := s.heldClaim("data")
	s.selectNode(claim, node.Name)
	s.WaitEvent(claim, "ProvisioningFailed", "InsufficientVolumeCapacity")
	s.WaitFor(claim, "to be handed back", func() bool { return claim.Annotations[storagehelpers.AnnSelectedNode] == "" })
	s.selectNode(claim, bed.NodeB1)
	_, disk := s.settled(claim)
	expect(s, "the zone", disk.Zone, bed.ZoneB)
}

func lostReply(s stage) {
	claim := s.heldClaim("data")
	s.Cloud.Inject(fakecloud.Fault{Call: creating(claim), Effect: fakecloud.LoseReply, Times: 1})
	s.selectNode(claim, bed.NodeA1)
	s.settled(claim)
}

// cinderDuplicate plays a request that a gateway timed out on, and that Cinder carried out only after the next one.
func cinderDuplicate(s stage) {
	claim := s.heldClaim("data")
	s.Cloud.Inject(fakecloud.Fault{Call: creating(claim), Effect: fakecloud.Crash, Times: 1})
	late := make(chan error, 1)
	s.Cloud.Observe(func(call fakecloud.Call) {
		if call == creating(claim) && s.calls.of(call) == 2 {
			_, err := s.stock.CreateDisk(s.t.Context(), s.stockSpec(claim))
			late <- err
		}
	})
	s.selectNode(claim, bed.NodeA1)
	s.WaitBound(claim)
	s.Must(<-late)
	s.settled(claim)
}

func lateFailure(s stage) {
	claim := s.heldClaim("data")
	s.Cloud.Inject(fakecloud.Fault{Call: creating(claim), Effect: fakecloud.FailLate, Times: 1})
	pod := s.Pod("app", claim.Name)
	s.Create(pod)
	s.WaitEvent(claim, "ProvisioningFailed", "after the cloud had accepted it")
	s.WaitRunning(pod)
	s.settled(claim)
}

func disabledKey(s stage) {
	aws, key := s.Cloud.(*ec2.Cloud), "alias/"+s.Namespace
	aws.SetKeyDisabled(key, true)
	claim := s.heldClaim("data", func(c *storagev1.StorageClass) { c.Parameters = map[string]string{"kmsKeyId": key} })
	s.selectNode(claim, bed.NodeA1)
	s.WaitEvent(claim, "ProvisioningFailed", "KMS", key)
	aws.SetKeyDisabled(key, false)
	_, disk := s.settled(claim)
	expect(s, "the key", aws.Settings(disk.ID).KMSKey, key)
}

func refusalShowsRequestID(s stage) {
	claim := s.heldClaim("data")
	lift := s.Cloud.Inject(fakecloud.Fault{Call: creating(claim), Effect: fakecloud.Deny})
	s.selectNode(claim, bed.NodeA1)
	s.WaitEvent(claim, "ProvisioningFailed", "(request ", "credentials")
	lift()
	s.settled(claim)
}

func deletedDuringCreation(s stage) {
	claim := s.heldClaim("data")
	finish := s.Cloud.Inject(fakecloud.Fault{Call: creating(claim), Effect: fakecloud.Stall})
	s.selectNode(claim, bed.NodeA1)
	s.Until("the disk to be begun", func() bool { return len(s.disksOf(claim)) > 0 })
	s.Delete(claim)
	s.WaitGone(claim)
	finish()
	s.leavesNothing(claim)
}

func zoneMap(s stage) {
	stack := s.Cloud.(*openstack.Cloud)
	stack.SetVolumeZones("nova")
	stack.Configure(func(settings *openstack.Settings) { settings.CrossZoneAttach = true })
	class := s.DelayedClass("any")
	claim := s.Claim("data", "1Gi", class.Name)
	pod := s.Pod("app", claim.Name)
	s.Create(class, claim, pod)
	s.WaitEvent(claim, "ProvisioningFailed", "--zone-map")

	s.Must(s.Moorage.Stop())
	s.Must(s.Moorage.Start("--zone-map=nova=" + bed.ZoneA + "," + bed.ZoneB))
	s.WaitRunning(pod)
	pv, disk := s.settled(claim)
	expect(s, "the Cinder zone", disk.Zone, "nova")
	reach := pv.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values
	expect(s, "the affinity", strings.Join(reach, ","), bed.ZoneA+","+bed.ZoneB)
}

// topologyOff follows zoneMap, and so has a Cinder zone that no node is named after.
func topologyOff(s stage) {
	for _, node := range []string{bed.NodeA1, bed.NodeA2, bed.NodeB1} {
		plugins := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
		s.Get(plugins)
		drivers := plugins.Spec.Drivers
		drivers[0].TopologyKeys = nil
		s.Update(plugins, func() { plugins.Spec.Drivers = nil })
		s.Update(plugins, func() { plugins.Spec.Drivers = drivers })
	}
	s.Must(s.Moorage.Stop())
	s.Must(s.Moorage.Start("--zone-map=unused=*"))
	class := s.DelayedClass("any")
	claim, pod := s.Claim("data", "1Gi", class.Name), s.Pod("app", "data")
	s.Create(class, claim, pod)
	s.WaitRunning(pod)
	pv, _ := s.settled(claim)
	expect(s, "the affinity", pv.Spec.NodeAffinity, nil)
}

func outpost(s stage) {
	class := s.Class("outpost")
	class.AllowedTopologies = []corev1.TopologySelectorTerm{
		{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
			{Key: corev1.LabelTopologyZone, Values: []string{bed.ZoneA}},
			{Key: "topology.ebs.csi.aws.com/outpost-id", Values: []string{"op-1"}},
		}},
	}
	claim := s.Claim("data", "1Gi", class.Name)
	s.Create(class, claim)
	s.WaitEvent(claim, "ProvisioningFailed", "AWS Outposts")
	s.neverAsked(claim)
	s.doctorNames("AWS Outposts: storageclass/" + class.Name)
}

func (s stage) doctorNames(text string) {
	if said := s.Command("doctor").Stdout; !bed.Says(said, text) {
		s.t.Errorf("doctor does not say %q:\n%s", text, said)
	}
}

// onlyForStock has a volume that this cloud does not list, though it exists.
func onlyForStock(s stage) {
	pv, what := s.CSIVolume("v", "1Gi", s.Namespace, s.Cloud.Driver()), "a node-local volume"
	pv.Spec.PersistentVolumeReclaimPolicy, pv.Annotations = corev1.PersistentVolumeReclaimDelete,
		map[string]string{"pv.kubernetes.io/provisioned-by": s.Cloud.Driver()}
	pv.Spec.CSI.VolumeHandle = "local-ebs://dev/xvdba"
	if !s.onEBS() {
		pv.Spec.CSI.VolumeHandle = "5f1b2c3d-0000-4000-8000-000000000001"
		what = "a volume whose Secret may name another cloud"
		pv.Spec.CSI.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: s.Namespace, Name: "west"}
	}
	claim, pod := s.Claim("data", "1Gi", s.Namespace), s.PodOn(bed.NodeA1, "app", "data")
	s.Create(pv, claim, pod)
	s.WaitEvent(pod, "needs the stock attacher", what)
	s.doctorNames(what + ": pv/" + pv.Name)
	s.Delete(pod, claim)
	s.WaitEvent(pv, "VolumeFailedDelete", what)
	s.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
	s.Delete(pv)
	s.WaitGone(pv)
}
