package volume

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cloud"
)

var (
	ebsID    = regexp.MustCompile(`^vol-[0-9a-f]+$`)
	cinderID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

// CloudDisksIn returns the EBS and Cinder disks whose IDs appear in a PV, in canonical form. It finds IDs under any
// driver, and also inside a URL or an ARN. A UUID in another driver's handle may not be a Cinder disk.
func CloudDisksIn(pv *corev1.PersistentVolume) []Disk {
	var handles []string
	switch source := &pv.Spec; {
	case source.CSI != nil:
		handles = []string{source.CSI.VolumeHandle}
	case source.AWSElasticBlockStore != nil:
		handles = []string{source.AWSElasticBlockStore.VolumeID}
	case source.Cinder != nil:
		handles = []string{source.Cinder.VolumeID}
	case source.FlexVolume != nil:
		handles = slices.Sorted(maps.Values(source.FlexVolume.Options))
	}
	var disks []Disk
	for _, handle := range handles {
		if unescaped, err := url.PathUnescape(handle); err == nil {
			handle = unescaped
		}
		for word := range strings.FieldsFuncSeq(strings.ToLower(handle), separatesIDs) {
			if ebsID.MatchString(word) {
				disks = append(disks, Disk{Driver: cloud.EBS, Handle: word})
			} else if cinderID.MatchString(word) {
				disks = append(disks, Disk{Driver: cloud.Cinder, Handle: word})
			}
		}
	}
	return disks
}

func separatesIDs(r rune) bool { return r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') }
