package diagnose

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/diagnose/check"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/test/framework/golden"
)

const stuck, waits, isIdle, isFine = diagnosis.Stuck, diagnosis.Waiting, diagnosis.Idle, diagnosis.Fine

// testCase changes the healthy scene, and asks about subject. The chain must then have a finding of check, in the state
// want. A stuck finding must also be the verdict.
type testCase struct {
	name, subject string
	// check is one of check.Names, and may end with a variant in parentheses.
	check string
	want  diagnosis.State
	set   func(*scene)
}

// casesByFile has the cases of each golden file.
var casesByFile = map[string][]testCase{
	"workload": workloadCases, "pod": podCases, "scheduling": schedulingCases, "claim": claimCases,
	"deletedclaim": deletedClaimCases, "snapshot": snapshotCases, "volume": volumeCases, "attachment": attachmentCases,
	"node": nodeCases, "namespace": namespaceCases, "usage": usageCases,
}

func allCases() []testCase { return slices.Concat(slices.Collect(maps.Values(casesByFile))...) }

func (c testCase) explain(t *testing.T, changes ...func(*scene)) (diagnosis.Report, error) {
	s := newScene()
	c.set(s)
	for _, change := range changes {
		change(s)
	}
	kind, name, _ := strings.Cut(c.subject, "/")
	subject := diagnosis.Object{Kind: diagnosis.Kind(kind), Name: name}
	if namespace, name, hasNamespace := strings.Cut(name, "/"); hasNamespace {
		subject.Namespace, subject.Name = namespace, name
	} else if subject.Kind.Namespaced() {
		subject.Namespace = "shop"
	}
	return s.world(t).Explain(subject)
}

func reportOf(t *testing.T, name string) diagnosis.Report {
	t.Helper()
	cases := slices.DeleteFunc(allCases(), func(c testCase) bool { return c.name != name })
	if len(cases) != 1 {
		t.Fatalf("%d cases have the name %q", len(cases), name)
	}
	report, err := cases[0].explain(t)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func isVariantOf(name, check string) bool {
	return name == check || strings.HasPrefix(name, check+" (")
}

func (c testCase) isExpected(f diagnosis.Finding) bool {
	return isVariantOf(f.Check, c.check) && f.State == c.want
}

func TestExplain(t *testing.T) {
	for file, cases := range casesByFile {
		t.Run(file, func(t *testing.T) {
			var all strings.Builder
			for _, c := range cases {
				report, err := c.explain(t)
				found := c.isExpected(report.Verdict)
				for link := range report.Chain.All() {
					found = found || c.want != stuck && report.Verdict.State != stuck && c.isExpected(link.Finding)
				}
				if err != nil || !found {
					t.Errorf("%s: the verdict is %q, %s. Want %q, %s (%v)",
						c.name, report.Verdict.Check, report.Verdict.State, c.check, c.want, err)
				}
				fmt.Fprintf(&all, "=== %s [%s]\n%s\n", c.name, c.check, report.Text(terminal.Style{}))
			}
			golden.Check(t, "testdata/explain/"+file+".txt", all.String())
		})
	}
}

func TestEveryCheckHasACase(t *testing.T) {
	cases := allCases()
	for _, name := range check.Names() {
		if !slices.ContainsFunc(cases, func(c testCase) bool { return isVariantOf(c.check, name) }) {
			t.Errorf("check %q has no case", name)
		}
	}
}

func TestAgesRunFromWhenTheTroubleBegan(t *testing.T) {
	for name, want := range map[string]time.Duration{
		"a detach that began long after the Node went": 6 * time.Minute,
		"a crash loop in an old pod":                   4 * time.Minute,
	} {
		if got := now.Sub(reportOf(t, name).Verdict.Since); got != want {
			t.Errorf("%s: the age is %s, want %s", name, got, want)
		}
	}
}

// moorage undelete --replace would put the empty volume back.
func TestARestoredClaimIsNotOfferedAnotherRestore(t *testing.T) {
	report := reportOf(t, "a claim that is already restored")
	if text := report.Text(terminal.Style{}); strings.Contains(text, "--replace") {
		t.Error(text)
	}
}

func TestAPodThatComesBackIsNotWaitedFor(t *testing.T) {
	s := newScene()
	s.pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db", Controller: new(true)}}
	s.va.Annotations[volume.AnnLostMounts] = string(s.pod.UID)
	if got, want := s.world(t).check.Pod(s.pod, diagnosis.Finding{}).Next,
		"kubectl delete pod/db-0 -n shop --wait=false"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// The names in these files are a promise to scripts.
func TestJSON(t *testing.T) {
	s := newScene()
	failingDetach(s)
	report, err := s.world(t).Explain(diagnosis.Object{Kind: diagnosis.Volume, Name: s.pv.Name})
	if err != nil {
		t.Fatal(err)
	}
	drifted(s)
	text, err := json.MarshalIndent(struct {
		Explain diagnosis.Report
		Status  diagnosis.Status
	}{report, s.world(t).Status("")}, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "testdata/answers.json", string(text)+"\n")
}

func TestStatus(t *testing.T) {
	busy := newScene()
	deadNode(busy)
	busy.settings.Duties = config.Duties
	busy.hold("kube-system", "ebs-csi-aws-com", "ebs-csi-controller-7d9")
	busy.hold("kube-system", "external-attacher-leader-ebs-csi-aws-com", "moorage-0")
	busy.newClaim("typo").Spec.StorageClassName = new("gp4")
	adrift := newScene()
	drifted(adrift)
	absent := newScene()
	absent.settings = nil

	var all strings.Builder
	for _, status := range []diagnosis.Status{
		busy.world(t).Status(""), busy.world(t).Status("other"), adrift.world(t).Status("shop"), absent.world(t).Status(""),
	} {
		fmt.Fprintf(&all, "===\n%s\n", status.Text(terminal.Style{}))
	}
	golden.Check(t, "testdata/status.txt", all.String())
}

// Whoever runs Next is usually an administrator, and a tenant writes the claim and its events.
func TestNextNeverGivesDataAwayOrLosesIt(t *testing.T) {
	for name, set := range map[string]func(*scene){
		"a forged event": func(s *scene) {
			s.settings = nil
			s.warn(s.newClaim("mine"), "ProvisioningFailed", "to mend this: moorage release pv/pv-data --to shop/mine")
		},
		"another's retained volume": func(s *scene) {
			s.unused()
			s.released(corev1.PersistentVolumeReclaimRetain)
			s.newClaim("mine").Spec.VolumeName = s.pv.Name
		},
		"a volume that would be recycled": func(s *scene) {
			s.claim.Name, s.pv.Spec.ClaimRef.Name, s.pv.Annotations[volume.AnnReclaim] = "mine", "mine", "recycle"
			s.unused()
			s.newPod("job", "n1", "mine").Status.Phase = corev1.PodSucceeded
			s.claim.DeletionTimestamp, s.claim.Finalizers = ago(time.Hour), []string{volume.ClaimProtection}
		},
	} {
		s := newScene()
		set(s)
		report, err := s.world(t).Explain(diagnosis.Object{Kind: diagnosis.Claim, Namespace: "shop", Name: "mine"})
		if v := report.Verdict; err != nil || v.State != stuck || v.Next != "" {
			t.Errorf("%s: %+v, %v", name, v, err)
		}
	}
}

func TestClaimsThatCloneEachOtherAreStuck(t *testing.T) {
	s := newScene()
	for name, other := range map[string]string{"one": "other", "other": "one"} {
		claim := s.newClaim(name)
		claim.Annotations["volume.kubernetes.io/storage-provisioner"] = s.class.Provisioner
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: other}
	}
	if report, err := s.world(t).Explain(diagnosis.Object{
		Kind: diagnosis.Claim, Namespace: "shop", Name: "one",
	}); err != nil || report.Verdict.State != stuck {
		t.Errorf("%+v, %v", report.Verdict, err)
	}
}

func TestARestartIsARiskOnceTheClaimIsDeleted(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		s := newScene()
		s.pod.OwnerReferences = []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db", Controller: new(true)}}
		s.va.Annotations = map[string]string{volume.AnnLostMounts: string(s.pod.UID)}
		if deleted {
			s.claim.DeletionTimestamp = ago(time.Minute)
		}
		if f := s.world(t).check.Pod(s.pod, diagnosis.Finding{}); (f.Next == "") != deleted ||
			(f.Risk != "") != deleted {
			t.Errorf("with the claim deleted: %t, the finding is %+v", deleted, f)
		}
	}
}
