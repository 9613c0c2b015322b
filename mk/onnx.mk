# The ONNX importer's generated parser, and the tests that need Python and the network.

ONNX_SCHEMA := $(BUILD)/generated/onnx/schema.pb-c
GENERATED_OBJECTS += $(BUILD)/objects/generated/onnx_schema.o
FUZZ_SEEDS_onnx := tests/onnx/families tests/onnx/ops

$(ONNX_SCHEMA).c: formats/onnx/schema.proto
	@mkdir -p $(@D)
	@echo "  GEN  $@"
	@protoc-c --proto_path=formats --c_out=$(BUILD)/generated onnx/schema.proto

$(ONNX_SCHEMA).h: $(ONNX_SCHEMA).c ;

$(BUILD)/objects/generated/onnx_schema.o: $(ONNX_SCHEMA).c
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(FERRY_CPPFLAGS) $(CPPFLAGS) $(FERRY_CFLAGS) $(CFLAGS) -c $< -o $@

$(call objects_of,$(call sources_in,formats/onnx) $(wildcard tests/test_onnx*.c)): \
	| $(ONNX_SCHEMA).c
