.PHONY: bench-admission fuzz-admission

bench-admission: ## Time admission reviews among 5,000 nodes and claims; fails at a median of 1 ms (SIZE=)
	go test ./test/bench/admission -run '^$$' -bench . -benchtime 2000x -size $(or $(SIZE),5000)

fuzz-admission: ## Fuzz the webhook's handlers, for a minute each (FUZZTIME=)
	for target in FuzzBody FuzzObject; do \
		go test ./webhook/internal/admit -run '^$$' -fuzz $$target -fuzztime $(or $(FUZZTIME),1m) || exit; \
	done
