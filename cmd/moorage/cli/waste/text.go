package waste

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"moorage.dev/moorage/internal/terminal"
)

// Text is a table of the items, and for several namespaces a table of their totals.
func (l List) Text(style terminal.Style) string {
	var out strings.Builder
	switch {
	case len(l.Items) == 0 && len(l.Oversized) == 0:
		out.WriteString("Nothing is wasted.\n")
	case len(l.Items) == 0:
		out.WriteString("No storage is unused.\n")
	default:
		terminal.WriteTable(&out, l.itemRows())
		if len(l.Namespaces) > 1 {
			out.WriteString("\n")
			terminal.WriteTable(&out, l.totalRows())
		}
		out.WriteString("\n" + style.Wrap("", fmt.Sprintf(
			"%s in all. Each of these may still hold data, so check before you delete it.", terminal.Size(l.TotalBytes))))
	}
	l.writeOversized(&out, style)
	style.WriteNotes(&out, l.Notes)
	return out.String()
}

func (l List) itemRows() [][]string {
	rows := [][]string{{"SIZE", "AGE", "KIND", "NAMESPACE", "OBJECT", "TYPE", "IOPS", "IDLE", "WHY"}}
	for _, item := range l.Items {
		rows = append(rows, []string{
			terminal.Size(item.Bytes), terminal.Age(item.Since, l.At), string(item.Kind), cmp.Or(item.Claim.Namespace, "-"),
			item.Object.String(), cmp.Or(item.Type, "-"), item.iopsCell(),
			terminal.Age(item.IdleSince, l.At), item.Why,
		})
	}
	return rows
}

func (d Disk) iopsCell() string {
	if d.IOPS == 0 {
		return "-"
	}
	return strconv.FormatInt(d.IOPS, 10)
}

func (l List) writeOversized(out *strings.Builder, style terminal.Style) {
	if len(l.Oversized) == 0 {
		return
	}
	out.WriteString("\nThese disks are in use, but mostly empty:\n")
	rows := [][]string{{"SIZE", "AGE", "NAMESPACE", "CLAIM", "TYPE", "IOPS", "USED", "INODES", "ENOUGH", "SAVING"}}
	for _, o := range l.Oversized {
		rows = append(rows, []string{
			terminal.Size(o.Bytes), terminal.Age(o.Since, l.At), o.Claim.Namespace, o.Claim.Name, cmp.Or(o.Type, "-"),
			o.iopsCell(), o.Usage.UsedCell(), o.Usage.InodesCell(), terminal.Size(o.EnoughBytes), terminal.Size(o.SavingBytes),
		})
	}
	terminal.WriteTable(out, rows)
	out.WriteString("\n" + style.Wrap("", fmt.Sprintf("Smaller disks would save %s. A disk cannot shrink. To get the "+
		"saving, create a new, smaller claim, stop the pod, copy the files, and switch the workload to the new claim. "+
		"On some disk types, a smaller disk is slower. Do not lower the size in the manifest of an existing claim: "+
		"Kubernetes refuses that change, and Flux with force then deletes the claim.",
		terminal.Size(l.OversizedSavingBytes))))
}

func (l List) totalRows() [][]string {
	rows := [][]string{{"NAMESPACE", "ITEMS", "SIZE"}}
	for _, total := range l.Namespaces {
		rows = append(rows, []string{
			cmp.Or(total.Namespace, "(unknown)"), strconv.Itoa(total.Items), terminal.Size(total.Bytes),
		})
	}
	return rows
}
