// Package published is the stored form of the leader's settings.
package published

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records"
	"moorage.dev/moorage/internal/volume"
)

// The leader stores its settings under this key of this ConfigMap, so that moorage explain makes the same decisions as
// the leader.
const (
	ConfigMapName = "moorage-settings"
	Key           = "settings.json"
	// StoppedKey is present while the leader has stopped its duties. Its value says why.
	StoppedKey = "stopped"

	version = 1
)

var format = records.Format[record]{Version: version}

// record holds the settings that affect decisions. None of them is a secret.
type record struct {
	Version               int             `json:"version"`
	Mode                  config.Mode     `json:"mode"`
	Duties                []config.Duty   `json:"duties"`
	Cloud                 config.Cloud    `json:"cloud"`
	ClusterID             string          `json:"clusterID,omitempty"`
	ZoneMap               volume.ZoneMap  `json:"zoneMap,omitempty"`
	ExtraTags             []string        `json:"extraTags,omitempty"`
	LeaderElect           bool            `json:"leaderElect"`
	SidecarLeaseNamespace string          `json:"sidecarLeaseNamespace"`
	ForceDetachAfter      metav1.Duration `json:"forceDetachAfter"`
	RecycleDelay          metav1.Duration `json:"recycleDelay"`
	ScrubNamespace        string          `json:"scrubNamespace"`
	ScrubConcurrency      int             `json:"scrubConcurrency"`

	// Release 3ed667b wrote none of these. Decode gives them their defaults.
	AttacherLeaseNamespace string          `json:"attacherLeaseNamespace,omitempty"`
	TagClusterID           bool            `json:"tagClusterID"`
	ExtraCreateMetadata    bool            `json:"extraCreateMetadata"`
	WarnOnInvalidTag       bool            `json:"warnOnInvalidTag"`
	DefaultFSType          string          `json:"defaultFSType"`
	VolumeNamePrefix       string          `json:"volumeNamePrefix"`
	UndeleteWindow         metav1.Duration `json:"undeleteWindow"`
	UndeleteLimit          int             `json:"undeleteLimit"`

	IgnoreOtherSidecarLeases bool `json:"ignoreOtherSidecarLeases,omitempty"`
}

// Encode returns the text for the ConfigMap.
func Encode(r *config.Run) (string, error) {
	text, err := json.MarshalIndent(recordOf(r), "", "  ")
	return string(text), err
}

func recordOf(r *config.Run) record {
	duties := slices.DeleteFunc(slices.Clone(config.Duties), func(duty config.Duty) bool { return !r.Does(duty) })
	return record{
		Version:                  version,
		Mode:                     r.Mode,
		Cloud:                    r.Cloud,
		ClusterID:                r.ClusterID,
		ZoneMap:                  r.ZoneMap,
		ExtraTags:                r.Provision.TagEntries,
		Duties:                   duties,
		LeaderElect:              r.LeaderElect,
		SidecarLeaseNamespace:    r.SidecarLeaseNamespace,
		ForceDetachAfter:         metav1.Duration{Duration: r.ForceDetachAfter},
		RecycleDelay:             metav1.Duration{Duration: r.Recycling.Delay},
		ScrubNamespace:           r.Recycling.Namespace,
		ScrubConcurrency:         r.Recycling.Concurrency,
		AttacherLeaseNamespace:   r.AttacherLeaseNamespace,
		TagClusterID:             r.Provision.TagClusterID,
		ExtraCreateMetadata:      r.Provision.ExtraCreateMetadata,
		WarnOnInvalidTag:         r.Provision.WarnOnInvalidTag,
		DefaultFSType:            r.Provision.DefaultFSType,
		VolumeNamePrefix:         r.Provision.VolumeNamePrefix,
		UndeleteWindow:           metav1.Duration{Duration: r.Undelete.Window},
		UndeleteLimit:            r.Undelete.Limit,
		IgnoreOtherSidecarLeases: r.IgnoreOtherSidecarLeases,
	}
}

// Decode reads the text of the ConfigMap in a namespace. Settings that it does not hold have their defaults.
func Decode(namespace, text string) (*config.Run, error) {
	r := config.Defaults(namespace)
	p := recordOf(r)
	if err := format.Decode("ConfigMap "+namespace+"/"+ConfigMapName, text, &p); err != nil {
		return nil, err
	}
	r.Mode, r.Duties, r.Cloud, r.ClusterID, r.ZoneMap = p.Mode, p.Duties, p.Cloud, p.ClusterID, p.ZoneMap
	r.LeaderElect = p.LeaderElect
	r.SidecarLeaseNamespace = p.SidecarLeaseNamespace
	r.ForceDetachAfter = p.ForceDetachAfter.Duration
	r.Recycling.Delay = p.RecycleDelay.Duration
	r.Recycling.Namespace = p.ScrubNamespace
	r.Recycling.Concurrency = p.ScrubConcurrency
	r.AttacherLeaseNamespace, r.Provision.TagEntries = p.AttacherLeaseNamespace, p.ExtraTags
	r.IgnoreOtherSidecarLeases = p.IgnoreOtherSidecarLeases
	r.Undelete = config.Undeleting{Window: p.UndeleteWindow.Duration, Limit: p.UndeleteLimit}
	r.Provision.Settings = class.Settings{
		TagClusterID: p.TagClusterID, ExtraCreateMetadata: p.ExtraCreateMetadata, WarnOnInvalidTag: p.WarnOnInvalidTag,
		DefaultFSType: p.DefaultFSType, VolumeNamePrefix: p.VolumeNamePrefix,
	}
	return r, nil
}

// Settings decodes the ConfigMap. It returns the defaults if the ConfigMap is nil.
func Settings(namespace string, stored *corev1.ConfigMap) (*config.Run, error) {
	if stored == nil {
		return config.Defaults(namespace), nil
	}
	return Decode(namespace, stored.Data[Key])
}
