package safeguard

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/trigger"
)

const (
	retryEvery   = 500 * time.Millisecond
	storeTimeout = 10 * time.Second
)

var errRestored = errors.New("etcd was restored from a backup, so Moorage erases nothing until moorage resume")

// RestoreDetector turns each sign of a restore of etcd into a stored pause. The restored objects may show a volume as
// deleted that has been undeleted since, and the restore has also removed any pause. Every replica has a
// RestoreDetector, because a standby may be the only process that notices.
type RestoreDetector struct {
	client   client.Client
	watching func() error
	leases   *witness
	settings *config.Run

	// unstored is the latest sign of a restore. It is cleared once a pause is known to be stored for that sign.
	unstored    atomic.Pointer[error]
	everNoticed atomic.Bool
	noticed     trigger.Trigger
}

// NewRestoreDetector returns a RestoreDetector. Call it before the API is started.
func NewRestoreDetector(api *cache.API, leases coordinationclient.LeasesGetter, settings *config.Run) *RestoreDetector {
	g := &RestoreDetector{client: api.Client, watching: api.Watching, settings: settings, noticed: trigger.New()}
	g.leases = &witness{LeasesGetter: leases, namespace: settings.Namespace, wentBack: g.noteRestore}
	api.OnRestore(g.noteRestore)
	return g
}

// Leases returns the client that leader election must use. With any other client, the election's next write of the
// Lease would erase the sign of a restore unnoticed.
func (g *RestoreDetector) Leases() coordinationclient.LeasesGetter { return g.leases }

func (g *RestoreDetector) noteRestore(evidence error) {
	g.everNoticed.Store(true)
	g.unstored.Store(&evidence)
	g.noticed.Fire()
}

// Check returns an error unless the reads made before it are known not to come from a restored etcd. It covers the time
// from the restore until the stored pause takes over.
func (g *RestoreDetector) Check(ctx context.Context) error {
	if g.settings.LeaderElect {
		if _, err := g.leases.Leases(g.settings.Namespace).Get(ctx, config.LeaderLease, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	if err := g.watching(); err != nil {
		return err
	}
	if g.unstored.Load() != nil {
		return errRestored
	}
	if !g.everNoticed.Load() {
		return nil
	}
	// The pause may have been stored just after the step checked for a pause.
	stored, err := g.readPause(ctx)
	if pause.Of(stored).AfterRestore() {
		return errRestored
	}
	return err
}

// Start stores a pause after each sign of a restore, until ctx ends.
func (g *RestoreDetector) Start(ctx context.Context) error {
	log := logr.FromContextOrDiscard(ctx)
	for {
		var retry <-chan time.Time
		if evidence := g.unstored.Load(); evidence != nil {
			if err := g.storePause(ctx); err != nil {
				log.Error(err, "etcd was restored, and the pause cannot be stored yet. This replica erases nothing meanwhile. "+
					"A restarted replica would not know of the restore, so run moorage pause first")
				retry = time.After(retryEvery)
			} else {
				log.Error(*evidence, errRestored.Error())
				g.unstored.CompareAndSwap(evidence, nil)
			}
		}
		select {
		case <-g.noticed:
		case <-retry:
		case <-ctx.Done():
			return nil
		}
	}
}

// storePause stores the pause that follows a restore. It bypasses the cache, which may be from before the restore.
func (g *RestoreDetector) storePause(ctx context.Context) error {
	// Finish even during shutdown, because the next process would not know about the restore.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	stored, err := g.readPause(ctx)
	switch {
	case err != nil || pause.Of(stored).AfterRestore():
		return err
	case stored == nil:
		return g.client.Create(ctx, pause.NewAfterRestore(g.settings.Namespace, time.Now()))
	default:
		before := stored.DeepCopy()
		pause.MarkRestored(stored, time.Now())
		return g.client.Patch(ctx, stored, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	}
}

// readPause reads the pause's ConfigMap live, and returns nil if it does not exist.
func (g *RestoreDetector) readPause(ctx context.Context) (*corev1.ConfigMap, error) {
	stored := &corev1.ConfigMap{}
	key := client.ObjectKey{Namespace: g.settings.Namespace, Name: pause.ConfigMapName}
	if err := g.client.Get(ctx, key, stored); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return stored, nil
}
