package provision

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/poll"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/deletion"
)

type reading = poll.Reading[cloud.Disk]

// setup holds what stays the same during a leadership term.
type setup struct {
	*config.Run
	traits  *cloud.Traits
	cluster types.UID
	term    string
}

// snapshot holds everything that the decision for one claim depends on. It is unrelated to VolumeSnapshots.
type snapshot struct {
	setup
	key intent.Claim
	// name is the name of the PV and of its disk.
	name string
	// calls holds the results of the claim's calls. lastSearch is one of those results.
	calls      *engine.Record
	lastSearch engine.Result[[]cloud.Disk]

	// claim is nil once the claim with the key's UID is gone. pv is the PV that is called name, if it exists.
	claim               *corev1.PersistentVolumeClaim
	pv                  *corev1.PersistentVolume
	claimRead, pvIsRead bool
	// pvMayLand is the time until which an unanswered request to create that PV may still take effect.
	pvMayLand time.Time
	// reserved is true if a PV that fits already names the claim in its claimRef.
	reserved bool
	class    *storagev1.StorageClass

	// stored is the intent's ConfigMap, or nil. If it is set, then either intent or untrusted is set too.
	stored    *corev1.ConfigMap
	intent    *intent.Intent
	untrusted error
	// namedByPV says, for each known disk, whether some PV names it.
	namedByPV map[cloud.DiskID]bool
	readings  map[cloud.DiskID]reading
	// deletions holds the disks that the intent has discarded.
	deletions map[cloud.DiskID]deletion.Disk

	topology topology
	// cloneSource is the claim to clone, and cloneSourceVolume its PV.
	cloneSource       *corev1.PersistentVolumeClaim
	cloneSourceVolume *corev1.PersistentVolume
}

func gather(c *cache.Cluster, set setup, key intent.Claim, pass engine.Pass) snapshot {
	live, s := pass.Live, snapshot{
		setup: set, key: key, name: set.Provision.VolumeName(key.UID), calls: pass.Record,
		namedByPV: map[cloud.DiskID]bool{}, readings: map[cloud.DiskID]reading{},
		deletions: map[cloud.DiskID]deletion.Disk{},
	}
	s.claim, s.claimRead = c.Claims.Confirmed(live, key.Namespace, key.Name)
	if s.claim != nil && s.claim.UID != key.UID {
		s.claim = nil
	}
	s.stored = c.ConfigMaps.Get(set.Namespace, intent.Name(key.UID))
	if s.stored != nil {
		s.intent, s.untrusted = set.trustedIntent(s.stored)
	}
	if s.intent != nil {
		s.name = s.intent.Plan.Disk.Name // --volume-name-prefix may have changed since.
	}
	s.pv, s.pvIsRead = c.Volumes.Confirmed(live, "", s.name)
	s.lastSearch = engine.Last(pass.Record, findDisks{s.name})
	s.pvMayLand = pass.Record.MayLandUntil(volumeCreation(s.name))
	if s.claim != nil {
		s.class = c.Classes.Get("", volume.ClassOf(s.claim))
		s.reserved = slices.ContainsFunc(c.VolumesNaming(key.Namespace, key.Name), func(pv *corev1.PersistentVolume) bool {
			return volume.Fits(s.claim, pv)
		})
	}
	if s.intent == nil && !s.needsDisk() {
		return s
	}

	var ids []cloud.DiskID
	for _, disk := range s.lastSearch.Value {
		ids = append(ids, disk.ID)
	}
	if s.intent != nil {
		for _, e := range s.intent.Disks {
			ids = append(ids, e.ID)
			if e.Status == intent.Discarded {
				s.deletions[e.ID] = deletion.GatherDisk(e.ID, pass)
			}
		}
	}
	if source := sourceOf(s.claim); source.kind == fromClaim {
		s.cloneSource = c.Claims.Get(key.Namespace, source.name)
		if s.cloneSource != nil {
			s.cloneSourceVolume = c.Volumes.Get("", s.cloneSource.Spec.VolumeName)
			ids = append(ids, volume.DiskOf(s.cloneSourceVolume).CloudID())
		}
	}
	for _, id := range ids {
		s.namedByPV[id] = len(c.VolumesWithID(volume.Disk{Driver: set.traits.Driver, Handle: string(id)})) > 0
		s.readings[id] = pass.Disk(id)
	}
	s.topology = gatherTopology(c, s, live)
	return s
}

// trustedIntent returns an intent only if this cluster stored it. A copy may describe disks that hold somebody's data.
func (set setup) trustedIntent(stored *corev1.ConfigMap) (*intent.Intent, error) {
	in, err := intent.Decode(stored)
	switch {
	case err != nil:
		return nil, err
	case set.cluster != "" && in.Cluster != set.cluster:
		return nil, errors.New("it was made in another cluster")
	case in.Self != "" && in.Self != stored.UID:
		return nil, errors.New("it was restored from a backup")
	case in.Driver != set.traits.Driver:
		return nil, fmt.Errorf("it is for driver %q", in.Driver)
	default:
		return in, nil
	}
}

func (s snapshot) needsDisk() bool {
	return s.claim != nil && volume.AsksProvisioner(s.claim, s.traits.Driver) && s.pv == nil && !s.reserved &&
		(s.intent == nil || !s.intent.Delivered)
}

// waitsOnlyForCloud reports whether the claim waits for the cloud's rate limit, or for its disk to become ready.
// A timer or a reading ends that wait.
func (s snapshot) waitsOnlyForCloud() bool {
	if s.intent == nil {
		return false
	}
	if e := s.intent.WantedDisk(); e != nil {
		return s.readings[e.ID].Value.State != cloud.DiskReady
	}
	failure := s.intent.LastFailure
	return failure != nil && failure.Kind == cloud.Throttled && time.Now().Before(failure.Retry)
}

// unread returns the objects that still need a live read before the claim or its PV is treated as gone (P2).
func (s snapshot) unread() []cache.Ref {
	if s.claimRead && s.pvIsRead {
		return nil
	}
	return []cache.Ref{s.claimRef(), s.volumeRef()}
}

func volumeCreation(name string) engine.Write {
	return engine.Write{Target: cache.Ref{Kind: cache.Volume, Name: name}}
}

func (s snapshot) volumeRef() cache.Ref { return volumeCreation(s.name).Target }

func (s snapshot) claimRef() cache.Ref {
	return cache.Ref{Kind: cache.Claim, Namespace: s.key.Namespace, Name: s.key.Name}
}
