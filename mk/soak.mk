# make soak   a million steps on the CPU and on simnpu, in flat memory. SOAK_STEPS=N runs N.

SOAK_STEPS ?= 1000000

# glibc counts the freed blocks in its per-thread caches as in use.
soak test-soak: export GLIBC_TUNABLES := glibc.malloc.tcache_count=0

.PHONY: soak
soak: $(BUILD)/test_soak $(BUILD)/ferry-plugins/simnpu.so
	@SOAK_STEPS=$(SOAK_STEPS) $<
