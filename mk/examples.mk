# The example custom op stays out of ferry-plugins, where every run would load it.
ADD_CUSTOM := $(BUILD)/examples/add_custom.so

all test-custom_ops test-single_op: $(ADD_CUSTOM)

$(ADD_CUSTOM): $(BUILD)/objects/examples/custom/add_custom.o
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $^ -o $@
