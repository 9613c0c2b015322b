# What each goal needs from the system, as Debian packages. tools/packages installs or names them.

BUILD_PACKAGES := gcc libc6-dev pkg-config libuv1-dev libhwloc-dev zlib1g-dev libjansson-dev \
	libprotobuf-c-dev protobuf-c-compiler libutf8proc-dev libzip-dev \
	$(if $(filter none,$(WANTED_BLAS)),,libopenblas-dev) \
	$(if $(filter none,$(WANTED_TOKENIZERS)),,libpcre2-dev) \
	$(if $(filter none,$(WANTED_IMAGES)),,libjpeg-dev libpng-dev)
TEST_PACKAGES := jq check g++ locales opencl-c-headers libclblast-dev pocl-opencl-icd
DEMO_PACKAGES := dataset-fashion-mnist
CI_PACKAGES := libopenmpi-dev clang clang-format clang-tidy libclang-rt-dev shellcheck python3-venv

.PHONY: packages-build packages-test packages-demo packages-ci
packages-build:
	@tools/packages $(BUILD_PACKAGES)
packages-test:
	@tools/packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
packages-demo:
	@tools/packages $(BUILD_PACKAGES) $(DEMO_PACKAGES)
packages-ci:
	@tools/packages $(BUILD_PACKAGES) $(TEST_PACKAGES) $(DEMO_PACKAGES) $(CI_PACKAGES)
