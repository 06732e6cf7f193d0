package guard

import (
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/reason"
)

// The cache keeps only some of a Node's annotations, so a patch must name the one that goes and never the whole map.
func TestPatchIsGuardedAndNarrow(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: "7", Annotations: map[string]string{"moorage.dev/a~b": "x"}}}
	step := Patch(node, reason.Reason{}, func(n *corev1.Node) { n.Annotations = nil })
	got, err := MergePatch(step.Old, step.New)
	if want := `{"metadata":{"annotations":{"moorage.dev/a~b":null},"resourceVersion":"7","uid":"u"}}`; err != nil || string(got) != want {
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

func TestClipKeepsWholeCharacters(t *testing.T) {
	if got := Clip(strings.Repeat("é", 600)); len(got) > maxMessage || !utf8.ValidString(got) || !strings.HasSuffix(got, "...") {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}
