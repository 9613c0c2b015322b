# make test-abi         hold the build to what each release promised: see docs/compatibility.md
# make record-release   record the promises of this version, in tests/abi/releases

ABI_BUILD := $(BUILD)/abi
ABI_TOOLS := $(BUILD)/ferry $(ABI_BUILD)/symbols $(ABI_BUILD)/list_ops $(BUILD)/ferry-plugins/simnpu.so

$(ABI_BUILD)/symbols: $(BUILD)/libferry.so
	@mkdir -p $(@D)
	@nm --dynamic --defined-only --just-symbols $< | LC_ALL=C sort >$@

$(ABI_BUILD)/list_ops: $(call objects_of,tests/abi/list_ops.c) $(BUILD)/objects/internal.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(FERRY_LIBS) -o $@

$(ABI_BUILD)/plugin.so: tests/abi/plugin.c include/ferry/plugin.h
	@mkdir -p $(@D)
	@$(LINK) -std=c11 $(WARNINGS) -Iinclude -shared -fPIC -fvisibility=hidden $< -o $@

$(ABI_BUILD)/client: $(call objects_of,tests/abi/client.c) $(BUILD)/libferry.so
	@mkdir -p $(@D)
	@$(LINK) $< -L$(BUILD) -lferry -Wl,-rpath,'$$ORIGIN/..' -ldl -o $@

.PHONY: packages-abi test-abi record-release
packages-abi:
	@tools/packages jq

test-abi record-release: export CUSTOM_DEVICE_BLACK_LIST :=
test-abi record-release: export FERRY_PLUGIN_PATH :=
test-abi: packages-abi $(ABI_TOOLS) $(ABI_BUILD)/plugin.so $(ABI_BUILD)/client
	@tests/abi/run.sh $(BUILD) $(VERSION)

record-release: packages-abi $(ABI_TOOLS)
	@tests/abi/record.sh $(BUILD) $(VERSION)
