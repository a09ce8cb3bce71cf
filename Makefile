# Go and make are the only prerequisites, but for test-stack, test-compat, test-apps and conformance, which
# also need micromamba, apt-get or git. Other programs are installed into the user's cache folder on first use.

SANDBOX_DIR ?= .sandbox
# More flags for go test, such as TESTFLAGS='-run Delete -v'.
TESTFLAGS ?=
# Flags for the benchmark, such as BENCHFLAGS='-pods 1000 -skip churn'.
BENCHFLAGS ?=
# Flags for the run of Kubernetes' specs, such as CONFORMANCEFLAGS='-focus EmptyDir'.
CONFORMANCEFLAGS ?=
SEEDS ?= 100000
FUZZTIME ?= 30s
# A seed runs on one goroutine, so the race detector would only slow it.
SIM := ./syncer/internal/sim
# All but the race detector builds as a release does, so that dependencies are compiled once.
STATIC := CGO_ENABLED=0 GOFLAGS='$(shell go env GOFLAGS) -trimpath'
INSTALL := $(STATIC) go run ./hack/install

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
REVISION ?= $(shell git rev-parse --verify --quiet HEAD 2>/dev/null || echo unknown)
DIST_DIR ?= dist
DIST_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST_FILES := CONTRIBUTING.md LICENSE README.md charts docs examples terraform
# A working copy of the Terraform module may hold state and secrets.
DIST_EXCLUDE := '.terraform*' '*.tfstate*' '*.tfvars' '*.tfvars.json' '*tfplan' '*.go'
IMAGE ?= fargate-kubelet:$(VERSION)
# One platform, or several with commas: linux/amd64,linux/arm64.
IMAGE_PLATFORMS ?= linux/amd64
# docker or buildah.
IMAGE_BUILDER ?= $(shell command -v docker || command -v buildah)
# More flags for the builder, such as IMAGE_FLAGS='--target launcher'.
IMAGE_FLAGS ?=

.DEFAULT_GOAL := help
.PHONY: help build dist image demo sandbox tools test test-stack test-compat test-top test-apps conformance sim fuzz chaos bench lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build every command into bin/
	$(STATIC) go build -o bin/ ./cmd/...

dist: ## Write release archives and their checksums into dist/
	@set -e; version='$(VERSION)'; mkdir -p "$(DIST_DIR)"; \
	work="$$(mktemp -d)"; trap 'rm -rf "$$work"' EXIT; \
	tar -cf "$$work/files.tar" $(addprefix --exclude=,$(DIST_EXCLUDE)) $(DIST_FILES); \
	for platform in $(DIST_PLATFORMS); do \
	  os="$${platform%/*}"; arch="$${platform#*/}"; name="fargate-kubelet_$${version}_$${os}_$${arch}"; \
	  echo "$(DIST_DIR)/$$name.tar.gz"; \
	  CGO_ENABLED=0 GOOS="$$os" GOARCH="$$arch" \
	    go build -trimpath -ldflags "-s -w -X main.version=$$version" -o "$$work/$$name/bin/" ./cmd/...; \
	  tar -xf "$$work/files.tar" -C "$$work/$$name"; \
	  chart=charts/fargate-kubelet/Chart.yaml; \
	  sed "s/^appVersion:.*/appVersion: \"$$version\"/" $$chart >"$$work/$$name/$$chart"; \
	  COPYFILE_DISABLE=1 tar -czf "$(DIST_DIR)/$$name.tar.gz" --numeric-owner -C "$$work" "$$name"; \
	done; \
	cd "$(DIST_DIR)"; \
	$$(command -v sha256sum || echo shasum -a 256) "fargate-kubelet_$${version}_"*.tar.gz >SHA256SUMS

# Given a tag and several platforms, buildah would keep only one of them.
comma := ,
IMAGE_NAME_FLAG = $(if $(and $(findstring buildah,$(IMAGE_BUILDER)),$(findstring $(comma),$(IMAGE_PLATFORMS))),--manifest,--tag)

image: ## Build the image of node and launcher, with docker or buildah
	$(if $(IMAGE_BUILDER),,$(error neither docker nor buildah is on PATH: install one, or set IMAGE_BUILDER))
	$(IMAGE_BUILDER) build --platform '$(IMAGE_PLATFORMS)' $(IMAGE_NAME_FLAG) '$(IMAGE)' \
	  --build-arg 'VERSION=$(VERSION)' --build-arg 'REVISION=$(REVISION)' $(IMAGE_FLAGS) .

demo: build ## Run a narrated tour against a local cluster, with no AWS account
	bin/fargate-sandbox demo

sandbox: build ## Start the local cluster and keep it up until Ctrl-C
	bin/fargate-sandbox up --dir "$(SANDBOX_DIR)"

tools: ## Find or install etcd, the Kubernetes control plane and kubectl
	@$(INSTALL) kubernetes
	-@$(INSTALL) busybox
	-@$(INSTALL) musl

# The tools come first, so that no installation counts against a test's timeout.
test: tools ## Run every test with the race detector, end-to-end tests included
	go test -race -parallel 4 -timeout 30m $(TESTFLAGS) $$(go list ./... | grep -v '/sim$$')
	$(STATIC) go test $(TESTFLAGS) $(SIM)

# The build comes first, or two tests would each compile its dependencies.
test-stack: build tools ## Test the Terraform module, chart, alerts, image and archives with the real tools
	$(STATIC) go test -tags stack -p 2 -timeout 20m $(TESTFLAGS) ./test/stack/...
	$(STATIC) go test -tags stack -parallel 4 -timeout 10m -run Chart $(TESTFLAGS) ./test/e2e

test-compat: tools ## Compare with each release in git history, and upgrade from it
	@$(INSTALL) releases
	$(STATIC) go test -tags compat -count=1 -timeout 10m $(TESTFLAGS) ./test/compat
	$(STATIC) go test -tags compat -count=1 -timeout 10m -run ARelease $(TESTFLAGS) ./test/e2e

# Not in .ci/run: the first build of metrics-server takes 4 minutes on 2 cores.
test-top: tools ## Test kubectl top through a real metrics-server
	$(STATIC) go test -tags top -count=1 -run TopThroughMetricsServer $(TESTFLAGS) ./test/e2e

# Not in .ci/run: the first build of Tekton and Knative is too long.
test-apps: tools ## Run nginx, Redis, PostgreSQL, Knative's queue-proxy and Tekton as pods
	$(STATIC) go test -tags apps -count=1 -timeout 45m $(TESTFLAGS) ./test/apps

conformance: build tools ## Run Kubernetes' own end-to-end specs, and compare with the expected failures
	$(STATIC) go run ./test/conformance $(CONFORMANCEFLAGS)

sim: ## Run 100,000 seeds of the simulation
	$(STATIC) go test -timeout 2h -run 'TestSimulation$$' -v $(SIM) -sim.seeds $(SEEDS)

chaos: tools ## Run 200 wrapped and plain pods through kills and outages, and count what went wrong
	$(STATIC) go test -tags chaos -count=1 -timeout 15m -v ./test/chaos

bench: build tools ## Measure starts, exits, lag, throughput and memory at up to 5,000 pods
	$(STATIC) go run ./test/bench $(BENCHFLAGS)

fuzz: ## Fuzz the event decoder, and the parsers of the state annotation, DNS names, resolv.conf, hosts and a pod's mentions of Services
	go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) ./internal/podstate
	go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) ./events
	go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) ./internal/launcher/resolver
	go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) ./internal/launcher/etc
	go test -run '^$$' -fuzz . -fuzztime $(FUZZTIME) ./internal/pod/reach

# The linter's cache holds findings with their paths, so two checkouts cannot share one.
lint: export GOLANGCI_LINT_CACHE ?= $(CURDIR)/.cache/lint
lint: ## Run golangci-lint, on the tests too
	linter="$$($(INSTALL) golangci-lint)" && $(STATIC) "$$linter" run --allow-serial-runners ./...
