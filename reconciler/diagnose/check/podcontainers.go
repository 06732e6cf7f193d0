package check

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

// containerChecks read the containers' statuses. A container has one only after the pod's volumes were mounted.
var containerChecks = []check[podSubject]{
	{name: "crashes on its volume", find: containerCrashesOnVolume},
	{name: "crashes on a full disk", needs: needsStorage, find: containerCrashesOnFullDisk},
	{name: "container cannot be set up", find: containerSetupFails},
	{name: "crashes", find: containerCrashes},
	{name: "container waits", find: containerWaits},
	{name: "containers are starting", find: containersStarting},
}

const crashLoop = "CrashLoopBackOff"

func containersOf(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// failedAgain is a crash loop at the moment before the kubelet reports the back-off.
func failedAgain(c corev1.ContainerStatus) bool {
	return c.State.Terminated != nil && c.State.Terminated.ExitCode != 0 && c.LastTerminationState.Terminated != nil
}

func isCrashing(c corev1.ContainerStatus) bool {
	return failedAgain(c) || c.State.Waiting != nil && c.State.Waiting.Reason == crashLoop
}

// isBlocked reports whether a container waits for something other than a normal start.
func isBlocked(c corev1.ContainerStatus) bool {
	return c.State.Waiting != nil &&
		!slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, c.State.Waiting.Reason)
}

func lastExit(c corev1.ContainerStatus) corev1.ContainerStateTerminated {
	return ptr.Deref(cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated), corev1.ContainerStateTerminated{})
}

func (s podSubject) findContainer(matches func(corev1.ContainerStatus) bool) (corev1.ContainerStatus, bool) {
	all := containersOf(s.pod)
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i], true
	}
	return corev1.ContainerStatus{}, false
}

func containerCrashesOnVolume(s podSubject) *finding {
	for _, c := range containersOf(s.pod) {
		if !isCrashing(c) {
			continue
		}
		why := reason.PodNotStarted.Withf("pod %q is in %s", s.pod.Name, crashLoop)
		if f := s.explainExit(s.stuck(why), c); f != nil {
			return f
		}
	}
	return nil
}

// podFailed is idle, because a Job's failed pods stay for ever, and their Job has the present state.
func podFailed(s podSubject) *finding {
	if s.pod.Status.Phase != corev1.PodFailed {
		return nil
	}
	for _, c := range containersOf(s.pod) {
		f := s.idle("pod %q has failed, and is not restarted. Its container %q exited", s.pod.Name, c.Name)
		if lastExit(c).ExitCode == 0 {
			continue
		}
		explained := s.explainExit(f, c)
		if explained == nil && s.pod.Status.Reason == "" { // An evicted pod, for example, has a reason.
			explained = s.blameFullDisk(f, c)
		}
		if explained != nil {
			f.Action = "After the fix, the pod or its Job must be created again. " + f.Action
			return f
		}
	}
	return s.idle("pod %q has failed, and no longer needs its volumes", s.pod.Name).
		quoting(strings.TrimSpace(s.pod.Status.Reason + " " + s.pod.Status.Message))
}

// explainExit completes a finding from a container's termination message. It returns nil if that message blames no
// volume.
func (s podSubject) explainExit(f *finding, c corev1.ContainerStatus) *finding {
	exit := lastExit(c)
	recognize := symptom.OfExit
	if exit.Reason == "StartError" || exit.Reason == "ContainerCannotRun" { // The runtime wrote the message.
		recognize = symptom.OfMount
	}
	general, found := recognize(exit.Message, symptom.Subject{})
	if !found || len(s.uses) == 0 {
		return nil
	}
	suspects := s.suspectsOfExit(c.Name, exit.Message)
	if len(suspects) == 0 {
		return nil
	}
	if all := suspects; isOutOfSpace(general.Name) {
		suspects = s.narrowByUsage(all)
		if len(suspects) == 0 {
			return s.clearClaims(f, c.Name, all).quoting(exit.Message)
		}
	}
	about := symptom.Subject{Pod: s.pod, Node: s.pod.Spec.NodeName}
	if len(suspects) == 1 {
		about = s.symptomSubject(suspects[0])
	}
	about.Container = c.Name
	known, found := recognize(exit.Message, about)
	if !found {
		return nil
	}
	s.recognized(f, known, about).quoting(exit.Message)
	if len(suspects) > 1 {
		var names []string
		for _, use := range suspects {
			names = append(names, cmp.Or(use.ClaimName, use.Source.Name))
		}
		f.Cause += ". The message does not say which of these volumes it is about: " + terminal.AbbreviateList(names)
	}
	return f
}

// suspectsOfExit returns the pod's volumes that a termination message can be about. The whole pod shows what the
// container mounts, and where.
func (s podSubject) suspectsOfExit(container, message string) []cache.Use {
	var (
		mounted []cache.Use
		named   corev1.VolumeMount
	)
	for _, mount := range s.mountsOf(container) {
		mounted = append(mounted, s.usesNamed(mount.Name)...)
		if namesPath(message, mount.MountPath) && len(mount.MountPath) > len(named.MountPath) {
			named = mount
		}
	}
	switch {
	case named.Name != "":
		return s.usesNamed(named.Name) // None, if the path is on an emptyDir.
	case len(mounted) > 0:
		return slices.CompactFunc(mounted, func(a, b cache.Use) bool { return a.Source.Name == b.Source.Name })
	case slices.ContainsFunc(s.mountsOf(""), s.isOfAVolume) && !s.hasDevices(container):
		return nil // Only other containers have the volumes.
	default:
		return s.uses
	}
}

func (s podSubject) isOfAVolume(mount corev1.VolumeMount) bool {
	return len(s.usesNamed(mount.Name)) > 0
}

func (s podSubject) hasDevices(container string) bool {
	return slices.ContainsFunc(slices.Concat(s.whole().Spec.InitContainers, s.whole().Spec.Containers),
		func(c corev1.Container) bool { return c.Name == container && len(c.VolumeDevices) > 0 })
}

func (s podSubject) usesNamed(name string) []cache.Use {
	return slices.DeleteFunc(slices.Clone(s.uses), func(use cache.Use) bool { return use.Source.Name != name })
}

// namesPath reports whether a message has a path in a directory, or the directory itself.
func namesPath(message, directory string) bool {
	isSeparator := func(r rune) bool { return strings.ContainsRune(" \t\n\"'`:=,()[]\\", r) }
	return slices.ContainsFunc(strings.FieldsFunc(message, isSeparator), func(word string) bool {
		return strings.HasPrefix(word+"/", strings.TrimSuffix(directory, "/")+"/")
	})
}

// symptomSubject gives the real names for the advice on one of the pod's volumes.
func (s podSubject) symptomSubject(use cache.Use) symptom.Subject {
	about := symptom.Subject{Pod: s.pod, Claim: use.Claim, Volume: use.Volume, Node: s.pod.Spec.NodeName}
	if use.Claim != nil {
		about.Class = s.Classes.Get("", volume.ClassOf(use.Claim))
	}
	return about
}

func containerSetupFails(s podSubject) *finding {
	c, found := s.findContainer(func(c corev1.ContainerStatus) bool { return isBlocked(c) && !isCrashing(c) })
	if !found {
		return nil
	}
	about := s.subjectOfMountError(c.State.Waiting.Message)
	about.Container = c.Name
	known, found := symptom.OfMount(c.State.Waiting.Message, about)
	if !found {
		return nil
	}
	why := reason.PodNotStarted.Withf("the kubelet cannot create container %q of pod %q", c.Name, s.pod.Name)
	return s.recognized(s.stuck(why), known, about).quoting(c.State.Waiting.Reason + ": " + c.State.Waiting.Message)
}

func containerCrashes(s podSubject) *finding {
	c, found := s.findContainer(isCrashing)
	if !found {
		return nil
	}
	exit := lastExit(c)
	f := s.stuck(reason.PodNotStarted.Withf("the volumes of pod %q are mounted, but its container %q is in %s",
		s.pod.Name, c.Name, crashLoop)).quoting(exit.Message)
	if exit.Reason == "OOMKilled" {
		f.Cause += ", because it runs out of memory (OOMKilled)"
		return f.fix("Raise the memory limit of container %q", c.Name)
	}
	return f.fix("The cause is not known. The container's last message, if any, is not about a claim that it mounts. "+
		"Read the log of its last run: %s -c %s --previous%s",
		command("kubectl logs", s.object), terminal.ShellWord(c.Name), logTail)
}

func containerWaits(s podSubject) *finding {
	c, found := s.findContainer(isBlocked)
	if !found {
		return nil
	}
	waits := c.State.Waiting
	f := s.stuck(reason.PodNotStarted.Withf("the volumes of pod %q are mounted, but its container %q is in %s",
		s.pod.Name, c.Name, waits.Reason)).quoting(waits.Message)
	if strings.Contains(waits.Reason, "Image") {
		return f.fix("This is not a storage problem. Correct the image of container %q, or the pod's imagePullSecrets. "+
			"The registry's answer is in the pod's events: %s", c.Name, eventsCommand(s.object))
	}
	return f.fix("%s", kubelet(s.pod.Spec.NodeName).explainUnknownError())
}

func containersStarting(s podSubject) *finding {
	if !volume.HasRunningContainer(s.pod) {
		return nil
	}
	return s.waiting(reason.PodNotStarted.Withf("the volumes of pod %q are mounted, and its containers are starting",
		s.pod.Name))
}
