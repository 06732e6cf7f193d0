package register

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
)

func TestNothingWaitsForTheWebhook(t *testing.T) {
	updateHooks := map[string][]admissionv1.OperationType{
		"claimrefs.mutate.moorage.dev":                            {admissionv1.Update},
		"annotations.persistentvolumeclaims.validate.moorage.dev": {admissionv1.Update},
		"annotations.storageclasses.validate.moorage.dev":         {admissionv1.Update},
		"annotations.statefulsets.validate.moorage.dev":           {admissionv1.Create, admissionv1.Update},
	}
	for _, phase := range phases {
		for _, h := range desiredHooks(&config.Run{Namespace: "own"}, phase, newToken()) {
			if *h.FailurePolicy != admissionv1.Ignore || *h.TimeoutSeconds != 2 ||
				*h.SideEffects != admissionv1.SideEffectClassNone {
				t.Errorf("%s has failurePolicy %s, a timeout of %d s and sideEffects %s",
					h.Name, *h.FailurePolicy, *h.TimeoutSeconds, *h.SideEffects)
			}
			want := []admissionv1.OperationType{admissionv1.Create}
			if operations, matchesUpdates := updateHooks[h.Name]; matchesUpdates && len(h.MatchConditions) > 0 {
				want = operations
			}
			if len(h.Rules) != 1 || !slices.Equal(h.Rules[0].Operations, want) {
				t.Errorf("%s is asked about %v, want %s alone", h.Name, h.Rules, want)
			}
		}
	}
}

func TestMatchConditionCoversEveryPersistentSource(t *testing.T) {
	for field := range reflect.TypeFor[corev1.VolumeSource]().Fields() {
		var v corev1.Volume
		reflect.ValueOf(&v.VolumeSource).Elem().FieldByIndex(field.Index).Set(reflect.New(field.Type.Elem()))
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if matched := slices.Contains(podSources, name); matched != volume.Persistent(&v) {
			t.Errorf("the match condition says %t of %s, and volume.Persistent the opposite", matched, name)
		}
	}
}

func TestReadiness(t *testing.T) {
	start := time.Unix(1e9, 0)
	for _, c := range []struct {
		name                             string
		behindService, answered, blocked bool
		after                            time.Duration
		ready                            bool
	}{
		{name: "called", answered: true, ready: true},
		{name: "called, and a later fault", answered: true, blocked: true, after: time.Hour, ready: true},
		{name: "unanswered at a URL", after: provisionalDelay},
		{name: "another replica may yet answer", behindService: true},
		{name: "cold start", behindService: true, after: provisionalDelay, ready: true},
		{name: "the offer led to no call", behindService: true, after: provisionalDelay + provisionalPeriod},
		{name: "the next offer", behindService: true, after: provisionalDelay + 2*provisionalPeriod, ready: true},
		{name: "no offer without a sound registration", behindService: true, blocked: true, after: provisionalDelay},
	} {
		r := &readiness{behindService: c.behindService}
		r.recordProbe(logr.Discard(), c.answered, start)
		if c.blocked {
			r.recordError(errors.New("forbidden"))
		}
		if err := r.readyAt(start.Add(c.after)); (err == nil) != c.ready {
			t.Errorf("%s: readiness is %v, want ready=%t", c.name, err, c.ready)
		}
	}
}
