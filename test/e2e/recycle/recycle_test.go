// Package recycle tests recycling and moorage release on a real control plane, in both modes.
package recycle

import (
	"maps"
	"testing"

	"moorage.dev/moorage/test/framework/bed"
)

// inBothModes may all run at once.
var inBothModes = map[string]func(stage){
	"RetainedVolumeIsHandedBack":         handBack,
	"ReleaseIsRefusedWhileInUse":         handBackInUse,
	"RecyclerWipesVolumeInUse":           volumeInUse,
	"SameNameClaimBlocksRecycling":       sameNameClaim,
	"OneFailedRecycleIsPermanent":        refusedPod,
	"HostPathScrubbedOnWrongNode":        hostPaths,
	"FailureIsShownAndRetried":           failedScrub,
	"CSIVolumeWaitsForItsDetach":         csiVolume,
	"LocalVolume":                        localVolume,
	"BlockVolumeIsRefused":               blockVolume,
	"ReservationSurvives":                reservation,
	"SharedDirectoryWaitsForOtherTenant": sharedDirectory,
	"CancelledWhileThePodStarts":         cancelledInFlight,
	"VanishedPodBlocksUntilCleared":      vanishedPod,
	"EvictedPodIsReplaced":               evictedPod,
	"DeletedScrubClaimIsReplaced":        deletedScrubClaim,
	"DeletedVolumeLeavesNothing":         deletedVolume,
}

func start(t *testing.T, beside bool) stage {
	b := bed.Start(t, bed.Options{
		Beside: beside, Proxy: true, Drivers: []string{driver}, Flags: []string{"--scrub-concurrency=20"},
	})
	t.Cleanup(b.Nodes.StartAttacher(driver))
	return stage{b, beside}
}

func TestReplaceMode(t *testing.T) {
	t.Parallel()
	s := start(t, false)
	tests := maps.Clone(inBothModes)
	tests["InlineMountHoldsTheScrub"] = inlineMount
	tests["ParentVolumeHoldsTheScrub"] = parentVolume
	tests["AnnotatedVolume"] = annotatedLater
	tests["ReleaseToAnotherClaim"] = handOver
	s.together(t, tests)
	s.run(t, "KilledAtEveryWrite", killedAtEveryWrite)
	s.run(t, "ConcurrencyIsBounded", concurrency)
	s.run(t, "DeadlineEndsAnAttempt", deadline)
	s.run(t, "SkippingIsOptIn", skipping)
}

func TestBesideMode(t *testing.T) {
	t.Parallel()
	s := start(t, true)
	tests := maps.Clone(inBothModes)
	tests["PolicyRecycleIsLeftToStock"] = leftToStock
	tests["StockRecyclerPodHoldsTheVolumeBack"] = stockPod
	s.together(t, tests)
	s.run(t, "CancelledDuringTheDelay", delay)
}
