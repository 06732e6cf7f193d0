package recycle

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// world is one released volume. It plays the API server, and can keep objects from the cache until they are read live.
type world struct {
	t        *testing.T
	settings config.Run
	now      time.Time
	pv       *corev1.PersistentVolume
	claim    *corev1.PersistentVolumeClaim
	pod      *corev1.Pod
	lastPod  *corev1.Pod
	others   []cache.Object
	unseen   []cache.Object
	failed   *engine.Failure
	created  int
}

func newWorld(t *testing.T) *world {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	return &world{t: t, now: now, settings: config.Run{
		Mode: config.Replace, Recycling: config.DefaultRecycling(),
	}, pv: &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: "share", UID: "pv", Annotations: map[string]string{storagehelpers.AnnBoundByController: "yes"},
		},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				NFS: &corev1.NFSVolumeSource{Server: "filer", Path: "/share"},
			},
			AccessModes:                   []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany, corev1.ReadWriteMany},
			Capacity:                      corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("5Gi")},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRecycle,
			ClaimRef:                      volume.ClaimRef("shop", "data", "old"),
		},
		Status: corev1.PersistentVolumeStatus{
			Phase: corev1.VolumeReleased, LastPhaseTransitionTime: &metav1.Time{Time: now.Add(-time.Hour)},
		},
	}}
}

func (w *world) cluster() *cache.Cluster {
	c := cache.New(w.others...)
	if w.pv != nil {
		c.Put(w.pv)
	}
	if w.claim != nil {
		c.Put(w.claim)
	}
	if w.pod != nil {
		c.Put(w.pod)
	}
	return c
}

// next makes the live reads that are asked for, and returns the first other step.
func (w *world) next() engine.Step {
	c, pass := w.cluster(), engine.Pass{Live: cache.Live{}, Failed: w.failed}
	for range 5 {
		s := Gather(c, &w.settings, "share", pass)
		s.lastPod = w.lastPod
		step := Decide(s, w.now)
		if step.Verb != engine.VerbRead {
			return step
		}
		for _, ref := range step.Reads {
			pass.Live[ref] = w.read(c, ref)
		}
	}
	w.t.Fatal("the reads never end")
	return engine.Step{}
}

func (w *world) read(c *cache.Cluster, ref cache.Ref) types.UID {
	for _, obj := range w.unseen {
		if is := cache.RefOf(obj); is == ref || ref == (cache.Ref{Kind: is.Kind, Namespace: is.Namespace}) {
			c.Put(obj)
		}
	}
	if pv := c.Volumes.Get("", ref.Name); pv != nil && ref.Kind == cache.Volume {
		return pv.UID
	}
	if claim := c.Claims.Get(ref.Namespace, ref.Name); claim != nil && ref.Kind == cache.Claim {
		return claim.UID
	}
	if pod := c.Pods.Get(ref.Namespace, ref.Name); pod != nil && ref.Kind == cache.Pod {
		return pod.UID
	}
	return ""
}

func (w *world) apply(step engine.Step) {
	if step.Verb == engine.VerbCreate {
		w.created++
		step.New.SetUID(types.UID(fmt.Sprint("new-", w.created)))
		step.New.SetCreationTimestamp(metav1.NewTime(w.now))
	}
	switch target, _ := step.Target(); target.Kind {
	case cache.Volume:
		w.pv = step.New.(*corev1.PersistentVolume)
	case cache.Claim:
		w.claim, _ = step.New.(*corev1.PersistentVolumeClaim)
	default:
		w.pod, _ = step.New.(*corev1.Pod)
	}
}

// settle applies steps until one waits or is done, and returns that one.
func (w *world) settle() engine.Step {
	for range 20 {
		step := w.next()
		if step.Ends() {
			return step
		}
		w.apply(step)
	}
	w.t.Fatal("the steps never end")
	return engine.Step{}
}

// A moment is a point in a recycling that goes well. Each is just before the write that it names.
type moment int

const (
	createClaim moment = iota
	pointVolume
	createPod
	namePod
	liftGate
	recordSuccess
	deletePod
	deleteClaim
	offer
	over
)

// reach goes on from the start, and plays the binder and the kubelet on the way.
func (w *world) reach(m moment) *world {
	for at := createClaim; at < m; at++ {
		step := w.next()
		if step.Ends() {
			w.t.Fatalf("stopped at moment %d: %s", at, step.Why.Message)
		}
		w.apply(step)
		switch at {
		case pointVolume:
			w.bind()
		case liftGate:
			w.pod.Spec.NodeName, w.pod.Status.Phase = "n1", corev1.PodSucceeded
		case deleteClaim:
			w.pv.Status.Phase = corev1.VolumeReleased
		default:
		}
	}
	return w
}

func (w *world) bind() {
	w.claim.Spec.VolumeName, w.claim.Status.Phase, w.pv.Status.Phase = w.pv.Name, corev1.ClaimBound, corev1.VolumeBound
}

func (w *world) running() *world {
	w.reach(recordSuccess).pod.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
			{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		},
	}
	return w
}

func (w *world) exit(output string) {
	w.pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{
		{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: output}}},
	}}
}

func (w *world) expect(step engine.Step, verb engine.Verb, code reason.Code, text string) {
	w.t.Helper()
	if step.Verb != verb || step.Why.Code != code || !strings.Contains(step.Why.Message, text) {
		w.t.Fatalf("got %s (%s: %s), want %s (%s) with %q", step, step.Why.Name, step.Why.Message, verb, code.Name, text)
	}
}

func podUsing(namespace, name, claim string) *corev1.Pod {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{NodeName: "n1", Volumes: []corev1.Volume{{VolumeSource: source}}},
	}
}

func claimNamed(name string, uid types.UID) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: uid}}
}
