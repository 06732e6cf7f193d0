package config

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/class"
	"moorage.dev/moorage/internal/volume"
)

// The leader keeps its settings under this key of this ConfigMap, so that moorage explain decides as it does.
const (
	PublishedName = "moorage-settings"
	PublishedKey  = "settings.json"
	// StoppedKey is there while the leader has stopped its duties, and says why.
	StoppedKey = "stopped"

	publishedVersion = 1
)

// published is the settings that bear on decisions. None is a secret.
type published struct {
	Version               int             `json:"version"`
	Mode                  Mode            `json:"mode"`
	Duties                []Duty          `json:"duties"`
	Cloud                 Cloud           `json:"cloud"`
	ClusterID             string          `json:"clusterID,omitempty"`
	ZoneMap               volume.ZoneMap  `json:"zoneMap,omitempty"`
	ExtraTags             []string        `json:"extraTags,omitempty"`
	LeaderElect           bool            `json:"leaderElect"`
	SidecarLeaseNamespace string          `json:"sidecarLeaseNamespace"`
	ForceDetachAfter      metav1.Duration `json:"forceDetachAfter"`
	RecycleDelay          metav1.Duration `json:"recycleDelay"`
	ScrubNamespace        string          `json:"scrubNamespace"`
	ScrubConcurrency      int             `json:"scrubConcurrency"`

	// Release 3ed667b wrote none of these.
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

// Defaults returns the settings of a moorage run with no flags but --namespace.
func Defaults(namespace string) *Run {
	r := &Run{}
	r.AddFlags(pflag.NewFlagSet("", pflag.ContinueOnError))
	r.Namespace, r.Recycling.Namespace = namespace, namespace
	return r
}

// Publish returns the text for the ConfigMap.
func (r *Run) Publish() (string, error) {
	text, err := json.MarshalIndent(r.published(), "", "  ")
	return string(text), err
}

func (r *Run) published() published {
	return published{
		Version: publishedVersion, Mode: r.Mode, Cloud: r.Cloud, ClusterID: r.ClusterID, ZoneMap: r.ZoneMap, ExtraTags: r.Provision.TagEntries,
		Duties:      slices.DeleteFunc(slices.Clone(Duties), func(duty Duty) bool { return !r.Does(duty) }),
		LeaderElect: r.LeaderElect, SidecarLeaseNamespace: r.SidecarLeaseNamespace,
		ForceDetachAfter: metav1.Duration{Duration: r.ForceDetachAfter}, RecycleDelay: metav1.Duration{Duration: r.Recycling.Delay},
		ScrubNamespace: r.Recycling.Namespace, ScrubConcurrency: r.Recycling.Concurrency,
		AttacherLeaseNamespace: r.AttacherLeaseNamespace, TagClusterID: r.Provision.TagClusterID, ExtraCreateMetadata: r.Provision.ExtraCreateMetadata,
		WarnOnInvalidTag: r.Provision.WarnOnInvalidTag, DefaultFSType: r.Provision.DefaultFSType, VolumeNamePrefix: r.Provision.VolumeNamePrefix,
		UndeleteWindow: metav1.Duration{Duration: r.Undelete.Window}, UndeleteLimit: r.Undelete.Limit,
		IgnoreOtherSidecarLeases: r.IgnoreOtherSidecarLeases,
	}
}

// FromPublished reads the text of the ConfigMap in a namespace. Settings that it does not hold have their defaults.
func FromPublished(namespace, text string) (*Run, error) {
	r := Defaults(namespace)
	p := r.published()
	p.Version = 0
	if err := json.Unmarshal([]byte(text), &p); err != nil {
		return nil, fmt.Errorf("ConfigMap %s/%s is damaged: %w", namespace, PublishedName, err)
	}
	if p.Version != publishedVersion {
		return nil, fmt.Errorf("ConfigMap %s/%s has format %d, and this moorage reads format %d", namespace, PublishedName, p.Version, publishedVersion)
	}
	r.Mode, r.Duties, r.Cloud, r.ClusterID, r.ZoneMap = p.Mode, p.Duties, p.Cloud, p.ClusterID, p.ZoneMap
	r.LeaderElect, r.SidecarLeaseNamespace, r.ForceDetachAfter = p.LeaderElect, p.SidecarLeaseNamespace, p.ForceDetachAfter.Duration
	r.Recycling.Delay, r.Recycling.Namespace, r.Recycling.Concurrency = p.RecycleDelay.Duration, p.ScrubNamespace, p.ScrubConcurrency
	r.AttacherLeaseNamespace, r.Provision.TagEntries = p.AttacherLeaseNamespace, p.ExtraTags
	r.IgnoreOtherSidecarLeases = p.IgnoreOtherSidecarLeases
	r.Undelete = Undeleting{Window: p.UndeleteWindow.Duration, Limit: p.UndeleteLimit}
	r.Provision.Settings = class.Settings{
		TagClusterID: p.TagClusterID, ExtraCreateMetadata: p.ExtraCreateMetadata, WarnOnInvalidTag: p.WarnOnInvalidTag,
		DefaultFSType: p.DefaultFSType, VolumeNamePrefix: p.VolumeNamePrefix,
	}
	return r, nil
}

// Stored is FromPublished for the ConfigMap itself. Where that is nil, it returns the defaults.
func Stored(namespace string, stored *corev1.ConfigMap) (*Run, error) {
	if stored == nil {
		return Defaults(namespace), nil
	}
	return FromPublished(namespace, stored.Data[PublishedKey])
}
