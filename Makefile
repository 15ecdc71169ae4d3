PYTHON ?= python3
BIN := .venv/bin
TOOLS := $(patsubst %,.tools/%/installed,llama.cpp postgresql docker-compose nginx kustomize prometheus)
VLLM_ENV ?= .tools/vllm-cpu
LINTERS ?= .tools/linters
PYTHON_CLIENTS ?= .tools/python-clients
PEERS ?= .tools/peers

# Exactly the locked files, so that no new release can change or break an install. Without --no-deps pip would resolve
# the dependencies again, and a source package would fetch build tools that are not locked.
INSTALL_LOCKED := install --quiet --no-deps --only-binary :all: --require-hashes --requirement
NPM_FLAGS := --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error

ifdef BACKEND
ENGINE := --backend "$(BACKEND)"
endif
ifdef MODEL
ENGINE += --model "$(MODEL)"
endif

.PHONY: run up down test tools lint lint-deployment test-clients test-vllm bench bench-peers lock lock-tools

run: .venv/runtime-installed
	$(BIN)/harmony-gateway serve $(or $(ENGINE),--demo) $(ARGS)

# Reads PROFILE, MODEL and BACKEND. Needs Docker with Compose, and no Python.
up:
	@docker/up

# Keeps the volumes.
down:
	docker compose --profile "*" down

# Many tests only wait, so more workers than cores still help. tests/conftest.py sets the order of the files.
test: .venv/dev-installed tools
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

tools: $(TOOLS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-deployment: $(LINTERS)/installed
	$(LINTERS)/bin/hadolint docker/Dockerfile
	$(LINTERS)/bin/kubernetes-validate --strict $(filter-out %/kustomization.yaml,$(wildcard docker/kubernetes/*.yaml))

# Every real client, with the large ones that `make test` skips. Needs Node.js, and takes 2 GB of disk.
test-clients: .venv/dev-installed .tools/clients/installed .tools/llama.cpp/installed $(PYTHON_CLIENTS)/installed
	TEST_NODE_MODULES="$(abspath .tools/clients/node_modules)" TEST_PYTHON_CLIENTS="$(abspath $(PYTHON_CLIENTS))" \
		$(BIN)/pytest tests/clients $(ARGS)

# The real-engine tests on a CPU build of vLLM. It takes 3 to 7 GB of disk.
test-vllm: .venv/dev-installed
	test -f $(VLLM_ENV)/installed || { scripts/install-vllm-cpu $(VLLM_ENV) && touch $(VLLM_ENV)/installed; }
	TEST_VLLM_ENV=$(abspath $(VLLM_ENV)) $(BIN)/pytest tests/real $(ARGS)

# Needs Linux and quiet cores. ARGS may name groups or workloads.
bench: .venv/dev-installed .tools/postgresql/installed
	$(BIN)/python -m benchmarks $(ARGS)

# The comparison with vLLM's two front ends and smg, and the whole stack. Needs uv, and takes 2.5 GB of disk.
bench-peers: .venv/dev-installed
	test -f $(PEERS)/gpt-oss-20b/config.json || benchmarks/peers/install $(PEERS)
	$(BIN)/python -m benchmarks --peers $(PEERS) $(or $(ARGS),compare stack)

# Needs uv and npm. The Python and npm pins stay where they still fit; ARGS=--upgrade moves the Python ones.
# The clients get Python 3.12, and the transformers that pyproject.toml keeps from the other locks.
COMPILE := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --custom-compile-command "make lock"
lock:
	$(COMPILE) pyproject.toml --all-extras --group build --output-file requirements/runtime.txt $(ARGS)
	$(COMPILE) pyproject.toml --all-extras --group dev --constraints requirements/runtime.txt --output-file requirements/dev.txt $(ARGS)
	$(COMPILE) --group linters --output-file requirements/linters.txt $(ARGS)
	$(subst 3.11,3.12,$(COMPILE)) --no-config --group clients --output-file requirements/clients.txt $(ARGS)
	cd tests/clients && npm install --package-lock-only --omit-lockfile-registry-resolved $(NPM_FLAGS)

# Moves the programs from conda-forge to their newest builds for this platform.
lock-tools: .venv/dev-installed
	$(BIN)/python scripts/conda_forge.py lock

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/%-installed: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip $(INSTALL_LOCKED) $<
	$(BIN)/pip install --quiet --no-index --no-deps --no-build-isolation --editable .
	touch $@

$(LINTERS)/installed: requirements/linters.txt
	$(PYTHON) -m venv $(LINTERS)
	$(LINTERS)/bin/pip $(INSTALL_LOCKED) $<
	touch $@

$(PYTHON_CLIENTS)/installed: requirements/clients.txt .tools/python/installed
	.tools/python/bin/python -m venv --clear $(PYTHON_CLIENTS)
	$(PYTHON_CLIENTS)/bin/pip $(INSTALL_LOCKED) $<
	touch $@

.tools/clients/installed: tests/clients/package.json tests/clients/package-lock.json
	mkdir -p $(@D)
	cp $^ $(@D)
	cd $(@D) && npm ci $(NPM_FLAGS)
	touch $@

.tools/%/installed: requirements/tools.json | .venv/dev-installed
	$(BIN)/python scripts/conda_forge.py install $*
	touch $@
