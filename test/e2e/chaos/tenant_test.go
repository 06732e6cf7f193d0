//go:build chaos

package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/test/framework/bed"
)

const (
	tenants = 64
	// The static class has so many shares and as many disks, all recycled.
	staticPairs   = 8
	lifeCycles    = "life cycles"
	leadersKilled = "kills"
)

func (r *run) furnish() {
	kept := r.Class("kept")
	kept.Annotations = map[string]string{"moorage.dev/undelete-window": "1d"}
	r.Create(r.Class("immediate"), r.DelayedClass("delayed"), kept)
	for i := range staticPairs {
		class := r.Name("static")
		for _, pv := range []*corev1.PersistentVolume{
			r.NFSVolume(fmt.Sprint("share", i), "1Gi", class), r.DiskVolume(fmt.Sprint("disk", i), "1Gi", class, bed.ZoneA),
		} {
			pv.Annotations = map[string]string{"moorage.dev/reclaim": "recycle"}
			r.Create(pv)
		}
	}
}

func oneOf[T any](choices ...T) T { return choices[rand.IntN(len(choices))] }

// tenant uses one claim's name again and again.
func (r *run) tenant(going context.Context, name string) {
	for going.Err() == nil && r.live(name) {
		r.count(lifeCycles, 1)
	}
}

// live takes a claim through its life: its first pod finds it empty and leaves a token, which a second must find.
func (r *run) live(name string) bool {
	class := oneOf("immediate", "immediate", "delayed", "delayed", "static", "immediate", "delayed", "static", "kept")
	claim, first := r.Claim(name, "1Gi", r.Name(class)), r.Pod(name+"-first", name)
	if !r.create(claim) || !r.create(first) || !r.runs(first) {
		return false
	}
	pv := &corev1.PersistentVolume{}
	if !r.await("the volume of "+name, func() error {
		return errors.Join(r.read(claim), r.user.Get(r.ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, pv))
	}) || !r.holds(pv, "", string(claim.UID)) {
		return false
	}

	// The second comes while the first is leaving, to the same node or to another.
	second := r.PodOn(oneOf(nodeNames...), name+"-second", name)
	if !r.delete(first) || !r.create(second) || !r.runs(second) || !r.holds(pv, string(claim.UID), string(claim.UID)) {
		return false
	}
	r.count("tokens found again", 1)
	r.count("claims of class "+class, 1)
	if class == "kept" {
		return r.undeletes(claim, second, pv) && r.gone(first)
	}
	order := oneOf([2]client.Object{claim, second}, [2]client.Object{second, claim})
	return r.delete(order[0]) && r.delete(order[1]) && r.gone(first) && r.gone(second) && r.gone(claim)
}

// undeletes deletes a claim, brings it back, and has a third pod find the token. It then deletes it for good.
func (r *run) undeletes(claim *corev1.PersistentVolumeClaim, pod *corev1.Pod, pv *corev1.PersistentVolume) bool {
	protected := func() bool {
		return r.await(claim.Name+" to be protected", func() error {
			if err := r.read(claim); err != nil || slices.Contains(claim.Finalizers, "moorage.dev/undelete") {
				return err
			}
			return errors.New("it has no finalizer")
		})
	}
	// A command that met a restart of the API server may have done its work all the same.
	command := func(verb string) bool {
		tried := false
		return r.await(verb+" of "+claim.Name, func() error {
			result := r.Command(verb, "pvc/"+claim.Name, "-n", r.Namespace, "--volume", pv.Name)
			if result.ExitCode == 0 || tried && strings.Contains(result.Stderr, "no deleted claim") {
				return nil
			}
			tried = true
			return errors.New(result.Stderr)
		})
	}
	token, third := string(claim.UID), r.Pod(claim.Name+"-third", claim.Name)
	if !protected() || !r.delete(claim) || !r.delete(pod) || !r.gone(pod) || !r.gone(claim) || !command("undelete") ||
		!r.create(third) || !r.runs(third) || !r.holds(pv, token, token) {
		return false
	}
	r.count("claims undeleted", 1)
	return protected() && r.delete(third) && r.delete(claim) && r.gone(third) && r.gone(claim) && command("purge")
}

// holds checks the token on a volume that a pod has mounted, and leaves the next.
func (r *run) holds(pv *corev1.PersistentVolume, want, next string) bool {
	dir, err := r.Nodes.Dir(pv, "")
	if err == nil {
		path := filepath.Join(dir, "token")
		found, readErr := os.ReadFile(path)
		err = os.WriteFile(path, []byte(next), 0o600)
		if string(found) != want || readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(fmt.Errorf("it holds the token %q, and should hold %q", found, want), readErr)
		}
	}
	if err != nil {
		r.fail("volume %s: %v", pv.Name, err)
	}
	return err == nil
}

func (r *run) read(obj client.Object) error {
	return r.user.Get(r.ctx, client.ObjectKeyFromObject(obj), obj)
}

func (r *run) create(obj client.Object) bool {
	return r.await("the creation of "+obj.GetName(),
		func() error { return client.IgnoreAlreadyExists(r.user.Create(r.ctx, obj)) })
}

func (r *run) delete(obj client.Object) bool {
	return r.await("the deletion of "+obj.GetName(),
		func() error { return client.IgnoreNotFound(r.user.Delete(r.ctx, obj)) })
}

func (r *run) runs(pod *corev1.Pod) bool {
	return r.await("pod "+pod.Name+" to run", func() error {
		if err := r.read(pod); err != nil || pod.Status.Phase == corev1.PodRunning {
			return err
		}
		return fmt.Errorf("it is %s on node %q", pod.Status.Phase, pod.Spec.NodeName)
	})
}

func (r *run) gone(obj client.Object) bool {
	return r.await(obj.GetName()+" to go", func() error {
		if err := r.read(obj); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("it has the finalizers %q", obj.GetFinalizers())
	})
}
