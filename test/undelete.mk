.PHONY: bench-undelete

bench-undelete: build tools ## Compare the cost of undelete --all for CLAIMS claims with that for FACTOR times as many (CLAIMS=100 FACTOR=10)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test ./test/bench/undelete -run '^$$' -bench . -benchtime 1x -timeout 1h \
		-claims $(or $(CLAIMS),100) -factor $(or $(FACTOR),10)
