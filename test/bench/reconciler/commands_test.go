package reconciler_test

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/bench/measure"
	"moorage.dev/moorage/test/framework/bed"
)

// mostGrowth bounds a command's cost on the large cluster over its cost on a tenth of that cluster.
const mostGrowth = 12

// BenchmarkCommands compares the processor time of the commands that read the whole cluster, on the large cluster and
// on a tenth of it.
func BenchmarkCommands(b *testing.B) {
	var small, big map[string]time.Duration
	b.Run("small", func(b *testing.B) { small = costOfCommands(b, *nodes/10) })
	b.Run("large", func(b *testing.B) { big = costOfCommands(b, *nodes) })
	for _, name := range slices.Sorted(maps.Keys(big)) {
		growth := float64(big[name]) / float64(small[name])
		fmt.Printf("%s: %.2f s and %.2f s, which is %.1f times (target: at most %d)\n",
			name, small[name].Seconds(), big[name].Seconds(), growth, mostGrowth)
		if growth > mostGrowth {
			b.Errorf("%s costs %.1f times as much", name, growth)
		}
	}
}

func costOfCommands(b *testing.B, nodes int) map[string]time.Duration {
	c := large(b, nodes)
	addPool(c, nodes/3)
	bundle := filepath.Join(b.TempDir(), "bundle.zip")
	c.Expect(0, []string{"bundle", "-A", bundle})
	b.ReportMetric(0, "ns/op")
	costs := map[string]time.Duration{}
	for name, args := range map[string][]string{
		"status": {"status", "-A"}, "waste": {"waste", "-A"},
		"volumes": {"volumes", "-A"}, "volumes of a bundle": {"volumes", "-A", "--bundle", bundle},
		"check-drain of a node": {"check-drain", "n0"}, "check-drain of a third": {"check-drain", "-l", "pool=old"},
	} {
		var used []time.Duration
		for range 5 {
			before := measure.EndedChildrenCPU(c)
			result := c.Expect(0, args)
			used = append(used, measure.EndedChildrenCPU(c)-before)
			if fine := strings.Count(result.Stdout, " fine "); args[0] == "volumes" && fine != nodes*disksPerNode {
				b.Errorf("moorage %s lists %d claims as fine", args, fine)
			}
		}
		costs[name] = measure.Median(used)
	}
	return costs
}

// addPool labels the first nodes pool=old, and gives their pods a ReplicaSet, so that a drain has to place those pods.
func addPool(c *bed.Bed, nodes int) {
	ctx, selector := c.T().Context(), map[string]string{"app.kubernetes.io/name": "app"}
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: "app"}}
	set.Spec.Selector = &metav1.LabelSelector{MatchLabels: selector}
	set.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector}, Spec: c.Pod("").Spec}
	c.Create(set)
	owned := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"ownerReferences":[
		{"apiVersion":"apps/v1","kind":"ReplicaSet","name":%q,"uid":%q,"controller":true}]}}`, set.Name, set.UID))
	labelled := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"pool":"old"}}}`))
	measure.Together(c, nodes, func(n int) error {
		errs := []error{c.Client.Patch(ctx, bareNode(fmt.Sprint("n", n)), labelled)}
		for i := range podsPerNode {
			errs = append(errs, c.Client.Patch(ctx, c.Pod(fmt.Sprintf("p%d-%d", n, i)), owned))
		}
		return errors.Join(errs...)
	})
}
