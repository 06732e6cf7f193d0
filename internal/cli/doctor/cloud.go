package doctor

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"

	"moorage.dev/moorage/internal/cli/diagnosis"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/volume"
)

const (
	cloudTopic = "cloud"
	cloudFix   = "Check the credentials, their region or project, and their policy against manifests/iam. These are this shell's: for Moorage's own, run doctor in its pod"
	// diskWait bounds each of the two waits for the probe's disk.
	diskWait = 2 * time.Minute
)

func (v *checker) credentials(ctx context.Context) {
	provider, err := v.Connect(ctx, v.settings)
	if err != nil {
		v.Add(cloudTopic, diagnosis.Failure, cloudFix, "%v", err)
		return
	}
	nodes := slices.DeleteFunc(v.api.Nodes.List(), func(node *corev1.Node) bool { return v.instanceOf(node) == "" })
	var ids []cloud.InstanceID
	for _, node := range nodes {
		ids = append(ids, v.instanceOf(node))
	}
	machines, machinesErr := provider.Instances(ctx, ids)
	disks, disksErr := provider.ClusterDisks(ctx, v.settings.ClusterID)
	switch err := errors.Join(machinesErr, disksErr); {
	case err != nil:
		v.Add(cloudTopic, diagnosis.Failure, cloudFix, "%v", err)
		return
	case len(machines) == 0 && len(ids) > 0:
		v.Add(cloudTopic, diagnosis.Failure, cloudFix, "the credentials work, and see none of the cluster's %d machines", len(ids))
		return
	}
	v.Add(cloudTopic, diagnosis.OK, "", "the credentials can read %d of %d machines, and %d disks with this cluster's tag", len(machines), len(ids), len(disks))

	seen := map[cloud.Zone]bool{}
	for _, disk := range disks {
		if provider.Driver() == cloud.Cinder && !seen[disk.Zone] {
			seen[disk.Zone] = true
			v.reachable(disk.Zone, "disk "+string(disk.ID))
		}
	}
	switch writes := v.settings.Does(config.Provision) || v.settings.Does(config.Attach); {
	case writes && !v.Probe:
		v.Add(cloudTopic, diagnosis.Warning, "--probe creates and deletes a disk of 1 GiB", "the rights to change disks were not checked")
	case writes && len(nodes) > 0:
		v.probeCloud(ctx, provider, nodes[0])
	}
}

// probeCloud tries the calls on a disk of its own. It attaches that nowhere: a detach that is refused as "not attached"
// has passed the policy, which gives both calls together.
func (v *checker) probeCloud(ctx context.Context, provider cloud.Provider, node *corev1.Node) {
	if !v.settings.Does(config.Provision) {
		v.Add(cloudTopic, diagnosis.Warning, "Watch the first attach", "the rights to attach were not checked: that takes a disk, and so the duty provision")
		return
	}
	token := string(uuid.NewUUID())
	spec := cloud.DiskSpec{Name: "moorage-doctor-" + token, Token: token, SizeGiB: 1}
	if provider.Driver() == cloud.EBS {
		spec.Zone, spec.Type, spec.Tags = volume.NodeZone(node), "gp3", map[string]string{"ebs.csi.aws.com/cluster": "true", "CSIVolumeName": spec.Name}
	}
	id, err := provider.CreateDisk(ctx, spec)
	if err != nil {
		v.Add(cloudTopic, diagnosis.Failure, cloudFix, "creating the disk %s: %v", spec.Name, err)
		return
	}
	_ = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, diskWait, true, func(ctx context.Context) (bool, error) {
		found, _ := provider.Disks(ctx, []cloud.DiskID{id})
		return len(found) == 1 && found[0].State != cloud.DiskCreating, nil
	}) // A disk that never gets ready shows in the deletion.
	if v.settings.Does(config.Attach) {
		if err := provider.Detach(ctx, id, v.instanceOf(node)); cloud.KindOf(err) == cloud.Denied {
			v.Add(cloudTopic, diagnosis.Failure, cloudFix, "%v", err)
		}
	}
	_ = wait.PollUntilContextTimeout(context.WithoutCancel(ctx), time.Second, diskWait, true, func(ctx context.Context) (bool, error) {
		err = provider.DeleteDisk(ctx, id)
		return err == nil || cloud.KindOf(err) == cloud.Denied, nil
	})
	if err != nil {
		v.Add(cloudTopic, diagnosis.Failure, "Delete that disk by hand. "+cloudFix, "the probe's disk %s was not deleted: %v", id, err)
		return
	}
	v.Add(cloudTopic, diagnosis.OK, "", "a disk was created and deleted")
}
