package fence

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/stops"
	"moorage.dev/moorage/internal/volume"
)

const (
	// maxClaims limits the claims that are recorded for one stop, and is more than any machine can attach.
	maxClaims = 256

	// AnnIntent is on a Node, and names the machine that Moorage is stopping. Setting it does not cause or permit a stop.
	AnnIntent = volume.Prefix + "stopping-machine"
	// Label keeps Moorage from stopping a Node's machine, unless its value is "true".
	Label = volume.Prefix + "fence"
)

func (s snapshot) store(record stops.Record, why reason.Reason) engine.Step {
	data := record.Encode()
	if s.stored == nil {
		return engine.Create(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.settings.Namespace, Name: stops.ConfigMapName}, Data: data,
		}, why)
	}
	return engine.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = data })
}

func markIntent(node *corev1.Node, id cloud.InstanceID) engine.Step {
	return engine.Patch(node, reason.Settled.Withf("machine %s is being stopped", id),
		func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, AnnIntent, string(id)) })
}

func (s snapshot) removeIntents() engine.Step {
	for _, node := range s.marked {
		failed, hasFailed := s.record.FailedStop(node.Name, cloud.InstanceID(node.Annotations[AnnIntent]))
		underWay := s.last.Stage == stops.Stopping && s.last.Node == node.Name || hasFailed && failed.Failure.Refusal == ""
		if !underWay {
			why := reason.FenceFinished.Withf(
				"Moorage is no longer stopping the machine of node %q. Moorage never starts a machine", node.Name).
				WithFix("If the machine is off, wait until its disks are detached. Then start it, or replace the node")
			return engine.Patch(node, why, func(node *corev1.Node) { delete(node.Annotations, AnnIntent) }).WithEvent(node)
		}
	}
	return engine.Done(reason.Settled.Withf("no node has an intent that is over"))
}
