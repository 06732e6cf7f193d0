package reference_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

var (
	metricName = regexp.MustCompile(`moorage_[a-z_]+`)
	labelNames = regexp.MustCompile(`by \(([^)]*)\)|\{(\w+)!?=`)
)

// checkQuery holds a query to the metric that it names, and to that metric's labels.
func checkQuery(t *testing.T, all []row, query string) {
	name := metricName.FindString(query)
	i := slices.IndexFunc(all, func(m row) bool { return m[0] == name || m[1] == "histogram" && m[0]+"_bucket" == name })
	if i < 0 ||
		slices.ContainsFunc(metricName.FindAllString(query, -1), func(other string) bool { return other != name }) {
		t.Errorf("%s does not name one real metric", query)
		return
	}
	for _, found := range labelNames.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(found[1]+found[2], ", ") {
			if label != "le" && !slices.Contains(strings.Split(all[i][2], ", "), label) {
				t.Errorf("%s: %s has no label %q", query, name, label)
			}
		}
	}
}

func TestAlertsNameRealMetricsAndHaveRunbooks(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	if err := yaml.Unmarshal([]byte(read(t, "manifests/chart/files/alerts.yaml")), &file); err != nil ||
		len(file.Groups) == 0 {
		t.Fatalf("%+v, %v", file, err)
	}
	all := metrics(t)
	for _, rule := range file.Groups[0].Rules {
		checkQuery(t, all, rule.Expr)
		if !strings.Contains(read(t, "docs/guides/monitoring.md"), "| `"+rule.Alert+"` |") {
			t.Errorf("%s has no runbook entry", rule.Alert)
		}
	}
}

func TestDashboardNamesRealMetrics(t *testing.T) {
	var file struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read(t, "manifests/chart/files/dashboard.json")), &file); err != nil ||
		len(file.Panels) == 0 {
		t.Fatalf("%+v, %v", file, err)
	}
	all := metrics(t)
	for _, panel := range file.Panels {
		for _, target := range panel.Targets {
			checkQuery(t, all, target.Expr)
		}
	}
}
