package diagnose

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

const (
	stock  = "kube-controller-manager"
	nobody = "nobody"
)

func (e *Explainer) holder(key types.NamespacedName) string {
	held, _ := e.Lease(key)
	return lease.Holder(held, e.Now)
}

// leader names the acting replica.
func (e *Explainer) leader() string {
	switch held, known := e.Lease(e.LeaderLease()); {
	case !e.Settings.LeaderElect:
		return "not elected (--leader-elect=false)"
	case !known:
		return "unknown"
	default:
		return cmp.Or(lease.Holder(held, e.Now), "none: Moorage is down")
	}
}

func (e *Explainer) holderOf(duty config.Duty) diagnosis.Holder {
	up, stopped := e.MayHaveLeader(), e.StockActive() != nil
	h := diagnosis.Holder{Duty: duty, Holder: nobody}
	if up && e.Stopped != "" && e.Settings.Does(duty) {
		h.Holder = "Moorage has stopped, because it cannot watch the cluster"
		return h
	}
	switch duty {
	case config.Provision, config.Attach:
		for _, driver := range e.CloudDrivers() {
			if holder := e.holder(e.Settings.SidecarLease(duty, driver)); strings.HasPrefix(holder, lease.IdentityPrefix) {
				h.Moorage, h.Holder = true, "Moorage"
			} else if holder != "" && e.Settings.Does(duty) {
				h.Holder = "the stock sidecar " + holder + "; Moorage waits for its Lease"
			} else if holder != "" {
				h.Holder = "the stock sidecar " + holder
			} else if rival := e.RivalLease(duty, driver); rival != nil {
				h.Holder = fmt.Sprintf("the holder of Lease %s/%s", rival.Namespace, rival.Name)
				if e.Settings.Does(duty) {
					h.Holder += "; Moorage waits for it"
				}
			}
		}
		_, known := e.Lease(e.Settings.SidecarLease(duty, e.CloudDrivers()[0]))
		if h.Holder == nobody && (!known || !e.Settings.Does(duty)) && len(e.check.Vacancies(duty)) == 0 {
			h.Holder = "each driver's own sidecar"
		}
	case config.Failover, config.Fence, config.Undelete, config.Grow:
		if h.Moorage = up && e.Settings.Does(duty); h.Moorage {
			h.Holder = "Moorage"
		}
	default:
		h.Moorage = up && !stopped && e.Settings.Does(duty)
		switch {
		case stopped:
			h.Holder = "Moorage has stopped, because " + stock + " is still active"
		case h.Moorage && e.Replaces():
			h.Holder = "Moorage"
		case h.Moorage:
			h.Holder = stock + ", with Moorage beside it"
		case !e.Replaces():
			h.Holder = stock
		}
	}
	return h
}
