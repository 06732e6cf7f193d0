package extender

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"

	"moorage.dev/moorage/internal/volume"
)

// These types mirror k8s.io/kube-scheduler/extender/v1. They decode only the fields that the extender reads, and return
// full Node objects exactly as they were received.

const (
	// maxPodBytes is the API server's own limit on the size of a request.
	maxPodBytes = 3 << 20
	maxNodes    = 100_000
)

var errNoPod = errors.New("the request has no Pod")

type wirePod struct{ corev1.Pod }

func (p *wirePod) UnmarshalJSON(data []byte) error {
	if len(data) > maxPodBytes {
		return fmt.Errorf("the Pod is larger than %d MiB", maxPodBytes>>20)
	}
	return volume.DecodePod(data, &p.Pod)
}

type wireMeta struct {
	Metadata struct {
		Name   string            `json:"name"`
		UID    types.UID         `json:"uid"`
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
}

type wireNode struct {
	meta wireMeta
	raw  []byte
}

func (n *wireNode) UnmarshalJSON(data []byte) error {
	n.raw = slices.Clone(data)
	return json.Unmarshal(data, &n.meta)
}

func (n *wireNode) MarshalJSON() ([]byte, error) { return n.raw, nil }

func (n *wireNode) node() *corev1.Node {
	node := &corev1.Node{}
	node.Name, node.UID, node.Labels = n.meta.Metadata.Name, n.meta.Metadata.UID, n.meta.Metadata.Labels
	return node
}

type wireNodes struct {
	Items []*wireNode `json:"items"`
}

// nodeArgs is the request of filter and of prioritize.
type nodeArgs struct {
	Pod       *wirePod
	Nodes     *wireNodes
	NodeNames *[]string

	// names has the node names, whether the request sent Nodes or NodeNames.
	names []string
}

func (a *nodeArgs) validate() error {
	switch {
	case a.Pod == nil:
		return errNoPod
	case a.NodeNames != nil:
		a.names, a.Nodes = *a.NodeNames, nil
	case a.Nodes == nil:
		return errors.New("the request has neither NodeNames nor Nodes")
	case slices.Contains(a.Nodes.Items, nil):
		return errors.New("one of the nodes is null")
	default:
		for _, node := range a.Nodes.Items {
			a.names = append(a.names, node.meta.Metadata.Name)
		}
	}
	if len(a.names) > maxNodes {
		return fmt.Errorf("the request has more than %d nodes", maxNodes)
	}
	if slices.Contains(a.names, "") {
		return errors.New("one of the nodes has no name")
	}
	return nil
}

type filterResult struct {
	Nodes                      *wireNodes
	NodeNames                  *[]string
	FailedNodes                extenderv1.FailedNodesMap
	FailedAndUnresolvableNodes extenderv1.FailedNodesMap
	Error                      string
}

type wholeVictims struct {
	Pods             []wireMeta
	NumPDBViolations int64
}

type preemptArgs struct {
	Pod                   *wirePod
	NodeNameToVictims     map[string]wholeVictims
	NodeNameToMetaVictims map[string]*extenderv1.MetaVictims
}

// validate checks the request. It also converts NodeNameToVictims to NodeNameToMetaVictims if only the former is set.
func (a *preemptArgs) validate() error {
	switch {
	case a.Pod == nil:
		return errNoPod
	case a.NodeNameToMetaVictims == nil && a.NodeNameToVictims == nil:
		return errors.New("the request has neither NodeNameToMetaVictims nor NodeNameToVictims")
	case a.NodeNameToMetaVictims == nil:
		a.NodeNameToMetaVictims = map[string]*extenderv1.MetaVictims{}
		for node, whole := range a.NodeNameToVictims {
			victims := &extenderv1.MetaVictims{NumPDBViolations: whole.NumPDBViolations}
			for _, pod := range whole.Pods {
				victims.Pods = append(victims.Pods, &extenderv1.MetaPod{UID: string(pod.Metadata.UID)})
			}
			a.NodeNameToMetaVictims[node] = victims
		}
	}
	if len(a.NodeNameToMetaVictims) > maxNodes {
		return fmt.Errorf("the request has more than %d nodes", maxNodes)
	}
	lacksUID := func(pod *extenderv1.MetaPod) bool { return pod == nil || pod.UID == "" }
	for node, victims := range a.NodeNameToMetaVictims {
		if victims == nil || slices.ContainsFunc(victims.Pods, lacksUID) {
			return fmt.Errorf("node %.253q has a victim that is null, or has no UID", node)
		}
	}
	return nil
}

type bindArgs extenderv1.ExtenderBindingArgs

func (a *bindArgs) validate() error {
	for _, field := range []struct{ name, value string }{
		{"PodNamespace", a.PodNamespace}, {"PodName", a.PodName}, {"Node", a.Node},
	} {
		if len(validation.IsDNS1123Subdomain(field.value)) > 0 {
			return fmt.Errorf("%s is %.253q, which is not a name", field.name, field.value)
		}
	}
	return nil
}
