package checkdrain

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/drain"
)

// target is the nodes that the user asks about. Exactly one field is set.
type target struct {
	names    []string
	selector labels.Selector
	zone     string
}

func parseTarget(args []string, selector, zone string) (t target, err error) {
	selector, t.zone = strings.TrimSpace(selector), strings.TrimSpace(zone)
	given := slices.DeleteFunc([]bool{len(args) > 0, selector != "", t.zone != ""}, func(is bool) bool { return !is })
	switch {
	case len(given) == 0:
		return t, errors.New("say which nodes to check: NODE..., -l SELECTOR or --zone ZONE")
	case len(given) > 1:
		return t, errors.New("give only one of NODE..., -l SELECTOR and --zone ZONE")
	case selector != "":
		if t.selector, err = labels.Parse(selector); err != nil {
			return t, fmt.Errorf("--selector: %w", err)
		}
	}
	for _, arg := range args {
		name, err := names.ParseName(diagnosis.Node, arg)
		if err != nil {
			return t, err
		}
		t.names = append(t.names, name)
	}
	return t, nil
}

// resolve fails if it finds no node. Otherwise a typing mistake would be reported as a safe drain.
func (t target) resolve(nodes []*corev1.Node) (r drain.Request, _ error) {
	existing, zones := sets.New[string](), sets.New[string]()
	for _, node := range nodes {
		existing.Insert(node.Name)
		zone := volume.NodeZone(node)
		if zone != "" {
			zones.Insert(string(zone))
		}
		if t.zone != "" && strings.EqualFold(string(zone), t.zone) {
			r.Nodes, r.Zone = append(r.Nodes, node.Name), zone
		}
		if t.selector != nil && t.selector.Matches(labels.Set(node.Labels)) {
			r.Nodes = append(r.Nodes, node.Name)
		}
	}
	for _, name := range t.names {
		if !existing.Has(name) {
			return r, fmt.Errorf("there is no node %q. To list the nodes, run: kubectl get nodes", name)
		}
		r.Nodes = append(r.Nodes, name)
	}
	switch {
	case len(r.Nodes) > 0:
		return r, nil
	case t.selector != nil:
		return r, fmt.Errorf("no node matches the selector %q", t.selector)
	default:
		return r, fmt.Errorf("no node is in zone %q. The cluster's zones are %q", t.zone, sets.List(zones))
	}
}
