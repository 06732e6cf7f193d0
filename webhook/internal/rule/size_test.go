package rule_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/webhook/internal/rule"
)

func createdBy(manager string) func(*pvc) {
	return func(c *pvc) {
		c.Labels = map[string]string{"app": "db"}
		c.ManagedFields = []metav1.ManagedFieldsEntry{
			{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:accessModes":{}}}`)},
		}
	}
}

func replicaClaim(name string, changes ...func(*pvc)) *pvc {
	return with(with(claim(name, "gp3"), createdBy(growth.ControllerManager)), changes...)
}

func statefulSet(sizes string) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", Annotations: map[string]string{growth.AnnSize: sizes}},
		Spec: appsv1.StatefulSetSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}},
			VolumeClaimTemplates: []pvc{*claim("data", "gp3"), *claim("log", "gp3")},
		},
	}
}

func TestStatefulSetNames(t *testing.T) {
	for c, want := range map[*pvc]string{
		replicaClaim("data-db-0"):                                    "db",
		replicaClaim("data-my-db-12"):                                "my-db db",
		replicaClaim("db-0"):                                         "",
		replicaClaim("web-5d4f-scratch"):                             "",
		replicaClaim("data-db-0", names):                             "",
		replicaClaim("data-db-0", selects):                           "",
		replicaClaim("data-db-0", createdBy("kustomize-controller")): "",
		replicaClaim("data-db-0", createdBy(volume.FieldManager)):    "",
	} {
		if got := strings.Join(rule.StatefulSetNames(c), " "); got != want {
			t.Errorf("claim %s from %s gives %q, want %q", c.Name, c.ManagedFields[0].Manager, got, want)
		}
	}
}

func TestSizeReplicaClaim(t *testing.T) {
	reserved := func(v *pv) { v.Spec.ClaimRef = volume.ClaimRef("shop", "data-db-0", "") }
	released := func(v *pv) { v.Spec.ClaimRef = volume.ClaimRef("shop", "data-db-0", "earlier") }
	large := func(v *pv) { v.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: *growth.Quantity(5 << 30)} }
	inMove := func(v *pv) { v.Annotations = map[string]string{moving.AnnMove: "{}"} }
	old := func(changes ...func(*pv)) objects { return objects{with(share("old", "gp3"), changes...)} }
	for name, c := range map[string]struct {
		sizes  string
		have   objects
		change func(*pvc)
		grows  bool
	}{
		"a new replica":                {grows: true},
		"another template":             {sizes: "log=5Gi"},
		"under the template's size":    {sizes: "data=500Mi"},
		"malformed":                    {sizes: "data=5Gi,log=5"},
		"another StatefulSet's labels": {change: func(c *pvc) { c.Labels = nil }},
		"no class":                     {change: classless},
		"the class does not exist":     {change: func(c *pvc) { c.Spec.StorageClassName = new("other") }},
		"only static volumes":          {change: func(c *pvc) { c.Spec.StorageClassName = new("local") }},
		"a smaller one is reserved":    {have: old(reserved)},
		"a large one is reserved":      {have: old(reserved, large, inMove), grows: true},
		"a smaller one is free":        {have: old()},
		"a large one is free":          {have: old(large), grows: true},
		"a smaller one was released":   {have: old(released), grows: true},
		"a move takes a volume away":   {have: old(released, large, inMove)},
	} {
		t.Run(name, func(t *testing.T) {
			have := append(c.have, class("gp3", ebs), class("local", "kubernetes.io/no-provisioner"))
			created := replicaClaim("data-db-0")
			if c.change != nil {
				c.change(created)
			}
			change := rules(t, "", have).SizeReplicaClaim(created, statefulSet(cmp.Or(c.sizes, "data=5Gi")))
			if grows := change.Request != nil; grows != c.grows || grows && change.Request.String() != "5Gi" {
				t.Errorf("the request becomes %v", change.Request)
			}
			if c.grows && !slices.Contains(change.Proof, cache.Ref{Kind: cache.Volume}) {
				t.Errorf("the proof %v lacks the volumes", change.Proof)
			}
		})
	}
}

func TestALargeClusterReadsOnlyTheVolumesOfTheName(t *testing.T) {
	created := replicaClaim("data-db-0")
	r := rules(t, "", objects{
		class("gp3", ebs), with(claim(created.Name, "gp3"), names),
		with(share("named", "gp3"), func(v *pv) { v.Spec.ClaimRef = volume.ClaimRef("shop", created.Name, "earlier") }),
		holding.New("own", created, share("kept", "gp3"), 1, 0),
		holding.New("own", replicaClaim("data-db-1"), share("other", "gp3"), 1, 0),
	})
	r.Settings.Namespace = "own"
	for i := range 501 {
		r.Cluster.Put(share(fmt.Sprint("pv-", i), "nfs"))
	}
	want := []cache.Ref{
		{Kind: cache.Volume, Name: "restored"}, {Kind: cache.Volume, Name: "named"}, {Kind: cache.Volume, Name: "kept"},
		{Kind: cache.Class, Name: "gp3"},
	}
	if change := r.SizeReplicaClaim(created, statefulSet("data=5Gi")); !slices.Equal(change.Proof, want) {
		t.Errorf("the proof is %v, want %v", change.Proof, want)
	}
}

func TestMalformedAnnotations(t *testing.T) {
	limit := func(text string) map[string]string { return map[string]string{volume.AnnGrowLimit: text} }
	runVerdicts(t, []verdictCase{
		{name: "a sound claim", object: with(claim("data", ""), func(c *pvc) { c.Annotations = limit(" 500 gib") })},
		{
			name: "a claim that names its volume", warning: volume.AnnGrowLimit + `: "500" has no unit`,
			object: with(claim("data", ""), names, func(c *pvc) { c.Annotations = limit("500") }),
		},
		{
			name: "any driver's class", warning: volume.AnnGrowAt,
			object: with(class("nfs", "nfs.csi.k8s.io"), func(sc *storagev1.StorageClass) {
				sc.Annotations = map[string]string{volume.AnnGrowAt: "0.8"}
			}),
		},
		{name: "a sound StatefulSet", object: statefulSet("data=5Gi")},
		{name: "a StatefulSet", object: statefulSet("dta=5Gi"), warning: growth.AnnSize},
	})
}
