package growth_test

import (
	"strings"
	"testing"

	"moorage.dev/moorage/internal/growth"
)

func TestParseTemplateSizes(t *testing.T) {
	const both = "data=200Gi,logs=20Gi"
	one, two := []string{"data"}, []string{"data", "logs"}
	for _, c := range []struct {
		text          string
		templates     []string
		want, problem string
	}{
		{text: both, templates: two, want: both},
		{text: " LOGS = 20 GiB ; Data=200gi,\r\n", templates: two, want: both},
		{text: "data: 200Gi\r\nlogs: 20Gi\r\n", templates: two, want: both},
		{text: "data=200 Gi logs=20Gi", templates: two, want: both},
		{text: "logs=1.5TB", templates: two, want: "logs=1500G"},
		{text: "200Gi", templates: one, want: "data=200Gi"},
		{text: " ", templates: two},
		{text: "200Gi", templates: two, problem: "is not TEMPLATE=SIZE"},
		{text: "data=200", templates: one, problem: "has no unit"},
		{text: "data=1,500Gi", templates: one, problem: "has no unit"},
		{text: "data=", templates: one, problem: "is not a size"},
		{text: "data=-1Gi", templates: one, problem: "is not a size"},
		{text: "data=1Gi,data=2Gi", templates: one, problem: "more than one size"},
		{text: "data=200Gi,log=20Gi", templates: two, problem: `no claim template "log", only data, logs`},
		{text: "data=200Gi", problem: "no volumeClaimTemplates"},
	} {
		sizes, err := growth.ParseTemplateSizes(c.text, c.templates)
		if sizes.String() != c.want || (err == nil) != (c.problem == "") {
			t.Errorf("%q gives %q and %v, want %q", c.text, sizes, err, c.want)
		}
		if err != nil && (!strings.Contains(err.Error(), c.problem) || !strings.HasPrefix(err.Error(), growth.AnnSize)) {
			t.Errorf("%q gives the error %q, want the annotation's name and %q", c.text, err, c.problem)
		}
	}
}
