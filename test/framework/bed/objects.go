package bed

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Create creates the objects in order, and fills them in from the replies.
func (b *Bed) Create(objects ...client.Object) {
	b.t.Helper()
	for _, object := range objects {
		sent := object.DeepCopyObject().(client.Object)
		if err := b.Client.Create(b.t.Context(), sent); err != nil {
			b.t.Fatalf("creating %s: %v", title(object), err)
		}
		adopt(object, sent)
	}
}

// Delete asks for the objects to be deleted, and does not wait. One that is gone already is no error.
func (b *Bed) Delete(objects ...client.Object) {
	b.t.Helper()
	for _, object := range objects {
		b.Must(client.IgnoreNotFound(b.Client.Delete(b.t.Context(), object)))
	}
}

// ForceDelete deletes a pod without waiting for its node.
func (b *Bed) ForceDelete(pod *corev1.Pod) {
	b.t.Helper()
	b.Must(client.IgnoreNotFound(b.Client.Delete(b.t.Context(), pod, client.GracePeriodSeconds(0))))
}

// Get reads an object again, in place.
func (b *Bed) Get(object client.Object) {
	b.t.Helper()
	b.Must(b.Refresh(object))
}

// Refresh is Get that returns its error, for use in a wait. On an error the object is left as it was.
func (b *Bed) Refresh(object client.Object) error {
	// Decoding over the old value would keep the fields that have been cleared since.
	fresh := reflect.New(reflect.TypeOf(object).Elem())
	if custom, is := fresh.Interface().(*unstructured.Unstructured); is {
		custom.SetGroupVersionKind(object.GetObjectKind().GroupVersionKind())
	}
	err := b.Client.Get(b.t.Context(), client.ObjectKeyFromObject(object), fresh.Interface().(client.Object))
	if err == nil {
		adopt(object, fresh.Interface().(client.Object))
	}
	return err
}

// adopt makes an object equal to a reply. It leaves equal metadata unwritten, so that a hook on another goroutine may
// read the name and the UID meanwhile.
func adopt(object, reply client.Object) {
	var copyFields func(to, from reflect.Value)
	copyFields = func(to, from reflect.Value) {
		for i := range to.NumField() {
			if to.Field(i).Type() == reflect.TypeFor[metav1.ObjectMeta]() {
				copyFields(to.Field(i), from.Field(i))
			} else if !reflect.DeepEqual(to.Field(i).Interface(), from.Field(i).Interface()) {
				to.Field(i).Set(from.Field(i))
			}
		}
	}
	copyFields(reflect.ValueOf(object).Elem(), reflect.ValueOf(reply).Elem())
}

// Update reads the object, calls change, and writes it back, again if there is a conflict.
func (b *Bed) Update(object client.Object, change func()) {
	b.t.Helper()
	b.update(object, change, func(sent client.Object) error { return b.Client.Update(b.t.Context(), sent) })
}

// UpdateStatus is Update for the status.
func (b *Bed) UpdateStatus(object client.Object, change func()) {
	b.t.Helper()
	b.update(object, change, func(sent client.Object) error { return b.Client.Status().Update(b.t.Context(), sent) })
}

func (b *Bed) update(object client.Object, change func(), write func(client.Object) error) {
	b.t.Helper()
	b.Eventually("a write to "+title(object), func() error {
		b.Get(object)
		change()
		sent := object.DeepCopyObject().(client.Object)
		err := write(sent)
		if !apierrors.IsConflict(err) {
			b.Must(err)
			adopt(object, sent)
		}
		return err
	})
}

// Node reads a Node.
func (b *Bed) Node(name string) *corev1.Node {
	b.t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	b.Get(node)
	return node
}

// Attachments returns the VolumeAttachments that name a volume.
func (b *Bed) Attachments(pv *corev1.PersistentVolume) []storagev1.VolumeAttachment {
	b.t.Helper()
	var all storagev1.VolumeAttachmentList
	b.Must(b.Client.List(b.t.Context(), &all))
	return slices.DeleteFunc(all.Items, func(a storagev1.VolumeAttachment) bool {
		return a.Spec.Source.PersistentVolumeName == nil || *a.Spec.Source.PersistentVolumeName != pv.Name
	})
}

// Events returns the events on an object, by its UID.
func (b *Bed) Events(object client.Object) []corev1.Event {
	b.t.Helper()
	var events corev1.EventList
	b.Must(b.Client.List(b.t.Context(), &events,
		client.InNamespace(object.GetNamespace()), client.MatchingFields{"involvedObject.uid": string(object.GetUID())}))
	return events.Items
}

// Warnings returns "Reason: message" for each Warning on an object.
func (b *Bed) Warnings(object client.Object) (warnings []string) {
	b.t.Helper()
	for _, event := range b.Events(object) {
		if event.Type == corev1.EventTypeWarning {
			warnings = append(warnings, event.Reason+": "+event.Message)
		}
	}
	return warnings
}

// Dir returns the directory that holds a volume's data. Nodes.Dir can pick the node of a hostPath volume.
func (b *Bed) Dir(pv *corev1.PersistentVolume) string {
	b.t.Helper()
	dir, err := b.Nodes.Dir(pv, "")
	b.Must(err)
	return dir
}

// WriteFile puts a file on a volume, as its tenant would.
func (b *Bed) WriteFile(pv *corev1.PersistentVolume, name, content string) {
	b.t.Helper()
	path := filepath.Join(b.Dir(pv), name)
	b.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	b.Must(os.WriteFile(path, []byte(content), 0o644))
}

// Files returns the sorted names at the top of a volume.
func (b *Bed) Files(pv *corev1.PersistentVolume) (names []string) {
	b.t.Helper()
	entries, err := os.ReadDir(b.Dir(pv))
	b.Must(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func title(object client.Object) string {
	name := strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
	return fmt.Sprintf("%s %s", reflect.TypeOf(object).Elem().Name(), name)
}
