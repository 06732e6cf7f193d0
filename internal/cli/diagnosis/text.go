package diagnosis

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"

	"moorage.dev/moorage/internal/drift"
)

// mostRows keeps each list of disks to its share of one screen, and mostNames a cause's victims to a line.
const mostRows, mostNames = 10, 4

// Style says whether text may be coloured, and whether it leaves nothing out.
type Style struct{ Colour, Wide bool }

func (s Style) paint(state State, text string) string {
	if !s.Colour {
		return text
	}
	colours := map[State]string{Fine: "32", Idle: "32", Waiting: "33", Stuck: "1;31"}
	return "\x1b[" + colours[state] + "m" + text + "\x1b[0m"
}

// Printable escapes whatever could steer a terminal. Messages quote text that tenants and clouds have written.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// Text draws the chain, and then says what is wrong with it.
func (r Report) Text(style Style) string {
	var out strings.Builder
	r.draw(&out, style, r.Chain, "", "")
	v := r.Verdict
	headline := fmt.Sprintf("%s is %s", r.Subject, v.State)
	if v.State.Worse(Idle) && !v.Since.IsZero() {
		headline += ", and has been for " + Age(v.Since, r.At)
	}
	fmt.Fprintf(&out, "\n%s.\n", style.paint(v.State, Printable(headline)))
	v.write(&out)
	WriteNotes(&out, r.Notes)
	return out.String()
}

// Text is one report after another.
func (r Reports) Text(style Style) string {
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
	if next == "" || f.NextOnlyReads {
		next, then = then, ""
	}
	for _, line := range [][2]string{{"Why", f.Cause}, {"Cloud", f.CloudError}, {"Next", next}, {"Also", then}} {
		if line[1] != "" {
			fmt.Fprintf(out, "  %-6s %s\n", line[0]+":", Printable(line[1]))
		}
	}
	if f.LastResort != "" {
		fmt.Fprintf(out, "\n  With a risk: %s\n         %s\n", Printable(f.Risk), Printable(f.LastResort))
	}
}

func (r Report) draw(out *strings.Builder, style Style, link Link, branch, indent string) {
	name := link.Object.String()
	if link.Object.Kind == Attachment && len(link.Object.Name) > 16 && !style.Wide {
		name = string(Attachment) + "/" + link.Object.Name[:12] + "..."
	}
	fmt.Fprintf(out, "%s%s  %s", branch, Printable(name), Printable(link.Summary))
	switch {
	case link.State == Stuck && link.Finding == r.Verdict:
		out.WriteString(style.paint(Stuck, "  <== broken: "+Printable(link.Reason)))
	case link.State.Worse(Idle):
		out.WriteString(style.paint(link.State, fmt.Sprintf("  (%s: %s)", link.State, Printable(link.Reason))))
	}
	if style.Wide && link.Cause != "" {
		out.WriteString("  " + Printable(link.Cause))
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
func (s Status) Text(style Style) string {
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
	WriteTable(&out, rows)

	where := "in namespace " + Printable(s.Namespace)
	if s.Namespace == "" {
		where = "in the cluster"
	}
	if len(s.Stuck) == 0 {
		fmt.Fprintf(&out, "\n%s\n", style.paint(Fine, "Nothing is stuck "+where+"."))
	} else {
		s.writeStuck(&out, style, where)
	}
	if s.Drift != nil {
		s.writeDrift(&out, style)
	}
	WriteNotes(&out, s.Notes)
	return out.String()
}

func (s Status) writeStuck(out *strings.Builder, style Style, where string) {
	fmt.Fprintf(out, "\n%s\n", style.paint(Stuck, fmt.Sprintf("%d stuck %s. For one of them: moorage explain OBJECT -n NAMESPACE", len(s.Stuck), where)))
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
		fmt.Fprintf(out, "\n%s, for %s\n  Holds: %s\n", style.paint(Stuck, Printable(p.Reason)), Age(p.Since, s.At), Printable(strings.Join(names, ", ")))
		p.write(out)
	}
}

func (s Status) writeDrift(out *strings.Builder, style Style) {
	d := s.Drift
	fmt.Fprintf(out, "\nDisks that are not where the cluster has them: %d\n", d.TotalFindings)
	writeList(out, style, []string{"FOR", "DISK", "VOLUME", "DRIFT"}, d.Findings, d.TotalFindings, func(f drift.Finding) []string {
		return []string{Age(f.Since, s.At), string(f.Disk), cmp.Or(f.Volume, "-"), string(f.Kind)}
	})
	fmt.Fprintf(out, "Disks with this cluster's tags and no volume, which Moorage never deletes: %d (%d GiB)\n", d.TotalOrphans, d.OrphanGiB)
	writeList(out, style, []string{"AGE", "DISK", "SIZE", "ZONE", "MADE FOR"}, d.Orphans, d.TotalOrphans, func(o drift.Orphan) []string {
		return []string{Age(o.Created, s.At), string(o.Disk), fmt.Sprintf("%dGi", o.SizeGiB), string(o.Zone), o.Name}
	})
	if d.TotalOrphans > 0 {
		out.WriteString("To use one: moorage adopt DISK --to NAMESPACE/CLAIM --block (or --fs-type, if you know its filesystem)\n")
	}
}

func writeList[T any](out *strings.Builder, style Style, header []string, items []T, total int, row func(T) []string) {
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
	if WriteTable(out, rows); total > len(items) {
		fmt.Fprintf(out, "and %d more. -o wide has the oldest %d\n", total-len(items), drift.MaxListed)
	}
}

// WriteTable aligns its columns.
func WriteTable(out *strings.Builder, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = Printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	table.Flush()
}

// WriteNotes ends an answer with what limits it.
func WriteNotes(out *strings.Builder, notes []string) {
	for _, note := range notes {
		fmt.Fprintf(out, "\nNote: %s\n", Printable(note))
	}
}

// Age is the time since a moment, as kubectl prints it.
func Age(since, now time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(0, now.Sub(since)))
}
