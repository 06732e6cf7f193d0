package doctor

import (
	"context"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// beyondStats are the permissions that would make a kubelet's copy of the token most dangerous.
var beyondStats = []authorizationv1.ResourceAttributes{
	{Verb: "get", Resource: "nodes", Subresource: "proxy"}, {Verb: "get", Resource: "secrets"},
	{Verb: "create", Resource: "pods"}, {Verb: "patch", Resource: "persistentvolumes"},
}

// checkStatsAccount checks that the token which kubelets get can read their statistics, and little else.
func (v *checker) checkStatsAccount(ctx context.Context) {
	isAllowed := func(what authorizationv1.ResourceAttributes) (bool, error) {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: v.userName(config.StatsAccount), ResourceAttributes: &what,
			Groups: []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + v.Namespace},
		}}
		err := v.api.Client.Create(ctx, review)
		return review.Status.Allowed, err
	}
	readsStats, err := isAllowed(authorizationv1.ResourceAttributes{Verb: "get", Resource: "nodes", Subresource: "stats"})
	var extra []string
	for i := 0; err == nil && i < len(beyondStats); i++ {
		what, held := beyondStats[i], false
		held, err = isAllowed(what)
		if held {
			extra = append(extra, strings.TrimSuffix(what.Verb+" "+what.Resource+"/"+what.Subresource, "/"))
		}
	}
	switch {
	case err != nil:
		v.Add(growTopic, checklist.Warning, "Run doctor as a cluster administrator",
			"the permissions of service account %s were not checked: %v", config.StatsAccount, err)
	case len(extra) > 0:
		v.Add(growTopic, checklist.Failure, "Remove the role binding that grants this. The account needs only nodes/stats",
			"service account %s may %s, and Moorage sends its token to every kubelet",
			config.StatsAccount, strings.Join(extra, ", and "))
	case !readsStats:
		v.Add(growTopic, checklist.Failure, "Apply the chart again, with grow among its duties",
			"service account %s may not get nodes/stats, so Moorage sees no disk usage", config.StatsAccount)
	default:
		v.Add(growTopic, checklist.OK, "", "service account %s may read the kubelets' statistics", config.StatsAccount)
	}
}

// checkKubelets goes by what the leader has stored, because this shell may have no route to the kubelets.
func (v *checker) checkKubelets(ctx context.Context) {
	reporting := 0
	silent := namesWhere(v.api.Nodes.List(), func(node *corev1.Node) bool {
		mounts := kubeletstats.MountsOn(v.api.Cluster, node.Name)
		isReporting := slices.ContainsFunc(mounts, func(m kubeletstats.Mount) bool {
			record := usage.Of(v.api.Volumes.Get("", m.Claim.Spec.VolumeName))
			return record.Known() && !record.Stale
		})
		if isReporting {
			reporting++
		}
		return len(mounts) > 0 && !isReporting
	})
	if len(silent) == 0 {
		v.Add(growTopic, checklist.OK, "", "nodes whose claims have their usage recorded: %d", reporting)
		return
	}
	const message = "Moorage has no usage for the claims on these nodes: %s"
	if event := v.findUsageUnknown(ctx, silent); event != nil {
		// Others can write events too, so this one is quoted, and is not given as doctor's own advice.
		v.Add(growTopic, checklist.Failure, "Fix the cause that the event names",
			message+". The newest event on node %q says: %.600s",
			terminal.AbbreviateList(silent), event.InvolvedObject.Name, event.Message)
		return
	}
	v.Add(growTopic, checklist.Warning, "If the duty or the pods are new, run doctor again in three minutes. Otherwise "+
		"the claims' CSI driver may not report usage", message, terminal.AbbreviateList(silent))
}

// findUsageUnknown returns the leader's newest warning about one of the nodes. It is nil if there is none, or if events
// cannot be listed.
func (v *checker) findUsageUnknown(ctx context.Context, nodes []string) (newest *corev1.Event) {
	var events corev1.EventList
	err := v.api.Client.List(ctx, &events, client.InNamespace(metav1.NamespaceDefault),
		client.MatchingFields{"reason": reason.UsageUnknown.Name})
	v.warnOnError(growTopic, err)
	for i := range events.Items {
		event := &events.Items[i]
		if slices.Contains(nodes, event.InvolvedObject.Name) &&
			(newest == nil || facts.RaisedAt(event).After(facts.RaisedAt(newest))) {
			newest = event
		}
	}
	return newest
}
