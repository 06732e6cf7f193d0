package cache

import (
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

func TestAnIndexFindsWhatAScanWould(t *testing.T) {
	letters := []string{"a", "b", "c"}
	letter := rapid.SampledFrom(letters)
	rapid.Check(t, func(t *rapid.T) {
		indexed := newTable(indexers[*corev1.Pod]{byDisk: func(pod *corev1.Pod) []string { return pod.Finalizers }})
		plain := map[types.NamespacedName]*corev1.Pod{}
		for range 30 {
			name := types.NamespacedName{Namespace: letter.Draw(t, "namespace"), Name: letter.Draw(t, "name")}
			delete(plain, name)
			if rapid.Bool().Draw(t, "exists") {
				plain[name] = &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{
						Namespace: name.Namespace, Name: name.Name, Finalizers: rapid.SliceOfN(letter, 0, 3).Draw(t, "keys"),
					},
				}
			}
			indexed.set(name, plain[name])

			var used []string
			for _, key := range letters {
				want := slices.DeleteFunc(slices.SortedFunc(maps.Values(plain), CompareNames),
					func(pod *corev1.Pod) bool { return !slices.Contains(pod.Finalizers, key) })
				got := indexed.lookup(byDisk, key)
				if !slices.Equal(got, want) {
					t.Fatalf("key %s has %v, want %v", key, got, want)
				}
				clear(got)
				if len(want) > 0 { // Callers filter what they get in place.
					used = append(used, key)
				}
			}
			if !slices.Equal(indexed.keys(byDisk), used) || len(indexed.all()) != len(plain) ||
				indexed.get(name) != plain[name] {
				t.Fatalf("the table has %v under the keys %v, want %v", indexed.all(), indexed.keys(byDisk), plain)
			}
		}
	})
}

func TestSharingSizesChangesNone(t *testing.T) {
	c := New()
	for _, size := range []string{"1Gi", "1G", "1073741824", "2Gi", "1Gi"} {
		for _, want := range []corev1.ResourceList{
			{corev1.ResourceStorage: resource.MustParse(size)},
			{corev1.ResourceStorage: resource.MustParse(size), "example.com/iops": resource.MustParse("3")},
			{"example.com/iops": resource.MustParse(size)},
		} {
			c.Put(&corev1.PersistentVolume{
				ObjectMeta: metav1.ObjectMeta{Name: "v"}, Spec: corev1.PersistentVolumeSpec{Capacity: want},
			})
			got := c.Volumes.Get("", "v").Spec.Capacity
			if !maps.EqualFunc(got, want, func(a, b resource.Quantity) bool { return a.String() == b.String() }) {
				t.Errorf("the cache has %v for %v", got, want)
			}
		}
	}
}
