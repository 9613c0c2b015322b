# `make bench` times Ferry beside its peers. PYTHON=... names an interpreter that has torch, numpy
# and safetensors, and perhaps jax. BENCH_FLAGS goes to bench/compare.py: try --help.

BENCH_ENVIRONMENT := $(BUILD)/bench-environment
BENCH_PYTHON := $(or $(PYTHON),$(BENCH_ENVIRONMENT)/bin/python)

.PHONY: bench
bench: $(BUILD)/ferry $(if $(PYTHON),,$(BENCH_ENVIRONMENT)/complete)
	@$(BENCH_PYTHON) bench/compare.py --ferry $(BUILD)/ferry $(BENCH_FLAGS)

$(BENCH_ENVIRONMENT)/complete:
	@command -v micromamba >/dev/null || { \
		echo "make bench needs PyTorch. Install micromamba and run it again, or run" >&2; \
		echo "  python3 -m venv build/peers && build/peers/bin/pip install torch numpy safetensors jax" >&2; \
		echo "  make bench PYTHON=build/peers/bin/python" >&2; exit 1; }
	@echo "Installing PyTorch and JAX from conda-forge in $(BENCH_ENVIRONMENT)"
	@rm -rf $(BENCH_ENVIRONMENT)
	@micromamba create --yes --quiet --prefix $(abspath $(BENCH_ENVIRONMENT)) --override-channels \
		--channel conda-forge pytorch-cpu numpy safetensors jax 'jaxlib=*=cpu*'
	@touch $@
