# make test-peft    holds adapters to PEFT, llama.cpp and ONNX Runtime, on tiny models. MODEL=FOLDER
#                   adds a real one. PYTHON is as in docs.mk, and LLAMA_CPP=DIR names where llama.cpp
#                   is installed; otherwise they are installed in the build.
# make bench-lora   runs bench/lora.py with BENCH_FLAGS. PYTHON needs peft and gguf.

OWN_LLAMA_CPP := $(BUILD)/llama-cpp
PEFT_ENVIRONMENT := $(BUILD)/peft-environment

.PHONY: test-peft bench-lora
test-peft: llama = $(abspath $(or $(LLAMA_CPP),$(OWN_LLAMA_CPP)))
test-peft: $(BUILD)/ferry $(if $(LLAMA_CPP),,$(OWN_LLAMA_CPP)/complete) \
		$(if $(PYTHON),,$(DOCS_TORCH)/has-peft)
	@$(CC) -isystem $(llama)/include $(WARNINGS) tests/peft/llama_loss.c -L$(llama)/lib \
		-Wl,-rpath,$(llama)/lib -lllama -lm -o $(BUILD)/llama_loss
	@FERRY=$(BUILD)/ferry LLAMA_LOSS=$(BUILD)/llama_loss MODEL='$(MODEL)' PYTHONPATH=bench \
		HF_HUB_OFFLINE=1 $(or $(PYTHON),$(DOCS_TORCH)/bin/python) -B tests/peft/test_peft.py \
		--buffer $(CASES)

bench-lora: $(BUILD)/ferry $(if $(PYTHON),,$(PEFT_ENVIRONMENT)/has-peft)
	@$(or $(PYTHON),$(PEFT_ENVIRONMENT)/bin/python) -B bench/lora.py --build $(BUILD) $(BENCH_FLAGS)

$(OWN_LLAMA_CPP)/complete: PACKAGES_OF_CONDA = $(GGML_PACKAGE)
$(PEFT_ENVIRONMENT)/complete: PACKAGES_OF_CONDA = 'python=3.12' pytorch-cpu pip
$(OWN_LLAMA_CPP)/complete $(PEFT_ENVIRONMENT)/complete:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or see mk/peft.mk." >&2; exit 1; }
	@echo "Installing $(PACKAGES_OF_CONDA) from conda-forge in $(@D)"
	@rm -rf $(@D)
	@micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge $(PACKAGES_OF_CONDA)
	@touch $@

# conda-forge's PEFT is some releases behind.
$(DOCS_TORCH)/has-peft $(PEFT_ENVIRONMENT)/has-peft: %/has-peft: %/complete
	@$*/bin/python -m pip install --quiet --root-user-action=ignore --upgrade peft gguf
	@touch $@

ifneq ($(shell command -v micromamba),)
tidy/tests/peft/llama_loss.c: $(GGML_HEADERS)/complete
tidy/tests/peft/llama_loss.c: TIDY_FLAGS += -isystem $(GGML_HEADERS)/include
else
tidy/tests/peft/llama_loss.c:
	@echo "Skipped: the analysis of tests/peft/llama_loss.c, which needs micromamba for its headers."
endif

FUZZ_SEEDS_peft := tests/data/adapters
