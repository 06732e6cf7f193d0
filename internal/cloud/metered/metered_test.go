package metered

import (
	"context"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"moorage.dev/moorage/internal/cloud"
)

type throttling struct{ cloud.Provider }

func (throttling) Detach(context.Context, cloud.DiskID, cloud.InstanceID) error {
	return &cloud.Error{Kind: cloud.Throttled}
}

func TestErrorsPassThroughAndAreCounted(t *testing.T) {
	if err := Wrap(throttling{}).Detach(t.Context(), "d", "i"); cloud.KindOf(err) != cloud.Throttled {
		t.Errorf("got %v", err)
	}
	families, err := metrics.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		if series := family.GetMetric()[0]; family.GetName() == "moorage_cloud_calls_total" &&
			series.GetLabel()[1].GetValue() == string(cloud.Throttled) && series.GetCounter().GetValue() > 0 {
			return
		}
	}
	t.Error("no throttled call was counted")
}
