package reference_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/golden"
)

func page(t *testing.T, name, title, body string) {
	golden.Check(t, filepath.Join(root, "docs", "reference", name),
		fmt.Sprintf("# %s\n\nMade from the source by `make generate`.\n\n%s", title, body))
}

func table(rows []row, header ...string) string {
	out := "| " + strings.Join(header, " | ") + " |\n" + strings.Repeat("|---", len(header)) + "|\n"
	for _, r := range rows {
		out += "| `" + r[0] + "` | " + strings.Join(r[1:], " | ") + " |\n"
	}
	return out
}

func TestGeneratedTables(t *testing.T) {
	page(t, "reasons.md", "Reasons",
		"One reason feeds the log, the event, the metrics of waits and `moorage explain`. Some are only logged.\n\n"+
			table(reasons(t), "Reason", "Event type", "Meaning"))
	page(t, "annotations.md", "Annotations and labels",
		"Moorage also keeps `moorage.dev/slots.DRIVER` on each Node: see [Slots](../concepts/attaching.md#slots).\n\n"+
			table(keys(t), "Key", "Meaning"))
	page(t, "metrics.md", "Metrics",
		"`/metrics` also has the Go runtime's, the process's and the API client's. "+
			"No label holds the name of a pod, a claim or a volume. The disk metrics name namespaces.\n\n"+
			table(metrics(t), "Metric", "Type", "Labels", "Meaning"))
}

func TestGeneratedCommands(t *testing.T) {
	binary, err := bed.Binary()
	if err != nil {
		t.Fatal(err)
	}
	help := func(args ...string) string {
		out, err := exec.Command(binary, append(args, "--help")...).Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	var (
		body   strings.Builder
		shared = regexp.MustCompile(`(?m)^ +(-\w, )?--(as|as-group|cluster|context|request-timeout|user|help|` +
			`moorage-namespace|namespace|kubeconfig) .*\n`)
	)
	fmt.Fprintf(&body, "```text\n%s```\n\n## Shared flags\n\n```text\n%s```\n\n", help(), help("options"))
	body.WriteString("Those commands, except `release`, also accept `--moorage-namespace`: " +
		"the namespace that Moorage runs in. " +
		"By default they find it in the cluster.\n\n")
	for _, listed := range regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z]`).FindAllStringSubmatch(help(), -1) {
		name := listed[1]
		if name == "help" {
			continue
		}
		text := help(name)
		if !strings.Contains(text, "Examples:") {
			t.Errorf("moorage %s --help has no example", name)
		}
		if name != "run" && name != "scheduler-config" {
			text = strings.TrimSuffix(shared.ReplaceAllString(text, ""), "\nFlags:\n")
		}
		fmt.Fprintf(&body, "## moorage %s\n\n```text\n%s```\n\n", name, text)
	}
	page(t, "commands.md", "Commands and flags", strings.TrimSuffix(body.String(), "\n"))

	version, err := exec.Command(binary, "version").Output()
	release, _, _ := strings.Cut(strings.Fields(string(version))[1], "+")
	if err != nil || !strings.Contains(read(t, "manifests/chart/Chart.yaml"), "appVersion: "+release+"\n") {
		t.Errorf("the chart's appVersion is not that of %s (%v)", version, err)
	}
}

// Each value is on one line, under a comment of its own.
func TestGeneratedChartValues(t *testing.T) {
	var (
		rows    []row
		path    []string
		comment string
	)
	for line := range strings.Lines(read(t, "manifests/chart/values.yaml")) {
		text := strings.TrimSpace(line)
		if text == "" || text[0] == '#' {
			comment = strings.TrimPrefix(text, "# ")
			continue
		}
		key, value, _ := strings.Cut(text, ":")
		path = append(path[:strings.Index(line, text)/2], key)
		if value == "" {
			continue
		}
		if comment == "" {
			t.Errorf("the value %s needs a comment: the reference is made from it", key)
		}
		rows, comment = append(rows, row{strings.Join(path, "."), "`" + strings.TrimSpace(value) + "`", comment}), ""
	}
	page(t, "values.md", "The chart's values",
		"Durations take days, as in `1d12h`.\n\n"+table(rows, "Value", "Default", "Meaning"))
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// anchors returns what a link can name on a page.
func anchors(text string) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
		all = append(all,
			strings.ReplaceAll(regexp.MustCompile(`[^a-z0-9 _-]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestLinksLeadSomewhere(t *testing.T) {
	top, _ := filepath.Glob(root + "/docs/*.md")
	below, _ := filepath.Glob(root + "/docs/*/*.md")
	for _, path := range slices.Concat(top, below, []string{root + "/README.md"}) {
		for _, link := range regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]+))?\)`).
			FindAllStringSubmatch(read(t, strings.TrimPrefix(path, root)), -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if link[2] != "" && !slices.Contains(anchors(read(t, strings.TrimPrefix(target, root))), link[2]) {
				t.Errorf("%s: %s has no heading #%s", path, target, link[2])
			}
		}
	}
}

func TestTheExampleControllerIsTheOneThatCompiles(t *testing.T) {
	_, code, _ := strings.Cut(read(t, "internal/engine/example_test.go"), "below this line.\n\n")
	if code == "" || !strings.Contains(read(t, "docs/contributing/architecture.md"), "```go\n"+code+"```") {
		t.Error("docs/contributing/architecture.md does not show the controller of internal/engine/example_test.go")
	}
}
