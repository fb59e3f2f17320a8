GOLANGCI_VERSION := 2.16.0
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint
GOVULNCHECK_VERSION := 1.11.0
GOVULNCHECK := .tools/govulncheck-$(GOVULNCHECK_VERSION)/govulncheck
# Nested modules, such as simulation/bench/peers, are formatted and linted too.
MODULES := $(patsubst %/go.mod,%,./go.mod $(shell find simulation -name node_modules -prune -o -name go.mod -print))
# Test caching is disabled, because the go command cannot see that tests depend on the built binary.
# Many tests mostly wait, so -parallel exceeds the core count of a small machine.
TEST := WRIT_BIN=$(CURDIR)/bin/writ go test -count=1 -parallel 4 -timeout 30m
CLIENTS := bus/client/typescript bus/client/python
# run_in_clients runs make with the arguments $(1) in each client package.
run_in_clients = set -e; for client in $(CLIENTS); do $(MAKE) -C $$client $(1); done

# writ does not use cgo, and links faster without it. .ci/race enables it for the race detector.
export CGO_ENABLED := 0
# Property-based tests generate the same cases on every run. RAPID_SEED=0 selects a random seed.
export RAPID_SEED ?= 1
# The linter's cache holds absolute paths, so a cache shared between checkouts reports another checkout's files.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/golangci-cache

.PHONY: clients hosts servers format1-binary chaos nats-server sim mutations bench bench-wide dist generate build test slow conformance race fuzz vuln lint fmt node

build:
	go build -o bin/writ ./cmd/writ

test: build node
	$(TEST) $$(go list ./... | grep -v -e /simulation/tests/slow -e /simulation/tests/conformance -e /node_modules/)
	@for program in npm python3 chromium strace; do command -v $$program >/dev/null || echo "Skipped the tests that need $$program, which is not installed."; done
	@command -v clamd >/dev/null || [ -x /usr/sbin/clamd ] || echo "Skipped the test that needs clamd, which is not installed."
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || echo "Skipped the tests that need PostgreSQL, which is not installed."
	@[ -d ../shared/data ] || echo "Skipped the tests of published data sets, which are not in ../shared/data."

# Generates the msgpack codecs of package events, and of the quota rows. msgp reads a whole directory, so it gets a copy of CODEC_SOURCES only.
CODEC_SOURCES := account admin_act legal_hold authorization command contract event grant_status op passkey principal reason quota response run subject_revocation time vault
generate:
	set -e; types=$$(mktemp -d); cp $(CODEC_SOURCES:%=events/%.go) $$types; \
	go tool msgp -file $$types -o events/codec_gen.go -io=false -tests=false -d 'tag msgpack' -d 'ignore Vault'; \
	rm -r $$types
	go tool msgp -file projections/quota_rows.go -o projections/codec_gen.go -io=false -tests=false -unexported -d 'tag msgpack'

# Tests the TypeScript and Python packages with the real agent frameworks. Requires npm and micromamba.
clients: build
	$(call run_in_clients,test)

# Drives four real agent hosts through writ import. Requires Linux with user namespaces.
hosts: node
	$(MAKE) -C simulation/tests/hosts test

# Compares popular npm servers directly and through writ. Requires Linux with user namespaces.
servers:
	$(MAKE) -C simulation/tests/servers test

# Runs the tests that take minutes.
slow: build node nats-server format1-binary
	NATS_BIN=$(CURDIR)/bin/nats-server $(TEST) ./simulation/tests/slow/...

# Builds the last release that writes format 1, for the upgrade tests. The clone must have that commit.
FORMAT1_COMMIT := 6807211
format1-binary: bin/writ-$(FORMAT1_COMMIT)

bin/writ-$(FORMAT1_COMMIT):
	set -e; source=$$(mktemp -d); trap 'rm -r $$source' EXIT; \
	git archive --output $$source/source.tar $(FORMAT1_COMMIT); tar -x -C $$source -f $$source/source.tar; \
	go build -C $$source -buildvcs=false -o $(CURDIR)/$@ ./cmd/writ

# Runs a cluster under load, with one fault of each kind. CHAOS passes flags; CHAOS=-h lists them.
chaos: build nats-server
	@WRIT_BIN=$(CURDIR)/bin/writ NATS_BIN=$(CURDIR)/bin/nats-server go run ./simulation/tests/chaos $(CHAOS)

nats-server:
	go build -o bin/nats-server github.com/nats-io/nats-server/v2

# Runs the official MCP conformance suite through writ.
conformance: build node
	CI=true $(TEST) -v ./simulation/tests/conformance

# Benchmarks writ against its alternatives, in about seven minutes. Requires PostgreSQL's server programs.
# BENCH passes flags; BENCH=-h lists them.
bench:
	cd simulation/bench/peers && go build -o $(CURDIR)/bin/bench .
	@bin/bench $(BENCH)

# Benchmarks every feature over every protocol, in about four minutes. BENCH="-only payloads/bus" selects scenarios and rows.
bench-wide: build
	@WRIT_BIN=$(CURDIR)/bin/writ go run ./simulation/bench/features $(BENCH)

VERSION ?= 0.1.0
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# With an empty TRIMPATH, the native platform shares the build cache of make build, but the binaries contain absolute source paths.
TRIMPATH ?= -trimpath
dist: build
	GOFLAGS="$(GOFLAGS) $(TRIMPATH)" .ci/dist $(VERSION) $(PLATFORMS)
	$(call run_in_clients,dist VERSION=$(VERSION))
	cd dist && shasum -a 256 writ[-_]* >SHA256SUMS && cat SHA256SUMS

# Runs one seed with its trace (SEED=42), a number of seeds (SEEDS=100000), or for a duration (FOR=1h). FROM is the first seed.
sim:
	go run ./simulation/cmd/sim $(if $(SEED),-from $(SEED) -seeds 1 -trace) $(if $(FROM),-from $(FROM)) $(if $(SEEDS),-seeds $(SEEDS)) $(if $(FOR),-for $(FOR))

# Injects a bug for each checker, to verify that the simulator detects it.
mutations:
	go test -count=1 -timeout 30m -v ./simulation/tests/mutations -mutate

# Tests the concurrent packages and the built binary with the race detector. Requires a C compiler.
race: node
	.ci/race

# Runs each fuzz target for the duration FOR. make test runs only their seed corpora.
fuzz:
	set -e; git grep -o '^func Fuzz[A-Za-z]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		echo $$name; go test ./$$(dirname $$file) -run '^$$' -fuzz "^$$name\$$" -fuzztime $(or $(FOR),30s); done

vuln: $(GOVULNCHECK)
	.ci/vuln $(GOVULNCHECK)

lint: $(GOLANGCI)
	set -e; for module in $(MODULES); do (cd $$module && go vet ./... && $(CURDIR)/$(GOLANGCI) run); done
	$(call run_in_clients,lint)

fmt: $(GOLANGCI)
	set -e; for module in $(MODULES); do (cd $$module && $(CURDIR)/$(GOLANGCI) fmt); done
	$(call run_in_clients,fmt)

$(GOLANGCI):
	GOBIN=$(CURDIR)/$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

$(GOVULNCHECK):
	GOBIN=$(CURDIR)/$(dir $@) go install golang.org/x/vuln/cmd/govulncheck@v$(GOVULNCHECK_VERSION)

# Installs third-party servers and clients from npm. Tests that need them are skipped if they are missing.
node: $(if $(shell command -v npm),simulation/testutil/node/node_modules/.installed)

simulation/testutil/node/node_modules/.installed: simulation/testutil/node/package.json
	cd simulation/testutil/node && npm install --no-audit --no-fund
	touch $@
