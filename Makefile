PYTHON ?= python3
BIN := .venv/bin

export MLFLOW_DISABLE_TELEMETRY := true
export DO_NOT_TRACK := 1
export MLFLOW_MODEL_CATALOG_URI :=
export HARBOR_TELEMETRY := 0

.PHONY: demo test test-heavy test-all lint format schema bench

demo: .venv/local  ## Compare two prompts on a small local model
	$(BIN)/prompteval run examples/tickets

test: .venv/dev  ## Needs no key, server or browser
	$(BIN)/pytest -q -n auto -m "not heavy"

test-heavy: .venv/dev .venv/local .tools/harbor .tools/actionlint .tools/llama  ## Needs Chromium, PostgreSQL, bubblewrap and micromamba
	$(BIN)/pytest -q -m heavy

test-all: test test-heavy

lint: .venv/dev .venv/local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

schema: .venv/dev  ## After a change to the keys of eval.yaml
	$(BIN)/python -c "import json; from mlflow_prompteval.workflows.starter import build_config_schema; \
	print(json.dumps(build_config_schema(), separators=(',', ':')))" > mlflow_prompteval/starter/eval.schema.json

bench: .venv/dev  ## Beside the peers; see docs/performance.md
	$(BIN)/python -m benchmarks.peers

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/dev .venv/local: .venv/%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e ".[$*]"
	touch $@

.tools/harbor:
	micromamba create -q -y -p "$(CURDIR)/$@" -c conda-forge python=3.15 pip
	$@/bin/pip install -q "harbor>=0.26,<0.27" || { rm -r $@; exit 1; }

.tools/llama:
	micromamba create -q -y -p "$(CURDIR)/$@" -c conda-forge "llama.cpp=*=cpu*"

.tools/actionlint:
	micromamba create -q -y -p "$(CURDIR)/$@" -c conda-forge actionlint
