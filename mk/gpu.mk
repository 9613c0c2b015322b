# The opencl and cuda plugins. Each loads its vendor's libraries when it runs, so cuda needs nothing
# to build, and opencl only headers.

GPU_OBJECTS := $(call objects_of,$(call sources_in,devices/gpu) base/error.c base/hooks.c \
	base/layout.c base/map.c base/text.c base/zone.c)
$(BUILD)/objects/devices/gpu/source.o: $(wildcard kernels/gpu/*)

HAS_OPENCL_HEADERS := $(shell $(CC) $(CPPFLAGS) -DCL_TARGET_OPENCL_VERSION=120 -E -include CL/cl.h \
	-include clblast_c.h -x c /dev/null >/dev/null 2>&1 && echo yes)
GPU_PLUGINS := $(patsubst %,$(BUILD)/ferry-plugins/%.so,$(if $(HAS_OPENCL_HEADERS),opencl))
PLUGINS += $(GPU_PLUGINS)

.PHONY: no-opencl
all: $(GPU_PLUGINS) $(if $(HAS_OPENCL_HEADERS),,no-opencl)
no-opencl:
	@echo "The opencl plugin is left out: it needs the headers of OpenCL and CLBlast" \
		"(on Debian, opencl-c-headers and libclblast-dev)."

$(GPU_PLUGINS): $(BUILD)/ferry-plugins/%.so: $$(call objects_of,$$(call sources_in,devices/$$*)) \
		$(GPU_OBJECTS) devices/gpu/exports.map
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $(filter %.o,$^) -Wl,--version-script=devices/gpu/exports.map -ldl -lm -o $@

# ---- Tests ----

# Built programs, Ferry's and PoCL's, stay in the build's folder.
test-%: export XDG_CACHE_HOME := $(abspath $(BUILD))/cache
test-%: export LSAN_OPTIONS := suppressions=$(abspath tests/gpu/leaks.txt):print_suppressions=0
