package bind

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/moving"
)

func TestNoWarningDuringAMove(t *testing.T) {
	var (
		waiting = func(c *pvc) { c.Spec.VolumeName = "v" }
		bound   = func(c *pvc) {
			c.Spec.VolumeName, c.Status.Phase, c.Annotations[storagehelpers.AnnBindCompleted] = "v", corev1.ClaimBound, "yes"
		}
		deleted   = func(c *pvc) { c.DeletionTimestamp = new(metav1.NewTime(now)) }
		finalizer = func(c *pvc) { c.Finalizers = []string{moving.Finalizer} }
		labelled  = func(c *pvc) { c.Labels = map[string]string{moving.Label: "id"} }
		inOwn     = func(c *pvc) { c.Namespace = own }
		taken     = free("v", "1Gi", reserved("other", "other"))
		recorded  = free("v", "1Gi", reserved("other", "other"), moving.Record{}.Write)
		successor = free("v", "1Gi", reserved("c", ""))
		copiedTo  = func(name string) *pv {
			return free("source", "1Gi", moving.Record{Copy: &moving.Copy{Volume: name}}.Write)
		}
		c = func(changes ...func(*pvc)) *pvc { return claim("c", "1Gi", changes...) }
	)
	for name, test := range map[string]struct {
		claim   *pvc
		volumes []cache.Object
		warning string
	}{
		"its PV has a record":            {c(bound, deleted), objects(recorded), ""},
		"its PV is a copy":               {c(bound, deleted), objects(taken, copiedTo("v")), ""},
		"its PV is reserved by name":     {c(bound, deleted), objects(successor), ""},
		"it has the finalizer":           {c(bound, deleted, finalizer), objects(taken), ""},
		"its PV was converted":           {c(bound, deleted, finalizer), nil, ""},
		"a temporary claim loses its PV": {c(bound, labelled, inOwn), objects(taken), ""},
		"a temporary claim waits":        {c(waiting, labelled, inOwn), objects(taken), ""},
		"a new claim waits":              {c(waiting, finalizer), objects(taken), ""},

		"no move":                     {c(bound, deleted), objects(taken), "ClaimMisbound"},
		"another PV is the copy":      {c(bound, deleted), objects(taken, copiedTo("w")), "ClaimMisbound"},
		"reserved for another name":   {c(bound, deleted), objects(free("v", "1Gi", reserved("d", ""))), "ClaimMisbound"},
		"a live claim names the PV":   {c(bound), objects(recorded), "ClaimMisbound"},
		"its PV is gone":              {c(bound, deleted), nil, "ClaimLost"},
		"a tenant's claim is labeled": {c(waiting, labelled), objects(taken), "VolumeTaken"},
	} {
		t.Run(name, func(t *testing.T) {
			binder := New(cache.New(append(test.volumes, test.claim)...), own, config.Replace, nil)
			s := binder.Gather(cache.RefOf(test.claim), engine.Pass{})
			s.NamedConfirmed = true
			step, warning := decideClaim(s, s.boundVolume(), now), ""
			for _, event := range step.Events {
				if event.Why.Trouble {
					warning = event.Why.Name
				}
			}
			if warning != test.warning {
				t.Errorf("the warning is %q, want %q: %s", warning, test.warning, step.Why.Message)
			}
			written, _ := step.New.(*pvc)
			if bindCompleted(test.claim) && (written == nil || written.Status.Phase != corev1.ClaimLost) {
				t.Errorf("the claim stays Bound to a PV that is not its own: %s", step)
			}
		})
	}
}
