package config

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestEveryProblemIsNamed(t *testing.T) {
	got := fmt.Sprint(errors.Join(Problems(strings.Fields(
		"--duties=bind,attach --force-detach-after=-1s --namespace=A_B --metrics-bind-address=8080 --zone-map=nova"))...))
	for _, want := range []string{
		"needs --cloud", "--force-detach-after", "--namespace", "--metrics-bind-address", "--zone-map",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, got)
		}
	}
}
