# How every C file is compiled.

# pkg-config names. They are looked up when a recipe runs, after missing ones have been installed.
IMAGE_LIBRARIES := $(if $(filter none,$(IMAGES)),,libjpeg libpng)
TEXT_LIBRARIES := $(if $(filter none,$(TOKENIZERS)),,libpcre2-8)
LIBRARIES := libuv hwloc zlib jansson libprotobuf-c libutf8proc $(IMAGE_LIBRARIES) $(TEXT_LIBRARIES)

WARNINGS := -Wall -Wextra -Wpedantic -Wconversion -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wno-overlength-strings $(if $(WERROR),-Werror)
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)

FERRY_CPPFLAGS = -I. -Iinclude -I$(BUILD)/generated -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 \
	$(shell $(PKG_CONFIG) --cflags $(LIBRARIES))
# Without contraction, a result does not depend on which products the compiler chose to fuse.
FERRY_CFLAGS = -std=c11 -fPIC -fvisibility=hidden -ffp-contract=off -pthread $(WARNINGS) \
	$(SANITIZER_FLAGS)
FERRY_LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -ldl -lm
# Only the command and the tests use Jansson.
LIBFERRY_LIBS = $(filter-out -ljansson,$(FERRY_LIBS))
LINK = $(CC) $(CFLAGS) $(SANITIZER_FLAGS) -pthread $(LDFLAGS)

objects_of = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))
sources_in = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))

$(BUILD)/objects/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(FERRY_CPPFLAGS) $(CPPFLAGS) $(FERRY_CFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@
