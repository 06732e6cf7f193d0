// Package account confirms that a cloud's "not found" means that the object is gone. Valid credentials for another
// region, account or project also get "not found". So that answer counts only if the credentials find one of this
// cluster's machines or disks just before it and just after it.
package account

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"moorage.dev/moorage/internal/cache/shared"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ratelimit"
)

// proofLifetime is how long an answer that found something counts as the check before a read. It never counts for a
// delete or a detach, which is always repeated after a new check.
const proofLifetime = 10 * time.Second

// Cluster lists a few of the cluster's machines and disks. The correct credentials should find at least one of them.
type Cluster interface {
	SampleMachines(cloud.Driver) []cloud.InstanceID
	SampleDisks(cloud.Driver) []cloud.DiskID
}

// Checked is a provider that returns an error instead of a "not found" that it cannot confirm.
type Checked struct {
	cloud.Provider
	cluster Cluster
	// foundAt is when the cloud last listed one of this cluster's machines or disks. It is nil after a check has found
	// none.
	foundAt atomic.Pointer[time.Time]
	checks  shared.Reads[struct{}]
	// witness is a disk that one of this cluster's machines had when it was last read. deletedAt is when the cloud last
	// accepted a deletion.
	witness   atomic.Pointer[cloud.DiskID]
	deletedAt atomic.Pointer[time.Time]
}

// Wrap wraps a provider.
func Wrap(provider cloud.Provider, cluster Cluster) *Checked {
	return &Checked{Provider: provider, cluster: cluster}
}

var errNothingFound = &cloud.Error{
	Kind: cloud.NothingFound, Op: "checking the account",
	Message: "the cloud's credentials find none of this cluster's machines or disks, " +
		"so their \"not found\" proves nothing. " +
		"Check their region, account or project, and that a node has registered its CSI plugin",
}

func isRecent(at *time.Time) bool { return at != nil && time.Since(*at) < proofLifetime }

func (c *Checked) recentlyFound() bool { return isRecent(c.foundAt.Load()) }

func (c *Checked) clusterIsEmpty() bool {
	return len(c.cluster.SampleMachines(c.Driver())) == 0 && len(c.cluster.SampleDisks(c.Driver())) == 0
}

// checkAccount calls checkAccountNow. Concurrent callers share one check.
func (c *Checked) checkAccount(ctx context.Context) error {
	return c.checks.Do(ratelimit.Shared(ctx), struct{}{}, c.checkAccountNow)
}

// checkAccountNow asks the cloud for a sample of the cluster's machines and disks. If the cluster has none, the check
// passes only if a recent answer found something.
func (c *Checked) checkAccountNow(ctx context.Context) error {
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

// readConfirmed calls ask, and accepts an empty answer only between two successful checks of the account. An answer
// that found something needs no check.
func readConfirmed[T any](ctx context.Context, c *Checked, ask func() ([]T, error)) ([]T, error) {
	for checkedBefore := c.recentlyFound(); ; checkedBefore = true {
		items, err := ask()
		if len(items) > 0 {
			c.foundAt.Store(new(time.Now()))
		}
		if len(items) > 0 || err != nil {
			return items, err
		}
		if err := c.checkAccount(ctx); err != nil || checkedBefore {
			return nil, err
		}
	}
}

// changeConfirmed makes a call that changes the cloud. If the disk or machine is not found, changeConfirmed confirms
// that by repeating the call between two checks of the account.
func (c *Checked) changeConfirmed(ctx context.Context, call func() error) (err error) {
	for range 2 {
		err = call()
		if cloud.KindOf(err) != cloud.DiskNotFound && cloud.KindOf(err) != cloud.InstanceNotFound {
			return err
		}
		if checkErr := c.checkAccount(ctx); checkErr != nil {
			return checkErr
		}
	}
	return err
}

// Disks implements cloud.Provider. After a deletion the answer is likely to be empty, so Disks also asks for the
// witness. An answer that lists the witness proves the account by itself, which saves the check.
func (c *Checked) Disks(ctx context.Context, ids []cloud.DiskID) ([]cloud.Disk, error) {
	asked, witness := ids, c.witness.Load()
	useWitness := witness != nil && isRecent(c.deletedAt.Load()) && c.Traits().ReadsInOneRequest &&
		!slices.Contains(ids, *witness)
	if useWitness {
		asked = append(slices.Clip(ids), *witness)
	}
	disks, err := readConfirmed(ctx, c, func() ([]cloud.Disk, error) { return c.Provider.Disks(ctx, asked) })
	if !useWitness {
		return disks, err
	}
	if err != nil {
		c.witness.Store(nil) // The witness may be in an impaired zone, and would then fail every read.
	}
	return slices.DeleteFunc(disks, func(disk cloud.Disk) bool { return disk.ID == *witness }), err
}

// Instances implements cloud.Provider.
func (c *Checked) Instances(ctx context.Context, ids []cloud.InstanceID) ([]cloud.Instance, error) {
	machines, err := readConfirmed(ctx, c, func() ([]cloud.Instance, error) { return c.Provider.Instances(ctx, ids) })
	if len(machines) > 0 && len(machines[0].Disks) > 0 {
		c.witness.Store(new(machines[0].Disks[0]))
	}
	return machines, err
}

// CreateDisk implements cloud.Provider. It checks the account first, because a disk created in another account would
// never be found again. It skips the check if the cluster has no machines or disks, because such a cluster may need a
// disk to get its first machine.
func (c *Checked) CreateDisk(ctx context.Context, spec cloud.DiskSpec) (cloud.DiskID, error) {
	if !c.recentlyFound() && !c.clusterIsEmpty() {
		if err := c.checkAccount(ctx); err != nil {
			kind := cloud.KindOf(err)
			if kind == cloud.Unclear {
				kind = cloud.Busy // The check got no clear answer, but no disk was requested.
			}
			return "", &cloud.Error{Kind: kind, Op: "creating a disk", Message: "it was not asked for: " + err.Error()}
		}
	}
	return c.Provider.CreateDisk(ctx, spec)
}

// FindDisks implements cloud.Provider. Like CreateDisk, it needs no proof if the cluster has no machines or disks.
func (c *Checked) FindDisks(ctx context.Context, name string) ([]cloud.Disk, error) {
	if !c.recentlyFound() {
		// The answer is usually empty, and would have to be requested again after a check. So check first. A check that
		// gets no answer has used up the time. Any other failure matters only if the search finds nothing.
		if err := c.checkAccount(ctx); cloud.KindOf(err) == cloud.Unclear {
			return nil, err
		}
	}
	disks, err := readConfirmed(ctx, c, func() ([]cloud.Disk, error) { return c.Provider.FindDisks(ctx, name) })
	if errors.Is(err, errNothingFound) && c.clusterIsEmpty() {
		return nil, nil
	}
	return disks, err
}

// DeleteDisk implements cloud.Provider.
func (c *Checked) DeleteDisk(ctx context.Context, id cloud.DiskID) error {
	err := c.changeConfirmed(ctx, func() error { return c.Provider.DeleteDisk(ctx, id) })
	if err == nil {
		c.deletedAt.Store(new(time.Now()))
	}
	return err
}

// Detach implements cloud.Provider.
func (c *Checked) Detach(ctx context.Context, disk cloud.DiskID, instance cloud.InstanceID) error {
	return c.changeConfirmed(ctx, func() error { return c.Provider.Detach(ctx, disk, instance) })
}
