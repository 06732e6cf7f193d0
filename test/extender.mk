.PHONY: bench-extender bench-filter fuzz-extender

bench-extender: ## Compare a real scheduler's pods per second, and stranded pods, with and without the extender (NODES=, PODS=, ROUNDS=)
	go test ./test/bench/extender -run '^$$' -bench . -benchtime 1x -timeout 1h -nodes $(or $(NODES),500) -pods $(or $(PODS),1000) -rounds $(or $(ROUNDS),7)

bench-filter: ## Time the extender's filter at 5,000 nodes; fails at twice the cost of its JSON
	go test ./extender -run '^$$' -bench Filter -benchtime 500x

fuzz-extender: ## Fuzz the extender's handlers and the volume-ID parsers, for a minute each (FUZZTIME=)
	go test ./extender -run '^$$' -fuzz FuzzHandlers -fuzztime $(or $(FUZZTIME),1m)
	go test ./internal/volume -run '^$$' -fuzz FuzzVolumeID -fuzztime $(or $(FUZZTIME),1m)
