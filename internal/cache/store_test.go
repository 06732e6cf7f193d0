package cache

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func claimAt(uid types.UID, version string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "c", UID: uid, ResourceVersion: version},
	}
}

// The watch lags behind writes and live reads, and must never undo what they have shown.
func TestStoreNeverGoesBack(t *testing.T) {
	type (
		store = *Store[*corev1.PersistentVolumeClaim]
		watch = *feed[*corev1.PersistentVolumeClaim]
	)
	for name, c := range map[string]struct {
		then func(store, watch)
		want string
	}{
		"the watch is behind a write": {want: "a@12", then: func(s store, w watch) {
			s.Put(claimAt("a", "12"))
			_ = w.Update(claimAt("a", "11"))
		}},
		"versions are numbers": {want: "a@10", then: func(s store, _ watch) { s.Put(claimAt("a", "9")) }},
		"the watch is behind a deletion": {want: "", then: func(s store, w watch) {
			s.Forget(claimAt("a", "10"))
			_ = w.Update(claimAt("a", "11"))
		}},
		"a slow read is behind the watch's deletion": {want: "", then: func(s store, w watch) {
			_ = w.Delete(claimAt("a", "12"))
			s.Put(claimAt("a", "11"))
		}},
		"the watch deletes a predecessor": {want: "b@13", then: func(s store, w watch) {
			s.Put(claimAt("b", "13"))
			_ = w.Delete(claimAt("a", "12"))
		}},
		"a successor comes after a deletion": {want: "b@13", then: func(s store, w watch) {
			s.Forget(claimAt("a", "10"))
			_ = w.Add(claimAt("b", "13"))
		}},
		"a list is behind a write": {want: "b@20", then: func(s store, w watch) {
			s.Put(claimAt("b", "20"))
			_ = w.Replace(nil, "15")
		}},
		"etcd was restored, and has passed the watch since": {
			want: "a@3", then: func(_ store, w watch) { _ = w.Replace([]any{claimAt("a", "3")}, "15") },
		},
		"etcd was restored to before a write": {want: "a@10", then: func(s store, w watch) {
			s.Put(claimAt("a", "20"))
			w.beginList()
			_ = w.Replace([]any{claimAt("a", "10")}, "15")
		}},
		"etcd was restored to before a deletion": {want: "a@10", then: func(s store, w watch) {
			s.Forget(claimAt("a", "10"))
			w.beginList()
			_ = w.Replace([]any{claimAt("a", "10")}, "15")
		}},
		"a list is behind a deletion": {want: "", then: func(s store, w watch) {
			w.beginList()
			s.Forget(claimAt("a", "10"))
			_ = w.Replace([]any{claimAt("a", "10")}, "15")
		}},
		"a list shows a deletion": {want: "", then: func(_ store, w watch) { _ = w.Replace(nil, "15") }},
		"etcd was restored from a backup": {
			want: "a@3", then: func(_ store, w watch) { _ = w.Replace([]any{claimAt("a", "3")}, "5") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := New().Claims
			w := newFeed(s, func() {})
			_ = w.Replace([]any{claimAt("a", "10")}, "10")
			c.then(s, w)
			got := ""
			if held := s.Get("ns", "c"); held != nil {
				got = string(held.UID) + "@" + held.ResourceVersion
			}
			if got != c.want {
				t.Errorf("the store has %q, want %q", got, c.want)
			}
		})
	}
}

func TestALiveReadFromARestoredEtcdFails(t *testing.T) {
	type watch = *feed[*corev1.PersistentVolumeClaim]
	nothing := func(watch) {}
	update := func(w watch) { _ = w.Update(claimAt("a", "12")) }
	remove := func(w watch) { _ = w.Delete(claimAt("a", "12")) }
	for name, c := range map[string]struct {
		before, during func(watch)
		want           error
	}{
		"nothing has changed":               {nothing, nothing, nil},
		"a change overtakes a slow read":    {nothing, update, nil},
		"a deletion overtakes a slow read":  {nothing, remove, nil},
		"the restore has undone a change":   {update, nothing, errWentBack},
		"the restore has undone a deletion": {remove, nothing, errWentBack},
	} {
		s := New().Claims
		w := newFeed(s, func() {})
		_ = w.Replace([]any{claimAt("a", "10")}, "10")
		c.before(w)
		known := s.newestVersion()
		c.during(w)
		if err := s.putRead(claimAt("a", "10"), known); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

// P2: identity is the UID.
func TestConfirmed(t *testing.T) {
	ref := RefOf(claimAt("", ""))
	for _, c := range []struct {
		held *Cluster
		live Live
		want bool
	}{
		{New(), nil, false},
		{New(), Live{ref: ""}, true},
		{New(), Live{ref: "a"}, false},
		{New(claimAt("a", "1")), Live{ref: "a"}, true},
		{New(claimAt("a", "1")), Live{ref: "b"}, false},
		{New(claimAt("a", "1")), Live{ref: ""}, false},
	} {
		if held, got := c.held.Claims.Confirmed(c.live, "ns", "c"); got != c.want {
			t.Errorf("holding %v after reading %v: confirmed is %t", held, c.live, got)
		}
	}
}
