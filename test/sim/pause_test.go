package sim_test

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const pauseName = "moorage-pause"

func (w *world) pause() {
	stored, err := w.api.create("operator",
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.settings.Namespace, Name: pauseName}})
	if err == nil {
		w.after(w.upTo(pick(w, 30*time.Second, 4*time.Minute)), func() {
			w.remove("operator", stored)
			w.lastWrite = time.Now() // The quiet of a pause is not rest.
		})
	}
}

// judgePaused is P13. A step that was sent before the pause may take that long to land.
func (w *world) judgePaused(what string, lands time.Duration) {
	if stored := one[*corev1.ConfigMap](w, w.settings.Namespace, pauseName); stored != nil &&
		time.Since(stored.CreationTimestamp.Time) > lands {
		w.broken("P13", "%s during a pause", what)
	}
}
