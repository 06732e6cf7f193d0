package engine

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/reason"
)

// The cache keeps only some of a Node's annotations, so a patch must name the one that goes and never the whole map.
func TestPatchIsGuardedAndNarrow(t *testing.T) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: "n", UID: "u", ResourceVersion: "7", Annotations: map[string]string{"moorage.dev/a~b": "x"},
		},
	}
	step := Patch(node, reason.Reason{}, func(n *corev1.Node) { n.Annotations = nil })
	got, err := MergePatch(step.Old, step.New)
	if want := `{"metadata":{"annotations":{"moorage.dev/a~b":null},"resourceVersion":"7","uid":"u"}}`; err != nil ||
		string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	if len(node.Annotations) != 1 {
		t.Errorf("the cached object was changed: %v", node.Annotations)
	}

	node.ResourceVersion = ""
	if got, err := MergePatch(node, step.New); err == nil {
		t.Errorf("an unguarded patch was made: %s", got)
	}
}

func TestPatchHasWhatChangedAndNoMore(t *testing.T) {
	type pv = *corev1.PersistentVolume
	old := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "v", UID: "u", ResourceVersion: "7", Finalizers: []string{"a", "b"}},
	}
	old.Spec.ClaimRef, old.Spec.StorageClassName = &corev1.ObjectReference{Name: "data", UID: "c"}, "fast"
	old.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeFailed, Message: "no"}
	const guards = `"resourceVersion":"7","uid":"u"}`
	for want, change := range map[string]func(pv){
		guards:                               func(pv) {},
		guards + `,"spec":{"claimRef":null}`: func(v pv) { v.Spec.ClaimRef = nil },
		guards + `,"spec":{"claimRef":{"uid":null}}`: func(v pv) { v.Spec.ClaimRef.UID = "" },
		guards + `,"spec":{"mountOptions":["ro"]}`:   func(v pv) { v.Spec.MountOptions = []string{"ro"} },
		guards + `,"status":{"message":null}`:        func(v pv) { v.Status.Message = "" },
		`"finalizers":["a"],` + guards:               func(v pv) { v.Finalizers = v.Finalizers[:1] },
		`"labels":{"k":""},` + guards:                func(v pv) { v.Labels = map[string]string{"k": ""} },
	} {
		before := old.DeepCopy()
		step := Patch(old, reason.Reason{}, change)
		if got, err := MergePatch(step.Old, step.New); err != nil || string(got) != `{"metadata":{`+want+"}" ||
			!reflect.DeepEqual(old, before) {
			t.Errorf("got %s, %v; want %s, and the cached object as it was", got, err, want)
		}
	}
}
