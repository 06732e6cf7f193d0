# A target's "## comment" shows in `make help`. Longer test runs and benchmarks have their targets in test/*.mk.

.DEFAULT_GOAL := help

# The Kubernetes release that the tests and the demo run, such as 1.33.4. Empty means the pinned one.
K8S_VERSION ?=
export K8S_VERSION

IMAGE ?= moorage:latest
ARCH ?= $(shell go env GOARCH)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

# Every package with tests. The benchmarks have none, and linking them takes a while. The upgrade and the release have their own targets.
ALL_PACKAGES = $(shell go list ./... | grep -v -e /test/bench/ -e /test/e2e/upgrade -e /test/release)
# Without the packages that start control planes, except for the integration suite.
QUICK_PACKAGES = $(shell go list ./... | grep -v -E '/test/(bench|demo|e2e|release|framework/(bed|cluster)$$)')
PACKAGES ?=
TESTFLAGS ?=
# End-to-end packages spend much of their time waiting. What limits their load is test/framework/cluster's number of slots.
JOBS ?= $(shell echo $$(($$(nproc) + 2)))
# The time limit includes a package's wait for slots.
RACE_TEST = MOORAGE_BIN="$(CURDIR)/bin/race/moorage" go test -race -vet=off -p $(JOBS) -parallel 8 -timeout 40m

# Prints the path of a pinned program, which it installs on first use.
WHICH := go run ./test/tools/which
# Builds the image, the chart and the archives. It is a module of its own, so that Moorage does not depend on a registry client.
BUILDER := go -C manifests/release run .
# The directories of the modules that hold Go code.
MODULES = $(shell find . -name go.mod -printf '%h\n' | while read -r dir; do find "$$dir" -name '*.go' | grep -q . && echo "$$dir"; done)

.PHONY: help build image dist release generate race-build test test-e2e test-release deflake bench demo lint vet tools clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-zA-Z0-9_-]+:.*## / { printf "  %-22s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/moorage
	go build -o bin/moorage ./cmd/moorage

image: ## Build dist/moorage-image.tar, an OCI image, with no Docker daemon (IMAGE=, ARCH=)
	@$(BUILDER) -name "$(IMAGE)" -arch "$(ARCH)" image

dist: ## Build an archive for each of Linux and macOS on amd64 and arm64, in dist/ (PLATFORMS=)
	@$(BUILDER) -platforms "$(PLATFORMS)" dist

# The shell reads these values from the environment, so that it does not interpret what a git tag's name contains.
release: ## Push the image and the chart, and write the archives to dist/VERSION (VERSION=, REGISTRY=, DOWNLOAD_URL=, PLATFORMS=)
	@$(BUILDER) -version "$$VERSION" -registry "$$REGISTRY" -download-url "$$DOWNLOAD_URL" -platforms "$(PLATFORMS)" release

generate: ## Rewrite what is made from the source: manifests/moorage.yaml, manifests/openshift.yaml and docs/reference
	go test ./test/integration/chart ./test/tools/reference -run Generated -update

demo: build ## Replay the five founding cases, an undelete and a failover on a real control plane (KEEP=1 leaves it up)
	@go build -o bin/demo ./test/demo
	@MOORAGE_BIN="$(CURDIR)/bin/moorage" exec bin/demo $(if $(filter-out 0 no false,$(KEEP)),--keep)

race-build:
	go build -race -o bin/race/moorage ./cmd/moorage

test: tools build ## Run the unit tests, a short simulation and the integration suite (PACKAGES=, TESTFLAGS=, K8S_VERSION=)
	@MOORAGE_BIN="$(CURDIR)/bin/moorage" go test -vet=off -p $(JOBS) -count=1 $(TESTFLAGS) $(or $(PACKAGES),$(QUICK_PACKAGES))

test-e2e: tools race-build ## Run those tests and the end-to-end suite, with the race detector (PACKAGES=, TESTFLAGS=, K8S_VERSION=)
	@$(RACE_TEST) -count=1 $(TESTFLAGS) $(or $(PACKAGES),$(ALL_PACKAGES))

test-release: tools ## Test the release builder, and install a stand-in's release from a registry on loopback (REAL=1 releases Moorage itself)
	@go -C manifests/release test -vet=off -count=1 $(TESTFLAGS) ./...
	@go test -vet=off -count=1 -timeout 40m $(TESTFLAGS) ./test/release $(if $(filter-out 0 no false,$(REAL)),-real)

deflake: tools race-build ## Repeat tests until one fails, beside LOAD busy processes (PACKAGES=, TESTFLAGS=, RUNS=10, LOAD=0)
	@busy=; trap '[ -z "$$busy" ] || kill $$busy' EXIT; trap 'exit 130' INT TERM; \
	for _ in $$(seq $(or $(LOAD),0)); do while :; do :; done & busy="$$busy $$!"; done; \
	for run in $$(seq $(or $(RUNS),10)); do \
		echo "Run $$run"; $(RACE_TEST) -count=1 -failfast -shuffle=on $(TESTFLAGS) $(or $(PACKAGES),$(ALL_PACKAGES)) || exit; \
	done

bench: ## Run every benchmark, on a quiet machine
	$(MAKE) --keep-going --jobs=1 $(addprefix bench-,latency backlog scale explain commands silence deletions isolation cloud failover extender filter admission scrub undelete grow grow-fleet)

lint: ## Run actionlint on the workflows, and golangci-lint on all code, tests included
	@lint="$$($(WHICH) actionlint)" && "$$lint" .github/workflows/*.yaml
	@lint="$$($(WHICH) golangci-lint)" && for module in $(MODULES); do \
		(cd "$$module" && "$$lint" run --config "$(CURDIR)/.golangci.yml" ./...) || exit; \
	done

vet: ## Run go vet on all code, tests included
	@for module in $(MODULES); do go -C "$$module" vet -tags real,chaos ./... || exit; done

tools: ## Install the control plane's programs, in a cache outside the checkout
	@$(WHICH) etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm >/dev/null

clean: ## Remove what was built, but not the cache of programs
	rm -rf bin dist

-include test/*.mk
