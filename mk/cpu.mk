# The CPU's kernels. Only a set's own file may use its instructions, since the set is chosen when
# the program runs.

ARM_DOT_FLAGS := -march=armv8.2-a+dotprod
ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine)),)
SET_FLAGS_avx2 := -mavx2 -mfma -mprfchw
SET_FLAGS_avx512 := -mavx2 -mfma -mprfchw -mavx512f -mavx512dq -mavx512bw -mavx512vl
SET_FLAGS_integer_avx2 := $(SET_FLAGS_avx2)
SET_FLAGS_integer_avx_vnni := $(SET_FLAGS_avx2) -mavxvnni
SET_FLAGS_integer_avx512_vnni := $(SET_FLAGS_avx512) -mavx512vnni
else ifneq ($(filter aarch64-%,$(shell $(CC) -dumpmachine)),)
SET_FLAGS_integer_neon_dot := $(ARM_DOT_FLAGS)
endif

# Neither flag changes a result: sqrtf need not set errno, and plain loops become vector loops.
KERNEL_FLAGS := -fno-math-errno -ftree-vectorize
$(BUILD)/objects/kernels/cpu/sets/%.o: FERRY_CFLAGS += $(SET_FLAGS_$(basename $(@F))) $(KERNEL_FLAGS)
tidy/kernels/cpu/sets/%: TIDY_FLAGS += $(SET_FLAGS_$(basename $(@F)))

# A check on every access of an unrolled kernel multiplies the time to compile it and to run it. All
# sets share one source, so the address and undefined-behaviour checks go into the portable one
# alone, and guard pages in the tests watch the others. A fuzzer has no branches to find in any.
# ThreadSanitizer stays, since a kernel's accesses are the ones that could race.
ifeq ($(findstring thread,$(SANITIZE)),)
UNCHECKED_SETS := $(filter-out $(if $(findstring fuzzer,$(SANITIZE)),,%portable.c), \
	$(if $(SANITIZE),$(wildcard kernels/cpu/sets/*.c)))
$(call objects_of,$(UNCHECKED_SETS)): FERRY_CFLAGS += -fno-sanitize=all
endif

# `make test-vnni` runs the integer kernels' tests on the VNNI sets, whose instructions SIMDe emulates.
EMULATED_VNNI := $(patsubst %,$(BUILD)/objects/emulated/integer_%_vnni.o,avx avx512)

$(BUILD)/objects/emulated/%.o: kernels/cpu/sets/%.c | packages-vnni
	@mkdir -p $(@D)
	@echo "  CC   $<, emulated"
	@$(CC) -isystem tests/vnni $(FERRY_CPPFLAGS) $(FERRY_CFLAGS) -O0 -Wno-psabi -MMD -MP -c $< -o $@

$(BUILD)/test_vnni: $(call objects_of,tests/test_integer_kernels.c tests/vnni/sets.c) \
		$(EMULATED_VNNI) $(BUILD)/objects/support.a $(BUILD)/objects/internal.a
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

.PHONY: test-vnni packages-vnni
test-vnni: $(BUILD)/test_vnni
	@$<

packages-vnni:
	@tools/packages libsimde-dev

# OpenBLAS is loaded when a node first needs it, so nothing links it.
ifeq ($(BLAS),openblas)
BLAS_FLAGS = -DFERRY_OPENBLAS $(shell $(PKG_CONFIG) --cflags openblas)
else ifneq ($(BLAS),none)
$(error BLAS is "$(BLAS)"; it must be openblas or none)
endif
BLAS_OBJECTS := $(call objects_of,devices/cpu/blas.c tests/test_cpu_blas.c)
$(BLAS_OBJECTS): FERRY_CPPFLAGS += $(BLAS_FLAGS)
tidy/devices/cpu/blas.c tidy/tests/test_cpu_blas.c: TIDY_FLAGS += $(BLAS_FLAGS)

# So that a change of BLAS rebuilds them.
$(BLAS_OBJECTS): $(BUILD)/objects/blas-$(BLAS).stamp
$(BUILD)/objects/blas-$(BLAS).stamp: $(if $(wildcard $(BUILD)/objects/blas-$(BLAS).stamp),,blas-changed)
	@mkdir -p $(@D) && rm -f $(@D)/blas-*.stamp && touch $@
.PHONY: blas-changed
