package diagnosis

import (
	"fmt"
	"strings"
	"testing"
)

// problem is about a pod, whose name replaces POD in the texts.
func problem(pod, check, cause, next string) Problem {
	object := Object{Kind: Pod, Namespace: "shop", Name: pod}
	return Problem{Affects: []Object{object}, Finding: Finding{
		Object: object, State: Stuck, Reason: "Same", Check: check, Action: "Do this",
		Cause: strings.ReplaceAll(cause, "POD", pod), Next: strings.ReplaceAll(next, "POD", pod),
	}}
}

func TestOneCauseWithManyVictimsIsOneGroup(t *testing.T) {
	var problems []Problem
	for i := range 50 {
		cause := fmt.Sprintf(`pod "POD" on node "n%d" cannot mount volume "pvc-%08x" after %d attempts`, i, i, i)
		problems = append(problems, problem(fmt.Sprint("db-", i), "mount", cause, "kubectl uncordon n1"))
	}
	groups := ByCause(problems)
	if len(groups) != 1 || len(groups[0].Affects) != len(problems) || groups[0].Finding != problems[0].Finding {
		t.Errorf("%+v", groups)
	}
}

func TestTwoCausesWithOneReasonAreApart(t *testing.T) {
	for name, pair := range map[string][]Problem{
		"two cordoned nodes": {
			problem("a", "cordon", `node "n1" is cordoned`, "kubectl uncordon n1"),
			problem("b", "cordon", `node "n2" is cordoned`, "kubectl uncordon n2"),
		},
		"two checks": {
			problem("a", "cordon", `pod "POD" cannot be scheduled`, ""),
			problem("b", "resources", `pod "POD" cannot be scheduled`, ""),
		},
		"two NFS servers": {
			problem("a", "mount", "server 10.0.0.5 does not answer", ""),
			problem("b", "mount", "server 10.0.0.6 does not answer", ""),
		},
		"two classes": {
			problem("a", "class", `StorageClass "fast-1" does not exist`, ""),
			problem("b", "class", `StorageClass "fast-2" does not exist`, ""),
		},
	} {
		if groups := ByCause(pair); len(groups) != 2 {
			t.Errorf("%s: %+v", name, groups)
		}
	}
}

func TestAGroupSaysThatItsMembersNeedDifferentCommands(t *testing.T) {
	const cause, restart = `pod "POD" has lost its mount`, "kubectl delete pod/POD -n shop"
	var problems []Problem
	for _, pod := range []string{"a", "b", "c", "d"} {
		problems = append(problems, problem(pod, "mount", cause, restart))
	}
	if few := ByCause(problems[:maxApart]); len(few) != maxApart || few[1].Finding != problems[1].Finding {
		t.Errorf("a few problems should each keep their command: %+v", few)
	}
	groups := ByCause(problems)
	if len(groups) != 1 || !strings.Contains(groups[0].Action, "for pod/a only") ||
		groups[0].Next != "kubectl delete pod/a -n shop" {
		t.Errorf("%+v", groups)
	}
}
