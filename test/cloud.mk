.PHONY: bench-cloud

bench-cloud: build ## Time how soon a finished cloud operation is noticed, and 500 attaches under EC2's rate limits (ATTACHES=)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test ./test/bench/cloud -run '^$$' -bench . -benchtime 1x -timeout 30m -attaches $(or $(ATTACHES),500)
