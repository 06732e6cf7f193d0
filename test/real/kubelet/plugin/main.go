// Command plugin is a CSI node plugin for tests. It stands where the stock EBS node plugin does, and mounts loop
// devices. It registers itself with the kubelet, so it needs no registrar.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const driver = "ebs.csi.aws.com"

var socket = filepath.Join("/var/lib/kubelet/plugins_registry", driver+".sock")

func main() {
	n := &node{}
	flag.StringVar(&n.instance, "instance", "", "the ID of this node's machine")
	flag.StringVar(&n.zone, "zone", "", "its zone")
	flag.StringVar(&n.hypervisor, "hypervisor", "", "the URL that tells which file is behind a device")
	flag.Parse()

	listener, err := net.Listen("unix", socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(trace))
	registration.RegisterRegistrationServer(server, registrar{})
	csi.RegisterNodeServer(server, n)
	log.Fatal(server.Serve(listener))
}

func trace(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	response, err := handle(ctx, request)
	if about, ok := request.(interface{ GetVolumeId() string }); ok {
		log.Println(info.FullMethod, about.GetVolumeId(), err)
	}
	return response, err
}

type registrar struct {
	registration.UnimplementedRegistrationServer
}

func (registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: driver, Endpoint: socket, SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (registrar) NotifyRegistrationStatus(
	_ context.Context, s *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	log.Println("registered:", s.GetPluginRegistered(), s.GetError())
	return &registration.RegistrationStatusResponse{}, nil
}
