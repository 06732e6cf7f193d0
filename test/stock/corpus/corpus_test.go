//go:build real

// Package corpus_test makes stuck and healthy states on a real control plane, with the real stock sidecars, and holds
// explain, status and the metric to each. It does so once with Moorage at work, and once with none installed.
package corpus_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/stock"
	"moorage.dev/moorage/test/tools"
)

func TestMain(m *testing.M) { stock.Main(m.Run) }

// patience is far longer than any step here takes, and far shorter than the tests wait.
const patience = "--stuck-after=5s"

type remedy int

const (
	// byHand wants no command, and words on who must do what. atRisk wants a last resort as well.
	byHand remedy = iota
	atRisk
	// byCommand wants a command, which the test runs.
	byCommand
	// anyRemedy is for a cause that has right answers of several kinds. Only advises judges them.
	anyRemedy
)

type state struct {
	// takesRisk has the test run the command that comes with a risk.
	takesRisk bool
	// takesAdvice has the test run the moorage command at the end of the instruction.
	takesAdvice bool
	// build returns what the user would ask about.
	build   func(stage) string
	verdict diagnosis.State
	// orVerdicts are further verdicts that are right.
	orVerdicts []diagnosis.State
	// reason and says are patterns for the reason, and for the cause with the cloud's error.
	reason, says string
	// advises and neverAdvises are patterns for Action, Next, Risk and LastResort together.
	advises, neverAdvises string
	remedy                remedy
	// duringCommand waits for the printed command's write, and plays the kubelet's part, which the command waits for.
	duringCommand func(stage)
	// then is the reason that is left once it is fixed, if any is.
	then string
	// needsCloud is for what only a Moorage that reads the cloud can know, and needsCluster for what the role view does
	// not show.
	needsCloud, needsCluster bool
	// inTime is for a wait that is rightly stuck once it has lasted.
	inTime bool
}

func TestCorpus(t *testing.T) {
	stuck := merged(claimStates, podStates, changeStates, deletionStates, snapshotStates,
		group("report", reportedStates, reportedNodeStates), group("cause", causeStates, mountStates))
	if len(stuck) < 40 || len(wellStates) < 15 {
		t.Fatalf("there are %d stuck states, and %d others", len(stuck), len(wellStates))
	}
	for name, s := range stuck {
		s.verdict = diagnosis.Stuck
		stuck[name] = s
	}
	for name, moorage := range map[string]bool{"with Moorage": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			shared, stack := start(t, moorage)
			playAll(t, shared, merged(stuck, wellStates, group("cause", quietCauseStates)), moorage)
			if answers != "" {
				return
			}
			t.Run("nobody has the duty", func(t *testing.T) { nobodyHasTheDuty(newStage(t, shared.For(t), moorage), stack) })
		})
	}
}

func merged(sets ...map[string]state) map[string]state {
	all := map[string]state{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	return all
}

// group puts a prefix before each name, so that STATES can pick the whole group, as in STATES=^report.
func group(prefix string, sets ...map[string]state) map[string]state {
	all := map[string]state{}
	for name, s := range merged(sets...) {
		all[prefix+": "+name] = s
	}
	return all
}

func start(t *testing.T, moorage bool) (*bed.Bed, *stock.Stack) {
	fake := ec2.New()
	for _, action := range []string{"CreateVolume", "AttachVolume", "DescribeVolumes"} {
		fake.SetRateLimit(action, 1000, 1000)
	}
	b := bed.Start(t, bed.Options{
		Cloud: fake, Beside: true, NoMoorage: true, NoExtender: true, NoPromises: true, Drivers: []string{served, unserved},
		StatusTick: 500 * time.Millisecond,
		Flags:      []string{patience, "--drift-interval=5s", "--cloud-consistency-window=2s"},
		Controllers: &cluster.Controllers{
			Binder: true, AttachDetach: true, Unthrottled: true, Args: []string{"--pvclaimbinder-sync-period=5s"},
			More: []string{
				"resourcequota-controller", "clusterrole-aggregation-controller", "persistentvolume-expander-controller",
				"daemonset-controller",
			},
		},
	})
	t.Cleanup(b.Nodes.StartAttacher(served))
	// One disk that EC2 has dropped fails a whole batch of reads, so with batches one state would spoil the others.
	stack := stock.Install(b, "controller: {batching: false}")
	stack.StartSnapshots()
	stack.Start(stock.Resizer)
	if moorage {
		b.Must(b.Moorage.Start(stack.MatchingFlags()...))
	} else {
		stack.Start(stock.Provisioner, "--retry-interval-max=5s") // Or a fixed claim waits out a long back-off.
		stack.Start(stock.Attacher)
	}
	return b, stack
}

// playAll fixes nothing before all states are there together, and the whole cluster has been looked at. The variable
// STATES picks some by name, which -run cannot.
func playAll(t *testing.T, shared *bed.Bed, states map[string]state, moorage bool) {
	var built sync.WaitGroup
	looked, cases := make(chan struct{}), map[string]func(stage){}
	for name, want := range states {
		if want.needsCloud && !moorage || !regexp.MustCompile(os.Getenv("STATES")).MatchString(name) {
			continue
		}
		cases[name] = func(s stage) {
			done := sync.OnceFunc(built.Done)
			defer done()
			subject := want.build(s)
			if answers != "" {
				s.saveAnswer(name, subject, want)
				return
			}
			verdict := s.check(subject, want)
			done()
			<-looked
			if want.takesRisk {
				verdict.Next = verdict.LastResort
			}
			if want.takesAdvice {
				_, arguments, _ := strings.Cut(verdict.Action, ": moorage ")
				verdict.Next = "moorage " + arguments
			}
			if want.remedy == byCommand || want.takesRisk || want.takesAdvice {
				s.runNext(subject, verdict, want)
			}
		}
	}
	built.Add(len(cases))
	cases["the whole cluster"] = func(s stage) {
		defer close(looked)
		built.Wait()
		if answers == "" {
			wholeCluster(s)
		}
	}
	bed.AtOnce(t, shared, func(t *testing.T, b *bed.Bed) stage { return newStage(t, b, moorage) }, cases)
}

// commands keeps the programs that the test starts from starving the cluster.
var commands = make(chan struct{}, 2)

func (s stage) run(answer any, args ...string) bed.Result {
	commands <- struct{}{}
	defer func() { <-commands }()
	result := s.Command(append(args, "-n", s.Namespace, "-o", "json")...)
	if result.ExitCode != 1 {
		s.Must(json.Unmarshal([]byte(result.Stdout), answer))
	}
	return result
}

// slowly is Eventually for a check that starts a program.
func (s stage) slowly(what string, check func() error) {
	s.T().Helper()
	s.Eventually(what, func() error {
		err := check()
		if err != nil {
			time.Sleep(3 * time.Second)
		}
		return err
	})
}

// matches reports whether the text has each of the patterns that " && " separates, in any order.
func matches(patterns, text string) bool {
	return !slices.ContainsFunc(strings.Split(patterns, " && "), func(pattern string) bool {
		return !regexp.MustCompile(pattern).MatchString(text)
	})
}

func (want state) differs(f diagnosis.Finding) bool {
	advice := strings.Join([]string{f.Action, f.Next, f.Risk, f.LastResort}, " ")
	return f.State != want.verdict && !slices.Contains(want.orVerdicts, f.State) ||
		!regexp.MustCompile("^("+want.reason+")$").MatchString(f.Reason) && want.reason != "" ||
		!matches(want.says, f.Cause+" "+f.CloudError) || !matches(want.advises, advice) ||
		want.neverAdvises != "" && matches(want.neverAdvises, advice)
}

func (want state) patienceFlag() string {
	if want.inTime {
		return "--stuck-after=1h"
	}
	return patience
}

func (s stage) check(subject string, want state) diagnosis.Finding {
	t, flag := s.T(), want.patienceFlag()
	var report diagnosis.Report
	s.slowly("the verdict", func() error {
		report = diagnosis.Report{}
		if result := s.run(&report, "explain", subject, flag); want.differs(report.Verdict) ||
			(result.ExitCode == 2) != (report.Verdict.State == diagnosis.Stuck) {
			return fmt.Errorf("it is %+v %s", report.Verdict, result.Stderr)
		}
		return nil
	})
	stuck, ofNode := report.Verdict.State == diagnosis.Stuck, report.Subject.Kind == diagnosis.Node
	if v := report.Verdict; stuck && want.remedy != anyRemedy &&
		((v.Next != "") != (want.remedy == byCommand) || v.Next == "" && v.Action == "" ||
			(v.LastResort != "" && v.Risk != "") != (want.remedy == atRisk)) {
		t.Errorf("the way out is not of the kind %d: %+v", want.remedy, v)
	}

	s.slowly("status to agree", func() error {
		var status diagnosis.Status
		s.run(&status, "status", flag, fmt.Sprint("--all-namespaces=", ofNode))
		agrees := func(p diagnosis.Problem) bool { return p.Object == report.Verdict.Object && !want.differs(p.Finding) }
		// For a node, status covers the other states' namespaces too.
		isOwn := func(p diagnosis.Problem) bool {
			return !ofNode || p.Object == report.Subject || p.Object.Namespace == s.Namespace
		}
		if stuck && !slices.ContainsFunc(status.Stuck, agrees) || !stuck && slices.ContainsFunc(status.Stuck, isOwn) {
			return fmt.Errorf("it has %+v", status.Stuck)
		}
		return nil
	})

	if kind := report.Subject.Kind; kind.Namespaced() && kind != diagnosis.Snapshot && !want.needsCluster {
		s.slowly("a user with the role view to be told the same outcome", func() error {
			var seen diagnosis.Report
			result := s.run(&seen, "explain", subject, flag, "--as=developer")
			if (seen.Verdict.State == diagnosis.Stuck) != stuck ||
				!strings.Contains(strings.Join(seen.Notes, " "), "could not be read") {
				return fmt.Errorf("it is %+v, with the notes %q %s", seen.Verdict, seen.Notes, result.Stderr)
			}
			return nil
		})
	}
	return report.Verdict
}

// runNext pastes Next into a shell, as a user would.
func (s stage) runNext(subject string, verdict diagnosis.Finding, want state) {
	kubectl, err := tools.Kubernetes(s.T().Context(), "kubectl")
	s.Must(err)
	moorage, err := bed.Binary()
	s.Must(err)
	dir := s.t.TempDir()
	s.Must(os.Symlink(moorage, filepath.Join(dir, "moorage")))
	ctx, cancel := context.WithTimeout(s.T().Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", verdict.Next)
	cmd.WaitDelay = time.Second // The shell's child may outlive it.
	cmd.Env = []string{
		"PATH=" + dir + ":" + filepath.Dir(kubectl), "HOME=" + s.Cluster.Dir, "KUBECONFIG=" + s.Cluster.Kubeconfig,
	}
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	s.Must(cmd.Start())
	if want.duringCommand != nil {
		want.duringCommand(s)
	}
	if err := cmd.Wait(); err != nil {
		s.t.Fatalf("%s: %v: %s", verdict.Next, err, &output)
	}
	s.slowly(verdict.Next+" to fix it", func() error {
		var report diagnosis.Report
		result := s.run(&report, "explain", subject, patience)
		well := result.ExitCode == 0 && !report.Verdict.State.Worse(diagnosis.Idle) ||
			strings.Contains(result.Stderr, "there is no ")
		if want.then == "" && !well || want.then != "" && report.Verdict.Reason != want.then {
			return fmt.Errorf("it is %+v %s", report.Verdict, result.Stderr)
		}
		return nil
	})
}
