# Formatting and static analysis. `make tidy/FILE` checks one C file.

source_files = $(sort $(shell find . \( -path ./.git -o -path ./build -o -path ./$(BUILD) \) -prune \
	-o -name '$(1)' -printf '%P\n'))
# The steps that the analyser takes in one function. Its own default, 225000, is four times as slow.
ANALYSER_STEPS ?= 40000
C_FILES = $(call source_files,*.c)

.PHONY: format lint lint-format lint-includes lint-tidy lint-shell lint-python
format:
	@clang-format -i $(call source_files,*.[ch])

lint: lint-format lint-includes lint-tidy lint-shell lint-python

lint-format:
	clang-format --dry-run --Werror $(call source_files,*.[ch])

lint-includes:
	tools/includes.sh

lint-tidy: $$(addprefix tidy/,$$(C_FILES))

tidy/%: % $$(GENERATED_OBJECTS)
	@echo "  TIDY $<"
	@clang-tidy --quiet $< -- $(FERRY_CPPFLAGS) $(TEST_CPPFLAGS) -std=c11 $(TIDY_FLAGS) \
		-fno-caret-diagnostics -Xclang -analyzer-config -Xclang max-nodes=$(ANALYSER_STEPS)

lint-shell:
	shellcheck --external-sources .ci/run tools/packages tools/sysroot $(call source_files,*.sh)

LINTERS := $(BUILD)/linters

$(LINTERS)/installed:
	python3 -m venv $(LINTERS)
	$(LINTERS)/bin/pip install --quiet 'ruff==0.16.*' 'mypy==1.20.*'
	@touch $@

lint-python: $(LINTERS)/installed
	$(LINTERS)/bin/ruff check --no-cache $(call source_files,*.py)
	$(LINTERS)/bin/ruff format --no-cache --check $(call source_files,*.py)
	$(LINTERS)/bin/mypy --cache-dir $(LINTERS)/cache $(filter-out tests/%,$(call source_files,*.py))
