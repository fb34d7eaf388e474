PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup demo lab test lint format requirements

setup: $(READY)

$(READY): pyproject.toml requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Pinfold needs Python 3.11 or later. Name one: make PYTHON=python3.12"; exit 1; }
	@echo "Installing Python packages into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r requirements/dev.txt
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	@touch $@

# NODE=vm or NODE=native, from the command line only: other tools set NODE in the environment.
ON_NODE = $(if $(filter command line,$(origin NODE)),PINFOLD_LAB_NODE=$(NODE))

demo: $(READY)
	@$(ON_NODE) $(BIN)/python -m lab demo

lab: $(READY)
	@$(ON_NODE) $(BIN)/python -m lab up -- $(ARGS)

# The lab mostly waits, so the tests that need none run beside it.
LAB_TESTS := tests/lab tests/e2e tests/scheduler
# A test that is `emulated` too is lengthy only on a virtual node.
BRIEF := (emulated or not lengthy)
test: $(READY)
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	@log=$$(mktemp); trap 'rm -f $$log' EXIT; \
	nice $(BIN)/pytest -q -m "not lengthy" $(addprefix --ignore=,$(LAB_TESTS) tests/fleet tests/quiet tests/rdt tests/arm) >$$log 2>&1 & others=$$!; \
	$(BIN)/pytest -m "not deployment and $(BRIEF)" $(LAB_TESTS); status=$$?; \
	wait $$others || status=1; cat $$log; exit $$status
endif

.PHONY: test-deployment
test-deployment: $(READY)
	$(BIN)/pytest -m "deployment or not $(BRIEF)" tests/e2e tests/scheduler $(ARGS)

.PHONY: test-matrix
test-matrix: $(READY)
	$(BIN)/python -m lab.matrix $(addprefix --row=,$(ROWS)) -- $(ARGS)

# Under emulation a test takes half a minute, so only those that gain by it run. ARGS='-m ""' runs all.
.PHONY: test-vm
test-vm: $(READY)
	PINFOLD_LAB_NODE=vm $(BIN)/pytest --timeout=900 -m emulated tests/fleet tests/quiet tests/rdt tests/e2e $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

.PHONY: bench protos
bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

.PHONY: soak chaos fuzz
soak: $(READY)
	$(BIN)/python -m tests.simulation --seeds=10000 $(ARGS)

chaos: $(READY)
	@$(ON_NODE) $(BIN)/python -m tests.chaos --lives=1000 $(ARGS)

fuzz: $(READY)
	$(BIN)/python -m tests.fuzz $(ARGS)

protos: $(READY)
	$(BIN)/python -m grpc_tools.protoc -Isrc --python_out=src --pyi_out=src \
		$(wildcard src/pinfold/*/*.proto)

# Needs uv on the PATH.
COMPILE := uv pip compile --quiet --universal --generate-hashes --python-version 3.11 \
	--custom-compile-command "make requirements"
requirements:
	$(COMPILE) pyproject.toml -o requirements/runtime.txt
	$(COMPILE) pyproject.toml --group dev -c requirements/runtime.txt -o requirements/dev.txt
	echo hatchling | $(COMPILE) - --no-annotate -c requirements/dev.txt -o requirements/build.txt

.PHONY: docker manifests
DOCKER ?= docker
IMAGE ?= localhost/pinfold:$(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
docker:
	$(DOCKER) build --tag $(IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) \
		$(if $(PLATFORM),--platform $(PLATFORM)) $(ARGS) .

# TAG=v1.2.3 must match the version. DOCKER=lab needs neither an engine nor a registry.
.PHONY: release
release: $(READY)
	$(BIN)/python -m lab.artifacts --image='$(IMAGE)' --tag='$(TAG)' --builder='$(DOCKER)' \
		--platforms='$(PLATFORM)' -- $(if $(BASE),--build-arg BASE=$(BASE)) $(ARGS)

manifests: $(READY)
	$(BIN)/python -m lab.helm
