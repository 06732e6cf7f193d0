package placement

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// need is one volume of a pod.
type need struct {
	use cache.Use
	key Key
	// options has one entry for a volume that exists. An unbound claim has one for each kind of volume that it could get.
	options []option
	// exclusive is set for a volume that can be attached to only one node at a time.
	exclusive bool
	// holder is the live pod that has such a volume, or nil, and held is the refusal for every node but its own.
	holder *corev1.Pod
	held   reason.Reason
	// attachedTo are the nodes that have the disk, and are not giving it up.
	attachedTo []string
}

// Key tells volumes apart: by disk once there is one, and until then by the name of some object that stands for it.
type Key struct {
	disk  volume.Disk
	proxy cache.Ref
}

// option is one way to meet a need, with its refusals worded once for all nodes.
type option struct {
	reach
	// driver is "" if nothing is attached through CSI.
	driver                                  cloud.Driver
	outOfReach, unregistered, full, failing reason.Reason
}

func (n *need) restricts() bool {
	return n.holder != nil ||
		!slices.ContainsFunc(n.options, func(w option) bool { return w.driver == "" && w.everywhere() })
}

func keyOf(use cache.Use) Key {
	if !use.Disk.IsZero() {
		return Key{disk: use.Disk.Canonical()}
	}
	return claimKey(use)
}

func claimKey(use cache.Use) Key {
	return Key{proxy: cache.Ref{Kind: cache.Claim, Namespace: use.Pod.Namespace, Name: use.ClaimName}}
}

func subject(use cache.Use) string {
	if use.ClaimName == "" {
		return fmt.Sprintf("volume %q", use.Source.Name)
	}
	return fmt.Sprintf("claim %q", use.ClaimName)
}

func (p *Plan) needOf(use cache.Use) need {
	n := need{use: use, key: keyOf(use)}
	switch {
	case use.Volume != nil:
		n.add(p.reachOf(use), attacher(p.cluster, use.Disk.Driver))
		attached := n.options[0].driver != "" || use.Volume.Spec.ISCSI != nil || use.Volume.Spec.FC != nil
		n.exclusive = attached && !volume.MultiAttach(use.Volume)
	case use.Claim != nil:
		p.addCandidates(&n)
		n.exclusive = len(n.options) > 0 && !volume.MultiNode(use.Claim.Spec.AccessModes) &&
			!slices.ContainsFunc(n.options, func(w option) bool { return w.driver == "" })
	}
	if !use.Disk.IsZero() {
		for _, va := range p.cluster.AttachmentsOf(use.Disk) {
			if va.DeletionTimestamp == nil && (va.Status.Attached || va.Status.AttachError == nil) {
				n.attachedTo = append(n.attachedTo, va.Spec.NodeName)
			}
		}
	}
	if n.exclusive {
		p.findHolder(&n)
	}
	return n
}

// addCandidates adds the volumes that an unbound claim could get, and the one that its class could make.
func (p *Plan) addCandidates(n *need) {
	c, claim := p.cluster, n.use.Claim
	addFitting := func(volumes []*corev1.PersistentVolume) {
		for _, pv := range volumes {
			if volume.Fits(claim, pv) {
				// Only the zones count, or 5,000 local volumes would be 5,000 ways. The scheduler has matched the rest.
				driver := attacher(c, volume.DiskOf(pv).Driver)
				n.add(reach{zones: p.zonesOf(pv, driver)}, driver)
			}
		}
	}
	addFitting(c.VolumesNaming(claim.Namespace, claim.Name))
	if len(n.options) > 0 || claim.Spec.VolumeName != "" {
		return
	}
	if volume.SelectedNode(claim) == "" {
		addFitting(c.FreeVolumes(volume.ClassOf(claim)))
	}
	if class := c.Classes.Get("", volume.ClassOf(claim)); class != nil && class.Provisioner != noProvisioner {
		r, driver := p.reachOfClass(class), classAttacher(c, class)
		// EBS makes a clone in its source's zone, which the scheduler does not know.
		if original := c.Claims.Get(claim.Namespace, volume.ClonedClaim(claim)); original != nil && driver == cloud.EBS {
			if pv := c.Volumes.Get("", original.Spec.VolumeName); pv != nil {
				r.zones = intersect(r.zones, p.zonesOf(pv, driver))
			}
		}
		n.add(r, driver)
	}
}

const noProvisioner = "kubernetes.io/no-provisioner"

func (n *need) add(r reach, driver cloud.Driver) {
	if r.affinity == nil &&
		slices.ContainsFunc(n.options, func(w option) bool { return w.driver == driver && slices.Equal(w.zones, r.zones) }) {
		return
	}
	w, what := option{reach: r, driver: driver}, subject(n.use)
	switch {
	case r.affinity != nil:
		w.outOfReach = reason.OutOfReach.Withf("node(s) are outside the topology of %s", what)
	case r.zones != nil:
		w.outOfReach = reason.OutOfReach.Withf("node(s) are not in %s, where %s can be used", either(r.zones), what)
	}
	if driver != "" {
		w.unregistered = reason.DriverMissing.Withf("node(s) have not registered the CSI driver %s", driver)
		w.full = reason.NoFreeSlot.Withf(
			"node(s) have too few free slots for disks of %s, counting those that are still detaching", driver)
		w.failing = reason.AttachesFailing.Withf("node(s) keep failing to attach disks of %s", driver)
	}
	n.options = append(n.options, w)
}

// attacher returns the driver if its volumes are attached, and otherwise "".
func attacher(c *cache.Cluster, driver cloud.Driver) cloud.Driver {
	if !c.NeedsAttach(driver) {
		return ""
	}
	return driver
}

// classAttacher is attacher for the volumes that a class makes. Many provisioners are no CSI driver, and never
// register.
func classAttacher(c *cache.Cluster, class *storagev1.StorageClass) cloud.Driver {
	if class == nil || !c.IsCSI(volume.DriverOf(class.Provisioner)) {
		return ""
	}
	return attacher(c, volume.DriverOf(class.Provisioner))
}
