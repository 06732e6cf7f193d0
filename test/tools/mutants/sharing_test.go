package mutants_test

const (
	adopt     = "cmd/moorage/cli/adopt/"
	bundle    = "cmd/moorage/cli/bundle/"
	cloudsync = "reconciler/cloudsync/"
	waste     = "cmd/moorage/cli/waste/"
)

// These guard data that has a second name: another driver's PV, a pod's inline mount, or a secret in a message.
var sharing = []mutant{
	{"sharing: another driver's PV is not seen", state + "twins.go", "if disk != own {", "if false {",
		by{state, deletion, provision, cloudsync, adopt, rebind, waste}},
	{"sharing: any UUID is a disk's", state + "twins.go", " && own.Driver != cloud.Cinder {", " && false {", by{state}},
	{"sharing: other PVs and claims are taken from the cache", state + "twins.go", "[]Ref{{Kind: Claim}, {Kind: Volume}}",
		"nil", by{deletion, recycle}},
	{"sharing: an intent takes other PVs from the cache", provision + "decide.go", "{Kind: cache.Volume}, ", "",
		by{provision}},
	{"sharing: a disk with a second PV is handed back", rebind + "volume.go", "if !idle &&",
		"if false && !idle &&", by{rebind}},
	{"sharing: adopt needs no word on the content", adopt + "adopt.go", "case r.Block:", "case true:", by{adopt}},
	{"sharing: another cluster's disk is adopted", adopt + "adopt.go", "id != a.settings.ClusterID && ",
		"false && ", by{adopt}},
	{"sharing: a second adoption hides the first one's mode", adopt + "adopt.go",
		"case contentFlag(earlier) != contentFlag(request.Volume):", "case false:", by{adopt}},

	{"sharing: an inline mount holds no scrub", state + "sharers.go", "holds && mayMount(pod)",
		"holds && false", by{recycle}},
	{"sharing: a subPath is not followed", state + "sharers.go", "path.Join(parent.Dir, m.SubPath)",
		"path.Join(parent.Dir)", by{recycle}},
	{"sharing: a parent holds no scrub", state + "sharers.go", "return !s.ignoresParents && ",
		"return false && ", by{recycle}},
	{"sharing: a node agent holds every scrub", state + "sharers.go", " && !parent.IsSystemDir()", "", by{recycle}},
	{"sharing: two names are two servers", volume + "place.go", " && p.OnEFS() && other.OnEFS():", ":", by{recycle}},
	{"sharing: a tenant's text is in a command", state + "podmounts.go", ", !mountableServer.MatchString(d.Server):",
		":", by{recycle}},
	{"sharing: a tie goes to the new claim", state + "holders.go",
		" && c.ShowsItsUsers(pv)", "", by{recycle}},

	{"sharing: a bundle is not masked", bundle + "bundle.go", "maskJSON(text, false)", "text", by{bundle}},
	{"sharing: a record in a bundle is masked as text", bundle + "maskjson.go", "case isDocument(text):",
		"case false:", by{bundle}},
}
