package volumes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

const unknown = diagnosis.Unknown

// column is one column of the table. Its name in lower case is a value of --sort-by.
type column struct {
	name string
	cell func(row) string
	// compare puts first the rows that need the most attention. If it is nil, the cells are sorted alphabetically.
	compare  func(a, b Item) int
	onlyWide bool
}

// row is an Item, and how to print it.
type row struct {
	Item
	now  time.Time
	wide bool
}

var columns = []column{
	{name: "namespace", cell: func(r row) string { return r.Namespace }},
	{name: "name", cell: func(r row) string { return r.Name }},
	{name: "workload", cell: func(r row) string { return r.unlessUnknown(WorkloadsField, abbreviate(r, r.Workloads)) }},
	{
		name: "size", cell: func(r row) string { return terminal.Size(r.Bytes) },
		compare: func(a, b Item) int { return cmp.Compare(b.Bytes, a.Bytes) },
	},
	{name: "class", cell: func(r row) string { return r.Class }},
	{name: "zone", cell: func(r row) string { return r.unlessUnknown(ZonesField, abbreviate(r, r.Zones)) }},
	{name: "node", cell: func(r row) string { return abbreviate(r, r.Nodes) }},
	{name: "state", cell: row.state, compare: worstStateFirst},
	{
		name: "snapshot", cell: row.snapshot,
		compare: func(a, b Item) int { return a.snapshotTime().Compare(b.snapshotTime()) },
	},
	{name: "undelete", cell: row.protection, compare: leastProtectedFirst},
	{
		name: "used", cell: func(r row) string { return r.ifFilesystem(r.Usage.UsedCell()) },
		compare: fullestFirst(func(u *diagnosis.Usage) diagnosis.Meter { return u.Bytes }),
	},
	{
		name: "inodes", cell: func(r row) string { return r.ifFilesystem(r.Usage.InodesCell()) },
		compare: fullestFirst(func(u *diagnosis.Usage) diagnosis.Meter { return u.Inodes }),
	},
	{
		name: "full-in", cell: func(r row) string { return r.ifFilesystem(r.Usage.FullInCell(r.now)) },
		compare: func(a, b Item) int { return diagnosis.SoonestFullFirst(a.Usage, b.Usage) },
	},
	{name: "volume", cell: func(r row) string { return r.Volume }, onlyWide: true},
	{name: "why", cell: func(r row) string { return r.Undelete.Why }, onlyWide: true},
}

func (r row) unlessUnknown(field Field, text string) string {
	if slices.Contains(r.Unknown, field) {
		return unknown
	}
	return text
}

// ifFilesystem empties a cell for a claim that has no usage, because it is not bound or is a raw block device.
func (r row) ifFilesystem(cell string) string {
	if r.Usage == nil {
		return r.unlessUnknown(UsageField, "")
	}
	return cell
}

// fullestFirst orders by the used part of a meter. What is unknown comes last.
func fullestFirst(meterOf func(*diagnosis.Usage) diagnosis.Meter) func(a, b Item) int {
	part := func(i Item) float64 {
		if i.Usage == nil || meterOf(i.Usage).Total == 0 {
			return -1
		}
		return float64(meterOf(i.Usage).Used) / float64(meterOf(i.Usage).Total)
	}
	return func(a, b Item) int { return cmp.Compare(part(b), part(a)) }
}

// abbreviate lists the first value and counts the rest, or with -o wide lists all.
func abbreviate[T any](r row, values []T) string {
	if len(values) > 1 && !r.wide {
		return fmt.Sprintf("%v,+%d", values[0], len(values)-1)
	}
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = fmt.Sprint(value)
	}
	return strings.Join(texts, ",")
}

func (r row) state() string {
	if r.State.Worse(diagnosis.Idle) && r.Reason != "" {
		return string(r.State) + ":" + r.Reason
	}
	return string(r.State)
}

func (r row) snapshot() string {
	if r.LastSnapshot == nil {
		return r.unlessUnknown(LastSnapshotField, "none")
	}
	return terminal.Age(r.LastSnapshot.Taken, r.now)
}

func (r row) protection() string {
	if r.Undelete.Protection == ForWindow {
		return "yes:" + duration.HumanDuration(r.Undelete.Window.Duration)
	}
	return map[Protection]string{Unprotected: "no", Unknown: unknown, Retained: "yes:Retain"}[r.Undelete.Protection]
}

func (i Item) snapshotTime() time.Time {
	if i.LastSnapshot == nil {
		return time.Time{}
	}
	return i.LastSnapshot.Taken
}

func worstStateFirst(a, b Item) int {
	switch {
	case a.State.Worse(b.State):
		return -1
	case b.State.Worse(a.State):
		return 1
	default:
		return cmp.Compare(a.Reason, b.Reason)
	}
}

func leastProtectedFirst(a, b Item) int {
	order := []Protection{Unprotected, Unknown, ForWindow, Retained, NoVolume}
	return cmp.Or(slices.Index(order, a.Undelete.Protection)-slices.Index(order, b.Undelete.Protection),
		cmp.Compare(a.Undelete.Window.Duration, b.Undelete.Window.Duration))
}

func sortableColumns() string {
	var all []string
	for _, c := range columns {
		all = append(all, c.name)
	}
	return strings.Join(all, ", ")
}

// parseOrder returns the order that a value of --sort-by asks for.
func parseOrder(typed string) (func(a, b Item) int, error) {
	i := slices.IndexFunc(columns, func(c column) bool { return c.name == names.Clean(typed) })
	if i < 0 {
		return nil, fmt.Errorf("--sort-by: there is no column %q. Use one of %s", typed, sortableColumns())
	}
	c := columns[i]
	if c.compare != nil {
		return c.compare, nil
	}
	return func(a, b Item) int { return cmp.Compare(c.cell(row{Item: a}), c.cell(row{Item: b})) }, nil
}

func (l List) sort(order func(a, b Item) int) {
	slices.SortFunc(l.Items, func(a, b Item) int {
		return cmp.Or(order(a, b), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// Text is a table.
func (l List) Text(style terminal.Style) string {
	var out strings.Builder
	switch {
	case len(l.Items) > 0:
		terminal.WriteTable(&out, l.cells(style.Wide))
	case l.Namespace == "":
		out.WriteString("No claims were found in the cluster.\n")
	default:
		out.WriteString(style.Wrap("", fmt.Sprintf(
			"No claims were found in namespace %q. Use -n for another namespace, or -A for all.", l.Namespace)))
	}
	if i := slices.IndexFunc(l.Items, func(item Item) bool { return item.State == diagnosis.Stuck }); i >= 0 {
		out.WriteString("\n" + style.WrapInstruction("", fmt.Sprintf(
			"To see why a claim is stuck and how to fix it: moorage explain %s -n %s",
			terminal.ShellWord("pvc/"+l.Items[i].Name), terminal.ShellWord(l.Items[i].Namespace))))
	}
	style.WriteNotes(&out, l.Notes)
	return out.String()
}

func (l List) cells(wide bool) [][]string {
	cells := make([][]string, 1+len(l.Items))
	for _, c := range columns {
		if c.onlyWide && !wide || c.name == "namespace" && l.Namespace != "" {
			continue
		}
		cells[0] = append(cells[0], strings.ToUpper(c.name))
		for i, item := range l.Items {
			cells[i+1] = append(cells[i+1], cmp.Or(c.cell(row{item, l.At, wide}), "-"))
		}
	}
	return cells
}
