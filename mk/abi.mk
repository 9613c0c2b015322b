# make test-abi         hold the build to what each release promised: see docs/compatibility.md
# make record-release   record the promises of this version, in tests/abi/releases

ABI_BUILD := $(BUILD)/abi
ABI_TOOLS := $(BUILD)/ferry $(ABI_BUILD)/symbols $(ABI_BUILD)/list_ops $(BUILD)/ferry-plugins/simnpu.so
RELEASES := $(notdir $(wildcard tests/abi/releases/*))

$(ABI_BUILD)/symbols: $(BUILD)/libferry.so
	@mkdir -p $(@D)
	@nm --dynamic --defined-only --just-symbols $< | LC_ALL=C sort >$@

$(ABI_BUILD)/list_ops: $(call objects_of,tests/abi/list_ops.c) $(BUILD)/objects/internal.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(FERRY_LIBS) -o $@

# These two see no header of today's.
FROZEN_CC = $(LINK) -std=c11 -D_GNU_SOURCE $(WARNINGS) -Itests/abi/releases/$*/include

$(ABI_BUILD)/%/plugin.so: tests/abi/plugin.c tests/abi/releases/%/library.abi
	@mkdir -p $(@D)
	@$(FROZEN_CC) -shared -fPIC -fvisibility=hidden $< -o $@

$(ABI_BUILD)/%/client: tests/abi/client.c tests/abi/releases/%/library.abi $(BUILD)/libferry.so
	@mkdir -p $(@D)
	@$(FROZEN_CC) $< -L$(BUILD) -lferry -Wl,-rpath,'$$ORIGIN/../..' -ldl -o $@

.PHONY: packages-abi test-abi record-release
packages-abi:
	@tools/packages abigail-tools jq

test-abi record-release: export CUSTOM_DEVICE_BLACK_LIST :=
test-abi record-release: export FERRY_PLUGIN_PATH :=
test-abi: packages-abi $(ABI_TOOLS) $(RELEASES:%=$(ABI_BUILD)/%/plugin.so) \
		$(RELEASES:%=$(ABI_BUILD)/%/client)
	@tests/abi/run.sh $(BUILD) $(VERSION)

record-release: packages-abi $(ABI_TOOLS)
	@tests/abi/record.sh $(BUILD) $(VERSION)
