# make test-docs   runs the commands and code that the manual shows, and checks its links and names.
#
# PAGES='docs/onnx.md ...' takes only those. PYTHON=... names an interpreter that has torch, timm,
# onnxscript and safetensors, and PADDLE_PYTHON=... one that has paddlepaddle and paddle2onnx;
# otherwise they are installed in the build. They are apart since they need different releases of onnx.

DOCS_TORCH := $(BUILD)/docs-torch
DOCS_PADDLE := $(BUILD)/docs-paddle
DOCS_PYTHON_PAGES := $(shell grep -lE '^```python|TORCH_PYTHON' $(or $(PAGES),README.md docs/*.md))
DOCS_ENVIRONMENTS := $(if $(PYTHON),,$(DOCS_TORCH)/complete) \
	$(if $(PADDLE_PYTHON),,$(DOCS_PADDLE)/complete)

.PHONY: test-docs
test-docs: export TORCH_PYTHON := $(or $(PYTHON),$(abspath $(DOCS_TORCH))/bin/python)
test-docs: export PADDLE_PYTHON := $(or $(PADDLE_PYTHON),$(abspath $(DOCS_PADDLE))/bin/python)
test-docs: all packages-docs $(if $(DOCS_PYTHON_PAGES),$(DOCS_ENVIRONMENTS))
	@$(if $(PAGES),,python3 -B tests/docs/test_check.py)
	@python3 -B tests/docs/check.py $(BUILD) $(PAGES)

.PHONY: packages-docs
packages-docs:
	@tools/packages $(DEMO_PACKAGES) cmake graphviz python3-pip python3-venv

# PyPI's torch brings gigabytes of CUDA libraries, so this one comes from conda-forge.
$(DOCS_TORCH)/complete:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or pass PYTHON=... that has" \
		"torch, timm, onnxscript and safetensors" >&2; exit 1; }
	@echo "Installing PyTorch in $(@D)"
	@rm -rf $(@D)
	@micromamba create --yes --quiet --no-pyc --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge 'python=3.12' 'pytorch=2.10.*=cpu_generic*' onnxscript safetensors \
		onnxruntime pip timm
	@touch $@

$(DOCS_PADDLE)/complete: | packages-docs
	@echo "Installing Paddle in $(@D)"
	@python3 -m venv --clear $(@D)
	@$(@D)/bin/pip install --quiet --no-compile 'paddlepaddle==3.3.*' 'paddle2onnx==2.1.*' packaging
	@touch $@
