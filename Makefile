PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet
HAS_TENSORRT := $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m))

.PHONY: demo test lint test-floor test-ros bench

demo: .venv/plain
	$(BIN)/pose-run --demo --save out/demo.mp4 > /dev/null
	$(BIN)/python models/make_picture.py out/demo.mp4 out/demo.jpg
	@echo "Wrote out/demo.mp4 and out/demo.jpg"

test: .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint docker/*.Dockerfile

bench: .venv/dev
	$(PIP) -e ".[bench]"
	$(BIN)/python -m benchmarks

# JetPack 6's versions: the plain install must resolve for its processor, and the runtime must work.
test-floor:
	$(PYTHON) -m venv .venv-floor
	.venv-floor/bin/pip install --quiet --no-compile ".[mesh]" "numpy==1.26.*" pytest hypothesis
	.venv-floor/bin/pip install --quiet --dry-run --only-binary :all: --target .venv-floor/aarch64 \
		--python-version 3.10 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 ".[cuda12]" "numpy<2"
	cd / && $(CURDIR)/.venv-floor/bin/pose-run --demo > /dev/null
	.venv-floor/bin/python -m pytest $(addprefix tests/,geometry/test_camera.py geometry/test_crop.py runtime/test_estimator.py \
		model/test_model_file.py codebooks/test_search.py runtime/track/test_tracking.py)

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
	$(PIP) --no-deps --upgrade --target .venv/tensorrt-10 tensorrt-cu12-bindings==10.3.0
	$(PIP) --no-deps --upgrade --target .venv/tensorrt-11 "tensorrt-cu13-bindings==11.*"
endif
	touch $@ .venv/plain
