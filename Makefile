.PHONY: build test demo lint soak bench redis

build:
	go build -o bin/keytamer ./cmd/keytamer

test: redis
	go test -timeout 15m ./...

demo: redis
	go run ./cmd/keytamer demo

lint:
	go vet ./...
	golangci-lint run ./...

# Random faults under load, with checked histories.
SOAK ?= 10m
soak: redis
	go test ./internal/test/e2e -run TestSoak -count 1 -v -timeout 0 -soak $(SOAK)

bench: redis build
	go run ./bench $(BENCH)

redis:
	@scripts/ensure-redis
