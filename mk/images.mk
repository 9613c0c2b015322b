# The decoders of images. mk/flags.mk decides IMAGES, since the list of libraries depends on it.

# So that the loops over a row's pixels become vector loops. It changes no result.
$(call objects_of,formats/images/resample.c): FERRY_CFLAGS += -ftree-vectorize

# So that a change of IMAGES links everything again.
IMAGES_STAMP := $(BUILD)/objects/images-$(IMAGES).stamp
$(call objects_of,formats/images/image.c tests/test_images.c) $(BUILD)/packaging/ferry.pc \
	$(BUILD)/packaging/ferry-config.cmake: $(IMAGES_STAMP)
$(IMAGES_STAMP): $(if $(wildcard $(IMAGES_STAMP)),,images-changed)
	@mkdir -p $(@D) && rm -f $(@D)/images-*.stamp && touch $@
.PHONY: images-changed

$(call objects_of,tests/test_images.c): FERRY_CPPFLAGS += -DHAS_DECODERS=$(if $(IMAGE_LIBRARIES),1,0)
tidy/tests/test_images.c: TIDY_FLAGS += -DHAS_DECODERS=1

FUZZ_SEEDS_image := tests/data/images
