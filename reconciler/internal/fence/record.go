package fence

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/reconcile"
	"moorage.dev/moorage/internal/volume"
)

const (
	// ConfigMapName has the recent stops. A Node would not do: an autoscaling group replaces a stopped machine.
	ConfigMapName = "moorage-fence"
	recordKey     = "stops.json"
	version       = 1
	// mostClaims bounds the claims of one stop, and is more than any machine can attach.
	mostClaims = 256

	// AnnIntent is on a Node, and has the machine that Moorage is stopping. It authorises nothing.
	AnnIntent = volume.Prefix + "stopping-machine"
	// Label keeps Moorage from stopping a Node's machine, unless its value is "true".
	Label = volume.Prefix + "fence"
)

// record has the stops of the last hour, and always the last one. Its JSON form is permanent.
type record struct {
	Version int    `json:"version"`
	Stops   []stop `json:"stops"`
}

type stage string

const (
	stopping stage = "stopping"
	// stopped lasts until the machine's pods are Ready elsewhere.
	stopped stage = "stopped"
	over    stage = "over"
)

type stop struct {
	Node     string                 `json:"node"`
	Instance cloud.InstanceID       `json:"instance"`
	At       time.Time              `json:"at"`
	Stage    stage                  `json:"stage"`
	Claims   []types.NamespacedName `json:"claims,omitempty"`
}

func decode(stored *corev1.ConfigMap) (r record, err error) {
	if stored == nil {
		return r, nil
	}
	if err = json.Unmarshal([]byte(stored.Data[recordKey]), &r); err == nil && r.Version != version {
		err = fmt.Errorf("it has format %d, and this moorage reads format %d", r.Version, version)
	}
	return r, err
}

// last is over if there is none.
func (r record) last() stop {
	if len(r.Stops) == 0 {
		return stop{Stage: over}
	}
	return r.Stops[len(r.Stops)-1]
}

func (r record) inLastHour(now time.Time) []stop {
	return slices.DeleteFunc(slices.Clone(r.Stops), func(s stop) bool { return now.Sub(s.At) >= time.Hour })
}

func (s snapshot) store(stops []stop, why reason.Reason) reconcile.Step {
	text, _ := json.Marshal(record{version, stops}) // Plain data.
	data := map[string]string{recordKey: string(text)}
	if s.stored == nil {
		return reconcile.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.settings.Namespace, Name: ConfigMapName}, Data: data}, why)
	}
	return reconcile.Patch(s.stored, why, func(c *corev1.ConfigMap) { c.Data = data })
}

func (s snapshot) advance(to stage, why reason.Reason) reconcile.Step {
	stops := slices.Clone(s.record.Stops)
	if stops[len(stops)-1].Stage = to; to == over {
		stops[len(stops)-1].Claims = nil
	}
	return s.store(stops, why)
}
