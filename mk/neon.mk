# make estimate-neon   how near the NEON kernels' inner loops come to a core's peak, by llvm-mca
#
# LLVM=N chooses Debian's version of LLVM. BENCH_FLAGS=--show prints the loops too.

LLVM ?= 19
NEON_ASSEMBLY := $(patsubst %,$(BUILD)/objects/neon/%.s,neon integer_neon_dot)

$(BUILD)/objects/neon/%.s: kernels/cpu/sets/%.c | packages-neon
	@mkdir -p $(@D)
	@echo "  CC   $<, for arm64"
	@$(TRIPLET_arm64)-gcc -I. -Iinclude -D_GNU_SOURCE $(FERRY_CFLAGS) -O2 $(KERNEL_FLAGS) \
		$(if $(filter %_dot,$*),$(ARM_DOT_FLAGS)) -MMD -MP -S $< -o $@

.PHONY: estimate-neon packages-neon
estimate-neon: $(NEON_ASSEMBLY)
	@python3 tools/neon_estimate.py $(BUILD)/objects/neon --mca llvm-mca-$(LLVM) $(BENCH_FLAGS)

packages-neon:
	@tools/packages gcc-$(TRIPLET_arm64) libc6-dev-arm64-cross llvm-$(LLVM) python3
