PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FUZZ_SECONDS ?= 1800
LOWEST ?= .venv-lowest
# The ops, whose rounding depends on NumPy's rules of promotion, and some tests of each other dependency.
LOWEST_TESTS ?= tests/ops tests/tools/test_tables.py tests/tools/test_media.py tests/tools/run tests/tools/inspection tests/tools/generate tests/tools/exec \
	tests/tools/test_cli.py tests/schema/test_builder.py tests/compiler/test_running.py \
	tests/interpreter/test_behaviour.py tests/interpreter/delegates tests/flatlite/generation/test_template.py \
	tests/flatlite/generation/test_vocabulary.py tests/jit/test_hosts.py

.PHONY: demo test test-all lint generate test-varying test-lowest test-arm test-windows bench fuzz

demo: $(VENV)/.base
	$(BIN)/python examples/classify_digit.py

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow"

# The slow sweeps too, and every other target's kernels, emulated where this CPU lacks their instructions.
test-all: test
	command -v qemu-aarch64 || tests/platforms/fetch-qemu.sh || echo "Without qemu-user, neon-i8mm is not emulated."
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The indexes of ops and lowering rules, and the docs' tables of ops.
generate: $(VENV)/.test
	$(BIN)/python -m tests.make_indexes
	$(BIN)/python docs/make_ops_table.py

# The kernel tests and random graphs on this CPU's best target, with their sizes given at run time.
test-varying: $(VENV)/.test
	FLATLITE_TEST_VARYING=1 $(BIN)/pytest -q --host-target-only tests/compiler/kernels tests/compiler/user tests/compiler/test_random_graphs.py

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -q -p no:cacheprovider $(LOWEST_TESTS)

test-arm: $(VENV)/.test
	PYTHON=$(abspath $(BIN))/python tests/platforms/test-arm.sh $(ARGS) $(MODELS)

test-windows: $(VENV)/.test
	PYTHON=$(abspath $(BIN))/python tests/platforms/test-windows.sh $(ARGS)

# make bench MODELS="a.tflite b.tflite" ARGS="--threads 2"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.race $(MODELS) $(ARGS)
	$(BIN)/python -m benchmarks.primitives

fuzz: $(VENV)/.test
	$(BIN)/python -m tests.fuzz.graphs --seeds 0:1000000 --seconds $(FUZZ_SECONDS) --save build/fuzz/graphs
	$(BIN)/python -m tests.fuzz.checkpoint --seconds $(FUZZ_SECONDS)
	$(BIN)/pip install -q atheris
	mkdir -p build/fuzz
	$(BIN)/python -m tests.fuzz.fuzz_model build/fuzz/corpus -artifact_prefix=build/fuzz/ -max_total_time=$(FUZZ_SECONDS)

$(VENV)/.base: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q src schema interpreter ops tools
	touch $@

$(VENV)/.test $(VENV)/.dev: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

# OpenVINO comes without its dependencies, which leaves out its telemetry.
$(VENV)/.bench: $(VENV)/.base
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/pip install -q --no-deps openvino
	touch $@

# The oldest release that pyproject.toml allows of each dependency. pip cannot resolve that way, and uv can.
$(LOWEST)/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install -q uv
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST) --resolution lowest-direct -e ".[test,ray,bench]"
	touch $@
