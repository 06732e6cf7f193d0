package sandbox

import (
	"context"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/tools"
)

// PrepareBed installs and builds what bed.Start needs, while there still is a network. It returns an entry for Rerun.
func PrepareBed() (env string, err error) {
	ctx := context.Background()
	_, err = tools.Etcd(ctx)
	if err == nil {
		_, err = tools.Helm(ctx)
	}
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"} {
		if err == nil {
			_, err = tools.Kubernetes(ctx, program)
		}
	}
	if err != nil {
		return "", err
	}
	binary, err := bed.Binary()
	return "MOORAGE_BIN=" + binary, err
}
