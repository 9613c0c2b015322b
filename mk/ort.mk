# The ort plugin. It loads ONNX Runtime when it runs, and needs nothing of it to build.

ORT_PLUGIN := $(BUILD)/ferry-plugins/ort.so
ORT_OBJECTS := $(call objects_of,$(call sources_in,devices/ort devices/shared) \
	base/element.c base/error.c base/hooks.c base/layout.c base/map.c base/suggestion.c base/text.c base/zone.c) \
	$(BUILD)/objects/generated/onnx_schema.o
PLUGINS += $(ORT_PLUGIN)
all: $(ORT_PLUGIN)

$(BUILD)/objects/devices/ort/model.o: | $(BUILD)/generated/onnx/schema.pb-c.c

# It is never unloaded, since ONNX Runtime may keep a pointer to its logging function.
$(ORT_PLUGIN): $(ORT_OBJECTS) devices/shared/exports.map
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $(ORT_OBJECTS) -Wl,--version-script=devices/shared/exports.map,-z,nodelete \
		$(shell $(PKG_CONFIG) --libs libprotobuf-c) -ldl -lm -o $@

# make test-ort   runs the plugin on ONNX Runtime's CPU provider, which it installs in the build.
#
# The makers' wheel has the library but no header. With micromamba, conda-forge's package gives one.
ORT_FOLDER := $(BUILD)/onnxruntime

$(ORT_FOLDER)/libonnxruntime.so:
	@tools/packages python3-venv
	@rm -rf $(ORT_FOLDER)
	@python3 -m venv $(ORT_FOLDER)/python
	@$(ORT_FOLDER)/python/bin/pip install --quiet --no-deps --target $(ORT_FOLDER) 'onnxruntime==1.32.*'
	@cd $(ORT_FOLDER) && ln -s onnxruntime/capi/libonnxruntime.so.1.* libonnxruntime.so

# OpenVINO's provider computes i64 in 32 bits. Its wheel is for x86-64 alone.
ORT_OPENVINO := $(if $(filter x86_64,$(shell uname -m)),$(ORT_FOLDER)-openvino/complete)
WITH_OPENVINO := $(if $(ORT_OPENVINO), \
	ORT_OPENVINO_LIBRARY=$$(ls $(ORT_FOLDER)-openvino/*/capi/libonnxruntime.so.1.*))

$(ORT_FOLDER)-openvino/complete: | $(ORT_FOLDER)/libonnxruntime.so
	@rm -rf $(@D)
	@$(ORT_FOLDER)/python/bin/pip install --quiet --no-deps --target $(@D) 'onnxruntime-openvino==1.24.*'
	@touch $@

$(ORT_FOLDER)-header/complete:
	@rm -rf $(@D)
	@micromamba create --yes --quiet --no-deps --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge 'onnxruntime-cpp>=1.20[build=*cpu]'
	@touch $@

HAS_MICROMAMBA := $(shell command -v micromamba)

ORT_LATE := $(BUILD)/test-plugins/late_runtime.so

$(ORT_LATE): $(BUILD)/objects/tests/ort/late_runtime.o
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $^ -ldl -o $@

.PHONY: test-ort
test-ort: export ORT_LATE_LIBRARY := $(abspath $(ORT_LATE))
test-ort: export ORT_LIBRARY := $(abspath $(ORT_FOLDER))/libonnxruntime.so
test-%: export ORT_DISABLE_TELEMETRY := 1
test-ort: $(BUILD)/test_ort_device $(BUILD)/test_ort_backbones $(BUILD)/ferry $(ORT_PLUGIN) $(ORT_FOLDER)/libonnxruntime.so \
		$(ORT_LATE) $(ORT_OPENVINO) $(if $(HAS_MICROMAMBA),$(ORT_FOLDER)-header/complete)
	@$(WITH_OPENVINO) $<
	@$(BUILD)/test_ort_backbones
	@$(WITH_OPENVINO) tests/ort/command.sh $(BUILD)
	@$(if $(HAS_MICROMAMBA),tests/ort/header.sh $(ORT_FOLDER)-header/include/onnxruntime/core/session, \
		echo "Skipped: the check against ONNX Runtime's header, which needs micromamba.")

# make test-qnn   runs the plugin on Qualcomm's compiler for its NPU, and on its x86-64 emulator.
#
# Their wheel is under Qualcomm's own licence, of which it has a copy. It is installed in the build
# alone: `make test` never fetches it, and no package holds it. PYTHON=... is as in onnx.mk.
QNN_FOLDER := $(BUILD)/onnxruntime-qnn
QNN_LIBRARY := $(abspath $(QNN_FOLDER))/onnxruntime_qnn/libonnxruntime_providers_qnn.so

$(QNN_FOLDER)/complete: | $(ORT_FOLDER)/libonnxruntime.so
	@echo "Installing onnxruntime-qnn, under the terms of $(@D)/onnxruntime_qnn/Qualcomm_LICENSE.pdf"
	@rm -rf $(@D)
	@$(ORT_FOLDER)/python/bin/pip install --quiet --no-deps --target $(@D) 'onnxruntime==1.32.*' \
		'onnxruntime-qnn==2.7.*'
	@touch $@

.PHONY: test-qnn
ifeq ($(shell uname -m),x86_64)
test-qnn: packages-demo $(BUILD)/test_ort_backbones $(BUILD)/ferry $(ORT_PLUGIN) $(QNN_FOLDER)/complete \
		$(ONNX_PYTHON_READY)
	@QNN_LIBRARY=$(QNN_LIBRARY) $(BUILD)/test_ort_backbones
	@$(ONNX_PYTHON) -B tests/ort/qnn.py $(BUILD)/ferry $(QNN_LIBRARY) $(BUILD)/models
else
test-qnn:
	@echo "Skipped: the tests on Qualcomm's emulator, which is for x86-64."
endif
