# Each target sets up what it needs under .venv; only Python 3.11 or later is assumed.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet
export LAYMAP_MXNET_PYTHON ?= $(abspath $(VENV))/mxnet/bin/python

.PHONY: demo test test-all lint docs bench fuzz packages

demo: $(VENV)/.test
	model=$$($(BIN)/python -c "import pocketsphinx; print(pocketsphinx.get_model_path('en-us/en-us'))") \
	&& $(BIN)/laymap info "$$model" && $(BIN)/laymap bench "$$model"
	mkdir -p build
	$(BIN)/python -c "from laymap.bench.samples import write_records; write_records('build/demo.rec', 50_000, 2000, 6000)"
	$(BIN)/laymap info build/demo.rec
	$(BIN)/laymap bench build/demo.rec
	$(BIN)/python -m tarfile --create build/demo.tar docs
	$(BIN)/laymap info build/demo.tar
	$(BIN)/laymap get build/demo.tar --key docs/archives.md build/archives.md --force
	$(BIN)/laymap bench build/demo.tar

test: $(VENV)/.test
	$(BIN)/pytest -n auto -m "not peers"

test-all: test $(VENV)/.peers $(VENV)/.mxnet
	$(BIN)/pytest -n 2 -m peers

lint: $(VENV)/.peers
	$(INSTALL) --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

docs: $(VENV)/.peers
	$(INSTALL) --group docs
	$(BIN)/python -m docs.byte_tables
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.peers $(VENV)/.mxnet
	$(INSTALL) --group bench torch==2.13.0
	$(INSTALL) --no-deps litdata  # Its torchvision would have to match torch's build, and is not used.
	$(BIN)/python -m benchmarks $(TOPICS)

fuzz: $(VENV)/.test
	$(INSTALL) atheris
	$(BIN)/python -m tests.fuzz $(SECONDS_EACH)

packages: $(VENV)/.test
	$(INSTALL) build
	PYTHON=$(BIN)/python bash .ci/packages

$(VENV)/.test: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable . --group test
	touch $@

# torch goes first and alone, so that no other package chooses its build.
$(VENV)/.peers: $(VENV)/.test
	$(INSTALL) torch==2.13.0
	$(INSTALL) --group peers
	touch $@

# MXNet imports only with a numpy that needs Python 3.11 or earlier.
$(VENV)/.mxnet: $(VENV)/.test
	$(or $(MXNET_BASE_PYTHON),$(PYTHON)) -m venv $(VENV)/mxnet
	$(VENV)/mxnet/bin/pip install --quiet mxnet==1.9.1 numpy==1.23.5 opencv-python-headless==4.8.1.78
	touch $@
