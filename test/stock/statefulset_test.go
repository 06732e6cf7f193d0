//go:build real

package stock_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/stock"
)

// setsAtOnce bounds the StatefulSets on which commands run together, on one bed.
const setsAtOnce = 10

// series is the cuts that one StatefulSet gets: after write first, and then after every stride further writes, until
// the command has fewer writes. With no stride, it is one cut.
type series struct{ first, stride int }

// cutTests are the ways to cut a command and go on. To cut after every write takes stride series. The strides are even,
// so that the writes alternate between the two modes.
var cutTests = []struct {
	name   string
	play   func(*managedSet, series) (cuts int)
	shape  shape
	stride int
	// sample has the series for each of modes, unless every cut is asked for.
	sample [2]series
}{
	{"a move is undone", (*managedSet).undoesCutMoves, shape{replicas: 3}, 24, [2]series{{first: 75}}},
	{"a move is run again", (*managedSet).resumesCutMove, shape{replicas: 3}, 4, [2]series{1: {5, 24}}},
	{"an undelete is undone", (*managedSet).undoesCutUndeletes, shape{replicas: 3}, 12, [2]series{1: {first: 68}}},
	{"an undelete is run again", (*managedSet).resumesCutUndelete, shape{replicas: 3}, 4, [2]series{{3, 12}}},
	{"a conversion is run again", (*managedSet).resumesCutConversion, shape{replicas: 3, inTree: true}, 4,
		[2]series{{4, 16}, {12, 16}}},
	// A replica whose conversion has finished stays converted, so a second replica would show nothing new.
	{"a conversion is undone", (*managedSet).undoesCutConversions, shape{replicas: 1, inTree: true}, 4, [2]series{}},
}

var policies = []appsv1.PodManagementPolicyType{appsv1.ParallelPodManagement, appsv1.OrderedReadyPodManagement}

// TestAStatefulSetUnderFlux recovers and moves a StatefulSet that Flux manages, and cuts the commands after their
// writes.
func TestAStatefulSetUnderFlux(t *testing.T) {
	t.Parallel()
	for m, mode := range modes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			var cases []map[string]func(*bed.Bed) // AtMost starts them in this order.
			planned := 0
			add := func(name string, play func(*bed.Bed)) {
				planned++
				if isInPart(t, planned) {
					cases = append(cases, map[string]func(*bed.Bed){name: play})
				}
			}
			add("it is pruned, recovered and moved", isRecoveredAndMoved)
			for _, test := range cutTests {
				for _, s := range chooseSeries(m, test.stride, test.sample[m]) {
					shape := test.shape
					shape.policy = policies[s.first/len(modes)%len(policies)]
					add(fmt.Sprintf("%s from write %d", test.name, s.first), func(b *bed.Bed) {
						b.T().Logf("%d cuts", test.play(deploy(b, shape), s))
					})
				}
			}
			shared, _ := startSidecars(t, mode)
			bed.AtMost(setsAtOnce, t, shared, plainBed, cases...)
			if mode == "replace" {
				checkNoMisboundWarning(shared)
			}
		})
	}
}

func plainBed(_ *testing.T, b *bed.Bed) *bed.Bed { return b }

// chooseSeries returns the series of one of cutTests for the mode of that index.
func chooseSeries(mode, stride int, sample series) (chosen []series) {
	if !everyCut() && sample.first > 0 {
		return []series{sample}
	}
	for first := 1 + mode; everyCut() && first <= stride; first += len(modes) {
		chosen = append(chosen, series{first, stride})
	}
	return chosen
}

func (m *managedSet) undeleteCommand() string {
	return m.moorage("undelete sts/db --replace --evict --disable-eviction")
}

func (m *managedSet) moveCommand() string {
	return m.moorage("move sts/db --evict --to-class " + m.fast.Name)
}

func (m *managedSet) convertCommand() string { return m.moorage("move sts/db --evict --to-csi") }

func (m *managedSet) undoCommand() string { return m.moorage("move sts/db --evict --undo") }

// losesItsData prunes the StatefulSet and applies it again. It returns the empty disks on which the pods then run.
func (m *managedSet) losesItsData() sets.Set[string] {
	m.T().Helper()
	m.prune()
	empty := m.startFromNothing()
	if empty.HasAny(m.original.UnsortedList()...) {
		m.T().Fatalf("the StatefulSet began on %q, and now has %q", sets.List(m.original), sets.List(empty))
	}
	return empty
}

// isRestored also checks that no claim in Moorage's namespace still holds a volume.
func (m *managedSet) isRestored() {
	m.T().Helper()
	m.settlesOn(m.original)
	m.leavesOnly(func(pv *corev1.PersistentVolume) bool { return pv.Spec.ClaimRef.Namespace == m.Namespace })
}

// oneAtATime has the rules for a move, or for its undoing.
func (m *managedSet) oneAtATime(undoing bool) {
	m.follow(rules{older: undoing, leastReady: m.replicas - 1})
}

func isRecoveredAndMoved(b *bed.Bed) {
	m := deploy(b, shape{replicas: 3, policy: appsv1.OrderedReadyPodManagement})
	empty := m.losesItsData()
	m.keepApplying(applyOften)
	deleteAsPrinted := func(r run) {
		m.deleteKept(func([]*corev1.PersistentVolume) { m.paste(m.printed(r, `kubectl patch pv .*`)...) })
	}

	m.follow(rules{leastReady: m.replicas})
	refused := m.expect(1, m.moorage("undelete sts/db --replace --evict"), "PodDisruptionBudget")
	if refused.writes > 0 {
		m.T().Errorf("the refused undelete made %d writes", refused.writes)
	}
	m.settlesOn(empty)
	m.follow(rules{older: true})
	restored := m.expect(0, m.printed(refused, `moorage undelete .*`)[0])
	m.isRestored()
	deleteAsPrinted(restored)

	m.oneAtATime(false)
	moved := m.expect(0, m.moveCommand())
	m.settlesOnCopies()
	deleteAsPrinted(moved)
	m.T().Logf("the undelete made %d writes, and the move %d", restored.writes, moved.writes)
}

// resumeUntilDone cuts a command, and cuts each rerun at the series' next write, until a run is left to finish. A rerun
// first takes over each record, and those writes are not counted.
func (m *managedSet) resumeUntilDone(line string, s series) (cuts int) {
	m.T().Helper()
	defer m.keepApplying(applySeldom)()
	for writes := s.first; ; writes = s.stride {
		records := m.recorded()
		r := m.goOn(line, afterWrite(records+writes))
		switch finishedEarlier := cuts > 0 && records == 0 && strings.Contains(r.output, "no deleted claim"); {
		case r.wasCut:
			cuts++
			m.afterCut()
		case r.exitCode == 0 || finishedEarlier:
			return cuts
		default:
			m.T().Fatalf("%s has failed", line)
		}
	}
}

func (m *managedSet) resumesCutUndelete(s series) (cuts int) {
	m.losesItsData()
	m.follow(rules{older: true})
	cuts = m.resumeUntilDone(m.undeleteCommand(), s)
	m.isRestored()
	return cuts
}

func (m *managedSet) resumesCutMove(s series) (cuts int) {
	m.oneAtATime(false)
	cuts = m.resumeUntilDone(m.moveCommand(), s)
	m.settlesOnCopies()
	return cuts
}

// undoesCutUndeletes ends with a whole undelete, which shows that the deleted claims were still restorable.
func (m *managedSet) undoesCutUndeletes(s series) (cuts int) {
	empty := m.losesItsData()
	m.keepApplying(applySeldom)
	m.follow(rules{older: true})
	for last := s.first; m.cut(m.undeleteCommand(), afterWrite(last)).wasCut; last += s.stride {
		cuts++
		m.afterCut()
		if m.recorded() == 0 && m.waitReady(m.replicas).Equal(m.original) {
			break // The cut came after the very last write.
		}
		m.expect(0, m.moorage("undelete sts/db --undo --evict --disable-eviction"))
		m.settlesOn(empty)
		if s.stride == 0 {
			last = 0
		}
	}
	m.isRestored()
	return cuts
}

func (m *managedSet) undoesCutMoves(s series) (cuts int) {
	m.keepApplying(applySeldom)
	for last := s.first; ; last += s.stride {
		m.oneAtATime(false)
		r := m.cut(m.moveCommand(), afterWrite(last))
		if r.wasCut {
			cuts++
		}
		m.afterCut()
		m.oneAtATime(true)
		if m.goOn(m.undoCommand(), uncut).exitCode != 0 {
			m.T().Fatalf("the move was not undone")
		}
		m.settlesOn(m.original)
		if !r.wasCut || s.stride == 0 {
			return cuts
		}
		m.deleteKept(func(kept []*corev1.PersistentVolume) {
			for _, pv := range kept {
				m.Update(pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete })
			}
		})
	}
}

func (m *managedSet) countInTree() int {
	return len(slices.DeleteFunc(m.volumes(),
		func(pv corev1.PersistentVolume) bool { return pv.Spec.AWSElasticBlockStore == nil }))
}

func (m *managedSet) resumesCutConversion(s series) (cuts int) {
	if inTree := m.countInTree(); inTree != m.original.Len() {
		m.T().Fatalf("the provisioner has made %d in-tree volumes", inTree)
	}
	m.oneAtATime(false)
	cuts = m.resumeUntilDone(m.convertCommand(), s)
	m.isConverted()
	return cuts
}

func (m *managedSet) undoesCutConversions(s series) (cuts int) {
	stop := m.keepApplying(applySeldom)
	for last := s.first; m.countInTree() == m.original.Len(); last += s.stride {
		if m.cut(m.convertCommand(), afterWrite(last)).wasCut {
			cuts++
		}
		m.afterCut()
		r := m.goOn(m.undoCommand(), uncut)
		if strings.Contains(r.output, "is nearly finished, and cannot be undone") {
			r = m.goOn(m.printed(r, `moorage move .*`)[0], uncut)
		}
		if r.exitCode != 0 {
			m.T().Fatalf("the conversion was neither undone nor finished")
		}
		m.settlesOn(m.original)
	}
	m.expect(0, m.convertCommand())
	stop()
	m.isConverted()
	return cuts
}

// isConverted shows that the volumes are ordinary CSI volumes: they have snapshots, and their disks go with the claims.
func (m *managedSet) isConverted() {
	m.T().Helper()
	m.settlesOn(m.original)
	if inTree := m.countInTree(); inTree > 0 {
		m.T().Fatalf("%d volumes are still in-tree", inTree)
	}
	claim := m.claims()[0]
	snapshot, disk := stock.Snapshot("backup", claim), diskID(m.WaitBound(claim))
	m.Create(snapshot)
	stock.WaitReady(m.Bed, snapshot)
	if taken := m.fake.SnapshotsOf(disk); len(taken) != 1 {
		m.T().Errorf("disk %s has the snapshots %q", disk, taken)
	}
	m.Delete(snapshot)
	m.WaitGone(snapshot)

	m.prune()
	for _, claim := range m.claims() {
		m.expect(0, m.moorage("purge pvc/"+claim.Name))
	}
	m.leavesOnly(func(*corev1.PersistentVolume) bool { return false })
}
