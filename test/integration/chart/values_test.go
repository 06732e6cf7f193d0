package chart_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"moorage.dev/moorage/test/framework/chart"
)

func TestPodValuesReachThePods(t *testing.T) {
	objects := render(t, chart.Everything)
	for _, d := range as[appsv1.Deployment](t, objects, "Deployment") {
		pod := d.Spec.Template
		own, spread := pod.Spec.Containers[len(pod.Spec.Containers)-1], pod.Spec.TopologySpreadConstraints
		for what, holds := range map[string]bool{
			"podLabels": pod.Labels["team"] == "platform" && pod.Labels["app.kubernetes.io/name"] == "moorage",
			"affinity":  pod.Spec.Affinity != nil,
			"spread": len(spread) == 1 && spread[0].MaxSkew == 2 &&
				spread[0].LabelSelector.String() == d.Spec.Selector.String(),
			"image.digest": strings.HasPrefix(own.Image, "moorage@sha256:"),
			"logLevel":     slices.Contains(own.Args, "--log-level=debug"),
			"the reconciler's own": d.Name != "moorage" ||
				pod.Spec.ServiceAccountName == "storage" && len(pod.Spec.Volumes) == 3 &&
					len(own.VolumeMounts) == 3 && slices.Contains(own.Args, "--scrub-image="+own.Image),
		} {
			if !holds {
				t.Errorf("%s: %s is wrong in %+v", d.Name, what, pod)
			}
		}
	}
	for _, binding := range as[rbacv1.RoleBinding](t, objects, "RoleBinding", "ClusterRoleBinding") {
		if name := binding.Subjects[0].Name; name != "storage" && name != "moorage-extender" {
			t.Errorf("%s is for %s", binding.Name, name)
		}
	}
}

func TestServiceAccount(t *testing.T) {
	made := as[corev1.ServiceAccount](t,
		render(t, `{serviceAccount: {name: "123", annotations: {a: b}}, aws: {roleARN: role}}`), "ServiceAccount")
	if len(made) != 1 || made[0].Name != "123" || len(made[0].Annotations) != 2 {
		t.Errorf("the accounts are %+v", made)
	}
	made = as[corev1.ServiceAccount](t, render(t, "{serviceAccount: {create: false}}"), "ServiceAccount")
	if len(made) > 0 {
		t.Errorf("with create=false, the accounts are %+v", made)
	}
}

func TestWebhookCanBeOff(t *testing.T) {
	text, _ := json.Marshal(
		render(t, "{webhook: {enabled: false, allowFrom: [192.0.2.0/24], certManager: {enabled: true}}}"))
	if !strings.Contains(string(text), "--components=reconciler") || strings.Contains(string(text), "webhook") ||
		strings.Contains(string(text), "secrets") {
		t.Errorf("the chart renders %s", text)
	}
}

// Whatever the chart takes, the binary takes. The chart may refuse only the values that are marked as bad.
func TestNoValueMakesTheBinaryExit(t *testing.T) {
	const aws, openstack = `{cloud: aws, clusterID: c, `, `{cloud: openstack, clusterID: c, credentials: {envSecret: s}, `
	long := strings.Repeat("a", 257)
	for form, values := range map[string]struct{ good, bad []string }{
		`{recycle: {delay: %s}}`: {[]string{"1d", "1D12h", "1.5d", "90m", "0", `"0"`},
			[]string{"1w", "-1s", "5", `""`, "999999999h", "null"}},
		`{undelete: {window: %s}}`: {[]string{"7d", "0"}, []string{"week"}},
		`{fence: {after: %s}}`:     {[]string{"1d", "1m30s"}, []string{"0", "10ms", "0s"}},
		`{recycle: {uid: %s}}`:     {[]string{"2147483647"}, []string{"2147483648"}},
		`{recycle: {skip: [%s]}}`: {[]string{".snapshot", "./lost+found/", `""`},
			[]string{"a/b", "..", `"*"`, `"a,b"`, "./", "/"}},
		`{recycle: {namespace: %s}}`: {[]string{"scrub"}, []string{"Scrub_1"}},
		`{image: {repository: %s}}`:  {[]string{"example.com:5000/moorage"}, []string{`"a b"`}},
		`{zoneMap: %s}`: {[]string{`{a: ["*"], b: [c, d]}`},
			[]string{`{a: []}`, `{a: [" "]}`, `{a=b: [c]}`, `{"": [c]}`, `{a: ["b,"]}`}},
		`{webhook: %s}`: {
			[]string{
				`{url: "https://[fd00::1]:9443/"}`, `{url: "https://Moorage.example.com"}`, `{exemptNamespaces: [a, " b"]}`,
			},
			[]string{
				`{url: "http://a"}`, `{url: "https://a?b"}`, `{url: "https://[:]"}`, `{exemptNamespaces: [A]}`, `{port: 8080}`,
				`{port: null}`,
			},
		},
		`{%s}`: {
			[]string{`extraTags: {a: b}`},
			[]string{
				`cloud: aws, clusterID: " "`, `cloud: openstack, clusterID: c`, `hostNetwork: true, healthPort: 80`,
				`logLevel: loud`,
			},
		},
		aws + `%s}`: {[]string{`volumeNamePrefix: a.b-`}, []string{
			`volumeNamePrefix: a..b`, `volumeNamePrefix: a.`, `sidecarLeaseNamespace: ""`, `attacherLeaseNamespace: A`,
		}},
		aws + `extraTags: {%s}}`: {[]string{`Name: x`},
			[]string{`"AWS:x": y`, `kubernetes.io/a: b`, `" ": b`, long[:129] + `: b`, `a: ` + long, `a: "b,c"`}},
		openstack + `extraTags: {%s}}`: {[]string{long[:255] + `: b`},
			[]string{`cinder.csi.openstack.org/cluster: b`, `a: ` + long[:256]}},
		aws + `extraTags: {a: '%s'}}`: {
			[]string{`{{ .PVCNamespace | field "," 0 | toUpper }}`, `{{ if contains "range" .PVCName }}a{{ else }}b{{ end }}`},
			[]string{
				`{{ .PVName`, `{{ upper .PVName }}`, `{{ range .PVName }}{{ end }}`, `{{ if .PVName }}`, `{{ "a }}`,
				`{{ $a }}`, `{{ }}`,
			},
		},
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			for _, value := range slices.Concat(values.good, values.bad) {
				filled := strings.Replace(form, "%s", value, 1)
				objects, err := chart.Objects(t.Context(), filled)
				if (err == nil) != slices.Contains(values.good, value) {
					t.Errorf("%s: the chart's error is %v", filled, err)
				}
				for _, d := range as[appsv1.Deployment](t, objects, "Deployment") {
					if problems := checkFlags(d.Spec.Template.Spec.Containers[0].Args[1:]); len(problems) > 0 {
						t.Errorf("%s: %v", filled, problems)
					}
				}
			}
		})
	}
}
