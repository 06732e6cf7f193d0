// Package uninstall implements "moorage uninstall", which removes what Moorage has created in a cluster once Moorage is
// stopped. It touches no data and no cloud.
package uninstall

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/records/history"
	"moorage.dev/moorage/internal/records/holding"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/internal/records/stops"
	"moorage.dev/moorage/internal/scheduler"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/provision"
	"moorage.dev/moorage/reconciler/recycle"
)

// scrubStopTimeout is how long a scrub pod is given to stop.
const scrubStopTimeout = 2 * time.Minute

type job struct {
	api      *cache.API
	settings *config.Run
	dryRun   bool
	list     checklist.Checklist
}

// uninstallMoorage removes Moorage's objects, or only lists them if dryRun is set. api must hold the ConfigMaps of own,
// which is Moorage's namespace.
func uninstallMoorage(ctx context.Context, api *cache.API, own string, dryRun bool) (*checklist.Checklist, error) {
	if err := api.CatchUp(ctx); err != nil {
		return nil, err
	}
	settings, err := published.Settings(own, api.ConfigMaps.Get(own, published.ConfigMapName))
	if err != nil {
		return nil, err
	}
	j := &job{api: api, settings: settings, dryRun: dryRun}
	if err := j.requireDown(ctx); err != nil {
		return nil, err
	}

	j.stopScrubs(ctx)
	j.removeIntents(ctx)
	j.removeUndeleteFinalizers(ctx)
	j.reportUnfinishedMoves()
	j.removeFailoverTaints(ctx)
	j.reportSecondSchedulerPods()
	j.deleteObject(ctx, "MutatingWebhookConfiguration",
		&admissionv1.MutatingWebhookConfiguration{ObjectMeta: objectMeta("", config.WebhookConfiguration)})
	j.deleteObject(ctx, "ValidatingWebhookConfiguration",
		&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: objectMeta("", config.WebhookConfiguration)})
	if probe := api.Volumes.Get("", volume.ProbeName); probe != nil && volume.IsProbe(probe) {
		j.deleteObject(ctx, "PersistentVolume", probe.DeepCopy())
	}
	j.deleteObject(ctx, "Secret", &corev1.Secret{ObjectMeta: objectMeta(own, config.CertificateSecret)})
	j.reportHeldVolumes()
	j.reportOtherClaims()
	j.removeRecords(ctx)
	if len(j.list.Items) == 0 {
		j.list.Add("uninstall", checklist.OK, "", "nothing of Moorage's is left")
	}
	if j.settings.Mode == config.Replace {
		j.list.Add("mode", checklist.Warning, "Take both out of --controllers' exceptions, if you have not yet",
			"Moorage ran in replace mode: "+
				"nothing binds or attaches until kube-controller-manager's binder and attach-detach controllers are on")
	}
	if j.list.Failed() {
		return &j.list, ctx.Err()
	}
	return &j.list, nil
}

// removeRecords removes the records that a restarted Moorage needs to stay safe, but only if no earlier step failed. It
// stops at the first failure and removes the pause last, so a run that does not exit with 0 never ends a pause.
func (j *job) removeRecords(ctx context.Context) {
	own := j.settings.Namespace
	removeConfigMap := func(name string) func() {
		return func() { j.deleteObject(ctx, "ConfigMap", &corev1.ConfigMap{ObjectMeta: objectMeta(own, name)}) }
	}
	removeLease := func(name string) func() {
		return func() { j.deleteObject(ctx, "Lease", &coordinationv1.Lease{ObjectMeta: objectMeta(own, name)}) }
	}
	for _, step := range []func(){
		func() { j.checkStillDown(ctx) },
		func() { j.removeAnnotations(ctx) },
		removeLease(scheduler.SecondName), removeLease(config.LeaderLease),
		removeConfigMap(drift.ConfigMapName), removeConfigMap(stops.ConfigMapName), removeConfigMap(published.ConfigMapName),
		removeConfigMap(history.ConfigMapName), removeConfigMap(pause.ConfigMapName),
	} {
		if j.list.Failed() {
			j.list.Add("uninstall", checklist.Warning, "Fix the failures above, and run this again",
				"any pause, the history and Moorage's other records stay until this command exits with 0")
			return
		}
		step()
	}
}

// reportHeldVolumes reports the PVs that a pause keeps from being erased. Without Moorage, the stock controllers erase
// them despite the pause.
func (j *job) reportHeldVolumes() {
	if !pause.Of(j.api.ConfigMaps.Get(j.settings.Namespace, pause.ConfigMapName)).Holds(time.Now()) {
		return
	}
	var names []string
	for _, pv := range j.api.Volumes.List() {
		if volume.Released(pv) && pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain &&
			!volume.IsProbe(pv) {
			names = append(names, pv.Name)
		}
	}
	if len(names) > 0 {
		j.list.Add("pause", checklist.Warning,
			`To keep one: kubectl patch pv NAME -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'`,
			"the pause does not keep stock's controllers from erasing these Released volumes: %s",
			terminal.AbbreviateList(names))
	}
}

// reportOtherClaims reports users' claims in Moorage's namespace. The next step of the uninstall guide is to delete the
// namespace, which would delete these claims too.
func (j *job) reportOtherClaims() {
	var names []string
	for _, claim := range j.api.ClaimsIn(j.settings.Namespace) {
		if !holding.Is(j.settings.Namespace, claim) && claim.Labels[volume.LabelScrub] == "" &&
			claim.DeletionTimestamp == nil {
			names = append(names, claim.Name)
		}
	}
	if len(names) > 0 {
		j.list.Add("namespace", checklist.Warning, "Do not delete the namespace while you need their data",
			"namespace %q also has these claims: %s", j.settings.Namespace, terminal.AbbreviateList(names))
	}
}

func objectMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// reportResult adds a checklist item for one action. what is the object, and how is a past participle such
// as "removed".
func (j *job) reportResult(topic, what, how string, err error) {
	switch {
	case err != nil:
		j.list.Add(topic, checklist.Failure, "Remove the cause, and run this again", "%s was not %s: %v", what, how, err)
	case j.dryRun:
		j.list.Add(topic, checklist.OK, "", "%s would be %s", what, how)
	default:
		j.list.Add(topic, checklist.OK, "", "%s was %s", what, how)
	}
}

func (j *job) deleteObject(ctx context.Context, kind string, obj client.Object) {
	var options []client.DeleteOption
	if version := obj.GetResourceVersion(); version != "" {
		options = append(options, client.Preconditions{ResourceVersion: &version})
	}
	err := j.api.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
	if err == nil && !j.dryRun {
		err = j.api.Client.Delete(ctx, obj, options...)
	}
	if !apierrors.IsNotFound(err) {
		j.reportResult(kind, strings.TrimPrefix(client.ObjectKeyFromObject(obj).String(), "/"), "removed", err)
	}
}

// runSteps runs the steps that decide returns until the decision ends, with the same guards as the reconciler. In a dry
// run it does nothing.
func (j *job) runSteps(ctx context.Context, decide func(engine.Pass) engine.Step) (engine.Step, error) {
	if j.dryRun {
		return engine.Step{Verb: engine.VerbDone}, nil
	}
	return engine.Once(ctx, j.api, engine.Spec[string, engine.Pass]{
		Name:   "uninstall",
		Gather: func(_ string, pass engine.Pass) engine.Pass { return pass },
		Decide: func(pass engine.Pass, _ time.Time) engine.Step { return decide(pass) },
	}, "")
}

func (j *job) stopScrubs(ctx context.Context) {
	deadline := time.Now().Add(scrubStopTimeout)
	for _, name := range recycle.ManagedVolumes(j.api.Cluster, j.settings) {
		how := "called off"
		if pv := j.api.Volumes.Get("", name); pv != nil && volume.ScrubInProgress(pv) {
			how += ". Its scrub had begun, so take its data to be gone in part"
		}
		abandon := func(pass engine.Pass) engine.Step {
			return recycle.Abandon(j.api.Cluster, j.settings, name, pass, time.Now())
		}
		last, err := j.runSteps(ctx, abandon)
		for err == nil && last.Verb == engine.VerbWait && !last.Why.Trouble && time.Now().Before(deadline) {
			time.Sleep(time.Second)
			err = j.api.CatchUp(ctx)
			if err == nil {
				last, err = j.runSteps(ctx, abandon)
			}
		}
		if err == nil && last.Verb == engine.VerbWait {
			j.list.Add("scrub", checklist.Failure, "Then run this again", "%s", last.Why.Message)
			continue
		}
		j.reportResult("scrub", fmt.Sprintf("the recycling of volume %q", name), how, err)
	}
}

// removeIntents removes only the intents that cannot have a disk left. Deleting any other intent could leak
// a disk (P7).
func (j *job) removeIntents(ctx context.Context) {
	for _, stored := range j.api.ConfigMaps.List() {
		if why, is := provision.Unfinished(stored); is && why == "" {
			j.deleteObject(ctx, "intent", stored.DeepCopy())
		} else if is {
			j.list.Add("intent", checklist.Failure, "Run Moorage with the duty provision until it is gone. "+
				"Or find the disk of that name in the cloud, and delete it only if no PV has it. The risk: that cannot be undone. "+
				"Then remove the ConfigMap's finalizer, and delete the ConfigMap",
				"ConfigMap %s/%s is kept: %s", stored.Namespace, stored.Name, why)
		}
	}
}

func (j *job) reportSecondSchedulerPods() {
	var names []string
	for _, pod := range j.api.Pods.List() {
		if pod.Spec.SchedulerName == scheduler.SecondName && !volume.Ended(pod) {
			names = append(names, pod.Namespace+"/"+pod.Name+map[bool]string{true: " (waiting)"}[pod.Spec.NodeName == ""])
		}
	}
	slices.Sort(names)
	if len(names) > 0 {
		j.list.Add("scheduler", checklist.Warning,
			"Delete those that are waiting, so that their controllers recreate them. Those that have a node can stay",
			"these pods point at %s: %s", scheduler.SecondName, strings.Join(names, ", "))
	}
}
