PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
PYTEST := pytest --numprocesses auto --maxprocesses 8 --dist loadfile --quiet
OLDEST := .venv-oldest/bin
TRANSFORMERS_4 ?= $(HOME)/.cache/glotta-transformers4
OLDEST_TESTS := tests/kernels tests/model tests/objectives tests/benchmarks tests/fastpath tests/vocabulary tests/internals
QUICK_TESTS := tests/released tests/test_layout.py tests/internals tests/recipe tests/records tests/data tests/hardware \
	tests/objectives/test_dpo.py tests/kernels/test_kernels.py tests/fastpath/test_shortcuts.py tests/cli/test_check.py \
	tests/inference/test_chat.py
# Compiling every installed module takes minutes, so each is compiled when it is first imported, and kept.
unexport PYTHONDONTWRITEBYTECODE

DEMO_BASE := HuggingFaceTB/SmolLM2-135M-Instruct

.PHONY: setup demo test test-all test-quick test-oldest test-transformers4 lint bench

setup: .venv/.everything

# recipes/demo-text.jsonl is model-written Portuguese.
demo: .venv/.core
	$(BIN)/glotta adapt $(DEMO_BASE) --text recipes/demo-text.jsonl --tokens 10000 --output runs/portuguese

test: setup
	$(BIN)/$(PYTEST) -m "not slow"

test-all: setup
	$(BIN)/$(PYTEST)

# For the edit loop: the tests that need no second process, no compiler and no download.
test-quick: setup
	$(BIN)/$(PYTEST) -m "not real_model and not slow" $(QUICK_TESTS)

# Outside CI, since PyPI's build of the oldest PyTorch brings gigabytes of CUDA.
test-oldest: .venv-oldest/.everything
	$(OLDEST)/$(PYTEST) $(OLDEST_TESTS)
	$(OLDEST)/glotta train recipes/demo.yaml output="$$(mktemp -d)"

# Outside CI, since it takes a second environment.
test-transformers4: setup $(TRANSFORMERS_4)/.installed
	TRANSFORMERS_4=$(TRANSFORMERS_4) $(BIN)/$(PYTEST) tests/portable/test_transformers4.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.speed $(ARGS)

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	@touch $@

.venv/.everything: .venv/.core
	$(INSTALL) '.[dev]'
	@touch $@

$(TRANSFORMERS_4)/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile $$(grep -oE '^torch==[0-9.]+' constraints.txt) \
		'transformers==4.57.*' pillow
	@touch $@

# Each lower bound in pyproject.toml becomes an exact version.
.venv-oldest/.everything: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	grep -oE '[A-Za-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-oldest/constraints.txt
	$(OLDEST)/python -m pip install --quiet --no-compile --constraint .venv-oldest/constraints.txt \
		--editable '.[gguf,harness,quant]' pytest pytest-xdist trl
	@touch $@
