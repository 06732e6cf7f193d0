package rebind

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
)

// cluster reads live, and nothing after its first error. Whatever is decided meanwhile is thrown away, so decisions
// need no error handling of their own.
type cluster struct {
	ctx    context.Context
	client client.Client
	err    error
}

// get reports whether an object exists.
func (c *cluster) get(namespace, name string, obj client.Object) bool {
	if c.err != nil || name == "" {
		return false
	}
	err := c.client.Get(c.ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj)
	if !apierrors.IsNotFound(err) {
		c.err = err
	}
	return err == nil
}

func (c *cluster) list(list client.ObjectList, options ...client.ListOption) {
	if c.err == nil {
		c.err = c.client.List(c.ctx, list, options...)
	}
}

func (c *cluster) volume(name string) *corev1.PersistentVolume {
	if pv := new(corev1.PersistentVolume); c.get("", name, pv) {
		return pv
	}
	return nil
}

func (c *cluster) claim(key types.NamespacedName) *corev1.PersistentVolumeClaim {
	if claim := new(corev1.PersistentVolumeClaim); c.get(key.Namespace, key.Name, claim) {
		return claim
	}
	return nil
}

// exactly returns a claim, and no later one of its name.
func (c *cluster) exactly(id moving.ClaimID) *corev1.PersistentVolumeClaim {
	if claim := c.claim(id.Key()); claim != nil && claim.UID == id.UID {
		return claim
	}
	return nil
}

// ownerOf returns the claim that a PV names by UID, if that exists.
func (c *cluster) ownerOf(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" {
		return c.exactly(moving.ClaimID{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID})
	}
	return nil
}

// volumeAndOwner reads a PV, and the claim that it names. It reads both again if the PV has passed to another claim in
// between.
func (c *cluster) volumeAndOwner(name string) (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim) {
	for pv := c.volume(name); pv != nil; {
		owner, again := c.ownerOf(pv), c.volume(name)
		if again != nil && equality.Semantic.DeepEqual(pv.Spec.ClaimRef, again.Spec.ClaimRef) {
			return again, owner
		}
		pv = again
	}
	return nil, nil
}

func (c *cluster) namespace(name string) *corev1.Namespace {
	if namespace := new(corev1.Namespace); c.get("", name, namespace) {
		return namespace
	}
	return nil
}

// podsOf returns the pods that name a claim.
func (c *cluster) podsOf(claim *corev1.PersistentVolumeClaim) []corev1.Pod {
	var pods corev1.PodList
	c.list(&pods, client.InNamespace(claim.Namespace))
	return slices.DeleteFunc(pods.Items,
		func(pod corev1.Pod) bool { return !slices.Contains(volume.ClaimNames(&pod), claim.Name) })
}

// step is one write, a wait or a refusal. The zero value says that a part of the move has nothing left to do.
type step struct {
	say     string
	do      func() error
	refusal error
}

func (s step) due() bool { return s.say != "" || s.refusal != nil }

func wait(format string, args ...any) step {
	return step{say: "waiting " + fmt.Sprintf(format, args...)}
}

func refuse(format string, args ...any) step { return step{refusal: fmt.Errorf(format, args...)} }

func (c *cluster) create(obj client.Object, say string) step {
	return step{say: say, do: func() error { return c.client.Create(c.ctx, obj) }}
}

// patch changes an object, if it is still the version that was read. It is not due if it would change nothing.
func patch[T client.Object](c *cluster, obj T, say string, change func(T)) step {
	changed := obj.DeepCopyObject().(T)
	if change(changed); equality.Semantic.DeepEqual(obj, changed) {
		return step{}
	}
	return step{say: say, do: func() error {
		return c.client.Patch(c.ctx, changed, client.MergeFromWithOptions(obj, client.MergeFromWithOptimisticLock{}))
	}}
}

// remove deletes an object, if it is still the version that was read. It is not due if that has been asked for.
func (c *cluster) remove(obj client.Object, say string) step {
	if obj.GetDeletionTimestamp() != nil {
		return step{}
	}
	return step{say: say, do: func() error {
		return c.client.Delete(c.ctx, obj,
			client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())})
	}}
}

// first returns the first step that is due. It reads nothing for the parts after that.
func first(parts ...func() step) step {
	for _, part := range parts {
		if s := part(); s.due() {
			return s
		}
	}
	return step{}
}

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func names(pv *corev1.PersistentVolume, claim types.NamespacedName) bool {
	ref := pv.Spec.ClaimRef
	return ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name
}

func beingErased(pv *corev1.PersistentVolume) bool {
	return volume.ScrubInProgress(pv) || volume.Released(pv) && !retained(pv)
}

func retained(pv *corev1.PersistentVolume) bool {
	return pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain && !volume.AsksForRecycling(pv)
}

// retainUnlessDeleted leaves the policy of a PV that has been deleted. With Retain its provisioner would take its
// finalizer off, which cannot be put back, and the disk would leak when the PV goes. Finalizers on its claims keep such
// a PV.
func retainUnlessDeleted(pv *corev1.PersistentVolume) {
	if pv.DeletionTimestamp == nil {
		retain(pv)
	}
}

// retain keeps a PV's data from every deleter and recycler.
func retain(pv *corev1.PersistentVolume) {
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	delete(pv.Annotations, volume.AnnReclaim)
}
