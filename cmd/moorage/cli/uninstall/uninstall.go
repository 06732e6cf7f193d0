// Package uninstall clears what Moorage has made in a cluster, once Moorage is down. It touches no data and no cloud.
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

// scrubPatience is how long a scrub pod is given to stop.
const scrubPatience = 2 * time.Minute

type job struct {
	api      *cache.API
	settings *config.Run
	dryRun   bool
	list     checklist.Checklist
}

// Run clears, or with dryRun lists. The API must hold the ConfigMaps of own, Moorage's namespace.
func Run(ctx context.Context, api *cache.API, own string, dryRun bool) (*checklist.Checklist, error) {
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

	j.scrubs(ctx)
	j.intents(ctx)
	j.deletedClaims(ctx)
	j.moves()
	j.taints(ctx)
	j.routedPods()
	j.remove(ctx, "MutatingWebhookConfiguration",
		&admissionv1.MutatingWebhookConfiguration{ObjectMeta: named("", config.WebhookConfiguration)})
	j.remove(ctx, "ValidatingWebhookConfiguration",
		&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: named("", config.WebhookConfiguration)})
	if probe := api.Volumes.Get("", volume.ProbeName); probe != nil && volume.IsProbe(probe) {
		j.remove(ctx, "PersistentVolume", probe.DeepCopy())
	}
	j.remove(ctx, "Secret", &corev1.Secret{ObjectMeta: named(own, config.CertificateSecret)})
	j.heldVolumes()
	j.otherClaims()
	j.records(ctx)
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

// records removes what a restarted Moorage needs to stay safe, and only once nothing else is left. It stops at the
// first failure, and the pause goes last, so that a run which does not exit with 0 never ends a pause.
func (j *job) records(ctx context.Context) {
	own := j.settings.Namespace
	removeConfigMap := func(name string) func() {
		return func() { j.remove(ctx, "ConfigMap", &corev1.ConfigMap{ObjectMeta: named(own, name)}) }
	}
	removeLease := func(name string) func() {
		return func() { j.remove(ctx, "Lease", &coordinationv1.Lease{ObjectMeta: named(own, name)}) }
	}
	for _, step := range []func(){
		func() { j.checkStillDown(ctx) },
		func() { j.annotations(ctx) },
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

// heldVolumes names the volumes whose erasure a pause holds. Without Moorage, stock's controllers erase them
// regardless.
func (j *job) heldVolumes() {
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
			"the pause does not keep stock's controllers from erasing these Released volumes: %s", terminal.Some(names))
	}
}

// otherClaims names the claims that the guide's next step, deleting the namespace, would delete too.
func (j *job) otherClaims() {
	var names []string
	for _, claim := range j.api.ClaimsIn(j.settings.Namespace) {
		if !holding.Is(j.settings.Namespace, claim) && claim.Labels[volume.LabelScrub] == "" &&
			claim.DeletionTimestamp == nil {
			names = append(names, claim.Name)
		}
	}
	if len(names) > 0 {
		j.list.Add("namespace", checklist.Warning, "Do not delete the namespace while you need their data",
			"namespace %q also has these claims: %s", j.settings.Namespace, terminal.Some(names))
	}
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// report notes a thing that was cleared, or would be. What says how, as in "removed".
func (j *job) report(topic, what, how string, err error) {
	switch {
	case err != nil:
		j.list.Add(topic, checklist.Failure, "Remove the cause, and run this again", "%s was not %s: %v", what, how, err)
	case j.dryRun:
		j.list.Add(topic, checklist.OK, "", "%s would be %s", what, how)
	default:
		j.list.Add(topic, checklist.OK, "", "%s was %s", what, how)
	}
}

func (j *job) remove(ctx context.Context, kind string, obj client.Object) {
	var options []client.DeleteOption
	if version := obj.GetResourceVersion(); version != "" {
		options = append(options, client.Preconditions{ResourceVersion: &version})
	}
	err := j.api.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
	if err == nil && !j.dryRun {
		err = j.api.Client.Delete(ctx, obj, options...)
	}
	if !apierrors.IsNotFound(err) {
		j.report(kind, strings.TrimPrefix(client.ObjectKeyFromObject(obj).String(), "/"), "removed", err)
	}
}

// settle takes a decision to its end, under the reconciler's own guards.
func (j *job) settle(ctx context.Context, decide func(engine.Pass) engine.Step) (engine.Step, error) {
	if j.dryRun {
		return engine.Step{Verb: engine.VerbDone}, nil
	}
	return engine.Once(ctx, j.api, engine.Spec[string, engine.Pass]{
		Name:   "uninstall",
		Gather: func(_ string, pass engine.Pass) engine.Pass { return pass },
		Decide: func(pass engine.Pass, _ time.Time) engine.Step { return decide(pass) },
	}, "")
}

func (j *job) scrubs(ctx context.Context) {
	deadline := time.Now().Add(scrubPatience)
	for _, name := range recycle.Involved(j.api.Cluster, j.settings) {
		how := "called off"
		if pv := j.api.Volumes.Get("", name); pv != nil && volume.ScrubInProgress(pv) {
			how += ". Its scrub had begun, so take its data to be gone in part"
		}
		abandon := func(pass engine.Pass) engine.Step {
			return recycle.Abandon(j.api.Cluster, j.settings, name, pass, time.Now())
		}
		last, err := j.settle(ctx, abandon)
		for err == nil && last.Verb == engine.VerbWait && !last.Why.Trouble && time.Now().Before(deadline) {
			time.Sleep(time.Second)
			err = j.api.CatchUp(ctx)
			if err == nil {
				last, err = j.settle(ctx, abandon)
			}
		}
		if err == nil && last.Verb == engine.VerbWait {
			j.list.Add("scrub", checklist.Failure, "Then run this again", "%s", last.Why.Message)
			continue
		}
		j.report("scrub", fmt.Sprintf("the recycling of volume %q", name), how, err)
	}
}

// intents removes only those that answer for no disk. Deleting another would leak one (P7).
func (j *job) intents(ctx context.Context) {
	for _, stored := range j.api.ConfigMaps.List() {
		if why, is := provision.Unfinished(stored); is && why == "" {
			j.remove(ctx, "intent", stored.DeepCopy())
		} else if is {
			j.list.Add("intent", checklist.Failure, "Run Moorage with the duty provision until it is gone. "+
				"Or find the disk of that name in the cloud, and delete it only if no PV has it. The risk: that cannot be undone. "+
				"Then remove the ConfigMap's finalizer, and delete the ConfigMap",
				"ConfigMap %s/%s is kept: %s", stored.Namespace, stored.Name, why)
		}
	}
}

func (j *job) routedPods() {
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
