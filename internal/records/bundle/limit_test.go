package bundle

import (
	"archive/zip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func pack(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "bundle.zip")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	archive := zip.NewWriter(file)
	entry, err := archive.Create(fileName)
	if err == nil {
		_, err = entry.Write([]byte(text))
	}
	if err := errors.Join(err, archive.Close(), file.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

func repeat(entry string, n int) string { return strings.Repeat(entry+",", n-1) + entry }

func list(entry string, n int) string { return "[" + repeat(entry, n) + "]" }

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestASmallFileCannotTakeAllMemory(t *testing.T) {
	const tooLong, tooLarge = "more than 500000 entries", "more than 1024 MiB of memory"
	inPods := func(key, entry string) string {
		return `"pods":` + list(`{"spec":{"`+key+`":`+list(entry, 200_000)+`}}`, 8)
	}
	for name, c := range map[string]struct{ fields, want string }{
		"a million empty pods":  {`"pods":` + list("{}", 1e6), `its list "pods" has ` + tooLong},
		"a million null events": {`"events":` + list("null", 1e6), tooLong},
		"a list in a pod":       {`"pods":[{"spec":{"volumes":` + list("{}", 1e6) + `}}]`, tooLong},
		"a map in a pod":        {`"pods":[{"metadata":{"labels":{` + repeat(`"a":""`, 600_000) + `}}}]`, tooLong},
		"several lists": {
			`"pods":` + list("{}", 500_000) + `,"nodes":` + list("{}", 500_000) + `,"events":` + list("{}", 500_000), tooLarge,
		},
		"many lists in pods":         {inPods("containers", "{}"), tooLarge},
		"entries of the wrong type":  {inPods("containers", "0"), tooLarge},
		"a key in another case":      {inPods("CONTAINERS", "{}"), tooLarge},
		"a key with an escape":       {inPods(`c\u006fntainers`, "{}"), tooLarge},
		"a key that folds to a name": {inPods("containerſ", "{}"), tooLarge},
		"a list in a stored record": {
			`"configMaps":[{"data":{"report.json":"{\"orphans\":` + list("{}", 1e6) + `}"}}]`, "longer than 2 MiB",
		},
		"text that grows when it is decoded": {`"moorage":"` + "\xff" + `"`, "is not UTF-8"},
	} {
		path := pack(t, `{"version":1,`+c.fields+`}`)
		var err error
		allocated := allocatedBy(func() { _, err = Read(path) })
		if !strings.Contains(fmt.Sprint(err), c.want) || allocated > 32<<20 {
			t.Errorf("%s: got %v after allocating %d MiB, want %q", name, err, allocated>>20, c.want)
		}
	}
}

func TestTheEstimateCoversWhatDecodingKeeps(t *testing.T) {
	for _, fields := range []string{
		`"pods":` + list("{}", 5000),
		`"events":` + list("{}", 5000),
		`"claims":` + list(`{"status":{"capacity":{"storage":"1"}},"metadata":{"labels":{"a":"b"}}}`, 5000),
		`"volumes":` + list(`{"spec":{"claimRef":{},"csi":{},"rbd":{},"nodeAffinity":{"required":{}}}}`, 5000),
		`"pods":[{"spec":{"volumes":` + list(`{"ephemeral":{"volumeClaimTemplate":{}}}`, 5000) + `}}]`,
	} {
		text := []byte(`{"version":1,` + fields + `}`)
		var c Content
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		err := format.DecodeBytes("it", text, &c)
		runtime.GC()
		runtime.ReadMemStats(&after)
		runtime.KeepAlive(c)
		estimate, refusal := estimateMemory(text)
		if kept := int(after.HeapAlloc) - int(before.HeapAlloc); err != nil || refusal != nil || estimate < kept {
			t.Errorf("%.60s: estimated %d bytes, and decoding kept %d (%v, %v)", fields, estimate, kept, err, refusal)
		}
	}
}

func TestPunctuationInATextCountsAsText(t *testing.T) {
	message := strings.Repeat(`"[{,\`, 300_000)
	path := filepath.Join(t.TempDir(), "bundle.zip")
	unmasked := func(text []byte) []byte { return text }
	if err := Write(path, Content{Events: []corev1.Event{{Message: message}}}, unmasked); err != nil {
		t.Fatal(err)
	}
	if c, err := Read(path); err != nil || c.Events[0].Message != message {
		t.Errorf("the message did not read back: %v", err)
	}
}
