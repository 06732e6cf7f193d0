package stock

import (
	"context"
	"errors"
	"os"

	"moorage.dev/moorage/test/real/sandbox"
	"moorage.dev/moorage/test/tools"
)

// The modules whose charts and CRDs the tests read.
const (
	driverModule    = "github.com/kubernetes-sigs/aws-ebs-csi-driver"
	snapshotsModule = "github.com/kubernetes-csi/external-snapshotter/client/v8"
)

// Prepare builds and fetches all that Install needs, while there still is a network.
func Prepare() error {
	ctx := context.Background()
	_, programs := tools.Stock(ctx, "")
	_, flux := tools.Flux(ctx)
	_, driver := tools.StockSource(ctx, driverModule)
	_, snapshots := tools.StockSource(ctx, snapshotsModule)
	return errors.Join(programs, flux, driver, snapshots)
}

// Main is the TestMain of a package that calls Install. It runs the tests in a sandbox, with these Debian packages
// installed.
func Main(run func() int, packages ...string) {
	if sandbox.Inside() {
		os.Exit(run())
	}
	sandbox.Exit(enter(packages))
}

func enter(packages []string) (int, error) {
	if err := sandbox.Install(packages...); err != nil {
		return 1, err
	}
	binary, err := sandbox.PrepareBed()
	if err := errors.Join(err, Prepare()); err != nil {
		return 1, err
	}
	return sandbox.Rerun(binary)
}
