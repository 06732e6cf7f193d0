package diagnosis

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/terminal"
)

// mostRows keeps each list of disks to its share of one screen, and mostNames keeps short the objects of a cause.
const mostRows, mostNames = 10, 4

// These formats align the labels of a finding. In the status, "Affects:" is the longest.
const findingLabel, problemLabel = "  %-6s ", "  %-8s "

var colours = map[State]terminal.Colour{
	Fine: terminal.Green, Idle: terminal.Green, Waiting: terminal.Yellow, Stuck: terminal.Red,
}

// Text draws the chain, and then says what is wrong with it.
func (r Report) Text(style terminal.Style) string {
	var out strings.Builder
	r.draw(&out, style, r.Chain, "", "")
	v := r.Verdict
	headline := fmt.Sprintf("%s is %s", r.Subject, v.State)
	if v.State.Worse(Idle) && !v.Since.IsZero() {
		headline += ", and has been for " + terminal.Age(v.Since, r.At)
	}
	fmt.Fprintf(&out, "\n%s.\n", style.Paint(colours[v.State], terminal.Printable(headline)))
	v.write(&out, style, findingLabel)
	r.writeGrowth(&out, style)
	style.WriteNotes(&out, r.Notes)
	return out.String()
}

// Text is one report after another, and then the notes of all of them.
func (r Reports) Text(style terminal.Style) string {
	if len(r.Items) == 0 {
		return "Nothing matches.\n"
	}
	var out strings.Builder
	var notes []string
	noted := sets.New[string]()
	for i, report := range r.Items {
		for _, note := range report.Notes {
			if !noted.Has(note) {
				noted.Insert(note)
				notes = append(notes, note)
			}
		}
		if i > 0 {
			out.WriteString("\n")
		}
		report.Notes = nil
		out.WriteString(report.Text(style))
	}
	style.WriteNotes(&out, notes)
	return out.String()
}

// write prints a finding. The cause and the error quote tenants, so nothing in them is set apart as a command.
func (f Finding) write(out *strings.Builder, style terminal.Style, labelFormat string) {
	label := func(name string) string { return fmt.Sprintf(labelFormat, name) }
	if f.Cause != "" {
		out.WriteString(style.Wrap(label("Why:"), f.Cause))
	}
	if f.CloudError != "" {
		out.WriteString(style.Wrap(label("Error:"), f.CloudError))
	}
	if f.Action != "" {
		out.WriteString(style.WrapInstruction(label("Fix:"), f.Action))
	}
	if f.Next != "" {
		out.WriteString(label("Run:") + terminal.Printable(f.Next) + "\n")
	}
	if f.LastResort != "" {
		name := label("To delete:")
		if f.State.Worse(Idle) {
			name = label("Last resort:")
		}
		out.WriteString("\n" + style.Wrap(name, f.Risk) + terminal.CommandUnder(name, f.LastResort))
	}
}

func (r Report) draw(out *strings.Builder, style terminal.Style, link Link, branch, indent string) {
	name := link.Object.String()
	if link.Object.Kind == Attachment && len(link.Object.Name) > 16 && !style.Wide {
		name = string(Attachment) + "/" + link.Object.Name[:12] + "..."
	}
	fmt.Fprintf(out, "%s%s  %s", branch, terminal.Printable(name), terminal.Printable(link.Summary))
	if link.UsageUnknown {
		out.WriteString(", usage unknown")
	}
	switch {
	case link.State == Stuck && link.Finding == r.Verdict:
		out.WriteString(style.Paint(colours[Stuck], "  <== broken: "+terminal.Printable(link.Reason)))
	case link.State.Worse(Idle):
		out.WriteString(style.Paint(colours[link.State],
			fmt.Sprintf("  (%s: %s)", link.State, terminal.Printable(link.Reason))))
	}
	if style.Wide && link.Cause != "" {
		out.WriteString("  " + terminal.Printable(link.Cause))
	}
	out.WriteString("\n")
	if link.Usage != nil {
		stem := "   "
		if len(link.Links) > 0 {
			stem = "│  "
		}
		out.WriteString(indent + stem + link.Usage.describe(r.At) + "\n")
	}
	for i, next := range link.Links {
		if i < len(link.Links)-1 {
			r.draw(out, style, next, indent+"├─ ", indent+"│  ")
		} else {
			r.draw(out, style, next, indent+"└─ ", indent+"   ")
		}
	}
}

// Text is the status as one screen.
func (s Status) Text(style terminal.Style) string {
	var out strings.Builder
	rows := [][]string{{"Mode:", "Moorage is not installed"}}
	if s.SettingsUnread {
		rows[0][1] = "unknown"
	}
	if s.Mode != "" {
		rows = [][]string{{"Mode:", string(s.Mode)}, {"Cloud:", string(s.Cloud)}, {"Leader:", s.Leader}}
	}
	for _, h := range s.Duties {
		rows = append(rows, []string{"Duty " + string(h.Duty) + ":", h.Holder})
	}
	terminal.WriteTable(&out, rows)

	where := "in namespace " + terminal.Printable(s.Namespace)
	if s.Namespace == "" {
		where = "in the cluster"
	}
	if len(s.Stuck) == 0 {
		fmt.Fprintf(&out, "\n%s\n", style.Paint(colours[Fine], "Nothing is stuck "+where+"."))
	} else {
		s.writeStuck(&out, style, where)
	}
	s.writeUsage(&out, style)
	if s.Drift != nil {
		s.writeDrift(&out, style)
	}
	style.WriteNotes(&out, s.Notes)
	return out.String()
}

func (s Status) writeStuck(out *strings.Builder, style terminal.Style, where string) {
	objects := "objects"
	if len(s.Stuck) == 1 {
		objects = "object"
	}
	fmt.Fprintf(out, "\n%s\n", style.Paint(colours[Stuck], fmt.Sprintf("%d stuck %s %s.", len(s.Stuck), objects, where)))
	out.WriteString(style.WrapInstruction("", "To see the details of an object: moorage explain KIND/NAME -n NAMESPACE"))
	problems := s.Causes
	if style.Wide {
		problems = s.Stuck
	}
	for _, p := range problems {
		var names []string
		for _, affected := range p.Affects {
			names = append(names, affected.InFull())
		}
		if more := len(names) - mostNames; more > 0 && !style.Wide {
			names = append(names[:mostNames], fmt.Sprintf("and %d more (use -o wide to list all)", more))
		}
		fmt.Fprintf(out, "\n%s, for %s\n", style.Paint(colours[Stuck], terminal.Printable(p.Reason)),
			terminal.Age(p.Since, s.At))
		out.WriteString(style.Wrap(fmt.Sprintf(problemLabel, "Affects:"), strings.Join(names, ", ")))
		p.write(out, style, problemLabel)
	}
}

func (s Status) writeDrift(out *strings.Builder, style terminal.Style) {
	d := s.Drift
	fmt.Fprintf(out, "\nDisks that were deleted, detached or attached outside Kubernetes: %d\n", d.TotalFindings)
	writeList(out, style, []string{"FOR", "DISK", "VOLUME", "DRIFT"}, d.Findings, d.TotalFindings,
		func(f drift.Finding) []string {
			return []string{terminal.Age(f.Since, s.At), string(f.Disk), cmp.Or(f.Volume, "-"), string(f.Kind)}
		})
	fmt.Fprintf(out, "Orphan disks, which have this cluster's tags and no PersistentVolume: %d (%d GiB)\n",
		d.TotalOrphans, d.OrphanGiB)
	writeList(out, style, []string{"AGE", "DISK", "SIZE", "ZONE", "CREATED AS"}, d.Orphans, d.TotalOrphans,
		func(o drift.Orphan) []string {
			return []string{
				terminal.Age(o.Created, s.At), string(o.Disk), fmt.Sprintf("%dGi", o.SizeGiB), string(o.Zone), o.Name,
			}
		})
	if d.TotalOrphans > 0 {
		out.WriteString(style.WrapInstruction("", "Moorage never deletes an orphan disk. To use one, create a claim "+
			"for it: moorage adopt DISK --to NAMESPACE/CLAIM --block. If you know the disk's filesystem, "+
			"replace --block with --fs-type TYPE."))
	}
}

func writeList[T any](
	out *strings.Builder, style terminal.Style, header []string, items []T, total int, row func(T) []string,
) {
	if len(items) == 0 {
		return
	}
	if !style.Wide {
		items = items[:min(len(items), mostRows)]
	}
	rows := [][]string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	terminal.WriteTable(out, rows)
	switch more := total - len(items); {
	case more > 0 && style.Wide:
		fmt.Fprintf(out, "and %d more. Moorage records only the oldest %d.\n", more, drift.MaxListed)
	case more > 0:
		fmt.Fprintf(out, "and %d more. Use -o wide to list up to %d.\n", more, drift.MaxListed)
	}
}
