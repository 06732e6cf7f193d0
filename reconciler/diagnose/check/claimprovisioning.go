package check

import (
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"moorage.dev/moorage/internal/cloud/providers"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
	"moorage.dev/moorage/reconciler/diagnose/symptom"
	"moorage.dev/moorage/reconciler/provision"
)

// provisioningChecks are for a claim that the binder has handed to a provisioner.
var provisioningChecks = []check[claimSubject]{
	{name: "selected node is gone", when: claimSubject.awaitsProvisioner, needs: needsStorage, find: claimSelectsGoneNode},
	{
		name: "snapshot not ready",
		when: claimSubject.awaitsRestore, needs: needs{facts.NeedSnapshots}, find: claimAwaitsSnapshot,
	},
	{name: "original not ready", when: claimSubject.awaitsProvisioner, find: claimAwaitsOriginal},
	{name: "populator", when: claimSubject.awaitsProvisioner, find: claimAwaitsPopulator},
	{name: "nobody provisions", when: claimSubject.awaitsProvisioner, needs: needsStorage, find: claimHasNoProvisioner},
	{
		name: "Moorage cannot provision",
		when: claimSubject.awaitsProvisioner, needs: needsStorage, find: claimRefusedByMoorage,
	},
	{name: "provisioning fails", when: claimSubject.awaitsProvisioner, needs: needsEvents, find: claimProvisioningFails},
	{
		name: "provisioner gave the node back", when: claimSubject.awaitsScheduler, needs: needsEvents, find: claimHandedBack,
	},
	{name: "provisioner at work", when: claimSubject.awaitsProvisioner, needs: needsEvents, find: claimBeingProvisioned},
	{name: "provisioner silent", when: claimSubject.awaitsProvisioner, find: claimAwaitsProvisioner},
}

func (s claimSubject) awaitsProvisioner() bool {
	if s.Limited {
		return s.claim.Status.Phase == corev1.ClaimPending &&
			s.claim.Annotations[storagehelpers.AnnStorageProvisioner] != "" && !s.awaitsNodeByEvents()
	}
	return s.binderSays() == reason.ExternalProvisioning
}

// awaitsScheduler is for a claim that its provisioner has already seen.
func (s claimSubject) awaitsScheduler() bool {
	return s.claim.Spec.VolumeName == "" && s.claim.Annotations[storagehelpers.AnnStorageProvisioner] != "" &&
		volume.SelectedNode(s.claim) == "" && findFirst(s.pods(), isUnfinished) != nil && !s.awaitsProvisioner()
}

func (s claimSubject) asked() subject { return s.from(s.askedAt()) }

func claimSelectsGoneNode(s claimSubject) *finding {
	node := volume.SelectedNode(s.claim)
	if node == "" || s.Nodes.Get("", node) != nil {
		return nil
	}
	return s.asked().because(reason.SelectedNodeGone.Withf(
		"the scheduler selected node %q for the disk of claim %q, and that node no longer exists", node, s.claim.Name)).
		fix("Remove the selection, so that the scheduler picks another node").
		run(command("kubectl annotate", s.object) + " " + storagehelpers.AnnSelectedNode + "-")
}

func claimHasNoProvisioner(s claimSubject) *finding {
	if f := s.vacancy(config.Provision, s.driver()); f != nil && f.State == diagnosis.Stuck {
		return f
	}
	return nil
}

// askProvisioner returns what Moorage's own provisioner waits for, or a zero Reason if it has nothing to say.
func (s claimSubject) askProvisioner() reason.Reason {
	if s.class == nil || !s.Does(config.Provision, s.driver()) {
		return reason.Reason{}
	}
	why := provision.ExplainClaim(s.Cluster, s.Settings, providers.Of(s.driver()), s.claim, s.Now)
	if why.Code == reason.ProvisioningNotAsked || why.Code == reason.Confirming {
		return reason.Reason{}
	}
	return why
}

func claimRefusedByMoorage(s claimSubject) *finding {
	why := s.askProvisioner()
	if !why.Trouble {
		return nil
	}
	f := s.asked().because(why)
	if known, found := symptom.OfStorage(why.Message, s.symptomSubject()); found {
		f.orFix(known.Fix)
	}
	return f.orFix(s.moorage().explainUnknownError())
}

func claimProvisioningFails(s claimSubject) *finding {
	failure := s.presentFailure()
	if failure == nil {
		return nil
	}
	return s.from(earliest(s.askedAt(), facts.FirstRaisedAt(failure))).
		stuck(reason.ProvisioningFailed.Withf("the volume of claim %q could not be created", s.claim.Name)).
		storageError(failure.Message, s.symptomSubject(), s.provisionerOf(s.driver()))
}

// claimHandedBack is for a provisioner that answers a lack of capacity by removing the selected node. The claim's
// newest event then only says that it waits for its pod.
func claimHandedBack(s claimSubject) *finding {
	if s.Now.Sub(s.askedAt()) <= s.Patience {
		return nil
	}
	return claimProvisioningFails(s)
}

var (
	classWasMissing = regexp.MustCompile(
		`storageclass.storage.k8s.io "[^"]*" not found|StorageClass "[^"]*" .*does not exist`)
	sourceWasAbsent = regexp.MustCompile(`(?i)(snapshot|PVC|claim).*(not (yet )?(ready|bound|found)|does not exist)`)
	// The EBS driver may time out on a slow disk before its sidecar does, and then gives the code Aborted.
	timedOut = regexp.MustCompile(
		`code = DeadlineExceeded|is already in progress|volume to create: (timed out waiting|context deadline exceeded)`)
)

// presentFailure returns the failure that says the most about why provisioning fails now, or nil. Events are needed
// because, between two attempts, a failure that repeats looks like a fresh start.
func (s claimSubject) presentFailure() *corev1.Event {
	var vague *corev1.Event
	for _, failure := range s.Warnings(s.claim, time.Time{}, reason.ProvisioningFailed.Name) {
		switch {
		case s.wasFixed(failure):
			return vague
		case !timedOut.MatchString(failure.Message) && !symptom.IsVague(failure.Message):
			return failure
		case s.Now.Sub(s.askedAt()) <= s.Patience:
			return nil
		case vague == nil:
			vague = failure
		}
	}
	return vague
}

// wasFixed reports whether the cluster shows that a failure's cause is gone.
func (s claimSubject) wasFixed(failure *corev1.Event) bool {
	at, started, startedBefore := facts.RaisedAt(failure), false, false
	for _, event := range s.EventsOn(s.claim) {
		if event.Reason == reason.Provisioning.Name {
			started, startedBefore = true, startedBefore || !event.FirstTimestamp.After(at)
		}
	}
	return classWasMissing.MatchString(failure.Message) ||
		s.class != nil && at.Before(s.class.CreationTimestamp.Time) ||
		s.sourceIsReady() && sourceWasAbsent.MatchString(failure.Message) ||
		started && !startedBefore
}

func claimBeingProvisioned(s claimSubject) *finding {
	if s.LastEvent(s.claim, reason.Provisioning.Name) == nil {
		return nil
	}
	patience := s.Patience
	if s.claim.Spec.DataSource != nil || s.claim.Spec.DataSourceRef != nil {
		patience *= slowFactor
	}
	why := s.askProvisioner()
	if why.Name == "" {
		why = reason.ExternalProvisioning.Withf("provisioner %q has begun to create the volume of claim %q, "+
			"and has not finished", s.driver(), s.claim.Name)
	}
	return s.asked().stuckAfter(patience, why).orCheckRunning(s.provisionerOf(s.driver()))
}

func claimAwaitsProvisioner(s claimSubject) *finding {
	if why := s.askProvisioner(); why.Name != "" {
		return s.asked().because(why).orCheckRunning(s.moorage())
	}
	f := s.asked().because(reason.ExternalProvisioning.Withf("claim %q waits for provisioner %q to create its volume",
		s.claim.Name, s.driver()))
	if f.State == diagnosis.Stuck && !s.Limited && !s.IsCSI(s.driver()) {
		f.Cause += ". No CSI driver of that name is installed in this cluster"
		return f.fix("Install driver %q, or correct the provisioner of StorageClass %q. If the provisioner is not a CSI "+
			"driver, check that its pod runs. To list the installed drivers, run: kubectl get csidrivers",
			s.driver(), volume.ClassOf(s.claim))
	}
	return f.orCheckRunning(s.provisionerOf(s.driver()))
}
