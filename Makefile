PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

# The tests start many processes, and each would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-long lint docs benchmark

demo: .venv/installed
	$(BIN)/klx run --arms bernoulli:0.9,0.8 --policy kl-ucb --policy ucb --g "0.5*log(t/n)" \
		--horizon 5000 --runs 50000 --plot regret.png

# Compiling is most of the tests' time, and each of their processes has one core. The older
# emitters compile faster, and jax 0.11 has dropped them.
ONE_THREAD := --xla_cpu_parallel_codegen_split_count=1
CHEAPLY = XLA_FLAGS="$(ONE_THREAD) --xla_backend_optimization_level=1 \
	--xla_llvm_disable_expensive_passes=true --xla_disable_hlo_passes=cpu-parallel-task-assigner \
	$$($(BIN)/python -c 'import jaxlib.version as v; \
	print("--xla_cpu_use_fusion_emitters=false" * (v.__version_info__ < (0, 11)))')"
# The engines must agree with one another as users compile them.
AGREEMENT := $(addprefix tests/engines/,test_one_solve.py test_strides.py test_agreement.py)

test: .venv/installed-dev
	$(CHEAPLY) $(PYTEST) -m "not slow"

test-slow: .venv/installed-dev
	$(CHEAPLY) $(PYTEST) -m "slow and not long" $(addprefix --ignore ,$(AGREEMENT))
	XLA_FLAGS=$(ONE_THREAD) $(PYTEST) -m "slow and not long" $(AGREEMENT)

test-long: .venv/installed-dev
	XLA_FLAGS=$(ONE_THREAD) $(PYTEST) -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --config-file .mkdocs.yml

benchmark: .venv/installed
	$(BIN)/python experiments/benchmark.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/installed
