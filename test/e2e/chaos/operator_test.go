//go:build chaos

package chaos_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakenode"
)

// sentBefore is how long after a pause's start a call may arrive that was decided on before it.
const sentBefore = 10 * time.Second

// rounds is how often a machine hangs, and how often Moorage is paused.
func rounds() int { return 1 + *kills/10 }

// judgeCall is P12 and P13.
func (r *run) judgeCall(call fakecloud.Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case call.Op == fakecloud.Stop && !slices.Contains(r.hung, call.Instance):
		r.fail("P12 is broken: machine %s is stopped, and never hung", call.Instance)
	case (call.Op == fakecloud.Stop || call.Op == fakecloud.Delete) && !r.pausedSince.IsZero() &&
		time.Since(r.pausedSince) > sentBefore:
		r.fail("P13 is broken: %+v during a pause", call)
	}
}

func (r *run) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *run) pauses() {
	for range rounds() {
		stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage-pause"}}
		if !r.pause(r.ctx, 10*time.Second+rand.N(20*time.Second)) || !r.create(stored) {
			return
		}
		r.locked(func() { r.pausedSince = time.Now() })
		r.pause(r.ctx, 3*sentBefore)
		r.locked(func() { r.pausedSince = time.Time{} })
		r.delete(stored)
		r.count("pauses", 1)
	}
}

// addMachinesToHang adds nodes that take no tenant's pod.
func (r *run) addMachinesToHang() (nodes []*fakenode.Node) {
	for i := range rounds() {
		added := r.AddNode(fakenode.Spec{Name: fmt.Sprint("hangs", i), Zone: bed.ZoneA})
		node := r.Node(added.Name)
		r.Update(node, func() { node.Spec.Unschedulable = true })
		nodes = append(nodes, added)
	}
	return nodes
}

// hangs has one machine after another hang under a pod. The next pod must find that one's token on another node.
func (r *run) hangs() {
	for _, node := range r.toHang {
		claim := r.Claim(node.Name, "1Gi", r.Name("immediate"))
		first := r.PodOn(node.Name, node.Name+"-first", claim.Name)
		second := r.Pod(node.Name+"-second", claim.Name)
		pv := &corev1.PersistentVolume{}
		if !r.create(claim) || !r.create(first) || !r.runs(first) || !r.await("its volume", func() error {
			err := r.read(claim)
			pv.Name = claim.Spec.VolumeName
			return errors.Join(err, r.read(pv))
		}) || !r.holds(pv, "", node.Name) {
			return
		}
		r.locked(func() { r.hung = append(r.hung, node.Instance) })
		node.StopHeartbeat()
		if !r.gone(first) || !r.create(second) || !r.runs(second) || !r.holds(pv, node.Name, "") ||
			!r.delete(second) || !r.delete(claim) || !r.delete(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}) {
			return
		}
		r.count("hung machines fenced", 1)
	}
}
