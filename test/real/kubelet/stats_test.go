//go:build real

package kubelet_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/real/kubelet"
)

// statsClient calls Node2's kubelet directly, as service account moorage-stats, and verifies its certificate.
type statsClient struct {
	b    *bed.Bed
	http *http.Client
	url  string
}

func newStatsClient(b *bed.Bed) statsClient {
	account, err := b.Cluster.ServiceAccount(b.T().Context(), bed.SystemNamespace, config.StatsAccount)
	b.Must(err)
	client, err := rest.HTTPClientFor(account)
	b.Must(err)
	status := b.Node(kubelet.Node2).Status
	i := slices.IndexFunc(status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP })
	return statsClient{
		b, client, fmt.Sprintf("https://%s:%d", status.Addresses[i].Address, status.DaemonEndpoints.KubeletEndpoint.Port),
	}
}

func (c statsClient) expect(status int, method, path string) []byte {
	c.b.T().Helper()
	request, err := http.NewRequestWithContext(c.b.T().Context(), method, c.url+path, nil)
	c.b.Must(err)
	response, err := c.http.Do(request)
	c.b.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	c.b.Must(err)
	if response.StatusCode != status {
		c.b.T().Fatalf("%s %s: got the status %d, want %d: %.200s", method, path, response.StatusCode, status, body)
	}
	return body
}

func (c statsClient) summary() []byte {
	return c.expect(http.StatusOK, http.MethodGet, kubeletstats.Path)
}

// sample returns what Moorage's parser finds for a pod's claim, which may be nothing.
func (c statsClient) sample(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) usage.Figures {
	c.b.T().Helper()
	samples, err := kubeletstats.Read(bytes.NewReader(c.summary()), []kubeletstats.Mount{{Pod: pod.UID, Claim: claim}})
	c.b.Must(err)
	if len(samples) == 0 {
		return usage.Figures{}
	}
	return samples[0].Figures
}

// logSize gives the size of the real answer, which the benchmark's fake kubelets imitate.
func (c statsClient) logSize() {
	var parts struct{ Pods []json.RawMessage }
	summary := c.summary()
	c.b.Must(json.Unmarshal(summary, &parts))
	c.b.T().Logf("the summary has %d bytes", len(summary))
	for _, entry := range parts.Pods {
		var pod statsv1.PodStats
		c.b.Must(json.Unmarshal(entry, &pod))
		c.b.T().Logf("pod %s, with %d volumes, takes %d bytes", pod.PodRef.Name, len(pod.VolumeStats), len(entry))
	}
}

// tokenReadsOnlyStatistics matters because each kubelet gets the token, and could replay it to the others.
func tokenReadsOnlyStatistics(b *bed.Bed) {
	pod := startIdle(b, kubelet.Node2)
	c, container := newStatsClient(b), "/"+pod.Namespace+"/"+pod.Name+"/app"
	c.summary()
	for _, path := range []string{
		"/pods", "/runningpods/", "/metrics", "/configz", "/logs/", "/containerLogs" + container, "/attach" + container,
		"/exec" + container + "?command=true&output=1", "/portForward/" + pod.Namespace + "/" + pod.Name,
	} {
		c.expect(http.StatusForbidden, http.MethodGet, path)
	}
	for _, path := range []string{"/run" + container + "?cmd=true", "/exec" + container, "/checkpoint" + container} {
		c.expect(http.StatusForbidden, http.MethodPost, path)
	}
}
