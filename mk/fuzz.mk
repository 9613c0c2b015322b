# Each tests/fuzz/NAME.c is a libFuzzer target, seeded from the files in tests/fuzz/NAME/ and in
# the folders that FUZZ_SEEDS_NAME lists.
#
# make fuzz                          a short run of each, the same every time
# make fuzz-NAME FUZZ_SECONDS=600    a long run of one; its corpus stays in build/fuzz/corpus

FUZZ_TARGETS := $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))
FUZZ_SEEDS_npz := tests/data/rows
FUZZ_SEEDS_json_arrays := tests/data/rows
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_CC ?= clang
FUZZ_RUNS ?= 2000
FUZZ_FLAGS = $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-seed=1 -runs=$(FUZZ_RUNS)) \
	-max_len=65536 -timeout=20 -rss_limit_mb=2048 -print_final_stats=1

.PHONY: fuzz fuzz-build $(FUZZ_TARGETS:%=fuzz-%)
fuzz: $(FUZZ_TARGETS:%=fuzz-%)

# The library is built again, with clang's coverage hooks and both sanitizers.
fuzz-build:
	@$(MAKE) --no-print-directory BUILD=$(FUZZ_BUILD) CC=$(FUZZ_CC) CFLAGS='-O1 -g' BLAS=none \
		SANITIZE=fuzzer-no-link,address,undefined $(FUZZ_TARGETS:%=$(FUZZ_BUILD)/fuzz_%)

# With UBSan and coverage hooks, clang takes minutes over the unrolled kernels. They keep ASan.
ifneq ($(findstring fuzzer,$(SANITIZE)),)
$(BUILD)/objects/kernels/cpu/sets/%.o: FERRY_CFLAGS += -fno-sanitize=fuzzer-no-link,undefined
endif

$(BUILD)/fuzz_%: $(BUILD)/objects/tests/fuzz/%.o $(BUILD)/objects/internal.a
	@echo "  LINK $@"
	@$(LINK) -fsanitize=fuzzer $^ $(FERRY_LIBS) -o $@

$(FUZZ_TARGETS:%=fuzz-%): FUZZ_CORPUS = $(FUZZ_BUILD)/$(if $(FUZZ_SECONDS),corpus,scratch)/$*
$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: fuzz-build
	@echo "  FUZZ $*"
	@rm -rf $(FUZZ_BUILD)/scratch/$* && mkdir -p $(FUZZ_CORPUS)
	@$(FUZZ_BUILD)/fuzz_$* $(FUZZ_FLAGS) -artifact_prefix=$(FUZZ_BUILD)/$*- $(FUZZ_CORPUS) \
		$(wildcard tests/fuzz/$*/) $(FUZZ_SEEDS_$*) 2>$(FUZZ_BUILD)/$*.log \
		|| { tail -n 60 $(FUZZ_BUILD)/$*.log; exit 1; }
	@grep '^Done' $(FUZZ_BUILD)/$*.log
