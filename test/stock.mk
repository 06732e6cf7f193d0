# Tests with the real stock programs as the judge: see docs/concepts/stock.md. They need root, on Debian 12.

.PHONY: tools-stock test-stock

tools-stock: ## Build the stock EBS driver and its sidecars ahead of the tests that run them
	@$(WHICH) csi-provisioner >/dev/null

test-stock: ## Run Moorage against and beside the real EBS driver and its sidecars (root; CASES=200 SEED=1 CUTS=all TESTFLAGS=)
	STOCK_CASES=$(CASES) STOCK_SEED=$(SEED) STOCK_CUTS=$(CUTS) go test -tags real -count=1 -p 1 -parallel 4 -timeout 30m $(TESTFLAGS) ./test/stock/...
