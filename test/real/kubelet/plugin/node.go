package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type node struct {
	csi.UnimplementedNodeServer
	instance, zone, hypervisor string
}

func (n *node) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{
		NodeId: n.instance, MaxVolumesPerNode: 25,
		AccessibleTopology: &csi.Topology{
			Segments: map[string]string{"topology." + driver + "/zone": n.zone, "topology.kubernetes.io/zone": n.zone},
		},
	}, nil
}

func (*node) NodeGetCapabilities(
	context.Context, *csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	staging := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{
		Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: staging}}},
	}, nil
}

func (n *node) NodeStageVolume(
	ctx context.Context, r *csi.NodeStageVolumeRequest,
) (*csi.NodeStageVolumeResponse, error) {
	file, err := n.backingFile(ctx, r.GetVolumeId(), r.GetPublishContext()["devicePath"])
	if err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	// mount takes a free loop device, and the kernel frees it with the mount: no code here ever detaches one.
	return &csi.NodeStageVolumeResponse{}, mount(file, r.GetStagingTargetPath(), "--types=ext4", "--options=loop")
}

func (*node) NodePublishVolume(
	_ context.Context, r *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	if !mounted(r.GetStagingTargetPath()) {
		return nil, status.Errorf(codes.FailedPrecondition, "disk %s is not staged", r.GetVolumeId())
	}
	return &csi.NodePublishVolumeResponse{}, mount(r.GetStagingTargetPath(), r.GetTargetPath(), "--bind")
}

func (*node) NodeUnpublishVolume(
	_ context.Context, r *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := unmount(r.GetTargetPath()); err != nil {
		return nil, err
	}
	if err := os.Remove(r.GetTargetPath()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (*node) NodeUnstageVolume(
	_ context.Context, r *csi.NodeUnstageVolumeRequest,
) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, unmount(r.GetStagingTargetPath())
}

// backingFile fails unless the cloud has really attached the disk to this machine as that device.
func (n *node) backingFile(ctx context.Context, disk, device string) (string, error) {
	query := url.Values{"instance": {n.instance}, "disk": {disk}, "device": {device}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.hypervisor+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(string(body))
	}
	return string(body), err
}

func mounted(target string) bool {
	table, _ := os.ReadFile("/proc/self/mounts")
	return strings.Contains(string(table), " "+target+" ")
}

func mount(source, target string, options ...string) error {
	if mounted(target) {
		return nil
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	if output, err := exec.Command("mount", append(options, source, target)...).CombinedOutput(); err != nil {
		return fmt.Errorf("mounting %s: %w: %s", source, err, output)
	}
	return nil
}

func unmount(target string) error {
	if !mounted(target) {
		return nil
	}
	return syscall.Unmount(target, 0)
}
