// Package diagnose says why a user does not have what they asked for. It follows the chain from a workload to its
// nodes, and has package check judge each link. It needs neither a running Moorage nor the cloud.
package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/reconciler/diagnose/check"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// Explainer answers any number of questions about one set of facts.
type Explainer struct {
	*facts.Facts
	check *check.Checker
	// following has the claims on the way to the present link, because data sources can form a circle.
	following map[types.UID]bool
}

// New reads nothing yet.
func New(f *facts.Facts) *Explainer {
	return &Explainer{Facts: f, check: check.New(f), following: map[types.UID]bool{}}
}

// Explain returns an object's chain, and the finding in it that needs the most attention.
func (e *Explainer) Explain(subject diagnosis.Object) (diagnosis.Report, error) {
	switch chain, found := e.chain(subject); {
	case found:
		e.addUsage(&chain, nil)
		return diagnosis.Report{
			Subject: subject, At: e.Now, Verdict: chain.Worst(), Chain: chain,
			Notes: slices.Concat(e.clusterNotes(), e.chainNotes(chain), e.fillingNotes(chain)),
		}, nil
	case !e.canRead(subject):
		return diagnosis.Report{}, fmt.Errorf("%s could not be read: %s", subject, strings.Join(e.Notes, "; "))
	case subject.Kind == diagnosis.Disk:
		return diagnosis.Report{}, fmt.Errorf(
			"no volume, pod or attachment in this cluster names %s, and it is not among the orphans that Moorage lists", subject)
	case subject.Kind.Namespaced():
		return diagnosis.Report{}, fmt.Errorf("there is no %s in namespace %q. To look in another namespace, add -n",
			subject, subject.Namespace)
	default:
		return diagnosis.Report{}, fmt.Errorf("there is no %s", subject)
	}
}

// Verdict is the verdict of Explain alone, which takes fewer reads. It is zero if the object does not exist.
func (e *Explainer) Verdict(subject diagnosis.Object) diagnosis.Finding {
	chain, _ := e.chain(subject)
	return chain.Worst()
}

func (e *Explainer) canRead(subject diagnosis.Object) bool {
	switch subject.Kind {
	case diagnosis.Snapshot:
		return e.Has(facts.NeedSnapshots, subject.Namespace)
	case diagnosis.Namespace:
		return e.Has(facts.NeedNamespace, subject.Name)
	case diagnosis.StatefulSet, diagnosis.Deployment, diagnosis.Job:
		return e.Has(facts.NeedWorkloads, subject.Namespace)
	default:
		return subject.Kind.Namespaced() || e.Has(facts.NeedStorage, "")
	}
}

func (e *Explainer) chain(subject diagnosis.Object) (chain diagnosis.Link, found bool) {
	namespace, name := subject.Namespace, subject.Name
	switch subject.Kind {
	case diagnosis.Pod:
		if pod := e.Pods.Get(namespace, name); pod != nil {
			return e.podChain(pod), true
		}
	case diagnosis.Claim:
		return e.chainOfClaimName(subject)
	case diagnosis.Volume:
		if pv := e.Volumes.Get("", name); pv != nil {
			return e.volumeChainWithUsers(pv), true
		}
	case diagnosis.Node:
		// A Node that is gone can still hold disks, or have been failed over.
		exists := e.Nodes.Get("", name) != nil || len(e.AttachmentsOn(name)) > 0 || len(e.stepsOn(name)) > 0
		return e.nodeChain(name), exists && e.canRead(subject)
	case diagnosis.Snapshot:
		if snapshot := e.check.FindSnapshot(namespace, name); snapshot != nil {
			return e.snapshotChain(snapshot), true
		}
	case diagnosis.Disk:
		return e.chainOfDiskID(subject)
	case diagnosis.Namespace:
		if found := e.Namespaces.In(name); len(found) > 0 {
			return e.namespaceChain(&found[0]), true
		}
	case diagnosis.ConfigMap:
		if stored := e.ConfigMaps.Get(namespace, name); stored != nil && isDeletedIntent(stored) {
			return e.intentLink(stored), true
		}
	default:
		if workload, found := e.check.WorkloadsIn(namespace).Find(subject); found {
			return e.workloadChain(workload), true
		}
	}
	return diagnosis.Link{}, false
}
