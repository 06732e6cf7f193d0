.PHONY: bench-failover bench-failover-stock

BENCH_FAILOVER = MOORAGE_BIN="$(CURDIR)/bin/moorage" go test ./test/bench/failover -run '^$$' -bench . -benchtime 1x -timeout 45m -machines $(or $(MACHINES),20)

bench-failover: build ## Time failovers, fencing and a change of leader, against their targets (MACHINES=20)
	$(BENCH_FAILOVER)

bench-failover-stock: build ## The same, and then wait up to 15 minutes for stock (STOCK_WAIT=15m)
	$(BENCH_FAILOVER) -stock-wait $(or $(STOCK_WAIT),15m)
