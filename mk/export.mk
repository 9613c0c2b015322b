# make test-export   installs the package in python/ with pip, and trains what it exports beside PyTorch.
#
# PYTHON=... names an interpreter that has pip, torch, onnxscript, onnxruntime and safetensors; otherwise
# the manual's is used.

EXPORT_PYTHON := $(or $(PYTHON),$(abspath $(DOCS_TORCH))/bin/python)
EXPORT_FOLDER := $(abspath $(BUILD))/export

# pip builds where the source is, so it is given a copy.
.PHONY: test-export
test-export: $(BUILD)/ferry $(BUILD)/test_onnx_added $(if $(PYTHON),,$(DOCS_TORCH)/complete)
	@rm -rf $(EXPORT_FOLDER) && mkdir -p $(EXPORT_FOLDER) && cp -R python $(EXPORT_FOLDER)/source
	@$(EXPORT_PYTHON) -m pip install --quiet --no-deps --target $(EXPORT_FOLDER)/installed \
		$(EXPORT_FOLDER)/source
	@test -f $(EXPORT_FOLDER)/installed/ferry_export/py.typed
	@FERRY=$(abspath $<) PYTHONPATH=$(EXPORT_FOLDER)/installed $(EXPORT_PYTHON) -B \
		tests/export/test_export.py
	@FERRY=$(abspath $<) ADDED_TEST=$(BUILD)/test_onnx_added $(EXPORT_PYTHON) -B tests/export/test_heads.py
