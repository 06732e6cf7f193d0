// Package account makes "not found" mean that something is gone. Valid credentials for another region, account or
// project find nothing either, so that answer counts only if they find something of this cluster just before it and
// just after.
package account

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"moorage.dev/moorage/internal/cache/shared"
	"moorage.dev/moorage/internal/cloud"
)

// proofLasts is how long an answer that found something vouches for the next read. A change is always made again
// instead.
const proofLasts = 10 * time.Second

// Cluster names a few of its machines and disks, of which the right credentials should find at least one.
type Cluster interface {
	SampleMachines(cloud.Driver) []cloud.InstanceID
	SampleDisks(cloud.Driver) []cloud.DiskID
}

// Checked is a provider that gives an error in place of a "not found" which it cannot confirm.
type Checked struct {
	cloud.Provider
	cluster Cluster
	// foundAt is when the cloud last showed something of this cluster. It is nil once it has failed to.
	foundAt atomic.Pointer[time.Time]
	looks   shared.Reads[struct{}]
}

// Check wraps a provider.
func Check(provider cloud.Provider, cluster Cluster) *Checked {
	return &Checked{Provider: provider, cluster: cluster}
}

var errNothingFound = &cloud.Error{
	Kind: cloud.NothingFound, Op: "checking the account",
	Message: "the cloud's credentials find none of this cluster's machines or disks, " +
		"so their \"not found\" proves nothing. " +
		"Check their region, account or project, and that a node has registered its CSI plugin",
}

func (c *Checked) recentlyFound() bool {
	at := c.foundAt.Load()
	return at != nil && time.Since(*at) < proofLasts
}

func (c *Checked) empty() bool {
	return len(c.cluster.SampleMachines(c.Driver())) == 0 && len(c.cluster.SampleDisks(c.Driver())) == 0
}

func (c *Checked) look(ctx context.Context) error { return c.looks.Do(ctx, struct{}{}, c.lookNow) }

// lookNow asks for what the cluster knows. In a cluster that has nothing else, only a recent answer can vouch.
func (c *Checked) lookNow(ctx context.Context) error {
	var (
		machines []cloud.Instance
		err      error
	)
	instances := c.cluster.SampleMachines(c.Driver())
	if len(instances) > 0 {
		machines, err = c.Provider.Instances(ctx, instances)
	}
	found := len(machines) > 0
	if !found {
		switch disks := c.cluster.SampleDisks(c.Driver()); {
		case len(disks) > 0:
			listed, disksErr := c.Provider.Disks(ctx, disks)
			found, err = len(listed) > 0, cmp.Or(err, disksErr)
		case len(instances) == 0 && c.recentlyFound():
			return nil
		}
	}
	switch {
	case found:
		c.foundAt.Store(new(time.Now()))
		return nil
	case err != nil:
		return err
	default:
		c.foundAt.Store(nil)
		return errNothingFound
	}
}

// read confirms an empty answer. One that has found anything is its own proof.
func read[T any](ctx context.Context, c *Checked, ask func() ([]T, error)) ([]T, error) {
	for vouched := c.recentlyFound(); ; vouched = true {
		items, err := ask()
		if len(items) > 0 {
			c.foundAt.Store(new(time.Now()))
		}
		if len(items) > 0 || err != nil {
			return items, err
		}
		if err := c.look(ctx); err != nil || vouched {
			return nil, err
		}
	}
}

// change confirms that a call's disk or machine is not found, by making it again between two looks.
func (c *Checked) change(ctx context.Context, call func() error) (err error) {
	for range 2 {
		err = call()
		if cloud.KindOf(err) != cloud.DiskNotFound && cloud.KindOf(err) != cloud.InstanceNotFound {
			return err
		}
		if doubt := c.look(ctx); doubt != nil {
			return doubt
		}
	}
	return err
}

// Disks implements cloud.Provider.
func (c *Checked) Disks(ctx context.Context, ids []cloud.DiskID) ([]cloud.Disk, error) {
	return read(ctx, c, func() ([]cloud.Disk, error) { return c.Provider.Disks(ctx, ids) })
}

// Instances implements cloud.Provider.
func (c *Checked) Instances(ctx context.Context, ids []cloud.InstanceID) ([]cloud.Instance, error) {
	return read(ctx, c, func() ([]cloud.Instance, error) { return c.Provider.Instances(ctx, ids) })
}

// CreateDisk implements cloud.Provider. A disk that was made in another account would never be found again. A cluster
// that has nothing to check by may need a disk to get its first machine.
func (c *Checked) CreateDisk(ctx context.Context, spec cloud.DiskSpec) (cloud.DiskID, error) {
	if !c.recentlyFound() && !c.empty() {
		if err := c.look(ctx); err != nil {
			kind := cloud.KindOf(err)
			if kind == cloud.Unclear {
				kind = cloud.Busy // The look may be in doubt, but no disk was asked for.
			}
			return "", &cloud.Error{Kind: kind, Op: "creating a disk", Message: "it was not asked for: " + err.Error()}
		}
	}
	return c.Provider.CreateDisk(ctx, spec)
}

// FindDisks implements cloud.Provider. It checks what CreateDisk does.
func (c *Checked) FindDisks(ctx context.Context, name string) ([]cloud.Disk, error) {
	disks, err := read(ctx, c, func() ([]cloud.Disk, error) { return c.Provider.FindDisks(ctx, name) })
	if errors.Is(err, errNothingFound) && c.empty() {
		return nil, nil
	}
	return disks, err
}

// DeleteDisk implements cloud.Provider.
func (c *Checked) DeleteDisk(ctx context.Context, id cloud.DiskID) error {
	return c.change(ctx, func() error { return c.Provider.DeleteDisk(ctx, id) })
}

// Detach implements cloud.Provider.
func (c *Checked) Detach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) error {
	return c.change(ctx, func() error { return c.Provider.Detach(ctx, disk, instance) })
}
