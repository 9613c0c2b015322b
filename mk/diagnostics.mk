# The device into which the tests of `conform` and `check` plant faults.

FAULTY_PLUGIN := $(BUILD)/test-plugins/faulty.so

$(FAULTY_PLUGIN): $(BUILD)/objects/tests/plugins/faulty.o
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $^ -lm -o $@

test-conform test-check test-diagnostics_command: $(FAULTY_PLUGIN) $(BUILD)/examples/add_custom.so
