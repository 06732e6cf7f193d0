package check

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
)

// recognized completes a finding with a well-known error, and with what the cluster shows beyond the error's text.
func (s podSubject) recognized(f *finding, known symptom.Symptom, about symptom.Subject) *finding {
	f.recognized(known)
	switch known.Name {
	case symptom.SubPathFailed:
		s.addSubPaths(f, about)
	case symptom.ReadOnly:
		s.addReadOnlyMount(f, about)
	case symptom.SELinuxConflict, symptom.DataLocked, symptom.VolumeInUse:
		s.addOtherUsers(f, known.Name, about.Claim)
	case symptom.DiskFull, symptom.InodesExhausted:
		if about.Claim != nil {
			s.addFigures(f, about.Claim)
			s.offerGrowth(f, about.Claim)
		}
	}
	return f
}

// mountsOf returns a container's mounts, or with "" those of all containers. It returns none if they are not known.
func (s podSubject) mountsOf(container string) (mounts []corev1.VolumeMount) {
	whole := s.whole()
	if whole == nil {
		return nil
	}
	for _, c := range slices.Concat(whole.Spec.InitContainers, whole.Spec.Containers) {
		if container == "" || c.Name == container {
			mounts = append(mounts, c.VolumeMounts...)
		}
	}
	return mounts
}

func (s podSubject) addSubPaths(f *finding, about symptom.Subject) {
	var paths []string
	for _, mount := range s.mountsOf(about.Container) {
		if mount.SubPath != "" {
			paths = append(paths, fmt.Sprintf("%q in volume %q", mount.SubPath, mount.Name))
		}
	}
	if len(paths) > 0 {
		f.Cause += ". The subPath is " + terminal.AbbreviateList(paths)
	}
}

func (s podSubject) addReadOnlyMount(f *finding, about symptom.Subject) {
	for _, mount := range s.mountsOf(about.Container) {
		uses := s.usesNamed(mount.Name)
		if mount.ReadOnly && about.Claim != nil && len(uses) > 0 && uses[0].Claim == about.Claim {
			f.Cause += ". Its volumeMount has readOnly: true"
			f.fix("Remove readOnly from the volumeMount %q in the template of pod %q", mount.Name, s.pod.Name)
		}
	}
}

// addOtherUsers names the other pods on the node that use the claim.
func (s podSubject) addOtherUsers(f *finding, name symptom.Name, claim *corev1.PersistentVolumeClaim) {
	if claim == nil {
		return
	}
	all := slices.Concat(s.PodsNaming(claim.Namespace, claim.Name), s.Details.PodsOn(claim.Namespace, s.pod.Spec.NodeName))
	others := slices.DeleteFunc(uniquePods(all), func(other *corev1.Pod) bool {
		return other.UID == s.pod.UID || other.Spec.NodeName == "" || volume.Ended(other) ||
			!slices.Contains(volume.ClaimNames(other), claim.Name)
	})
	if len(others) == 0 {
		return
	}
	other := SortedByName(others)[0]
	f.Cause += fmt.Sprintf(". Pod %q on node %q uses claim %q too", other.Name, other.Spec.NodeName, claim.Name)
	if name != symptom.DataLocked {
		return
	}
	f.fix("Stop pod %q, or give pod %q a claim of its own. Do not delete the lock file", other.Name, s.pod.Name)
	if deployment, rollsOut := s.findRollout(s.pod, other); rollsOut {
		offerRecreate(f, deployment)
	}
}

// findRollout returns the Deployment that stops an old pod only once a new pod is ready.
func (c *Checker) findRollout(pod, old *corev1.Pod) (diagnosis.Object, bool) {
	workload, _ := c.WorkloadsIn(pod.Namespace).Owner(pod)
	if workload.Surges && workload.Wanted == 1 && workload.Owns(old) && Runs(old) {
		return workload.Object, true
	}
	return diagnosis.Object{}, false
}
