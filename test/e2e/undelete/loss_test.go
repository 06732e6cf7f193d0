package undelete_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
)

const (
	annMove      = "moorage.dev/move"
	annMovedFrom = "moorage.dev/moved-from"
	// promised is what a command that has failed says of data that it has found safe.
	promised = "No data is lost"
)

// runThrough runs a command whose requests fail wherever fails says so.
func (s tenant) runThrough(line string, fails func(apiproxy.Request) bool) bed.Result {
	proxy, err := apiproxy.Start(s.Cluster.Config)
	s.Must(err)
	defer proxy.Stop()
	proxy.Fail(apiproxy.Match{When: fails}, http.StatusInternalServerError)
	return s.Command(append(strings.Fields(line), "-n", s.Namespace, s.Kubeconfig(proxy.Route(s.Operator())))...)
}

// prune deletes a claim, and waits until it is gone or only Moorage's finalizers keep it. It reports whether there was
// one.
func (s tenant) prune(name string) bool {
	claim := s.Claim(name, "1Gi", "")
	if s.Client.Delete(s.T().Context(), claim) != nil {
		return false
	}
	s.Until("Kubernetes to let the claim go", func() bool {
		return s.Refresh(claim) != nil || !slices.Contains(claim.Finalizers, "kubernetes.io/pvc-protection")
	})
	return true
}

// comesBackInTheEnd allows for a deleted claim that is still on its way to its holding claim.
func (s tenant) comesBackInTheEnd(name string, pv *corev1.PersistentVolume) {
	s.Eventually("the claim to be undeleted", func() error {
		result := s.Command("undelete", "pvc/"+name, "-n", s.Namespace, s.kubeconfig)
		switch {
		case result.ExitCode == 0:
		case strings.Contains(result.Stderr, "still being deleted"):
			return errors.New(result.Stderr)
		default:
			s.T().Fatalf("the data cannot be brought back: %s%s", result.Stdout, result.Stderr)
		}
		return nil
	})
	s.has(name, pv)
}

// prunedDuringUndelete deletes the restored claim before each of the command's writes in turn, as a GitOps tool does
// with a claim that is not in git. With killed, that write is the command's last request.
func prunedDuringUndelete(killed bool) func(tenant) {
	return func(s tenant) {
		pv := s.deleted("data")
		for nth := int64(1); ; nth++ {
			var created, pruned atomic.Bool
			var writes atomic.Int64
			result := s.runThrough("undelete pvc/data", func(r apiproxy.Request) bool {
				switch {
				case pruned.Load():
					return killed
				case !r.IsWrite() || r.DryRun:
				case !created.Load():
					created.Store(r.Verb == apiproxy.Create && r.Resource == "persistentvolumeclaims")
				case writes.Add(1) == nth:
					pruned.Store(s.prune("data"))
				}
				return false
			})
			if !pruned.Load() {
				s.has("data", pv)
				if nth < 3 {
					s.T().Errorf("the claim was pruned at only %d points: %s%s", nth-1, result.Stdout, result.Stderr)
				}
				return
			}
			if result.ExitCode == 0 || strings.Contains(result.Stderr, promised) == killed {
				s.T().Errorf("pruned before write %d, it exits with %d:\n%s%s", nth, result.ExitCode, result.Stdout, result.Stderr)
			}
			if !killed {
				s.Until("the claim to be listed", func() bool { return strings.Contains(s.run(0, "undelete").Stdout, pv.Name) })
			}
			s.comesBackInTheEnd("data", pv)
			s.prune("data")
			s.WaitGone(s.Claim("data", "1Gi", ""))
		}
	}
}

// prunedAfterUndelete deletes the restored claim before the leader can have protected it.
func prunedAfterUndelete(s tenant) {
	pv := s.deleted("data")
	late := s.Proxy.Hold(apiproxy.Match{Verb: apiproxy.Patch, Namespace: s.Namespace, When: func(r apiproxy.Request) bool {
		return strings.Contains(string(r.Body), finalizer)
	}})
	defer late.Lift()
	s.run(0, "undelete pvc/data", "Done")
	s.prune("data")
	late.Lift()
	s.comesBackInTheEnd("data", pv)
}

// erasedDuringUndelete has somebody else take the volume's protection away, so that the command has nothing to promise.
func erasedDuringUndelete(s tenant) {
	pv := s.deleted("data")
	var once sync.Once
	result := s.runThrough("undelete pvc/data", func(r apiproxy.Request) bool {
		creates := r.Verb == apiproxy.Create && !r.DryRun && r.Resource == "persistentvolumeclaims"
		if creates {
			once.Do(func() {
				// Two writes, because the webhook takes one that has both for an export, and keeps the claimRef.
				s.Update(pv, func() { pv.Spec.ClaimRef.UID = "gone" })
				s.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete })
				// Until a binder has released the volume, the command can still save it.
				s.Until("the volume to be released", func() bool {
					return s.Refresh(pv) != nil || pv.Status.Phase == corev1.VolumeReleased
				})
			})
		}
		return creates
	})
	if result.ExitCode != 1 || strings.Contains(result.Stderr, promised) ||
		!strings.Contains(result.Stderr, "may be lost") {
		s.T().Errorf("it exits with %d:\n%s%s", result.ExitCode, result.Stdout, result.Stderr)
	}
}

// oneClaimBlocksAll has two successors that cannot go, before a claim that has none.
func oneClaimBlocksAll(s tenant) {
	claims, volumes := []client.Object{}, map[string]*corev1.PersistentVolume{}
	for _, name := range []string{"a", "b", "c"} {
		claim := s.Claim(name, "1Gi", s.class.Name)
		claims, volumes[name] = append(claims, claim), s.protect(claim)
		s.Update(claim, func() { claim.Finalizers = append(claim.Finalizers, "example.com/together") })
	}
	s.Delete(claims...)
	s.Until("all three to be kept", func() bool { return len(s.holding()) == 3 })
	s.dropFinalizer("example.com/together", "a", "b", "c")
	s.WaitGone(claims...)
	for _, name := range []string{"a", "b"} {
		successor := s.Claim(name, "1Gi", s.class.Name)
		successor.Finalizers = []string{"example.com/slow"}
		s.protect(successor)
	}

	var command sync.WaitGroup
	defer command.Wait()
	defer s.dropFinalizer("example.com/slow", "a", "b")
	command.Go(func() { s.run(0, "undelete --all --replace", "example.com/slow") })
	s.WaitBound(s.Claim("c", "1Gi", ""))
	for _, pv := range []*corev1.PersistentVolume{volumes["a"].DeepCopy(), volumes["b"].DeepCopy()} {
		s.Get(pv)
		if pv.Annotations[annMove] == "" || pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			s.T().Errorf("the window of volume %s can still end: %+v", pv.Name, pv)
		}
	}
	s.dropFinalizer("example.com/slow", "a", "b")
	command.Wait()
	for name, pv := range volumes {
		s.has(name, pv)
	}
}

func (s tenant) dropFinalizer(finalizer string, names ...string) {
	for _, name := range names {
		claim := s.Claim(name, "1Gi", "")
		if s.Refresh(claim) == nil && slices.Contains(claim.Finalizers, finalizer) {
			s.Update(claim, func() {
				claim.Finalizers = slices.DeleteFunc(claim.Finalizers, func(f string) bool { return f == finalizer })
			})
		}
	}
}

// takeOver binds a Released volume to a new claim of this tenant's, as an administrator does with kubectl.
func (s tenant) takeOver(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	s.WaitVolume(pv, corev1.VolumeReleased)
	s.Update(pv, func() { pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: s.Namespace, Name: "data"} })
	claim := s.Claim("data", "1Gi", s.class.Name)
	claim.Spec.VolumeName = pv.Name
	s.Create(claim)
	s.WaitBound(claim)
	return claim
}

// withoutUIDs turns the record of a finished move into the form that has none.
func (s tenant) withoutUIDs(pv *corev1.PersistentVolume) {
	s.Update(pv, func() {
		var record struct {
			Version int `json:"version"`
			Owner   struct {
				Claim  json.RawMessage `json:"claim"`
				Policy string          `json:"policy"`
			} `json:"owner"`
			Successor string `json:"successor"`
		}
		s.Must(json.Unmarshal([]byte(pv.Annotations[annMovedFrom]), &record))
		text, err := json.Marshal(record)
		s.Must(err)
		pv.Annotations[annMovedFrom] = string(text)
	})
}

// undoAfterAnotherTenant gives a moved volume to a third namespace, and then undoes the move in the first.
func undoAfterAnotherTenant(s tenant) {
	second, third := tenant{s.For(s.T()), s.class, s.kubeconfig}, tenant{s.For(s.T()), s.class, s.kubeconfig}
	pv := s.protect(s.Claim("data", "1Gi", s.class.Name))
	move := "move pvc/data --to " + second.Namespace + "/data"
	s.run(0, move)
	s.withoutUIDs(pv)
	s.run(0, "move pvc/data --undo", "Done")
	s.run(0, move)

	s.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
	s.Delete(second.has("data", pv))
	s.WaitVolume(pv, corev1.VolumeReleased)
	if out := s.Command("explain", "pv/"+pv.Name).Stdout; strings.Contains(out, "--undo") {
		s.T().Errorf("explain suggests the undoing of a move whose claim is gone:\n%s", out)
	}
	stranger := third.takeOver(pv)
	for range 2 {
		s.run(1, "move pvc/data --undo --evict", "cannot be undone", "Nothing was changed")
		third.run(1, "move pvc/data --undo --evict", "cannot be undone", "Nothing was changed")
		s.withoutUIDs(pv)
	}
	if third.has("data", pv).UID != stranger.UID {
		s.T().Errorf("the third tenant's claim was replaced")
	}
}

// undoAfterTheOldVolumeWasReused has another tenant write to the volume that an undelete displaced.
func undoAfterTheOldVolumeWasReused(s tenant) {
	pv, other := s.deleted("data"), tenant{s.For(s.T()), s.class, s.kubeconfig}
	displaced := s.protect(s.Claim("data", "1Gi", s.class.Name))
	_, erase, _ := strings.Cut(s.run(0, "undelete pvc/data --replace").Stdout,
		"kubectl patch pv "+displaced.Name+" --type=json -p '")
	erase, _, _ = strings.Cut(erase, "'")
	tryToErase := func() error {
		return s.Client.Patch(s.T().Context(), displaced.DeepCopy(), client.RawPatch(types.JSONPatchType, []byte(erase)),
			client.DryRunAll)
	}
	s.Must(tryToErase())
	s.Delete(other.takeOver(displaced))
	s.WaitVolume(displaced, corev1.VolumeReleased)
	if tryToErase() == nil {
		s.T().Errorf("the printed command would still delete the volume, which has another tenant's data")
	}
	s.run(1, "move pvc/data --undo", "cannot be undone", "Nothing was changed")
	s.has("data", pv)
}

// savedUnderItsPod follows the advice for a claim that was deleted while its pod runs. The next claim must not get an
// empty disk.
func savedUnderItsPod(s tenant) {
	claim, pod := s.Claim("data", "1Gi", s.class.Name), s.Pod("app", "data")
	pv := s.protect(claim)
	s.Create(pod)
	s.WaitRunning(pod)
	s.Delete(claim)
	_, patch, _ := strings.Cut(s.run(1, "undelete pvc/data", "still being deleted").Stderr,
		"kubectl patch pv "+pv.Name+" -p '")
	patch, _, _ = strings.Cut(patch, "'")
	s.diagnose(2, "explain pod/app", patch)
	// The test's own client sends it, as the promise watcher would take kubectl's write for a controller's.
	s.Must(s.Client.Patch(s.T().Context(), pv, client.RawPatch(types.StrategicMergePatchType, []byte(patch))))
	s.WaitVolume(pv, corev1.VolumeAvailable)
	if len(s.Attachments(pv)) != 1 {
		s.T().Errorf("the disk has left the running pod")
	}
	s.Delete(pod)
	s.WaitGone(claim)
	s.Create(s.Claim("data", "1Gi", s.class.Name))
	s.has("data", pv)
}

// evictionErasesAnotherClaim has a pod that is all that still keeps a second, deleted claim.
func evictionErasesAnotherClaim(s tenant) {
	unkept := s.Class("unkept")
	unkept.Annotations = map[string]string{annWindow: "0"}
	logs := s.Claim("logs", "1Gi", unkept.Name)
	s.protect(s.Claim("data", "1Gi", s.class.Name))
	deployment := s.deploy("")
	s.Create(unkept)
	s.Update(deployment, func() {
		deployment.Spec.Template.Spec = s.Pod("", "data", "logs").Spec
		deployment.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
	})
	s.WaitFor(deployment, "to have only its new pod", func() bool {
		return deployment.Status.ObservedGeneration == deployment.Generation && deployment.Status.UpdatedReplicas == 1 &&
			deployment.Status.Replicas == 1
	})
	s.Create(logs)
	pv := s.WaitBound(logs)
	s.waitRuns()
	s.Delete(logs)
	s.run(1, "move pvc/data --to other --evict", "would erase", "moorage undelete pvc/logs", "Nothing was changed")
	s.run(0, "undelete pvc/logs --evict", "Done")
	s.has("logs", pv)
}

// holdingClaimDeleted is what a prune of Moorage's namespace does while the leader still runs.
func holdingClaimDeleted(s tenant) {
	first, second := s.deleted("first"), s.deleted("second")
	for _, held := range s.holding() {
		s.Delete(&held)
		s.WaitEvent(&held, "HoldingClaimDeleted", "moorage purge")
	}
	s.run(0, "undelete pvc/first", "Done")
	s.has("first", first)
	s.run(0, "purge pvc/second")
	s.waitErased(second)
	s.Until("the holding claims to go", func() bool { return len(s.holding()) == 0 })
}

// ownNamespaceDeleted leaves no Moorage behind.
func ownNamespaceDeleted(s tenant) {
	s.Must(s.Moorage.Stop())
	s.Must(s.Moorage.Start("--duties=bind,provision,undelete"))
	wanted, unwanted := s.deleted("wanted"), s.deleted("unwanted")
	s.Must(s.Moorage.Stop())
	own := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: bed.SystemNamespace}}
	s.Delete(own)
	s.Eventually("Kubernetes to delete what it can", func() error {
		var stored corev1.ConfigMapList
		s.Must(s.Client.List(s.T().Context(), &stored, client.InNamespace(own.Name)))
		if len(stored.Items) > 0 || slices.ContainsFunc(s.holding(), func(held corev1.PersistentVolumeClaim) bool {
			return held.DeletionTimestamp == nil || slices.Contains(held.Finalizers, "kubernetes.io/pvc-protection")
		}) {
			return fmt.Errorf("%d ConfigMaps are left, or a holding claim is still protected", len(stored.Items))
		}
		return nil
	})
	s.Expect(2, []string{"status", "-A"}, "moorage undelete pvc/wanted", "moorage purge pvc/wanted")
	s.Expect(0, []string{"undelete", "pvc/wanted", "-n", s.Namespace}, "Done", "does not have the duty undelete")
	s.has("wanted", wanted)
	s.Expect(0, []string{"purge", "pvc/unwanted", "-n", s.Namespace})
	s.WaitVolume(unwanted, corev1.VolumeReleased)
	s.Until("the holding claims to go", func() bool { return len(s.holding()) == 0 })
}

// inTreeVolumeRefused wants no advice that leaves the claim's name free for an empty claim.
func inTreeVolumeRefused(s tenant) {
	claim := s.Claim("data", "1Gi", "")
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name("in-tree")}, Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes,
			ClaimRef: &corev1.ObjectReference{Namespace: s.Namespace, Name: claim.Name},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: s.Cloud.AddDisk(bed.ZoneA, 1, nil)},
			},
		},
	}
	s.Create(pv, claim)
	s.WaitBound(claim)
	result := s.run(1, "move pvc/data --to-class "+s.class.Name, "not a CSI volume", "Do not delete the claim")
	if strings.Contains(result.Stderr, "adopt") {
		s.T().Errorf("it advises: %s", result.Stderr)
	}
}
