package operation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/reconciler/rebind"
)

func TestWhatAVolumeAttributesClassCanChange(t *testing.T) {
	class := func(parameters ...string) *storagev1.StorageClass {
		sc := &storagev1.StorageClass{Provisioner: string(cloud.EBS), Parameters: map[string]string{}}
		for _, parameter := range parameters {
			name, value, _ := strings.Cut(parameter, "=")
			sc.Parameters[name] = value
		}
		return sc
	}
	inTree := class()
	inTree.Provisioner = "kubernetes.io/aws-ebs"
	for name, test := range map[string]struct {
		from, to *storagev1.StorageClass
		want     string
	}{
		"gp2 to gp3":        {class("type=gp2"), class("Type= GP3", "iops=4000"), "map[iops:4000 type:gp3]"},
		"the defaults":      {inTree, class("encrypted=false", "csi.storage.k8s.io/fstype=ext4"), "map[type:gp3]"},
		"no change":         {class(), class("type=gp3"), "map[]"},
		"encryption":        {class("type=gp2"), class("encrypted=true"), "map[]"},
		"another key":       {class("type=gp2", "kmsKeyId=a"), class("kmsKeyId=b"), "map[]"},
		"a magnetic disk":   {class("type=standard"), class(), "map[]"},
		"the class is gone": {nil, class(), "map[]"},
	} {
		if got := fmt.Sprint(differenceInPlace(test.from, test.to)); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestAPrintedCommandKeepsTheUsersTextAsText(t *testing.T) {
	selector, err := labels.Parse("app in (db),tier!=cache")
	if err != nil {
		t.Fatal(err)
	}
	request := Request{
		Kind: moving.Move, Selection: Selection{Namespace: "shop", Labels: selector}, Goal: moving.Goal{Zone: "a'; reboot"},
	}
	const want = `moorage move -l 'app in (db),tier!=cache' -n shop --to-zone 'a'\''; reboot' --evict --disable-eviction`
	if got := (Options{Permissions: rebind.Permissions{Evict: true}}).command(request, flagDisableEviction); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAQuotaCountsOnlyTheClaimsInItsScope(t *testing.T) {
	gold := corev1.ScopedResourceSelectorRequirement{
		ScopeName: corev1.ResourceQuotaScopeVolumeAttributesClass, Operator: corev1.ScopeSelectorOpIn,
		Values: []string{"gold"},
	}
	ofGold := corev1.ResourceQuotaSpec{
		ScopeSelector: &corev1.ScopeSelector{MatchExpressions: []corev1.ScopedResourceSelectorRequirement{gold}},
	}
	for name, test := range map[string]struct {
		spec       corev1.ResourceQuotaSpec
		attributes string
		counts     bool
	}{
		"no scope":      {corev1.ResourceQuotaSpec{}, "", true},
		"its class":     {ofGold, "gold", true},
		"another class": {ofGold, "silver", false},
		"pods only": {corev1.ResourceQuotaSpec{Scopes: []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeBestEffort}},
			"gold", false},
	} {
		const limited = "fast.storageclass.storage.k8s.io/persistentvolumeclaims"
		quota := &corev1.ResourceQuota{Spec: test.spec}
		quota.Status.Hard = corev1.ResourceList{limited: resource.MustParse("1")}
		claim := &corev1.PersistentVolumeClaim{}
		claim.Spec.StorageClassName, claim.Spec.VolumeAttributesClassName = new("fast"), &test.attributes
		if usage := quotaUsage(quota, claim); (len(usage) == 1) != test.counts {
			t.Errorf("%s: the claim counts for %v", name, usage)
		}
	}
}

func TestAMoveTakesReadyReplicasOneAtATime(t *testing.T) {
	p := &planner{Request: Request{Kind: moving.Move}}
	for _, name := range []string{"db-0", "db-1", "db-2", "db-3", "db-10"} {
		pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodRunning}}
		if name == "db-1" || name == "db-3" {
			pod.Status.Phase = corev1.PodPending
		}
		p.workloads = append(p.workloads,
			&workload{name: name, groups: []*group{{name: name}}, stopping: []*corev1.Pod{pod}, begun: name == "db-0"})
	}
	p.assignTurns()
	var got []string
	for _, w := range p.workloads {
		got = append(got, fmt.Sprint(w.turn, ":", w.name))
	}
	if want := []string{"0:db-1", "0:db-3", "1:db-0", "2:db-10", "3:db-2"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
