package explain_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

const snapshotKind = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumesnapshots.snapshot.storage.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: snapshot.storage.k8s.io
  scope: Namespaced
  names: {kind: VolumeSnapshot, plural: volumesnapshots}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

func TestVolumesAndWaste(t *testing.T) {
	t.Parallel()
	shared := bed.Start(t, bed.Options{Cloud: ec2.New(), NoPromises: true, Flags: []string{
		"--drift-interval=1s", "--duties=bind,recycle,provision,attach,undelete",
	}})
	kind := &unstructured.Unstructured{}
	shared.Must(yaml.Unmarshal([]byte(snapshotKind), kind))
	shared.Create(kind)
	bed.AtOnce(t, shared, func(t *testing.T, b *bed.Bed) operator { return operator{b, t} }, map[string]func(operator){
		"volumes": volumes, "the cost of waste": costOfWaste, "control characters": controlCharacters,
	})
}

// printsRows waits until a command prints a line for each pattern, in this order. A space matches any gap.
func (o operator) printsRows(line string, patterns ...string) {
	o.t.Helper()
	rows := regexp.MustCompile(`(?m)^` + strings.ReplaceAll(strings.Join(patterns, `$(?s:.*)^`), " ", " +") + `$`)
	o.Eventually("moorage "+line, func() error {
		result := o.Command(append([]string{"-n", o.Namespace}, strings.Fields(line)...)...)
		if result.ExitCode != 0 || !rows.MatchString(result.Stdout) {
			return fmt.Errorf("it exited with %d, want 0 and %q in:\n%s%s",
				result.ExitCode, patterns, result.Stdout, result.Stderr)
		}
		o.t.Logf("moorage %s\n%s", line, result.Stdout)
		return nil
	})
}

func volumes(o operator) {
	kept, unkept, retained := o.DelayedClass("gp3"), o.Class("scratch"), o.Class("archive")
	unkept.Annotations = map[string]string{holding.AnnWindow: "0"}
	retained.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	labels := map[string]string{"app": "db"}
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "db"}, Spec: appsv1.StatefulSetSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: labels},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*o.Claim("data", "100Gi", kept.Name)},
			Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: o.Pod("").Spec},
		},
	}
	set.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: bed.NodeA1}
	scratch, archive := o.Claim("cache", "5Gi", unkept.Name), o.Claim("invoices", "20Gi", retained.Name)
	o.Create(kept, unkept, retained, set, scratch, archive, o.Claim("uploads", "10Gi", "gp4"))
	data := o.Claim("data-db-0", "100Gi", "")
	o.Eventually("the StatefulSet's claim", func() error { return o.Refresh(data) })
	dataVolume, scratchVolume := o.WaitBound(data), o.WaitBound(scratch)
	o.Eventually("the snapshot", func() error {
		return o.Client.Create(o.t.Context(), &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": snapshotv1.SchemeGroupVersion.String(), "kind": "VolumeSnapshot",
			"metadata": map[string]any{"namespace": o.Namespace, "name": "nightly"},
			"spec":     map[string]any{"source": map[string]any{"persistentVolumeClaimName": data.Name}},
			"status":   map[string]any{"readyToUse": true},
		}})
	})

	const noUsage = " unknown unknown unknown"
	cache := `cache - 5Gi ` + unkept.Name + ` us-east-1\w - idle none no` + noUsage
	db := `data-db-0 statefulset/db 100Gi ` + kept.Name + ` us-east-1a a1 fine \w+s yes:24h` + noUsage
	invoices := `invoices - 20Gi ` + retained.Name + ` us-east-1\w - idle none yes:Retain` + noUsage
	uploads := `uploads - 10Gi gp4 - - stuck:StorageClassMissing none - - - -`
	o.printsRows("volumes", cache, db, invoices, uploads, " moorage explain pvc/uploads -n "+o.Namespace)
	o.printsRows("volumes --sort-by Size", db, invoices, uploads, cache)
	o.printsRows("volumes -A -o wide", o.Namespace+" "+cache+" "+scratchVolume.Name+" the undelete window .* is 0")
	o.printsRows("volumes -l app=db -o name", `\Apersistentvolumeclaim/data-db-0\n\z`)
	o.printsRows("volumes -l app=db -o jsonpath={.items[*].lastSnapshot.name}", "nightly")
	o.Expect(1, []string{"volumes", "--sort-by", "colour"}, `there is no column "colour"`)
	o.Expect(1, []string{"volumes", "-l", "a b"}, "--selector")

	path := filepath.Join(o.t.TempDir(), "report.zip")
	o.says("bundle "+path, "Wrote")
	o.printsRows("volumes --kubeconfig=/nowhere --bundle "+path, cache, db, invoices, uploads)

	o.Create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "view"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:aggregate-to-view"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "viewer"}},
	})
	o.printsRows("volumes --as=viewer", `data-db-0 statefulset/db 100Gi `+kept.Name+` unknown a1 fine unknown unknown`+
		noUsage)

	o.t.Log("the column UNDELETE told the truth")
	o.Delete(set, scratch, data, archive)
	o.WaitGone(scratchVolume, data, archive)
	if said := o.says("undelete", dataVolume.Name, "invoices"); strings.Contains(said, "cache") {
		o.t.Errorf("undelete lists:\n%s", said)
	}
	if said := o.says("volumes -A", "uploads"); strings.Contains(said, holding.Name(data.UID)) {
		o.t.Errorf("a holding claim is listed:\n%s", said)
	}
}

func costOfWaste(o operator) {
	fast := o.Class("io2")
	fast.Parameters = map[string]string{"type": "io2", "iops": "4000"}
	fast.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
	unused, released := o.Claim("reports", "50Gi", fast.Name), o.Claim("import", "20Gi", fast.Name)
	lost := o.Claim("search", "200Gi", fast.Name)
	o.Create(fast, unused, released, lost)
	o.WaitBound(unused)
	releasedVolume, lostVolume := o.WaitBound(released), o.WaitBound(lost)
	o.Delete(released, lost)
	o.WaitVolume(lostVolume, corev1.VolumeReleased)
	o.Delete(lostVolume)
	// This plays kube-controller-manager 1.37.
	o.UpdateStatus(unused, func() {
		unused.Status.Conditions = []corev1.PersistentVolumeClaimCondition{{
			Type: corev1.PersistentVolumeClaimUnused, Status: corev1.ConditionTrue, Reason: "NoPodsUsingPVC",
			LastTransitionTime: metav1.NewTime(time.Now().Add(-40 * 24 * time.Hour)),
		}}
	})
	stray := o.Cloud.AddDisk(bed.ZoneA, 8,
		map[string]string{"kubernetes.io/cluster/" + bed.ClusterID: "owned", "CSIVolumeName": "pvc-lost"})

	rows := []string{
		`200Gi \w+ OrphanDisk ` + o.Namespace + ` disk/` + lostVolume.Spec.CSI.VolumeHandle +
			` io2 4000 - it was created for claim ` + o.Namespace + `/search, .*`,
		`50Gi \w+ UnusedClaim ` + o.Namespace + ` pvc/reports io2 4000 40d no pod uses it`,
		`20Gi \w+ ReleasedVolume ` + o.Namespace + ` pv/` + releasedVolume.Name + ` io2 4000 \w+s .*`,
		`8Gi \w+ OrphanDisk - disk/` + stray + ` gp3 .*`, o.Namespace + ` 3 270Gi`, `\(unknown\) 1 8Gi`,
	}
	o.printsRows("waste -A", rows...)
	o.printsRows("waste", slices.Concat(rows[1:3], []string{"70Gi in all.*"})...)
	path := filepath.Join(o.t.TempDir(), "report.zip")
	o.says("bundle -A "+path, "Wrote")
	o.printsRows("waste -A --kubeconfig=/nowhere --bundle "+path, rows...)
}

// controlCharacters uses a pod's claimName, which the API server does not validate.
func controlCharacters(o operator) {
	const name = "da\u009b2J\u202eta"
	pod := o.PodOn(bed.NodeA1, "app", "data")
	pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = name
	o.Create(pod)
	o.says("explain pod/app", `pvc/da\u009b2J\u202eta`)
	for _, command := range []string{"status -A", "explain pod/app"} {
		for _, format := range []string{"wide", "json", "yaml", "name", "jsonpath={..name}", "go-template={{.}}"} {
			result := o.Command(append(strings.Fields(command), "-n", o.Namespace, "-o", format)...)
			if result.ExitCode == 1 || strings.ContainsAny(result.Stdout+result.Stderr, "\u009b\u202e") {
				o.t.Errorf("moorage %s -o %s: %+q", command, format, fmt.Sprint(result))
			}
		}
	}
	var report struct {
		Verdict struct{ Object client.ObjectKey }
	}
	o.Must(yaml.Unmarshal([]byte(o.says("explain pod/app -o yaml")), &report))
	if report.Verdict.Object.Name != name {
		o.t.Errorf("the YAML names the claim %q", report.Verdict.Object.Name)
	}
}
