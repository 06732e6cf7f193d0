//go:build real

package stock_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/cluster"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/process"
)

const alertsFile = "../../manifests/chart/files/alerts.yaml"

// healthy has one sample a minute of each series that an alert reads, in promtool's notation.
var healthy = map[string]string{
	`moorage_duty_active{duty="bind",pod="leader"}`:                                    "1x2000",
	`moorage_duty_active{duty="bind",pod="standby"}`:                                   "0x2000",
	`moorage_watch_failing{kind="Pod"}`:                                                "0x2000",
	`moorage_stock_controller_active{controller="binder"}`:                             "0x2000",
	`moorage_oldest_wait_seconds{controller="bind",reason="Waits",trouble="false"}`:    "0+60x2000",
	`moorage_oldest_wait_seconds{controller="bind",reason="Retrying",trouble="true"}`:  "0x2000",
	`moorage_stuck{reason="FailedMount"}`:                                              "0x3 1x5 0x2000",
	`moorage_stuck{reason="NobodyHasDuty"}`:                                            "0x2000",
	`moorage_stuck{reason="EarlierDataKept"}`:                                          "0x2000",
	`moorage_stuck{reason="PauseForgotten"}`:                                           "0x2000",
	`moorage_stuck{reason="EtcdRestored"}`:                                             "0x2000",
	`moorage_filling_claims{namespace="shop",level="filling"}`:                         "_x3 1x3 stale",
	`moorage_filling_claims{namespace="shop",level="full"}`:                            "_x2000",
	`moorage_kubelets{state="answering"}`:                                              "9x2000",
	`moorage_kubelets{state="failing"}`:                                                "0x3 1x10 0x2000",
	`moorage_fence_stops_total`:                                                        "0x2000",
	`moorage_cloud_calls_total{operation="attach",result="OK"}`:                        "0+100x2000",
	`moorage_cloud_calls_total{operation="attach",result="Throttled"}`:                 "0+10x2000",
	`moorage_cloud_calls_total{operation="attach",result="Denied"}`:                    "0x3 1x2000",
	`moorage_failover_machines{state="under_way"}`:                                     "1x2000",
	`moorage_failover_machines{state="no_proof"}`:                                      "0x2000",
	`moorage_drift_findings{kind="Vanished"}`:                                          "0x2000",
	`moorage_orphan_disks`:                                                             "0x2000",
	`moorage_certificate_expiry_timestamp_seconds{certificate="serving",pod="leader"}`: "31536000x2000",
}

// troubles replace the values of the healthy series that hold some text. Up to the minute quiet, no alert may fire.
var troubles = map[string]struct {
	series, values string
	quiet, fires   int
}{
	"MoorageDown":                    {"moorage_duty_active", "1x10 stale", 15, 17},
	"MoorageDutyNotDone":             {`duty="bind",pod="leader"`, "1x10 0x30", 15, 17},
	"MoorageCannotWatch":             {"watch_failing", "0x10 1x30", 12, 14},
	"MoorageStockControllerActive":   {"stock_controller", "0x10 1x30", 10, 11},
	"MoorageVolumeStuck":             {"FailedMount", "0x10 3x30", 20, 22},
	"MoorageNobodyHasDuty":           {"NobodyHasDuty", "0x10 1x30", 12, 14},
	"MoorageEarlierDataWillBeErased": {"EarlierDataKept", "0x10 1x30", 10, 11},
	"MoorageDiskFilling":             {`level="filling"`, "_x11 2x30", 15, 17},
	"MoorageDiskFull":                {`level="full"`, "_x11 1x30", 10, 11},
	"MoorageUsageUnknown":            {`state="failing"`, "0x10 1x30", 25, 27},
	"MooragePauseForgotten":          {"PauseForgotten", "0x10 1x30", 10, 11},
	"MoorageEtcdRestored":            {"EtcdRestored", "0x10 1x30", 10, 11},
	"MoorageMachineFenced":           {"fence_stops", "0x10 1x30", 10, 11},
	"MoorageStepsFailing":            {`trouble="true"`, "0+60x30", 15, 16},
	"MoorageCloudDenied":             {"Denied", "0x10 1+1x30", 20, 22},
	"MoorageCloudThrottled":          {"Throttled", "0+50x30", 15, 17},
	"MoorageFailoverHeld":            {"no_proof", "0x10 1x30", 15, 17},
	"MoorageDrift":                   {"drift_findings", "0x10 1x30", 20, 22},
	"MoorageOrphanDisks":             {"orphan_disks", "0x10 1x2000", 1450, 1452},
	"MoorageCertificateExpiring":     {"certificate", "1210200x100", 70, 72},
}

func TestEachAlertFiresWhenItShould(t *testing.T) {
	t.Parallel()
	rules, err := os.ReadFile(alertsFile)
	if err != nil {
		t.Fatal(err)
	}
	const firing = `count by (alertname) (ALERTS{alertstate="firing"})`
	var text strings.Builder
	text.WriteString("rule_files: [alerts.yaml]\ntests:\n")
	add := func(name, series, values string, quiet int) {
		fmt.Fprintf(&text, "- name: %s\n  interval: 1m\n  input_series:\n", name)
		for each, samples := range healthy {
			if series != "" && strings.Contains(each, series) {
				samples = values
			}
			fmt.Fprintf(&text, "  - {series: %q, values: %q}\n", each, samples)
		}
		fmt.Fprintf(&text, "  promql_expr_test:\n  - {expr: %q, eval_time: %dm}\n",
			fmt.Sprintf(`count_over_time(ALERTS{alertstate="firing"}[%dm])`, quiet), quiet)
	}
	add("healthy", "", "", 1500)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(rules), -1) {
		trouble, known := troubles[alert[1]]
		if !known {
			t.Fatalf("%s has no test", alert[1])
		}
		add(alert[1], trouble.series, trouble.values, trouble.quiet)
		fmt.Fprintf(&text, "  - {expr: %q, eval_time: %dm, exp_samples: [{labels: '{alertname=%q}', value: 1}]}\n",
			firing, trouble.fires, alert[1])
	}
	dir := t.TempDir()
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "alerts.yaml"), rules, 0o600),
		os.WriteFile(filepath.Join(dir, "test.yaml"), []byte(text.String()), 0o600)); err != nil {
		t.Fatal(err)
	}
	if output, err := exec.Command("promtool", "test", "rules", filepath.Join(dir, "test.yaml")).
		CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}

type prometheus struct {
	*bed.Bed
	address string
}

func startPrometheus(t *testing.T, b *bed.Bed) prometheus {
	address, err := process.FreeAddress()
	b.Must(err)
	rules, err := filepath.Abs(alertsFile)
	b.Must(err)
	dir := t.TempDir()
	b.Must(os.WriteFile(filepath.Join(dir, "config.yaml"),
		fmt.Appendf(nil, "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\n"+
			"scrape_configs: [{job_name: moorage, static_configs: [{targets: [%q]}]}]\n",
			rules, b.Moorage.Flag("metrics-bind-address")), 0o600))
	server, err := process.Start(exec.Command("prometheus", "--config.file="+filepath.Join(dir, "config.yaml"),
		"--storage.tsdb.path="+filepath.Join(dir, "data"),
		"--web.listen-address="+address), filepath.Join(dir, "log"))
	b.Must(err)
	t.Cleanup(server.Kill)
	b.Must(server.WaitReady(t.Context(), process.Answers(http.DefaultClient, "http://"+address+"/-/ready")))
	return prometheus{b, address}
}

// count returns the number of series in a query's answer. A query that Prometheus refuses fails the test.
func (p prometheus) count(query string) int {
	text, err := process.Get(p.T().Context(), http.DefaultClient,
		"http://"+p.address+"/api/v1/query?query="+url.QueryEscape(query))
	if err != nil {
		p.T().Fatalf("%s: %v", query, err)
	}
	var answer struct {
		Data struct{ Result []json.RawMessage }
	}
	p.Must(json.Unmarshal([]byte(text), &answer))
	return len(answer.Data.Result)
}

func (p prometheus) await(query string) { p.Until(query, func() bool { return p.count(query) > 0 }) }

func TestPrometheusScrapesMoorage(t *testing.T) {
	t.Parallel()
	b := bed.Start(t, bed.Options{Cloud: ec2.New()})
	p, class := startPrometheus(t, b), b.DelayedClass("disks")
	pod := b.Pod("app", "data")
	b.Create(class, b.Claim("data", "1Gi", class.Name), pod)
	b.WaitRunning(pod)
	p.await(`moorage_claims{phase="Bound"} == 1 and on () moorage_attachments{state="attached"} == 1`)
	p.Until("every alert to clear", func() bool { return p.count("ALERTS") == 0 })

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	b.Must(json.Unmarshal([]byte(readFile(b, "manifests/chart/files/dashboard.json")), &dashboard))
	queries := regexp.MustCompile("`([^`]*moorage_[^`]*)`").
		FindAllStringSubmatch(readFile(b, "docs/guides/monitoring.md"), -1)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, []string{"", strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	answered := 0
	for _, query := range queries {
		answered += min(1, p.count(query[1]))
	}
	if answered < len(queries)/3 {
		t.Errorf("only %d of the %d queries in the dashboard and the manual have an answer", answered, len(queries))
	}

	b.Must(b.Cluster.StartControllers(t.Context(), cluster.Stock()))
	p.await(`ALERTS{alertname="MoorageStockControllerActive",alertstate="firing"}`)
	b.Moorage.Kill()
	p.await(`ALERTS{alertname="MoorageDown"}`)
}
