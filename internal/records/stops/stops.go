// Package stops is the stored form of the list of machines that the fence duty has stopped.
package stops

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records"
)

const (
	// ConfigMapName is the ConfigMap that holds the recent stops. They cannot be stored on the Node, because an
	// autoscaling group replaces a stopped machine.
	ConfigMapName = "moorage-fence"
	key           = "stops.json"
)

var format = records.Format[Record]{Version: 1}

// Record has the stops of the last hour, and always the last stop.
type Record struct {
	Version int    `json:"version"`
	Stops   []Stop `json:"stops"`
}

// Stage says how far a stop has progressed.
type Stage string

// The stages, in order.
const (
	Stopping Stage = "stopping"
	// Stopped lasts until the machine's pods are Ready elsewhere.
	Stopped Stage = "stopped"
	Over    Stage = "over"
)

// Stop is the stop of one machine.
type Stop struct {
	Node     string                 `json:"node"`
	Instance cloud.InstanceID       `json:"instance"`
	At       time.Time              `json:"at"`
	Stage    Stage                  `json:"stage"`
	Claims   []types.NamespacedName `json:"claims,omitempty"`
}

// Decode reads the ConfigMap, which may be nil.
func Decode(stored *corev1.ConfigMap) (r Record, err error) {
	if stored != nil {
		err = format.Decode("it", stored.Data[key], &r)
	}
	return r, err
}

// Encode returns the data for the ConfigMap.
func Encode(stops []Stop) map[string]string {
	text, _ := json.Marshal(Record{format.Version, stops}) // Plain data always marshals.
	return map[string]string{key: string(text)}
}

// Last returns the latest stop. If there is none, it returns an empty stop whose stage is Over.
func (r Record) Last() Stop {
	if len(r.Stops) == 0 {
		return Stop{Stage: Over}
	}
	return r.Stops[len(r.Stops)-1]
}

// InLastHour returns the stops that count toward the hourly limit.
func (r Record) InLastHour(now time.Time) []Stop {
	return slices.DeleteFunc(slices.Clone(r.Stops), func(s Stop) bool { return now.Sub(s.At) >= time.Hour })
}
