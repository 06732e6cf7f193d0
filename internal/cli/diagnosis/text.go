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

// mostRows keeps each list of the status to its share of one screen.
const mostRows = 10

// Style says whether text may be coloured.
type Style struct{ Colour bool }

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
		headline += ", and has been for " + age(v.Since, r.At)
	}
	fmt.Fprintf(&out, "\n%s.\n", style.paint(v.State, Printable(headline)))
	for _, line := range [][2]string{{"Why", v.Cause}, {"Cloud", v.CloudError}, {"Next", v.Next}} {
		if line[1] != "" {
			fmt.Fprintf(&out, "  %-6s %s\n", line[0]+":", Printable(line[1]))
		}
	}
	writeNotes(&out, r.Notes)
	return out.String()
}

func (r Report) draw(out *strings.Builder, style Style, link Link, branch, indent string) {
	name := link.Object.String()
	if link.Object.Kind == Attachment && len(link.Object.Name) > 16 {
		name = string(Attachment) + "/" + link.Object.Name[:12] + "..."
	}
	fmt.Fprintf(out, "%s%s  %s", branch, Printable(name), Printable(link.Summary))
	switch {
	case link.State == Stuck && link.Finding == r.Verdict:
		out.WriteString(style.paint(Stuck, "  <== broken: "+Printable(link.Reason)))
	case link.State.Worse(Idle):
		out.WriteString(style.paint(link.State, fmt.Sprintf("  (%s: %s)", link.State, Printable(link.Reason))))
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
	if s.Mode != "" {
		rows = [][]string{{"Mode:", string(s.Mode)}, {"Cloud:", string(s.Cloud)}, {"Leader:", s.Leader}}
	}
	for _, h := range s.Duties {
		rows = append(rows, []string{"Duty " + string(h.Duty) + ":", h.Holder})
	}
	writeTable(&out, rows)

	where := "in namespace " + Printable(s.Namespace)
	if s.Namespace == "" {
		where = "in the cluster"
	}
	if len(s.Stuck) == 0 {
		fmt.Fprintf(&out, "\n%s\n", style.paint(Fine, "Nothing is stuck "+where+"."))
	} else {
		fmt.Fprintf(&out, "\n%s\n", style.paint(Stuck, fmt.Sprintf("%d stuck %s. For more: moorage explain OBJECT -n NAMESPACE", len(s.Stuck), where)))
		writeList(&out, []string{"FOR", "NAMESPACE", "OBJECT", "REASON", "CAUSE"}, s.Stuck, len(s.Stuck), func(p Problem) []string {
			first := p.Affects[0]
			return []string{age(p.Since, s.At), cmp.Or(first.Namespace, "-"), first.String(), p.Reason, brief(p.Cause)}
		})
	}
	if s.Drift != nil {
		s.writeDrift(&out)
	}
	writeNotes(&out, s.Notes)
	return out.String()
}

func (s Status) writeDrift(out *strings.Builder) {
	d := s.Drift
	fmt.Fprintf(out, "\nDisks that are not where the cluster has them: %d\n", d.TotalFindings)
	writeList(out, []string{"FOR", "DISK", "VOLUME", "DRIFT"}, d.Findings, d.TotalFindings, func(f drift.Finding) []string {
		return []string{age(f.Since, s.At), string(f.Disk), cmp.Or(f.Volume, "-"), string(f.Kind)}
	})
	fmt.Fprintf(out, "Disks with this cluster's tags and no volume, which Moorage never deletes: %d (%d GiB)\n", d.TotalOrphans, d.OrphanGiB)
	writeList(out, []string{"AGE", "DISK", "SIZE", "ZONE", "MADE FOR"}, d.Orphans, d.TotalOrphans, func(o drift.Orphan) []string {
		return []string{age(o.Created, s.At), string(o.Disk), fmt.Sprintf("%dGi", o.SizeGiB), string(o.Zone), brief(o.Name)}
	})
}

func writeList[T any](out *strings.Builder, header []string, items []T, total int, row func(T) []string) {
	if len(items) == 0 {
		return
	}
	rows := [][]string{header}
	for _, item := range items[:min(len(items), mostRows)] {
		rows = append(rows, row(item))
	}
	if writeTable(out, rows); total > len(rows)-1 {
		fmt.Fprintf(out, "and %d more: use -o json\n", total-len(rows)+1)
	}
}

func writeTable(out *strings.Builder, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = Printable(cell)
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	table.Flush()
}

func writeNotes(out *strings.Builder, notes []string) {
	for _, note := range notes {
		fmt.Fprintf(out, "\nNote: %s\n", Printable(note))
	}
}

func brief(text string) string {
	const most = 90
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}

func age(since, now time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return duration.HumanDuration(max(0, now.Sub(since)))
}
