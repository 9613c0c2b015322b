# make test-pytorch   trains random models in Ferry and in PyTorch, and compares their losses.
#
# SEEDS=N sets how many, and FIRST_SEED=N where they start. PYTHON=... is as in docs.mk.

SEEDS ?= 100
FIRST_SEED ?= 0

.PHONY: test-pytorch
test-pytorch: packages-mpi $(if $(PYTHON),,$(DOCS_TORCH)/complete)
	@$(MAKE) $(IN_PARALLEL) all
	@PYTHONPATH=python $(or $(PYTHON),$(DOCS_TORCH)/bin/python) -B tests/pytorch/compare.py \
		$(BUILD)/ferry $(FIRST_SEED) $(SEEDS)
