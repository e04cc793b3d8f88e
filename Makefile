PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup browser train test test-compiled test-cluster lint

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# pip would compile on one core. Some packages ship files that do not compile, and need not.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

train: setup
	$(BIN)/python train.py $(ARGS)

# One test opens MLflow's UI. Root gets Debian's Chromium, and anyone else Playwright's.
browser: setup
	@command -v chromium > /dev/null || { [ "$$(id -u)" = 0 ] && apt-get update -qq && \
	  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium > /dev/null; } || \
	  $(BIN)/playwright install chromium

test: setup browser
	@# Where Python is told to write no bytecode, every worker would compile the source again.
	@$(BIN)/python -m compileall -qq src tests/support
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m 'not compiler' $(ARGS)

# The tests that wait for the real compiler. `make test` runs the same graphs as they were traced.
test-compiled: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m compiler tests/compiling $(ARGS)

# Needs root. A real Slurm and a real Ray, in a network namespace that has only loopback.
test-cluster: setup
	@which slurmctld slurmd sbatch munged ip > /dev/null || { apt-get update -qq && \
	  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
	  slurmctld slurmd slurm-client munge iproute2 > /dev/null; }
	RLPLAT_TEST_CLUSTER=1 unshare --net --uts $(BIN)/python -m pytest tests/cluster $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
