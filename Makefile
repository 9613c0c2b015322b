# make          the library, the command, the plugins and the examples, in build/
# make demo     train on Fashion-MNIST with the optimizer fallen back to the CPU
# make test     the tests
# make bench    time Ferry beside PyTorch, JAX and ggml
# make lint     formatting and static analysis
# make install  under PREFIX; docs/install.md also has uninstall, dist and deb
#
# BUILD=DIR builds elsewhere, SANITIZE=address,undefined or SANITIZE=thread adds sanitizers,
# BLAS=none leaves OpenBLAS out, IMAGES=none JPEG and PNG, and TOKENIZERS=none PCRE2.
# WERROR=1 makes warnings errors.

BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)

# Unless it is asked for, OpenBLAS is used where it is found.
WANTED_BLAS := $(BLAS)
BLAS := $(or $(BLAS),$(shell $(PKG_CONFIG) --exists openblas 2>/dev/null && echo openblas),none)

# The same goes for libjpeg and libpng.
WANTED_IMAGES := $(IMAGES)
IMAGES := $(or $(IMAGES),$(shell $(PKG_CONFIG) --exists libjpeg libpng 2>/dev/null && echo all),none)

# And for PCRE2, which tokenizers need.
WANTED_TOKENIZERS := $(TOKENIZERS)
TOKENIZERS := $(or $(TOKENIZERS),$(shell $(PKG_CONFIG) --exists libpcre2-8 2>/dev/null && echo all),none)

# For a goal that runs make again once its packages are installed.
IN_PARALLEL = --no-print-directory --output-sync=target \
	$(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell getconf _NPROCESSORS_ONLN))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean

include mk/flags.mk
include mk/library.mk
include $(filter-out mk/flags.mk mk/library.mk,$(wildcard mk/*.mk))

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
