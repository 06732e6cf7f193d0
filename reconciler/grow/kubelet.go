package grow

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/oauth2"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/reason"
)

const (
	// answerWithin is shorter than the time between two reads of a kubelet.
	answerWithin = 10 * time.Second
	tokenLasts   = time.Hour
)

// Trust returns the TLS settings for kubelets. They have the cluster's certificate authority, and none of Moorage's own
// credentials.
func Trust(cluster *rest.Config, settings config.Growing) (*tls.Config, error) {
	trust := rest.TLSClientConfig{CAFile: cluster.CAFile, CAData: cluster.CAData}
	if settings.KubeletInsecureTLS {
		trust = rest.TLSClientConfig{Insecure: true}
	}
	return rest.TLSConfigFor(&rest.Config{TLSClientConfig: trust})
}

// kubelets reads summaries directly. Through the API server that would take the permission nodes/proxy, which also
// allows running commands in any pod.
type kubelets struct {
	http *http.Client
	// tokens are of a service account that may only read statistics, because any kubelet can replay them.
	tokens oauth2.TokenSource
}

func newKubelets(ctx context.Context, api client.Client, namespace string, trust *tls.Config) *kubelets {
	return &kubelets{
		http: &http.Client{
			Transport: &http.Transport{
				TLSClientConfig: trust, TLSHandshakeTimeout: answerWithin, MaxIdleConnsPerHost: 1,
				DialContext:     (&net.Dialer{Timeout: answerWithin}).DialContext,
				IdleConnTimeout: 2 * readEvery, MaxResponseHeaderBytes: 16 << 10, DisableCompression: true,
				ReadBufferSize: 1 << 10, WriteBufferSize: 2 << 10,
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Timeout:       answerWithin,
		},
		tokens: oauth2.ReuseTokenSourceWithExpiry(nil, &tokenRequester{ctx: ctx, api: api, namespace: namespace},
			time.Minute),
	}
}

// read returns the samples of a node's mounts, or else a warning that stays the same while its cause does.
func (k *kubelets) read(
	ctx context.Context, node *corev1.Node, mounts []kubeletstats.Mount, keepOpen bool,
) ([]kubeletstats.Sample, *failure) {
	address, found := addressOf(node)
	if !found {
		return nil, fail(nil, "the Node has no usable IP address and kubelet port", "Check the node's kubelet")
	}
	token, err := k.tokens.Token()
	if err != nil {
		return nil, fail(err, "Moorage cannot get a token of service account "+config.StatsAccount,
			"Add grow to the value duties of Moorage's Helm chart, which creates that account")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address.String()+kubeletstats.Path, nil)
	if err != nil {
		return nil, fail(err, "the Node has no usable IP address and kubelet port", "Check the node's kubelet")
	}
	token.SetAuthHeader(request)
	request.Close = !keepOpen
	response, err := k.http.Do(request)
	if _, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err); isUntrusted {
		return nil, fail(err, "the cluster's certificate authority has not signed the kubelet's certificate for "+
			address.Addr().String(), "Set serverTLSBootstrap: true for the kubelet and approve its certificate. "+
			"Or set grow.kubeletInsecureTLS: true in Moorage's Helm chart. Somebody on the network path could then "+
			"report false usage, and so grow claims to their limits")
	} else if err != nil {
		return nil, fail(err, "the kubelet does not answer at "+address.String(),
			"Check that the kubelet runs, and that no firewall or NetworkPolicy keeps Moorage's pods from that port")
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fail(nil, fmt.Sprintf("the kubelet refuses service account %s with status %d",
			config.StatsAccount, response.StatusCode),
			"Check that the account may get nodes/stats, and that the kubelet has webhook authentication enabled")
	default:
		return nil, fail(nil, fmt.Sprintf("the kubelet answers with status %d", response.StatusCode),
			"Read the kubelet's log")
	}
	samples, err := kubeletstats.Read(response.Body, mounts)
	if errors.Is(err, kubeletstats.ErrTooLarge) {
		return nil, fail(err, kubeletstats.ErrTooLarge.Error(), "Read the kubelet's log")
	} else if err != nil {
		return nil, fail(err, "the kubelet's answer is malformed or incomplete", "Read the kubelet's log")
	}
	return samples, nil
}

// failure is why a kubelet could not be read. Only the log gets err, whose text can differ each time.
type failure struct {
	err        error
	cause, fix string
}

func fail(err error, cause, fix string) *failure { return &failure{err, cause, fix} }

func (f *failure) why(node string) reason.Reason {
	return reason.UsageUnknown.Withf("Moorage cannot see how full the disks on node %q are, and grows none of them: %s",
		node, f.cause).WithFix("%s", f.fix)
}

// addressOf takes the one address that the cache keeps. A kubelet writes its own addresses, so it must not be able to
// point Moorage at a link-local service such as the cloud's metadata.
func addressOf(node *corev1.Node) (netip.AddrPort, bool) {
	port := node.Status.DaemonEndpoints.KubeletEndpoint.Port
	if len(node.Status.Addresses) == 0 || port <= 0 || port > math.MaxUint16 {
		return netip.AddrPort{}, false
	}
	ip, err := netip.ParseAddr(node.Status.Addresses[0].Address)
	return netip.AddrPortFrom(ip, uint16(port)), err == nil && (ip.IsGlobalUnicast() || ip.IsLoopback()) && ip.Zone() == ""
}

// tokenRequester asks the API server for tokens. Its caller holds a lock.
type tokenRequester struct {
	ctx       context.Context
	api       client.Client
	namespace string
	// refusal is repeated until retryAt, so that a thousand readers do not each ask again.
	refusal error
	retryAt time.Time
}

func (t *tokenRequester) Token() (*oauth2.Token, error) {
	if time.Now().Before(t.retryAt) {
		return nil, t.refusal
	}
	ctx, cancel := context.WithTimeout(t.ctx, answerWithin)
	defer cancel()
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: t.namespace, Name: config.StatsAccount}}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLasts.Seconds()))},
	}
	if err := t.api.SubResource("token").Create(ctx, account, request); err != nil {
		t.refusal, t.retryAt = err, time.Now().Add(readEvery)
		return nil, err
	}
	return &oauth2.Token{AccessToken: request.Status.Token, Expiry: request.Status.ExpirationTimestamp.Time}, nil
}
