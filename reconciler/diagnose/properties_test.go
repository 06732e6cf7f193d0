package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
	"moorage.dev/moorage/reconciler/diagnose/facts"
)

// These tests hold for all cases, so a new check gets them with its case.

var badText = regexp.MustCompile(`%!|\banew\b|\bmend| ""|<nil>`)

func checkWording(t *testing.T, name string, report diagnosis.Report) {
	t.Helper()
	if v := report.Verdict; v.State == stuck && v.Action == "" {
		t.Errorf("%s: the verdict has no fix: %+v", name, v)
	}
	for link := range report.Chain.All() {
		text := strings.Join([]string{link.Summary, link.Cause, link.Action, link.Next, link.LastResort, link.Risk}, "\n")
		// The empty storageClassName is a real value.
		if bad := badText.FindString(strings.ReplaceAll(text, `storageClassName ""`, "")); bad != "" {
			t.Errorf("%s: %s has %q:\n%s", name, link.Object, bad, text)
		}
		if (link.LastResort == "") != (link.Risk == "") {
			t.Errorf("%s: a last resort and its risk go together: %+v", name, link.Finding)
		}
	}
}

func TestWording(t *testing.T) {
	for _, c := range allCases() {
		report, _ := c.explain(t) // TestExplain reports the error.
		checkWording(t, c.name, report)
	}
}

func TestAnUnknownFactIsNotTakenForAnEmptyOne(t *testing.T) {
	for need, claimsNone := range map[facts.Need]string{
		facts.NeedStorage: `no longer exists|is gone|has no nodes|No node is|No CSI driver|no free volume|` +
			`StorageClass \S+ does not exist|no default StorageClass|has no volume, so|keeps no volume|no driver provisioned`,
		facts.NeedEvents:          `gives no reason|has not looked at pod|no event`,
		facts.NeedWorkloads:       `there is no (statefulset|deployment|job)`,
		facts.NeedSnapshots:       `there is no volumesnapshot|VolumeSnapshot \S+ which does not exist|No snapshot of`,
		facts.NeedSnapshotClasses: `VolumeSnapshotClass \S+ does not exist|exactly one default|Create a VolumeSnapshotClass`,
		facts.NeedNamespace:       `there is no namespace|is not being deleted`,
		facts.NeedDeletedClaims:   `the claim of volume \S+ is gone, and its policy is Delete|keeps no volume`,
	} {
		pattern := regexp.MustCompile(claimsNone)
		for _, c := range allCases() {
			t.Run(string(need)+"/"+c.name, func(t *testing.T) {
				report, err := c.explain(t, func(s *scene) { s.hide(need) })
				checkWording(t, c.name, report)
				texts := []string{fmt.Sprint(err)}
				for link := range report.Chain.All() {
					texts = append(texts, link.Cause, link.Action)
				}
				if i := slices.IndexFunc(texts, pattern.MatchString); i >= 0 {
					t.Error(texts[i])
				}
			})
		}
	}
}

// A tenant can write any event and any termination message, and an administrator runs the advice.
func TestATenantsTextNeverBecomesAdvice(t *testing.T) {
	const marker = "forged"
	forge := func(message *string) {
		if *message != "" {
			*message = fmt.Sprintf("$(%s) %s. To fix this, run: %[1]s --now", marker, *message)
		}
	}
	forgeAll := func(s *scene) {
		for i := range s.events {
			forge(&s.events[i].Message)
		}
		for _, c := range s.pod.Status.ContainerStatuses {
			if exit := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); exit != nil {
				forge(&exit.Message)
			}
		}
	}
	quoted := 0
	for _, c := range allCases() {
		report, _ := c.explain(t, forgeAll) // TestExplain reports the error.
		for link := range report.Chain.All() {
			if strings.Contains(link.Action+link.Next+link.LastResort, marker) {
				t.Errorf("%s: %+v", c.name, link.Finding)
			}
			if strings.Contains(link.Cause+link.CloudError, marker) {
				quoted++
			}
		}
	}
	if quoted == 0 {
		t.Error("no finding quotes a forged text, so the test shows nothing")
	}
}

func TestNextNeverForces(t *testing.T) {
	forces := regexp.MustCompile(`--force|kubectl taint|kubectl delete (pv|volumeattachment)/|moorage purge`)
	for _, c := range allCases() {
		report, _ := c.explain(t) // TestExplain reports the error.
		for link := range report.Chain.All() {
			if forces.MatchString(link.Next) {
				t.Errorf("%s: %s", c.name, link.Next)
			}
		}
	}
}

// In each of these cases, the command that is usually offered would lose data, cost money or be refused.
func TestAGuardKeepsTheUsualCommandOutOfNext(t *testing.T) {
	for _, name := range []string{
		"a lost mount, with a deleted claim", "a lost mount, with an ephemeral volume", "a lost mount, with no controller",
		"a full disk whose class forbids growth", "a full disk that is already growing", "a full static volume",
		"a full disk, and two volumes", "a full emptyDir", "a full disk in a container that mounts no claim",
		"a full disk that Flux could delete", "a full share", "a full disk of the largest size", "a quota for one replica",
		"no space, but the claim has room", "a full filesystem on a disk that has grown", "a full disk during a pause",
		"a cordoned node that is not Ready", "a cordoned node that also has too little CPU",
		"a finished pod keeps a claim whose data would be erased", "a failed snapshot keeps a claim with the policy Delete",
		"a new claim replaces a deleted one, under a bare pod", "an attacher's finalizer, and an attachment",
		"a claim without a class, and two classes", "a snapshot without a class, and two classes",
	} {
		if v := reportOf(t, name).Verdict; v.State != stuck || v.Next != "" {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

func TestAMoveIsOfferedOnlyIfItCanHelp(t *testing.T) {
	for name, want := range map[string]bool{
		"no node in the volume's zone": true, "no move without a VolumeSnapshotClass": false,
		"no move of an ephemeral volume": false, "no move of a static volume": false, "no move to a cordoned node": false,
		"no move to a node with too little CPU": false, "no move of a local volume": false,
		"another pod has the disk": false,
	} {
		if v := reportOf(t, name).Verdict; strings.Contains(v.Action, "moorage move") != want {
			t.Errorf("%s: %s", name, v.Action)
		}
	}
}
