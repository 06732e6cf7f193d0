// Package outage sets up machines that run databases. The failover tests, benchmark and demo then kill those machines.
package outage

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

// Site is a zone that only one test uses. Other tests' nodes therefore do not count towards the zone's failover limit,
// and do not receive the test's pods.
type Site struct {
	*bed.Bed
	Zone string
}

// Database is a running pod, and its disk.
type Database struct {
	Pod    *corev1.Pod
	Claim  *corev1.PersistentVolumeClaim
	Volume *corev1.PersistentVolume
	Disk   string
}

// At returns the site of a bed's namespace.
func At(b *bed.Bed) Site { return Site{Bed: b, Zone: b.Name("zone")} }

// Machine adds a node.
func (s Site) Machine(name string) *fakenode.Node {
	s.T().Helper()
	return s.AddNode(fakenode.Spec{Name: s.Name(name), Zone: s.Zone})
}

func (s Site) database(name string) Database {
	s.T().Helper()
	pv, claim := s.DiskVolume(name, "1Gi", "", s.Zone), s.Claim(name, "1Gi", "")
	claim.Spec.VolumeName = pv.Name
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
	s.Create(pv, claim)
	s.WaitBound(claim)
	return Database{Claim: claim, Volume: pv, Disk: pv.Spec.CSI.VolumeHandle}
}

// Run starts a database as a bare pod, which no controller recreates.
func (s Site) Run(node *fakenode.Node, name string) Database {
	s.T().Helper()
	db := s.database(name)
	db.Pod = s.PodOn(node.Name, name, name)
	s.Create(db.Pod)
	s.WaitRunning(db.Pod)
	return db
}

// RunStatefulSet starts a database as a StatefulSet with one pod, on any of the site's existing machines.
func (s Site) RunStatefulSet(name string, tolerations ...corev1.Toleration) Database {
	s.T().Helper()
	db := s.database(name)
	db.Pod = s.Pod(name+"-0", name)
	db.Pod.Spec.Tolerations = tolerations
	labels := map[string]string{"app": name}
	s.Create(&appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: name},
		Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: db.Pod.Spec},
		},
	})
	s.WaitRunning(db.Pod)
	return db
}

// Replace creates a second pod for a database on the given node. It does not wait for the pod to run.
func (s Site) Replace(db Database, node *fakenode.Node) *corev1.Pod {
	s.T().Helper()
	pod := s.PodOn(node.Name, db.Pod.Name+"-next", db.Claim.Name)
	s.Create(pod)
	return pod
}

// Cut makes a node look as it would a minute after its last heartbeat. The node's machine keeps running.
func (s Site) Cut(node *fakenode.Node) {
	s.T().Helper()
	s.Must(node.MarkUnreachable(s.T().Context(), time.Minute))
}

// Kill stops a node's machine, and then calls Cut.
func (s Site) Kill(node *fakenode.Node) {
	s.T().Helper()
	s.Cloud.SetPower(node.Instance, fakecloud.Stopped)
	s.Cut(node)
}

// Reports says whether a node's status lists a database's disk as attached.
func (s Site) Reports(node *fakenode.Node, db Database) bool {
	s.T().Helper()
	name := corev1.UniqueVolumeName("kubernetes.io/csi/" + s.Cloud.Driver() + "^" + db.Disk)
	return slices.ContainsFunc(s.Node(node.Name).Status.VolumesAttached,
		func(v corev1.AttachedVolume) bool { return v.Name == name })
}

// Holds returns an error unless a database's disk is fully attached to the node's machine and to no other machine.
func (s Site) Holds(node *fakenode.Node, db Database) error {
	disk, _ := s.Cloud.Disk(db.Disk)
	if len(disk.Attachments) != 1 || disk.Attachments[0].Instance != node.Instance || !disk.Attachments[0].Usable {
		return fmt.Errorf("the disk should be on machine %s of node %s, but has the attachments %+v",
			node.Instance, node.Name, disk.Attachments)
	}
	return nil
}

// WaitMoved waits until a StatefulSet's pod runs on a node, with its disk, and returns that pod.
func (s Site) WaitMoved(db Database, to *fakenode.Node) *corev1.Pod {
	s.T().Helper()
	pod := db.Pod.DeepCopy()
	s.WaitFor(pod, "to run on node "+to.Name,
		func() bool { return pod.Spec.NodeName == to.Name && pod.Status.Phase == corev1.PodRunning })
	s.Must(s.Holds(to, db))
	return pod
}

// OutOfService returns the values of a node's out-of-service taints.
func OutOfService(node *corev1.Node) (values []string) {
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeOutOfService {
			values = append(values, taint.Value)
		}
	}
	return values
}
