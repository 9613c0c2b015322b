# `make bench` prints the tables of docs/performance.md. BENCH_FLAGS goes to bench/run.py: try
# --help. PYTHON=... names an interpreter that has timm, transformers and onnxscript, and perhaps jax.
# GGML=DIR names where ggml is installed, if not beside that interpreter.
#
# `make bench-quantised` does the same with bench/quantised.py, and needs timm and onnxruntime.
# `make bench-photos` runs bench/photos.py, and needs timm and onnxscript.

BENCH_ENVIRONMENT := $(BUILD)/bench-environment
BENCH_PYTHON := $(or $(PYTHON),$(BENCH_ENVIRONMENT)/bin/python)
GGML ?= $(shell $(BENCH_PYTHON) -c 'import sys; print(sys.prefix)')
GGML_PACKAGE := 'llama.cpp=*=cpu*'
BENCH_TIMING := $(BUILD)/objects/bench/timing.o

.PHONY: bench bench-programs bench-ggml
bench: bench-programs bench-ggml $(BUILD)/bench/workloads/current
	@$(BENCH_PYTHON) bench/run.py --build $(BUILD) $(BENCH_FLAGS)

# The models are saved once, as exporting them takes minutes.
$(BUILD)/bench/workloads/current: bench/families.py bench/models.py bench/workloads.py
	@rm -rf $(@D) && mkdir -p $(@D) && touch $@

bench-programs: $(BUILD)/ferry $(BUILD)/ferry-plugins/simnpu.so \
	$(addprefix $(BUILD)/bench/,chain inference peak scaled)

$(addprefix $(BUILD)/bench/,chain inference scaled): $(BUILD)/bench/%: $(BUILD)/objects/bench/%.o \
		$(BENCH_TIMING) $(MODEL_OBJECTS) $(BUILD)/libferry.a
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) -o $@

$(BUILD)/bench/peak: bench/peak.c $(BENCH_TIMING)
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) -I. $(WARNINGS) -O2 -march=native -ffp-contract=fast $^ $(SANITIZER_FLAGS) -o $@

# It is built anew each time, since GGML may have changed.
bench-ggml: $(BENCH_TIMING) $(if $(PYTHON),,$(BENCH_ENVIRONMENT)/complete)
	@mkdir -p $(BUILD)/bench && rm -f $(BUILD)/bench/ggml_peer
	@ggml=$(abspath $(GGML)); test ! -e $$ggml/include/ggml-opt.h || \
		$(LINK) -I. -isystem $$ggml/include $(WARNINGS) bench/ggml_peer.c $(BENCH_TIMING) \
			-L$$ggml/lib -Wl,-rpath,$$ggml/lib -lggml-cpu -lggml-base -ldl -lm \
			-o $(BUILD)/bench/ggml_peer

$(BENCH_ENVIRONMENT)/complete:
	@command -v micromamba >/dev/null || { \
		echo "make bench needs PyTorch. Install micromamba and run it again, or run" >&2; \
		echo "  python3 -m venv build/peers && build/peers/bin/pip install timm transformers onnxscript jax" >&2; \
		echo "  make bench PYTHON=build/peers/bin/python" >&2; exit 1; }
	@echo "Installing PyTorch, JAX and ggml from conda-forge in $(BENCH_ENVIRONMENT)"
	@rm -rf $(BENCH_ENVIRONMENT)
	@micromamba create --yes --quiet --prefix $(abspath $(BENCH_ENVIRONMENT)) --override-channels \
		--channel conda-forge 'python=3.12' pytorch-cpu timm transformers onnxscript \
		jax 'jaxlib=*=cpu*' $(GGML_PACKAGE)
	@touch $@

QUANTISED_ENVIRONMENT := $(BUILD)/quantised-environment

.PHONY: bench-quantised
bench-quantised: $(BUILD)/bench/inference $(if $(PYTHON),,$(QUANTISED_ENVIRONMENT)/complete)
	@tools/packages dataset-fashion-mnist
	@$(or $(PYTHON),$(QUANTISED_ENVIRONMENT)/bin/python) bench/quantised.py --build $(BUILD) \
		$(BENCH_FLAGS)

.PHONY: bench-photos
bench-photos: $(BUILD)/ferry $(if $(PYTHON),,$(QUANTISED_ENVIRONMENT)/complete)
	@tools/packages dataset-fashion-mnist
	@$(or $(PYTHON),$(QUANTISED_ENVIRONMENT)/bin/python) bench/photos.py --build $(BUILD) $(BENCH_FLAGS)

$(QUANTISED_ENVIRONMENT)/complete:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or pass PYTHON=... that has" \
		"timm, onnx, onnx-ir and onnxruntime" >&2; exit 1; }
	@echo "Installing timm and ONNX Runtime from conda-forge in $(@D)"
	@rm -rf $(@D)
	@micromamba create --yes --quiet --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge 'python=3.12' 'pytorch=2.10.*=cpu_generic*' timm onnxscript onnxruntime
	@touch $@

# The linter needs ggml's headers alone.
GGML_HEADERS := $(BUILD)/ggml-headers

$(GGML_HEADERS)/complete:
	@rm -rf $(@D)
	@micromamba create --yes --quiet --no-deps --prefix $(abspath $(@D)) --override-channels \
		--channel conda-forge $(GGML_PACKAGE)
	@touch $@

ifneq ($(shell command -v micromamba),)
tidy/bench/ggml_peer.c: $(GGML_HEADERS)/complete
tidy/bench/ggml_peer.c: TIDY_FLAGS += -isystem $(GGML_HEADERS)/include
else
tidy/bench/ggml_peer.c:
	@echo "Skipped: the analysis of bench/ggml_peer.c, which needs micromamba for ggml's headers."
endif

test-bench: bench-programs
