# The ONNX importer's generated parser, and the tests that need Python and the network.

ONNX_SCHEMA := $(BUILD)/generated/onnx/schema.pb-c
GENERATED_OBJECTS += $(BUILD)/objects/generated/onnx_schema.o
FUZZ_SEEDS_onnx := $(addprefix tests/onnx/,cases families heads photo_models quantized refused tuning weights)

$(ONNX_SCHEMA).c: formats/onnx/schema.proto
	@mkdir -p $(@D)
	@echo "  GEN  $@"
	@protoc-c --proto_path=formats --c_out=$(BUILD)/generated onnx/schema.proto

$(ONNX_SCHEMA).h: $(ONNX_SCHEMA).c ;

$(BUILD)/objects/generated/onnx_schema.o: $(ONNX_SCHEMA).c
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(FERRY_CPPFLAGS) $(CPPFLAGS) $(FERRY_CFLAGS) $(CFLAGS) -c $< -o $@

$(call objects_of,$(call sources_in,formats/onnx) $(wildcard tests/test_onnx*.c) tests/fuzz/onnx.c): \
	| $(ONNX_SCHEMA).c

# make test-published     models from Hugging Face, beside ONNX Runtime and PyTorch
# make test-onnx-nodes    ONNX's own tests of single ops
# make bench-compile      compile time for imported models of 1,000 and 10,000 nodes
#
# PYTHON=... names an interpreter that has ONNX_PEERS; otherwise they are installed in the build.
ONNX_PEERS := pytorch-cpu torchvision timm huggingface_hub safetensors onnx onnxruntime
ONNX_ENVIRONMENT := $(BUILD)/onnx-environment
ONNX_PYTHON := $(or $(PYTHON),$(ONNX_ENVIRONMENT)/bin/python)
ONNX_PYTHON_READY := $(if $(PYTHON),,$(ONNX_ENVIRONMENT)/complete)

.PHONY: test-published test-onnx-nodes bench-compile
test-published: packages-demo $(BUILD)/ferry $(PLUGINS) $(ONNX_PYTHON_READY)
	@$(ONNX_PYTHON) tests/onnx/published.py $(BUILD)/ferry $(FASHION_MNIST) $(BUILD)/published

test-onnx-nodes: $(BUILD)/ferry $(PLUGINS) $(ONNX_PYTHON_READY)
	@$(ONNX_PYTHON) tests/onnx/node_tests.py $(BUILD)/ferry --devices cpu
	@$(ONNX_PYTHON) tests/onnx/node_tests.py $(BUILD)/ferry --devices simnpu,cpu

bench-compile: $(BUILD)/ferry $(PLUGINS) $(ONNX_PYTHON_READY)
	@$(ONNX_PYTHON) tests/onnx/compile_time.py $(BUILD)/ferry

$(ONNX_ENVIRONMENT)/complete:
	@command -v micromamba >/dev/null || { \
		echo "Install micromamba, or pass PYTHON=... that has: $(ONNX_PEERS)" >&2; exit 1; }
	@rm -rf $(ONNX_ENVIRONMENT)
	@micromamba create --yes --quiet --prefix $(abspath $(ONNX_ENVIRONMENT)) --override-channels \
		--channel conda-forge $(ONNX_PEERS)
	@touch $@
