# The library, the command, the plugins and the examples.

HEADERS := $(wildcard include/ferry/*.h)
VERSION_HEADER := include/ferry/program.h
VERSION := $(shell sed -n 's/^.define FERRY_VERSION_[A-Z]* //p' $(VERSION_HEADER) | paste -sd .)
SONAME := libferry.so.$(firstword $(subst ., ,$(VERSION)))
SHARED_LIBRARY := $(BUILD)/libferry.so.$(VERSION)

# A source in a folder `bare` stands in, in the small build, for the one of its name above it.
BARE_SOURCES := $(wildcard */bare/*.c */cpu/bare/*.c */cpu/*/bare/*.c)
LEFT_OUT := $(BARE_SOURCES) \
	$(patsubst %,formats/images/%.c,$(if $(IMAGE_LIBRARIES),no_decoders,jpeg png))
LEFT_OUT += $(patsubst %,formats/%/$(if $(TEXT_LIBRARIES),no_pattern,pattern).c,text lora)
LIBRARY_SOURCES := $(filter-out $(LEFT_OUT),$(call sources_in,base kernels graph devices/cpu \
	scheduler memcpy executor formats train diagnostics models/language)) $(wildcard devices/*.c)
LIBRARY_OBJECTS = $(call objects_of,$(LIBRARY_SOURCES)) $(GENERATED_OBJECTS)
MODEL_OBJECTS := $(call objects_of,$(wildcard models/*.c))
EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))
PLUGINS := $(BUILD)/ferry-plugins/simnpu.so

all: check-libraries $(BUILD)/ferry $(BUILD)/libferry.so $(BUILD)/libferry.a $(PLUGINS) $(EXAMPLES)

.PHONY: check-libraries
check-libraries:
	@$(PKG_CONFIG) --exists $(LIBRARIES) && command -v protoc-c >/dev/null || { \
		echo "Ferry needs pkg-config, protoc-c and these libraries: $(LIBRARIES)." >&2; \
		echo "'make packages-build' installs or names what is missing." >&2; exit 1; }
	@$(if $(WANTED_BLAS)$(filter openblas,$(BLAS)),, \
		echo "OpenBLAS is left out: it needs its headers (on Debian, libopenblas-dev).")
	@$(PKG_CONFIG) --exists libzip || \
		echo "The reader of .npz files is left out: it needs libzip (on Debian, libzip-dev)."
	@$(if $(WANTED_IMAGES)$(IMAGE_LIBRARIES),, \
		echo "Images are left out: they need libjpeg and libpng (libjpeg-dev and libpng-dev).")
	@$(if $(WANTED_TOKENIZERS)$(TEXT_LIBRARIES),, \
		echo "Tokenizers are left out: they need PCRE2 (libpcre2-dev).")

# Other fragments add to GENERATED_OBJECTS after this one is read.
.SECONDEXPANSION:

$(SHARED_LIBRARY): $$(LIBRARY_OBJECTS) packaging/libferry.map
	@echo "  LINK $@"
	@$(LINK) -shared -Wl,-soname,$(SONAME),--version-script=packaging/libferry.map \
		$(filter %.o,$^) $(LIBFERRY_LIBS) -o $@

$(BUILD)/libferry.so: $(SHARED_LIBRARY)
	@ln -sf $(<F) $(BUILD)/$(SONAME) && ln -sf $(SONAME) $@

# With link-time optimisation, GCC must be told to finish the code in a partial link.
PARTIAL_LINK_FLAGS = $(filter -m% -O% -flto%,$(CFLAGS)) $(if $(filter -flto%,$(CFLAGS)), \
	$(if $(findstring clang,$(shell $(CC) --version)),,-flinker-output=nolto-rel))

# One object in which only the public symbols are global, so that no inner name can clash with a
# user's.
$(BUILD)/libferry.a: $$(LIBRARY_OBJECTS)
	@echo "  AR   $@"
	@$(CC) $(PARTIAL_LINK_FLAGS) -r -nostdlib $^ -o $(BUILD)/objects/ferry.o
	@$(OBJCOPY) --localize-hidden $(BUILD)/objects/ferry.o
	@rm -f $@ && $(AR) rcs $@ $(BUILD)/objects/ferry.o

# The same code with its inner symbols, for the tests.
$(BUILD)/objects/internal.a: $$(LIBRARY_OBJECTS) $(MODEL_OBJECTS)
	@rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/ferry: $(call objects_of,$(call sources_in,cli) base/suggestion.c) $(MODEL_OBJECTS) \
		$(BUILD)/libferry.a
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) -o $@

$(BUILD)/examples/%: $(BUILD)/objects/examples/%.o $(MODEL_OBJECTS) $(BUILD)/libferry.so
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) $(filter %.o,$^) -L$(BUILD) -lferry -Wl,-rpath,'$$ORIGIN/..' -lm -o $@

# A plugin carries its own copy of the helpers that it shares with the library.
SIMNPU_SOURCES := $(call sources_in,devices/simnpu)
$(BUILD)/ferry-plugins/simnpu.so: $(call objects_of,$(SIMNPU_SOURCES) base/error.c base/thread.c \
		base/element.c base/layout.c base/suggestion.c base/text.c base/zone.c base/hooks.c)
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $^ $(shell $(PKG_CONFIG) --libs libuv) -lm -o $@
