package recycle

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

// The annotations, spelled out because users and their scripts rely on them.
const (
	annReclaim = "moorage.dev/reclaim"
	annError   = "moorage.dev/recycle-error"
	annOf      = "moorage.dev/scrub-of"
	annPod     = "moorage.dev/scrub-pod"
)

const (
	driver = "disks.example.com"
	// moment is how long a test gives a wrong step to happen.
	moment = 500 * time.Millisecond
)

// stage is one test's view of a bed.
type stage struct {
	*bed.Bed
	beside bool
}

// tenancy is a volume that holds the file "data", and its claim.
type tenancy struct {
	stage
	pv    *corev1.PersistentVolume
	claim *corev1.PersistentVolumeClaim
}

func (s stage) run(t *testing.T, name string, test func(stage)) {
	s.together(t, map[string]func(stage){name: test})
}

// together runs tests that leave each other alone.
func (s stage) together(t *testing.T, tests map[string]func(stage)) {
	bed.AtOnce(t, s.Bed, func(_ *testing.T, b *bed.Bed) stage { return stage{b, s.beside} }, tests)
}

func (s stage) share(name string) *corev1.PersistentVolume {
	return s.NFSVolume(name, "1Gi", s.Namespace)
}

// recyclable asks for recycling in the way that is usual for the mode.
func (s stage) recyclable(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	if s.beside {
		pv.Annotations = map[string]string{annReclaim: "recycle"}
	} else {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRecycle
	}
	return pv
}

func (s stage) occupy(pv *corev1.PersistentVolume) *tenancy {
	s.T().Helper()
	claim := s.Claim(pv.Name, "1Gi", pv.Spec.StorageClassName)
	claim.Spec.VolumeName, claim.Spec.VolumeMode = pv.Name, pv.Spec.VolumeMode
	s.Create(pv)
	s.WaitVolume(pv, corev1.VolumeAvailable)
	s.Create(claim)
	s.WaitBound(claim)
	s.WriteFile(pv, "data", "private")
	return &tenancy{s, pv, claim}
}

func (v *tenancy) leave() {
	v.T().Helper()
	v.Delete(v.claim)
	v.WaitGone(v.claim)
}

// leaveByForce removes the claim from under its pods.
func (v *tenancy) leaveByForce() {
	v.T().Helper()
	v.Delete(v.claim)
	v.Update(v.claim, func() { v.claim.Finalizers = nil })
	v.WaitGone(v.claim)
}

func (v *tenancy) startPod(name string) *corev1.Pod {
	v.T().Helper()
	pod := v.Pod(name, v.claim.Name)
	v.Create(pod)
	v.WaitRunning(pod)
	return pod
}

func (v *tenancy) cancel() {
	v.T().Helper()
	v.Update(v.pv, func() {
		delete(v.pv.Annotations, annReclaim)
		v.pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

func (v *tenancy) isScrub(pod *corev1.Pod) bool {
	return fakenode.IsScrub(pod) && pod.Annotations[annOf] == v.pv.Name
}

func (s stage) scrubPods() []corev1.Pod {
	var pods corev1.PodList
	s.Must(s.Client.List(s.T().Context(), &pods, client.InNamespace(bed.SystemNamespace)))
	return pods.Items
}

// scrubPod waits for the volume's scrub pod to be on a node.
func (v *tenancy) scrubPod() (found *corev1.Pod) {
	v.T().Helper()
	v.Until("a scrub pod on a node", func() bool {
		for _, pod := range v.scrubPods() {
			if v.isScrub(&pod) && pod.Spec.NodeName != "" {
				found = &pod
			}
		}
		return found != nil
	})
	return found
}

func (v *tenancy) leftovers() error {
	if slices.ContainsFunc(v.scrubPods(), func(pod corev1.Pod) bool { return v.isScrub(&pod) }) {
		return fmt.Errorf("volume %s has a scrub pod", v.pv.Name)
	}
	var claims corev1.PersistentVolumeClaimList
	v.Must(v.Client.List(v.T().Context(), &claims, client.InNamespace(bed.SystemNamespace)))
	if slices.ContainsFunc(claims.Items,
		func(claim corev1.PersistentVolumeClaim) bool { return claim.Annotations[annOf] == v.pv.Name }) {
		return fmt.Errorf("volume %s has a scrub claim", v.pv.Name)
	}
	return nil
}

func (v *tenancy) unmarked() bool {
	for key := range v.pv.Annotations {
		if strings.HasPrefix(key, "moorage.dev/recycl") || strings.HasPrefix(key, "moorage.dev/scrub") {
			return false
		}
	}
	return true
}

func (v *tenancy) waitError(texts ...string) {
	v.T().Helper()
	v.WaitFor(v.pv, fmt.Sprintf("to show an error with %q", texts), func() bool {
		return !slices.ContainsFunc(texts,
			func(text string) bool { return !strings.Contains(v.pv.Annotations[annError], text) })
	})
}

// expectRecycled waits for the volume to be on offer, and then expects it to be empty, with no trace of its scrub.
func (v *tenancy) expectRecycled() {
	v.T().Helper()
	v.WaitVolume(v.pv, corev1.VolumeAvailable)
	v.Must(v.leftovers())
	if files := v.Files(v.pv); len(files) > 0 || !v.unmarked() {
		v.T().Fatalf("volume %s is Available with the files %q and the annotations %v", v.pv.Name, files, v.pv.Annotations)
	}
}

func (v *tenancy) expectScrubs(want int) {
	v.T().Helper()
	if got := len(v.Nodes.Scrubs(v.pv.Name)); got != want {
		v.T().Fatalf("volume %s was scrubbed %d times, want %d", v.pv.Name, got, want)
	}
}

func (v *tenancy) expectData() {
	v.T().Helper()
	if files := v.Files(v.pv); !slices.Contains(files, "data") {
		v.T().Fatalf("volume %s has lost its data, and holds %q", v.pv.Name, files)
	}
}

func (v *tenancy) expectUntouched() {
	v.T().Helper()
	v.Consistently("no scrub", moment, v.leftovers)
	v.expectData()
}

// expectRetained waits for the volume to be as its claim left it.
func (v *tenancy) expectRetained() {
	v.T().Helper()
	v.WaitFor(v.pv, "to be Released by its own claim", func() bool {
		return v.pv.Status.Phase == corev1.VolumeReleased && v.pv.Spec.ClaimRef.UID == v.claim.UID && v.unmarked()
	})
	v.Eventually("the scrub claim to go", v.leftovers)
	v.expectUntouched()
}

func (v *tenancy) expectNotOffered() {
	v.T().Helper()
	v.Consistently("the volume to stay with its scrub", moment, func() error {
		v.Get(v.pv)
		if v.pv.Spec.ClaimRef == nil || v.pv.Spec.ClaimRef.Namespace != bed.SystemNamespace {
			return fmt.Errorf("its claimRef is %v", v.pv.Spec.ClaimRef)
		}
		return nil
	})
}
