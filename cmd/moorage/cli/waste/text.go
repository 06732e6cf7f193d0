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
	if len(l.Items) == 0 {
		out.WriteString("Nothing is wasted.\n")
	} else {
		terminal.WriteTable(&out, l.itemRows())
		if len(l.Namespaces) > 1 {
			out.WriteString("\n")
			terminal.WriteTable(&out, l.totalRows())
		}
		out.WriteString("\n" + style.Wrap("", fmt.Sprintf(
			"%s in all. Each of these may still hold data, so check before you delete it.", terminal.Size(l.TotalBytes))))
	}
	style.WriteNotes(&out, l.Notes)
	return out.String()
}

func (l List) itemRows() [][]string {
	rows := [][]string{{"SIZE", "AGE", "KIND", "NAMESPACE", "OBJECT", "TYPE", "IOPS", "IDLE", "WHY"}}
	for _, item := range l.Items {
		iops := "-"
		if item.IOPS > 0 {
			iops = strconv.FormatInt(item.IOPS, 10)
		}
		rows = append(rows, []string{
			terminal.Size(item.Bytes), terminal.Age(item.Since, l.At), string(item.Kind), cmp.Or(item.Claim.Namespace, "-"),
			item.Object.String(), cmp.Or(item.Type, "-"), iops, terminal.Age(item.IdleSince, l.At), item.Why,
		})
	}
	return rows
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
