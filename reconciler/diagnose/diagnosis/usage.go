package diagnosis

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"moorage.dev/moorage/internal/records/usage"
	"moorage.dev/moorage/internal/terminal"
)

// Source says who has measured a Usage.
type Source string

// The sources.
const (
	// FromMoorage is the record that the duty grow keeps on the PV.
	FromMoorage Source = "moorage"
	// FromKubelet is one sample that the command has read. It has no forecast.
	FromKubelet Source = "kubelet"
)

// Usage is how full a claim's filesystem is. A nil Usage is unknown.
type Usage struct {
	Source     Source      `json:"source"`
	MeasuredAt time.Time   `json:"measuredAt"`
	Level      usage.Level `json:"level,omitempty"`
	Bytes      Meter       `json:"bytes"`
	// Inodes is zero for a filesystem that does not report them.
	Inodes Meter `json:"inodes,omitzero"`
	// FullAt is zero if no steady rise is known.
	FullAt time.Time `json:"fullAt,omitzero"`
	// Shared says that the figures are those of a whole filesystem, which has other volumes too.
	Shared bool `json:"shared,omitempty"`
}

// Meter counts bytes or inodes.
type Meter struct {
	Used    int64 `json:"used"`
	Total   int64 `json:"total"`
	Percent int   `json:"percent"`
}

// ClaimUsage is one row of the status.
type ClaimUsage struct {
	Claim Object `json:"claim"`
	*Usage
}

// Unknown is printed for a value that could not be read.
const Unknown = "unknown"

// farOff is the time until full beyond which the duty does not keep its forecast up to date.
const farOff = 14 * usage.Day

// UsedCell is the used bytes, as in "2.1Gi(42%)". It has no space, so that a table can be split into fields.
func (u *Usage) UsedCell() string {
	switch {
	case u == nil:
		return Unknown
	case u.Shared:
		return fmt.Sprintf("%s(%d%%,shared)", terminal.Size(u.Bytes.Used), u.Bytes.Percent)
	default:
		return fmt.Sprintf("%s(%d%%)", terminal.Size(u.Bytes.Used), u.Bytes.Percent)
	}
}

// InodesCell is the used part of the inodes.
func (u *Usage) InodesCell() string {
	if u == nil || u.Inodes.Total == 0 {
		return Unknown
	}
	return fmt.Sprintf("%d%%", u.Inodes.Percent)
}

// FullInCell is the time until full, or "-" if the filesystem does not fill steadily.
func (u *Usage) FullInCell(now time.Time) string {
	switch {
	case u != nil && u.Level == usage.Full:
		return "now"
	case u == nil || u.Source == FromKubelet:
		return Unknown
	case u.FullAt.IsZero():
		return "-"
	case u.FullAt.Sub(now) > farOff:
		return ">" + duration.HumanDuration(farOff)
	default:
		return duration.HumanDuration(max(u.FullAt.Sub(now), time.Minute))
	}
}

// Fullness is the used percentage of the bytes or of the inodes, whichever is larger. It is -1 if that is unknown.
func (u *Usage) Fullness() int {
	if u == nil {
		return -1
	}
	return max(u.Bytes.Percent, u.Inodes.Percent)
}

// SoonestFullFirst orders by the time until full, and then by Fullness. What is unknown comes last.
func SoonestFullFirst(a, b *Usage) int {
	fullAt := func(u *Usage) int64 {
		switch {
		case u != nil && u.Level == usage.Full:
			return 0
		case u == nil || u.FullAt.IsZero():
			return 1 << 62
		default:
			return u.FullAt.Unix()
		}
	}
	return cmp.Or(cmp.Compare(fullAt(a), fullAt(b)), cmp.Compare(b.Fullness(), a.Fullness()))
}

// describe is the line under a claim in a chain.
func (u *Usage) describe(now time.Time) string {
	text := fmt.Sprintf("used: %s of %s (%d%%)",
		terminal.Size(u.Bytes.Used), terminal.Size(u.Bytes.Total), u.Bytes.Percent)
	if u.Shared {
		text += " on the whole shared filesystem"
	}
	if u.Inodes.Total > 0 {
		text += fmt.Sprintf(", %d of %d inodes (%d%%)", u.Inodes.Used, u.Inodes.Total, u.Inodes.Percent)
	} else {
		text += ", inodes unknown"
	}
	switch fullIn := u.FullInCell(now); fullIn {
	case "now":
		return text + ", full"
	case "-":
		return text + ", no steady rise"
	case Unknown:
		return text + ", time until full unknown"
	default:
		return text + ", full in " + fullIn
	}
}

// mostUsageRows is how many claims with room the status lists. It lists up to mostRows that are filling.
const mostUsageRows = 5

func (s Status) writeUsage(out *strings.Builder, style terminal.Style) {
	if len(s.Usage) == 0 {
		if s.UsageUnknown > 0 {
			fmt.Fprintf(out, "\nClaims in use whose disk usage is unknown: %d\n", s.UsageUnknown)
		}
		return
	}
	count := map[usage.Level]int{}
	for _, u := range s.Usage {
		count[u.Level]++
	}
	fmt.Fprintf(out, "\nDisk usage of the claims in use: %d full, %d filling up, %d with room, %d unknown\n",
		count[usage.Full], count[usage.Filling], count[usage.Roomy], s.UsageUnknown)
	listed := s.Usage
	if !style.Wide {
		listed = listed[:min(len(listed), max(mostUsageRows, min(len(listed)-count[usage.Roomy], mostRows)))]
	}
	rows := [][]string{{"NAMESPACE", "CLAIM", "FILESYSTEM", "USED", "INODES", "FULL-IN"}}
	for _, u := range listed {
		rows = append(rows, []string{
			u.Claim.Namespace, u.Claim.Name, terminal.Size(u.Bytes.Total), u.UsedCell(), u.InodesCell(), u.FullInCell(s.At),
		})
	}
	terminal.WriteTable(out, rows)
	if more := len(s.Usage) - len(listed); more > 0 {
		fmt.Fprintf(out, "and %d more. Use -o wide to list all.\n", more)
	}
	if first := s.Usage[0]; first.Level != usage.Roomy {
		out.WriteString(style.WrapInstruction("", fmt.Sprintf("To see how to get more room: moorage explain %s -n %s",
			terminal.ShellWord(first.Claim.String()), terminal.ShellWord(first.Claim.Namespace))))
	}
}
