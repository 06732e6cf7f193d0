package diagnosis

import (
	"cmp"
	"fmt"
	"strings"

	"moorage.dev/moorage/internal/records/drift"
	"moorage.dev/moorage/internal/terminal"
)

// mostRows keeps each list of disks to its share of one screen, and mostNames a cause's victims to a line.
const mostRows, mostNames = 10, 4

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
	v.write(&out)
	terminal.WriteNotes(&out, r.Notes)
	return out.String()
}

// Text is one report after another.
func (r Reports) Text(style terminal.Style) string {
	if len(r.Items) == 0 {
		return "Nothing matches.\n"
	}
	var texts []string
	for i, report := range r.Items {
		if i < len(r.Items)-1 {
			report.Notes = nil
		}
		texts = append(texts, report.Text(style))
	}
	return strings.Join(texts, "\n")
}

func (f Finding) write(out *strings.Builder) {
	next, then := f.Next, f.Action
	if next == "" {
		next, then = then, ""
	}
	for _, line := range [][2]string{{"Why", f.Cause}, {"Cloud", f.CloudError}, {"Next", next}, {"Also", then}} {
		if line[1] != "" {
			fmt.Fprintf(out, "  %-6s %s\n", line[0]+":", terminal.Printable(line[1]))
		}
	}
	if f.LastResort != "" {
		fmt.Fprintf(out, "\n  With a risk: %s\n         %s\n", terminal.Printable(f.Risk), terminal.Printable(f.LastResort))
	}
}

func (r Report) draw(out *strings.Builder, style terminal.Style, link Link, branch, indent string) {
	name := link.Object.String()
	if link.Object.Kind == Attachment && len(link.Object.Name) > 16 && !style.Wide {
		name = string(Attachment) + "/" + link.Object.Name[:12] + "..."
	}
	fmt.Fprintf(out, "%s%s  %s", branch, terminal.Printable(name), terminal.Printable(link.Summary))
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
	if s.Drift != nil {
		s.writeDrift(&out, style)
	}
	terminal.WriteNotes(&out, s.Notes)
	return out.String()
}

func (s Status) writeStuck(out *strings.Builder, style terminal.Style, where string) {
	fmt.Fprintf(out, "\n%s\n",
		style.Paint(colours[Stuck],
			fmt.Sprintf("%d stuck %s. For one of them: moorage explain OBJECT -n NAMESPACE", len(s.Stuck), where)))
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
			names = append(names[:mostNames], fmt.Sprintf("and %d more (-o wide has each)", more))
		}
		fmt.Fprintf(out, "\n%s, for %s\n  Holds: %s\n", style.Paint(colours[Stuck], terminal.Printable(p.Reason)),
			terminal.Age(p.Since, s.At), terminal.Printable(strings.Join(names, ", ")))
		p.write(out)
	}
}

func (s Status) writeDrift(out *strings.Builder, style terminal.Style) {
	d := s.Drift
	fmt.Fprintf(out, "\nDisks that are not where the cluster has them: %d\n", d.TotalFindings)
	writeList(out, style, []string{"FOR", "DISK", "VOLUME", "DRIFT"}, d.Findings, d.TotalFindings,
		func(f drift.Finding) []string {
			return []string{terminal.Age(f.Since, s.At), string(f.Disk), cmp.Or(f.Volume, "-"), string(f.Kind)}
		})
	fmt.Fprintf(out, "Disks with this cluster's tags and no volume, which Moorage never deletes: %d (%d GiB)\n",
		d.TotalOrphans, d.OrphanGiB)
	writeList(out, style, []string{"AGE", "DISK", "SIZE", "ZONE", "MADE FOR"}, d.Orphans, d.TotalOrphans,
		func(o drift.Orphan) []string {
			return []string{
				terminal.Age(o.Created, s.At), string(o.Disk), fmt.Sprintf("%dGi", o.SizeGiB), string(o.Zone), o.Name,
			}
		})
	if d.TotalOrphans > 0 {
		out.WriteString(
			"To use one: moorage adopt DISK --to NAMESPACE/CLAIM --block (or --fs-type, if you know its filesystem)\n")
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
	if terminal.WriteTable(out, rows); total > len(items) {
		fmt.Fprintf(out, "and %d more. -o wide has the oldest %d\n", total-len(items), drift.MaxListed)
	}
}
