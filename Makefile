# Each target sets up .venv by itself, with only the extras that it needs.
# To pass options on: make bench ARGS="--only minilm", make test ARGS="-k einsum".
# To test one layer: make test LAYER=fusion.

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
OLDEST ?= .venv/oldest
OTHER := $(BIN)/python tools/other_pythons.py
GPU_PYTHON ?= .venv/gpu/bin/python
VERSIONS ?= 3.12 3.13 3.14 3.14t

# These reach every dependency, and need neither PyTorch nor the newest opset.
OLDEST_TESTS := $(addprefix tests/,cli/test_process.py cli/test_reports.py cli/test_run.py ir/test_text_form.py \
	ops/test_einsum.py backends/cuda/test_programs.py runtime/cache/test_cache.py training/test_array_files.py \
	frontends/twm frontends/paddle/test_files.py frontends/numpy/test_functions.py frontends/numpy/test_jit.py \
	frontends/onnx/test_files.py frontends/onnx/test_model.py frontends/onnx/test_structure.py)

.PHONY: demo test test-quick test-all test-oldest test-pythons test-arm test-windows test-gpu lint bench bench-cliffs bench-convolutions bench-trees bench-applications bench-gpu gpu-environment check-gpu paddle-data

demo: .venv/installed
	$(BIN)/python examples/transformer_block.py

# Many tests start a process, which would compile the source anew where Python may not write its bytecode.
test: .venv/installed-test .venv/exporters/installed
	@$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest -n auto -m "not slow" tests/$(LAYER) $(ARGS)

test-quick:
	@$(MAKE) --no-print-directory test ARGS='--quick $(ARGS)'

test-all: .venv/installed-test .venv/exporters/installed .venv/applications/installed
	$(BIN)/python -m pytest -n auto $(ARGS)

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest -n auto -m "not slow" $(OLDEST_TESTS) $(ARGS)

test-pythons: .venv/installed-test
	set -e; for each in $(VERSIONS); do $(OTHER) $$each $(or $(SAMPLE),-n auto --quick) $(ARGS); done

test-arm: .venv/installed-test
	$(OTHER) arm $(or $(SAMPLE),-n auto --quick tests/backends/cpu tests/frontends tests/runtime tests/system) $(ARGS)

test-windows: .venv/installed-test
	$(OTHER) windows $(or $(SAMPLE),--quick) $(ARGS)

test-gpu: .venv/installed-test .venv/installed-cuda
	$(BIN)/python -m pytest -n auto --device cuda -m device $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# OpenVINO depends on a package that reports usage over the network, and runs without it.
# The source is byte-compiled as pip would have done, and as it did for the peers.
bench: .venv/installed-bench .venv/paddle/installed .venv/exporters/installed
	@$(PIP) --quiet uninstall --yes openvino-telemetry
	@$(BIN)/python -m compileall -q src
	@$(BIN)/python -m benchmarks $(ARGS)

bench-cliffs: .venv/installed-bench
	@$(BIN)/python -m benchmarks.cliffs $(ARGS)
	@$(BIN)/python -m benchmarks.crowding

bench-convolutions: .venv/installed-bench
	@$(BIN)/python -m benchmarks.convolutions $(ARGS)

bench-trees: .venv/installed-bench
	@$(BIN)/python -m benchmarks.trees

# Each package runs unchanged on both runtimes, and a difference in its results is an error.
bench-applications: .venv/applications/installed
	@.venv/applications/bin/python -m benchmarks.applications $(ARGS)

# The peers need their CUDA builds, which are gigabytes, so they get an environment of their own.
bench-gpu: .venv/gpu/installed
	@.venv/gpu/bin/python -m benchmarks.gpu $(ARGS)

gpu-environment: .venv/gpu/installed .venv/exporters/installed

# It installs nothing, since the machine may have no network.
check-gpu:
	@command -v $(GPU_PYTHON) >/dev/null || { echo "Run make gpu-environment first, or set GPU_PYTHON."; exit 2; }
	@$(GPU_PYTHON) tools/check_gpu.py $(ARGS)

paddle-data: .venv/paddle/installed .venv/paddle2/installed
	.venv/paddle/bin/python tools/record_paddle.py $(ARGS)
	.venv/paddle2/bin/python tools/record_paddle.py $(ARGS)

.venv/gpu/installed: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv .venv/gpu
	.venv/gpu/bin/python -m pip --quiet --disable-pip-version-check install --editable ".[cuda,test]" "jax[cuda13]"
	@touch $@

# These pin versions that the other tests cannot live with.
.venv/applications/installed: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv .venv/applications
	.venv/applications/bin/python -m pip --quiet --disable-pip-version-check install --editable . torch==2.13.0 fastembed \
		insightface kokoro-onnx magika onnx-asr onnxruntime optimum-onnx piper-tts rapidocr sentence-transformers silero-vad
	@touch $@

$(OLDEST)/installed: pyproject.toml tools/lower_bounds.py | $(BIN)/pip
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python tools/lower_bounds.py > $(OLDEST)/lower-bounds.txt
	$(OLDEST)/bin/python -m pip --quiet --disable-pip-version-check install --constraint $(OLDEST)/lower-bounds.txt \
		--editable . einops expecttest huggingface_hub hypothesis "nvidia-cuda-nvcc>=13,<14" onnxruntime pytest pytest-xdist
	@touch $@

# Paddle can share an environment with tensorweld, but would hold opt_einsum at its oldest version for all the tests.
.venv/paddle/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/paddle
	.venv/paddle/bin/python -m pip --quiet --disable-pip-version-check install paddlepaddle==3.3.1
	@touch $@

# Paddle 2 writes the legacy format.
.venv/paddle2/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/paddle2
	.venv/paddle2/bin/python -m pip --quiet --disable-pip-version-check install paddlepaddle==2.6.2 "numpy<2" setuptools
	@touch $@

# transformers pins an older tokenizers than the examples need, so only the processes that use it see it.
.venv/exporters/installed: | $(BIN)/pip
	$(PIP) install --upgrade --target .venv/exporters transformers onnxscript
	@touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(PIP) install --editable ".[$*]"
	@touch $@
