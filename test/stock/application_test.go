//go:build real

package stock_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/test/framework/fakenode"
)

// lastWriteAfter is how long a stopping pod keeps its disks. A command that did not wait has taken its snapshot by
// then.
const lastWriteAfter = time.Second

// rules say what a pod may find, and how many may be down, during one part of a test.
type rules struct {
	// empty allows new, empty disks. older allows disks that the replica has used before its present ones.
	empty, older bool
	// leastReady is the number of pods that must be Ready at every moment.
	leastReady int
}

// application plays the program in a namespace's pods, and judges what they find. A pod writes one stamp to all its
// disks when it starts, and another just before they are unmounted, so disks with different stamps are a mix.
type application struct {
	operator
	mu    sync.Mutex
	rules rules
	// generation counts how often the workload has started from nothing. It is the first word of a stamp.
	generation, writes int
	running            map[types.UID]instance
	// lastOfPod and lastOnDisk have the last stamp, by the pod's name and by the disk's ID.
	lastOfPod, lastOnDisk map[string]string
	ready                 sets.Set[types.UID]
	// claimed has every PV that a claim of the namespace has named.
	claimed sets.Set[string]
	faults  []string
}

// instance is a pod that has its disks mounted.
type instance struct {
	pod, generation string
	disks           []string
}

func startApplication(o operator) *application {
	a := &application{
		operator: o, running: map[types.UID]instance{}, lastOfPod: map[string]string{}, lastOnDisk: map[string]string{},
		ready: sets.New[types.UID](), claimed: sets.New[string](),
	}
	// A kubelet waits for a hook's match function, so these run at the exact point. They never hold a pod afterwards.
	at := func(point func(*corev1.Pod)) fakenode.Match {
		return func(pod *corev1.Pod) bool {
			if pod.Namespace == o.Namespace {
				point(pod)
			}
			return false
		}
	}
	o.T().Cleanup(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, fault := range a.faults {
			o.T().Errorf("%s", fault)
		}
	})
	o.T().Cleanup(o.Nodes.HoldStart(at(a.start)).Release)
	o.T().Cleanup(o.Nodes.HoldUnmount(at(a.stop)).Release)
	watchAll(a, "pods", &corev1.Pod{}, a.countReady)
	watchAll(a, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{},
		func(claim *corev1.PersistentVolumeClaim, _ bool) { a.claimed.Insert(claim.Spec.VolumeName) })
	return a
}

// watchAll calls observe, with the lock held, for every version of the namespace's objects of one kind.
func watchAll[T client.Object](a *application, resource string, kind T, observe func(obj T, exists bool)) {
	handle := func(obj any, exists bool) {
		a.mu.Lock()
		defer a.mu.Unlock()
		if typed, known := obj.(T); known {
			observe(typed, exists)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(a.Clientset.CoreV1().RESTClient(), resource, a.Namespace,
			fields.Everything()),
		ObjectType: kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { handle(obj, true) },
			UpdateFunc: func(_, obj any) { handle(obj, true) },
			DeleteFunc: func(obj any) { handle(obj, false) },
		},
	})
	go informer.RunWithContext(a.T().Context())
	a.Until("the watch of "+resource, informer.HasSynced)
}

func (a *application) follow(r rules) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.empty {
		a.generation++
	}
	a.rules = r
}

func (a *application) fault(format string, args ...any) {
	if a.T().Context().Err() == nil {
		a.faults = append(a.faults, time.Now().Format(time.TimeOnly)+" "+fmt.Sprintf(format, args...))
	}
}

func (a *application) countReady(pod *corev1.Pod, exists bool) {
	switch {
	case exists && pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning:
		a.ready.Insert(pod.UID)
	case a.ready.Has(pod.UID):
		a.ready.Delete(pod.UID)
		if a.ready.Len() < a.rules.leastReady {
			a.fault("pod %s stops, and only %d others are Ready", pod.Name, a.ready.Len())
		}
	}
}

func (a *application) start(pod *corev1.Pod) {
	disks, err := a.disksOfPod(pod)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil {
		a.fault("pod %s starts, and its disks are not known: %v", pod.Name, err)
		return
	}
	var found []string
	for _, disk := range disks {
		found = append(found, a.fake.Data(disk))
	}
	stamp, generation := found[0], fmt.Sprint(a.generation)
	if stamp != "" {
		generation = strings.Fields(stamp)[0]
	}
	switch usedBefore := a.lastOnDisk[disks[0]] != ""; {
	case sets.New(found...).Len() > 1:
		a.fault("pod %s starts on a mix: %q", pod.Name, found)
	case stamp == "" && a.rules.empty:
	case stamp == a.lastOfPod[pod.Name]:
	case a.rules.older && usedBefore && strings.Fields(stamp)[1] == pod.Name:
	default:
		a.fault("pod %s finds %q, and its last write was %q", pod.Name, stamp, a.lastOfPod[pod.Name])
	}
	for _, other := range a.running {
		if other.generation != generation {
			a.fault("pod %s starts on generation %s, while pod %s runs on generation %s",
				pod.Name, generation, other.pod, other.generation)
		}
	}
	a.running[pod.UID] = instance{pod.Name, generation, disks}
	a.write(a.running[pod.UID])
}

func (a *application) stop(pod *corev1.Pod) {
	a.mu.Lock()
	self, started := a.running[pod.UID]
	a.mu.Unlock()
	if !started {
		return
	}
	time.Sleep(lastWriteAfter)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.write(self)
	delete(a.running, pod.UID)
}

func (a *application) write(by instance) {
	a.writes++
	stamp := fmt.Sprint(by.generation, " ", by.pod, " ", a.writes)
	a.lastOfPod[by.pod] = stamp
	for _, disk := range by.disks {
		a.lastOnDisk[disk] = stamp
		a.fake.SetData(disk, stamp)
	}
}

func (a *application) disksOfPod(pod *corev1.Pod) (disks []string, err error) {
	for _, name := range volume.ClaimNames(pod) {
		claim := a.Claim(name, "1Gi", "")
		if err := a.Refresh(claim); err != nil {
			return nil, err
		}
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}
		if err := a.Refresh(pv); err != nil {
			return nil, err
		}
		disks = append(disks, diskID(pv))
	}
	return slices.Sorted(slices.Values(disks)), nil
}

// waitReady waits until that many pods run, and returns the disks that they have mounted. It ends the test if a rule
// has been broken, or if a disk that a pod has written to no longer has that write.
func (a *application) waitReady(replicas int) sets.Set[string] {
	a.T().Helper()
	a.Until(fmt.Sprint(replicas, " pods to be Ready"), func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return len(a.faults) > 0 || a.ready.Len() == replicas && len(a.running) == replicas
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	for disk, stamp := range a.lastOnDisk {
		if found := a.fake.Data(disk); found != stamp {
			a.fault("disk %s has %q, and its last write was %q", disk, found, stamp)
		}
	}
	if len(a.faults) > 0 {
		a.T().Fatalf("the application has been harmed")
	}
	mounted := sets.New[string]()
	for _, pod := range a.running {
		mounted.Insert(pod.disks...)
	}
	return mounted
}

// wasClaimed reports whether a claim of the namespace has ever had a PV.
func (a *application) wasClaimed(pv *corev1.PersistentVolume) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.claimed.Has(pv.Name)
}

// giveUp says that the test itself deletes a disk.
func (a *application) giveUp(disk string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.lastOnDisk, disk)
}
