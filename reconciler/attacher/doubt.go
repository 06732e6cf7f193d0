package attacher

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
)

// A new leader must know which calls of the previous leader may still take effect, so that it need not delay all other
// calls. A VolumeAttachment shows that a call is possible while it is not attached, or is being deleted. If a call is
// still in doubt when the VolumeAttachment is about to stop showing this, the call is first noted on the PV.

// inheritCalls marks as in doubt each call that the previous holder of the Lease may have had in flight.
func (e *attacher) inheritCalls() {
	for _, va := range e.API.Attachments.List() {
		if k := keyOf(e.API.Cluster, va); va.Spec.Attacher == string(e.Cloud.Driver()) {
			for _, r := range gatherAttachment(e.API.Cluster, setup{}, k, va, nil).possibleCalls() {
				e.controller.Inherit(k, r)
			}
		}
	}
	for _, pv := range e.API.Volumes.List() {
		for _, r := range notedCalls(pv) {
			e.controller.Inherit(key{disk: volume.DiskOf(pv).Canonical()}, r)
		}
	}
}

// possibleCalls returns the calls that may be in flight for the attachment. An inline disk has no PV to note calls on,
// so more calls count as possible for it.
func (a attachment) possibleCalls() (calls []request) {
	if !a.hasFinalizer() || a.instance() == "" {
		return nil
	}
	if !a.Status.Attached || a.pv == nil {
		calls = append(calls, a.request(opAttach))
	}
	if a.deleted() || a.machineReplaced() || !a.Status.Attached && a.pv == nil {
		calls = append(calls, a.request(opDetach))
	}
	return calls
}

// notedCalls reads a PV's annotation, which lists calls as "attach DISK MACHINE", with commas between them.
func notedCalls(pv *corev1.PersistentVolume) (calls []request) {
	for text := range strings.SplitSeq(pv.Annotations[volume.AnnCallsInDoubt], ",") {
		if words := strings.Fields(text); len(words) == 3 {
			calls = append(calls, request{operation(words[0]), cloud.DiskID(words[1]), cloud.InstanceID(words[2])})
		}
	}
	return calls
}

// noteCallFirst returns the patch that notes a call on the PV. It returns then if the call is already noted, or if
// there is no PV.
func (a attachment) noteCallFirst(op operation, then engine.Step) engine.Step {
	call := a.request(op).String()
	if a.pv == nil || slices.ContainsFunc(notedCalls(a.pv), func(noted request) bool { return noted.String() == call }) {
		return then
	}
	why := reason.Confirming.Withf("noting that a call to %s may land late", call)
	return engine.Patch(a.pv, why, func(pv *corev1.PersistentVolume) {
		calls := strings.TrimPrefix(pv.Annotations[volume.AnnCallsInDoubt]+","+call, ",")
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volume.AnnCallsInDoubt, calls)
	})
}

// notedVolume is a PV with calls noted on it, and the time until which the last of those calls may take effect.
type notedVolume struct {
	pv      *corev1.PersistentVolume
	mayLand time.Time
}

func gatherNoted(pv *corev1.PersistentVolume, record *engine.Record) notedVolume {
	noted := notedVolume{pv: pv}
	for _, call := range notedCalls(pv) {
		noted.mayLand = engine.Latest(noted.mayLand, record.MayLandUntil(call))
	}
	return noted
}

func (n notedVolume) nextStep(now time.Time) engine.Step {
	if now.Before(n.mayLand) {
		return engine.WaitUntil(n.mayLand,
			reason.Confirming.Withf("a call for the disk of volume %q may still land", n.pv.Name))
	}
	why := reason.Settled.Withf("no call for the disk of volume %q can land any more", n.pv.Name)
	return engine.Patch(n.pv, why, func(pv *corev1.PersistentVolume) { delete(pv.Annotations, volume.AnnCallsInDoubt) })
}
