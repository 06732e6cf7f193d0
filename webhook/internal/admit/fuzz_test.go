package admit_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	"pgregory.net/rapid"
)

var (
	kinds = []string{"pods", claims, "storageclasses", "configmaps"}
	seeds = []string{
		pinnedPod,
		`{"metadata": {"generateName": "a-", "annotations": {"moorage.dev/zones": "old", "a/~b": ""}},
			"spec": {"future": [1], "volumes": [
			{"name": "e", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "gp3",
				"accessModes": ["ReadWriteMany"]}}}},
			{"name": "c", "cinder": {"volumeID": "x"}}, {"name": "m", "persistentVolumeClaim": {"claimName": "dta"}}]}}`,
		`{"metadata": {"annotations": {}}, "spec": {"nodeSelector": {"topology.kubernetes.io/zone": "b"},
			"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
				{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b1"]}]}]}}},
			"volumes": [{"name": "i", "awsElasticBlockStore": {"volumeID": "aws://us-east-1a/vol-1"}}, {"name": "z",
				"azureDisk": {"diskURI": "x"}}, {"name": "n", "ephemeral": {}}]}}`,
		`{"metadata": {"name": "c", "annotations": {"volume.alpha.kubernetes.io/storage-class": "foo"},
			"managedFields": [{"fieldsV1": {"f:spec": {}}}]}, "spec": {"resources": {"requests": {"storage": "1Ei"}}}}`,
		`{"metadata": {"name": "c"}, "spec": {"storageClassName": "gp3", "accessModes": ["ReadOnlyMany"]}}`,
		`{"metadata": {"name": "s"}, "provisioner": "ebs.csi.aws.com", "parameters": {"type": "io2", "iops": ` +
			`"-1", "tagSpecification_1": "a={{ .PVCName }}"}}`,
	}
	ownPath = regexp.MustCompile(
		`^/metadata/annotations(/moorage\.dev~1[a-z-]+)?$|^/spec/(storageClassName|schedulerName)$`)
)

func FuzzBody(f *testing.F) {
	for _, seed := range seeds {
		f.Add(review(admissionv1.Create, "pods", seed))
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, path := range []string{"/mutate", "/validate"} {
			if got, response := post(t, options(), path, body); response == nil && got.Code != http.StatusBadRequest {
				t.Errorf("%s answers %d %q", path, got.Code, got.Body)
			}
		}
	})
}

func FuzzObject(f *testing.F) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(checkObject)
}

// TestSpoiledObjects keeps the shape of the seeds, which random bytes seldom do, and spoils what is in them.
func TestSpoiledObjects(t *testing.T) {
	odd := []any{
		nil, "", "\x1b[2J\n", "../..", "data", "gp3", "b1", "aws://", "-1", strings.Repeat("é", 300),
		map[string]any{}, []any{},
	}
	var spoil func(*rapid.T, any) any
	spoil = func(rt *rapid.T, value any) any {
		switch v := value.(type) {
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(v)) {
				v[key] = spoil(rt, v[key])
			}
		case []any:
			for i := range v {
				v[i] = spoil(rt, v[i])
			}
		default:
			if rapid.IntRange(0, 3).Draw(rt, "spoil") == 3 {
				return rapid.SampledFrom(odd).Draw(rt, "value")
			}
		}
		return value
	}
	spoiled := rapid.Custom(func(rt *rapid.T) string {
		text, _ := json.Marshal(spoil(rt, *parse[any]("%s", rapid.SampledFrom(seeds).Draw(rt, "seed"))))
		return string(text)
	})
	for seed := range 300 {
		checkObject(t, spoiled.Example(seed))
	}
}

func checkObject(t *testing.T, object string) {
	for _, kind := range kinds {
		if _, response := post(t, options(), "/validate", review(admissionv1.Create, kind, object)); response != nil {
			said := strings.Join(response.Warnings, "")
			if response.Patch != nil || strings.ContainsFunc(said, unicode.IsControl) ||
				!response.Allowed && response.Result.Message == "" {
				t.Fatalf("validating %s as one of %s gives %v", object, kind, response)
			}
		}
		checkMutation(t, kind, object)
	}
}

func checkMutation(t *testing.T, kind, object string) {
	_, response := post(t, options(), "/mutate", review(admissionv1.Create, kind, object))
	if response != nil && !response.Allowed {
		t.Fatalf("the mutating webhook refuses %s", object)
	}
	if response == nil || response.Patch == nil {
		return
	}
	patch, err := jsonpatch.DecodePatch(response.Patch)
	if err != nil {
		t.Fatalf("the patch %s is malformed: %v", response.Patch, err)
	}
	for _, operation := range patch {
		if path, _ := operation.Path(); !ownPath.MatchString(path) {
			t.Fatalf("the patch %s touches what is not Moorage's", response.Patch)
		}
	}
	// An API server sends each key once, and always metadata and spec.
	var fields map[string]any
	decoder := json.NewDecoder(strings.NewReader(object))
	decoder.UseNumber()
	if decoder.Decode(&fields) != nil || fields["metadata"] == nil || fields["spec"] == nil {
		return
	}
	if tidy, _ := json.Marshal(fields); !bytes.Equal(tidy, []byte(object)) {
		checkMutation(t, kind, string(tidy))
		return
	}
	patched, err := patch.Apply([]byte(object))
	if err != nil {
		t.Fatalf("the patch %s does not apply to %s: %v", response.Patch, object, err)
	}
	if _, again := post(t, options(), "/mutate", review(admissionv1.Create, kind, string(patched))); again.Patch != nil {
		t.Fatalf("%s is patched a second time, with %s", patched, again.Patch)
	}
}
