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

# `make test-avx512` runs the kernels' tests on the AVX-512 and VNNI sets, whose instructions SIMDe
# emulates. It needs AVX2 and FMA. $(BUILD)/avx512_ferry is the command on the same sets.
AVX512_TESTS := cpu_kernels cpu_region chains stored_weights formulas integer_kernels
EMULATED_SETS := $(call objects_of,tests/avx512/sets.c) \
	$(patsubst %,$(BUILD)/objects/emulated/%.o,avx512 integer_avx_vnni integer_avx512_vnni)

$(BUILD)/objects/emulated/%.o: EMULATION_FLAGS := -O0
$(BUILD)/objects/emulated/avx512.o: EMULATION_FLAGS := -Og -mavx2 -mfma
$(BUILD)/objects/emulated/%.o: kernels/cpu/sets/%.c tests/avx512/immintrin.h | packages-avx512
	@mkdir -p $(@D)
	@echo "  CC   $<, emulated"
	@$(CC) -isystem tests/avx512 $(FERRY_CPPFLAGS) $(FERRY_CFLAGS) $(EMULATION_FLAGS) -Wno-psabi \
		-MMD -MP -c $< -o $@

$(BUILD)/avx512_test_%: $(BUILD)/objects/tests/test_%.o $(EMULATED_SETS) \
		$(BUILD)/objects/support.a $(BUILD)/objects/internal.a
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

$(BUILD)/avx512_ferry: $(call objects_of,$(call sources_in,cli)) $(EMULATED_SETS) \
		$(BUILD)/objects/internal.a
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) -o $@

.PHONY: test-avx512 packages-avx512
test-avx512: $(AVX512_TESTS:%=avx512/%)

avx512/%: $(BUILD)/avx512_test_% $(BUILD)/ferry-plugins/simnpu.so
	@EMULATOR=SIMDe $<

packages-avx512:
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
