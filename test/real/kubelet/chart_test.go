//go:build real

package kubelet_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/framework/process"
	"moorage.dev/moorage/test/real/kubelet"
)

// The nodes share one host network, so there is one replica, and the API server reaches it by URL.
func TestChart(t *testing.T) {
	b := kubelet.Start(t, bed.Options{NoExtender: true})
	// What is left is a webhook that is registered, and that nothing answers.
	b.Must(b.Moorage.Stop())

	var ports [3]string
	for i := range ports {
		address, err := process.FreeAddress()
		b.Must(err)
		_, ports[i], _ = strings.Cut(address, ":")
	}
	reach := corev1.PodSpec{Containers: []corev1.Container{{}}}
	kubelet.OnHostNetwork(b, &reach)
	env, err := json.Marshal(reach.Containers[0].Env)
	b.Must(err)
	repository, tag, _ := strings.Cut(kubelet.MoorageImage, ":")
	b.Tool("helm", "install", "moorage", "manifests/chart", "-n", bed.SystemNamespace, "--take-ownership",
		"--force-conflicts", "--wait", "--timeout=4m",
		"--set", "mode=replace,cloud=aws,clusterID="+bed.ClusterID+",duties={bind,recycle,provision,attach,failover}",
		"--set", "replicas=1,hostNetwork=true,image.repository="+repository+",image.tag="+tag, "--set-json",
		"extraEnv="+string(env),
		"--set", fmt.Sprintf("metricsPort=%s,healthPort=%s,webhook.port=%s,webhook.url=https://127.0.0.1:%[3]s",
			ports[0], ports[1], ports[2]))
	// The bed's own Moorage also had the extender's rights.
	b.Tool("kubectl", "delete", "clusterrolebinding", "moorage-extender")
	b.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: founding.Class}, Provisioner: b.Cloud.Driver()})

	s := kubelet.On(b, t)
	claim := s.Claim("data", "1Gi", founding.Class)
	s.Create(claim)
	if claim.Annotations["moorage.dev/class"] != founding.Class {
		t.Errorf("the webhook has not seen the claim: %v", claim.Annotations)
	}
	pv := s.WaitBound(claim)
	s.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle })
	s.Delete(start(s.Bed, kubelet.Node2, fmt.Sprintf(fill, "first"), ""), claim)
	s.WaitVolume(pv, corev1.VolumeAvailable)
	next := s.Claim("data", "1Gi", founding.Class)
	s.Create(next)
	if got := s.WaitBound(next); got.UID != pv.UID {
		t.Fatalf("the next claim got volume %s", got.Name)
	}
	start(s.Bed, kubelet.Node1, list, "")
	if result := b.Command("doctor"); result.ExitCode != 0 || !result.Says("Moorage holds Lease") {
		t.Errorf("the doctor says: %+v", result)
	}
}
