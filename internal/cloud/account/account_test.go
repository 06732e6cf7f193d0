package account_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/account"
	"moorage.dev/moorage/internal/cloud/ebs"
	"moorage.dev/moorage/test/framework/conformance"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
)

const zone, gone = "us-east-1a", cloud.DiskID("vol-00000000000000001")

type cluster struct {
	machines []cloud.InstanceID
	disks    []cloud.DiskID
}

func (c cluster) SampleMachines(cloud.Driver) []cloud.InstanceID { return c.machines }
func (c cluster) SampleDisks(cloud.Driver) []cloud.DiskID        { return c.disks }

// credentials can be changed under a running process.
type credentials struct{ cloud.Provider }

func connect(t *testing.T) (*ec2.Cloud, cloud.Provider) {
	fake := ec2.New()
	t.Cleanup(fake.Close)
	conformance.SetEnv(t, fake.Env())
	provider, err := ebs.New(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return fake, provider
}

func TestNotFoundCountsOnlyInTheRightAccount(t *testing.T) {
	fake, right := connect(t)
	other, wrong := connect(t)
	machine, ctx := cloud.InstanceID(fake.AddInstance(zone)), t.Context()
	for name, c := range map[string]struct {
		call func(cloud.Provider) error
		want cloud.Kind
	}{
		"read a disk": {func(p cloud.Provider) error { return errorOf(p.Disks(ctx, []cloud.DiskID{gone})) }, ""},
		"read a machine": {func(p cloud.Provider) error {
			return errorOf(p.Instances(ctx, []cloud.InstanceID{"i-00000000000000001"}))
		}, ""},
		"search": {func(p cloud.Provider) error { return errorOf(p.FindDisks(ctx, "pvc-1")) }, ""},
		"delete": {func(p cloud.Provider) error { return p.DeleteDisk(ctx, gone) }, cloud.DiskNotFound},
		"detach": {func(p cloud.Provider) error { return p.Detach(ctx, gone, machine) }, cloud.DiskNotFound},
		"create": {func(p cloud.Provider) error { return create(ctx, p) }, ""},
	} {
		current := &credentials{wrong}
		checked := account.Wrap(current, cluster{machines: []cloud.InstanceID{machine}})
		if err := c.call(checked); err == nil || !strings.Contains(err.Error(), "none of this cluster's machines") ||
			len(other.Disks()) > 0 {
			t.Errorf("%s in the wrong account: got %v, and the disks %v", name, err, other.Disks())
		}
		current.Provider = right
		if cloud.KindOf(c.call(checked)) != c.want {
			t.Errorf("%s in the right account: got %v, want %q", name, c.call(checked), c.want)
		}
	}
}

func TestAnAccountThatHasJustChangedIsNoticed(t *testing.T) {
	fake, right := connect(t)
	_, wrong := connect(t)
	disks, current := []cloud.DiskID{cloud.DiskID(fake.AddDisk(zone, 1, nil))}, &credentials{right}
	checked := account.Wrap(current, cluster{disks: disks})
	if _, err := checked.Disks(t.Context(), []cloud.DiskID{gone}); err != nil {
		t.Errorf("a cluster with a disk and no machine got %v", err)
	}
	current.Provider = wrong
	if _, err := checked.Disks(t.Context(), disks); err == nil {
		t.Error("an earlier answer vouched for this one")
	}
}

func TestAWitnessInTheSameAnswerReplacesTheCheck(t *testing.T) {
	fake, right := connect(t)
	_, wrong := connect(t)
	fake.SetDelays(fakecloud.Delays{})
	machines, current := []cloud.InstanceID{cloud.InstanceID(fake.AddInstance(zone))}, &credentials{right}
	checked, ctx := account.Wrap(current, cluster{machines: machines}), t.Context()
	deleted, kept := cloud.DiskID(fake.AddDisk(zone, 1, nil)), cloud.DiskID(fake.AddDisk(zone, 1, nil))
	if err := errors.Join(errorOf(checked.Instances(ctx, machines)), checked.DeleteDisk(ctx, deleted)); err != nil {
		t.Fatal(err)
	}
	before := fake.Calls()
	if disks, err := checked.Disks(ctx, []cloud.DiskID{gone}); len(disks) > 0 || err != nil || fake.Calls() != before+1 {
		t.Errorf("got %v and %v in %d calls, want nothing in one call", disks, err, fake.Calls()-before)
	}
	current.Provider = wrong
	if _, err := checked.Disks(ctx, []cloud.DiskID{kept}); err == nil {
		t.Error("an answer without the witness was believed")
	}
}

func TestAWitnessInAnImpairedZoneIsDropped(t *testing.T) {
	const impaired = "us-east-1b"
	fake, provider := connect(t)
	machines, ctx := []cloud.InstanceID{cloud.InstanceID(fake.AddInstance(impaired))}, t.Context()
	checked, kept := account.Wrap(provider, cluster{machines: machines}), cloud.DiskID(fake.AddDisk(zone, 1, nil))
	err := errors.Join(errorOf(checked.Instances(ctx, machines)),
		checked.DeleteDisk(ctx, cloud.DiskID(fake.AddDisk(zone, 1, nil))))
	if err != nil {
		t.Fatal(err)
	}
	fake.SetImpaired(impaired, true)
	first, _ := checked.Disks(ctx, []cloud.DiskID{kept})
	second, err := checked.Disks(ctx, []cloud.DiskID{kept})
	if len(first) != 1 || len(second) != 1 || err != nil {
		t.Errorf("the first read found %v, and the second %v (%v)", first, second, err)
	}
}

func TestAnEmptyClusterGetsItsFirstDisk(t *testing.T) {
	_, provider := connect(t)
	checked := account.Wrap(provider, cluster{})
	if err := errorOf(checked.FindDisks(t.Context(), "pvc-1")); err != nil {
		t.Errorf("the search gave %v", err)
	}
	if err := create(t.Context(), checked); err != nil {
		t.Errorf("the creation gave %v", err)
	}
}

func TestWithoutMachinesItsDisksShowTheAccount(t *testing.T) {
	other, wrong := connect(t)
	checked := account.Wrap(wrong, cluster{disks: []cloud.DiskID{gone}})
	searching, creating := errorOf(checked.FindDisks(t.Context(), "pvc-1")), create(t.Context(), checked)
	if searching == nil || creating == nil || len(other.Disks()) > 0 {
		t.Errorf("the search gave %v, and the creation %v", searching, creating)
	}
}

func TestACreationThatWasNotSentIsNotInDoubt(t *testing.T) {
	fake, provider := connect(t)
	fake.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.ReadMachines}, Effect: fakecloud.Crash})
	err := create(t.Context(),
		account.Wrap(provider, cluster{machines: []cloud.InstanceID{cloud.InstanceID(fake.AddInstance(zone))}}))
	if cloud.KindOf(err) != cloud.Busy || len(fake.Disks()) > 0 {
		t.Errorf("got %v, and the disks %v", err, fake.Disks())
	}
}

func create(ctx context.Context, p cloud.Provider) error {
	return errorOf(p.CreateDisk(ctx, cloud.DiskSpec{Name: "pvc-new", Zone: zone, SizeGiB: 1}))
}

func errorOf[T any](_ T, err error) error { return err }
