package locate

import (
	"strings"
	"testing"
)

func TestChooseNamespace(t *testing.T) {
	const refused = ""
	seen := func(registered, used string) evidence {
		return evidence{registered: strings.Fields(registered), used: strings.Fields(used), searchedAll: true}
	}
	for name, test := range map[string]struct {
		evidence evidence
		request  Request
		want     string
	}{
		"the registered namespace": {seen("storage", "storage"), Request{Purpose: Control}, "storage"},
		"named with -n": {seen("storage", "storage"),
			Request{Purpose: Manage, Hint: "storage"}, "storage"},
		"a wrong -n": {seen("storage", "storage"), Request{Purpose: Control, Hint: "shop"}, refused},
		"a wrong flag": {seen("storage", "shop storage"),
			Request{Purpose: Borrow, Flag: "shop"}, refused},
		"two installations":               {seen("a b", "a b"), Request{Purpose: Control}, refused},
		"one of two, by name":             {seen("a b", "a b"), Request{Purpose: Control, Flag: "b"}, "b"},
		"a stale registration":            {seen("a b", "b"), Request{Purpose: Control}, "b"},
		"an imitation before the start":   {seen("storage", "shop"), Request{Purpose: Control}, "storage"},
		"a registration, but data nearby": {seen("storage", "other"), Request{Purpose: Manage}, refused},
		"which the user then names":       {seen("storage", "other"), Request{Purpose: Manage, Flag: "other"}, "other"},
		"the default beside an imitation": {seen("", Default+" shop"), Request{Purpose: Manage, Hint: Default}, Default},
		"the imitation, by name":          {seen("", Default+" shop"), Request{Purpose: Manage, Flag: "shop"}, refused},
		"an unproven one is never chosen": {seen("", "storage"), Request{Purpose: Manage}, refused},
		"but may be named":                {seen("", "storage"), Request{Purpose: Manage, Hint: "storage"}, "storage"},
		"-n cannot decide between two":    {seen("", "shop storage"), Request{Purpose: Manage, Hint: "shop"}, refused},
		"nor without a view of the rest": {evidence{used: []string{"shop"}},
			Request{Purpose: Control, Hint: "shop"}, refused},
		"the flag can":          {seen("", "shop storage"), Request{Purpose: Control, Flag: "storage"}, "storage"},
		"but not for uninstall": {seen("", "shop storage"), Request{Purpose: Uninstall, Flag: "shop"}, refused},
		"a flag that misses it": {seen("", "storage"), Request{Purpose: Borrow, Flag: "typo"}, refused},
		"two names that disagree": {seen("", "storage"),
			Request{Purpose: Control, Flag: "storage", Hint: "shop"}, refused},
		"nothing to pause":                 {seen("", ""), Request{Purpose: Control}, refused},
		"nothing to uninstall":             {seen("", ""), Request{Purpose: Manage}, Default},
		"not in a namespace typed by rote": {seen("", ""), Request{Purpose: Manage, Hint: "shop"}, refused},
		"nor by a user who cannot see":     {evidence{}, Request{Purpose: Manage}, refused},
		"a move without Moorage":           {evidence{}, Request{Purpose: Borrow}, Default},
		"and beside an imitation":          {seen("", "shop"), Request{Purpose: Borrow}, Default},
		"doctor before an installation":    {seen("", ""), Request{Purpose: Read, Hint: "storage"}, "storage"},
	} {
		result, err := chooseNamespace(test.evidence, test.request)
		if (err != nil) != (test.want == refused) || err == nil && result.Namespace != test.want {
			t.Errorf("%s: got %q and the error %v; want %q", name, result.Namespace, err, test.want)
		}
	}
}
