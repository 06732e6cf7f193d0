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
	// holder is the live pod that is using an exclusive volume, or nil. heldReason is the refusal for every node except
	// the holder's.
	holder     *corev1.Pod
	heldReason reason.Reason
	// attachedTo lists the nodes that the disk is attached or being attached to, and is not being detached from.
	attachedTo []string
}

// Key identifies a volume by its disk. If no disk is known yet, it uses an object that stands for the volume, such as
// the claim.
type Key struct {
	disk  volume.Disk
	proxy cache.Ref
}

// option is one way to satisfy a need. Its refusal messages are formatted once and shared by all nodes.
type option struct {
	reach
	// driver is "" if nothing is attached through CSI.
	driver                                  cloud.Driver
	outOfReach, unregistered, full, failing reason.Reason
}

func (n *need) restricts() bool {
	return n.holder != nil ||
		!slices.ContainsFunc(n.options, func(opt option) bool { return opt.driver == "" && opt.everywhere() })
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

func describeVolume(use cache.Use) string {
	if use.ClaimName == "" {
		return fmt.Sprintf("volume %q", use.Source.Name)
	}
	return fmt.Sprintf("claim %q", use.ClaimName)
}

func (p *Plan) needOf(use cache.Use) need {
	n := need{use: use, key: keyOf(use)}
	switch {
	case use.Volume != nil:
		n.addOption(p.reachOf(use), attacher(p.cluster, use.Disk.Driver))
		attached := n.options[0].driver != "" || use.Volume.Spec.ISCSI != nil || use.Volume.Spec.FC != nil
		n.exclusive = attached && !volume.MultiAttach(use.Volume)
	case use.Claim != nil:
		p.addCandidates(&n)
		n.exclusive = len(n.options) > 0 && !volume.MultiNode(use.Claim.Spec.AccessModes) &&
			!slices.ContainsFunc(n.options, func(opt option) bool { return opt.driver == "" })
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

// addCandidates adds an option for the existing PVs that an unbound claim could bind to, and for the volume that its
// StorageClass could provision.
func (p *Plan) addCandidates(n *need) {
	c, claim := p.cluster, n.use.Claim
	addFitting := func(volumes []*corev1.PersistentVolume) {
		for _, pv := range volumes {
			if volume.Fits(claim, pv) {
				// Use only the zones, or 5,000 local PVs would become 5,000 options. The scheduler has matched the rest.
				driver := attacher(c, volume.DiskOf(pv).Driver)
				n.addOption(reach{zones: p.zonesOf(pv, driver)}, driver)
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
		// EBS creates a clone in its source's zone, and the scheduler does not know that.
		if original := c.Claims.Get(claim.Namespace, volume.ClonedClaim(claim)); original != nil && driver == cloud.EBS {
			if pv := c.Volumes.Get("", original.Spec.VolumeName); pv != nil {
				r.zones = intersect(r.zones, p.zonesOf(pv, driver))
			}
		}
		n.addOption(r, driver)
	}
}

const noProvisioner = "kubernetes.io/no-provisioner"

func (n *need) addOption(r reach, driver cloud.Driver) {
	isDuplicate := func(opt option) bool { return opt.driver == driver && slices.Equal(opt.zones, r.zones) }
	if r.affinity == nil && slices.ContainsFunc(n.options, isDuplicate) {
		return
	}
	opt, what := option{reach: r, driver: driver}, describeVolume(n.use)
	switch {
	case r.affinity != nil:
		opt.outOfReach = reason.OutOfReach.Withf("node(s) are outside the topology of %s", what)
	case r.zones != nil:
		opt.outOfReach = reason.OutOfReach.Withf("node(s) are not in %s, where %s can be used", formatZones(r.zones), what)
	}
	if driver != "" {
		opt.unregistered = reason.DriverMissing.Withf("node(s) have not registered the CSI driver %s", driver)
		opt.full = reason.NoFreeSlot.Withf(
			"node(s) have too few free slots for disks of %s, counting those that are still detaching", driver)
		opt.failing = reason.AttachesFailing.Withf("node(s) keep failing to attach disks of %s", driver)
	}
	n.options = append(n.options, opt)
}

// attacher returns the driver if its volumes are attached, and otherwise "".
func attacher(c *cache.Cluster, driver cloud.Driver) cloud.Driver {
	if !c.NeedsAttach(driver) {
		return ""
	}
	return driver
}

// classAttacher is like attacher, for the volumes that a StorageClass provisions. It returns "" for the many
// provisioners that are not CSI drivers, because those never register on a node.
func classAttacher(c *cache.Cluster, class *storagev1.StorageClass) cloud.Driver {
	if class == nil || !c.IsCSI(volume.DriverOf(class.Provisioner)) {
		return ""
	}
	return attacher(c, volume.DriverOf(class.Provisioner))
}
