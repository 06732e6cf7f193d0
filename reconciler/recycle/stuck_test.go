package recycle

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

func TestAScrubOnAMachineThatIsOffIsTriedAgain(t *testing.T) {
	w := newWorld(t).running()
	w.pod.Status.Phase, w.pod.Status.Reason = corev1.PodFailed, volume.ReasonMachineOff
	w.expect(w.settle(), engine.VerbWait, reason.ScrubFailed, "tried again")
}

func TestAVolumeThatIsHeldAgainGivesUpItsTurn(t *testing.T) {
	w := newWorld(t).reach(pointVolume)
	w.others = append(w.others, podUsing("shop", "late", "data"))
	w.expect(w.settle(), engine.VerbWait, reason.RecycleWaiting, "late")
	if w.claim != nil {
		t.Error("the scrub claim is left")
	}
}

func TestAPodWhoseClaimIsDeletedBeforeItStartsIsStopped(t *testing.T) {
	w := newWorld(t).running()
	w.pod.Status, w.claim.DeletionTimestamp = corev1.PodStatus{Phase: corev1.PodPending}, &metav1.Time{Time: w.now}
	w.settle()
	if !toldToStop(w.pod) {
		t.Error("the pod is left to wait for a claim that its kubelet refuses")
	}
}
