# make soak   a million steps on the CPU and on simnpu, in flat memory. SOAK_STEPS=N runs N.

SOAK_STEPS ?= 1000000

.PHONY: soak
soak: $(BUILD)/test_soak $(BUILD)/ferry-plugins/simnpu.so
	@SOAK_STEPS=$(SOAK_STEPS) $<
