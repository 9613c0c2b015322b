# The ort plugin. It loads ONNX Runtime when it runs, and needs nothing of it to build.

ORT_PLUGIN := $(BUILD)/ferry-plugins/ort.so
ORT_OBJECTS := $(call objects_of,$(call sources_in,devices/ort) devices/gpu/loader.c \
	base/element.c base/error.c base/hooks.c base/layout.c base/map.c base/text.c base/zone.c) \
	$(BUILD)/objects/generated/onnx_schema.o
PLUGINS += $(ORT_PLUGIN)
all: $(ORT_PLUGIN)

$(BUILD)/objects/devices/ort/model.o: | $(BUILD)/generated/onnx/schema.pb-c.c

# It is never unloaded, since ONNX Runtime may keep a pointer to its logging function.
$(ORT_PLUGIN): $(ORT_OBJECTS) devices/gpu/exports.map
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $(ORT_OBJECTS) -Wl,--version-script=devices/gpu/exports.map,-z,nodelete \
		$(shell $(PKG_CONFIG) --libs libprotobuf-c) -ldl -lm -o $@
