package workload_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"moorage.dev/moorage/test/framework/bed"
)

// side is one operator's command.
type side struct {
	line string
	// gives says where the command puts each disk.
	gives map[string]place
}

// A contest sets a namespace up, and returns two commands that cannot both have their way.
type contest func(tenant) (first, second side)

func diskOf(all pairs, name string) string { return all[name].pv.Spec.CSI.VolumeHandle }

func gives(line, disk string, to place) side { return side{line, map[string]place{disk: to}} }

func (s tenant) adopt(disk string, to place) side {
	return gives(fmt.Sprintf("adopt %s --block --to %s", disk, to), disk, to)
}

func (s tenant) spareDisk() string { return s.Cloud.AddDisk(bed.ZoneA, 1, nil) }

func (s tenant) release(p pair, to place) side {
	return gives(fmt.Sprintf("release pv/%s --to %s/%s", p.pv.Name, s.Namespace, to), p.pv.Spec.CSI.VolumeHandle, to)
}

// moved returns the disk of a claim that has been moved from a to x.
func (s tenant) moved() string {
	disk := diskOf(s.provide(s.immediate, "a"), "a")
	s.run(0, "move pvc/a --to x")
	return disk
}

var contests = map[string]contest{
	"undelete and the same undelete": func(s tenant) (side, side) {
		undelete := gives("undelete pvc/a", diskOf(s.remove(s.provide(s.immediate, "a")), "a"), "a")
		return undelete, undelete
	},
	"undelete and undelete to another name": func(s tenant) (side, side) {
		disk := diskOf(s.remove(s.provide(s.retained, "a")), "a")
		return gives("undelete pvc/a", disk, "a"), gives("undelete pvc/a --to x", disk, "x")
	},
	"undeletes that overlap": func(s tenant) (side, side) {
		all := s.remove(s.provide(s.retained, "a", "b", "c"))
		return side{"undelete pvc/a pvc/b", map[string]place{diskOf(all, "a"): "a", diskOf(all, "b"): "b"}},
			side{"undelete pvc/b pvc/c", map[string]place{diskOf(all, "b"): "b", diskOf(all, "c"): "c"}}
	},
	"undelete and release of its volume": func(s tenant) (side, side) {
		all := s.remove(s.provide(s.retained, "a"))
		return gives("undelete pvc/a", diskOf(all, "a"), "a"), s.release(all["a"], "x")
	},
	"release and undelete of its volume": func(s tenant) (side, side) {
		all := s.remove(s.provide(s.retained, "a"))
		return s.release(all["a"], "x"), gives("undelete pvc/a", diskOf(all, "a"), "a")
	},
	"undelete and adopt to its name": func(s tenant) (side, side) {
		return gives("undelete pvc/a", diskOf(s.remove(s.provide(s.immediate, "a")), "a"), "a"), s.adopt(s.spareDisk(), "a")
	},
	"moves to one name": func(s tenant) (side, side) {
		all := s.provide(s.immediate, "a", "b")
		return gives("move pvc/a --to x", diskOf(all, "a"), "x"), gives("move pvc/b --to x", diskOf(all, "b"), "x")
	},
	"move and its undo": func(s tenant) (side, side) {
		disk := diskOf(s.provide(s.immediate, "a"), "a")
		return gives("move pvc/a --to x", disk, "x"), gives("move pvc/a --undo", disk, "a")
	},
	"undo and a further move": func(s tenant) (side, side) {
		disk := s.moved()
		return gives("move pvc/x --undo", disk, "a"), gives("move pvc/x --to y", disk, "y")
	},
	"release and move to its name": func(s tenant) (side, side) {
		released, disk := s.remove(s.provide(s.retained, "a")), diskOf(s.provide(s.immediate, "b"), "b")
		return s.release(released["a"], "x"), gives("move pvc/b --to x", disk, "x")
	},
	"releases to one name": func(s tenant) (side, side) {
		all := s.remove(s.provide(s.retained, "a", "b"))
		return s.release(all["a"], "x"), s.release(all["b"], "x")
	},
	"releases of one volume": func(s tenant) (side, side) {
		all := s.remove(s.provide(s.retained, "a"))
		return s.release(all["a"], "x"), s.release(all["a"], "y")
	},
	"adopt and release to its name": func(s tenant) (side, side) {
		return s.adopt(s.spareDisk(), "x"), s.release(s.remove(s.provide(s.retained, "a"))["a"], "x")
	},
	"adopt and move to its name": func(s tenant) (side, side) {
		return s.adopt(s.spareDisk(), "x"), gives("move pvc/a --to x", diskOf(s.provide(s.immediate, "a"), "a"), "x")
	},
	"adoptions of one disk": func(s tenant) (side, side) {
		disk := s.spareDisk()
		return s.adopt(disk, "x"), s.adopt(disk, "y")
	},
}

// contestCases play each contest with both commands at once, and then with the whole second command before each write
// of the first.
func contestCases() map[string]func(tenant) {
	cases := map[string]func(tenant){}
	for name, setUp := range contests {
		cases[name] = func(s tenant) {
			s.newRound(setUp).playAtOnce()
			for n, reached := 1, true; reached; n++ {
				reached = s.newRound(setUp).playBeforeWrite(n)
				if !reached && n == 1 {
					s.T().Errorf("the first command wrote nothing")
				}
			}
		}
	}
	return cases
}

// round is one play of a contest, in a namespace of its own.
type round struct {
	tenant
	first, second side
	before        map[string]place
}

func (s tenant) newRound(setUp contest) round {
	r := round{tenant: s.on(s.For(s.T())), before: map[string]place{}}
	r.first, r.second = setUp(r.tenant)
	for _, one := range []side{r.first, r.second} {
		for disk := range one.gives {
			r.before[disk] = r.placeOf(disk)
		}
	}
	return r
}

// playAtOnce lets both commands finish their checks, and then lets both write.
func (r round) playAtOnce() {
	first, second := r.startUntilWrite(r.first.line, 1), r.startUntilWrite(r.second.line, 1)
	first.hold.Lift()
	second.hold.Lift()
	r.judge("at once", first.finish(), second.finish())
}

func (r round) playBeforeWrite(n int) (reached bool) {
	first := r.startUntilWrite(r.first.line, n)
	if !first.hold.Reached() {
		if result := first.finish(); result.ExitCode != 0 {
			r.T().Errorf("on its own, moorage %s ended as %+v", r.first.line, result)
		}
		return false
	}
	second := r.Command(r.arguments(r.second.line, r.kubeconfig)...)
	r.judge(fmt.Sprint("before write ", n), first.finish(), second)
	return true
}

// succeeded is false for an undo that has found nothing to undo, and says so.
func succeeded(result bed.Result) bool {
	return result.ExitCode == 0 && !strings.Contains(result.Stdout, unchanged)
}

func (r round) judge(when string, first, second bed.Result) {
	r.T().Logf("%s, in namespace %s:\n$ moorage %s\n%s%s$ moorage %s\n%s%s", when, r.Namespace,
		r.first.line, first.Stdout, first.Stderr, r.second.line, second.Stdout, second.Stderr)
	winner, loser := r.first, r.second
	switch {
	case succeeded(first) && succeeded(second):
		r.T().Fatalf("%s, both commands report success", when)
	case first.ExitCode != 0 && first.Stderr == "", second.ExitCode != 0 && second.Stderr == "":
		r.T().Fatalf("%s, a command has failed and does not say why", when)
	case succeeded(second):
		winner, loser = loser, winner
	case !succeeded(first):
		// Each has made way for the other, so everything is as it was, and either can be run again.
		for disk, was := range r.before {
			r.waitPlace(disk, was)
		}
		r.expectNothingLeftOver()
		r.run(0, winner.line)
	}
	for disk, to := range winner.gives {
		if strings.HasPrefix(winner.line, "release") {
			r.Create(r.Claim(string(to), "1Gi", r.retained))
		}
		r.waitPlace(disk, to)
	}
	taken := slices.Collect(maps.Values(winner.gives))
	for disk, to := range loser.gives {
		switch _, contested := winner.gives[disk]; {
		case contested:
		case slices.Contains(taken, to):
			r.waitPlace(disk, r.before[disk])
		default:
			r.waitPlace(disk, r.before[disk], to) // The winner had no interest in this disk, or in its name.
		}
	}
	r.expectNothingLeftOver()
}
