// Package admit answers the API server's admission reviews by applying the rules of package rule.
//
// Every internal failure becomes an HTTP error, and with failurePolicy: Ignore the API server then admits the object.
// controller-runtime's handler is not used, because it denies the request when it fails itself.
package admit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/jsonlimit"
	"moorage.dev/moorage/webhook/internal/register"
	"moorage.dev/moorage/webhook/internal/rule"
)

// maxBody has room for two of the largest objects that an API server accepts: an update has an old and a new object.
const maxBody = 8 << 20

// largeBody is the size above which reviews are handled one at a time, because a body can decode to a hundred times its
// size. Smaller reviews do not wait for large ones.
const largeBody = 128 << 10

// Options are what a handler works with.
type Options struct {
	Rules rule.Rules
	// Read reads objects live into Rules.Cluster, as cache.API.Read does.
	Read func(ctx context.Context, live cache.Live, refs ...cache.Ref) error
	// ReadStatefulSet reads one live. No cache keeps the result.
	ReadStatefulSet func(context.Context, types.NamespacedName) (*appsv1.StatefulSet, error)
	// Enforce is false if refusals should become warnings.
	Enforce bool
	// Authenticate reports whether a request for this path comes from the API server.
	Authenticate func(ctx context.Context, phase register.Phase, path string) bool
	// Answer returns the warning with which to answer a readiness probe.
	Answer func(register.Phase) string
	Log    logr.Logger
}

type handler struct {
	Options
	// readers limits the reviews that are making live reads, and largeReviews lets one large review run at a time.
	readers, largeReviews *semaphore.Weighted
}

// New returns the handler of every path that ends in /mutate or /validate.
func New(options Options) http.Handler {
	return &handler{
		Options: options, readers: semaphore.NewWeighted(maxReaders), largeReviews: semaphore.NewWeighted(1),
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	start, phase := time.Now(), register.Phase(path.Base(r.URL.Path))
	if phase != register.Mutate && phase != register.Validate {
		http.Error(w, "the webhook's paths end in /mutate and /validate", http.StatusNotFound)
		return
	}
	// Authenticate before reading the body, so that an unknown caller cannot occupy the slot for large reviews.
	authenticated := h.Authenticate(r.Context(), phase, r.URL.Path)
	if !authenticated {
		admissions.WithLabelValues(string(phase), string(other), string(forbidden)).Inc()
		http.Error(w, "the webhook answers only the API server, at the path in its webhook configuration",
			http.StatusForbidden)
		return
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "an AdmissionReview must be sent with POST", http.StatusMethodNotAllowed)
		return
	}
	if r.ContentLength < 0 || r.ContentLength > largeBody {
		if err := h.largeReviews.Acquire(r.Context(), 1); err != nil {
			return // The API server has stopped waiting.
		}
		defer h.largeReviews.Release(1)
	}
	var answer []byte
	request, err := readRequest(http.MaxBytesReader(w, r.Body, maxBody))
	if err == nil {
		answer, err = h.answerReview(r.Context(), phase, request)
	}
	if err != nil {
		h.rejectMalformed(w, phase, err)
		return
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	_, _ = w.Write(answer) // An API server that has stopped waiting admits the object.
	duration.WithLabelValues(string(phase)).Observe(time.Since(start).Seconds())
}

func readRequest(body io.Reader) (*admissionv1.AdmissionRequest, error) {
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	if err := jsonlimit.Check(text, jsonlimit.Object); err != nil {
		return nil, fmt.Errorf("the body is larger than any object that can be stored: %w", err)
	}
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(text, &review); err != nil {
		return nil, fmt.Errorf("the body is not an AdmissionReview in JSON: %w", err)
	}
	if review.GroupVersionKind() != reviewKind || review.Request == nil {
		return nil, fmt.Errorf("the body is not an AdmissionReview of %s with a request", admissionv1.SchemeGroupVersion)
	}
	return review.Request, nil
}

func (h *handler) rejectMalformed(w http.ResponseWriter, phase register.Phase, err error) {
	status := http.StatusBadRequest
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		status, err = http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than %d bytes", maxBody)
	}
	admissions.WithLabelValues(string(phase), string(other), string(malformed)).Inc()
	h.Log.Info("could not read a review", "phase", phase, "error", err.Error())
	http.Error(w, err.Error(), status)
}
