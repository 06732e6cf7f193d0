# Tests with the real stock programs as the judge: see docs/concepts/stock.md. They need root, on Debian 12.

.PHONY: tools-stock test-stock test-stock-cuts

tools-stock: ## Build the stock EBS driver, its sidecars and Flux's library ahead of the tests that run them
	@$(WHICH) csi-provisioner flux >/dev/null

test-stock: ## Run Moorage against and beside the real EBS driver and its sidecars (root; CASES=200 SEED=1 CUTS=all TESTFLAGS=)
	STOCK_CASES=$(CASES) STOCK_SEED=$(SEED) STOCK_CUTS=$(CUTS) go test -tags real -count=1 -p 1 -parallel 4 -timeout $(if $(CUTS),0,30m) $(TESTFLAGS) ./test/stock/...

test-stock-cuts: ## Cut undelete and move after every write, with the real sidecars and Flux's library (root; PART=1/12 TESTFLAGS=)
	STOCK_CUTS=all STOCK_PART=$(PART) go test -tags real -count=1 -v -parallel 4 -timeout 0 -run 'UndeleteAndMove|UnderFlux' $(TESTFLAGS) ./test/stock
