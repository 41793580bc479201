# Nothing here needs more than Go and make. The lab fetches the rest into its cache.
GOLANGCI_LINT := 2.12.2
CACHE ?= $(or $(SKERRY_LAB_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/skerry-lab)
LINT := $(CACHE)/golangci-lint-$(GOLANGCI_LINT)/bin/golangci-lint
LAB := $(CURDIR)/bin/lab
# The tests of `up` bring their own hosts, and run faster without the lab's cluster beside them.
UP := ^(Test|TestSoak|Benchmark)Up
# `make lint` vets all code, so the tests need not.
IN_LAB := CGO_ENABLED=0 go test -C lab -vet=off -count=1 -v -exec '$(LAB) with' -skip '$(UP)' ./e2e
ON_BARE_HOSTS := CGO_ENABLED=0 go test -C lab -vet=off -count=1 -v -exec '$(LAB) with -bare -hosts 0' ./e2e

FUZZTIME ?= 30s

.PHONY: build dist lab tools demo test meanwhile lint unit e2e bench soak fuzz

build:
	CGO_ENABLED=0 go build -ldflags='-s -w' -o bin/skerry ./cmd/skerry

# PLATFORMS may name some, such as linux/amd64. RELEASES is where the krew manifest looks for the archives.
dist:
	CGO_ENABLED=0 go build -C lab -o $(CURDIR)/bin/dist ./cmd/dist
	bin/dist $(if $(RELEASES),-url '$(RELEASES)') $(PLATFORMS)

lab:
	cd lab && CGO_ENABLED=0 go build -o $(LAB) ./cmd/lab

tools: lab
	$(LAB) tools

demo: build lab
	$(LAB) prepare nodes
	SKERRY_LAB=skerry-demo $(LAB) with -bare examples/demo.sh

test: tools $(LINT)
	$(MAKE) -j2 e2e meanwhile
	$(MAKE) unit

# The end-to-end tests mostly wait. What they leave of the processors goes to the linters, and to compiling for `unit`.
meanwhile:
	nice -n 19 $(MAKE) lint
	nice -n 19 go list -race -test -export ./... >/dev/null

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
	go test -race -vet=off -p 1 -count=1 -timeout 30m ./...
	cd lab && go test -race -vet=off -count=1 ./internal/...

e2e: lab
	@if [ "$$(id -u)" = 0 ]; then \
		$(LAB) prepare && $(IN_LAB) -timeout 60m && $(ON_BARE_HOSTS) -timeout 40m -run '^TestUp'; \
	else \
		echo "Left out, because they need root: the end-to-end tests in lab/e2e."; [ "$$CI" != true ]; \
	fi

bench: tools
	$(LAB) prepare && $(LAB) kwok
	$(IN_LAB) -timeout 90m -run '^$$' -bench . -benchtime 1x
	$(ON_BARE_HOSTS) -timeout 60m -run '^$$' -bench '^BenchmarkUp' -benchtime 1x
	go test -p 1 -run '^$$' -bench . -benchtime 1x -timeout 90m ./internal/...

soak: tools fuzz
	SKERRY_SOAK=1 go test -p 1 -count=1 -timeout 120m -run 'Soak|Property|Crashes' ./...
	$(LAB) prepare
	SKERRY_SOAK=1 $(IN_LAB) -timeout 120m -run Soak
	SKERRY_SOAK=1 $(ON_BARE_HOSTS) -timeout 120m -run '^TestSoakUp'

fuzz:
	grep -ro '^func Fuzz[A-Za-z]*' internal | while IFS=': ' read -r file _ name; do \
		go test "./$${file%/*}" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) || exit; \
	done
