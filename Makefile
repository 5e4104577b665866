# `make help` lists the targets.

MODULE := github.com/shunt-cdc/shunt
# The build tools are pinned in .tools/go.mod, and built into this folder on first use.
TOOLS ?= $(CURDIR)/.tools/bin
export PATH := $(TOOLS):$(PATH)
# The binary, the tests and the tools use the same compiler flags, so that each package is compiled only once.
export CGO_ENABLED := 0
# The tag leaves out gRPC's unused trace pages. Their templates stop the linker from removing unused methods, which are a third of the binary.
BUILD_FLAGS := -trimpath -tags=grpcnotrace
export GOFLAGS := $(filter-out $(BUILD_FLAGS),$(shell go env GOFLAGS)) $(BUILD_FLAGS)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BINDIR ?= $(if $(PREFIX),$(PREFIX)/bin,$(or $(shell go env GOBIN),$(shell go env GOPATH | cut -d: -f1)/bin))

.PHONY: install dist up down test-stack test-install
.PHONY: build demo test test-real bench bench-peers tools lint generate check-generated pin help

build: ## Build bin/shunt
	go build -ldflags "-X main.version=$(VERSION)" -o bin/shunt ./services/cmd/shunt

install: build ## Put shunt in $GOBIN (by default ~/go/bin), or in PREFIX/bin
	mkdir -p "$(BINDIR)" && install bin/shunt "$(BINDIR)/shunt"

dist: ## Build archives for Linux and macOS, with checksums, in dist/
	deploy/dist.sh "$(VERSION)" dist

up: ## Start the Compose stack, with profiles such as PROFILES=metrics,mysql,search
	COMPOSE_PROFILES=$(PROFILES) docker compose -f deploy/compose.yaml up --build --wait

down: ## Stop the Compose stack and keep its data
	docker compose -f deploy/compose.yaml --profile '*' down

demo: build ## Run the four services on embedded Kafka and Redis, with sample traffic
	bin/shunt demo

test: $(TOOLS)/grpcurl ## Run the tests on embedded Kafka and Redis
	go test work

test-real: $(TOOLS)/grpcurl ## Run the end-to-end tests on Apache Kafka, Redis and OpenSearch, which it installs and starts
	SHUNT_TEST_SERVERS=real go test -count=1 -timeout 20m ./services/e2e/...

.PHONY: test-race
test-race: $(TOOLS)/grpcurl ## Run the end-to-end tests on a binary with the race detector, which needs a C compiler
	CGO_ENABLED=1 go build -race -o bin/shunt-race ./services/cmd/shunt
	SHUNT_BIN=$(CURDIR)/bin/shunt-race GORACE=halt_on_error=1 go test -count=1 ./services/e2e ./services/e2e/edgecases

bench: build ## Drain a backlog beside a bare copy of the topic; ARGS=--help lists the options
	SHUNT_BIN=$${SHUNT_BIN:-$(CURDIR)/bin/shunt} go run ./services/bench floor $(ARGS)

bench-peers: build ## Measure beside Kafka Streams, Flink and Spark, and rewrite docs/performance.md; takes ARGS too
	SHUNT_BIN=$${SHUNT_BIN:-$(CURDIR)/bin/shunt} go run ./services/bench peers $(ARGS)

.PHONY: bench-features bench-search
bench-features: ## Measure each format and route field in the router alone, the keeper's commit, Send, Write, each command and slow commits
	go test -run '^$$' -bench . ./services/router/route
	SHUNT_TEST_SERVERS=real go test -run '^$$' -bench 'KeeperCommit|Command|Stream' -timeout 20m ./services/e2e
	go test -run '^$$' -bench SlowCommits -benchtime 1x ./services/e2e/edgecases

bench-search: ## Measure first_seen with two lookups, and the OpenSearch sink beside a bare loader (RECORDS=1000000)
	cd services/e2e && SHUNT_TEST_SERVERS=real go test -run '^$$' -bench 'FirstSeen|SearchSink' -benchtime 1x -timeout 30m -records $(or $(RECORDS),1000000)

.PHONY: chaos chaos-long chaos-kills chaos-mutants chaos-outage chaos-links
CHAOS = deploy/servers.sh install && cd services/e2e/chaos && SHUNT_CHAOS=1 go test -count=1 -timeout 60m $(if $(ONE_PROCESS),-one-process)
SEED ?= 1

chaos: ## Check the promises under faults, in about three minutes (SEED=1 FAULTS=30 ONLY=regexp ONE_PROCESS=1)
	$(CHAOS) -run PromisesHold -seed $(SEED) -faults $(or $(FAULTS),30) -only '$(ONLY)'

chaos-long: ## The same for many seeds, several at once (SEED=1 SEEDS=20 FAULTS=25 JOBS=5)
	$(CHAOS) -run PromisesHold -parallel $(or $(JOBS),5) -seed $(SEED) -seeds $(or $(SEEDS),20) -faults $(or $(FAULTS),25) -only '$(ONLY)'

chaos-kills: ## Kill a lone broker under load, half of the times with each transaction version (SEED=1 KILLS=50)
	$(CHAOS) -run KillsOfALoneBroker -parallel 2 -seed $(SEED) -faults $(or $(KILLS),50)

chaos-mutants: ## Show that the checks fail without the transaction, the Redis mark or the fencing
	$(CHAOS) -run ChecksFail -seed $(SEED)

chaos-outage: ## Watch memory and logs while Redis is down under load (OUTAGE=5m)
	$(CHAOS) -run LongOutage -parallel 2 -outage $(or $(OUTAGE),5m)

chaos-links: ## Measure how soon a silent link is noticed; needs a quiet machine
	$(CHAOS) -run DeadLink

test-install: ## Install the last commit three ways outside the checkout, and run the main job with each
	deploy/test-install.sh

test-stack: ## Run the Compose stack on stand-in images, in a Docker engine of its own (Debian, as root)
	go test -count=1 -timeout 30m -v -exec $(CURDIR)/deploy/stand-ins.sh -run TestStack ./services/e2e

.PHONY: test-live
test-live: ## Check Redis against PostgreSQL and MariaDB behind Debezium, which it installs and starts
	SHUNT_TEST_SERVERS=real SHUNT_TEST_LIVE=1 go test -count=1 -timeout 15m ./services/e2e/live

lint: $(TOOLS)/buf $(TOOLS)/golangci-lint ## Lint the protos and the Go code
	cd proto && buf lint && buf format --diff --exit-code
	go vet work
	golangci-lint run ./gen/... ./services/...

generate: $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc ## Regenerate gen/ from proto/
	rm -rf gen/shunt
	cd proto && buf format -w && buf generate

check-generated: generate ## Fail if the committed gen/ is not what proto/ gives
	git diff --exit-code -- gen
	test -z "$$(git ls-files --others --exclude-standard gen)"

# LOCAL is an environment in which the go command fetches this repository's commits from the checkout, without
# a network.
LOCAL := GOWORK=off GOPRIVATE=$(MODULE) GIT_CONFIG_COUNT=1 \
	GIT_CONFIG_KEY_0=url.file://$(CURDIR).insteadOf GIT_CONFIG_VALUE_0=https://$(MODULE)

pin: ## After committing a change to gen/, make services/ require that commit
	cd services && $(LOCAL) go get $(MODULE)/gen@$$(git log -1 --format=%H -- ../gen) && $(LOCAL) go mod tidy
	sed -i.bak '/^replace /d' go.work && rm go.work.bak
	go work edit -replace $(MODULE)/gen@$$(awk '$$1 == "$(MODULE)/gen" {print $$2}' services/go.mod)=./gen

tools: $(addprefix $(TOOLS)/,buf protoc-gen-go protoc-gen-go-grpc grpcurl golangci-lint) ## Build the pinned tools

$(TOOLS)/%:
	cd .tools && GOWORK=off && export GOWORK && GOBIN=$(TOOLS) go install $$(go list tool | grep '/$*$$')

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
