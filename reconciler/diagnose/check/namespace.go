package check

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/intent"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

type namespaceSubject struct {
	subject
	namespace *corev1.Namespace
	// hasStorage says that deleted claims or intents are left in it. They have their own findings.
	hasStorage bool
}

var namespaceChecks = newList("namespace", []check[namespaceSubject]{
	{name: "active", find: namespaceActive},
	{name: "waits for its storage", find: namespaceWaitsForStorage},
	{name: "waits for something else", find: namespaceWaitsForOthers},
})

// Namespace checks a Namespace. hasStorage says that deleted claims or intents are left in it.
func (c *Checker) Namespace(namespace *corev1.Namespace, hasStorage bool) diagnosis.Finding {
	return namespaceChecks.run(namespaceSubject{c.subjectFor(diagnosis.Namespace, namespace), namespace, hasStorage})
}

// IsTerminating is false for a namespace that cannot be read.
func (c *Checker) IsTerminating(namespace string) bool {
	return slices.ContainsFunc(c.Namespaces.In(namespace),
		func(found corev1.Namespace) bool { return found.DeletionTimestamp != nil })
}

func namespaceActive(s namespaceSubject) *finding {
	if s.namespace.DeletionTimestamp != nil {
		return nil
	}
	return s.idle("namespace %q is not being deleted", s.namespace.Name).
		fix("To check its workloads, run: moorage status -n %s", terminal.ShellWord(s.namespace.Name))
}

func namespaceWaitsForStorage(s namespaceSubject) *finding {
	if !s.hasStorage {
		return nil
	}
	return s.waiting(reason.FinalizerRemains.Withf("namespace %q goes once the objects in it are gone", s.namespace.Name))
}

func namespaceWaitsForOthers(s namespaceSubject) *finding {
	var messages []string
	discoveryFailed := false
	for _, condition := range s.namespace.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			messages = append(messages, condition.Message)
			discoveryFailed = discoveryFailed || condition.Type == corev1.NamespaceDeletionDiscoveryFailure
		}
	}
	f := s.because(reason.FinalizerRemains.Withf("namespace %q is being deleted. No claim in it is "+
		"Terminating, so storage is not what holds it", s.namespace.Name)).quoting(strings.Join(messages, ". "))
	switch {
	case len(messages) == 0:
		return f.orCheckRunning(controllerManager)
	case discoveryFailed:
		return f.fix(
			"Repair or delete the APIService that is not available. To find it, run: kubectl get apiservices | grep False")
	default:
		return f.fix("Start the controller of each finalizer that the error names. To list the objects that are left, run: "+
			`kubectl get -n %s "$(kubectl api-resources --namespaced --verbs=list -o name | paste -sd, -)"`,
			terminal.ShellWord(s.namespace.Name))
	}
}

// DeletedIntent checks a deleted intent that its finalizer keeps.
func (c *Checker) DeletedIntent(stored *corev1.ConfigMap) diagnosis.Finding {
	s, disk := c.subjectFor(diagnosis.ConfigMap, stored), "whose name ends in "+string(intent.ClaimUID(stored))
	if in, err := intent.Decode(stored); err == nil {
		disk = "named " + in.Plan.Disk.Name
	}
	remove := removeFinalizersCommand(s.object, stored, intent.Finalizer)
	if c.MoorageMayRun() && c.Settings.Does(config.Provision) && stored.Namespace == c.Own {
		return s.keptByMoorage(stored, "Moorage removes the finalizer once the disk "+disk+" has a volume or is deleted").
			fix("Read in Moorage's log why that has not happened%s", c.moorage().log()).
			lastResort(remove, "This removes the record. The disk can then stay in the cloud with no volume that names it").
			finish("intent: worked on")
	}
	whyStays := "Moorage runs without the duty provision, so the deletion cannot finish by itself"
	if stored.Namespace != c.Own {
		whyStays = "It is outside Moorage's namespace, so the deletion cannot finish by itself"
	}
	return s.keptByMoorage(stored, whyStays).
		fix("The command below removes only Moorage's finalizer, and deletes no disk. The ConfigMap records a disk that was "+
			"being created. Check the cloud for a disk %s, and keep that disk unless you know that no cluster uses it", disk).
		run(remove).finish("intent: abandoned")
}
