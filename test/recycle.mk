.PHONY: bench-scrub test-scrub-mounts

FILES ?= 1000000

bench-scrub: build ## Show that a scrub's memory does not grow with the number of files (FILES=1000000)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test ./test/bench/scrub -run '^$$' -bench . -benchtime 1x -timeout 30m -files $(FILES)

test-scrub-mounts: ## Test the scrub against real mounts (needs root)
	go test -tags real -count=1 -run TestMountsAreNotEntered ./internal/scrub
