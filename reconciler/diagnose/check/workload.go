package check

import (
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

type workloadSubject struct {
	subject
	workload facts.Workload
	pods     []*corev1.Pod
}

var workloadChecks = newList("workload", []check[workloadSubject]{
	{name: "wants no pod", find: workloadRests},
	{name: "has its pods", find: workloadHasPods},
	{name: "namespace is deleted", needs: needs{facts.NeedNamespace}, find: workloadInDeletedNamespace},
	{name: "pod refused, by an event", needs: needsEvents, find: workloadRefusedInEvent},
	{name: "pod refused", find: workloadRefused},
	{name: "waits for its other pods", find: workloadWaitsForPods},
	{name: "backs off", find: workloadBacksOff},
	{name: "controller silent", needs: needsEvents, find: workloadControllerSilent},
	{name: "lacks a pod, events unknown", find: workloadLacksPod},
})

// Workload checks a StatefulSet, a Deployment or a Job.
func (c *Checker) Workload(workload facts.Workload, pods []*corev1.Pod) diagnosis.Finding {
	return workloadChecks.run(workloadSubject{subject{c, workload.Object, workload.Changed}, workload, pods})
}

func (s workloadSubject) name() string {
	kind, _ := s.object.Kind.APIKind()
	return kind.Kind + ` "` + s.object.Name + `"`
}

func workloadRests(s workloadSubject) *finding {
	if s.workload.Resting == "" {
		return nil
	}
	return s.idle("%s wants no pod, because %s", s.name(), s.workload.Resting)
}

func workloadHasPods(s workloadSubject) *finding {
	switch {
	case s.workload.LacksPods():
		return nil
	case s.workload.HasVolumes:
		return s.fine("the pods of %s have their volumes", s.name())
	default:
		return s.idle("the pods of %s have no persistent volume", s.name())
	}
}

func workloadInDeletedNamespace(s workloadSubject) *finding {
	if !s.IsTerminating(s.object.Namespace) {
		return nil
	}
	return s.idle("%s gets no new pod, because namespace %q is being deleted", s.name(), s.object.Namespace).
		fix("If the namespace stays Terminating, see what holds it: %s",
			command("moorage explain", diagnosis.Object{Kind: diagnosis.Namespace, Name: s.object.Namespace}))
}

func (s workloadSubject) refused(message string) *finding {
	return s.stuck(reason.PodNotCreated.Withf("%s cannot create a pod or its claim", s.name())).refusedByAPIServer(message)
}

// workloadRefusedInEvent ignores a failure that a success has followed.
func workloadRefusedInEvent(s workloadSubject) *finding {
	last := s.LastEvent(&metav1.ObjectMeta{Namespace: s.object.Namespace, UID: s.workload.UID}, "FailedCreate",
		"SuccessfulCreate")
	if !facts.IsWarning(last) {
		return nil
	}
	s.since = earliest(s.since, facts.FirstRaisedAt(last))
	return s.refused(last.Message)
}

func workloadRefused(s workloadSubject) *finding {
	if s.workload.Failure == "" {
		return nil
	}
	return s.refused(s.workload.Failure)
}

// refusals are the API server's usual answers to a controller. A pattern captures only a valid name.
var refusals = []struct {
	name    string
	pattern *regexp.Regexp
	fix     func(name, namespace string) string
}{
	{"quota", regexp.MustCompile(`exceeded quota: ([a-z0-9][a-z0-9.-]*)`), func(name, namespace string) string {
		return `Raise ResourceQuota "` + name + `", or ask for less. To see how much is used, run: ` +
			"kubectl describe resourcequota " + name + " -n " + terminal.ShellWord(namespace)
	}},
	{"quota needs a value", regexp.MustCompile(`failed quota: ([a-z0-9][a-z0-9.-]*)`), func(name, _ string) string {
		return `Set the requests and limits that the error names in each container, as ResourceQuota "` + name + `" requires`
	}},
	{"service account",
		regexp.MustCompile(`serviceaccount "([a-z0-9][a-z0-9.-]*)" not found`), func(name, _ string) string {
			return `Create ServiceAccount "` + name + `", or correct serviceAccountName in the pod's template`
		}},
	{"Pod Security", regexp.MustCompile(`violates PodSecurity "([a-z]+)`), func(level, namespace string) string {
		return `Change the pod's template so that it meets the Pod Security level "` + level + `" of namespace "` +
			namespace + `"`
	}},
	{"webhook down", regexp.MustCompile(`failed calling webhook "([a-z0-9][a-z0-9.-]*)"`), func(name, _ string) string {
		return `Get the admission webhook "` + name + `" running again`
	}},
	{"webhook", regexp.MustCompile(`admission webhook "([a-z0-9][a-z0-9.-]*)" denied`), func(name, _ string) string {
		return `Change the template as the error of admission webhook "` + name + `" asks`
	}},
}

// refusedByAPIServer quotes why a controller could not create an object.
func (f *finding) refusedByAPIServer(message string) *finding {
	f.quoting(message)
	for _, refusal := range refusals {
		if match := refusal.pattern.FindStringSubmatch(message); match != nil {
			f.Check = refusal.name
			return f.fix("The controller retries automatically. %s", refusal.fix(match[1], f.Object.Namespace))
		}
	}
	return f.fix("Correct the field of the template that the error names. The controller retries automatically. "+
		"To read its earlier errors, run: kubectl events -n %s --types=Warning", terminal.ShellWord(f.Object.Namespace))
}

func workloadWaitsForPods(s workloadSubject) *finding {
	isLeaving := func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }
	if (!s.workload.InOrder || s.workload.Ready >= s.workload.Present) && !slices.ContainsFunc(s.pods, isLeaving) {
		return nil
	}
	return s.waiting(reason.PodNotCreated.Withf("%s creates its next pod once its present pods are ready, or gone",
		s.name()))
}

func workloadBacksOff(s workloadSubject) *finding {
	if !s.workload.Retrying {
		return nil
	}
	return s.waiting(reason.PodNotCreated.Withf("a pod of %s has failed, and the next is created after a delay", s.name()))
}

func workloadControllerSilent(s workloadSubject) *finding {
	return s.because(reason.PodNotCreated.Withf("the controller of %s has not created a pod, and gives no reason",
		s.name())).
		orCheckRunning(controllerManager)
}

func workloadLacksPod(s workloadSubject) *finding {
	return s.because(reason.PodNotCreated.Withf(
		"%s lacks a pod. The cause is not known, because its events could not be read",
		s.name())).fix("%s", askAdministrator(s.object))
}
