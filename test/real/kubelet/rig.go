// Package kubelet adds two real kubelets to a bed, each with containerd and a CSI node plugin over loop devices.
// The cloud is the fake EC2. The nodes share the sandbox's network, so a pod on the host network reaches all on
// loopback.
package kubelet

import (
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/founding"
	"moorage.dev/moorage/test/tools"
)

// The nodes, both in bed.ZoneA. Node1 has a kubelet's defaults: it reports its status every 10 s, and signs its own
// serving certificate. Node2 reports every second, and the cluster's certificate authority has signed its certificate.
const (
	Node1 = "node1"
	Node2 = "node2"
)

// Nodes says how both nodes differ from those of Start.
type Nodes struct {
	// StockPlugin runs the EBS driver's own node plugin and its registrar, in place of the rig's plugin.
	StockPlugin bool
	// Period replaces the default of a minute for the kubelet's volumeStatsAggPeriod and syncFrequency.
	Period time.Duration
}

// Start returns once both nodes are Ready and list the EBS driver. It sets the options Cloud and Nodes itself. With
// NoMoorage, the test can install MoorageImage in the cluster instead. One such bed can run at a time.
func Start(t bed.T, options bed.Options) *bed.Bed { return Nodes{}.Start(t, options) }

// Start is the function Start, with these nodes.
func (n Nodes) Start(t bed.T, options bed.Options) *bed.Bed {
	t.Helper()
	client, err := writeClientCertificate()
	if err != nil {
		t.Fatalf("%v", err)
	}
	options.APIServerArgs = slices.Concat(options.APIServerArgs, []string{
		"--kubelet-client-certificate=" + client, "--kubelet-client-key=" + client,
		"--kubelet-preferred-address-types=InternalIP",
	})
	options.Cloud, options.Nodes = ec2.New(), []fakenode.Spec{}
	options.Flags = slices.Concat([]string{"--scrub-image=" + MoorageImage}, options.Flags)
	controllers := cluster.Controllers{Binder: options.Beside, AttachDetach: options.Beside}
	if options.Controllers != nil {
		controllers = *options.Controllers
	}
	// A pod with a service account token does not start without this controller's ConfigMap.
	controllers.More = slices.Concat(controllers.More, []string{"root-ca-certificate-publisher-controller"})
	options.Controllers = &controllers

	b := bed.Start(t, options)
	b.Create(&storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: b.Cloud.Driver()},
		Spec:       storagev1.CSIDriverSpec{AttachRequired: new(true), FSGroupPolicy: new(storagev1.FileFSGroupPolicy)},
	})
	h := startHypervisor(b)
	if n.StockPlugin {
		h.stockPrograms, err = tools.Stock(t.Context(), "")
		b.Must(err)
	}
	nodes := []*node{
		startNode(b, h, settings{name: Node1, index: 1, statusTick: 10 * time.Second, period: n.Period, client: client}),
		startNode(b, h,
			settings{name: Node2, index: 2, statusTick: time.Second, period: n.Period, client: client, isSigned: true}),
	}
	h.watch(nodes)
	for _, started := range nodes {
		started.waitReady(b)
	}
	if n.StockPlugin {
		h.plugDevices()
	}
	return b
}

// On is founding.On for real kubelets: its pods run BusyboxImage, and find the ConfigMap of their token's volume at
// once.
func On(shared *bed.Bed, t bed.T) founding.Stage {
	t.Helper()
	s := founding.On(shared, t)
	s.Shape = func(spec *corev1.PodSpec) { spec.Containers[0].Image = BusyboxImage }
	s.Eventually("the namespace's CA", func() error {
		return s.Refresh(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: "kube-root-ca.crt"}})
	})
	return s
}

// OnHostNetwork lets a pod's containers reach the API server and the cloud. A Service's address leads nowhere in the
// rig.
func OnHostNetwork(b *bed.Bed, spec *corev1.PodSpec) {
	b.T().Helper()
	server, err := url.Parse(b.Config.Host)
	b.Must(err)
	env := append(b.Cloud.Env(), "KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port())
	spec.HostNetwork = true
	for i := range spec.Containers {
		for _, entry := range env {
			name, value, _ := strings.Cut(entry, "=")
			spec.Containers[i].Env = append(spec.Containers[i].Env, corev1.EnvVar{Name: name, Value: value})
		}
	}
}
