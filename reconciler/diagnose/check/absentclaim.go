package check

import (
	"time"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// absentClaimSubject is the name of a claim that does not exist.
type absentClaimSubject struct {
	subject
	// use is nil unless the question comes from a pod.
	use *cache.Use
}

var absentClaimChecks = newList("absent pvc", []check[absentClaimSubject]{
	{name: "in an unfinished move", needs: needsStorage, find: absentClaimInMove},
	{name: "ephemeral name taken", when: absentClaimSubject.isEphemeral, find: ephemeralNameTaken},
	{
		name: "ephemeral claim refused",
		when: absentClaimSubject.isEphemeral, needs: needsEvents, find: ephemeralClaimRefused,
	},
	{name: "ephemeral claim not created", when: absentClaimSubject.isEphemeral, find: ephemeralClaimNotCreated},
	{name: "deleted and kept", needs: needs{facts.NeedDeletedClaims}, find: absentClaimKept},
	{name: "deleted and retained", needs: needsStorage, find: absentClaimRetained},
	{name: "missing", find: absentClaimMissing},
})

// MissingClaim checks a claim that a pod names, and does not have.
func (c *Checker) MissingClaim(use cache.Use) diagnosis.Finding {
	object := diagnosis.Object{Kind: diagnosis.Claim, Namespace: use.Pod.Namespace, Name: use.ClaimName}
	return absentClaimChecks.run(absentClaimSubject{subject{c, object, lastLifecycleChange(use.Pod)}, &use})
}

// AbsentClaim checks the name of a claim that does not exist. It is fine if nothing is known of that name.
func (c *Checker) AbsentClaim(object diagnosis.Object) diagnosis.Finding {
	return absentClaimChecks.run(absentClaimSubject{subject: subject{Checker: c, object: object}})
}

func (s absentClaimSubject) isEphemeral() bool { return s.use != nil && s.use.Source.Ephemeral != nil }

func absentClaimInMove(s absentClaimSubject) *finding { return s.findMoveOfClaim() }

func ephemeralNameTaken(s absentClaimSubject) *finding {
	if s.Claims.Get(s.object.Namespace, s.object.Name) == nil {
		return nil
	}
	return s.stuck(reason.VolumeTaken.Withf("pod %q needs the name %q for the claim of its ephemeral volume, "+
		"but a claim that is not the pod's has that name", s.use.Pod.Name, s.object.Name)).
		fix("Rename the pod or its volume %q. Or delete claim %q, if its data is not needed",
			s.use.Source.Name, s.object.Name)
}

func ephemeralClaimRefused(s absentClaimSubject) *finding {
	refusal := s.LastWarning(s.use.Pod, time.Time{}, "FailedBinding")
	if refusal == nil {
		return nil
	}
	return s.stuck(reason.ClaimNotThere.Withf("the claim of ephemeral volume %q of pod %q cannot be created",
		s.use.Source.Name, s.use.Pod.Name)).refusedByAPIServer(refusal.Message)
}

func ephemeralClaimNotCreated(s absentClaimSubject) *finding {
	return s.because(reason.ClaimNotThere.Withf(
		"kube-controller-manager has not created the claim of ephemeral volume %q "+
			"of pod %q", s.use.Source.Name, s.use.Pod.Name)).orCheckRunning(controllerManager)
}

func absentClaimKept(s absentClaimSubject) *finding {
	kept := s.Kept(s.object.Namespace, s.object.Name)
	if len(kept) == 0 {
		return nil
	}
	newest := kept[len(kept)-1]
	if s.use == nil {
		return s.dataKept(newest)
	}
	return s.stuck(reason.ClaimNotThere.Withf("pod %q has no claim: %s", s.use.Pod.Name, describeKept(newest))).
		fix("Restore the claim with its data").run(newest.Command())
}

func absentClaimRetained(s absentClaimSubject) *finding {
	pv := findFirst(s.VolumesNaming(s.object.Namespace, s.object.Name), isRetainedForItsClaim)
	if pv == nil || s.use == nil {
		return nil
	}
	return s.stuck(reason.ClaimNotThere.Withf("pod %q names claim %q, which was deleted. Volume %q keeps its data, "+
		"because its policy is Retain", s.use.Pod.Name, s.object.Name, pv.Name)).
		fix("Restore the claim with its data").run(command("moorage undelete", s.object) + " --volume " + pv.Name)
}

func absentClaimMissing(s absentClaimSubject) *finding {
	if s.use == nil {
		return nil
	}
	f := s.stuck(reason.ClaimNotThere.Withf("pod %q names claim %q, which does not exist", s.use.Pod.Name, s.object.Name)).
		fix("Create claim %q in namespace %q, or correct claimName in the pod's template", s.object.Name, s.object.Namespace)
	if names := s.someClaimNames(s.object.Namespace); names != "" {
		f.Action += ". The namespace has these claims: " + names
	}
	if !s.Has(facts.NeedDeletedClaims, s.object.Namespace) && !s.MoorageIsAbsent() {
		f.Action += ". If the claim was deleted by mistake, do not create an empty one. " +
			"Ask a cluster administrator to run: moorage undelete -n " + terminal.ShellWord(s.object.Namespace)
	}
	return f
}
