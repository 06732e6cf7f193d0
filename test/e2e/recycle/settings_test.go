package recycle

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakenode"
)

// These restart Moorage with other flags, so they run one at a time.

func concurrency(s stage) {
	s.Must(s.Moorage.Restart("--scrub-concurrency=2"))
	starting := s.Nodes.HoldStart(fakenode.IsScrub)
	var all []*tenancy
	for i := range 5 {
		all = append(all, s.occupy(s.recyclable(s.share(strconv.Itoa(i)))))
	}
	for _, v := range all {
		s.Delete(v.claim)
	}
	for _, v := range all {
		s.WaitGone(v.claim)
	}
	two := func() error {
		if pods := len(s.scrubPods()); pods != 2 {
			return fmt.Errorf("there are %d", pods)
		}
		return nil
	}
	s.Eventually("two scrub pods", two)
	s.Consistently("two scrub pods", 2*moment, two)

	starting.Release()
	for _, v := range all {
		v.expectRecycled()
		v.expectScrubs(1)
	}
}

func deadline(s stage) {
	s.Must(s.Moorage.Restart("--scrub-deadline=2s"))
	stranded := s.recyclable(s.share("stranded"))
	stranded.Spec.NodeAffinity = bed.Affinity(corev1.LabelHostname, "late")
	noNode, slow := s.occupy(stranded), s.occupy(s.recyclable(s.share("slow")))
	starting := s.Nodes.HoldStart(slow.isScrub)
	s.Delete(noNode.claim, slow.claim)
	noNode.waitError("--scrub-deadline=2s", "no node")
	slow.waitError("--scrub-deadline=2s")

	// Cancelled, because an overloaded machine might never get a scrub done in two seconds.
	noNode.cancel()
	slow.cancel()
	noNode.expectRetained()
	slow.expectRetained()
	starting.Release()
	s.Must(s.Moorage.Restart("--scrub-deadline=1h"))
}

func skipping(s stage) {
	s.Must(s.Moorage.Restart("--scrub-skip=.snapshot/, lost+found"))
	v := s.occupy(s.recyclable(s.share("share")))
	s.WriteFile(v.pv, ".snapshot/hourly", "kept")
	s.WriteFile(v.pv, "deeper/.snapshot/hourly", "erased")
	v.leave()
	s.WaitVolume(v.pv, corev1.VolumeAvailable)
	if files := s.Files(v.pv); !slices.Equal(files, []string{".snapshot"}) {
		s.T().Errorf("the volume holds %q, want only .snapshot", files)
	}
}

func delay(s stage) {
	s.Must(s.Moorage.Restart("--recycle-delay=1h"))
	kept, erased := s.occupy(s.recyclable(s.share("kept"))), s.occupy(s.recyclable(s.share("erased")))
	for _, v := range []*tenancy{kept, erased} {
		v.leave()
		s.WaitEvent(v.pv, "RecycleDelayed", "will be erased at")
		v.expectUntouched()
	}
	kept.cancel()
	kept.expectRetained()
	s.WaitEvent(kept.pv, "RecycleCancelled", "Nothing was erased")

	s.Update(erased.pv, func() {
		erased.pv.Annotations["moorage.dev/recycle-after"] = time.Now().Add(2 * time.Second).Format(time.RFC3339)
	})
	erased.expectRecycled()
}
