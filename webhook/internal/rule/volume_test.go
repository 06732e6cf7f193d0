package rule_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cache"
)

func TestValidateVolume(t *testing.T) {
	exported := func(policy corev1.PersistentVolumeReclaimPolicy, changes ...func(*pv)) *pv {
		v := disk("a", "a")
		v.Spec.PersistentVolumeReclaimPolicy = policy
		v.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "data", UID: "data"}
		return with(v, changes...)
	}
	const deletes = corev1.PersistentVolumeReclaimDelete
	applied := with(claim("data", ""), func(c *pvc) { c.UID = "another" })
	anywhere := func(v *pv) { v.Spec.NodeAffinity = nil }
	at := func(dir string) *pv { return with(share("new", ""), func(v *pv) { v.Spec.NFS.Path = dir }) }

	runVerdicts(t, []verdictCase{
		{name: "a provisioner's", have: objects{claim("data", "")}, object: exported(deletes)},
		{
			name: "its claim is missing", object: exported(deletes), warning: "due to be erased",
			proof: []cache.Ref{cache.RefOf(applied)},
		},
		{
			name: "its claim is another", have: objects{applied}, object: exported(deletes), warning: "remove spec.claimRef.uid",
		},
		{name: "it would be recycled", object: exported(corev1.PersistentVolumeReclaimRecycle), warning: "due to be erased"},
		{name: "it is retained", object: exported(corev1.PersistentVolumeReclaimRetain)},
		{name: "a reservation", object: exported(deletes, func(v *pv) { v.Spec.ClaimRef.UID = "" })},

		{
			name: "another's disk", have: objects{disk("a", "a")}, object: with(disk("b", "a"),
				func(v *pv) { v.Spec.CSI.VolumeHandle = "aws://a/vol-a" }), warning: `same disk as volume "a"`,
		},
		{name: "applied twice", have: objects{disk("a", "a")}, object: disk("a", "a")},

		{name: "no affinity", object: with(disk("a", "a"), anywhere), warning: "has no nodeAffinity"},
		{
			name: "a zone label", object: with(disk("a", "a"), anywhere,
				func(v *pv) { v.Labels = map[string]string{corev1.LabelTopologyZone: "a"} }),
		},
		{name: "a share needs none", object: at("/x")},

		{name: "inside a share", have: objects{share("x", "")}, object: at("/x/db"), warning: `overlaps that of volume "x"`},
		{name: "around a share", have: objects{share("x", "")}, object: at("/"), warning: `overlaps that of volume "x"`},
		{name: "the same share", have: objects{share("x", "")}, object: at("/x/"), warning: `overlaps that of volume "x"`},
		{name: "beside a share", have: objects{share("x", "")}, object: at("/xy")},
	})
}
