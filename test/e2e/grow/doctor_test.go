package grow_test

import (
	"net/http"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/fakestats"
)

func checkDoctor(s tenant) {
	const topic = "grow"
	account := []string{"ok", "may read the kubelets' statistics"}
	good := s.createDisk("good")
	good.fill(40)
	s.DoctorSays(topic, nil, []string{"ok", "or on their class: 1"}, account, []string{"ok", "usage recorded: 1"})
	s.DoctorSays(topic, []string{"--duties=bind"}, []string{"warning", "grow is off", "StorageClass " + s.class.Name})

	refusing := s.onNode("refusing", fakestats.Start)
	refusing.kubelet.Answer(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	refusing.createDisk("unseen").annotate(volume.AnnGrowAt, "most")
	s.helm("install", "10Gi")
	fixed, malformed := s.Class("fixed"), s.Class("malformed")
	fixed.Annotations = map[string]string{volume.AnnGrowLimit: "1Ti"}
	malformed.Annotations = map[string]string{volume.AnnGrowLimit: "1 Tera"}
	tooMuch := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name("too-much")},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:kubelet-api-admin"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "moorage-system", Name: config.StatsAccount}},
	}
	s.Create(fixed, malformed, tooMuch)
	s.DoctorSays(topic, nil, []string{"ok", "or on their class: 2"},
		[]string{"failure", malformed.Name, `"1 Tera" is not a size`},
		[]string{"warning", "is invalid: " + s.Namespace + "/unseen"},
		[]string{"warning", "do not allow expansion", fixed.Name},
		[]string{"warning", "may set their size: " + s.Namespace + "/data\n"},
		[]string{"failure", "may get nodes/proxy"},
		[]string{"failure", refusing.node, "status 403"})
	s.Must(s.Client.Delete(s.T().Context(), tooMuch))
}
