package install_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/guide"
	"moorage.dev/moorage/test/framework/outage"
)

// getStarted leaves the last command of the page, which saves the values of an existing installation.
func getStarted(o *guide.Operator) *guide.Page {
	page := o.Open("get-started.md")
	page.Next("moorage status", "moorage doctor", "helm install", "kubectl")
	page.Await("moorage doctor --probe", 0, "the API server calls it")
	return page
}

// takeOver follows a cloud's guide from its second step on.
func takeOver(o *guide.Operator, page *guide.Page) {
	page.Await("moorage doctor", 2, "remove-csi-provisioner.yaml")
	page.Next("helm upgrade", "kubectl", "kubectl")
	page.Await("moorage status", 0, "Duty provision:  Moorage", "Duty attach:     Moorage", "Duty failover:   Moorage")
	class, pod := o.DelayedClass("first"), o.Pod("first", "first")
	o.Create(class, o.Claim("first", "1Gi", class.Name), pod)
	o.WaitRunning(pod)
}

func TestTheGuidesOnEKS(t *testing.T) {
	t.Parallel()
	o := guide.Start(t, bed.Options{Beside: true, Cloud: ec2.New()})
	driver := stockController()
	driver.Spec.Template.Spec.Containers[0].Args = []string{"--k8s-tag-cluster-id=prod"}
	driver.Spec.Template.Spec.Containers[1].Args = []string{
		"--leader-election=true", "--extra-create-metadata", "--default-fstype=ext4",
	}
	o.Create(driver)
	firstPage := getStarted(o)
	page := o.Open("guides/eks.md")
	page.Next("moorage doctor", "helm upgrade", "helm upgrade")
	page.Await("moorage status", 0, "Duty undelete:   Moorage")
	takeOver(o, page)
	firstPage.Next("helm get values")
	aClaimWasDeleted(o)

	page = o.Open("guides/pause.md")
	page.Next("moorage pause", "moorage resume --dry-run", "moorage resume")
	disk := o.Cloud.AddDisk(bed.ZoneA, 1, nil)
	page = o.Open("guides/adopt.md", "shop", o.Namespace, "vol-0123456789abcdef0", disk)
	page.Next("moorage adopt", "moorage adopt")
	o.WaitBound(o.Claim("found", "1Gi", ""))
}

func aClaimWasDeleted(o *guide.Operator) {
	page := o.Open("guides/undelete.md", "shop", o.Namespace)
	page.Next("helm upgrade")
	class, volumes := o.Class("disks"), map[string]string{}
	o.Create(class)
	for _, name := range []string{"data", "data-db-0", "scratch"} {
		claim := o.Claim(name, "1Gi", class.Name)
		o.Create(claim)
		o.WaitFor(claim, "to be protected", func() bool { return slices.Contains(claim.Finalizers, "moorage.dev/undelete") })
		volumes[name] = claim.Spec.VolumeName
		o.Delete(claim)
		o.WaitGone(claim)
	}
	empty := o.Claim("data-db-0", "1Gi", class.Name)
	o.Create(empty)
	o.WaitBound(empty)
	page.Await("moorage undelete -A", 0, volumes["data"], volumes["scratch"])
	page.Next("moorage undelete", "moorage undelete", "moorage undelete", "moorage purge")
	for _, name := range []string{"data", "data-db-0"} {
		if pv := o.WaitBound(o.Claim(name, "1Gi", "")); pv.Name != volumes[name] {
			o.T().Errorf("claim %s came back with volume %s", name, pv.Name)
		}
	}
	erased := &corev1.PersistentVolume{}
	erased.Name = volumes["scratch"]
	o.WaitGone(erased)
}

func TestTheGuidesOnOpenStack(t *testing.T) {
	t.Parallel()
	fake := openstack.New()
	controllers := cluster.Controllers{
		Binder: true, AttachDetach: true, More: []string{"node-lifecycle-controller", "taint-eviction-controller"},
	}
	o := guide.Start(t, bed.Options{Beside: true, Cloud: fake, Controllers: &controllers})
	driver, conf := stockController(), filepath.Join(t.TempDir(), "cloud.conf")
	driver.Name = "csi-cinder-controllerplugin"
	driver.Spec.Template.Spec.Containers[0] = corev1.Container{
		Name: "cinder-csi-plugin", Image: "cinder-csi-plugin", Args: []string{"--cluster=kubernetes"},
	}
	driver.Spec.Template.Spec.Containers[1].Args = []string{
		"--leader-election=true", "--extra-create-metadata", "--default-fstype=ext4",
	}
	o.Create(driver)
	o.Must(os.WriteFile(conf, []byte(fake.CloudConf()), 0o600))
	o.Helm("")
	page := o.Open("guides/openstack.md", "=cloud.conf", "="+conf)
	page.Next("kubectl", "helm upgrade")
	page.Await("moorage doctor", 0, "the credentials can read")
	page.Next("helm upgrade")
	takeOver(o, page)
	aNodeHasDied(o)
}

func aNodeHasDied(o *guide.Operator) {
	o.Helm("--set duties={bind,undelete,attach}") // The guide starts without failover.
	site := outage.At(o.Bed)
	first := site.Machine("first")
	db, second := site.RunStatefulSet("db"), site.Machine("second")
	page := o.Open("guides/node-died.md", "n1", first.Name)
	site.Cut(first)
	page.Await("moorage explain", 2, first.Name)
	o.Cloud.SetPower(first.Instance, fakecloud.Stopped)
	page.Next("kubectl taint")
	site.WaitMoved(db, second)
	page.Next("kubectl taint", "helm upgrade", "kubectl label")
	if duties := o.Process.Flag("duties"); duties != "bind,undelete,attach,failover,fence" {
		o.T().Errorf("after two guides in a row, the duties are %s", duties)
	}

	third := site.Machine("third")
	site.Kill(second)
	site.WaitMoved(db, third)
	page.Await("moorage history", 0, "delete-pod")
}

func TestTheGuidesOnKubeadm(t *testing.T) {
	t.Parallel()
	o := guide.Start(t, bed.Options{
		Beside: true, Nodes: []fakenode.Spec{{Name: bed.NodeA1, Zone: bed.ZoneA}},
		Controllers: &cluster.Controllers{Binder: true, AttachDetach: true},
	})
	binds := func(name string) {
		claim := o.Claim(name, "1Gi", name)
		o.Create(o.NFSVolume(name, "1Gi", name), claim)
		o.WaitBound(claim)
	}
	o.Helm("")
	page := o.Open("guides/kubeadm.md")
	page.Next("helm upgrade")
	page.Await("moorage scheduler-config", 0, "127.0.0.1:8090")
	page.Await("moorage doctor", 0, "binder")
	o.Must(o.Cluster.StartControllers(t.Context(), cluster.Controllers{}))
	page.Next("helm upgrade")
	page.Await("moorage doctor", 0, "--mode=replace", "leads")
	binds("replace")

	page = o.Open("guides/hand-back.md")
	page.Next("helm upgrade", "kubectl")
	o.Must(o.Cluster.StartControllers(t.Context(), cluster.Stock()))
	page.Next("kubectl", "helm upgrade", "helm uninstall")
	page.Await("moorage uninstall --dry-run", 0, "would be removed")
	page.Await("moorage uninstall", 0)
	page.Next("kubectl delete namespace")
	binds("stock")

	t.Log("in an emergency")
	o.Must(o.Cluster.CreateNamespace(t.Context(), bed.SystemNamespace))
	o.Helm("")
	o.Stop()
	page.Next(slices.Repeat([]string{"kubectl"}, 8)...)
}
