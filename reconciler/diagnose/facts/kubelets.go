package facts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/kubeletstats"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
)

const (
	// answerWithin is the time that all kubelets have together.
	answerWithin = 5 * time.Second
	// kubeletsAtOnce limits the requests. One that takes longer than slowAnswer stops counting, so that silent kubelets
	// cannot keep the others from being asked.
	kubeletsAtOnce, slowAnswer = 100, 200 * time.Millisecond
	// nodesForEachClaim is how many of the nodes that share a claim are asked.
	nodesForEachClaim = 2
)

// Kubelets reads summaries through the API server, with the caller's permissions.
type Kubelets struct {
	ctx    context.Context
	api    client.Writer
	http   http.Client
	server *url.URL
	within time.Duration
}

// NewKubelets returns Kubelets that read under ctx.
func NewKubelets(ctx context.Context, api client.Writer, restConfig *rest.Config) (*Kubelets, error) {
	server, _, err := rest.DefaultServerUrlFor(restConfig)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(restConfig)
	if err != nil {
		return nil, err
	}
	// The API server passes a kubelet's redirect on. Following it would send the caller's token wherever it points.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Kubelets{ctx, api, http.Client{Transport: transport, CheckRedirect: stay}, server, answerWithin}, nil
}

// AskKubelets gets a sample for each of these claims that has no current record. It notes why one stays unknown.
func (f *Facts) AskKubelets(claims []*corev1.PersistentVolumeClaim) {
	if f.Kubelets == nil {
		return
	}
	mounts := map[string][]kubeletstats.Mount{}
	for _, claim := range claims {
		for _, node := range f.nodesToAsk(claim) {
			if mounts[node] == nil {
				mounts[node] = kubeletstats.MountsOn(f.Cluster, node)
			}
		}
	}
	if len(mounts) == 0 {
		return
	}
	if !f.Kubelets.isAllowed() {
		f.Notes = append(f.Notes, "the usage of some claims is unknown. "+f.adviseOnUsage())
		return
	}
	var failed []string
	f.Samples, failed = f.Kubelets.readAll(mounts)
	if len(failed) > 0 {
		f.Notes = append(f.Notes, "the usage of the claims on these nodes is unknown, because their kubelets "+
			"gave no usable answer through the API server: "+terminal.AbbreviateList(failed))
	}
}

func (f *Facts) adviseOnUsage() string {
	switch {
	case f.GrowRuns():
		return "Moorage has no figures from their kubelets yet. If that lasts, run: moorage doctor"
	case f.Settings.Does(config.Grow):
		return "Moorage measures it again once it is running"
	default:
		return "To see it, turn on Moorage's duty grow, or run this command as a user who may get nodes/proxy"
	}
}

func (f *Facts) nodesToAsk(claim *corev1.PersistentVolumeClaim) (names []string) {
	if !HasFilesystem(claim) || f.UsageOf(claim).Known() {
		return nil
	}
	for _, pod := range f.PodsNaming(claim.Namespace, claim.Name) {
		node := f.Nodes.Get("", pod.Spec.NodeName)
		if node != nil && volume.Ready(node) && node.Status.DaemonEndpoints.KubeletEndpoint.Port > 0 &&
			!volume.Finished(pod) && !slices.Contains(names, node.Name) {
			// A pod that runs has certainly mounted the claim.
			if pod.Status.Phase == corev1.PodRunning {
				names = slices.Insert(names, 0, node.Name)
			} else {
				names = append(names, node.Name)
			}
		}
	}
	return names[:min(len(names), nodesForEachClaim)]
}

// isAllowed asks the API server, because a refusal of the request itself could also be a single kubelet's.
func (k *Kubelets) isAllowed() bool {
	ctx, cancel := context.WithTimeout(k.ctx, k.within)
	defer cancel()
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "nodes", Subresource: "proxy"},
	}}
	return k.api.Create(ctx, review) == nil && review.Status.Allowed
}

// readAll returns the samples by claim, and the nodes that failed, each with its cause.
func (k *Kubelets) readAll(mounts map[string][]kubeletstats.Mount) (map[types.UID]usage.Figures, []string) {
	ctx, cancel := context.WithTimeout(k.ctx, k.within)
	defer cancel()
	var (
		nodes   = slices.Sorted(maps.Keys(mounts))
		samples = make([][]kubeletstats.Sample, len(nodes))
		errs    = make([]error, len(nodes))
		slots   = make(chan struct{}, kubeletsAtOnce)
		reading sync.WaitGroup
	)
	for i, node := range nodes {
		slots <- struct{}{}
		release := sync.OnceFunc(func() { <-slots })
		reading.Go(func() {
			defer release()
			defer time.AfterFunc(slowAnswer, release).Stop()
			samples[i], errs[i] = k.read(ctx, node, mounts[node])
		})
	}
	reading.Wait()

	var failed []string
	byClaim := map[types.UID]usage.Figures{}
	for i, node := range nodes {
		if errs[i] != nil {
			failed = append(failed, fmt.Sprintf("%s (%v)", node, errs[i]))
		}
		for _, sample := range samples[i] {
			byClaim[sample.Claim.UID] = sample.Figures
		}
	}
	return byClaim, failed
}

// read returns errors that quote nothing of the answer, because they are printed among Moorage's own advice.
func (k *Kubelets) read(ctx context.Context, node string, mounts []kubeletstats.Mount) ([]kubeletstats.Sample, error) {
	address := k.server.JoinPath("api/v1/nodes", node, "proxy", kubeletstats.Path)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := k.http.Do(request)
	if err != nil {
		return nil, errNoAnswer
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", response.StatusCode)
	}
	switch samples, err := kubeletstats.Read(response.Body, mounts); {
	case err == nil:
		return samples, nil
	case errors.Is(err, kubeletstats.ErrTooLarge):
		return nil, errors.New("too large")
	case ctx.Err() != nil:
		return nil, errNoAnswer
	default:
		return nil, errors.New("malformed")
	}
}

var errNoAnswer = errors.New("no answer")
