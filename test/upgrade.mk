.PHONY: test-upgrade

test-upgrade: build tools ## Roll from the earlier releases to this build and back, with work half done (needs git history)
	MOORAGE_BIN="$(CURDIR)/bin/moorage" go test -count=1 -parallel 5 -timeout 20m $(TESTFLAGS) ./test/e2e/upgrade
