.PHONY: test-differential

test-differential: tools ## Play random histories against stock's binder and Moorage's (HISTORIES=200 SEED=1)
	go test -count=1 -timeout 0 -v ./test/e2e/differential -rapid.checks=$(or $(HISTORIES),200) -rapid.seed=$(or $(SEED),1)

BENCH_RECONCILER = MOORAGE_BIN="$(CURDIR)/bin/moorage" go test ./test/bench/reconciler -run '^$$' -benchtime 1x -timeout 1h

.PHONY: bench-latency bench-backlog bench-scale bench-explain bench-deletions bench-isolation

bench-latency: build tools ## Time a waiting claim and an attach, beside stock
	$(BENCH_RECONCILER) -bench 'WaitingClaim|Attach'

bench-backlog: build tools ## Bind a backlog, near and far and among many volumes, beside stock (BACKLOG=2000 PROFILES=)
	$(BENCH_RECONCILER) -bench 'Backlog|FreeVolumes' -backlog $(or $(BACKLOG),2000) -profiles "$(abspath $(PROFILES))"

bench-scale: build tools ## Measure memory, idle time and a restart on a large cluster and on a tenth of it, beside stock (NODES=1000)
	$(BENCH_RECONCILER) -bench LargeCluster -nodes $(or $(NODES),1000)

bench-explain: build tools ## Time moorage explain for one pod of the large cluster, beside kubectl get pods -A (NODES=1000)
	$(BENCH_RECONCILER) -bench Explain -nodes $(or $(NODES),1000)

bench-deletions: build tools ## Compare the cost of a deletion among 2,000 with that among 200, on the large cluster (NODES=1000)
	$(BENCH_RECONCILER) -bench Deletions -nodes $(or $(NODES),1000)

bench-isolation: build tools ## Time one tenant's bind and attach while another makes the largest objects, and floods (FLOOD=5000)
	$(BENCH_RECONCILER) -bench 'Isolation|Memory|RefusedPods' -flood $(or $(FLOOD),5000)

.PHONY: bench-commands bench-silence
bench-commands: build tools ## Compare the cost of status, volumes, waste and check-drain on the large cluster and on a tenth of it (NODES=1000)
	go test ./reconciler/diagnose -run '^$$' -bench Status -benchtime 1x
	$(BENCH_RECONCILER) -bench Commands -nodes $(or $(NODES),1000)

bench-silence: build tools ## Measure failover and fence while all nodes of the large cluster are silent, and while 45% are (NODES=1000)
	$(BENCH_RECONCILER) -bench SilentNodes -nodes $(or $(NODES),1000)
