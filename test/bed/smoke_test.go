package bed_test

import (
	"testing"

	"moorage.dev/moorage/test/bed"
	"moorage.dev/moorage/test/fakecloud/ec2"
)

func TestSmoke(t *testing.T) {
	b := bed.Start(t, bed.Options{Cloud: ec2.New(), Beside: true, Proxy: true, Drivers: []string{"x.example.com"}})
	b.Nodes.StartAttacher("x.example.com")
	pv, claim, pod := b.CSIVolume("v", "1Gi", "c", "x.example.com"), b.Claim("c", "1Gi", "c"), b.Pod("p", "c")
	b.Create(pv, claim, pod)
	b.WaitRunning(pod)
	b.Delete(pod)
	b.WaitGone(pod)
	b.WaitDetached(pv)
	t.Log(b.Warnings(pod), b.Moorage.Log())
}
