//go:build real

package stock_test

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/stock"
)

// work is one creation, attach, detach or deletion.
type work interface {
	// prepare and ready make what must be there before. They are two, so that all work waits together.
	prepare()
	// ready and begin return names that are found in its changes.
	ready() []string
	begin() []string
	finished() bool
	// settled says that the side that finished it has no more to write.
	settled() bool
	check()
	objects() []client.Object
}

var kindsOfWork = map[string]struct {
	// mostSteps is what either side needs, and two more for conflicts.
	mostSteps int
	create    func(b *bed.Bed, name string) work
}{
	"immediate": {9, func(b *bed.Bed, name string) work { return newCreation(b, name, order{}) }},
	"delayed": {9, func(b *bed.Bed, name string) work {
		return newCreation(b, name,
			order{
				Node: bed.NodeB1, Params: params{
					"type": "io2", "iopsPerGB": "50", "encrypted": "true", "tagSpecification_1": "team=shop",
				},
			})
	}},
	// Moorage follows the pod to a zone that stock would not choose.
	"pinned": {10, func(b *bed.Bed, name string) work {
		c := newCreation(b, name, order{})
		c.pod = b.Pod(name, name)
		c.pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: zoneC}
		return c
	}},
	"restore": {11, func(b *bed.Bed, name string) work {
		c := newCreation(b, name, order{Restores: name + "-source"})
		c.source = newCreation(b, name+"-source", order{}).create()
		c.snapshot = stock.Snapshot(c.source.claim.Name, c.source.claim)
		return c
	}},
	"clone": {11, func(b *bed.Bed, name string) work {
		c := newCreation(b, name, order{Clones: name + "-source"})
		c.source = newCreation(b, name+"-source", order{}).create()
		return c
	}},
	"attach": {7, func(b *bed.Bed, name string) work {
		return &attaching{creation: newCreation(b, name, order{}).create()}
	}},
	"detach": {6, func(b *bed.Bed, name string) work {
		return &detaching{attaching{creation: newCreation(b, name, order{}).create()}}
	}},
	"delete": {5, func(b *bed.Bed, name string) work {
		return &deleting{creation: newCreation(b, name, order{}).create()}
	}},
}

func isGone(b *bed.Bed, object client.Object) bool { return apierrors.IsNotFound(b.Refresh(object)) }

type creation struct {
	*bed.Bed
	claim    *corev1.PersistentVolumeClaim
	pod      *corev1.Pod
	source   *creation
	snapshot *unstructured.Unstructured
	pv       *corev1.PersistentVolume
	disk     fakecloud.Disk
}

func newCreation(b *bed.Bed, name string, o order) *creation {
	classes, claim := o.objects(b, name)
	b.Create(classes...)
	return &creation{Bed: b, claim: claim}
}

func (c *creation) create() *creation {
	c.Create(c.claim)
	return c
}

func (c *creation) prepare() {
	if c.pod != nil {
		c.Create(c.pod)
	}
	if c.source != nil {
		c.source.check()
	}
	if c.snapshot != nil {
		c.Create(c.snapshot)
	}
}

func (c *creation) ready() []string {
	if c.snapshot != nil {
		stock.WaitReady(c.Bed, c.snapshot)
	}
	return []string{c.claim.Name}
}

func (c *creation) begin() []string { return []string{string(c.create().claim.UID)} }

func (c *creation) finished() bool {
	c.Get(c.claim)
	return c.claim.Status.Phase == corev1.ClaimBound
}

func (c *creation) settled() bool {
	if c.snapshot != nil {
		c.Get(c.snapshot)
		if slices.Contains(c.snapshot.GetFinalizers(), restoringFinalizer) {
			return false
		}
	}
	return !slices.ContainsFunc(intents(c.Bed),
		func(intent corev1.ConfigMap) bool { return strings.HasSuffix(intent.Name, string(c.claim.UID)) })
}

func (c *creation) check() {
	c.pv, c.disk = onlyDisk(c.Bed, c.claim)
	if (c.disk.Source != "") != (c.source != nil) {
		c.T().Errorf("the disk of claim %s has the source %q", c.claim.Name, c.disk.Source)
	}
}

func (c *creation) objects() []client.Object {
	objects := []client.Object{c.claim}
	if c.pod != nil {
		objects = append(objects, c.pod)
	}
	if c.snapshot != nil {
		objects = append(objects, c.snapshot)
	}
	if c.source != nil {
		objects = append(objects, c.source.claim)
	}
	return objects
}

type attaching struct {
	*creation
	va *storagev1.VolumeAttachment
}

func (a *attaching) prepare() {
	a.creation.check()
	a.va = attachmentOf(a.pv, nodeIn[a.disk.Zone])
}

func (a *attaching) ready() []string { return []string{a.va.Name, a.pv.Name, a.disk.ID} }

func (a *attaching) begin() []string {
	a.Create(a.va)
	return nil
}

func (a *attaching) finished() bool {
	a.Get(a.va)
	return a.va.Status.Attached
}

func (a *attaching) check() {
	disk, _ := a.Cloud.Disk(a.disk.ID)
	if len(disk.Attachments) != 1 || !disk.Attachments[0].Usable ||
		disk.Attachments[0].Device != a.va.Status.AttachmentMetadata["devicePath"] {
		a.T().Errorf("the attachment of claim %s says %+v, and the cloud %+v", a.claim.Name, a.va.Status, disk.Attachments)
	}
}

func (a *attaching) objects() []client.Object { return []client.Object{a.va, a.claim} }

type detaching struct{ attaching }

func (d *detaching) prepare() {
	d.attaching.prepare()
	d.Create(d.va)
}

func (d *detaching) ready() []string {
	d.Until("the attach", d.attaching.finished)
	return d.attaching.ready()
}

func (d *detaching) begin() []string {
	d.Delete(d.va)
	return nil
}

func (d *detaching) finished() bool { return isGone(d.Bed, d.va) }

func (d *detaching) check() {
	if disk, _ := d.Cloud.Disk(d.disk.ID); disk.Status != "available" {
		d.T().Errorf("the attachment of claim %s is gone, and its disk is %+v", d.claim.Name, disk)
	}
}

type deleting struct{ *creation }

func (d *deleting) prepare()        { d.creation.check() }
func (d *deleting) ready() []string { return []string{d.pv.Name, d.disk.ID} }

func (d *deleting) begin() []string {
	d.Delete(d.claim)
	return nil
}

func (d *deleting) finished() bool { return isGone(d.Bed, d.pv) }
func (d *deleting) check()         { d.WaitDisk(d.disk.ID, "") }
