// Command moorage takes Kubernetes persistent volumes from claim to running pod and back.
package main

import (
	"os"

	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"moorage.dev/moorage/cmd/moorage/cli"
)

func main() {
	os.Exit(cli.Execute(signals.SetupSignalHandler(), os.Args))
}
