package explain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

const (
	stock  = "kube-controller-manager"
	nobody = "nobody"
)

// Status sums up a namespace, or with "" the cluster.
func (w *Explainer) Status(namespace string) diagnosis.Status {
	s := diagnosis.Status{At: w.Now, Namespace: namespace, Stuck: w.stuck(namespace), Drift: w.drift, Notes: w.notes()}
	if w.installed {
		s.Mode, s.Cloud = w.settings.Mode, w.settings.Cloud
		s.Leader, _ = w.leader()
	}
	for _, duty := range config.Duties {
		s.Duties = append(s.Duties, w.holderOf(duty))
	}
	return s
}

// stuck returns each broken link once, with all that it holds up.
func (w *Explainer) stuck(namespace string) []diagnosis.Problem {
	problems, index := []diagnosis.Problem{}, map[diagnosis.Object]int{}
	for _, subject := range w.subjects(namespace) {
		chain, _ := w.chain(subject)
		f := chain.Worst()
		if f.State != diagnosis.Stuck {
			continue
		}
		if _, known := index[f.Object]; !known {
			index[f.Object], problems = len(problems), append(problems, diagnosis.Problem{Finding: f})
		}
		p := &problems[index[f.Object]]
		p.Affects = append(p.Affects, subject)
	}
	slices.SortStableFunc(problems, func(a, b diagnosis.Problem) int { return a.Since.Compare(b.Since) })
	return problems
}

// subjects come in the order of a chain, so that a problem is first known by its pod.
func (w *Explainer) subjects(namespace string) []diagnosis.Object {
	var all []diagnosis.Object
	within := func(other string) bool { return namespace == "" || namespace == other }
	for _, pod := range w.Pods.List() {
		if within(pod.Namespace) && len(pod.Spec.Volumes) > 0 {
			all = append(all, named(diagnosis.Pod, pod))
		}
	}
	for _, claim := range w.Claims.List() {
		if within(claim.Namespace) {
			all = append(all, named(diagnosis.Claim, claim))
		}
	}
	for _, pv := range w.Volumes.List() {
		if within(ptr.Deref(pv.Spec.ClaimRef, corev1.ObjectReference{}).Namespace) || pv.Name == volume.ProbeName {
			all = append(all, named(diagnosis.Volume, pv))
		}
	}
	for _, va := range w.Attachments.List() {
		if within("") {
			all = append(all, diagnosis.Object{Kind: diagnosis.Node, Name: va.Spec.NodeName})
		}
	}
	order := []diagnosis.Kind{diagnosis.Pod, diagnosis.Claim, diagnosis.Volume, diagnosis.Node}
	slices.SortFunc(all, func(a, b diagnosis.Object) int {
		return cmp.Or(slices.Index(order, a.Kind)-slices.Index(order, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(all)
}

func (w *Explainer) holder(key types.NamespacedName) string {
	return lease.Holder(w.Leases[key], w.Now)
}

// leader names the acting replica, and reports whether there may be one.
func (w *Explainer) leader() (string, bool) {
	switch holder := w.holder(w.leaderLease()); {
	case !w.settings.LeaderElect:
		return "not elected (--leader-elect=false)", true
	case w.Leases == nil:
		return "unknown", true
	default:
		return cmp.Or(holder, "none: Moorage is down"), holder != ""
	}
}

// stopped reports whether replace mode has stopped for stock's controllers in the present term.
func (w *Explainer) stopped() (reason.Reason, bool) {
	probe := w.Volumes.Get("", volume.ProbeName)
	if probe == nil || !w.replaces() {
		return reason.Reason{}, false
	}
	var term time.Time
	if held := w.Leases[w.leaderLease()]; held != nil && held.Spec.AcquireTime != nil && w.settings.LeaderElect {
		term = held.Spec.AcquireTime.Truncate(time.Second)
	} else if at := probe.Status.LastPhaseTransitionTime; at != nil {
		term = at.Time
	}
	return w.reported(probe, term, reason.StockActive.Name)
}

func (w *Explainer) holderOf(duty config.Duty) diagnosis.Holder {
	_, up := w.leader()
	_, stopped := w.stopped()
	h := diagnosis.Holder{Duty: duty, Holder: nobody}
	if up && w.staleCache != "" && w.settings.Does(duty) {
		h.Holder = "Moorage has stopped, as it cannot watch the cluster"
		return h
	}
	switch duty {
	case config.Provision, config.Attach:
		for _, driver := range w.drivers() {
			if holder := w.holder(w.settings.SidecarLease(duty, driver)); strings.HasPrefix(holder, lease.IdentityPrefix) {
				h.Moorage, h.Holder = true, "Moorage"
			} else if holder != "" && w.settings.Does(duty) {
				h.Holder = "the stock sidecar " + holder + "; Moorage waits for its Lease"
			} else if holder != "" {
				h.Holder = "the stock sidecar " + holder
			}
		}
		if h.Holder == nobody && (w.Leases == nil || !w.settings.Does(duty)) {
			h.Holder = "each driver's own sidecar"
		}
	case config.Failover:
		if h.Moorage = up && w.settings.Does(duty); h.Moorage {
			h.Holder = "Moorage"
		}
	default:
		h.Moorage = up && !stopped && w.settings.Does(duty)
		switch {
		case stopped:
			h.Holder = "Moorage has stopped, as " + stock + " is still active"
		case h.Moorage && w.replaces():
			h.Holder = "Moorage"
		case h.Moorage:
			h.Holder = stock + ", with Moorage beside it"
		case !w.replaces():
			h.Holder = stock
		}
	}
	return h
}

func (w *Explainer) notes() []string {
	notes := slices.Clone(w.Notes)
	if _, up := w.leader(); w.installed && !up {
		notes = append(notes, "Moorage is down: nobody holds its Lease. See: kubectl get pods -n "+w.Namespace)
	} else if w.staleCache != "" {
		notes = append(notes, "Moorage has stopped all its duties, and goes on by itself once this is mended: "+w.staleCache)
	}
	if why, stopped := w.stopped(); stopped {
		notes = append(notes, why.Message)
	}
	return notes
}
