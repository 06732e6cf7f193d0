package main

import (
	"fmt"
	"strings"
	"time"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/founding"
)

// A story is a founding case, cut down to fit a minute. The tests play each at full size.
type story struct {
	name, once string
	play       func(founding.Stage)
}

// Each of the rounds starts when the last has ended. The undelete adds a class, where node-status needs there to be
// only one, and the finale adds and kills nodes.
var rounds = [][]story{
	foundingCases,
	{{"undelete", "A StatefulSet was pruned by mistake, and came back on empty disks", undelete}},
	{finale},
}

var foundingCases = []story{
	{"first-start", "Pods failed their first start, because it raced the disk's attach", func(s founding.Stage) {
		founding.FirstStart(s, 10)
		founding.StartDuringDetach(anew(s), founding.SameNode)
		founding.StartDuringDetach(anew(s), founding.OtherNode)
	}},
	{"finished-pod", "Mount errors appeared on a pod long after it had completed", func(s founding.Stage) {
		founding.FinishedPod(s, 20*time.Second)
	}},
	{"node-status", "A pod hung, its disk \"not yet attached according to node status\"", func(s founding.Stage) {
		founding.NodeStatus(s)
		founding.LegacyHandle(s)
	}},
	{"unused-claim", "A claim was Bound, yet its disk was never attached", founding.UnusedClaim},
	{"recycling", "A recycled volume stayed Released for hours, after one write met a conflict", func(s founding.Stage) {
		s.Skip = 5
		founding.Recycling(s, founding.Conflicts)
	}},
}

func anew(s founding.Stage) founding.Stage {
	s.Bed = s.For(s.T())
	return s
}

// replay plays all stories at once, and prints their timelines one after another, each as it grows.
func replay(shared *bed.Bed, chosen []story) (passed bool) {
	ctx, began := shared.T().Context(), time.Now()
	timelines, runners := make([]chan string, len(chosen)), make([]*runner, len(chosen))
	for i, story := range chosen {
		// The room is far more than a story needs, so none waits for its turn to be printed.
		timeline := make(chan string, 1000)
		r := newRunner(ctx, func(text string) {
			timeline <- fmt.Sprintf("  %5.1fs  %s", time.Since(began).Seconds(), strings.ReplaceAll(text, "\n", "\n          "))
		})
		timelines[i], runners[i] = timeline, r
		go func() {
			defer close(timeline)
			r.run(func() { story.play(founding.On(shared, r)) })
		}()
	}

	passed = true
	for i, story := range chosen {
		if ctx.Err() == nil {
			fmt.Printf("\n%s  %s\n", story.name, story.once)
		}
		for line := range timelines[i] {
			if ctx.Err() == nil {
				fmt.Println(line)
			}
		}
		switch {
		case ctx.Err() != nil:
		case runners[i].Failed():
			passed = false
			fmt.Printf("%s  FAILED\n", story.name)
		default:
			fmt.Printf("%s  passed\n", story.name)
		}
	}
	return passed
}
