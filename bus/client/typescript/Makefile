VERSION ?= 0.1.0
ROOT := $(abspath ../../..)
TARBALL := $(ROOT)/dist/writ-$(VERSION).tgz
# A prefix for the commands that run agent frameworks, such as one that enters a network namespace.
SANDBOX ?=

export WRIT_BIN ?= $(ROOT)/bin/writ
BIN := node_modules/.bin
# The repository's other Node.js programs.
SCRIPTS := $(wildcard $(ROOT)/simulation/examples/typescript/*.ts $(ROOT)/simulation/testutil/node/*.mjs)

.PHONY: install generate fmt lint test dist check-install

install: node_modules/.installed

node_modules/.installed: package.json
	npm install --no-audit --no-fund
	touch $@

generate: install
	node scripts/generate-types.ts >node_modules/.api.ts
	mv node_modules/.api.ts src/api.ts

fmt: install
	$(BIN)/oxfmt src test scripts

lint: install
	node scripts/generate-types.ts | diff -u src/api.ts - || { echo "src/api.ts differs from docs/openapi.json: run make generate in $(CURDIR)"; exit 1; }
	$(BIN)/oxfmt --check src test scripts
	$(BIN)/tsc
	$(BIN)/oxlint --type-aware --deny-warnings src test scripts
	$(BIN)/oxlint --deny-warnings $(SCRIPTS)
	$(BIN)/tsc -p tsconfig.simulation.json

test: install
	$(SANDBOX) node --test --test-concurrency=1 --test-timeout=600000 'test/*.test.ts'

dist: install
	set -e; package=$$(mktemp -d); trap 'rm -r $$package' EXIT; \
	$(BIN)/tsc -p tsconfig.build.json --outDir $$package/dist; \
	cp package.json $(ROOT)/LICENSE $$package; mkdir -p $(ROOT)/dist; cd $$package; \
	npm pkg set version=$(VERSION); npm pkg delete devDependencies; npm pack --loglevel=warn --pack-destination $(ROOT)/dist

check-install: dist
	set -e; project=$$(mktemp -d); trap 'rm -r $$project' EXIT; \
	cp package.json .npmrc tsconfig.json $$project; cd $$project; \
	npm pkg set name=examples; npm pkg delete exports dependencies peerDependencies peerDependenciesMeta \
		$(addprefix devDependencies.,json-schema-to-typescript oxfmt oxlint oxlint-tsgolint @nats-io/transport-node); \
	npm install --no-audit --no-fund --prefer-offline $(TARBALL); \
	$(SANDBOX) node $(CURDIR)/scripts/run-examples.ts $(ROOT)/docs/typescript.md
