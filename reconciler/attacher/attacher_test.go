package attacher

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/reconciler/duty"
)

// ebsTraits is a cloud that only says what it is.
type ebsTraits struct{ cloud.Provider }

func (ebsTraits) Traits() *cloud.Traits { return ebs.Traits }

func TestOnlyAFailoversCallsAreUrgent(t *testing.T) {
	for name, failed := range map[string]bool{"the machine is healthy": false, "the machine has failed": true} {
		e := &attacher{failedOver: utilcache.NewExpiring()}
		e.controller = engine.New(engine.Env{}, engine.Spec[key, snapshot]{})
		isUrgent := func(w *world, op operation) bool {
			api := &cache.API{Cluster: cache.New(w.pv, w.node, w.csiNode, w.va)}
			e.Env = duty.Env{Env: engine.Env{API: api, Cloud: ebsTraits{}}, Settings: &w.settings}
			s := e.gather(keyOf(api.Cluster, w.va), engine.Pass{Record: engine.NewRecord(time.Now, epoch)})
			return s.attachments[0].call(op, reason.Reason{}).IsUrgent()
		}
		leaving := newWorld()
		leaving.deleted()
		if failed {
			leaving.node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}
		}
		if detach, attach := isUrgent(leaving, opDetach), isUrgent(newWorld(), opAttach); detach != failed ||
			attach != failed {
			t.Errorf("%s: urgent is %t for the detach, and %t for the next attach", name, detach, attach)
		}
	}
}
