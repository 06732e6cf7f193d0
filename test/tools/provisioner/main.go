// Command provisioner stands for a third party's CSI provisioner: it is built on the library that the real ones use,
// and makes volumes with no storage behind them. Its arguments are a kubeconfig and a driver's name.
package main

import (
	"context"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"
)

type driver string

func (d driver) Provision(
	_ context.Context, options controller.ProvisionOptions,
) (*corev1.PersistentVolume, controller.ProvisioningState, error) {
	source := &corev1.CSIPersistentVolumeSource{
		Driver: string(d), VolumeHandle: options.PVName,
		VolumeAttributes: map[string]string{"node": options.SelectedNodeName},
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: options.PVName},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes:                   options.PVC.Spec.AccessModes,
			Capacity:                      options.PVC.Spec.Resources.Requests,
			PersistentVolumeReclaimPolicy: *options.StorageClass.ReclaimPolicy,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: source},
		},
	}, controller.ProvisioningFinished, nil
}

func (driver) Delete(context.Context, *corev1.PersistentVolume) error { return nil }

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: provisioner KUBECONFIG DRIVER")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	ctx, name := context.Background(), os.Args[2]
	controller.NewProvisionController(ctx, kubernetes.NewForConfigOrDie(config), name, driver(name),
		controller.LeaderElection(false), controller.AddFinalizer(true)).Run(ctx)
}
