# make test-arm      both of the next two
# make test-arm64    the library for aarch64, and its kernel and sync tests under qemu, with NEON
# make test-armhf    the same for 32-bit Arm, with the portable kernels
# make small-arm64   `make small` for aarch64, and small-armhf likewise
#
# EMULATED_TESTS="NAME ..." chooses other tests. Each builds in $(BUILD)/arm64 or $(BUILD)/armhf.

ARCHITECTURES := arm64 armhf
TRIPLET_arm64 := aarch64-linux-gnu
TRIPLET_armhf := arm-linux-gnueabihf
EMULATOR_arm64 := qemu-aarch64
EMULATOR_armhf := qemu-arm

CROSS_PACKAGES := qemu-user $(foreach name,$(ARCHITECTURES),gcc-$(TRIPLET_$(name)) \
	libc6-dev-$(name)-cross)
SYSROOT_PACKAGES := libuv1-dev libhwloc-dev zlib1g-dev libjansson-dev libprotobuf-c-dev check \
	libsubunit-dev libutf8proc-dev
# A process for each case would have qemu translate the same code each time, so only the tests that
# change their process have one.
UNFORKED_TESTS := cpu_kernels chains integer_kernels stored_weights scenarios residency verifier \
	op_kernels arena
EMULATED_TESTS ?= $(UNFORKED_TESTS) cpu_region pool linked_plugins

.PHONY: packages-cross test-arm $(ARCHITECTURES:%=test-%) $(ARCHITECTURES:%=small-%) emulated-tests
packages-cross:
	@tools/packages $(BUILD_PACKAGES) $(CROSS_PACKAGES)

$(BUILD)/%/sysroot/complete: tools/sysroot mk/cross.mk | packages-cross
	@echo "  ROOT $(@D)"
	@rm -rf $(@D) && tools/sysroot $* $(@D) $(SYSROOT_PACKAGES) && touch $@

# These are expanded in a recipe whose stem is the architecture.
SYSROOT = $(abspath $(BUILD))/$*/sysroot
SYSROOT_LIBRARIES = $(SYSROOT)/usr/lib/$(TRIPLET_$*)
CROSS_MAKE = PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) PKG_CONFIG_LIBDIR=$(SYSROOT_LIBRARIES)/pkgconfig \
	$(MAKE) $(IN_PARALLEL) BUILD=$(BUILD)/$* BLAS=none SANITIZE= CFLAGS=-O2 \
	CC=$(TRIPLET_$*)-gcc AR=$(TRIPLET_$*)-ar OBJCOPY=$(TRIPLET_$*)-objcopy \
	CPPFLAGS='-isystem $(SYSROOT)/usr/include -isystem $(SYSROOT)/usr/include/$(TRIPLET_$*)' \
	LDFLAGS='-L$(SYSROOT_LIBRARIES) -Wl,-rpath-link,$(SYSROOT_LIBRARIES)' \
	EMULATOR='$(EMULATOR_$*) -L $(SYSROOT)'

$(ARCHITECTURES:%=small-%): small-%: $(BUILD)/%/sysroot/complete
	+@$(CROSS_MAKE) small

test-arm: $(ARCHITECTURES:%=test-%)
$(ARCHITECTURES:%=test-%): test-%: $(BUILD)/%/sysroot/complete
	+@$(CROSS_MAKE) emulated-tests

# The rest runs in the other architecture's build.
emulated-tests: $(BUILD)/libferry.so $(EMULATED_TESTS:%=emulated/%) test-small

emulated/%: $(BUILD)/test_% $(BUILD)/ferry-plugins/simnpu.so
	@$(if $(filter $*,$(UNFORKED_TESTS)),CK_FORK=no timeout 1800) $(EMULATOR) $<
