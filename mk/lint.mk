# Formatting and static analysis. `make tidy/FILE` checks one C file.

source_files = $(sort $(shell find . \( -path ./.git -o -path ./build -o -path ./$(BUILD) \) -prune \
	-o -name '$(1)' -printf '%P\n'))
C_FILES = $(call source_files,*.c)

.PHONY: format lint lint-format lint-tidy
format:
	@clang-format -i $(call source_files,*.[ch])

lint: lint-format lint-tidy

lint-format:
	clang-format --dry-run --Werror $(call source_files,*.[ch])

lint-tidy: $$(addprefix tidy/,$$(C_FILES))

tidy/%: % $$(GENERATED_OBJECTS)
	@echo "  TIDY $<"
	@clang-tidy --quiet $< -- $(FERRY_CPPFLAGS) $(TEST_CPPFLAGS) -std=c11 $(TIDY_FLAGS) \
		-fno-caret-diagnostics
