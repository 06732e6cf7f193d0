package symptom

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var update = flag.Bool("update", false, "rewrite testdata/advice.txt")

var sources = []struct {
	name      string
	table     []entry
	recognise func(string, Subject) (Symptom, bool)
	split     func(string) []text
}{
	{"mount", mountErrors, OfMount, whole},
	{"exit", exitErrors, OfExit, linesAboutVolumes},
	{"storage", storageErrors, OfStorage, whole},
}

func whole(message string) []text { return []text{asOneLine(message)} }

// sample is a block of testdata/SOURCE.txt: the line "== NAME SUBJECT: ORIGIN", and then the message. NAME is "none"
// for a near miss. Messages are shortened, and their names replaced. One that is "reconstructed" was not checked
// against a source.
type sample struct{ want, subject, origin, message string }

func readSamples(t testing.TB, source string) []sample {
	t.Helper()
	data, err := os.ReadFile("testdata/" + source + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	var samples []sample
	for _, block := range strings.Split("\n"+string(data), "\n== ")[1:] {
		var s sample
		header, message, _ := strings.Cut(block, "\n")
		s.want, header, _ = strings.Cut(header, " ")
		s.subject, s.origin, _ = strings.Cut(header, ": ")
		s.message = message
		samples = append(samples, s)
	}
	return samples
}

func newSubject(t testing.TB, kind string) Subject {
	t.Helper()
	s := Subject{
		Pod:       &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0"}},
		Container: "db",
		Claim:     &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}},
		Volume:    &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv-1"}},
		Class: &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: "gp3"}, Provisioner: "ebs.csi.aws.com", AllowVolumeExpansion: new(true),
		},
		Node: "n1",
	}
	source := &s.Volume.Spec.PersistentVolumeSource
	source.CSI = &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: "vol-1"}
	switch kind {
	case "disk":
	case "new":
		s.Volume = nil
	case "fixed":
		s.Class.AllowVolumeExpansion = nil
	case "options":
		s.Volume.Spec.MountOptions = []string{"debug"}
	case "readonly":
		s.Pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data", ReadOnly: true},
		}}}
	case "clone", "newclone":
		if kind == "newclone" {
			s.Volume = nil
		}
		s.Claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "old"}
	case "efs":
		source.CSI = &corev1.CSIPersistentVolumeSource{Driver: "efs.csi.aws.com", VolumeHandle: "fs-00703eb8"}
	case "nfs":
		*source = corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nas.example.com", Path: "/data"}}
	case "local":
		*source = corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/disks/ssd1"}}
	case "hostpath":
		*source = corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data/app"}}
	default:
		t.Fatalf("unknown subject %q", kind)
	}
	return s
}

func TestSamples(t *testing.T) {
	var advice strings.Builder
	for _, source := range sources {
		used := map[*entry]bool{}
		for _, sample := range readSamples(t, source.name) {
			subject := newSubject(t, sample.subject)
			got, found := source.recognise(sample.message, subject)
			if !found {
				got.Name = "none"
			}
			if string(got.Name) != sample.want {
				t.Errorf("%s: got %s, want %s (%s): %s", source.name, got.Name, sample.want, sample.origin, sample.message)
			}
			row, _ := findEntry(source.table, subject, source.split(sample.message))
			used[row] = true
			block := fmt.Sprintf("%s %s\n  Cause: %s\n  Fix: %s\n", source.name, got.Name, got.Cause, got.Fix)
			if found && !strings.Contains(advice.String(), block) {
				advice.WriteString(block)
			}
		}
		for i, row := range source.table {
			if !used[&source.table[i]] {
				t.Errorf("%s: no sample reaches entry %d, %s %v", source.name, i, row.name, row.pattern())
			}
		}
	}
	if *update {
		if err := os.WriteFile("testdata/advice.txt", []byte(advice.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile("testdata/advice.txt")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), advice.String()); diff != "" {
		t.Errorf("the advice has changed. Check it, and run the test with -update:\n%s", diff)
	}
}

var (
	readOnlyCommand = regexp.MustCompile(`^kubectl (get|describe) [a-zA-Z0-9 ./=-]+$`)
	badlyWritten    = regexp.MustCompile(`[{}]|""|  |[ .:]$|\b[Tt]he the\b|\ba the\b|\. [a-z]`)
	erasesData      = regexp.MustCompile(`fsck|xfs_repair|repair (it|the)`)
)

func TestEveryAdviceIsWellFormed(t *testing.T) {
	subjects := []Subject{{}, {
		Pod: &corev1.Pod{}, Claim: &corev1.PersistentVolumeClaim{}, Volume: &corev1.PersistentVolume{},
		Class: &storagev1.StorageClass{},
	}}
	for _, kind := range []string{"disk", "new", "fixed", "readonly", "nfs", "local", "hostpath"} {
		subjects = append(subjects, newSubject(t, kind))
	}
	for _, source := range sources {
		for _, row := range source.table {
			for _, subject := range subjects {
				e := evidence{Subject: subject}
				cause, fix := row.word(e)
				checkAdvice(t, Symptom{Name: row.name, Cause: e.fillIn(cause), Fix: e.fillIn(fix)})
			}
		}
	}
}

func checkAdvice(t *testing.T, s Symptom) {
	t.Helper()
	if s.Cause == "" || s.Fix == "" || badlyWritten.MatchString(s.Cause) || badlyWritten.MatchString(s.Fix) {
		t.Errorf("badly written: %+v", s)
	}
	if _, line, has := strings.Cut(s.Fix, ": "); has && !readOnlyCommand.MatchString(line) {
		t.Errorf("%s: %q is not one command that only reads", s.Name, line)
	}
	if at := erasesData.FindStringIndex(s.Fix); at != nil && !strings.Contains(s.Fix[:at[0]], "take a snapshot") {
		t.Errorf("%s advises a repair before a snapshot: %s", s.Name, s.Fix)
	}
}

// Each word of each sample is replaced in turn, which reaches every group that a pattern captures.
func TestTenantsTextStaysOutOfTheAdvice(t *testing.T) {
	word := regexp.MustCompile(`[\w.-]+`)
	for _, source := range sources {
		for _, sample := range readSamples(t, source.name) {
			subject := newSubject(t, sample.subject)
			for _, at := range word.FindAllStringIndex(sample.message, -1) {
				message := sample.message[:at[0]] + "$(evil);\x1b{pod}" + sample.message[at[1]:]
				if got, _ := source.recognise(message, subject); strings.Contains(got.Cause+got.Fix, "evil") {
					t.Errorf("%q reached the advice: %+v", message, got)
				}
			}
		}
	}
}

// Deleting a bound claim can delete its disk. The subject of a snapshot's error is its source, which is bound.
func TestBoundClaimIsNeverRecreated(t *testing.T) {
	for _, source := range sources {
		for _, sample := range readSamples(t, source.name) {
			got, _ := source.recognise(sample.message, newSubject(t, "clone"))
			if fix := strings.ToLower(got.Fix); strings.Contains(fix, "recreate claim") ||
				strings.Contains(fix, "recreate the one") {
				t.Errorf("%s: %s", got.Name, got.Fix)
			}
		}
	}
}

func TestNamesInCommandsAreQuoted(t *testing.T) {
	got, _ := OfMount("driver name a.b not found in the list of registered CSI drivers", Subject{Node: "n1; id"})
	if !strings.HasSuffix(got.Fix, "spec.nodeName='n1; id'") {
		t.Errorf("got %q", got.Fix)
	}
}

func TestLongMessages(t *testing.T) {
	const full, filler = "write /data/x: no space left on device\n", "starting\n"
	if got, _ := OfExit(strings.Repeat(filler, 1<<16)+full, Subject{}); got.Name != DiskFull {
		t.Errorf("the end of a long log: got %+v", got)
	}
	if got, found := OfExit(full+strings.Repeat(filler, maxLines), Subject{}); found {
		t.Errorf("an error long before the exit: got %+v", got)
	}
	const timeout = "mount.nfs: Connection timed out"
	padding := strings.Repeat("é ", maxMessage)
	if got, _ := OfMount(padding+timeout, Subject{}); got.Name != ServerUnreachable {
		t.Errorf("the end of a long event: got %+v", got)
	}
	if got, found := OfMount(padding+timeout+padding, Subject{}); found {
		t.Errorf("the middle of a long event was searched: %+v", got)
	}
}

func TestIsVague(t *testing.T) {
	const unmounted = "Unable to attach or mount volumes: unmounted volumes=[data], unattached volumes=[data]: "
	for message, want := range map[string]bool{
		unmounted + "timed out waiting for the condition":                                      true,
		`Unable to mount volumes for pod "a": timeout expired waiting for volumes to attach`:   true,
		"rpc error: code = DeadlineExceeded desc = context deadline exceeded":                  true,
		"code = Aborted desc = an operation with the given Volume ID 0001-0009 already exists": true,
		"an operation with the given Volume ID already exists":                                 true,
		"timed out waiting for external-attacher of ebs.csi.aws.com CSI driver to attach":      true,
		unmounted + "error processing PVC shop/data: PVC is being deleted":                     false,
		"code = DeadlineExceeded desc = mount.nfs: Connection timed out":                       false,
		"no EC2 IMDS role found, request canceled, context deadline exceeded":                  false,
		"exit status 32": false,
		"":               false,
	} {
		if got := IsVague(message); got != want {
			t.Errorf("IsVague(%q) = %t", message, got)
		}
	}
}

func FuzzRecognise(f *testing.F) {
	for _, source := range sources {
		for _, sample := range readSamples(f, source.name) {
			f.Add(sample.message)
		}
	}
	f.Fuzz(func(t *testing.T, message string) {
		for _, source := range sources {
			got, _ := source.recognise(message, Subject{})
			if _, line, has := strings.Cut(got.Fix, ": "); has && !readOnlyCommand.MatchString(line) {
				t.Errorf("%q is not one command that only reads", line)
			}
		}
	})
}

func BenchmarkOfExit(b *testing.B) {
	log := strings.Repeat("level=info msg=\"replaying segment\" dir=/data/wal\n", maxLines)
	for b.Loop() {
		OfExit(log, Subject{})
	}
}
