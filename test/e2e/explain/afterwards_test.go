package explain_test

import (
	"archive/zip"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/chart"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

type operator struct {
	*bed.Bed
	t *testing.T
}

// says waits until a command's output has all these texts.
func (o operator) says(line string, texts ...string) (said string) {
	o.t.Helper()
	o.Eventually("moorage "+line, func() error {
		result := o.Command(append([]string{"-n", o.Namespace}, strings.Fields(line)...)...)
		said = result.Stdout + result.Stderr
		for _, text := range texts {
			if !bed.Says(said, text) {
				return fmt.Errorf("it does not say %q:\n%s", text, said)
			}
		}
		return nil
	})
	return said
}

func TestAfterTheFact(t *testing.T) {
	t.Parallel()
	// The doctor's probe makes and deletes a disk that no volume names.
	shared := bed.Start(t, bed.Options{Cloud: ec2.New(), NoPromises: true, Flags: []string{"--drift-interval=1s"}})
	play := func(cases map[string]func(operator)) {
		bed.AtOnce(t, shared, func(t *testing.T, b *bed.Bed) operator { return operator{b, t} }, cases)
	}
	play(map[string]func(operator){
		"history": history, "waste": waste, "bundle": bundle, "one outage": oneOutage, "the chart's role": chartsRole,
	})
	play(map[string]func(operator){"doctor": doctor})
}

func history(o operator) {
	class := o.Class("fast")
	claim := o.Claim("data", "1Gi", class.Name)
	o.Create(class, claim)
	pv := o.WaitBound(claim)
	o.says("history pvc/data", "PersistentVolume "+pv.Name+"  Bound", "ProvisioningSucceeded")
	o.Delete(claim)
	o.WaitGone(pv)
	o.Must(o.Client.DeleteAllOf(o.t.Context(), &corev1.Event{}, client.InNamespace(o.Namespace)))
	for _, subject := range []string{"", "pvc/data", "pv/" + pv.Name, pv.Spec.CSI.VolumeHandle} {
		o.says("history "+subject, "DESTRUCTIVE delete-disk", pv.Spec.CSI.VolumeHandle,
			"read live: PersistentVolumeClaim "+o.Namespace+"/data did not exist", "DESTRUCTIVE drop-disk-record")
	}
	o.says("history pvc/other", "Nothing is recorded")
}

func waste(o operator) {
	orphan := o.Cloud.AddDisk(bed.ZoneA, 100,
		map[string]string{"kubernetes.io/cluster/" + bed.ClusterID: "owned", "CSIVolumeName": "pvc-lost"})
	labels := map[string]string{"app": "db"}
	set := &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "db"}, Spec: appsv1.StatefulSetSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: labels},
			VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*o.Claim("data", "1Gi", o.Namespace)},
			Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: o.Pod("").Spec},
		},
	}
	for name, size := range map[string]string{"data-db-0": "1Gi", "data-db-1": "2Gi", "scratch": "3Gi", "gone": "4Gi"} {
		claim := o.Claim(name, size, o.Name(name))
		o.Create(o.NFSVolume(name, size, o.Name(name)), claim)
		o.WaitBound(claim)
	}
	o.Create(set)
	o.Delete(o.Claim("gone", "4Gi", ""))
	said := o.says("waste", "9Gi in all")
	if !regexp.MustCompile(
		`(?s)4Gi +\w+ +ReleasedVolume.*3Gi +\w+ +UnusedClaim.*pvc/scratch.*2Gi +\w+ +StatefulSetLeftover.*pvc/data-db-1`).
		MatchString(said) {
		o.t.Errorf("waste says:\n%s", said)
	}
	o.says("waste -A", "100Gi", "OrphanDisk", orphan)
	o.says("explain "+orphan, "is idle", "no volume names it")
}

func bundle(o operator) {
	const secret = "hunter2"
	notes := map[string]string{"example.com/token": secret}
	class, pv := o.Class("gluster"), o.CSIVolume("v", "1Gi", o.Namespace, driver)
	class.Provisioner = driver
	class.Parameters = map[string]string{"restuserkey": secret}
	class.MountOptions = []string{secret}
	pv.Spec.CSI.VolumeAttributes, pv.Spec.MountOptions = map[string]string{"key": secret}, []string{secret}
	claim, pod := o.Claim("data", "1Gi", o.Namespace), o.PodOn(bed.NodeA1, "app", "data", "missing")
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: secret}}
	pod.Spec.Containers[0].Args = []string{secret}
	class.Annotations = notes
	pv.Annotations = maps.Clone(notes)
	claim.Annotations = maps.Clone(notes)
	pod.Annotations = maps.Clone(notes)
	labels := map[string]string{"app": "web"}
	web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{
		Namespace: o.Namespace, Name: "web", Annotations: maps.Clone(notes),
	}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: *pod.Spec.DeepCopy()},
	}}
	o.Create(class, pv, claim, pod, web, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "other"}, Data: map[string]string{"key": secret},
	})
	o.Create(&corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: o.Namespace, Name: "mount"},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: o.Namespace, Name: "app"},
		Message: `mount -o user=ann,password=` + secret + `,ro, token="` + secret + `" and https://ann:` + secret +
			`@example.com`,
	})
	o.WaitBound(claim)

	path := filepath.Join(o.t.TempDir(), "report.zip")
	o.says("bundle "+path, "Wrote")
	o.says("bundle "+path, "file exists")
	archive, err := zip.OpenReader(path)
	o.Must(err)
	defer archive.Close()
	text, err := fs.ReadFile(archive, "facts.json")
	o.Must(err)
	if found := regexp.MustCompile(`.{0,80}(`+secret+`|example.com/token)`).
		FindAllString(string(text), -1); len(found) > 0 || !strings.Contains(string(text), "user=ann") {
		o.t.Errorf("the bundle has %q, or lacks the event", found)
	}

	o.Delete(pod)
	offline := " --kubeconfig=/nowhere --bundle " + path
	o.says("explain pod/app"+offline, "pvc/missing", "ClaimNotThere", "this is a bundle")
	o.says("explain deploy/web"+offline, "wants no pod")
	o.says("status"+offline, "replace", "ClaimNotThere")
	o.says("status -n other"+offline, `has nothing of namespace "other"`)
	o.says("status --bundle "+o.Cluster.Kubeconfig, "is not a usable bundle")
}

func oneOutage(o operator) {
	for i := range 15 {
		name := fmt.Sprint("data-", i)
		o.Create(o.Claim(name, "1Gi", []string{"gp4", "gp4", "io3"}[i%3]), o.Pod(fmt.Sprint("app-", i), name))
	}
	said := o.says("status", "15 stuck", "and 16 more", "and 6 more", "Create StorageClass")
	if n := strings.Count(said, "StorageClassMissing"); n != 2 {
		o.t.Errorf("two causes make %d entries:\n%s", n, said)
	}
	if n := strings.Count(o.says("status -o wide"), "StorageClassMissing"); n != 15 {
		o.t.Errorf("-o wide has %d entries", n)
	}
}

// chartsRole leaves no note of something unread, for a user who may also read what the role view allows of one
// namespace.
// grantChartsRole makes the user "developer" one of the chart's viewers, with the role view in the test's namespace.
func (o operator) grantChartsRole() {
	objects, err := chart.Objects(o.t.Context(), "viewers: [{kind: User, name: developer}]")
	o.Must(err)
	for _, obj := range objects {
		if strings.HasPrefix(obj.GetName(), "moorage-view") {
			o.Must(client.IgnoreAlreadyExists(o.Client.Create(o.t.Context(), obj)))
		}
	}
	o.Create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: "view"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:aggregate-to-view"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "developer"}},
	})
}

func chartsRole(o operator) {
	o.grantChartsRole()
	o.Create(o.Claim("data", "1Gi", "gp4"))
	o.Eventually("an answer with no note", func() error {
		if said := o.says("status --as=developer", "replace", "StorageClassMissing"); strings.Contains(said, "Note:") {
			return errors.New(said)
		}
		return nil
	})
}

func doctor(o operator) {
	run := func(args ...string) bed.Result { return o.Command(append([]string{"doctor"}, args...)...) }
	o.Must(o.Moorage.Stop()) // It would meet the faults first.
	for _, fault := range []fakecloud.Fault{
		{Call: fakecloud.Call{Op: fakecloud.ReadMachines}, Effect: fakecloud.Throttle, Times: 2},
		{Call: fakecloud.Call{Op: fakecloud.ReadDisks}, Effect: fakecloud.Crash, Times: 2},
		{Call: fakecloud.Call{Op: fakecloud.Create}, Effect: fakecloud.LoseReply, Times: 1},
	} {
		o.Cloud.Inject(fault)
	}
	before := len(o.Cloud.Disks())
	said := run("--probe").Stdout
	o.Until("the probe's disk to go", func() bool { return len(o.Cloud.Disks()) <= before })
	if !bed.Says(said, "the credentials can read 3 of 3", "a disk was created and deleted") {
		o.t.Errorf("after passing faults doctor says:\n%s", said)
	}

	o.Delete(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage-settings"}})
	objects, err := chart.Objects(o.t.Context(), "nodeSelector: {pool: none}")
	o.Must(err)
	for _, obj := range objects {
		if obj.GetKind() == "Deployment" {
			o.Create(obj)
		}
	}
	o.Eventually("doctor to fail for a chart that has never started", func() error {
		if result := run(); result.ExitCode != 2 ||
			!regexp.MustCompile(`no replica of Deployment moorage is ready.*node affinity/selector`).
				MatchString(bed.Unwrap(result.Stdout)) {
			return fmt.Errorf("it says %+v", result)
		}
		return nil
	})
}
