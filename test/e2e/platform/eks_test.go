package platform_test

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

const (
	standardDriver  = "ebs.csi.aws.com"
	autoModeDriver  = "ebs.csi.eks.amazonaws.com"
	autoModeZoneKey = "topology.ebs.csi.eks.amazonaws.com/zone"
	onAWS           = "--cloud=aws --cluster-id=prod "
)

func TestPlatformsOnAWS(t *testing.T) {
	t.Parallel()
	shared := startControlPlane(t, bed.Options{Cloud: ec2.New()})
	run(t, shared, "EKS", "-eks-ce1d5eb", onEKS)
	run(t, shared, "EKS Auto Mode", "-eks-ce1d5eb", onAutoMode)
}

func (p *imitation) addDriver(name string) {
	p.Create(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

// addSidecars adds a Deployment of the stock EBS driver's controller.
func (p *imitation) addSidecars(namespace, name, driverContainer string) *appsv1.Deployment {
	p.Must(p.Cluster.CreateNamespace(p.t.Context(), namespace))
	labels := map[string]string{"app": name}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	d.Spec.Replicas, d.Spec.Selector = new(int32(0)), &metav1.LabelSelector{MatchLabels: labels}
	d.Spec.Template.Labels = labels
	d.Spec.Template.Spec.Containers = []corev1.Container{
		{Name: driverContainer, Image: "driver", Args: []string{"--k8s-tag-cluster-id=prod"}},
		{Name: "csi-provisioner", Image: "provisioner", Args: []string{"--leader-election"}},
		{Name: "csi-attacher", Image: "attacher", Args: []string{"--leader-election"}},
	}
	p.Create(d)
	return d
}

// addAutoModeNode adds a node that has only Auto Mode's driver.
func (p *imitation) addAutoModeNode(name string) *fakenode.Node {
	node := p.AddNode(fakenode.Spec{
		Name: p.Name(name), Zone: bed.ZoneA, Drivers: []string{autoModeDriver}, NoCloudDriver: true,
		Labels: map[string]string{"eks.amazonaws.com/compute-type": "auto", autoModeZoneKey: bed.ZoneA},
	})
	p.Cloud.(*ec2.Cloud).SetManaged(node.Instance)
	return node
}

func onEKS(p *imitation) {
	p.addNode("standard", nil)
	p.addDriver(standardDriver)
	defer p.Delete(p.addSidecars(metav1.NamespaceSystem, "ebs-csi-controller", "ebs-plugin"))
	p.wantRecognized("EKS")
	p.wantAbsent(p.doctor(0, onAWS+"--duties=failover", "sidecarLeaseNamespace: kube-system"), "warning")
	p.doctor(2, "--mode=replace", "replace mode does not work on EKS")

	p.install("")
	p.recycle(p.share("share"))

	p.t.Log("with nodes of both kinds")
	auto := p.addAutoModeNode("auto")
	p.addDriver(autoModeDriver)
	p.wantRecognized("EKS")
	mixed := p.doctor(0, onAWS+"--duties=failover", "EKS Auto Mode manages "+auto.Name, "can read 2 of 2 machines")
	p.wantAbsent(mixed, "has not registered")
}

func onAutoMode(p *imitation) {
	p.addDriver(autoModeDriver)
	p.wantRecognized("EKS Auto Mode") // A new cluster has no nodes.
	first := p.addAutoModeNode("first")
	// The standard driver's Lease stays after a migration to Auto Mode.
	p.Create(p.decode(`{apiVersion: coordination.k8s.io/v1, kind: Lease,
		metadata: {namespace: kube-system, name: ebs-csi-aws-com}, spec: {renewTime: "2020-01-01T00:00:00.000000Z"}}`))
	advice := p.doctor(0, onAWS+"--duties=undelete,failover", "can read 1 of 1 machines")
	p.wantAbsent(advice, "Install the", "warning")
	advice = p.doctor(2, onAWS+"--duties=provision,attach,failover,fence", "provision does not work on EKS Auto Mode",
		"attach does not work on EKS Auto Mode", "fence does not work on EKS Auto Mode")
	p.wantAbsent(advice, "Install the", "is free for Moorage")

	p.install("")
	p.recycle(p.share("share"))
	defer p.Nodes.StartAttacher(autoModeDriver)()
	p.install("--set cloud=aws,clusterID=prod,duties={bind,recycle,undelete,failover,fence,grow},fence.after=1s")
	p.Once(1, "adopt "+p.Cloud.AddDisk(bed.ZoneA, 1, nil)+" --block --to "+p.Namespace+"/found",
		"does not run on EKS Auto Mode")
	claim, pv := p.autoModeClaim("data")
	p.wantAutoModeUndelete(claim, pv)
	pod := p.PodOn(first.Name, "db", claim.Name)
	p.Create(pod)
	p.WaitRunning(pod)
	p.Await(0, "explain pod/db -n "+p.Namespace, "disk "+pv.Spec.CSI.VolumeHandle, "in ["+bed.ZoneA+"]")
	p.wantAbsent(p.Expect(0, []string{"status", "-A"}).Stdout, "nobody")

	p.t.Log("a machine hangs, and then EKS terminates it")
	second := p.addAutoModeNode("second")
	p.addAutoModeNode("third")
	outage.At(p.Bed).Cut(first)
	p.WaitEvent(p.Node(first.Name), "FenceHeld", "EKS Auto Mode", "kubectl delete node "+first.Name)
	p.WaitRunning(pod) // The machine runs, so it keeps its pod.
	p.Cloud.SetPower(first.Instance, fakecloud.Terminated)
	p.WaitGone(pod)
	pod = p.PodOn(second.Name, "db-next", claim.Name)
	p.Create(pod)
	p.WaitRunning(pod)

	p.t.Log("a machine is terminated, and its Node is deleted first")
	attachment := &p.Attachments(pv)[0]
	p.Update(attachment, func() { // A real attacher records the machine.
		metav1.SetMetaDataAnnotation(&attachment.ObjectMeta, "csi.alpha.kubernetes.io/node-id", second.Instance)
	})
	second.StopHeartbeat()
	p.Delete(p.Node(second.Name))
	p.Cloud.SetPower(second.Instance, fakecloud.Terminated)
	p.WaitEvent(attachment, "AttachmentAbandoned")
	p.WaitGone(pod)
}

func (p *imitation) autoModeClaim(name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	class := p.Class(name)
	class.Provisioner = autoModeDriver
	pv, claim := p.DiskVolume(name, "1Gi", class.Name, bed.ZoneA), p.Claim(name, "1Gi", class.Name)
	pv.Annotations = map[string]string{"pv.kubernetes.io/provisioned-by": autoModeDriver}
	pv.Spec.CSI.Driver, pv.Spec.NodeAffinity = autoModeDriver, bed.Affinity(autoModeZoneKey, bed.ZoneA)
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	p.Create(class, pv, claim)
	p.WaitBound(claim)
	return claim, pv
}

// wantAutoModeUndelete deletes a claim, restores it under another name, and renames it back.
func (p *imitation) wantAutoModeUndelete(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	p.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, "moorage.dev/undelete") })
	p.Delete(claim)
	p.WaitGone(claim)
	p.Once(0, "undelete pvc/"+claim.Name+" --to "+p.Namespace+"/back -n "+p.Namespace)
	p.Once(0, "move pvc/back --to "+p.Namespace+"/"+claim.Name+" -n "+p.Namespace)
	if back := p.WaitBound(p.Claim(claim.Name, "1Gi", "")); back.UID != pv.UID {
		p.t.Errorf("the claim came back with volume %s", back.Name)
	}
}
