.PHONY: bench-cloud

bench-cloud: build ## Time cloud operations and bursts of them under EC2's rate limits, also against the stock stack (root; ATTACHES=)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test ./test/bench/cloud -run '^$$' -bench . -benchtime 1x -timeout 30m -attaches $(or $(ATTACHES),500)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test -tags real ./test/bench/stock -run '^$$' -bench . -benchtime 1x -timeout 30m
