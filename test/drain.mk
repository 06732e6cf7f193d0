.PHONY: test-drain bench-drain

test-drain: tools build ## Compare check-drain with the real kubectl drain and scheduler on generated clusters (CLUSTERS=200, SEED=1)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test -count=1 -v -timeout 60m ./test/e2e/drain -clusters $(or $(CLUSTERS),200) -seed $(or $(SEED),1)

bench-drain: ## Time the decision of check-drain for a node and for a zone, on 100 and on 1,000 nodes
	go test ./reconciler/drain -run '^$$' -bench Check -benchtime 3x
