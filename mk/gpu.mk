# The opencl and cuda plugins. Each loads its vendor's libraries when it runs, so cuda needs nothing
# to build, and opencl only headers.

GPU_OBJECTS := $(call objects_of,$(call sources_in,devices/gpu devices/shared) base/error.c \
	base/hooks.c base/layout.c base/map.c base/suggestion.c base/text.c base/zone.c)
$(BUILD)/objects/devices/gpu/source.o: $(wildcard kernels/gpu/*)

HAS_OPENCL_HEADERS := $(shell $(CC) $(CPPFLAGS) -DCL_TARGET_OPENCL_VERSION=120 -E -include CL/cl.h \
	-include clblast_c.h -x c /dev/null >/dev/null 2>&1 && echo yes)
GPU_PLUGINS := $(patsubst %,$(BUILD)/ferry-plugins/%.so,cuda $(if $(HAS_OPENCL_HEADERS),opencl))
PLUGINS += $(GPU_PLUGINS)

.PHONY: no-opencl
all: $(GPU_PLUGINS) $(if $(HAS_OPENCL_HEADERS),,no-opencl)
no-opencl:
	@echo "The opencl plugin is left out: it needs the headers of OpenCL and CLBlast" \
		"(on Debian, opencl-c-headers and libclblast-dev)."

$(GPU_PLUGINS): $(BUILD)/ferry-plugins/%.so: $$(call objects_of,$$(call sources_in,devices/$$*)) \
		$(GPU_OBJECTS) devices/shared/exports.map
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared $(filter %.o,$^) -Wl,--version-script=devices/shared/exports.map -ldl -lm -o $@

# ---- Tests ----

# Built programs, Ferry's and PoCL's, stay in the build's folder.
test-%: export XDG_CACHE_HOME := $(abspath $(BUILD))/cache
test-%: export LSAN_OPTIONS := suppressions=$(abspath tests/gpu/leaks.txt):print_suppressions=0
# The sanitizer guesses the bounds of a loaded library's thread-local storage. For some addresses it
# guesses wrong, and the leak check then crashes at exit. Leaks are still checked without the guess.
test-%: export ASAN_OPTIONS := intercept_tls_get_addr=0

# TEST_LDFLAGS comes before the library's archive, which this object needs.
$(BUILD)/test_disk_cache: TEST_LDFLAGS += $(call objects_of,devices/shared/cache.c)
$(BUILD)/objects/tests/test_disk_cache.o: $(call objects_of,devices/shared/cache.c)

CUDA_HOME ?= /usr/local/cuda
CUDA_TEST_FLAGS = -isystem $(CUDA_HOME)/include \
	-DHAS_CUDA_TOOLKIT=$(if $(wildcard $(CUDA_HOME)/include/nvrtc.h),1,0)
CUDA_TEST_SOURCES := tests/test_cuda.c tests/gpu/cuda_api.c
$(call objects_of,$(CUDA_TEST_SOURCES)): FERRY_CPPFLAGS += $(CUDA_TEST_FLAGS)
$(CUDA_TEST_SOURCES:%=tidy/%): TIDY_FLAGS += $(CUDA_TEST_FLAGS)

# The mocks take the real libraries' names. cuBLAS's and cuDNN's functions are in the driver's file.
MOCK_CUDA := $(BUILD)/mock-cuda
MOCK_NAME_driver := libcuda.so.1
MOCK_NAME_nvrtc := libnvrtc.so.13
MOCK_NAME_cublas := libcublas.so.13
MOCK_NAME_cudnn := libcudnn.so.9
MOCK_LIBRARIES := $(patsubst %,$(MOCK_CUDA)/%.so,driver nvrtc cublas cudnn)
$(MOCK_CUDA)/driver.so: $(call objects_of,$(patsubst %,tests/gpu/mock_%.c,driver streams cublas cudnn) \
		base/element.c)
$(MOCK_CUDA)/nvrtc.so: $(call objects_of,tests/gpu/mock_nvrtc.c) $(MOCK_CUDA)/driver.so
$(MOCK_CUDA)/cublas.so $(MOCK_CUDA)/cudnn.so: $(MOCK_CUDA)/driver.so
$(MOCK_LIBRARIES): $(MOCK_CUDA)/%.so:
	@mkdir -p $(@D)
	@echo "  LINK $@"
	@$(LINK) -shared -Wl,-soname,$(MOCK_NAME_$*),--no-as-needed $^ -ldl -o $@
	@ln -sf $(@F) $(@D)/$(MOCK_NAME_$*)

.PHONY: mock-cuda
mock-cuda: $(MOCK_LIBRARIES)
test-cuda: mock-cuda $(call objects_of,tests/gpu/cuda_api.c)

# make test-oclgrind   every kernel on a simulator that finds races and accesses out of bounds
# make test-rusticl    memory, queues and training on Mesa's OpenCL runtime for the CPU
# make test-gpu        tests and times each real GPU, and writes a report
# make gpu-kit         an archive in which test-gpu needs no network and no other package
# make mock-cuda       the mock, which any program takes with LD_LIBRARY_PATH=build/mock-cuda
# make bench-gpu       the models on CUDA beside PyTorch; PYTHON=... must have a CUDA build of it

OCLGRIND ?= /usr/lib/oclgrind/liboclgrind-rt-icd.so
OCLGRIND_LOG := $(BUILD)/oclgrind.log

$(BUILD)/gpu_%: $(BUILD)/objects/tests/gpu/%.o $(BUILD)/objects/support.a $(BUILD)/objects/internal.a
	@echo "  LINK $@"
	@$(LINK) $^ $(FERRY_LIBS) $(shell $(PKG_CONFIG) --libs check) -o $@

.PHONY: test-oclgrind test-rusticl gpu-programs test-gpu gpu-kit bench-gpu
test-oclgrind: packages-test
	@tools/packages oclgrind
	@$(MAKE) $(IN_PARALLEL) $(BUILD)/gpu_oclgrind $(BUILD)/ferry-plugins/opencl.so
	@rm -f $(OCLGRIND_LOG)
	@OCL_ICD_VENDORS=$(OCLGRIND) OCLGRIND_DATA_RACES=1 OCLGRIND_UNIFORM_WRITES=1 OCLGRIND_CHECK_API=1 \
		OCLGRIND_LOG=$(OCLGRIND_LOG) $(BUILD)/gpu_oclgrind
	@head -n 60 $(OCLGRIND_LOG) && test ! -s $(OCLGRIND_LOG)

# Mesa 22 offers the CPU for the first variable, and later releases for the second.
RUSTICL := LP_CL=1 RUSTICL_ENABLE=llvmpipe OCL_ICD_VENDORS=libRusticlOpenCL.so.1
test-rusticl: packages-test
	@tools/packages mesa-opencl-icd
	@$(MAKE) $(IN_PARALLEL) $(BUILD)/gpu_rusticl $(BUILD)/ferry $(BUILD)/ferry-plugins/opencl.so
	@$(RUSTICL) $(BUILD)/gpu_rusticl
	@$(RUSTICL) $(BUILD)/ferry conform opencl --timeout 300 \
		$(addprefix --case ,memory copies sharing events threads)

gpu-programs: $(BUILD)/gpu_hardware $(BUILD)/ferry $(GPU_PLUGINS)

test-gpu:
	@BUILD=$(BUILD) tools/gpu-report.sh $(BUILD)/gpu-report.md

GPU_KIT := $(BUILD)/ferry-gpu-kit
gpu-kit: packages-test
	@$(MAKE) --no-print-directory dist $(ONNX_SCHEMA).c
	@rm -rf $(GPU_KIT) && mkdir $(GPU_KIT) && tar -xf $(ARCHIVE) --strip-components=1 -C $(GPU_KIT)
	@tools/gpu-kit.sh $(BUILD)/generated $(GPU_KIT)/build/gpu-kit
	@tar -czf $(GPU_KIT).tar.gz -C $(BUILD) $(notdir $(GPU_KIT)) && rm -rf $(GPU_KIT)
	@echo "Made $(GPU_KIT).tar.gz. Unpack it on the GPU's machine, and run make test-gpu there."

bench-gpu: $(BUILD)/ferry $(GPU_PLUGINS)
	@$(or $(PYTHON),python3) bench/compare_gpu.py --ferry $(BUILD)/ferry $(BENCH_FLAGS)
