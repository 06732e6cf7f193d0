package cinder

import (
	"strings"
	"testing"

	"moorage.dev/moorage/internal/cloud"
)

func TestRefusesCopy(t *testing.T) {
	type params = map[string]string
	backup, pinned := params{"type": "backup", "force-create": "True"}, params{"availability": "az1"}
	for _, test := range []struct {
		request cloud.CopyRequest
		want    string
	}{
		{cloud.CopyRequest{}, ""},
		{cloud.CopyRequest{OtherZone: true}, "type: backup"},
		{cloud.CopyRequest{To: params{"type": "ssd"}}, "type: backup"},
		{cloud.CopyRequest{Attached: true}, "force-create"},
		{cloud.CopyRequest{SnapshotParameters: backup, OtherZone: true, Attached: true, To: params{"type": "ssd"}}, ""},
		{cloud.CopyRequest{SnapshotParameters: backup, OtherZone: true, From: pinned, To: pinned}, "availability"},
	} {
		if got := refusesCopy(test.request); !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%+v: got %q", test.request, got)
		}
	}
}
