package webhook_test

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

func TestAdmission(t *testing.T) {
	t.Parallel()
	cluster := bed.Start(t, bed.Options{
		Cloud: ec2.New(), Beside: true, Proxy: true, NoScheduler: true,
		Flags: []string{"--second-scheduler=" + secondScheduler, "--webhook-exempt-namespaces=exempt"},
	})
	run := func(t *testing.T, name string, test func(*testing.T, *bed.Bed)) {
		t.Run(name, func(t *testing.T) { test(t, cluster.For(t)) })
	}
	// This comes first, while the cluster has no class.
	run(t, "AlphaAnnotation", alphaAnnotation)
	bed.RunCases(t, cluster, bed.Cases{
		"PodsOutsideTheirZone": podsOutsideTheirZone, "InlineIDs": inlineIDs, "ClaimsAndClasses": claimsAndClasses,
		"MissingNames": missingNames, "DiskInUse": diskInUse, "ReleasedVolume": releasedVolume, "Annotations": annotations,
		"Exemptions": exemptions, "RestoreIsAdmitted": restoreIsAdmitted, "SecondScheduler": secondSchedulerRouting,
		"RiskyVolumes": riskyVolumes, "ReservedShare": reservedShare,
		"OtherNamespacesAreNotNamed": otherNamespacesAreNotNamed,
	})
	t.Run("Exports", func(t *testing.T) { bed.RunCases(t, cluster, exports) })
	// These change Moorage for everybody.
	run(t, "StaleCacheRefusesNothing", staleCache)
	run(t, "WarnMode", warnMode)
	run(t, "EveryReplicaDown", everyReplicaDown)
}

func podsOutsideTheirZone(_ *testing.T, b *bed.Bed) {
	boundClaim(b, "data", bed.ZoneA)
	boundClaim(b, "logs", bed.ZoneB)
	wantRefused(b, b.Pod("split", "data", "logs"), `"data"`, bed.ZoneA, `"logs"`, bed.ZoneB)
	wantRefused(b, b.PodOn(bed.NodeB1, "pinned", "data"), `node "b1"`, `"data"`, bed.ZoneA, "spec.nodeName")
	wantClean(b, b.PodOn(bed.NodeA1, "pinned", "data"))

	pod := b.Pod("selecting", "data")
	pod.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: bed.ZoneB}
	wantRefused(b, pod, "spec.nodeSelector", bed.ZoneA)

	pod = b.Pod("affine", "data")
	affinity := &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: bed.Affinity(corev1.LabelTopologyZone, bed.ZoneB).Required,
	}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity}
	wantRefused(b, pod, "node affinity", bed.ZoneA)
	affinity.RequiredDuringSchedulingIgnoredDuringExecution = bed.Affinity(corev1.LabelTopologyZone, bed.ZoneB,
		bed.ZoneA).Required
	wantClean(b, pod)
}

func inlineIDs(_ *testing.T, b *bed.Bed) {
	with := func(source corev1.VolumeSource) *corev1.Pod {
		pod := b.Pod("inline")
		pod.Spec.Volumes = []corev1.Volume{{Name: "disk", VolumeSource: source}}
		return pod
	}
	ebs := func(id string) *corev1.Pod {
		return with(corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: id}})
	}
	wantRefused(b, ebs("aws://us-east-1d/snap-1"), `"disk"`, "not an EBS volume ID")
	wantRefused(b, with(corev1.VolumeSource{Cinder: &corev1.CinderVolumeSource{VolumeID: "my-volume"}}), "UUID")
	wantClean(b, ebs("aws://us-east-1d/vol-21b50db0"))
}

func claimsAndClasses(t *testing.T, b *bed.Bed) {
	bad := b.DelayedClass("bad")
	bad.Parameters = map[string]string{"type": "gp9"}
	wantRefused(b, bad, `"type"`, "gp9")

	cold, immediate := b.DelayedClass("cold"), b.Class("immediate")
	cold.Parameters = map[string]string{"type": "sc1"}
	wantWarned(b, immediate, "WaitForFirstConsumer")
	b.Create(cold, immediate)
	wantWarned(b, b.Claim("early", "1Gi", immediate.Name), immediate.Name, "WaitForFirstConsumer")
	wantWarned(b, shared(b.Claim("shared", "200Gi", cold.Name)), "ReadWriteMany")
	wantClean(b, b.Claim("large", "200Gi", cold.Name))

	small := b.Claim("small", "1Gi", cold.Name)
	wantWarned(b, small, "125Gi")
	b.Create(b.NFSVolume("static", "1Gi", cold.Name))
	wantClean(b, small)

	count, err := b.Moorage.Metric("moorage_admissions_total", `resource="storageclasses"`, `result="refused"`)
	if err != nil || count < 1 {
		t.Errorf("the metric counts %v refused classes (error %v), want at least 1", count, err)
	}
}

// reservedShare is kubernetes-sigs/aws-efs-csi-driver#639.
func reservedShare(t *testing.T, b *bed.Bed) {
	class := b.DelayedClass("gp2")
	b.Create(class)
	claim, pv := shared(b.Claim("files", "1Gi", class.Name)), b.NFSVolume("files", "1Gi", "")
	pv.Spec.AccessModes = claim.Spec.AccessModes
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: b.Namespace, Name: claim.Name}
	wantWarned(b, claim, "ReadWriteMany")
	b.Create(claim, pv)
	if got := b.WaitBound(claim); got.Name != pv.Name {
		t.Errorf("the claim is bound to %s", got.Name)
	}
}

func missingNames(_ *testing.T, b *bed.Bed) {
	class := b.DelayedClass("standard")
	b.Create(class, b.Claim("database", "1Gi", class.Name))
	wantWarned(b, b.Pod("app", "databse"), `"databse"`, `Did you mean "database"?`)
	wantWarned(b, b.Claim("other", "1Gi", b.Name("standrad")), "does not exist", `Did you mean "`+class.Name)
}

func diskInUse(_ *testing.T, b *bed.Bed) {
	boundClaim(b, "data", bed.ZoneA)
	b.Create(b.PodOn(bed.NodeA1, "holder", "data"))
	wantWarned(b, b.PodOn(bed.NodeA2, "second", "data"), "ReadWriteOnce", `"holder"`, `"a1"`)
	wantClean(b, b.PodOn(bed.NodeA1, "second", "data"))
}

func riskyVolumes(_ *testing.T, b *bed.Bed) {
	_, pv := boundClaim(b, "data", bed.ZoneA)
	twin := b.Volume("twin", "1Gi", "", pv.Spec.PersistentVolumeSource)
	wantWarned(b, twin, "same disk", pv.Name)
	wantWarned(b, twin, "no nodeAffinity")

	outer, inner := b.NFSVolume("outer", "1Gi", b.Namespace), b.NFSVolume("inner", "1Gi", b.Namespace)
	inner.Spec.NFS.Path = outer.Spec.NFS.Path + "/db"
	b.Create(outer)
	wantWarned(b, inner, "overlaps", outer.Name)
}

func releasedVolume(_ *testing.T, b *bed.Bed) {
	claim, pv := boundClaim(b, "data", bed.ZoneA)
	b.Delete(claim)
	b.WaitVolume(pv, corev1.VolumeReleased)
	wantWarned(b, b.Claim("data", "1Gi", ""), "earlier claim", "moorage release pv/"+pv.Name)
}

func annotations(t *testing.T, b *bed.Bed) {
	_, pv := boundClaim(b, "data", bed.ZoneB)
	pod := b.Pod("app", "data")
	pod.Annotations = map[string]string{"example.com/own": "kept", "moorage.dev/zones": "forged"}
	want := map[string]string{
		"example.com/own": "kept", "moorage.dev/zones": bed.ZoneB, "moorage.dev/disks": "data=" + pv.Spec.CSI.VolumeHandle,
	}
	await(b, pod, "annotated with its zone and disk",
		func(a *answer) bool { return maps.Equal(a.object.GetAnnotations(), want) })
	if err := b.Refresh(pod); !apierrors.IsNotFound(err) {
		t.Errorf("reading the pod after dry runs: %v, want that it is not found", err)
	}

	forged := b.PodOn(bed.NodeA1, "forged", "data")
	forged.Annotations = map[string]string{"moorage.dev/zones": bed.ZoneA}
	wantRefused(b, forged, bed.ZoneB)
}

func exemptions(t *testing.T, b *bed.Bed) {
	pod := b.Pod("app", "missing")
	wantWarned(b, pod, "does not exist")

	labelled := pod.DeepCopy()
	labelled.Labels = map[string]string{"moorage.dev/admission": "skip"}
	wantUntouched(b, labelled)

	b.Must(b.Cluster.CreateNamespace(t.Context(), "exempt"))
	for _, namespace := range []string{metav1.NamespaceSystem, bed.SystemNamespace, "exempt"} {
		claim := b.Claim("data", "1Gi", "missing")
		claim.Namespace = namespace
		wantUntouched(b, claim)
	}

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: b.Namespace}}
	b.Update(namespace, func() { namespace.Labels["moorage.dev/admission"] = "skip" })
	await(b, pod, "left alone", func(a *answer) bool { return a.err == nil && !a.annotated() && len(a.warnings) == 0 })
}

func restoreIsAdmitted(t *testing.T, b *bed.Bed) {
	class := b.DelayedClass("restored")
	b.Create(class)
	_, live := boundClaim(b, "live", bed.ZoneA)

	// Each of these would be warned of if its class were to provision it.
	selecting := shared(b.Claim("selecting", "1Gi", class.Name))
	named := shared(b.Claim("named", "1Gi", class.Name))
	populated := shared(b.Claim("populated", "1Gi", class.Name))
	wantWarned(b, selecting, "ReadWriteMany")
	selecting.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"restore": b.Namespace}}
	named.Spec.VolumeName = b.Name("named")
	populated.Spec.DataSourceRef = &corev1.TypedObjectReference{
		APIGroup: new("backup.example.com"), Kind: "Backup", Name: "last",
	}
	for _, claim := range []client.Object{selecting, named, populated} {
		wantClean(b, claim)
	}
	b.Create(b.Pod("app", "selecting", "named"), selecting, named, populated)

	tags := map[string]string{
		"CSIVolumeName": live.Name, "ebs.csi.aws.com/cluster": "true", "kubernetes.io/cluster/" + bed.ClusterID: "owned",
	}
	for _, claim := range []*corev1.PersistentVolumeClaim{selecting, named} {
		pv := b.CSIVolume(claim.Name, "1Gi", class.Name, b.Cloud.Driver())
		pv.Spec.CSI.VolumeHandle, pv.Spec.AccessModes = b.Cloud.AddDisk(bed.ZoneA, 1, tags), claim.Spec.AccessModes
		pv.Labels = selecting.Spec.Selector.MatchLabels
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: b.Namespace, Name: claim.Name}
		b.Create(pv)
		// The stock binder would otherwise wait for its resync.
		b.Update(claim, func() { metav1.SetMetaDataAnnotation(&claim.ObjectMeta, "example.com/restored", "true") })
		if bound := b.WaitBound(claim); bound.Name != pv.Name {
			t.Errorf("claim %q is bound to %q, want %q", claim.Name, bound.Name, pv.Name)
		}
		b.WaitDisk(pv.Spec.CSI.VolumeHandle, "available")
	}
	b.WaitDisk(live.Spec.CSI.VolumeHandle, "available")
}
