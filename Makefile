# Each target makes the virtual environment that it needs. ARGS goes to the command that it runs:
#   make bench ARGS="fit/tall --repeats 5"
PYTHON ?= python3
CUDA ?= 13
WORKERS ?= 2
ARGS ?=
SOFTGPU ?= ../shared/softgpu/run

GPU_VENV = .venv-cuda$(CUDA)
# Later releases of PyTorch need CUDA 13's bindings, which CuPy for CUDA 12 cannot use.
TORCH = $(if $(filter 12,$(CUDA)),"torch<2.10",torch)

# $(call install,EXTRAS): make the target's environment, and install the project into it.
define install
$(PYTHON) -m venv $(@D)
$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$$(echo $(1) | tr ' ' ,)]"
endef

# $(call try-install,PACKAGES,CONSEQUENCE): add packages that not every platform has.
define try-install
$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --prefer-binary $(1) \
	|| echo "Continuing without those packages: $(2)."
endef

.PHONY: demo test lint softgpu bench gpu clean

# A demo on a GPU needs CuPy.
DEMO_VENV = .venv-demo$(if $(findstring cuda,$(ARGS)),-cuda$(CUDA))

demo: $(DEMO_VENV)/installed
	$(DEMO_VENV)/bin/python examples/mnist.py $(ARGS)

test: .venv-test/installed
	.venv-test/bin/python -m pytest -n $(WORKERS) $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy gpuboost
	.venv-test/bin/lint-imports --no-cache

softgpu: .venv-test/installed
	SOFTGPU_DEVICES=2 $(SOFTGPU) .venv-test/bin/python -m pytest -n $(WORKERS) --gpu -m "gpu and not huge" $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m bench $(ARGS)

gpu: $(GPU_VENV)/installed
	$(GPU_VENV)/bin/python -m pytest --gpu
	$(GPU_VENV)/bin/python -m bench --device cuda $(ARGS)

clean:
	rm -rf .venv-demo* .venv-test .venv-bench .venv-cuda12 .venv-cuda13 build dist gpuboost.egg-info

.venv-demo/installed: pyproject.toml
	$(call install,demo)
	touch $@

.venv-demo-cuda$(CUDA)/installed: pyproject.toml
	$(call install,demo cuda$(CUDA))
	touch $@

# All that a software device needs.
KERNEL_COMPILER = "cupy-cuda13x>=14.3" "nvidia-cuda-nvrtc==13.*" "nvidia-cuda-runtime==13.*"

.venv-test/installed: pyproject.toml
	$(call install,test lint)
	$(call try-install,$(KERNEL_COMPILER),the GPU tests cannot run)
	touch $@

.venv-bench/installed: pyproject.toml
	$(call install,bench)
	touch $@

$(GPU_VENV)/installed: pyproject.toml
	$(call install,cuda$(CUDA) test bench)
	$(call try-install,$(TORCH),the PyTorch tests will be skipped)
	$(call try-install,py-boost,the benchmarks will run without Py-Boost)
	touch $@
