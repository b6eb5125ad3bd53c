# Programs that the machine lacks are installed into TOOLS by scripts/provide.
export TOOLS ?= $(CURDIR)/.tools
export PATH := $(TOOLS)/bin:$(PATH)

PACKAGES ?= ./...
GOTEST ?= go test
TESTFLAGS ?=
BENCH ?=
CHAOS ?=

MODULES := $(dir $(wildcard go.mod */go.mod))
WITH_BROKER := go run ./internal/testbed/withbroker

.PHONY: help build install demo demo-monitor test chaos bench dist lint clean

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

build: ## build bin/amqproute
	go build -o bin/amqproute ./cmd/amqproute

install: ## install amqproute into Go's bin folder
	go install ./cmd/amqproute

demo: export AMQPROUTE_TEST_URL :=
demo: build ## route, retry, park and replay tasks on a throwaway RabbitMQ
	@scripts/provide broker
	@$(WITH_BROKER) scripts/demo

demo-monitor: export AMQPROUTE_TEST_URL :=
demo-monitor: build ## leave the dashboard running with live traffic, until Ctrl-C
	go build -o bin/ ./examples/traffic ./internal/testbed/withbroker
	@scripts/provide broker
	@# Not through go run, which fails at Ctrl-C whatever its program returns.
	@bin/withbroker scripts/demo-monitor

test: ## run every test with the race detector, on one shared RabbitMQ
	@scripts/provide rabbitmq celery redis mailpit chromium
	go -C bench test -race ./...
	AMQPROUTE_TEST_REQUIRED=1 $(WITH_BROKER) $(GOTEST) -race -count=1 -timeout=15m $(TESTFLAGS) $(PACKAGES)

chaos: ## account for 1,000,000 messages through 100 faults; about 15 minutes
	@scripts/provide rabbitmq
	AMQPROUTE_TEST_REQUIRED=1 go test ./integration/chaos -count=1 -v -timeout=2h \
		-messages=1000000 -faults=100 -rate=2000 -seed=$$(date +%s) $(CHAOS)

bench: export AMQPROUTE_TEST_BROKER ?= local
bench: ## compare with the peers on one RabbitMQ; BENCH=-h lists suites and flags
	@scripts/provide rabbitmq celery redis mailpit
	go -C bench build -o ../bin/bench .
	bin/bench $(BENCH)

dist: ## build release archives and their checksums into dist/; VERSION names them
	@scripts/dist

lint: ## run go vet, golangci-lint, shellcheck and ruff
	@scripts/provide linters
	@scripts/lint $(MODULES)

clean: ## remove what was built and installed here
	rm -rf bin dist .tools
