package doctor

import (
	"context"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/lease"
)

// plugin is how a cloud's stock controller is recognised, and the flag that has the cluster's name.
type plugin struct{ container, image, clusterFlag string }

var plugins = map[config.Cloud]plugin{
	config.AWS:       {"ebs-plugin", "aws-ebs-csi-driver", "k8s-tag-cluster-id"},
	config.OpenStack: {"cinder-csi-plugin", "cinder-csi-plugin", "cluster"},
}

func containerOf(d *appsv1.Deployment, name, image string) (corev1.Container, bool) {
	for _, c := range d.Spec.Template.Spec.Containers {
		if c.Name == name || strings.Contains(c.Image, image) {
			return c, true
		}
	}
	return corev1.Container{}, false
}

func (v *checker) sidecars(ctx context.Context) {
	p, driver := plugins[v.settings.Cloud], v.settings.Cloud.Driver()
	var controller *appsv1.Deployment
	for i := range v.deployments {
		if main, found := containerOf(&v.deployments[i], p.container, p.image); found {
			controller = &v.deployments[i]
			v.compareFlags(main, p)
			break
		}
	}
	switch {
	case controller == nil && v.deployments != nil:
		v.Add("sidecars", diagnosis.Warning, "Install the driver, unless its controller runs outside the cluster",
			"no Deployment runs the controller of %s. Expansion and snapshots need it, and so does any duty that Moorage does not take", driver)
	case controller != nil && controller.Namespace != v.settings.SidecarLeaseNamespace && (v.settings.Does(config.Provision) || v.settings.Does(config.Attach)):
		v.Add("sidecars", diagnosis.Failure, "Set --sidecar-lease-namespace="+controller.Namespace,
			"the stock controller is in namespace %q, so holding its Leases in %q would not keep it out", controller.Namespace, v.settings.SidecarLeaseNamespace)
	}
	v.sidecar(ctx, controller, config.Provision, "csi-provisioner", lease.Provisioner(driver))
	v.sidecar(ctx, controller, config.Attach, "csi-attacher", lease.Attacher(driver))
}

func (v *checker) sidecar(ctx context.Context, controller *appsv1.Deployment, duty config.Duty, name, leaseName string) {
	const topic = "sidecars"
	var (
		container corev1.Container
		present   bool
	)
	fix := "Remove the sidecar, with the patch under manifests/patches"
	if controller != nil {
		container, present = containerOf(controller, name, name)
		fix = "kubectl -n " + controller.Namespace + " patch deployment " + controller.Name + " --patch-file manifests/patches/remove-" + name + ".yaml"
	}
	value, _ := flagOf(container, "leader-election")
	elects, _ := strconv.ParseBool(value)
	holder, _ := v.holder(ctx, topic, v.settings.SidecarLeaseNamespace, leaseName)
	ours := strings.HasPrefix(holder, lease.IdentityPrefix)

	switch mine := v.settings.Does(duty); {
	case mine && present && !elects:
		v.Add(topic, diagnosis.Failure, fix, "%s runs without --leader-election, so its Lease would not keep it from working beside Moorage", name)
	case mine && holder != "" && !ours:
		v.Add(topic, diagnosis.Failure, fix, "%s holds Lease %s, so Moorage waits with the duty %s", holder, leaseName, duty)
	case mine && present:
		v.Add(topic, diagnosis.Warning, fix, "%s is still in Deployment %s, and takes the duty %s back whenever Moorage restarts", name, controller.Name, duty)
	case mine && ours:
		v.Add(topic, diagnosis.OK, "", "Moorage holds Lease %s", leaseName)
	case mine:
		v.Add(topic, diagnosis.OK, "", "Lease %s is free for Moorage", leaseName)
	case controller != nil && !present:
		v.Add(topic, diagnosis.Failure, "Add "+string(duty)+" to --duties, or put the sidecar back", "Deployment %s has no %s, so nobody has the duty %s", controller.Name, name, duty)
	case present || holder != "":
		v.Add(topic, diagnosis.OK, "", "the duty %s stays with %s", duty, name)
	}
}

// compareFlags compares the flags on which a disk's tags depend. With other tags, a hand-over in mid-creation makes two disks.
func (v *checker) compareFlags(main corev1.Container, p plugin) {
	const topic = "driver flags"
	level, before := diagnosis.Warning, len(v.Items)
	if v.settings.Does(config.Provision) {
		level = diagnosis.Failure
	}
	if id, given := flagOf(main, p.clusterFlag); given && strings.Contains(id, "$(") {
		v.Add(topic, diagnosis.Warning, "See that --cluster-id is the same", "the stock driver takes --%s from a Secret or a ConfigMap", p.clusterFlag)
	} else if id != "" && id != v.settings.ClusterID {
		v.Add(topic, level, "Set --cluster-id="+id, "the stock driver has --%s=%s, and Moorage has --cluster-id=%s", p.clusterFlag, id, v.settings.ClusterID)
	}
	tags, _ := flagOf(main, "extra-tags")
	missing := slices.DeleteFunc(config.SplitTags(tags), func(tag string) bool { return slices.Contains(v.settings.Provision.TagEntries, tag) })
	if len(missing) > 0 && v.settings.Does(config.Provision) {
		v.Add(topic, level, "Set --extra-tags="+tags, "the stock driver tags disks with %s, and Moorage would not", strings.Join(missing, ","))
	}
	if len(v.Items) == before {
		v.Add(topic, diagnosis.OK, "", "Moorage's tags agree with the stock driver's")
	}
}
