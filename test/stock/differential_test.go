//go:build real

package stock_test

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// setUps are values of the stock driver's chart. Moorage gets what its doctor makes of each.
var setUps = map[string]string{
	"defaults": "{}",
	"tuned": `
controller:
  k8sTagClusterId: prod
  extraVolumeTags: {team: storage, site: "east {{ .PVCNamespace }}"}
  extraCreateMetadata: true
  defaultFsType: xfs
  additionalArgs: [--warn-on-invalid-tag]
sidecars:
  provisioner: {additionalArgs: [--volume-name-prefix=disk]}
`,
}

// difference is a row of the table in docs/concepts/stock.md.
type difference struct {
	title string
	// paths are the fields that may differ.
	paths string
	when  func(order, outcome) bool
}

func always(order, outcome) bool { return true }

var differences = []difference{
	{"Notes of its own", `^(pv|va)\.metadata\.annotations\.moorage\.dev/`, always},
	{"Notes that nothing reads", `^pv\..*(provisioner-deletion-secret-name(space)?|csiProvisionerIdentity)$`, always},
	{"A legacy class", `^pv\.(spec\.(csi|awsElasticBlockStore|nodeAffinity)\.|metadata\.(labels\.|` +
		`annotations\.pv\.kubernetes\.io/(provisioned-by|migrated-to)))`,
		func(o order, _ outcome) bool { return o.Legacy }},
	{"A loose spelling", `^(CreateVolume|CopyVolumes)\.(Encrypted|Tag:spaced ?)$`, func(o order, own outcome) bool {
		return own.warned &&
			(slices.Contains([]string{"True", "yes"}, o.param("encrypted")) || strings.Contains(o.String(), "spaced = "))
	}},
	{"An encrypted clone of a plain disk", `^CopyVolumes\.Encrypted$`, func(o order, _ outcome) bool {
		return o.Clones != "" && o.Clones != "encrypted"
	}},
	{"Zones by ID", `^pv\.spec\.nodeAffinity\.`, func(o order, _ outcome) bool {
		return strings.Contains(o.String(), zoneIDKey) && o.Clones == ""
	}},
	{"Secrets", `^pv\.spec\.csi\.\w+SecretRef\.`, func(_ order, own outcome) bool { return own.warned }},
}

// servedAllTheSame are the only refusals of stock's that Moorage may get past. Each is matched with its order appended.
var servedAllTheSame = map[string]*regexp.Regexp{
	"IOPS that do not fit": regexp.MustCompile(
		`parameter iops is not supported|Iops to volume size ratio|either IOPS or IOPSPerGb`),
	"A copy that stock has no way to make": regexp.MustCompile(
		`unencrypted clone|different KMS key|specified topology constraints.*/zone-id|` +
			`dataSource not bound or invalid|is not handled by CSI driver|is less than the size|must be greater than or ` +
			`equal in size`),
	"An initialization rate": regexp.MustCompile(`initialization rate needs a snapshot`),
	"A loose spelling":       regexp.MustCompile(`Unsupported volume type ' IO2'`),
}

func setting(name string, byDefault int) int {
	if n, err := strconv.Atoi(os.Getenv(name)); err == nil {
		return n
	}
	return byDefault
}

// TestDifferential gives the same orders to stock and to Moorage, half under each set-up.
func TestDifferential(t *testing.T) {
	const batch = 100 // A machine takes 127 disks.
	for i, name := range slices.Sorted(maps.Keys(setUps)) {
		t.Run(name, func(t *testing.T) {
			orders := generate(uint64(2*setting("STOCK_SEED", 1)+i), setting("STOCK_CASES", 200)/len(setUps))
			var (
				outcomes [2][]outcome
				playing  sync.WaitGroup
			)
			for j, who := range []string{"stock", "Moorage"} {
				playing.Go(func() {
					t.Run(who, func(t *testing.T) {
						s := startSide(t, setUps[name], who == "Moorage")
						for some := range slices.Chunk(orders, batch) {
							outcomes[j] = append(outcomes[j], s.play(some, len(outcomes[j]))...)
						}
					})
				})
			}
			playing.Wait()
			if !t.Failed() {
				compareAll(t, orders, outcomes[0], outcomes[1])
			}
		})
	}
}

func compareAll(t *testing.T, orders []order, theirs, own []outcome) {
	seen := map[string]int{}
	for i, o := range orders {
		found, unexplained := compare(o, theirs[i], own[i])
		for _, title := range found {
			seen[title]++
		}
		if len(unexplained) > 0 {
			t.Errorf("case %d, %s:\n%s", i, o, strings.Join(unexplained, "\n"))
		}
	}
	t.Logf("of %d cases: %v", len(orders), seen)
	manual, err := os.ReadFile("../../docs/concepts/stock.md")
	if err != nil {
		t.Fatal(err)
	}
	titles := slices.Collect(maps.Keys(servedAllTheSame))
	for _, d := range differences {
		titles = append(titles, d.title)
	}
	for _, title := range titles {
		if seen[title] == 0 || !strings.Contains(string(manual), "| "+title+" |") {
			t.Errorf("the difference %q was seen %d times: it must be real, and in docs/concepts/stock.md", title, seen[title])
		}
	}
}

// compare returns the titles of the deliberate differences that it finds, and all others.
func compare(o order, theirs, own outcome) (titles, unexplained []string) {
	switch {
	case theirs.refusal != "" && own.refusal != "":
		return []string{"refused by both"}, nil
	case own.refusal != "":
		return nil, []string{"only Moorage refuses: " + own.refusal}
	case theirs.refusal != "":
		for title, refusal := range servedAllTheSame {
			if refusal.MatchString(theirs.refusal + o.String()) {
				return []string{title}, nil
			}
		}
		return nil, []string{"only stock refuses: " + theirs.refusal}
	}
	titles = []string{"served by both"}
	paths := maps.Clone(theirs.fields)
	maps.Copy(paths, own.fields)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		their, theyHave := theirs.fields[path]
		if value, has := own.fields[path]; value == their && has == theyHave {
			continue
		}
		i := slices.IndexFunc(differences,
			func(d difference) bool { return regexp.MustCompile(d.paths).MatchString(path) && d.when(o, own) })
		if i < 0 {
			unexplained = append(unexplained,
				fmt.Sprintf("%s is %q with stock, and %q with Moorage", path, their, own.fields[path]))
		} else if !slices.Contains(titles, differences[i].title) {
			titles = append(titles, differences[i].title)
		}
	}
	return titles, unexplained
}
