package bed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Patience is how long a wait lasts before it fails the test. It is sized for an overloaded machine.
const Patience = 90 * time.Second

// CommandPatience bounds a command, which may wait for several replicas in turn.
const CommandPatience = 5 * Patience

// Eventually waits until check returns nil. Its last error goes into the failure.
func (b *Bed) Eventually(what string, check func() error) {
	b.t.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(start) > Patience {
			b.t.Fatalf("waited %s for %s: %v", Patience, what, err)
		}
		b.pause(what, min(10*time.Millisecond+time.Since(start)/4, 500*time.Millisecond))
	}
}

// Until waits until a condition holds, such as a hook's Reached.
func (b *Bed) Until(what string, condition func() bool) {
	b.t.Helper()
	b.Eventually(what, func() error {
		if !condition() {
			return errors.New("it did not happen")
		}
		return nil
	})
}

// Consistently fails the test if check returns an error at any time during d.
func (b *Bed) Consistently(what string, d time.Duration, check func() error) {
	b.t.Helper()
	for start := time.Now(); ; b.pause(what, min(d/10, time.Second)) {
		over := time.Since(start) >= d
		if err := check(); err != nil {
			b.t.Fatalf("expected %s, but: %v", what, err)
		}
		if over {
			return
		}
	}
}

func (b *Bed) pause(what string, d time.Duration) {
	b.t.Helper()
	select {
	case <-time.After(d):
	case <-b.broken.Done():
		b.t.Fatalf("stopped waiting for %s: %v", what, context.Cause(b.broken))
	case <-b.t.Context().Done():
		b.t.Fatalf("stopped waiting for %s: %v", what, context.Cause(b.t.Context()))
	}
}

// WaitFor reads an object again and again, in place, until a condition on it holds.
func (b *Bed) WaitFor(object client.Object, what string, condition func() bool) {
	b.t.Helper()
	b.Eventually(title(object)+" "+what, func() error {
		if err := b.Refresh(object); err != nil || condition() {
			return err
		}
		return errors.New(summary(object))
	})
}

// WaitBound waits for a claim to be Bound, and returns its volume.
func (b *Bed) WaitBound(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	b.t.Helper()
	b.WaitFor(claim, "to be Bound", func() bool { return claim.Status.Phase == corev1.ClaimBound })
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}}
	b.Get(pv)
	return pv
}

// WaitVolume waits for a volume's phase.
func (b *Bed) WaitVolume(pv *corev1.PersistentVolume, phase corev1.PersistentVolumePhase) {
	b.t.Helper()
	b.WaitFor(pv, "to be "+string(phase), func() bool { return pv.Status.Phase == phase })
}

// WaitPod waits for a pod's phase.
func (b *Bed) WaitPod(pod *corev1.Pod, phase corev1.PodPhase) {
	b.t.Helper()
	b.WaitFor(pod, "to be "+string(phase), func() bool { return pod.Status.Phase == phase })
}

// WaitRunning waits for pods to run.
func (b *Bed) WaitRunning(pods ...*corev1.Pod) {
	b.t.Helper()
	for _, pod := range pods {
		b.WaitPod(pod, corev1.PodRunning)
	}
}

// WaitGone waits until the objects are gone, or replaced by others of the same name.
func (b *Bed) WaitGone(objects ...client.Object) {
	b.t.Helper()
	for _, object := range objects {
		b.Eventually(title(object)+" to go", func() error {
			live := object.DeepCopyObject().(client.Object)
			if err := b.Refresh(live); err != nil || object.GetUID() != "" && live.GetUID() != object.GetUID() {
				return client.IgnoreNotFound(err)
			}
			return errors.New(summary(live))
		})
	}
}

// WaitEvent waits for an event on an object whose "Reason: message" holds all these texts.
func (b *Bed) WaitEvent(object client.Object, texts ...string) (found corev1.Event) {
	b.t.Helper()
	b.Eventually(fmt.Sprintf("an event with %q on %s", texts, title(object)), func() error {
		var seen []string
		for _, found = range b.Events(object) {
			line := found.Reason + ": " + found.Message
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
				return nil
			}
			seen = append(seen, line)
		}
		return fmt.Errorf("its events are %q", seen)
	})
	return found
}

// WaitDetached waits until no VolumeAttachment names a volume.
func (b *Bed) WaitDetached(pv *corev1.PersistentVolume) {
	b.t.Helper()
	b.Eventually(title(pv)+" to be detached", func() error {
		if left := b.Attachments(pv); len(left) > 0 {
			return errors.New(summary(&left[0]))
		}
		return nil
	})
}

// WaitDisk waits for a disk's status in the cloud, such as "available" or "in-use". The status "" is a deleted disk's.
func (b *Bed) WaitDisk(id, status string) {
	b.t.Helper()
	b.Eventually(fmt.Sprintf("disk %s to have the status %q", id, status), func() error {
		if disk, _ := b.Cloud.Disk(id); disk.Status != status {
			return fmt.Errorf("it is %+v", disk)
		}
		return nil
	})
}
