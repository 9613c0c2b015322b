# make test-address   the tests under AddressSanitizer and UBSan, but for the slowest
# make test-thread    the tests of threads and queues under ThreadSanitizer
#
# `make test BUILD=DIR SANITIZE=...` runs every test under a sanitizer, in a quarter of an hour or more.

# These would double the time, and mostly repeat code that the others reach.
SLOW_TESTS := budget check conform cost cuda scenarios bench diagnostics_command help kit_commands \
	plugin_template
THREAD_TESTS := guest checkpoints saving scenarios random_programs pictures soak runs pool cpu_region

SANITIZED_MAKE = RANDOM_PROGRAMS=8 $(MAKE) $(IN_PARALLEL) test CFLAGS=-O1

.PHONY: test-address test-thread
test-address:
	+@$(SANITIZED_MAKE) BUILD=$(BUILD)/address SANITIZE=address,undefined \
		TESTS='$(filter-out $(SLOW_TESTS),$(TESTS))'

test-thread:
	+@$(SANITIZED_MAKE) BUILD=$(BUILD)/thread SANITIZE=thread TESTS='$(THREAD_TESTS)'
