# Compares popular MCP servers directly and through writ. It needs Linux with user namespaces, and Node.js 26.
# The tests have a build tag, so that the root Makefile neither runs them nor installs the servers.
WRIT_BIN ?= $(abspath ../../../bin/writ)
export CGO_ENABLED := 0

.PHONY: test

test: node_modules/.installed
	go build -o $(WRIT_BIN) ../../../cmd/writ
	WRIT_BIN=$(WRIT_BIN) go test -tags hosts -count=1 -parallel 2 -timeout 15m .

node_modules/.installed: package.json
	npm install --ignore-scripts --no-audit --no-fund
	touch $@
