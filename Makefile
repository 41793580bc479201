# Nothing here needs more than Go and make. The lab fetches the rest into its cache.
GOLANGCI_LINT := 2.12.2
CACHE ?= $(or $(SKERRY_LAB_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/skerry-lab)
LINT := $(CACHE)/golangci-lint-$(GOLANGCI_LINT)/bin/golangci-lint
LAB := $(CURDIR)/bin/lab
IN_LAB := cd lab && go test -count=1 -v -exec '$(LAB) with'

.PHONY: build lab tools demo test lint unit e2e bench soak

build:
	CGO_ENABLED=0 go build -ldflags='-s -w' -o bin/skerry ./cmd/skerry

lab:
	cd lab && CGO_ENABLED=0 go build -o $(LAB) ./cmd/lab

tools: lab
	$(LAB) tools

demo: build lab
	$(LAB) with examples/demo.sh

test: lint unit e2e

lint: $(LINT)
	go vet ./... && $(LINT) run ./...
	cd lab && go vet ./... && $(LINT) run ./...

$(LINT):
	@if command -v micromamba >/dev/null; then \
		micromamba create -qy -p $(dir $(LINT)).. -c conda-forge golangci-lint=$(GOLANGCI_LINT); \
	else \
		GOBIN=$(dir $(LINT)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT); \
	fi

# One package at a time: several start an API server of their own.
unit: tools
	go test -race -p 1 -count=1 -timeout 30m ./...
	cd lab && go test -race -count=1 ./internal/...

e2e: lab
	@if [ "$$(id -u)" = 0 ]; then \
		$(LAB) prepare && $(IN_LAB) -timeout 50m ./e2e; \
	else \
		echo "Left out, because they need root: the end-to-end tests in lab/e2e."; [ "$$CI" != true ]; \
	fi

bench: tools
	$(LAB) prepare
	$(IN_LAB) -timeout 60m -run '^$$' -bench . -benchtime 1x ./e2e
	go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 30m ./internal/...

soak: tools
	SKERRY_SOAK=1 go test -p 1 -count=1 -timeout 120m -run 'Soak|Property' ./...
	$(LAB) prepare
	export SKERRY_SOAK=1; $(IN_LAB) -timeout 120m -run Soak ./e2e
