package fence

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

func (s snapshot) storeStops(all []stops.Stop, why reason.Reason) engine.Step {
	data := stops.Encode(all)
	if s.stored == nil {
		return engine.Create(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.settings.Namespace, Name: stops.ConfigMapName}, Data: data,
		}, why)
	}
	return engine.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = data })
}

func (s snapshot) advanceLastStop(to stops.Stage, why reason.Reason) engine.Step {
	all := slices.Clone(s.record.Stops)
	all[len(all)-1].Stage = to
	if to == stops.Over {
		all[len(all)-1].Claims = nil
	}
	return s.storeStops(all, why)
}
