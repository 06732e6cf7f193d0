package outage

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeadHost controls the OpenStack compute host of a Site.
type DeadHost interface {
	// DeleteServer deletes a server while the host's compute service is down, so that the guest keeps running.
	DeleteServer(instance string)
	// PowerOffGuest stops the guest of a deleted server, as the cloud's administrator would. Nova is not told.
	PowerOffGuest(instance string)
}

// DeleteOnDeadHost deletes a database's server on a dead host. If deleteNode is set, it also deletes the Node, as the
// cloud controller manager does. The disk must not be attached to another machine until an operator follows the
// instructions in the waiting pod's event.
func (s Site) DeleteOnDeadHost(host DeadHost, deleteNode bool) {
	lost, spare := s.Machine("lost"), s.Machine("spare")
	db := s.Run(lost, "db")
	attachment := s.Attachments(db.Volume)[0]
	host.DeleteServer(lost.Instance)
	s.Cut(lost)
	wayOut := "kubectl taint node " + lost.Name
	if deleteNode {
		s.Delete(s.Node(lost.Name))
		wayOut = "kubectl annotate volumeattachment " + attachment.Name + " moorage.dev/machine-off=" + lost.Instance
	}
	next := s.Replace(db, spare)
	s.WaitEvent(next, "FailoverHeld", "may still be running", wayOut)

	// Stock deletes the VolumeAttachment six minutes after the pod has gone.
	s.ForceDelete(db.Pod)
	s.Delete(&attachment)
	s.WaitEvent(next, "is not detached", "may still be running", wayOut)
	s.Consistently("the disk to stay free", 3*time.Second, func() error {
		if disk, _ := s.Cloud.Disk(db.Disk); len(disk.Attachments) > 0 {
			return fmt.Errorf("it has the attachments %+v", disk.Attachments)
		}
		return s.Refresh(&attachment)
	})

	host.PowerOffGuest(lost.Instance)
	if deleteNode {
		s.Update(&attachment, func() {
			metav1.SetMetaDataAnnotation(&attachment.ObjectMeta, "moorage.dev/machine-off", lost.Instance)
		})
	} else {
		node := s.Node(lost.Name)
		s.Update(node, func() {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
				Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute,
			})
		})
	}
	s.WaitRunning(next)
	s.Must(s.Holds(spare, db))
}
