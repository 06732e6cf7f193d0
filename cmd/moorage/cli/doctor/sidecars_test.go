package doctor

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
)

func TestTheControllerIsFoundOnOpenShift(t *testing.T) {
	deployment := func(name, image string, containers ...string) appsv1.Deployment {
		d := appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "openshift-cluster-csi-drivers", Name: name}}
		for _, container := range containers {
			d.Spec.Template.Spec.Containers = append(d.Spec.Template.Spec.Containers,
				corev1.Container{Name: container, Image: image})
		}
		return d
	}
	const image = "registry.example.com/release@sha256:00"
	deployments := []appsv1.Deployment{
		deployment("aws-ebs-csi-driver-operator", "registry.example.com/aws-ebs-csi-driver-operator", "operator"),
		deployment("aws-efs-csi-driver-controller", image, "csi-driver", provisionerName),
		deployment("aws-ebs-csi-driver-controller", image, "csi-driver", provisionerName, attacherName),
		deployment("openstack-manila-csi-controllerplugin", image, "csi-driver", provisionerName),
		deployment("openstack-cinder-csi-driver-controller", image, "csi-driver", provisionerName, attacherName),
	}
	for cloud, want := range map[config.Cloud]string{
		config.AWS: "aws-ebs-csi-driver-controller", config.OpenStack: "openstack-cinder-csi-driver-controller",
	} {
		found := (&checker{settings: &config.Run{Cloud: cloud}, deployments: deployments}).findController()
		if found == nil || found.Name != want {
			t.Fatalf("%s: got %v, want Deployment %s", cloud, found, want)
		}
		if got := *found.values("").SidecarLeaseNamespace; got != found.Namespace {
			t.Errorf("%s: the chart values put the Leases in namespace %q", cloud, got)
		}
	}
}
