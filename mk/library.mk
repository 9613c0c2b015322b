# The library, the command, the plugins and the examples.

LIBRARY_SOURCES := $(call sources_in,base kernels graph devices/cpu scheduler memcpy executor \
	formats train diagnostics) $(wildcard devices/*.c)
LIBRARY_OBJECTS = $(call objects_of,$(LIBRARY_SOURCES)) $(GENERATED_OBJECTS)
MODEL_OBJECTS := $(call objects_of,$(call sources_in,models))
EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))
PLUGINS := $(BUILD)/ferry-plugins/simnpu.so

all: $(BUILD)/ferry $(BUILD)/libferry.so $(BUILD)/libferry.a $(PLUGINS) $(EXAMPLES)

# Other fragments add to GENERATED_OBJECTS after this one is read.
.SECONDEXPANSION:

$(BUILD)/libferry.so: $$(LIBRARY_OBJECTS)
	@echo "  LINK $@"
	@$(LINK) -shared $^ $(FERRY_LIBS) -o $@

# One object in which only the public symbols are global, so that no inner name can clash with a
# user's.
$(BUILD)/libferry.a: $$(LIBRARY_OBJECTS)
	@echo "  AR   $@"
	@$(CC) -r -nostdlib $^ -o $(BUILD)/objects/ferry.o
	@$(OBJCOPY) --localize-hidden $(BUILD)/objects/ferry.o
	@rm -f $@ && $(AR) rcs $@ $(BUILD)/objects/ferry.o

# The same code with its inner symbols, for the tests.
$(BUILD)/objects/internal.a: $$(LIBRARY_OBJECTS) $(MODEL_OBJECTS)
	@rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/ferry: $(call objects_of,$(call sources_in,cli)) $(MODEL_OBJECTS) $(BUILD)/libferry.a
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) -o $@

$(BUILD)/examples/%: $(BUILD)/objects/examples/%.o $(MODEL_OBJECTS) $(BUILD)/libferry.so
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) $(filter %.o,$^) -L$(BUILD) -lferry -Wl,-rpath,'$$ORIGIN/..' -lm -o $@

# A plugin carries its own copy of the helpers that it shares with the library.
$(BUILD)/ferry-plugins/simnpu.so: $(call objects_of,$(call sources_in,devices/simnpu) base/error.c \
		base/thread.c base/element.c base/layout.c base/text.c base/zone.c base/hooks.c)
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $^ $(shell $(PKG_CONFIG) --libs libuv) -lm -o $@
