package operation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/cache"
	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/config"
	"moorage.dev/moorage/internal/records/moving"
	"moorage.dev/moorage/internal/records/published"
	"moorage.dev/moorage/reconciler/rebind"
)

// planner makes the plan. After its first failed read it reads nothing more, and its plan is thrown away, so the checks
// need no error handling of their own.
type planner struct {
	Options
	Request
	cluster  *cache.Cluster
	ctx      context.Context
	err      error
	settings *config.Run

	// named has the claims that the request names.
	named           map[string]bool
	namespaces      map[string]*namespace
	listed          []cache.Kind
	snapshotClasses *snapshotv1.VolumeSnapshotClassList
	// records has the operations under way, by PV.
	records map[string]*moving.Record
	// busy maps each claim name that an operation under way has to that operation's PVs.
	busy map[types.NamespacedName][]string
	// busyOwners maps each pod or StatefulSet that an operation under way restarts to that operation's PVs.
	busyOwners map[string][]string
	// earlier maps a claim's UID to the PVs whose records of a finished move name that claim.
	earlier map[types.UID][]string

	// template is the part that all new records share.
	template moving.Record
	entries  []*entry
	planned  map[string]*entry
	// resumedGroups has the groups under way that the plan carries on with, or takes back.
	resumedGroups sets.Set[string]
	// workloads are in the order in which they run.
	workloads []*workload
	notes     []string
	// renamed lists the PVs whose disk was created for a claim of another name.
	renamed []*corev1.PersistentVolume
	inPlace changeInPlace
	// chosenZones has the zones that --from-zone has chosen for the replicas of each StatefulSet.
	chosenZones map[string][]cloud.Zone
	// refusals are those that belong to no workload.
	refusals []error
	// leftOut has the refusals that do not stop the other workloads.
	leftOut []error
}

// entry is one PV of the plan.
type entry struct {
	rebind.Entry
	// result is the PV that the claim To is expected to get.
	result *corev1.PersistentVolume
	// anyZone says that the placement check chooses the copy's zone.
	anyZone bool
	// replaces says that the plan deletes a claim which has the name To, and which nobody else has deleted.
	replaces bool
	// ambiguity is set if several deleted claims had the name, and none was chosen.
	ambiguity string
	// refusal is set for a claim that is selected, but cannot be planned.
	refusal error
}

func (e *entry) gives() bool { return e.Record.Role == moving.Gives }

func (e *entry) copies() bool {
	return e.gives() && e.Record.Kind == moving.Move && e.Record.Copy != nil
}

// isErased reports whether an unfinished operation's PV can no longer be saved.
func (e *entry) isErased() bool { return e.Seen != nil && rebind.BeingErased(e.Checked) }

// names returns the names of the claims that an entry changes.
func (e *entry) names() []types.NamespacedName {
	r := e.Record
	if r.Kind == moving.Undelete && e.gives() || r.From.Claim.Key() == r.To.Claim.Key() {
		return []types.NamespacedName{r.To.Claim.Key()}
	}
	if !e.gives() {
		return []types.NamespacedName{r.From.Claim.Key()}
	}
	return []types.NamespacedName{r.To.Claim.Key(), r.From.Claim.Key()}
}

func newPlanner(ctx context.Context, o Options, r Request) *planner {
	o.Evict = o.Evict || o.DisableEviction
	named := map[string]bool{}
	for _, name := range r.Claims {
		named[name] = true
	}
	return &planner{
		Options: o, Request: r, cluster: o.API.Cluster, ctx: ctx, namespaces: map[string]*namespace{},
		named: named, planned: map[string]*entry{}, resumedGroups: sets.New[string](),
		chosenZones: map[string][]cloud.Zone{},
	}
}

func (p *planner) makePlan() error {
	if err := p.readVolumes(); err != nil {
		return err
	}
	var refusal error
	switch p.Kind {
	case moving.Undelete:
		refusal = p.planUndelete()
	case moving.Undo:
		refusal = p.planUndo()
	default:
		refusal = p.planMove()
	}
	if refusal == nil {
		refusal = p.checkWorkloads()
	}
	switch resumed := slices.IndexFunc(p.entries, func(e *entry) bool { return e.Seen != nil }); {
	case apierrors.IsForbidden(p.err):
		return fmt.Errorf("%w\nThis needs the rights of the ClusterRole moorage-operate, which the chart's value "+
			"operators gives. Nothing was changed", p.err)
	case p.err != nil:
		return fmt.Errorf("%w. Nothing was changed", p.err)
	case refusal != nil && resumed >= 0 && !p.entries[resumed].Reverses && p.Kind != moving.Undo:
		refusal = fmt.Errorf("%w\nNothing was changed this time, and the earlier run is still unfinished", refusal)
		if r := p.entries[resumed].Record; p.canGoBack(r.Group) {
			return fmt.Errorf("%w. To go back: %s", refusal, r.UndoCommand())
		}
		return refusal
	case refusal != nil:
		return fmt.Errorf("%w\nNothing was changed", refusal)
	default:
		return nil
	}
}

func (p *planner) readVolumes() (err error) {
	p.read(cache.Ref{Kind: cache.Volume}, cache.Ref{Kind: cache.ConfigMap, Namespace: p.Own})
	p.settings, err = published.Settings(p.Own, p.cluster.ConfigMaps.Get(p.Own, published.ConfigMapName))
	p.indexRecords()
	p.template = moving.Record{
		Kind: p.Kind, Began: metav1.Now(), Operation: p.newID(), Run: moving.Run{Number: 1, ID: p.newID()}, Goal: p.Goal,
	}
	if len(p.Claims) <= mostListed {
		p.template.Objects = p.objects()
	}
	return err
}

// mostListed is how many claims a record's arguments may name.
const mostListed = 10

func (p *planner) volumes() []*corev1.PersistentVolume {
	return slices.SortedFunc(slices.Values(p.cluster.Volumes.List()), byName)
}

func byName[T metav1.Object](a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) }

func keyOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func (p *planner) indexRecords() {
	p.records = map[string]*moving.Record{}
	p.busy = map[types.NamespacedName][]string{}
	p.earlier = map[types.UID][]string{}
	for _, pv := range p.volumes() {
		if left, _ := moving.LeftOn(pv); left != nil && left.SuccessorClaim != "" {
			p.earlier[left.SuccessorClaim] = append(p.earlier[left.SuccessorClaim], pv.Name)
		}
		record, _ := moving.Of(pv) // checkConflicts reports a record that cannot be read.
		if record == nil {
			continue
		}
		p.records[pv.Name] = record
		for _, name := range record.Claims() {
			p.busy[name] = append(p.busy[name], pv.Name)
		}
	}
}

// add puts a new record for a PV into the plan.
func (p *planner) add(pv *corev1.PersistentVolume, from, to moving.Owner) *entry {
	record := p.template
	record.ID, record.From, record.To = p.newID(), from, to
	return p.addEntry(rebind.Entry{Checked: pv, Record: record})
}

func (p *planner) addEntry(stored rebind.Entry) *entry {
	e := &entry{Entry: stored, result: stored.Checked}
	p.entries, p.planned[stored.Checked.Name] = append(p.entries, e), e
	return e
}

// resume puts the records of an operation under way into the plan. New records then join that operation.
func (p *planner) resume(volumes []string) {
	for _, name := range volumes {
		seen := p.records[name]
		p.resumedGroups.Insert(seen.Group)
		p.template.Operation = seen.Operation
		p.template.Run.Number = max(p.template.Run.Number, seen.Run.Number+1)
		stored := rebind.Entry{Checked: p.volume(name), Seen: seen, Record: *seen}
		stored.Record.Leaving = slices.Clone(seen.Leaving)
		if p.Kind == moving.Undo && seen.Kind != moving.Undo {
			stored.Record, stored.Reverses = rebind.Reverse(stored.Record, stored.Checked), true
		}
		e := p.addEntry(stored)
		if e.gives() && e.Record.Kind == moving.Move {
			e.result = p.expectedResult(e)
		}
		if e.copies() && e.Record.Copy.Volume != "" && p.volume(e.Record.Copy.Volume) == nil {
			e.refusal = errors.New(rebind.CopyDeleted(e.Record).Message)
		}
	}
}

// underWay returns the PVs of the unfinished operations that have a selected claim. It takes each group whole, and with
// wholeOperation each operation.
func (p *planner) underWay(wholeOperation bool) (volumes []string) {
	idOf := func(r *moving.Record) string {
		if wholeOperation {
			return r.Operation
		}
		return r.Group
	}
	wanted := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.records)) {
		record := p.records[name]
		zoneMatches := p.Goal.FromZone == "" || sameZone(record.Goal.FromZone, p.Goal.FromZone)
		if zoneMatches && slices.ContainsFunc(record.Claims(),
			func(claim types.NamespacedName) bool { return p.selects(claim, record.From.Claim.Labels) }) {
			wanted[idOf(record)] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.records)) {
		if wanted[idOf(p.records[name])] {
			volumes = append(volumes, name)
		}
	}
	return volumes
}

func sameZone(a, b cloud.Zone) bool { return strings.EqualFold(string(a), string(b)) }

func (p *planner) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.notes, note) {
		p.notes = append(p.notes, note)
	}
}
