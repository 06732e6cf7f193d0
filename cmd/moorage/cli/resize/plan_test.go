package resize

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/pause"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
)

const gi = 1 << 30

var now = time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)

func storage(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

type change = func(*subject)

// disk returns a bound EBS claim of 10Gi that the StatefulSet db has created.
func disk(name string, changes ...change) subject {
	s := subject{
		claim: &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, UID: types.UID(name), Labels: map[string]string{"app": "db"},
		}},
		pv: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv-" + name}},
		class: &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: "gp3"}, Provisioner: string(cloud.EBS), AllowVolumeExpansion: new(true),
		},
	}
	s.claim.Spec.VolumeName, s.claim.Spec.StorageClassName, s.claim.Status.Phase = s.pv.Name, new("gp3"), corev1.ClaimBound
	s.pv.Spec.ClaimRef = volume.ClaimRef("shop", name, s.claim.UID)
	s.pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: string(cloud.EBS), VolumeHandle: "vol-1"}
	for _, apply := range append([]change{has("10Gi"), createdBy(growth.ControllerManager), changed()}, changes...) {
		apply(&s)
	}
	return s
}

func has(size string) change {
	return func(s *subject) {
		s.claim.Spec.Resources.Requests, s.claim.Status.Capacity = storage(size), storage(size)
		s.pv.Spec.Capacity = storage(size)
	}
}

func asks(size string) change {
	return func(s *subject) { s.claim.Spec.Resources.Requests = storage(size) }
}

func diskHas(size string) change { return func(s *subject) { s.pv.Spec.Capacity = storage(size) } }

func managedBy(manager, fields string) []metav1.ManagedFieldsEntry {
	return []metav1.ManagedFieldsEntry{{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, Time: &metav1.Time{Time: now},
		FieldsV1: metav1.NewFieldsV1(fields),
	}}
}

func createdBy(manager string) change {
	return func(s *subject) { s.claim.ManagedFields = managedBy(manager, `{"f:spec":{"f:accessModes":{}}}`) }
}

func annotated(key, value string) change {
	return func(s *subject) { metav1.SetMetaDataAnnotation(&s.claim.ObjectMeta, key, value) }
}

func changed(hoursAgo ...time.Duration) change {
	return func(s *subject) {
		record := usage.Record{Disk: usage.Disk{Size: 10 * gi}}
		for _, hours := range hoursAgo {
			record.Disk.Changes = append(record.Disk.Changes, now.Add(-hours*time.Hour))
		}
		record.Write(s.pv)
	}
}

// at gives the claim the status of a resize to its present request.
func at(stage corev1.ClaimResourceStatus, conditions ...corev1.PersistentVolumeClaimConditionType) change {
	return func(s *subject) {
		status := &s.claim.Status
		if stage != "" {
			status.AllocatedResources = s.claim.Spec.Resources.Requests
			status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{"storage": stage}
		}
		for _, name := range conditions {
			status.Conditions = append(status.Conditions,
				corev1.PersistentVolumeClaimCondition{Type: name, Status: corev1.ConditionTrue, Message: "it broke"})
		}
	}
}

var resizerFails = at(corev1.PersistentVolumeClaimControllerResizeInProgress,
	corev1.PersistentVolumeClaimControllerResizeError)

func classless(s *subject) { s.claim.Spec.StorageClassName = nil }

func fixedSize(s *subject) { s.class.AllowVolumeExpansion = nil }

func onNFS(s *subject) { s.pv.Spec.NFS = &corev1.NFSVolumeSource{} }

var byHand = createdBy("kubectl-create")

func deleted(s *subject) { s.claim.DeletionTimestamp = &metav1.Time{Time: now} }

func pending(s *subject) {
	s.claim.Status, s.pv = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}, nil
}

func inMove(s *subject) { metav1.SetMetaDataAnnotation(&s.pv.ObjectMeta, moving.AnnMove, "{}") }

// expect checks that a plan is refused with a text, or else that it has no refusal and says the texts.
func expect(t *testing.T, p *plan, refusal string, texts ...string) {
	t.Helper()
	said := append(p.notes, p.manifests...)
	for _, e := range p.entries {
		said = append(said, e.describe(20*gi))
	}
	refused := errors.Join(p.refusals...)
	if (refused == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(refused), refusal) {
		t.Errorf("the refusal is %v, want %q", refused, refusal)
	}
	for _, text := range texts {
		if !strings.Contains(strings.Join(said, "\n"), text) {
			t.Errorf("the plan says %q, want %q", said, text)
		}
	}
}

func TestPlanForOneClaim(t *testing.T) {
	fluxIgnores := annotated("kustomize.toolkit.fluxcd.io/reconcile", "disabled")
	for name, c := range map[string]struct {
		changes       []change
		size          int64
		refusal, says string
	}{
		"grows":            {says: "grows from 10Gi to 20Gi"},
		"has the size":     {changes: []change{has("20Gi")}, says: "already has 20Gi"},
		"was rounded up":   {changes: []change{has("21Gi"), asks("20Gi")}, says: "already has 21Gi"},
		"a larger volume":  {changes: []change{has("20Gi"), asks("10Gi")}, says: "already has 20Gi"},
		"asks for it":      {changes: []change{asks("20Gi")}, says: "already being resized"},
		"asks for less":    {changes: []change{asks("15Gi")}, says: "grows from 10Gi to 20Gi"},
		"asks for more":    {changes: []change{asks("30Gi")}, refusal: "pass --size 30Gi"},
		"more has failed":  {changes: []change{asks("30Gi"), resizerFails}, says: "failed request for 30Gi"},
		"cannot cancel":    {changes: []change{asks("30Gi"), resizerFails}, size: 10 * gi, refusal: "cannot cancel"},
		"the disk is more": {changes: []change{asks("30Gi"), diskHas("30Gi")}, refusal: "cannot shrink"},
		"a shrink":         {size: 5 * gi, refusal: "cannot shrink"},
		"unbound":          {changes: []change{pending}, refusal: "not bound"},
		"another's volume": {changes: []change{func(s *subject) { s.pv.Spec.ClaimRef.UID = "x" }}, refusal: "not bound"},
		"deleted":          {changes: []change{deleted}, refusal: "being deleted"},
		"in a move":        {changes: []change{inMove}, refusal: "a move or an undelete"},
		"has a move's copy": {
			changes: []change{func(s *subject) { s.claim.Finalizers = []string{moving.Finalizer} }}, refusal: "a move",
		},
		"no class":            {changes: []change{classless}, refusal: "has no StorageClass"},
		"class is gone":       {changes: []change{func(s *subject) { s.class = nil }}, refusal: "does not exist"},
		"class forbids":       {changes: []change{fixedSize}, refusal: "not allow"},
		"a share":             {changes: []change{onNFS}, refusal: "NFS"},
		"over the type":       {size: 100 << 40, refusal: "largest size of 64Ti"},
		"no change left":      {changes: []change{changed(20, 9, 8, 7)}, refusal: "after 2026-05-01T16:00:00Z"},
		"the last is pending": {changes: []change{changed(20, 9, 8), asks("15Gi")}, refusal: "has had 4"},
		"the last change":     {changes: []change{changed(25, 20, 9, 8)}, says: "no further change"},
		"has just changed":    {changes: []change{changed(0)}, says: "may still be working"},
		"changes are unknown": {changes: []change{func(s *subject) { s.pv.Annotations = nil }}, says: "could not check"},
		"Helm":                {changes: []change{createdBy("helm")}, says: "storage to 20Gi"},
		"Flux":                {changes: []change{createdBy("kustomize-controller")}, refusal: "to 20Gi in git"},
		"Flux's Helm":         {changes: []change{createdBy("helm-controller")}, refusal: "the release's values"},
		"Flux ignores it":     {changes: []change{createdBy("kustomize-controller"), fluxIgnores}, says: "In its manifest"},
		"Flux has raised it":  {changes: []change{createdBy("kustomize-controller"), asks("20Gi")}, says: "already being"},
		"a malformed limit":   {changes: []change{annotated(volume.AnnGrowLimit, "lots")}, says: volume.AnnGrowLimit},
	} {
		t.Run(name, func(t *testing.T) {
			r := request{namespace: "shop", claims: []string{"data"}, size: cmp.Or(c.size, 20*gi)}
			expect(t, makePlan(r, scene{subjects: []subject{disk("data", c.changes...)}}, now), c.refusal, c.says)
		})
	}
}

func quotaOf(hard, used string) func(*scene) {
	return func(s *scene) {
		quota := corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "team"}}
		quota.Spec.Hard = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse(hard)}
		quota.Status.Used = corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse(used)}
		s.allowance.Quotas = []corev1.ResourceQuota{quota}
	}
}

func TestPlanForStatefulSet(t *testing.T) {
	const first, second, both = "data-db-5", "data-db-6", "data-db-5 data-db-6"
	beside := func(c subject) func(*scene) { return func(s *scene) { s.subjects = append(s.subjects, c) } }
	instead := func(changes ...change) func(*scene) {
		return func(s *scene) { s.subjects[0] = disk(first, changes...) }
	}
	sizes := func(text string) func(*scene) {
		return func(s *scene) { s.set.Annotations = map[string]string{growth.AnnSize: text} }
	}
	ofAnotherSet := func(s *subject) {
		s.pods = []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{
			OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: "other", Controller: new(true)}},
		}}}
	}
	for name, c := range map[string]struct {
		edit                  func(*scene)
		raises, refusal, says string
	}{
		"keeps other sizes":   {edit: sizes("log=3Gi,data=1Gi"), raises: both, says: "size: data=20Gi,log=3Gi"},
		"malformed sizes":     {edit: sizes("log=3"), refusal: growth.AnnSize},
		"scaled down":         {edit: beside(disk("data-db-0")), raises: both + " data-db-0", says: "scaled down"},
		"scaled down, going":  {edit: beside(disk("data-db-7", deleted)), raises: both, says: "being deleted"},
		"undeleted, unwanted": {edit: beside(disk("data-db-7", createdBy("moorage"))), raises: both + " data-db-7"},
		"a copy":              {edit: beside(disk("data-db-7", byHand)), raises: both, says: "pvc/data-db-7"},
		"other labels":        {edit: beside(disk("data-db-7", func(s *subject) { s.claim.Labels = nil })), raises: both},
		"another set's":       {edit: beside(disk("data-db-7", ofAnotherSet)), raises: both},
		"created by hand":     {edit: instead(byHand), raises: both},
		"one is larger":       {edit: instead(has("30Gi")), raises: second, says: "keeps that size"},
		"all are larger":      {edit: func(s *scene) { s.subjects = []subject{disk(first, has("30Gi"))} }, refusal: "shrink"},
		"one is unbound":      {edit: instead(pending), refusal: "not bound"},
		"unbound, but large":  {edit: instead(asks("20Gi"), pending), raises: second, says: "no volume yet"},
		"no claims":           {edit: func(s *scene) { s.subjects = nil }},
		"the quota suffices":  {edit: quotaOf("40Gi", "20Gi"), raises: both},
		"the sum is too much": {edit: quotaOf("39Gi", "20Gi"), refusal: `claim "data-db-6" grow only to 19Gi`},
		"lowering frees no quota": {refusal: `claim "data-db-6" grow only to 10Gi`, edit: func(s *scene) {
			instead(asks("90Gi"), resizerFails)(s)
			quotaOf("100Gi", "100Gi")(s)
		}},
		"a LimitRange": {refusal: "LimitRange", edit: func(s *scene) {
			s.allowance.Ranges = []corev1.LimitRange{{Spec: corev1.LimitRangeSpec{
				Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypePersistentVolumeClaim, Max: storage("15Gi")}},
			}}}
		}},
		"paused":      {edit: func(s *scene) { s.pause = pause.Pause{Since: now} }, refusal: "paused"},
		"it is going": {edit: func(s *scene) { s.set.DeletionTimestamp = &metav1.Time{} }, refusal: "being deleted"},
		"Flux applies it": {raises: both, says: "Flux with force would delete", edit: func(s *scene) {
			s.set.ManagedFields = managedBy("kustomize-controller", `{"f:spec":{"f:volumeClaimTemplates":{}}}`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := scene{subjects: []subject{disk(first), disk(second)}, set: &appsv1.StatefulSet{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"},
				Spec: appsv1.StatefulSetSpec{
					Replicas: new(int32(2)), Ordinals: &appsv1.StatefulSetOrdinals{Start: 5},
					Selector:             &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}},
					VolumeClaimTemplates: []corev1.PersistentVolumeClaim{*disk("data").claim, *disk("log").claim},
				},
			}}
			c.edit(&s)
			p := makePlan(request{namespace: "shop", set: "db", template: "data", size: 20 * gi}, s, now)
			expect(t, p, c.refusal, c.says)
			var raised []string
			for _, e := range p.entries {
				raised = append(raised, e.claim.Name)
			}
			if got := strings.Join(raised, " "); c.refusal == "" && got != c.raises {
				t.Errorf("the plan raises %q, want %q", got, c.raises)
			}
		})
	}
}

func TestRaiseChecksAgain(t *testing.T) {
	for name, c := range map[string]struct {
		subject
		want engine.Verb
	}{
		"unchanged": {disk("data"), engine.VerbPatch},
		"raised":    {disk("data", asks("20Gi")), engine.VerbDone},
		"gone":      {subject{}, engine.VerbWait},
		"replaced":  {disk("other"), engine.VerbWait},
		"in a move": {disk("data", inMove), engine.VerbWait},
		"grows on":  {disk("data", asks("30Gi")), engine.VerbWait},
	} {
		step := decideRaise(raiseSnapshot{c.subject, "data", "data", 20 * gi}, now)
		if step.Verb != c.want || (step.Harm != "") != (c.want == engine.VerbPatch) {
			t.Errorf("%s: the step is %s with harm %q, want %s", name, step, step.Harm, c.want)
		}
	}
}

func TestReadProgress(t *testing.T) {
	const (
		nodePending = corev1.PersistentVolumeClaimNodeResizePending
		nodeError   = corev1.PersistentVolumeClaimNodeResizeError
	)
	infeasible := at(corev1.PersistentVolumeClaimControllerResizeInfeasible)
	podOn := func(node string, phase corev1.PodPhase) change {
		return func(s *subject) {
			s.pods = []*corev1.Pod{{Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{Phase: phase}}}
		}
	}
	mounted, diskGrown := podOn("n1", corev1.PodRunning), diskHas("20Gi")
	for name, c := range map[string]struct {
		changes  []change
		warnedAt time.Time
		warning  string
		outcome  outcome
		ends     string
	}{
		"nothing yet":                       {ends: "to start"},
		"the disk alone":                    {changes: []change{diskGrown}, ends: "to start"},
		"an error":                          {changes: []change{resizerFails}, ends: "it broke"},
		"only an event":                     {warnedAt: now, ends: "timed out"},
		"a lost race":                       {warnedAt: now, warning: "the object has been modified", ends: "to start"},
		"an old event":                      {warnedAt: now.Add(-time.Minute), ends: "to start"},
		"infeasible":                        {changes: []change{infeasible}, outcome: failed, ends: "given up"},
		"an earlier request was infeasible": {changes: []change{asks("30Gi"), infeasible, asks("20Gi")}, ends: "to start"},
		"an earlier request awaits a mount": {
			changes: []change{asks("15Gi"), diskHas("15Gi"), at(nodePending), asks("20Gi")}, ends: "to start",
		},
		"mounted":      {changes: []change{diskGrown, at(nodePending), mounted}, ends: `"n1" to grow the filesystem`},
		"kubelet errs": {changes: []change{diskGrown, at(nodePending, nodeError), mounted}, ends: "it broke"},
		"no pod":       {changes: []change{diskGrown, at(nodePending)}, outcome: awaitsMount},
		"pod has ended": {
			changes: []change{diskGrown, at(nodePending), podOn("n1", corev1.PodSucceeded)}, outcome: awaitsMount,
		},
		"pod has no node": {changes: []change{diskGrown, at(nodePending), podOn("", "")}, outcome: awaitsMount},
		"an older resizer": {
			changes: []change{diskGrown, at("", corev1.PersistentVolumeClaimFileSystemResizePending)}, outcome: awaitsMount,
		},
		"the last mount failed": {changes: []change{diskGrown, at(nodePending, nodeError)}, outcome: failed},
		"lowered":               {changes: []change{asks("15Gi")}, outcome: failed},
		"grown":                 {changes: []change{has("20Gi")}, outcome: grown, ends: "has 20Gi"},
	} {
		warning := corev1.Event{
			Reason: "VolumeResizeFailed", Message: cmp.Or(c.warning, "timed out"),
			InvolvedObject: corev1.ObjectReference{UID: "data"}, LastTimestamp: metav1.Time{Time: c.warnedAt},
		}
		got := disk("data", append([]change{asks("20Gi")}, c.changes...)...).readProgress(20*gi, []corev1.Event{warning})
		if got.outcome != c.outcome || !strings.HasSuffix(got.text, c.ends) {
			t.Errorf("%s: the progress is %+v, want outcome %d and %q", name, got, c.outcome, c.ends)
		}
	}
}

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		"STS/DB|200 GiB":      "moorage resize sts/db -n shop --size 200Gi",
		"pvc a b a|1.5tb":     "moorage resize pvc/a pvc/b -n shop --size 1500G",
		"a|200":               "has no unit",
		"a|+10Gi":             "is not a size",
		"a| ":                 "give the new size",
		"|1Gi":                "say what to resize",
		"deploy/web|1Gi":      "does not name a claim or a StatefulSet",
		"sts/a sts/b|1Gi":     "one StatefulSet at a time",
		"sts/a pvc/b|1Gi":     "but not both",
		"pvc/shop/data-0|1Gi": "give a namespace with -n",
	} {
		args, size, _ := strings.Cut(line, "|")
		r := request{namespace: "shop", timeout: time.Minute}
		err := r.parse(strings.Fields(args), size)
		if err == nil && r.command() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %q and %v, want %q", line, r.command(), err, want)
		}
	}
}
