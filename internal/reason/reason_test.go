package reason_test

import (
	"testing"

	"moorage.dev/moorage/internal/reason"
)

func TestMessageIsCauseAndFix(t *testing.T) {
	plain := reason.ClaimLost.Withf("volume %q is gone", "pv")
	why := plain.WithFix("Recreate volume %q", "pv")
	if why.Message != `volume "pv" is gone. Recreate volume "pv"` || why.Cause() != plain.Message {
		t.Errorf("got the message %q and the cause %q", why.Message, why.Cause())
	}
	if unchanged := plain.WithFix("%s", plain.Fix); unchanged != plain {
		t.Errorf("an empty instruction gave %+v", unchanged)
	}
}
