package mutants_test

const (
	resize       = "cmd/moorage/cli/resize/"
	webhookRules = "webhook/internal/rule/"
	resizeE2E    = "test/e2e/resize -run TestResize/"
)

// resizing has the guards of moorage resize, and of the size that the webhook gives to a new replica.
var resizing = []mutant{
	{"resize: Flux's claim grows", resize + "check.go", "if !owner.MayDelete() {", "if true {", by{resize}},
	{"resize: the quota is not summed", resize + "check.go",
		"allowance.Spend(counted, max(size, s.requested(), s.allocated()))", "", by{resize}},
	{"resize: a claim in a move grows", resize + "check.go", `s.pv.Annotations[moving.AnnMove] != ""`, "false",
		by{resize}},
	{"resize: a replaced claim grows", resize + "raise.go", " || s.claim.UID != s.checked", "", by{resize}},
	{"resize: a name alone makes a replica's claim", resize + "replicas.go", "case volume.HasOrdinal(set, ordinal):",
		"case ordinal >= 0:", by{resize}},
	{"resize: a pause does not hold the raise", resize + "raise.go", "engine.NewCommand(r.api, r.gate,",
		"engine.NewCommand(r.api, nil,", by{resizeE2E + "a_pause"}},
	{"resize: the webhook outgrows a reserved volume", webhookRules + "size.go", "isReserved && isTooSmall(pv) || ", "",
		by{webhookRules}},
	{"resize: the webhook trusts its cache for reservations", webhookRules + "size.go",
		"return []cache.Ref{{Kind: cache.Volume}}", "return nil", by{webhookRules, resizeE2E + "the_cache"}},
	{"resize: the webhook grows a claim after a failed read", "webhook/internal/admit/replica.go",
		"cache.RefOf(claim).String())\n\t\treturn\n", "cache.RefOf(claim).String())\n", by{"webhook/internal/admit"}},
	{"resize: undelete takes the old claim's size for the next", "reconciler/rebind/deliver.go",
		"{template, RecreatedAs(m.set, m.claim)}", "{template, m.claim}", by{resizeE2E + "an_undelete_of_a_smaller"}},
	{"resize: the webhook grows a manifest's claim", webhookRules + "size.go", "!growth.IsFromController(claim) || ", "",
		by{webhookRules}},
}
