package diagnosis

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	// ownName matches what differs between the victims of one cause: the names of their own objects, and IDs.
	ownName = regexp.MustCompile(`(?i)\b(pod|claim|persistentvolumeclaim|pvc|pv|volume|container|VolumeSnapshot|` +
		`VolumeAttachment|ConfigMap|Name)(:? |/)"?[^\s"]+"?|"pvc-[^"]+"|\b[\w-]*[0-9a-f]{8}[\w-]*| -n \S+`)
	// incidental matches what else differs in a text with the same meaning: nodes, times, counts and the size of
	// a full disk. It leaves addresses and names such as fast-2.
	incidental = regexp.MustCompile(`(?i)\bnode:? "?[^\s"]+"?|\d{4}-\d\d-\d\dT\S+|[ =\[(]\d+\b(?:[^.\-]|$)|` +
		`of its [\d.]+Gi`)
	// ownValue matches the values in a command that belong to its own object.
	ownValue = regexp.MustCompile(`"(uid|resourceVersion|storage)":"[^"]*"|` +
		`(resize statefulset/|--size |--template )\S+`)
)

// causeKey is equal for problems that have the same cause and the same fix.
type causeKey struct{ check, reason, cause, commands string }

func keyOf(p Problem) causeKey {
	own := strings.NewReplacer(" "+p.Object.Name+" ", " ", " "+p.Object.Name+"-", " ", `"`+p.Object.Name+`"`, `""`)
	cause := ownName.ReplaceAllString(own.Replace(p.Cause+" "+p.CloudError+" "), "")
	// Commands that differ in another object, such as the node to uncordon, fix different causes.
	commands := ownValue.ReplaceAllString(ownName.ReplaceAllString(p.commands(), ""), "")
	return causeKey{p.Check, p.Reason, incidental.ReplaceAllString(cause, ""), commands}
}

// maxApart is how many problems of one cause are still listed apart, if each needs its own command.
const maxApart = 3

// ByCause joins the problems that have one cause. Each group has the texts of its first problem, and all the objects
// that any of its problems affects.
func ByCause(problems []Problem) []Problem {
	keys, commands := make([]causeKey, len(problems)), map[causeKey]sets.Set[string]{}
	for i, p := range problems {
		keys[i] = keyOf(p)
		if commands[keys[i]] == nil {
			commands[keys[i]] = sets.New[string]()
		}
		commands[keys[i]].Insert(p.commands())
	}
	groups, index := []Problem{}, map[causeKey]int{}
	for i, p := range problems {
		key := keys[i]
		if commands[key].Len() <= maxApart {
			key.commands = p.commands()
		} else {
			p.Action = fmt.Sprintf("This fix is for %s only. Add -o wide to get the command for each other object. %s",
				p.Object, p.Action)
		}
		if at, known := index[key]; known {
			groups[at].Affects = append(groups[at].Affects, p.Affects...)
		} else {
			index[key], groups = len(groups), append(groups, Problem{p.Finding, slices.Clone(p.Affects)})
		}
	}
	return groups
}

func (f Finding) commands() string { return f.Next + " " + f.LastResort }
