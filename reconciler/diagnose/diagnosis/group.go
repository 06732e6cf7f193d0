package diagnosis

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// ownName matches what differs between the victims of one cause: the names of their own objects, and IDs.
	ownName = regexp.MustCompile(`(?i)\b(pod|claim|persistentvolumeclaim|pvc|pv|volume|container|VolumeSnapshot|` +
		`VolumeAttachment|ConfigMap|Name)(:? |/)"?[^\s"]+"?|"pvc-[^"]+"|\b[\w-]*[0-9a-f]{8}[\w-]*| -n \S+`)
	// incidental matches what else differs in a text with the same meaning: nodes, times and counts. It leaves addresses
	// and names such as fast-2.
	incidental = regexp.MustCompile(`(?i)\bnode:? "?[^\s"]+"?|\d{4}-\d\d-\d\dT\S+|[ =\[(]\d+\b(?:[^.\-]|$)`)
	// ownValue matches the values in a command that belong to its own object.
	ownValue = regexp.MustCompile(`"(uid|resourceVersion|storage)":"[^"]*"`)
)

// causeKey is equal for problems that have the same cause and the same fix.
type causeKey struct{ check, reason, cause, commands string }

func keyOf(p Problem) causeKey {
	own := strings.NewReplacer(" "+p.Object.Name+" ", " ", " "+p.Object.Name+"-", " ", `"`+p.Object.Name+`"`, `""`)
	cause := ownName.ReplaceAllString(own.Replace(p.Cause+" "+p.CloudError+" "), "")
	// Commands that differ in another object, such as the node to uncordon, fix different causes.
	commands := ownValue.ReplaceAllString(ownName.ReplaceAllString(p.Next+" "+p.LastResort, ""), "")
	return causeKey{p.Check, p.Reason, incidental.ReplaceAllString(cause, ""), commands}
}

// ByCause joins the problems that have one cause. Each group has the texts of its first problem, and all the objects
// that any of its problems affects.
func ByCause(problems []Problem) []Problem {
	groups, index, hasOtherCommands := []Problem{}, map[causeKey]int{}, map[int]bool{}
	for _, p := range problems {
		key := keyOf(p)
		i, known := index[key]
		if !known {
			index[key], groups = len(groups), append(groups, Problem{p.Finding, slices.Clone(p.Affects)})
			continue
		}
		groups[i].Affects = append(groups[i].Affects, p.Affects...)
		if p.Next != groups[i].Next || p.LastResort != groups[i].LastResort {
			hasOtherCommands[i] = true
		}
	}
	for i := range hasOtherCommands {
		groups[i].Action = fmt.Sprintf("This fix is for %s only. Add -o wide to get the command for each other object. %s",
			groups[i].Object, groups[i].Action)
	}
	return groups
}
