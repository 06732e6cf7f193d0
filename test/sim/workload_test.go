package sim_test

import (
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/records/published"
)

const (
	setName = "db"
	// firstClass is in the StatefulSet's templates. A move goes to otherClass.
	firstClass, otherClass = "standard", "fast"
	// startsWithin is how long the StatefulSet may take to run when nothing goes wrong.
	startsWithin = 2 * time.Minute
)

// workload is the StatefulSet of a workload history, and all that acts on it.
type workload struct {
	w         *world
	replicas  int
	templates []string
	parallel  bool
	// hasBudget says that a PodDisruptionBudget allows one replica to be down.
	hasBudget bool
	policy    corev1.PersistentVolumeReclaimPolicy

	controller *setController
	snapshots  *snapshotter
	gitOps     *gitOps
	operator   *operator
	ledger
}

// playWorkload plays a history in which an operator runs the real undelete and move on a StatefulSet.
func (w *world) playWorkload() {
	wl := w.newWorkload()
	wl.populate()
	// undelete prefers the claim that was in use for the longest time.
	w.runUntil(time.Now().Add(5 * time.Minute))
	w.lead(w.startReplica())
	wl.gitOps.apply()
	w.runWhile(func() bool { return wl.readyReplicas() < wl.replicas }, time.Now().Add(startsWithin))

	w.trouble = pick(w, 0, 0, 0.3, 1)
	wl.operator.work()
	w.note("the faults stop")
	w.trouble, wl.gitOps.prunes = 0, false
	wl.gitOps.apply()
	wl.operator.endOperation()
	w.awaitRest(wl.operator.deleteStrandedPods)
	wl.countKeptCopies()
	for _, c := range wl.operator.commands {
		c.cancel()
	}
	w.shutDown()
}

func (w *world) newWorkload() *workload {
	w.settings = settingsFor(w.settings.Mode, w.settings.Cloud, pick(w, "", ",undelete", ",undelete"))
	shape := pick(w, [2]int{1, 1}, [2]int{1, 2}, [2]int{1, 2}, [2]int{1, 2}, [2]int{2, 1}, [2]int{2, 1}, [2]int{2, 2},
		pick(w, [2]int{3, 1}, [2]int{3, 1}, [2]int{3, 2}))
	wl := &workload{
		w: w, replicas: shape[0], templates: []string{"data", "log"}[:shape[1]], parallel: w.chance(0.5),
		hasBudget: w.chance(0.4), policy: corev1.PersistentVolumeReclaimDelete, ledger: newLedger(),
	}
	if w.chance(0.2) || !w.settings.Does("undelete") && w.chance(0.5) {
		wl.policy = corev1.PersistentVolumeReclaimRetain
	}
	wl.controller, wl.operator = &setController{workload: wl}, &operator{workload: wl}
	wl.snapshots = newSnapshotter(w)
	wl.gitOps = &gitOps{workload: wl, prunes: true, ownsClaims: w.chance(0.25)}
	// A snapshot that goes with its namespace under the policy Retain stays in the cloud, whoever took it.
	wl.gitOps.ownsNamespace = wl.snapshots.policy == snapshotv1.VolumeSnapshotContentDelete && w.chance(0.2)
	w.workload, w.cloud.snapshots = wl, map[cloud.SnapshotID]contents{}
	w.note("%d replicas with the claims %q, parallel=%t budget=%t policy=%s mode=%s duties=%v", wl.replicas, wl.templates,
		wl.parallel, wl.hasBudget, wl.policy, w.settings.Mode, w.settings.Duties)
	return wl
}

func (wl *workload) populate() {
	w := wl.w
	for _, act := range []func() bool{w.schedule, w.protect, wl.controller.act, wl.snapshots.act, w.finishNamespace} {
		w.actors = append(w.actors, &actor{act: act})
	}
	if w.beside() {
		w.actors = append(w.actors, &actor{act: w.bindAsStock}, &actor{act: (&attachDetach{w: w}).act})
	}
	for _, name := range []string{"n1", "n2"} {
		w.addMachine(name).boot()
	}
	w.add("admin", newNamespace(tenants))
	w.add("admin", newNamespace(w.settings.Namespace))
	for _, name := range []string{firstClass, otherClass} {
		mode := pick(w, storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer)
		w.add("admin", &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: string(w.cloud.driver), ReclaimPolicy: &wl.policy,
			VolumeBindingMode: &mode,
		})
	}
	w.add("admin", &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: w.settings.Namespace, Name: published.ConfigMapName},
		Data:       map[string]string{published.Key: must(published.Encode(w.settings))},
	})
	for _, name := range wl.allClaimNames() {
		wl.addBoundClaim(name)
	}
}

// addBoundClaim adds a claim as it is once provisioned. Having the leader do that would take a fifth of the time.
func (wl *workload) addBoundClaim(name string) {
	const by = "admin"
	w, driver := wl.w, string(wl.w.cloud.driver)
	claim := must(w.api.create(by, newReplicaClaim(name))).(*corev1.PersistentVolumeClaim)
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: "pvc-" + string(claim.UID), Annotations: map[string]string{annProvisionedBy: driver},
		},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: firstClass, Capacity: oneGiB, AccessModes: once, PersistentVolumeReclaimPolicy: wl.policy,
			ClaimRef: &corev1.ObjectReference{Namespace: tenants, Name: name, UID: claim.UID},
		},
	}
	d := w.cloud.addDisk(pv.Name, cloud.DiskReady)
	d.made, pv.Spec.CSI = true, &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: string(d.id)}
	erased := wl.policy == corev1.PersistentVolumeReclaimDelete
	if erased {
		pv.Finalizers = []string{"external-provisioner.volume.kubernetes.io/finalizer"}
	}
	w.add(by, pv)
	edit(w, by, pv, func(pv *corev1.PersistentVolume) { pv.Status.Phase = corev1.VolumeBound })
	edit(w, by, claim, func(claim *corev1.PersistentVolumeClaim) {
		claim.Annotations = map[string]string{annBindCompleted: "yes", annBoundByController: "yes", annProvisioner: driver}
		claim.Spec.VolumeName = pv.Name
		claim.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, AccessModes: once, Capacity: oneGiB}
		if erased && w.settings.Does("undelete") {
			claim.Finalizers = append(claim.Finalizers, undeleteFinalizer)
		}
	})
}
