PYTHON ?= python3
PYTHON310 ?= python3.10
BIN = .venv/bin
# Python compiles and caches only the modules that it imports, which is faster than pip compiling all of them.
PIP_INSTALL = -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# The test processes already use every core, and idle BLAS threads spin.
test test-slow test-spark test-system test-connect test-oldest: export OPENBLAS_NUM_THREADS = 1

.PHONY: demo test lint test-slow test-spark test-system test-connect test-oldest docs bench dist

demo: .venv/base
	@$(BIN)/spark-eval demo

test: .venv/test
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow and not spark and not system'

test-slow: .venv/test
	$(BIN)/pytest -m 'slow and not spark and not system'

test-spark: .venv/test
	$(BIN)/pytest -m 'spark and not system'

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Airflow, local-cluster, Hive, S3, Azure, MLflow, kills, installs, a browser and full-size inputs.
# It needs Chromium, git, javac, npm and weed.
test-system: .venv/test .venv/system .venv-airflow/ready .venv-azurite/ready
	$(BIN)/pytest -m system

test-connect: .venv/test
	SPARK_EVAL_TEST_CONNECT=1 $(BIN)/pytest -m 'spark and not system'

test-oldest: .venv-oldest/ready
	SPARK_EVAL_TEST_COMPILED=1 SPARK_EVAL_TEST_TIME_ZONE=UTC .venv-oldest/bin/pytest -n 2 --dist loadgroup

docs: .venv/test
	$(BIN)/python -m manual $(ARGS)

bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

dist: .venv/base
	$(BIN)/spark-eval package dist

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --editable .
	@touch $@

.venv/test .venv/lint .venv/system .venv/bench: .venv/base
	$(BIN)/python $(PIP_INSTALL) --editable '.[$(@F)]'
	@touch $@

# One installation for all checks, so that their targets can run in parallel.
.venv/checks: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) --editable '.[test,lint,system]'
	@touch .venv/base
	@touch .venv/test .venv/lint .venv/system $@

.venv-oldest/ready: pyproject.toml tests/oldest.txt
	$(PYTHON310) -m venv .venv-oldest
	.venv-oldest/bin/python $(PIP_INSTALL) --constraint tests/oldest.txt --editable '.[test]'
	@touch $@

.venv-airflow/ready: tests/airflow.txt
	$(PYTHON) -m venv .venv-airflow
	.venv-airflow/bin/python $(PIP_INSTALL) --requirement tests/airflow.txt
	@touch $@

.venv-azurite/ready:
	npm install --prefix .venv-azurite --silent --no-audit --no-fund --ignore-scripts azurite@3.35.0
	@touch $@
