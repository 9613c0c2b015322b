# Each tests/test_NAME.c is a Check program, and each tests/test_NAME.sh a script that is given the
# build's folder. `make test-NAME` runs one, and `make test TESTS='NAME ...'` several.

TEST_PROGRAMS := $(patsubst tests/test_%.c,%,$(wildcard tests/test_*.c))
TEST_SCRIPTS := $(patsubst tests/test_%.sh,%,$(wildcard tests/test_*.sh))
# All of ort_backbones needs ONNX Runtime, so test-ort and test-qnn run it.
TESTS := $(filter-out ort_backbones,$(TEST_PROGRAMS)) $(TEST_SCRIPTS)
TEST_CPPFLAGS = -DBUILD_DIRECTORY='"$(BUILD)"' $(shell $(PKG_CONFIG) --cflags check)

$(BUILD)/objects/tests/%.o: FERRY_CPPFLAGS += $(TEST_CPPFLAGS)

$(BUILD)/objects/support.a: $(call objects_of,$(call sources_in,tests/support))
	@rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/test_%: $(BUILD)/objects/tests/test_%.o $(BUILD)/objects/support.a \
		$(BUILD)/objects/internal.a
	@echo "  LINK $@"
	@$(LINK) $(TEST_LDFLAGS) $^ $(FERRY_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

# The runner, with the verifier and the reports. It is linked whole, and with nothing of graph/,
# scheduler/ or the passes.
RUNNER_SOURCES := $(filter-out executor/compile.c executor/fitting.c executor/single_op.c,$(call sources_in,executor)) \
	memcpy/plan.c memcpy/arena.c devices/calls.c $(filter-out %/device.c,$(call sources_in,devices/ranks)) \
	$(filter base/%,$(LIBRARY_SOURCES))
$(BUILD)/test_runner: $(call objects_of,tests/test_runner.c $(RUNNER_SOURCES))
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

$(BUILD)/broken-plugins/%.so: tests/plugins/broken.c include/ferry/plugin.h
	@mkdir -p $(@D)
	@$(CC) -Iinclude -DFAULT_$* -shared -fPIC $< -o $@

test-devices: $(patsubst %,$(BUILD)/broken-plugins/%.so,no_entry undefined_symbol \
	newer_abi older_abi)

$(BUILD)/test_saving: TEST_LDFLAGS += -Wl,--wrap=close

# A locale with a decimal comma. Where it cannot be made, the test that needs it says so.
$(BUILD)/locales/de_DE.UTF-8:
	@mkdir -p $(@D)
	-@localedef --inputfile de_DE --charmap UTF-8 $@

test-csv test-guest: export LOCPATH := $(abspath $(BUILD))/locales
test-csv test-guest: $(BUILD)/locales/de_DE.UTF-8

# The tests load PoCL alone, so that the machine's other OpenCL drivers do not change their outcome.
$(TEST_PROGRAMS:%=test-%) $(TEST_SCRIPTS:%=test-%): export OCL_ICD_VENDORS ?= pocl.icd

$(TEST_PROGRAMS:%=test-%): test-%: $(BUILD)/test_% $(PLUGINS)
	@$<

$(TEST_SCRIPTS:%=test-%): test-%: all
	@tests/test_$*.sh $(BUILD)

.PHONY: test test-all $(TEST_PROGRAMS:%=test-%) $(TEST_SCRIPTS:%=test-%)
test-all: $(TESTS:%=test-%)

test: packages-test
	@$(MAKE) $(IN_PARALLEL) --keep-going test-all
	@echo "All tests passed."
