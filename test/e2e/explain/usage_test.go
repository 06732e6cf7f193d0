package explain_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/fakestats"
)

// mountedDisk is a claim of 10Gi, whose pod is alone on its node. The claim, the pod and the node have one name.
type mountedDisk struct {
	pod     *corev1.Pod
	pv      *corev1.PersistentVolume
	kubelet *fakestats.Kubelet
}

func (o operator) mountDisk(name, class string, percent float64) mountedDisk {
	o.AddNode(fakenode.Spec{Name: name})
	claim := o.Claim(name, "10Gi", class)
	o.Create(o.CSIVolume(name, "10Gi", class, driver), claim)
	d := mountedDisk{pod: o.PodOn(name, name, name), pv: o.WaitBound(claim), kubelet: fakestats.Start(o.Bed, name)}
	o.Create(d.pod)
	o.WaitRunning(d.pod)
	d.kubelet.Sample(d.pod, name, fakestats.Filesystem(10, percent))
	return d
}

var proxyPath = regexp.MustCompile(`^/api/v1/nodes/([^/]+)/proxy` + kubeletstats.Path + `$`)

// standInForProxy returns the flag for a server that passes everything on to the API server, except that it calls the
// fake kubelets itself. The API server refuses to proxy to a loopback address.
func (o operator) standInForProxy(nodes ...string) string {
	kubelets := map[string]string{}
	for _, name := range nodes {
		kubelets[name] = fmt.Sprint("127.0.0.1:", o.Node(name).Status.DaemonEndpoints.KubeletEndpoint.Port)
	}
	api, err := url.Parse(o.Cluster.Config.Host)
	o.Must(err)
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(o.Cluster.Config))
	o.Must(err)
	certificate, err := o.Cluster.Certificate()
	o.Must(err)
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(api)
			if match := proxyPath.FindStringSubmatch(r.In.URL.Path); match != nil {
				r.Out.URL.Host, r.Out.URL.Path = kubelets[match[1]], kubeletstats.Path
			}
		},
	})
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	o.t.Cleanup(server.Close)
	return " --server=" + server.URL
}

func (o operator) rowsOfBundle(flags string, rows ...string) {
	o.t.Helper()
	path := filepath.Join(o.t.TempDir(), "report.zip")
	o.says("bundle "+path+flags, "Wrote")
	o.printsRows("volumes --kubeconfig=/nowhere --bundle "+path, rows...)
}

func TestUsage(t *testing.T) {
	t.Parallel()
	o := operator{bed.Start(t, bed.Options{
		NoScheduler: true, Nodes: []fakenode.Spec{}, Drivers: []string{driver},
		Flags: []string{"--duties=bind,grow", "--unsafe-kubelet-every=300ms", "--stuck-after=1s"},
	}), t}
	class := o.Class("disks")
	class.Provisioner = driver
	class.AllowVolumeExpansion, class.Annotations = new(true), map[string]string{volume.AnnGrowLimit: "10Gi"}
	o.Create(class, &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)},
	})
	full, roomy := o.mountDisk("full", class.Name, 100), o.mountDisk("roomy", class.Name, 40.5)
	o.UpdateStatus(full.pod, func() {
		full.pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	})
	namesTheCause := func(flags string) {
		for _, line := range []string{"explain pod/full", "status"} {
			o.says(line+" --stuck-after=0s"+flags, "DiskFull", `claim "full" is full`,
				"moorage resize pvc/full -n "+o.Namespace+" --size 15Gi")
		}
	}

	t.Log("from the records of the duty, with the chart's permissions")
	o.grantChartsRole()
	const chart = " --as=developer"
	rows := []string{`full .* \w+:DiskFull .* 9.8Gi\(100%\) 0% now`, `roomy .* fine .* 4Gi\(40%\) 0% -`}
	o.printsRows("volumes"+chart, rows...)
	o.printsRows("volumes --sort-by used -o jsonpath={.items[*].usage.source}"+chart, "moorage moorage")
	namesTheCause(chart)
	o.says("explain pvc/full"+chart, "growth is 10Gi", "has reached its limit")
	o.says("explain pv/"+roomy.pv.Name+chart, "used: 4Gi of 9.8Gi (40%), 11 of 655360 inodes")
	o.Until("the metric to agree", func() bool {
		stuck, _ := o.Moorage.Metric("moorage_stuck", `reason="DiskFull"`)
		return stuck == 1
	})
	o.rowsOfBundle(chart, rows...)

	t.Log("without the duty, its records no longer count")
	o.Must(o.Moorage.Restart("--duties=bind"))
	o.says("explain pvc/roomy"+chart, "the duty grow is off", "usage unknown", "a user who may get nodes/proxy")
	o.printsRows("volumes"+chart, "full .* unknown unknown unknown", "roomy .* unknown unknown unknown")

	t.Log("the API server takes an administrator's request, and refuses the loopback address")
	o.Expect(0, []string{"explain", "pvc/roomy", "-n", o.Namespace}, "usage unknown", "roomy (status 400)")

	t.Log("from the kubelets")
	o.mountDisk("broken", class.Name, 10).kubelet.Answer(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("[", 100))
	})
	roomy.kubelet.Sample(roomy.pod, "roomy", fakestats.Filesystem(10, 50.5))
	live := o.standInForProxy("full", "roomy", "broken")
	rows = []string{
		"broken .* unknown unknown unknown", rows[0], `roomy .* 5Gi\(50%\) 0% unknown`, `.*broken \(malformed\)`,
	}
	o.printsRows("volumes"+live, rows...)
	namesTheCause(live)
	o.rowsOfBundle(live, rows...)

	silent := o.mountDisk("silent", class.Name, 10)
	silent.kubelet.Answer(fakestats.Hang)
	live = o.standInForProxy("full", "roomy", "broken", "silent")
	o.says("status"+live, "1 full, 0 filling up, 1 with room, 2 unknown", "silent (no answer)")
}
