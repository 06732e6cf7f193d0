package provision

import (
	"context"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
)

// findDisks looks disks up by the name of their PV.
type findDisks struct{ name string }

func (r findDisks) String() string { return "find disk " + r.name }

func (r findDisks) Send(ctx context.Context, c engine.Clients) ([]cloud.Disk, error) {
	return c.Cloud.FindDisks(ctx, r.name)
}

// createDisk is the cloud request for one call in the intent. stored is when that call was written to the intent.
type createDisk struct {
	stored time.Time
	spec   cloud.DiskSpec
}

func (r createDisk) String() string {
	return "create disk " + r.spec.Name + " as stored at " + r.stored.UTC().Format(time.RFC3339Nano)
}

func (r createDisk) Send(ctx context.Context, c engine.Clients) (cloud.DiskID, error) {
	return c.Cloud.CreateDisk(ctx, r.spec)
}
