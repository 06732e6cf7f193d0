package bed

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// describe lists a failed test's objects, and the lines of Moorage's log that name its namespace.
func (b *Bed) describe() string {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	lines := []string{"the state of namespace " + b.Namespace + ":"}
	mine := sets.New(b.Namespace)
	for _, list := range []client.ObjectList{
		&corev1.PodList{}, &corev1.PersistentVolumeClaimList{}, &corev1.PersistentVolumeList{},
		&storagev1.VolumeAttachmentList{}, &corev1.NodeList{}, &corev1.EventList{},
	} {
		if err := b.Client.List(ctx, list); err != nil {
			return "cannot list the test's objects: " + err.Error()
		}
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			if object := item.(client.Object); b.concerns(object, mine) {
				lines = append(lines, summary(object))
			}
			return nil
		})
	}
	var log []string
	for line := range strings.Lines(b.Moorage.Log()) {
		if strings.Contains(line, b.Namespace+"/") || strings.Contains(line, b.Name("")) ||
			strings.Contains(line, `"`+b.Namespace+`"`) {
			log = append(log, strings.TrimSpace(line))
		}
	}
	return strings.Join(append(lines[:min(len(lines), 80)], log[max(0, len(log)-25):]...), "\n")
}

// concerns adds to mine the names of the volumes and nodes that the test's objects lead to.
func (b *Bed) concerns(object client.Object, mine sets.Set[string]) bool {
	switch o := object.(type) {
	case *corev1.Pod:
		if o.Namespace == b.Namespace {
			mine.Insert(o.Spec.NodeName)
		}
	case *corev1.PersistentVolume:
		if strings.HasPrefix(o.Name, b.Name("")) || o.Spec.ClaimRef != nil && o.Spec.ClaimRef.Namespace == b.Namespace {
			mine.Insert(o.Name)
		}
	case *storagev1.VolumeAttachment:
		return o.Spec.Source.PersistentVolumeName == nil || mine.Has(*o.Spec.Source.PersistentVolumeName)
	case *corev1.Event:
		return o.Namespace == b.Namespace || o.InvolvedObject.Kind == "PersistentVolume" && mine.Has(o.InvolvedObject.Name)
	}
	return object.GetNamespace() == b.Namespace || object.GetNamespace() == SystemNamespace || mine.Has(object.GetName())
}

func summary(object client.Object) string {
	var state string
	switch o := object.(type) {
	case *corev1.Event:
		return fmt.Sprintf("%s on %s %s: %s: %s", o.Type, o.InvolvedObject.Kind, o.InvolvedObject.Name, o.Reason, o.Message)
	case *corev1.Pod:
		state = fmt.Sprintf("is %s on node %q", o.Status.Phase, o.Spec.NodeName)
	case *corev1.PersistentVolumeClaim:
		state = fmt.Sprintf("is %s with volume %q", o.Status.Phase, o.Spec.VolumeName)
	case *corev1.PersistentVolume:
		state = fmt.Sprintf("is %s %s", o.Status.Phase, o.Status.Message)
		if ref := o.Spec.ClaimRef; ref != nil {
			state += fmt.Sprintf("for claim %s/%s (UID %q)", ref.Namespace, ref.Name, ref.UID)
		}
	case *storagev1.VolumeAttachment:
		state = fmt.Sprintf("on node %q has %s", o.Spec.NodeName, &o.Status)
	case *corev1.Node:
		state = fmt.Sprintf("has attached %v and uses %v", o.Status.VolumesAttached, o.Status.VolumesInUse)
	default:
		state = "exists"
	}
	if object.GetDeletionTimestamp() != nil {
		state += fmt.Sprintf(", is being deleted with the finalizers %v", object.GetFinalizers())
	}
	if annotations := object.GetAnnotations(); len(annotations) > 0 {
		state += fmt.Sprintf(", annotations %v", annotations)
	}
	return title(object) + " " + state
}
