package grow

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/engine"
	"moorage.dev/moorage/internal/growth"
	"moorage.dev/moorage/internal/reason"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/volume"
	"moorage.dev/moorage/reconciler/duty"
)

// fill reports, 90 s later, that some percentage of the present filesystem is used.
func (s *scene) fill(percent float64) engine.Step {
	s.tb.Helper()
	s.now = s.now.Add(90 * time.Second)
	size := s.claim.Status.Capacity.Storage().Value()
	return s.report(ext4(size, int64(percent/100*float64(ext4(size, 0, 0).Capacity)), 10))
}

// finishResize does what the resizer and the kubelet do.
func (s *scene) finishResize() {
	s.tb.Helper()
	s.pv.Spec.Capacity, s.claim.Status.Capacity = sized(s.request()), sized(s.request())
	s.settle()
}

func (s *scene) expectSize(want int64) {
	s.tb.Helper()
	if s.request() != want {
		s.tb.Fatalf("the claim asks for %s, want %s", growth.Quantity(s.request()), growth.Quantity(want))
	}
}

func (s *scene) expectEvent(step engine.Step, code reason.Code, says string) {
	s.tb.Helper()
	if !slices.ContainsFunc(step.Events, func(e engine.Event) bool {
		return e.Why.Code == code && strings.Contains(e.Why.Message, says)
	}) {
		s.tb.Errorf("no event %s says %q: %+v", code.Name, says, step.Events)
	}
}

func annotate(key, value string) func(*scene) {
	return func(s *scene) { s.claim.Annotations[key] = value }
}

func ownedBy(owner growth.Owner, ownLimit bool) func(*scene) {
	return func(s *scene) {
		s.owner = owner
		if ownLimit {
			s.claim.Annotations[volume.AnnGrowLimit] = "500Gi"
		}
	}
}

func TestClaimThatIs85PercentFull(t *testing.T) {
	helm, flux := growth.Owner{Tool: growth.Helm, Name: "shop"}, growth.Owner{Tool: growth.FluxKustomization}
	excluded := growth.Owner{Tool: growth.FluxKustomization, Excluded: true}
	for name, c := range map[string]struct {
		change func(*scene)
		gib    int64
		code   reason.Code
		says   string
	}{
		"grows": {func(*scene) {}, 128, reason.Growing, "from 100Gi to 128Gi, because 84%"},
		"up to its class's limit": {func(s *scene) { s.class.Annotations[volume.AnnGrowLimit] = "110.9Gi" }, 110,
			reason.Growing, ""},
		"up to its own limit": {annotate(volume.AnnGrowLimit, "105Gi"), 105, reason.Growing, ""},
		"never past its class's limit": {func(s *scene) {
			s.class.Annotations[volume.AnnGrowLimit], s.claim.Annotations[volume.AnnGrowLimit] = "100Gi", "1Ti"
		}, 100, reason.GrowLimitReached, `on StorageClass "gp3"`},
		"at its own limit":  {annotate(volume.AnnGrowLimit, "100Gi"), 100, reason.GrowLimitReached, "on the claim"},
		"without a limit":   {change: func(s *scene) { s.class.Annotations = nil }, gib: 100},
		"opted out":         {change: annotate(volume.AnnGrowLimit, "Off"), gib: 100},
		"under grow-at":     {change: annotate(volume.AnnGrowAt, "90%"), gib: 100},
		"being deleted":     {change: func(s *scene) { s.claim.DeletionTimestamp = &s.claim.CreationTimestamp }, gib: 100},
		"being moved":       {change: func(s *scene) { s.pv.Annotations[moving.AnnMove] = "{}" }, gib: 100},
		"being resized":     {change: func(s *scene) { s.claim.Spec.Resources.Requests = sized(101 * gib) }, gib: 101},
		"malformed limit":   {annotate(volume.AnnGrowLimit, "lots"), 100, reason.GrowMisconfigured, "grow-limit: \"lots\""},
		"malformed grow-at": {annotate(volume.AnnGrowAt, "0.8"), 100, reason.GrowMisconfigured, "grow-at: \"0.8\""},
		"malformed class, good claim": {change: func(s *scene) {
			s.class.Annotations[volume.AnnGrowLimit], s.claim.Annotations[volume.AnnGrowLimit] = "1 Terra", "1Ti"
		}, gib: 100},
		"class forbids": {func(s *scene) { s.class.AllowVolumeExpansion = nil }, 100, reason.GrowthBlocked, "allowVolume"},
		"class is gone": {func(s *scene) {
			s.class, s.claim.Annotations[volume.AnnGrowLimit] = nil, "1Ti"
		}, 100, reason.GrowthBlocked, "no StorageClass"},
		"directory on NFS": {func(s *scene) { s.pv.Spec.CSI.Driver = "nfs.csi.k8s.io" }, 100, reason.GrowthBlocked, "shares"},
		"some quota left":  {func(s *scene) { s.ceiling.Bytes = 107*gib + 5 }, 107, reason.Growing, ""},
		"no quota left": {func(s *scene) {
			s.ceiling = growth.Ceiling{Bytes: 100*gib + 5, SetBy: `ResourceQuota "team"`}
		}, 100, reason.GrowthBlocked, `ResourceQuota "team"`},
		"Helm's":                     {ownedBy(helm, false), 100, reason.GrowthBlocked, "manifest to 128Gi"},
		"Helm's, with its own limit": {ownedBy(helm, true), 128, reason.Growing, `Helm release "shop"`},
		"of an unknown creator":      {ownedBy(growth.Owner{Tool: growth.UnknownTool}, false), 100, reason.GrowthBlocked, ""},
		"Flux's, with its own limit": {ownedBy(flux, true), 100, reason.GrowthBlocked, growth.FluxExclusion},
		"Flux's, excluded":           {ownedBy(excluded, false), 100, reason.GrowthBlocked, "a limit of its own"},
		"Flux's, with both":          {ownedBy(excluded, true), 128, reason.Growing, ""},
		"a HelmRelease's": {ownedBy(growth.Owner{Tool: growth.FluxHelmRelease}, true), 100, reason.GrowthBlocked,
			"delete"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, 100*gib, "500Gi")
			c.change(s)
			step := s.fill(84.9)
			s.expectSize(c.gib * gib)
			if c.code == reason.Growing {
				step = s.writes[len(s.writes)-1]
				if step.Harm != duty.GrowsDisk || len(step.RestsOn) == 0 {
					t.Errorf("a pause would not hold %+v", step)
				}
			}
			if c.code.Name != "" {
				s.expectEvent(step, c.code, c.says)
			} else if len(step.Events) > 0 {
				t.Errorf("unexpected events: %+v", step.Events)
			}
		})
	}
}

func TestStopsAtTheLargestDiskOfItsType(t *testing.T) {
	s := newScene(t, 1000*gib, "4Ti")
	s.class.Parameters = map[string]string{"Type": "Standard"}
	s.fill(90)
	s.expectSize(1024 * gib)
	s.finishResize()
	s.expectEvent(s.fill(90), reason.GrowLimitReached, "largest size")
}

func TestNeverGrowsForTheFiguresOfAWholeServer(t *testing.T) {
	s := newScene(t, 10*gib, "500Gi")
	s.pv.Spec.CSI.Driver = "files.example.com"
	step := s.report(ext4(1000*gib, 970*gib, 10))
	s.expectSize(10 * gib)
	s.expectEvent(step, reason.DiskFilling, "shares with other volumes")
}

func TestGrowsForInodes(t *testing.T) {
	s := newScene(t, 100*gib, "500Gi")
	s.report(ext4(100*gib, gib, ext4(100*gib, 0, 0).Inodes.Free/10*9))
	s.expectSize(135 * gib)
	s.expectEvent(s.writes[len(s.writes)-1], reason.Growing, "inodes")
}

func TestFiguresFromBeforeAStepCauseNoSecondStep(t *testing.T) {
	s := newScene(t, 100*gib, "500Gi")
	s.fill(81)
	old, raised := ext4(100*gib, 79*gib, 10), s.request()
	s.claim.Status.Capacity = sized(raised) // The cache shows the claim before the PV.
	s.settle()
	s.expectSize(raised)
	s.finishResize()
	s.changeLeader()
	var step engine.Step
	for range 10 {
		s.now = s.now.Add(90 * time.Second)
		step = s.report(old)
	}
	s.expectSize(raised)
	s.expectEvent(step, reason.GrowthBlocked, "its filesystem has only")
}

func TestKeepsTheLastChangeOfTheDayForAnEmergency(t *testing.T) {
	s := newScene(t, 100*gib, "16Ti")
	first := s.now
	for range 3 { // Changes that somebody else asked for count too.
		s.fill(50)
		s.claim.Spec.Resources.Requests = sized(s.request() + 20*gib)
		s.finishResize()
	}
	s.changeLeader()
	s.expectEvent(s.fill(85), reason.GrowthBlocked, "has had 3")
	s.expectSize(160 * gib)

	s.fill(96)
	if s.request() <= 160*gib {
		t.Fatal("the last change was not used")
	}
	s.finishResize()
	s.changeLeader()
	raised := s.request()
	step := s.fill(99)
	s.expectEvent(step, reason.GrowthBlocked, "has had 4")
	s.expectSize(raised)
	if step.Until.Before(first.Add(usage.Day)) || step.Until.After(s.now.Add(usage.Day)) {
		t.Errorf("it waits until %s", step.Until)
	}
	s.now = step.Until
	s.fill(99)
	if s.request() == raised {
		t.Error("it did not grow on the next day")
	}
}

func TestOtherCloudsHaveNoDailyLimit(t *testing.T) {
	s := newScene(t, 10*gib, "1Pi")
	s.pv.Spec.CSI.Driver, s.class.Provisioner = string(cloud.Cinder), string(cloud.Cinder)
	for i := range 20 {
		before := s.request()
		s.now = s.now.Add(time.Hour)
		s.fill(81)
		if s.request() == before {
			t.Fatalf("step %d was not taken", i)
		}
		s.finishResize()
	}
	if changes := usage.Of(s.pv).Disk.Changes; len(changes) > mostChanges {
		t.Errorf("the record has %d changes", len(changes))
	}
}

func TestGrowsEarlyOnlyForARiseThatGoesOn(t *testing.T) {
	s := newScene(t, 100*gib, "16Ti")
	for _, percent := range []float64{10, 10, 60, 60} {
		s.fill(percent)
	}
	s.expectSize(100 * gib)
	s.fill(67)
	s.fill(74)
	if s.request() == 100*gib {
		t.Error("a disk that is full in six minutes did not grow")
	}
}

func TestOneJumpAtMostDoubles(t *testing.T) {
	s := newScene(t, 100*gib, "16Ti")
	for _, percent := range []float64{10, 10, 85} {
		s.fill(percent)
	}
	s.expectSize(200 * gib)
}

func TestSteadyUsageCausesNoWrite(t *testing.T) {
	for _, around := range []float64{2, 49.9, 75, 85, 95, 99} {
		s, random := newScene(t, 100*gib, "100Gi"), rand.New(rand.NewPCG(1, 2))
		for i := range 1000 {
			if i == 240 {
				s.writes = nil
			}
			s.fill(around + between(random, -0.4, 0.4))
		}
		if len(s.writes) > 0 {
			t.Errorf("around %v%%, there were %d writes, as in %s", around, len(s.writes),
				s.writes[0].New.GetAnnotations()[usage.AnnUsage])
		}
	}
}

func TestForecastsASlowRise(t *testing.T) {
	s := newScene(t, 100*gib, growth.Off)
	var step engine.Step
	for percent := 70.0; percent < 86; percent += 0.025 { // That is 1% in an hour.
		step = s.fill(percent)
	}
	record := usage.Of(s.pv)
	if left := record.At.Add(record.FullIn()).Sub(s.now); (left - 14*time.Hour).Abs() > 10*time.Minute {
		t.Errorf("the disk is said to be full in %s, want 14h", left)
	}
	s.expectEvent(step, reason.DiskFilling, "full at about 2026-01-02T06:0")
	if len(s.writes) > 6 {
		t.Errorf("there were %d writes", len(s.writes))
	}
}

func TestSilenceIsUnknown(t *testing.T) {
	s := newScene(t, 100*gib, growth.Off)
	s.expectEvent(s.fill(100), reason.DiskFull, "100% of its 97.5Gi")
	s.changeLeader()
	s.class.Annotations[volume.AnnGrowLimit] = "1Ti"
	s.expectEvent(s.settle(), reason.DiskFull, "")
	s.now = s.now.Add(staleAfter)
	if step := s.settle(); len(step.Events) > 0 || !usage.Of(s.pv).Stale || usage.LevelOf(s.pv) != usage.Roomy {
		t.Errorf("the record is not stale: %+v, %+v", usage.Of(s.pv), step.Events)
	}
	s.expectSize(100 * gib)
}

func TestLyingKubeletStaysWithinTheLimit(t *testing.T) {
	for seed := range uint64(20) {
		s, random := newScene(t, 10*gib, "50Gi"), rand.New(rand.NewPCG(seed, 3))
		figure := func() int64 { return random.Int64N(1<<random.IntN(61)) + 1 }
		for range 100 {
			s.now = s.now.Add(time.Duration(figure() % int64(time.Hour)))
			capacity := []int64{figure(), s.request()}[random.IntN(2)]
			s.report(usage.Figures{
				Capacity: capacity, Bytes: usage.Meter{Used: figure(), Free: figure()},
				Inodes: usage.Meter{Used: figure(), Free: figure()},
			})
			s.finishResize()
		}
		for _, step := range s.writes {
			if step.Harm == "" {
				continue
			}
			if from, to := requestOf(step.Old), requestOf(step.New); to <= from || to > 50*gib {
				t.Fatalf("seed %d: %s", seed, step.Why.Message)
			}
		}
	}
}
