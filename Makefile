# Gives the path of a version of Python, if it is installed. pyenv hides those that are not selected.
find_python = $(shell PYENV_VERSION=$(1) python$(1) -c 'import sys; print(sys.executable)' 2> /dev/null)
PYTHON ?= $(or $(call find_python,$(shell cat .python-version)),python3)
FLOOR_PYTHON ?= $(call find_python,3.10)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --no-compile
HAS_TENSORRT := $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m))
JETPACK_6 := --only-binary :all: --python-version 3.10 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
WORKERS ?= 2
GPU_VENV ?= .venv-gpu
ARM ?= .venv-arm
ARM_TESTS := -p tests.arm.scenes -p no:cacheprovider -q -rP --tb=short tests/arm/against_x86.py tests/runtime/test_estimator.py \
	tests/codebooks/test_search.py \
	-k "against_x86 or bad_input or the_lens or owns_its_arrays or (test_search and not exact_neighbour)"

.PHONY: demo test lint test-floor test-arm test-paper test-ros bench gpu

demo: .venv/plain
	$(BIN)/pose-run --demo --save out/demo.mp4 --force > /dev/null
	$(BIN)/python models/make_picture.py out/demo.mp4 out/demo.jpg
	@echo "Wrote out/demo.mp4 and out/demo.jpg"

# A file stays on one worker, so that its fixtures are made once.
test: .venv/dev
	$(ONE_THREAD) $(BIN)/pytest -n $(WORKERS) --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/*.Dockerfile

bench: .venv/dev
	$(PIP) -e ".[bench]"
	$(BIN)/python -m benchmarks

# Everything that needs a GPU. A failed test does not stop the benchmark, but fails the target.
gpu: $(GPU_VENV)/bin/pytest
	mkdir -p out
	$(GPU_VENV)/bin/python -m pytest tests/backends/test_gpu.py tests/codebooks/test_search.py; tests=$$?; \
		$(GPU_VENV)/bin/python -m benchmarks.gpu > out/gpu.jsonl && exit $$tests
	@echo "Wrote out/gpu.jsonl"

# For an x86-64 desktop with CUDA 13. Each GPU package overwrites its CPU twin. pytest comes last, to mark the end.
.venv-gpu/bin/pytest:
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet -e ".[train,tensorrt]"
	.venv-gpu/bin/pip uninstall --quiet --yes onnxruntime faiss-cpu
	.venv-gpu/bin/pip install --quiet "onnxruntime-gpu[cuda,cudnn]" faiss-gpu
	.venv-gpu/bin/pip install --quiet hypothesis pytest

# JetPack 6's versions: the plain install must resolve for its processor, and the runtime must work.
test-floor:
ifeq ($(FLOOR_PYTHON),)
	@echo "Skipped: Python 3.10 is missing. Install it, or set FLOOR_PYTHON."
else
	$(FLOOR_PYTHON) -m venv .venv-floor
	.venv-floor/bin/pip install --quiet --no-compile ".[mesh]" "numpy==1.26.*" pytest hypothesis
	.venv-floor/bin/pip install --quiet --dry-run --target .venv-floor/aarch64 $(JETPACK_6) ".[cuda12]" "numpy<2"
	cd / && $(CURDIR)/.venv-floor/bin/pose-run --demo > /dev/null
	$(ONE_THREAD) .venv-floor/bin/python -m pytest $(addprefix tests/,geometry/test_camera.py geometry/test_crop.py runtime/test_estimator.py \
		model/test_model_file.py codebooks/test_search.py runtime/track/test_tracking.py)
endif

# JetPack 6's real wheels, under emulation. The first run, on the host, draws the scenes and gives the poses to match.
test-arm: export POSERT_SCENES := $(abspath $(ARM))/scenes
test-arm: .venv/dev $(ARM)/installed
	$(BIN)/python -m pytest $(ARM_TESTS) > $(ARM)/host.log || { cat $(ARM)/host.log; exit 1; }
	$(ONE_THREAD) $(ARM)/python/bin/emulated -m pytest $(ARM_TESTS)

# pip judges markers by the host's Python, so what only 3.10 needs is named. posert itself runs from this folder.
$(ARM)/installed: pyproject.toml tests/arm/board.sh | .venv/dev
	tests/arm/board.sh $(ARM)
	$(PIP) --upgrade --target $(ARM)/python/lib/python3.10/site-packages $(JETPACK_6) . "numpy<2" \
		pytest hypothesis exceptiongroup tomli
	rm -r $(ARM)/python/lib/python3.10/site-packages/posert
	touch $@

test-paper: .venv/dev
	$(BIN)/pytest -s tests/backends/paper_preset.py

# These builds of ROS are unofficial, so they get an environment of their own.
test-ros: .venv/dev
	$(PYTHON) -m venv .venv-ros
	.venv-ros/bin/pip install --quiet -e . "ros-rclpy[fastrtps]==9.1.2" ros-sensor-msgs ros-geometry-msgs
	POSERT_ROS_PYTHON=$(CURDIR)/.venv-ros/bin/python $(BIN)/pytest tests/ros/test_ros.py

.venv/plain: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) -e .
	touch $@

.venv/dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) -e ".[dev]"
ifneq ($(HAS_TENSORRT),)
	$(PIP) -e ".[rtx]"
	$(PIP) --no-deps --upgrade --target .venv/tensorrt-11 "tensorrt-cu13-bindings==11.*"
	ln -sf ../bin/python .venv/tensorrt-11/python
ifneq ($(FLOOR_PYTHON),)
	$(PIP) --no-deps --upgrade --target .venv/tensorrt-10 --python-version 3.10 tensorrt-cu12-bindings==10.3.0
	ln -sf $(FLOOR_PYTHON) .venv/tensorrt-10/python
endif
endif
	touch $@ .venv/plain
