package workload_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/diff"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/bed"
)

// startJudge sees each pod of a namespace at the moment when its node has mounted its volumes.
type startJudge struct {
	tenant
	data pairs

	mu sync.Mutex
	// onEmpty are the pods that run on other volumes than those of data.
	onEmpty  []corev1.Pod
	starts   int
	problems []error
}

// expectDataAtEachStart runs an operation. Every pod that starts meanwhile must have only the volumes of data, and
// every pod that runs on another volume must have stopped by then. The operation must start this many pods, and leave
// them Ready.
func (s tenant) expectDataAtEachStart(data pairs, pods int, operation func()) {
	s.T().Helper()
	j := &startJudge{tenant: s, data: data}
	for _, pod := range s.readyPods() {
		if j.checkVolumes(&pod) != nil {
			j.onEmpty = append(j.onEmpty, pod)
		}
	}
	hook := s.Nodes.HoldStart(func(pod *corev1.Pod) bool {
		if pod.Namespace == s.Namespace {
			j.observe(pod)
		}
		return false
	})
	defer func() { // A mix is the worse failure, so it is reported even if the operation fails the test.
		hook.Release()
		j.mu.Lock()
		defer j.mu.Unlock()
		if err := errors.Join(j.problems...); err != nil {
			s.T().Errorf("%v", err)
		}
	}()
	operation()

	ready := len(s.readyPods())
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.starts < pods || ready < pods {
		s.T().Fatalf("%d pods have started and %d are Ready, want %d", j.starts, ready, pods)
	}
}

func (j *startJudge) observe(pod *corev1.Pod) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.starts++
	j.problems = append(j.problems, j.checkVolumes(pod))
	for _, other := range j.onEmpty {
		now := other.DeepCopy()
		if j.Refresh(now) == nil && now.UID == other.UID && now.Status.Phase == corev1.PodRunning {
			j.problems = append(j.problems,
				fmt.Errorf("pod %s has started while pod %s still runs on empty volumes", pod.Name, other.Name))
		}
	}
}

func (j *startJudge) checkVolumes(pod *corev1.Pod) error {
	for _, name := range volume.ClaimNames(pod) {
		claim := j.Claim(name, "1Gi", "")
		if err := j.Refresh(claim); err != nil {
			return fmt.Errorf("pod %s has started without its claim: %w", pod.Name, err)
		}
		if want := j.data[name].pv.Name; claim.Spec.VolumeName != want {
			return fmt.Errorf("pod %s has started with volume %s for claim %s, whose data is on volume %s",
				pod.Name, claim.Spec.VolumeName, name, want)
		}
	}
	return nil
}

// expectAsBefore fails the test unless the claims and their PVs look as they did after their first, ordinary bind.
func (s tenant) expectAsBefore(before pairs) {
	s.T().Helper()
	for name, was := range before {
		now := pair{s.Claim(name, "1Gi", ""), was.pv.DeepCopy()}
		s.Eventually("claim "+name+" to be as before", func() error {
			if err := errors.Join(s.Refresh(now.claim), s.Refresh(now.pv)); err != nil {
				return err
			}
			if !volume.Paired(now.claim, now.pv) {
				s.T().Fatalf("claim %s has volume %q, want %s", name, now.claim.Spec.VolumeName, was.pv.Name)
			}
			if want, got := was.lasting(), now.lasting(); !equality.Semantic.DeepEqual(want, got) {
				return errors.New(diff.Diff(want, got))
			}
			return nil
		})
	}
	s.expectNothingLeftOver()
}

// lasting returns the fields that stay the same when a claim is recreated.
func (p pair) lasting() []client.Object {
	lastingMeta := func(m metav1.ObjectMeta) metav1.ObjectMeta {
		annotations := maps.Clone(m.Annotations)
		for _, key := range []string{
			moving.AnnLastClaim, "moorage.dev/disk-zone", // The leader adds these in its own time.
			"moorage.dev/volume-available", // Any bind to an Available PV may leave this, in beside mode.
			"moorage.dev/scheduler-woken",  // The leader adds this to any claim whose pod the scheduler is slow to retry.
			storagehelpers.AnnSelectedNode, // Only a claim that asks for a new disk has this.
		} {
			delete(annotations, key)
		}
		return metav1.ObjectMeta{
			Name: m.Name, Labels: m.Labels, Annotations: annotations, OwnerReferences: m.OwnerReferences,
			DeletionTimestamp: m.DeletionTimestamp,
			// The attacher's finalizer depends on whether the disk has had a pod yet.
			Finalizers: slices.DeleteFunc(slices.Sorted(slices.Values(m.Finalizers)),
				func(finalizer string) bool { return strings.HasPrefix(finalizer, "external-attacher/") }),
		}
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: lastingMeta(p.claim.ObjectMeta), Spec: p.claim.Spec}
	pv := &corev1.PersistentVolume{ObjectMeta: lastingMeta(p.pv.ObjectMeta), Spec: *p.pv.Spec.DeepCopy()}
	claim.Status.Phase, pv.Status.Phase = p.claim.Status.Phase, p.pv.Status.Phase
	pv.Spec.ClaimRef.UID, pv.Spec.ClaimRef.ResourceVersion = "", ""
	return []client.Object{claim, pv}
}

// expectNothingLeftOver looks for the marks of an unfinished operation, and for holding claims that hold nothing.
func (s tenant) expectNothingLeftOver() {
	s.T().Helper()
	var (
		claims, held corev1.PersistentVolumeClaimList
		sets         appsv1.StatefulSetList
	)
	ctx := s.T().Context()
	s.Must(errors.Join(s.Client.List(ctx, &claims, client.InNamespace(s.Namespace)),
		s.Client.List(ctx, &sets, client.InNamespace(s.Namespace)),
		s.Client.List(ctx, &held, client.InNamespace(bed.SystemNamespace),
			client.MatchingLabels{"moorage.dev/deleted-from": s.Namespace})))
	check := func(m metav1.ObjectMeta) {
		s.T().Helper()
		for _, key := range []string{moving.AnnMove, moving.AnnReservedIn, "moorage.dev/moved"} {
			if metav1.HasAnnotation(m, key) {
				s.T().Errorf("%s still has the annotation %s: %s", m.Name, key, m.Annotations[key])
			}
		}
		if slices.Contains(m.Finalizers, moving.Finalizer) {
			s.T().Errorf("%s still has the finalizer %s", m.Name, moving.Finalizer)
		}
	}
	for _, set := range sets.Items {
		check(set.ObjectMeta)
	}
	for _, claim := range claims.Items {
		check(claim.ObjectMeta)
	}
	holders := map[types.UID]bool{}
	for _, pv := range s.volumes() {
		check(pv.ObjectMeta)
		if pv.Spec.ClaimRef != nil {
			holders[pv.Spec.ClaimRef.UID] = true
		}
	}
	for _, claim := range held.Items {
		if !holders[claim.UID] && claim.DeletionTimestamp == nil {
			s.T().Errorf("holding claim %s has no volume", claim.Name)
		}
	}
}

// volumes returns the PVs that have one of the tenant's classes, or that name one of its claims.
func (s tenant) volumes() []corev1.PersistentVolume {
	s.T().Helper()
	var all corev1.PersistentVolumeList
	s.Must(s.Client.List(s.T().Context(), &all))
	return slices.DeleteFunc(all.Items, func(pv corev1.PersistentVolume) bool {
		return !strings.HasPrefix(pv.Spec.StorageClassName, s.Name("")) && volume.Tenant(&pv) != s.Namespace
	})
}

// A place is where a disk's data is: under the claim of that name, or one of the following.
type place string

const (
	// kept is the place of a disk whose PV has no claim of the tenant's, and is safe.
	kept place = "(kept)"
	// unadopted is the place of a disk that has no PV.
	unadopted place = "(no volume)"
)

// waitPlace waits until a disk is in one of these places.
func (s tenant) waitPlace(disk string, want ...place) {
	s.T().Helper()
	s.Eventually(fmt.Sprintf("disk %s to be at one of %q", disk, want), func() error {
		if got := s.placeOf(disk); !slices.Contains(want, got) {
			return fmt.Errorf("it is at %q", got)
		}
		return nil
	})
}

func (s tenant) placeOf(disk string) place {
	s.T().Helper()
	if _, exists := s.Cloud.Disk(disk); !exists {
		s.T().Fatalf("disk %s has been deleted", disk)
	}
	pv := s.volumeOf(disk)
	if pv == nil {
		return unadopted
	}
	ref := ptr.Deref(pv.Spec.ClaimRef, corev1.ObjectReference{})
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}}
	isBound := s.Refresh(claim) == nil && volume.Paired(claim, pv) && claim.Status.Phase == corev1.ClaimBound &&
		claim.DeletionTimestamp == nil
	switch {
	case isBound && claim.Namespace == s.Namespace:
		return place(claim.Name)
	case isBound && holding.Holds(claim),
		volume.Released(pv) && pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain:
		return kept
	default:
		return place(fmt.Sprintf("(%s for %s/%s)", pv.Status.Phase, ref.Namespace, ref.Name))
	}
}

// volumeOf returns a disk's PV, or nil. It lists the PVs only for a disk that was not provisioned.
func (s tenant) volumeOf(id string) *corev1.PersistentVolume {
	s.T().Helper()
	if disk, _ := s.Cloud.Disk(id); disk.Name != "" {
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: disk.Name}}
		s.Get(pv)
		return pv
	}
	for _, pv := range s.volumes() {
		if pv.Spec.CSI.VolumeHandle == id {
			return &pv
		}
	}
	return nil
}

// expectKept fails the test unless the volumes that an operation has displaced still exist, and are safe.
func (s tenant) expectKept(displaced pairs) {
	s.T().Helper()
	for _, p := range displaced {
		s.waitPlace(p.pv.Spec.CSI.VolumeHandle, kept)
	}
}
