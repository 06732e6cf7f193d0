.PHONY: bench-grow bench-grow-fleet

bench-grow: ## Replay seeded fill patterns under EBS's rules, beside the rule of pvc-autoresizer (SEEDS=100 FIRST_SEED=1000)
	go test ./reconciler/grow -run '^$$' -bench Grow -benchtime 1x -v -seeds $(or $(SEEDS),100) -first-seed $(or $(FIRST_SEED),1000)

bench-grow-fleet: build tools ## Measure the duty grow on many kubelets: its cost, its writes, and its delay with a third of them dead (NODES=1000)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test ./test/bench/grow -run '^$$' -bench . -benchtime 1x -timeout 30m -nodes $(or $(NODES),1000)
