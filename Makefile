.PHONY: build release test quick race soak lint demo bench redis

# As in a release, so that the tests run what is shipped, and all builds share one cache.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

build:
	go build -o bin/keytamer ./cmd/keytamer

# Every archive and package, into dist/. Nothing is published.
release:
	scripts/tool goreleaser release --clean --snapshot

test: redis
	go test -timeout 15m ./...

# Leaves out the tests that need more than one ordinary server, or wait for long.
quick: redis
	go test -short ./...

# The concurrent packages under the race detector, which needs a C compiler.
RACE ?= . ./internal/traffic/... ./internal/test/e2e/shield
race: redis
	CGO_ENABLED=1 go test -race -timeout 30m $(RACE)

# Kills and stops migrators, proxies and servers under load, until both totals are reached.
# SOAK takes the other flags of internal/test/soak, such as -soak.seed 7.
SOAK_OPERATIONS ?= 5000000
SOAK_FAULTS ?= 500
soak: redis
	go test ./internal/test/soak -run TestSoak -count 1 -v -timeout 0 -soak.operations $(SOAK_OPERATIONS) -soak.faults $(SOAK_FAULTS) $(SOAK)

lint:
	scripts/tool shellcheck -x .ci/run scripts/* packaging/deb/post* packaging/deb/pre*
	scripts/tool actionlint .github/workflows/*.yml
	scripts/tool golangci-lint run ./...

demo: redis
	go run ./cmd/keytamer demo

bench: redis build
	go run ./bench $(BENCH)

redis:
	@scripts/ensure-redis
