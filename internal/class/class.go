// Package class parses the StorageClasses and VolumeAttributesClasses of EBS and Cinder, and computes the disk for a
// claim. It does no I/O, so admission and provisioning cannot disagree.
package class

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/volume"
)

const sidecarPrefix = "csi.storage.k8s.io/"

// Class is a parsed StorageClass, optionally combined with a VolumeAttributesClass.
type Class struct {
	Driver cloud.Driver
	FSType string
	// Topologies are the allowedTopologies, or a legacy class's zone or zones. An empty list allows every node.
	Topologies []corev1.TopologySelectorTerm
	// Availability is the Cinder zone in which every disk is created, or "".
	Availability cloud.Zone

	// title names the class in a message.
	title    string
	settings Settings
	warnings []Problem
	diskType string
	tags     []Tag
	ebs      ebsOptions
}

// Serves reports whether a class is for EBS or Cinder, under the CSI driver's name or the legacy one.
func Serves(sc *storagev1.StorageClass) bool {
	driver := volume.DriverOf(sc.Provisioner)
	return driver == cloud.EBS || driver == cloud.Cinder
}

// Parse parses a StorageClass for which Serves is true. Its error is a *Refusal that names every invalid parameter.
func (s Settings) Parse(sc *storagev1.StorageClass) (Class, error) {
	c := Class{Driver: volume.DriverOf(sc.Provisioner), Topologies: sc.AllowedTopologies, settings: s}
	c.title = fmt.Sprintf("StorageClass %q", sc.Name)
	r := &Refusal{Subject: c.title}
	if !Serves(sc) {
		r.addf("", "its provisioner %q is neither EBS nor Cinder", sc.Provisioner)
		return Class{}, r
	}
	legacy := volume.MigratedTo(sc.Provisioner) != ""
	for _, p := range parseParameters(sc.Parameters, r) {
		switch {
		case p.key == "fstype":
			c.FSType = strings.ToLower(p.value)
			if c.FSType != p.raw {
				p.warnStockDiffers(c.FSType, "passes it on as it is")
			}
		case c.Driver == cloud.Cinder:
			c.applyCinderParameter(p)
		case legacy && (p.key == "zone" || p.key == "zones"):
			c.setZones(p)
		default:
			c.applyEBSParameter(p)
		}
	}
	c.FSType = cmp.Or(c.FSType, s.DefaultFSType)
	if c.Driver == cloud.EBS {
		c.diskType = cmp.Or(c.diskType, defaultEBSType)
		// The in-tree plugin always raised the IOPS to the minimum if iopsPerGB gave too few.
		c.ebs.raiseIOPS = c.ebs.raiseIOPS || legacy && c.ebs.ratioTag != ""
		c.checkEBS(r)
	}
	c.warnings = r.warnings
	return c, r.orNil()
}

// With returns the class with a VolumeAttributesClass applied. Its error is a *Refusal.
func (c Class) With(vac *storagev1.VolumeAttributesClass) (Class, error) {
	r := &Refusal{Subject: fmt.Sprintf("VolumeAttributesClass %q", vac.Name)}
	switch {
	case cloud.Driver(vac.DriverName) != c.Driver:
		r.addf("", "it is for driver %q, and %s is for %q", vac.DriverName, c.title, c.Driver)
	case c.Driver == cloud.Cinder:
		r.addf("", "Cinder has no attributes to set: choose a volume type in the StorageClass")
	default:
		c.title += " with " + r.Subject
		c.tags = slices.Clone(c.tags)
		for _, p := range parseParameters(vac.Parameters, r) {
			c.applyAttributeParameter(p)
		}
		c.warnings = slices.Concat(c.warnings, r.warnings)
	}
	return c, r.orNil()
}

// Warning describes the parameters that have no effect, or that behave differently with the stock driver. It returns ""
// if there are none.
func (c Class) Warning() string {
	r := Refusal{Subject: c.title, Problems: slices.Concat(c.warnings, c.unusedIOPS())}
	if len(r.Problems) == 0 {
		return ""
	}
	return r.Error()
}

func (c *Class) setZones(p parameter) {
	if len(c.Topologies) > 0 {
		p.refuse("cannot be combined with allowedTopologies, nor zone with zones: keep one")
		return
	}
	zones := strings.Fields(strings.ReplaceAll(p.value, ",", " "))
	if len(zones) == 0 {
		p.refuse("names no zone")
		return
	}
	c.Topologies = []corev1.TopologySelectorTerm{{
		MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelTopologyZone, Values: zones}},
	}}
}
