package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/failover"
	"moorage.dev/moorage/reconciler/fence"
)

const fenceTopic = "fence"

// stopProblem is one cause, with the remedy for the first of its nodes.
type stopProblem struct {
	cloud.StopProblem
	level checklist.Level
	nodes []string
}

// fenceCheck finds the machines that the duty fence could not stop.
type fenceCheck struct {
	*checker
	advice cloud.StopAdvice
	// credentials says whose cloud credentials are in use. ownCredentials says that they are Moorage's.
	credentials    string
	ownCredentials bool
	problems       []*stopProblem
}

func (v *checker) checkFence(ctx context.Context, provider cloud.Provider) {
	if !v.settings.Does(config.Fence) {
		return
	}
	f := &fenceCheck{checker: v, advice: provider.Traits().StopAdvice, credentials: "this shell's credentials"}
	f.ownCredentials = v.inOwnPod(ctx)
	if f.ownCredentials {
		f.credentials = "Moorage's credentials"
	}
	targets := f.readTargets(ctx, provider)
	if checker, can := provider.(cloud.StopChecker); can {
		f.dryRunStops(ctx, checker, targets)
		f.readStopProtection(ctx, checker, targets)
	} else {
		v.Add(fenceTopic, checklist.Warning,
			"With Moorage's credentials, stop a server that you can spare: openstack server stop SERVER_ID",
			"OpenStack has no dry run, so neither the permission to stop a server nor the health of its host was checked. "+
				"Only the locks of %d servers were checked", len(targets))
	}
	for _, target := range targets {
		f.addProblem(checklist.Warning, target, f.advice.Foreseen(target))
	}
	for _, p := range f.problems {
		fix := "For node " + p.nodes[0] + ": " + p.Remedy
		if p.Disruptive {
			fix = "Only if node " + p.nodes[0] + " hangs: " + p.Remedy
		}
		v.Add(fenceTopic, p.level, fix, "%s. Nodes: %s", p.Cause, terminal.AbbreviateList(p.nodes))
	}
}

// readTargets returns the machines of the nodes that fence may stop, in the order of the nodes' names.
func (f *fenceCheck) readTargets(ctx context.Context, provider cloud.Provider) (targets []cloud.StopTarget) {
	identify := failover.Gatherer{Cluster: f.api.Cluster, Traits: provider.Traits()}
	var machines []failover.Machine
	var ids []cloud.InstanceID
	for _, node := range f.api.Nodes.List() {
		if m := identify.Machines(node.Name)[0]; m.Instance != "" && !fence.Exempts(node) {
			machines, ids = append(machines, m), append(ids, m.Instance)
		}
	}
	instances, err := retryTransient(func() ([]cloud.Instance, error) { return provider.Instances(ctx, ids) })
	if err != nil {
		f.Add(fenceTopic, checklist.Warning, cloudFix, "some machines were not checked: %v", err)
	}
	for _, m := range machines {
		i := slices.IndexFunc(instances, func(instance cloud.Instance) bool { return instance.ID == m.Instance })
		if i >= 0 && instances[i].Power != cloud.Terminated {
			targets = append(targets, cloud.StopTarget{Instance: instances[i], Node: m.Node, ClusterID: f.settings.ClusterID})
		}
	}
	slices.SortFunc(targets, func(a, b cloud.StopTarget) int { return cmp.Compare(a.Node, b.Node) })
	return targets
}

// dryRunStops makes one dry run for each machine, because the policy depends on the machine's tags.
func (f *fenceCheck) dryRunStops(ctx context.Context, checker cloud.StopChecker, targets []cloud.StopTarget) {
	permitted := 0
	for _, target := range targets {
		if target.Manager != "" {
			continue // Fence never tries to stop it.
		}
		_, err := retryTransient(func() (struct{}, error) { return struct{}{}, checker.DryRunStop(ctx, target.ID) })
		refusal, _ := errors.AsType[*cloud.Error](err)
		switch kind := cloud.KindOf(err); {
		case err == nil:
			permitted++
			// A shell's credentials are often an administrator's, which need no tag.
			if !f.ownCredentials {
				f.addProblem(checklist.Warning, target, f.advice.Untagged(target))
			}
		case kind == cloud.Denied:
			problem := f.advice.Refused(target, refusal)
			problem.Cause = "the dry run of a stop with " + f.credentials + " was denied: " + problem.Cause
			f.addProblem(checklist.Failure, target, problem)
		case kind == cloud.InstanceNotFound || kind == cloud.Busy: // The machine is going away.
		case kind == cloud.Invalid && refusal.Code != "":
			f.addProblem(checklist.Warning, target, f.advice.Refused(target, refusal))
		default:
			f.Add(fenceTopic, checklist.Warning, "Check the EC2 endpoint, and run doctor again",
				"the dry runs of a stop ended at node %s: %v", target.Node, err)
			return
		}
	}
	if permitted > 0 {
		f.Add(fenceTopic, checklist.OK, "",
			"%s have permission to stop %d of the %d machines that doctor checked. This was a dry run, and stopped nothing",
			f.credentials, permitted, len(targets))
	}
	if !f.ownCredentials {
		f.Add(fenceTopic, checklist.Warning, "Once the duty is on, run: "+f.commandInOwnPod(),
			"Moorage's own permission to stop machines was not checked, because doctor used this shell's credentials")
	}
}

func (f *fenceCheck) readStopProtection(ctx context.Context, checker cloud.StopChecker, targets []cloud.StopTarget) {
	for i := range targets {
		protected, err := retryTransient(func() (bool, error) { return checker.StopProtected(ctx, targets[i].ID) })
		if err != nil && cloud.KindOf(err) != cloud.InstanceNotFound {
			f.Add(fenceTopic, checklist.Warning,
				"Run doctor in a shell whose credentials allow ec2:DescribeInstanceAttribute. Moorage itself does not need that",
				"stop protection was not checked: %s", cloud.SummarizeError(err))
			return
		}
		targets[i].StopProtected = protected
	}
}

func (f *fenceCheck) addProblem(level checklist.Level, target cloud.StopTarget, problem cloud.StopProblem) {
	if problem.Cause == "" {
		return
	}
	i := slices.IndexFunc(f.problems, func(p *stopProblem) bool { return p.Cause == problem.Cause })
	if i < 0 {
		i, f.problems = len(f.problems), append(f.problems, &stopProblem{StopProblem: problem, level: level})
	}
	if p := f.problems[i]; !slices.Contains(p.nodes, target.Node) {
		p.nodes = append(p.nodes, target.Node)
	}
}
