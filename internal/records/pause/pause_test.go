package pause

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
)

var began = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func created(stored *corev1.ConfigMap) *corev1.ConfigMap {
	stored.CreationTimestamp = metav1.NewTime(began)
	return stored
}

func TestOutlasts(t *testing.T) {
	const noEnd = 0
	for _, test := range []struct {
		existing, asked time.Duration
		want            bool
	}{
		{noEnd, time.Second, true}, {2 * time.Hour, time.Hour, true}, {time.Hour, 2 * time.Hour, false},
		{time.Hour, noEnd, false},
	} {
		asked := Of(created(New("own", test.asked)))
		if got := Of(created(New("own", test.existing))).Outlasts(asked.Until); got != test.want {
			t.Errorf("a pause for %s outlasts one for %s: got %t", test.existing, test.asked, got)
		}
	}
}

func TestAfterARestore(t *testing.T) {
	restored := func(lasts time.Duration) *corev1.ConfigMap {
		stored := created(New("own", lasts))
		MarkRestored(stored, began.Add(time.Minute))
		return stored
	}
	pausedAgain := created(NewAfterRestore("own", began))
	SetEnd(pausedAgain, began.Add(time.Hour))
	for name, test := range map[string]struct {
		stored *corev1.ConfigMap
		// Whether failover is held at first, and much later.
		first, later bool
	}{
		"the backup has no pause":      {created(NewAfterRestore("own", began)), false, false},
		"it has one that ends":         {restored(time.Hour), true, false},
		"it has one with no end":       {restored(0), true, true},
		"an operator pauses afterward": {pausedAgain, true, false},
	} {
		found, later := Of(test.stored), began.Add(1000*time.Hour)
		if !found.Holds(later) {
			t.Errorf("%s: erasing goes on by itself", name)
		}
		if requested := found.Requested(); requested.Holds(began) != test.first || requested.Holds(later) != test.later {
			t.Errorf("%s: failover is held %s", name, requested.End())
		}
		// The last release takes an end that it cannot read for no end.
		if _, err := config.ParseDuration(test.stored.Data[ForKey]); err == nil {
			t.Errorf("%s: the last release would end the pause after %s", name, test.stored.Data[ForKey])
		}
	}
}
