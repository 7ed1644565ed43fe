PYTHON ?= python3
VENV ?= .venv

# DVC finds `mbrl` on the path.
export PATH := $(abspath $(VENV))/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
BIN := $(VENV)/bin

.PHONY: demo test lint docs lowest settings peers

# Collect data, fit a model, train offline and online, and score both controllers.
# It runs in a project of its own, since the lock file and the metrics differ from one CPU to another.
demo: $(VENV)/.installed-dvc
	@test -e demo/dvc.yaml || { git init --quiet demo; $(BIN)/mbrl init demo; }
	cd demo && dvc repro

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal --durations 10 $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build --fail-on-warning --keep-going --quiet docs docs/_build

# Run the tests on the lowest versions that pyproject.toml allows. torch stays at its pin.
lowest:
	test -x .venv-lowest/bin/python || $(PYTHON) -m venv .venv-lowest
	sed -nE '/^\[project\]/,/^dev =/p' pyproject.toml | grep -oE '"[a-z][^" ]*>=[0-9.]+"' | grep -v '"torch>' \
	    | sed -E 's/"//g; s/\[.*\]//; s/>=/==/' > .venv-lowest/lowest.txt
	$(MAKE) test VENV=.venv-lowest PIP_ARGS='--constraint .venv-lowest/lowest.txt'

# Rewrite params.yaml and docs/reference/settings.md after changing a config.
settings: $(VENV)/.installed-dev
	$(BIN)/python -m mbrl.project.listings

# d3rlpy pins an old Gymnasium, so the peers get their own environment.
peers: .venv-peers/.installed

# torch goes first and alone, so that a local CPU build of the pinned version is used where there is one.
$(VENV)/.installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement constraints.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt $(PIP_ARGS) --editable '.[$*]'
	touch $@

.venv-peers/.installed: benchmarks/peers-requirements.txt constraints.txt
	test -x .venv-peers/bin/python || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement constraints.txt
	.venv-peers/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	.venv-peers/bin/python -m pip install --quiet --no-deps d4rl==1.1
	touch $@
