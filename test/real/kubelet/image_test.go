//go:build real

package kubelet_test

import (
	"net/http"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/real/kubelet"
)

// imageServesWithoutRoot names no user, so the kubelet takes the image's. The extender is the component that disturbs
// no other.
func imageServesWithoutRoot(s founding.Stage) {
	health, err := process.FreeAddress()
	s.Must(err)
	extender, err := process.FreeAddress()
	s.Must(err)
	pod := s.Pod("moorage")
	pod.Spec.Containers[0] = corev1.Container{
		Name: "moorage", Image: kubelet.MoorageImage,
		Args: []string{
			"run", "--components=extender", "--metrics-bind-address=0", "--health-probe-bind-address=" + health,
			"--extender-bind-address=" + extender,
		},
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot: new(true), ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	kubelet.OnHostNetwork(s.Bed, &pod.Spec)
	s.Create(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name("moorage")},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: s.Namespace, Name: "default"}},
	}, pod)
	s.WaitRunning(pod)
	s.Eventually("Moorage to be ready in its pod", func() error {
		return process.Answers(http.DefaultClient, "http://"+health+"/readyz")(s.T().Context())
	})
	s.Delete(pod)
	s.WaitGone(pod)
}
