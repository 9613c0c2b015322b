# make small        $(BUILD)/small/libferry.a, and examples/train.c linked statically against it
# make test-small   runs that under a data limit, and checks the sizes
#
# It has programs and executors, and no file formats, trainer, diagnostics, OpenBLAS,
# hwloc, dlopen, sliced losses, overlapped steps, chunked updates or ops that only the importer builds.
# LINKED_PLUGINS names the folders of the plugins to link in.
# SMALL_SET names its one instruction set: avx2, neon or portable.

LINKED_PLUGINS ?= devices/simnpu
SMALL := $(BUILD)/small

# A cross compiler for x86-64 knows no native processor, and so gets the portable set.
ifeq ($(origin SMALL_SET),undefined)
SMALL_SET := $(if $(filter aarch64-%,$(shell $(CC) -dumpmachine)),neon,$(if $(filter __AVX2__, \
	$(shell $(CC) -march=native -dM -E - </dev/null 2>/dev/null)),avx2,portable))
endif
ifeq ($(filter avx2 neon portable,$(SMALL_SET)),)
$(error SMALL_SET is "$(SMALL_SET)"; it must be avx2, neon or portable)
endif
SET_SOURCES := $(wildcard $(patsubst %,kernels/cpu/sets/%.c,$(SMALL_SET) integer_$(SMALL_SET) \
	integer_$(SMALL_SET)_dot))
SET_CHOICE := $(patsubst %.c,$(BUILD)/objects/linked/%.$(SMALL_SET).o,$(wildcard kernels/cpu/bare/*.c))

# A step spends no time in these, so they are compiled for size.
COMPILER_SOURCES := $(filter-out $(subst /bare/,/,$(BARE_SOURCES)) executor/run.c executor/feeds.c, \
	$(filter graph/% scheduler/% memcpy/% executor/% devices/ranks/% devices/cpu/stage% \
	devices/cpu/ops/convolution/% $(wildcard devices/*.c),$(LIBRARY_SOURCES)))
# So is the portable set, which is largest where a processor has no vectors. Its loops stay unrolled.
FOR_SIZE := $(COMPILER_SOURCES) $(filter %/portable.c,$(SET_SOURCES))
REBUILT_SOURCES := $(FOR_SIZE) devices/cpu/blas.c devices/cpu/ops/ops.c
SMALL_SOURCES := $(filter-out $(FOR_SIZE),$(SET_SOURCES)) \
	$(filter-out formats/% train/% diagnostics/% models/% kernels/cpu/% \
	$(REBUILT_SOURCES) $(subst /bare/,/,$(BARE_SOURCES)),$(LIBRARY_SOURCES) $(BARE_SOURCES))
SMALL_LIBS = $(shell $(PKG_CONFIG) --silence-errors --libs libuv-static || \
	$(PKG_CONFIG) --static --libs libuv) -lm

# Objects that differ from the usual build's: those of linked plugins, and of REBUILT_SOURCES.
linked_objects_of = $(call objects_of,$(addprefix linked/,$(1)))

$(BUILD)/objects/linked/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(FERRY_CPPFLAGS) $(CPPFLAGS) $(FERRY_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@ \
		$(if $(filter $<,$(FOR_SIZE)),-Os) $(addprefix -DFERRY_LINK_AS=,$(LINK_AS))

$(call linked_objects_of,$(SET_SOURCES)): FERRY_CFLAGS += $(KERNEL_FLAGS)

$(SET_CHOICE): $(BUILD)/objects/linked/%.$(SMALL_SET).o: %.c
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(FERRY_CPPFLAGS) $(CPPFLAGS) $(FERRY_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@ -DSMALL_SET_$(SMALL_SET)

$(call linked_objects_of,graph/ops/families.c devices/cpu/ops/ops.c scheduler/pins.c \
	scheduler/black_list.c): FERRY_CPPFLAGS += -DFERRY_WITHOUT_IMPORTER

# A plugin as one object with no global symbol, so that its inner names clash with nothing.
$(BUILD)/objects/linked/%.plugin: LINK_AS = ferry_linked_plugin
$(BUILD)/objects/linked/%.plugin: $$(call linked_objects_of,$$(call sources_in,$$*))
	@test -n '$^' || { echo "There is no plugin's source in $*." >&2; exit 1; }
	@$(CC) $(PARTIAL_LINK_FLAGS) -r -nostdlib $^ -o $@
	@$(OBJCOPY) --wildcard --localize-symbol='*' $@

.PHONY: small test-small linked-plugins-may-change
small: $(SMALL)/train
small test-small: LIBRARIES := libuv

# What only the trainer or the file formats would reach is dropped, and so are the unwinding tables.
$(SMALL)/libferry.a: $(call objects_of,$(SMALL_SOURCES)) $(call linked_objects_of,$(REBUILT_SOURCES)) \
		$(SET_CHOICE) $(LINKED_PLUGINS:%=$(BUILD)/objects/linked/%.plugin) linked-plugins-may-change
	@mkdir -p $(@D)
	@echo "  AR   $@"
	@$(CC) $(PARTIAL_LINK_FLAGS) -r -nostdlib -Wl,--gc-sections,--gc-keep-exported,--undefined=ferry_version \
		$(filter %.o %.plugin,$^) -o $(@D)/ferry.o
	@$(OBJCOPY) --localize-hidden --strip-debug --remove-section=.eh_frame $(@D)/ferry.o
	@rm -f $@ && $(AR) rcs $@ $(@D)/ferry.o && rm $(@D)/ferry.o

$(SMALL)/train $(SMALL)/train_on_many_cores: $(BUILD)/objects/examples/train.o $(SMALL)/libferry.a
	@echo "  LINK $@"
	@$(LINK) -static -s -Wl,--gc-sections $(SMALL_LDFLAGS) $^ $(SMALL_LIBS) -o $@

$(SMALL)/train_on_many_cores: $(BUILD)/objects/tests/small/many_cores.o
$(SMALL)/train_on_many_cores: SMALL_LDFLAGS := -Wl,--wrap=sched_getaffinity
$(BUILD)/objects/tests/small/many_cores.o: TEST_CPPFLAGS :=

test-small: $(SMALL)/train $(SMALL)/train_on_many_cores
	@tests/small/run.sh $(SMALL) $(EMULATOR)

$(BUILD)/test_linked_plugins: $(patsubst %,$(BUILD)/objects/linked/examples/%.plugin,plugin custom)
