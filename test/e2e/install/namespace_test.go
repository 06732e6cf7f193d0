package install_test

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/guide"
)

// own is Moorage's namespace here, which no command is told.
const own = "storage"

// elsewhere is a cluster with Moorage in that namespace, and its webhook off.
type elsewhere struct {
	*guide.Operator
	tenant string
}

// check reports a wrong answer and goes on.
func (e elsewhere) check(code int, line string, texts ...string) {
	e.T().Helper()
	result := e.Command(strings.Fields(line)...)
	all := result.Stdout + result.Stderr
	if result.ExitCode != code || !result.Says(texts...) {
		e.T().Errorf("moorage %s: want the code %d and %q, and got %d:\n%s", line, code, texts, result.ExitCode, all)
	}
}

// configMap returns nil if there is none.
func (e elsewhere) configMap(namespace, name string) *corev1.ConfigMap {
	stored := &corev1.ConfigMap{}
	err := e.Client.Get(e.T().Context(), client.ObjectKey{Namespace: namespace, Name: name}, stored)
	if apierrors.IsNotFound(err) {
		return nil
	}
	e.Must(err)
	return stored
}

func (e elsewhere) storedPause() pause.Pause { return pause.Of(e.configMap(own, pause.ConfigMapName)) }

func (e elsewhere) kubeconfigOf(account string) string {
	config, err := e.Cluster.ServiceAccount(e.T().Context(), e.tenant, account)
	e.Must(err)
	return e.Kubeconfig(config)
}

// imitate has the tenant create the objects by which Moorage's namespace could be recognized.
func (e elsewhere) imitate() (settings, lease client.Object) {
	settings = &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.tenant, Name: "moorage-settings"},
		Data:       map[string]string{"settings.json": `{"version": 1}`},
	}
	lease = &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: e.tenant, Name: "moorage"},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("moorage-imitation"), RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(3600)),
		},
	}
	e.Create(settings, lease)
	return settings, lease
}

func TestMoorageInAnotherNamespace(t *testing.T) {
	t.Parallel()
	o := guide.Start(t, bed.Options{Beside: true, NoScheduler: true, NoPromises: true, Cloud: ec2.New()})
	e := elsewhere{o, o.Namespace}

	t.Log("before the installation")
	e.check(1, "pause", "found no Moorage")
	e.check(1, "uninstall -n "+e.tenant, "found no Moorage")
	settings, lease := e.imitate()
	e.check(0, "status -A")
	e.check(1, "pause")

	t.Log("while it runs")
	subject := func(value, account string) string {
		text, err := json.Marshal([]map[string]string{{"kind": "ServiceAccount", "namespace": e.tenant, "name": account}})
		e.Must(err)
		return " --set-json " + value + "=" + string(text)
	}
	e.Sh("helm install moorage manifests/chart --create-namespace -n " + own +
		" --set webhook.enabled=false --set cloud=aws " +
		"--set clusterID=test --set duties={provision,undelete}" + subject("operators", "operator") +
		subject("viewers", "viewer"))
	account, err := e.Cluster.ServiceAccount(t.Context(), own, "moorage")
	e.Must(err)
	e.Process.SetFlags(e.Kubeconfig(account), "--namespace="+own, "--components=reconciler", "--duties=provision,undelete")
	e.Must(e.Process.Start())
	class := e.Class("disks")
	e.Create(class)
	kept, purged := e.Claim("kept", "1Gi", class.Name), e.Claim("purged", "1Gi", class.Name)
	for _, claim := range []*corev1.PersistentVolumeClaim{kept, purged} {
		e.Create(claim)
		e.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, "moorage.dev/undelete") })
		e.Delete(claim)
		e.WaitGone(claim)
	}
	operator := " " + e.kubeconfigOf("operator")
	e.check(0, "purge pvc/purged -n "+e.tenant+operator)
	e.check(0, "undelete -A"+operator, kept.Spec.VolumeName)
	e.check(2, "doctor -n "+e.tenant, "--duties=provision,undelete", "Warning",
		"no replica of Deployment moorage is ready")
	e.Sh("kubectl create role viewer --verb=list --resource=pods,pvc -n " + e.tenant)
	e.Sh("kubectl create rolebinding viewer --role=viewer -n " + e.tenant + " --serviceaccount=" + e.tenant + ":viewer")
	e.check(0, "status -n "+e.tenant+" "+e.kubeconfigOf("viewer"), "Duty undelete:   Moorage")
	e.check(0, "status -A --moorage-namespace="+e.tenant, "Duty undelete:   Moorage", "Warning")
	for _, line := range []string{"pause -n ", "resume -n ", "uninstall -n "} {
		e.check(1, line+e.tenant, `is "storage"`)
	}
	for _, line := range []string{
		"pause", "resume", "uninstall", "undelete pvc/kept", "purge pvc/kept", "move pvc/kept --to a/b",
		"adopt vol-0123456789abcdef0 --to a/b --block",
	} {
		e.check(1, line+" --moorage-namespace="+e.tenant, `is "storage"`)
	}
	e.check(1, "uninstall", "still running")
	if e.configMap(e.tenant, pause.ConfigMapName) != nil {
		t.Error("a pause was stored in the tenant's namespace")
	}

	e.pausesAreNotShortened(operator + " -n " + own)

	t.Log("with no Lease")
	e.Stop()
	e.Must(e.Process.Start("--leader-elect=false"))
	e.Delete(lease)
	e.Until("the settings to change", func() bool {
		return strings.Contains(e.configMap(own, "moorage-settings").Data["settings.json"], `"leaderElect": false`)
	})
	e.check(1, "uninstall -n "+own, "still running")
	e.Stop()
	e.Must(e.Process.Start("--leader-elect=true"))
	e.Until("the settings to change back", func() bool {
		return strings.Contains(e.configMap(own, "moorage-settings").Data["settings.json"], `"leaderElect": true`)
	})
	e.Stop()

	t.Log("after helm uninstall")
	e.Sh("helm uninstall moorage -n " + own)
	e.check(1, "uninstall", own, "--moorage-namespace")
	e.check(1, "uninstall -n "+e.tenant, "cannot tell which")
	e.check(1, "uninstall --moorage-namespace="+e.tenant, "cannot tell which")
	e.check(1, "undelete -A", own)
	e.Delete(settings)
	settings, lease = e.imitate()
	e.Delete(settings)
	e.check(1, "uninstall --moorage-namespace="+own, "still running in namespace")
	e.Delete(lease)
	e.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: "moorage-fence"}})
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: kept.Spec.VolumeName}}
	e.Update(pv, func() { metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volume.AnnCallsInDoubt, "{}") })
	if e.configMap(own, "moorage-history") == nil {
		e.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: "moorage-history"}})
	}
	e.check(2, "uninstall -n "+own, pv.Name)
	for _, name := range []string{pause.ConfigMapName, "moorage-fence", "moorage-settings", "moorage-history"} {
		if e.configMap(own, name) == nil {
			t.Errorf("uninstall exited with 2, and has removed %s", name)
		}
	}
	e.Get(pv)
	if pv.Annotations[volume.AnnCallsInDoubt] == "" {
		t.Error("uninstall exited with 2, and has removed the note of a call in doubt")
	}

	t.Log("with only a holding claim left")
	e.Sh("kubectl -n " + own + " delete configmap --ignore-not-found moorage-settings")
	e.check(2, "uninstall -n "+own, pv.Name)
	e.check(1, "uninstall", own)
	e.check(0, "undelete pvc/kept -n "+e.tenant+" --moorage-namespace="+own)
	neighbour := e.Claim("neighbour", "1Gi", class.Name)
	neighbour.Namespace = own
	released := e.NFSVolume("released", "1Gi", "shares")
	released.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
	released.Spec.ClaimRef = volume.ClaimRef(e.tenant, "gone", "uid-of-gone")
	e.Create(neighbour, released)
	e.WaitFor(released, "to be released", func() bool { return volume.Released(released) })
	e.check(0, "uninstall --moorage-namespace="+own, "also has these claims: neighbour", released.Name)
	if e.configMap(own, pause.ConfigMapName) != nil {
		t.Error("uninstall exited with 0, and has left the pause")
	}
}

// pausesAreNotShortened leaves a pause with no end.
func (e elsewhere) pausesAreNotShortened(flags string) {
	lastsAtLeast := func(d time.Duration) {
		e.T().Helper()
		if found := e.storedPause(); !found.Holds(found.Since.Add(d - time.Second)) {
			e.T().Errorf("the pause that began at %s lasts %s, and not for %s", found.Since, found.End(), d)
		}
	}
	var racing sync.WaitGroup
	for _, lasts := range []string{"1h", "5h", "2h", "3h"} {
		racing.Go(func() { e.check(0, "pause --for "+lasts+flags, "is paused until") })
	}
	racing.Wait()
	lastsAtLeast(5 * time.Hour)
	e.check(0, "pause --for 1h"+flags, "--for was not applied")
	lastsAtLeast(5 * time.Hour)
	e.check(0, "pause"+flags, "until moorage resume")
	e.check(0, "pause --for 1s"+flags, "until moorage resume", "--shorten")
	lastsAtLeast(1000 * time.Hour)
	e.check(0, "pause --for 1h --shorten"+flags)
	if found := e.storedPause(); found.Until.IsZero() {
		e.T().Errorf("after --shorten, the pause lasts %s", found.End())
	}
	e.check(0, "pause"+flags)
}
