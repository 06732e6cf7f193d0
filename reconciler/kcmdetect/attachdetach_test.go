package kcmdetect

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"moorage.dev/moorage/internal/cache"
	pt "moorage.dev/moorage/internal/placement/placementtest"
	"moorage.dev/moorage/internal/volume"
)

func TestForgedEventsCostLittle(t *testing.T) {
	var (
		c       attachCheck
		now     = time.Unix(1e9, 0)
		delayed time.Duration
	)
	for range int(time.Hour / time.Second) {
		c.requestCheck()
		now = now.Add(time.Second)
		if now.Before(c.beginHeadStart(now)) {
			delayed += time.Second
		}
	}
	if most := (freeChecks + time.Hour/checkEvery) * headStart; delayed == 0 || delayed > most {
		t.Errorf("attaches were left to stock for %s of an hour, want some, and at most %s", delayed, most)
	}
}

func TestWithoutAHintThereIsOneCheck(t *testing.T) {
	var c attachCheck
	now := time.Unix(1e9, 0)
	first, later := c.beginHeadStart(now), c.beginHeadStart(now.Add(time.Hour))
	if !first.After(now) || !later.Equal(first) {
		t.Errorf("stock's head starts end at %s and at %s", first, later)
	}
}

func TestOnlyAnAttachmentThatWasDueShowsAController(t *testing.T) {
	node := pt.With(pt.BareNode("n1", ""),
		func(n *corev1.Node) { n.Annotations = map[string]string{volume.AnnManagedAttach: "true"} })
	pod, va := pt.PodOn("n1", "app", "data"), pt.Attached("data", "n1")
	own := pt.With(va.DeepCopy(),
		func(va *storagev1.VolumeAttachment) { va.Annotations = map[string]string{volume.AnnNodeUID: "n1"} })
	for name, c := range map[string]struct {
		va   *storagev1.VolumeAttachment
		more pt.Objects
		want bool
	}{
		"a pod waits for it":          {va, pt.Objects{pod}, true},
		"Moorage made it":             {own, pt.Objects{pod}, false},
		"restored before its pod":     {va, nil, false},
		"made by hand, to end a hold": {va, pt.Objects{pod, pt.Attached("data", "n2")}, false},
	} {
		cluster := cache.New(slices.Concat(pt.Bound(pt.Volume("data")), c.more, pt.Objects{node, c.va})...)
		if got := createdAheadOfMoorage(cluster, c.va); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
