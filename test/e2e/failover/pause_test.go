package failover_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/apiproxy"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/outage"
)

func TestPause(t *testing.T) {
	t.Parallel()
	s := site{
		outage.At(start(t, ec2.New(), false, "--duties=bind,recycle,provision,attach,failover,fence,undelete",
			"--fence-after=2s", "--undelete-window=0")), t, false,
	}
	operator := s.Kubeconfig(s.Operator())
	run := func(code int, args []string, texts ...string) bed.Result {
		t.Helper()
		return s.Expect(code, append(args, operator), texts...)
	}
	dead, hung := s.Machine("dead"), s.Machine("hung")
	onDead, onHung := s.Run(dead, "one"), s.Run(hung, "two")
	// No controller here ever marks these two NotReady, so the scrub's pod could be sent to one, and wait for good.
	for _, name := range []string{dead.Name, hung.Name} {
		node := s.Node(name)
		s.Update(node, func() { node.Spec.Unschedulable = true })
	}
	s.healthy(3)
	plain, kept, share := s.Class("plain"), s.Class("kept"), s.NFSVolume("share", "1Gi", "share")
	kept.Annotations = map[string]string{"moorage.dev/undelete-window": "1s"}
	share.Annotations = map[string]string{"moorage.dev/reclaim": "recycle"}
	s.Create(plain, kept, share)
	run(0, []string{"resume"}, "not paused")
	run(0, []string{"pause", "--dry-run"}, "would hold")
	run(1, []string{"pause", "--moorage-namespace=elsewhere"})

	// The leader's cache lags, so only a live read can tell it.
	stale := s.Proxy.FreezeWatch("configmaps")
	run(0, []string{"pause"}, "paused until moorage resume", "no leader has confirmed", "cannot stop")
	claims := []*corev1.PersistentVolumeClaim{
		s.Claim("plain", "1Gi", plain.Name), s.Claim("kept", "1Gi", kept.Name), s.Claim("share", "1Gi", "share"),
	}
	pod := s.Pod("app", "plain", "kept", "share")
	s.Create(claims[0], claims[1], claims[2], pod)
	s.WaitRunning(pod)
	var volumes []*corev1.PersistentVolume
	for _, claim := range claims {
		volumes = append(volumes, s.WaitBound(claim))
	}
	s.WriteFile(share, "data", "precious")
	s.WaitFor(claims[1], "to be protected",
		func() bool { return slices.Contains(claims[1].Finalizers, "moorage.dev/undelete") })
	s.Delete(pod, claims[0], claims[1], claims[2])
	s.WaitDetached(volumes[0])
	for _, pv := range volumes {
		s.WaitEvent(pv, "Paused")
	}
	stale.Lift()

	s.Kill(dead)
	s.Cut(hung)
	s.Must(s.Moorage.Restart())
	want := []string{"delete-disk", "end-undelete-window", "force-detach", "start-scrub", "stop-machine"}
	s.Eventually("each held step to be listed", func() error {
		var resumed struct {
			Held struct{ Steps []struct{ Kind string } }
		}
		s.Must(json.Unmarshal([]byte(run(0, []string{"resume", "--dry-run", "-o", "json"}).Stdout), &resumed))
		var kinds []string
		for _, step := range resumed.Held.Steps {
			kinds = append(kinds, step.Kind)
		}
		slices.Sort(kinds)
		if !slices.Equal(kinds, want) {
			return fmt.Errorf("it lists %q", kinds)
		}
		return nil
	})
	s.waitMetric(s.Moorage, "moorage_paused", "", positive)
	run(1, []string{"purge", "pvc/kept", "-n", s.Namespace}, "paused")
	s.Expect(0, []string{"explain", "pv/" + volumes[0].Name, "--stuck-after=0s"}, "holds this step")
	s.Expect(2, []string{"status", "-A", "--stuck-after=0s"}, "PauseForgotten", "moorage resume --dry-run")

	// A pause that cannot be read holds too.
	unreadable := s.Proxy.Fail(apiproxy.Match{Verb: apiproxy.Get, Resource: "configmaps", Name: "moorage-pause"},
		http.StatusInternalServerError)
	run(0, []string{"pause", "--for", "1s", "--shorten"}, "paused until 20")
	s.Until("each step to have tried twice", func() bool { return unreadable.Hits() >= 2*len(want) })
	s.Must(s.untouched(dead, onDead))
	s.Must(s.untouched(hung, onHung))
	s.WaitDisk(volumes[0].Spec.CSI.VolumeHandle, "available")
	if files := s.Files(share); len(files) != 1 {
		t.Fatalf("the share has %q", files)
	}
	unreadable.Lift()
	s.WaitGone(volumes[0], volumes[1], onDead.Pod, onHung.Pod)
	s.WaitVolume(share, corev1.VolumeAvailable)

	run(0, []string{"pause"})
	last := s.Claim("last", "1Gi", plain.Name)
	s.Create(last)
	pv := s.WaitBound(last)
	s.Delete(last)
	s.WaitEvent(pv, "Paused")
	run(0, []string{"resume"}, "The pause has ended")
	s.WaitGone(pv)
}
