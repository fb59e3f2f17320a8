ROOT := $(abspath ../../..)
VERSION ?= 0.1.0
WRIT_BIN ?= $(ROOT)/bin/writ
WHEEL := $(ROOT)/dist/writ-$(VERSION)-py3-none-any.whl

# The frameworks' dependencies conflict on conda-forge, so each has its own environment. The first also has ruff and hatchling.
FRAMEWORKS := openai_agents langgraph
ENVIRONMENT := $(ROOT)/.tools/python-
INSTALLED := $(FRAMEWORKS:%=$(ENVIRONMENT)%/.installed)
TOOLS := $(ENVIRONMENT)openai_agents/bin
RUFF := $(TOOLS)/ruff --config $(CURDIR)/pyproject.toml
RUFF_PATHS := . $(ROOT)/simulation/examples/python
PRINT_TYPES := $(TOOLS)/python scripts/generate_types.py $(ROOT)/docs/openapi.json | $(RUFF) format --stdin-filename src/writ/types.py
# SANDBOX is a prefix for the commands that run agent frameworks, such as one that enters a network namespace.
# The frameworks get no API key, proxy or tracing setting from the caller's environment, so they contact no vendor.
ISOLATED := $(SANDBOX) env -i PATH="$(PATH)" WRIT_BIN="$(WRIT_BIN)" OPENAI_AGENTS_DISABLE_TRACING=1 LANGSMITH_TRACING=false

export RUFF_NO_CACHE := true

.PHONY: install generate lint fmt test $(FRAMEWORKS:%=test-%) dist check-install

install: $(INSTALLED)

# .installed is a copy of the package list, so that a checkout that changes only its timestamp does not recreate the environment.
$(ENVIRONMENT)%/.installed: environments/%.txt
	@command -v micromamba >/dev/null || { echo "micromamba is not on PATH: install it to create the Python environments" >&2; exit 1; }
	cmp -s $< $@ || { rm -rf $(@D) && micromamba create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge --file $<; }
	cp $< $@

generate: $(ENVIRONMENT)openai_agents/.installed
	types=$$($(PRINT_TYPES)) && [ -n "$$types" ] && printf '%s\n' "$$types" >src/writ/types.py

lint: install
	@$(PRINT_TYPES) | diff -u src/writ/types.py - || { echo "src/writ/types.py is out of date: run make generate" >&2; exit 1; }
	$(RUFF) check $(RUFF_PATHS)
	$(RUFF) format --check $(RUFF_PATHS)
	$(TOOLS)/mypy --cache-dir $(ENVIRONMENT)openai_agents/mypy-cache --exclude langgraph src scripts
	$(ENVIRONMENT)langgraph/bin/mypy --cache-dir $(ENVIRONMENT)langgraph/mypy-cache src/writ/langgraph.py

fmt: $(ENVIRONMENT)openai_agents/.installed
	$(RUFF) check --fix-only $(RUFF_PATHS)
	$(RUFF) format $(RUFF_PATHS)

# PYTEST passes flags, such as PYTEST="-k denial".
test: $(FRAMEWORKS:%=test-%)

$(FRAMEWORKS:%=test-%): test-%: $(ENVIRONMENT)%/.installed
	$(ISOLATED) $(ENVIRONMENT)$*/bin/python -m pytest -q --framework $* $(PYTEST)

dist: $(ENVIRONMENT)openai_agents/.installed
	VERSION=$(VERSION) $(TOOLS)/hatchling build --target wheel --directory $(ROOT)/dist

# Installs the wheel in a temporary directory, and runs the examples of docs/python.md there.
check-install: install dist
	set -e; for framework in $(FRAMEWORKS); do \
		$(ISOLATED) $(ENVIRONMENT)$$framework/bin/python scripts/check_install.py $(WHEEL) $(ROOT)/docs/python.md $$framework; done
