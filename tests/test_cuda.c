/* The cuda plugin against the mock of tests/gpu/mock_cuda.h, and against the real NVRTC where there
 * is one. None of this runs on a GPU: `make test-gpu` does. */
#include "devices/cuda/api.h"
#include "tests/gpu/mock_cuda.h"
#include "tests/support/gpu_jobs.h"
#include "tests/support/scratch.h"

#include <ferry/trace.h>

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define MOCKS BUILD_DIRECTORY "/mock-cuda/"

/* The plugin then finds these loaded, under the real libraries' names. */
static mock_cuda_state *load_driver(void) {
    void *driver = dlopen(MOCKS "driver.so", RTLD_NOW);
    ck_assert_msg(driver, "%s", dlerror());
    mock_cuda_state *mock = dlsym(driver, "mock_cuda");
    mock->folder = scratch_path(".");
    char *folder = realpath(mock->folder, NULL);
    setenv("XDG_CACHE_HOME", folder, 1);
    free(folder);
    return mock;
}

static mock_cuda_state *load_mocks(void) {
    mock_cuda_state *mock = load_driver();
    ck_assert(dlopen(MOCKS "nvrtc.so", RTLD_NOW) && dlopen(MOCKS "cublas.so", RTLD_NOW) &&
              dlopen(MOCKS "cudnn.so", RTLD_NOW));
    /* A coroutine's switch is slow, and small blocks need fewer. */
    mock->largest_block = 32;
    return mock;
}

static void assert_tidy(const mock_cuda_state *mock) {
    ck_assert_int_eq(mock->live, 0);
    ck_assert_int_eq(mock->pushed, 0);
}

START_TEST(kernels_match_the_references) {
    mock_cuda_state *mock = load_mocks();
    mock->processors = 132;
    gpu_rig rig;
    rig_open(&rig, "cuda", NULL);
    gpu_check_kernels(&rig);
    rig_close(&rig);
    ck_assert_int_eq(mock->products + mock->convolutions, 0);
    assert_tidy(mock);
}
END_TEST

/* The second time cuDNN is for another toolkit, so that convolutions go to cuBLAS. */
START_TEST(libraries_match_the_references) {
    mock_cuda_state *mock = load_mocks();
    mock->older_cudnn = _i;
    gpu_rig rig;
    rig_open(&rig, "cuda", "cuda.blas=always");
    gpu_add_op_cases(&rig, "matmul *");
    gpu_add_op_cases(&rig, "conv*");
    gpu_add_large_products(&rig);
    gpu_add_fused_groups(&rig);
    rig_run(&rig);
    rig_close(&rig);
    ck_assert_int_gt(mock->products, 0);
    ck_assert_int_eq(mock->convolutions > 0, !_i);
    ck_assert_uint_eq(mock->convolution_math, _i ? 0 : DNN_MATH_F32);
    assert_tidy(mock);
}
END_TEST

/* Each has more windows than so small a device gathers at once. */
START_TEST(a_large_convolution_goes_to_the_blas_in_pieces) {
    static const char *const rows[] = {
        "conv [3,4,13,15] [4,2,3,3] [4] : [1,1] [1,1] [1,1] [1,1] 2",
        "conv_input_grad [3,4,7,8] [4,2,3,3] : [2,2] [1,1] [1,1] [1,1] 2 [13,15]",
        "conv_weight_grad [3,4,13,15] [3,4,13,15] : [1,1] [1,1] [1,1] [1,1] 2 [3,3]"};
    mock_cuda_state *mock = load_mocks();
    mock->older_cudnn = 1;
    mock->memory = 4 << 20;
    gpu_rig rig;
    rig_open(&rig, "cuda", "cuda.blas=always");
    mock->memory = 1 << 30; /* for the BLAS's own workspaces */
    for (size_t at = 0; at < COUNT_OF(rows); at++) {
        ck_assert(rig_add_case(&rig, rows[at]));
    }
    rig_run(&rig);
    rig_close(&rig);
    ck_assert_int_eq(mock->products, 2 * COUNT_OF(rows));
    assert_tidy(mock);
}
END_TEST

/* The second time the GPU is too old for cuBLAS's bf16, and the third cuDNN is of no use. */
START_TEST(libraries_multiply_f16_and_bf16) {
    mock_cuda_state *mock = load_mocks();
    mock->architecture = _i == 1 ? 75 : 80;
    mock->older_cudnn = _i == 2;
    gpu_rig rig;
    rig_open(&rig, "cuda", "cuda.blas=always");
    gpu_add_narrow_cases(&rig, FERRY_F16);
    gpu_add_narrow_cases(&rig, FERRY_BF16);
    rig_run(&rig);
    rig_close(&rig);
    ck_assert_int_eq(mock->narrow_calls, _i == 1 ? 9 : 18);
    ck_assert_uint_eq(mock->convolution_math, _i == 2 ? 0 : DNN_MATH_TENSOR_CORES);
    assert_tidy(mock);
}
END_TEST

START_TEST(a_model_trains_in_f16_and_bf16) {
    mock_cuda_state *mock = load_mocks();
    gpu_check_mixed_precision(&divnet_model, "cuda", "cuda.blas=always",
                              _i ? FERRY_PRECISION_BF16 : FERRY_PRECISION_F16);
    ck_assert(mock->products > 0 && mock->narrow_calls == mock->products);
}
END_TEST

/* Weights in bf16 and in blocks, under each precision. */
START_TEST(adapters_train_on_stored_weights) {
    static const ferry_precision precisions[] = {FERRY_PRECISION_F32, FERRY_PRECISION_BF16,
                                                 FERRY_PRECISION_BF16, FERRY_PRECISION_F16};
    mock_cuda_state *mock = load_mocks();
    gpu_check_adapters("cuda", "cuda.blas=always", _i == 2, precisions[_i]);
    ck_assert_int_gt(mock->products, 0);
    ck_assert_int_eq(mock->narrow_calls, _i ? mock->products : 0);
    assert_tidy(mock);
}
END_TEST

START_TEST(late_updates_run_between_graphs) {
    mock_cuda_state *mock = load_mocks();
    gpu_check_overlapped_steps("cuda", "cuda.blas=always");
    ck_assert_int_lt(mock->submissions, mock->kernels + mock->products);
    assert_tidy(mock);
}
END_TEST

START_TEST(rewritten_graphs_give_the_cpus_results) {
    mock_cuda_state *mock = load_mocks();
    (_i ? gpu_check_saving_memory : gpu_check_decomposed_ops)("cuda", "cuda.blas=always");
    assert_tidy(mock);
}
END_TEST

/* Batch norm has more blocks than channels, and indices are sorted in a few passes. */
START_TEST(large_work_is_spread_over_the_device) {
    mock_cuda_state *mock = load_mocks();
    gpu_rig rig;
    rig_open(&rig, "cuda", NULL);
    ck_assert(rig_add_case(&rig, "batch_norm [8,2,4096] [2] [2] : 1e-5"));
    rig_run(&rig);
    ck_assert_uint_eq(mock->last_grid, 16);
    mock->kernels = 0;
    ck_assert(rig_add_case(&rig, "embedding_grad [16000,1] i64[16000](0,9000) : 9000"));
    rig_run(&rig);
    ck_assert_int_eq(mock->kernels, 4);
    rig_close(&rig);
}
END_TEST

START_TEST(nvrtc_compiles_every_kernel) {
    mock_cuda_state *mock = load_driver();
    gpu_rig rig;
    rig_open(&rig, "cuda", "cuda.blas=never");
    rig.compile_only = true;
    gpu_add_every_kernel(&rig);
    rig_run(&rig);
    rig_close(&rig);
    ck_assert_mem_eq(mock->image_start, "\177ELF", 4);
}
END_TEST

START_TEST(a_gpu_newer_than_nvrtc_gets_ptx) {
    mock_cuda_state *mock = load_driver();
    mock->architecture = 990;
    gpu_rig rig;
    rig_open(&rig, "cuda", NULL);
    rig.compile_only = true;
    gpu_add_op_cases(&rig, "sgd *");
    rig_run(&rig);
    rig_close(&rig);
    ck_assert_mem_eq(mock->image_start, "//", 2);
}
END_TEST

START_TEST(kernels_keep_to_the_limits) {
    mock_cuda_state *mock = load_mocks();
    mock->largest_block = 24;
    mock->largest_function = 9;
    mock->shared_memory = _i ? 32 : mock->shared_memory;
    gpu_rig rig;
    rig_open(&rig, "cuda", "cuda.blas=never");
    gpu_add_op_cases(&rig, "matmul [70*");
    gpu_add_op_cases(&rig, "softmax *");
    rig_run(&rig);
    rig_close(&rig);
    ck_assert_uint_eq(mock->last_block, _i ? 4 : 8);
    ck_assert_int_eq(mock->compilations, _i ? 1 : 2);
    assert_tidy(mock);
}
END_TEST

START_TEST(a_model_trains) {
    mock_cuda_state *mock = load_mocks();
    mock->math_mode = MATH_TF32;
    ck_assert_uint_eq(gpu_check_training(&divnet_model, "gpu", "cuda.blas=always", NULL), 0);
    ck_assert_uint_eq(mock->math_mode, MATH_DEFAULT);
    ck_assert_int_gt(mock->pinned_copies, 0);
    ck_assert_uint_eq(
        gpu_check_training(&divnet_model, "cuda", "cuda.blas=always cuda.tf32=1", NULL), 0);
    ck_assert_uint_eq(mock->math_mode, MATH_TF32);
    ck_assert_int_eq(mock->compilations, 1);
    ck_assert_uint_eq(gpu_check_training(&divnet_model, "cuda", "cuda.cache=0", NULL), 0);
    ck_assert_int_eq(mock->compilations, 2);
    ck_assert_uint_gt(gpu_check_training(&divnet_model, "cuda,cuda2", NULL, "cuda:matmul,momentum"),
                      0);
    assert_tidy(mock);
}
END_TEST

/* The figures of docs/gpu.md. */
static const struct {
    const builtin *model;
    int kernels, submissions;
} STEPS[] = {
    {&divnet_model, 14, 2}, {&mlp_model, 16, 5}, {&dscnn_model, 95, 4}, {&llama_model, 97, 4}};

START_TEST(a_step_is_a_few_graphs) {
    mock_cuda_state *mock = load_mocks();
    mock->processors = 132;
    mock->only_counts = true;
    const builtin *model = STEPS[_i].model;
    ferry_program *program = net_create(model, model->optimizer, NULL);
    ferry_executor *executor = compile_for(program, "cuda", NULL, NULL);
    (void)net_step(executor, 0);
    mock->kernels = mock->products = mock->submissions = mock->reordered = 0;
    (void)net_step(executor, 1);
    ck_assert_int_eq(mock->kernels + mock->products, STEPS[_i].kernels);
    ck_assert_int_eq(mock->submissions, STEPS[_i].submissions);
    ck_assert_int_gt(mock->reordered, 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    assert_tidy(mock);
}
END_TEST

static void count_span(void *context, const ferry_span *span) {
    uint64_t *last_end = context;
    ck_assert(!span->awaited && span->start <= span->end && span->end <= uv_hrtime());
    *last_end = span->end;
}

START_TEST(a_trace_is_timed_by_events) {
    mock_cuda_state *mock = load_mocks();
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor = compile_for(program, "cuda", NULL, NULL);
    ferry_tracer *tracer = NULL;
    uint64_t began = uv_hrtime(), last_end = 0;
    ASSERT_OK(ferry_trace_begin(executor, count_span, &last_end, &tracer, &error));
    (void)net_step(executor, 0);
    ASSERT_OK(ferry_trace_end(tracer, &error));
    ck_assert_uint_gt(last_end, began);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    assert_tidy(mock);
}
END_TEST

START_TEST(ranks_take_the_gpus_in_turn) {
    load_mocks()->device_count = 2;
    static const char *const cases[][3] = {{"0", NULL, "GPU 0"},
                                           {"1", NULL, "GPU 1"},
                                           {"2", NULL, "GPU 0"},
                                           {"1", "cuda.device=0", "GPU 0"}};
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        setenv("OMPI_COMM_WORLD_LOCAL_RANK", cases[at][0], 1);
        gpu_rig rig;
        rig_open(&rig, "cuda", cases[at][1]);
        ck_assert_ptr_nonnull(strstr(rig.device->info.description, cases[at][2]));
        rig_close(&rig);
    }
}
END_TEST

static ferry_value drawn(ferry_entry *entry, const char *name, ferry_shape shape) {
    return ferry_state(entry, name, FERRY_F32, shape, FERRY_UNIFORM(-1, 1));
}

/* Each complex product mixes two neighbours, which neither an epilogue nor a kernel that overwrites
 * its input has at hand. The updates drop their new velocities, which a group has no place for. */
START_TEST(groups_that_a_kernel_cannot_run_are_not_formed) {
    load_mocks();
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *step = ferry_entry_create(program, "step");
    ferry_shape shape = FERRY_SHAPE(9, 10), pairs = FERRY_SHAPE(9, 5, 2);
    ferry_value x = drawn(step, "x", shape), turns = ferry_view_as_complex(drawn(step, "t", pairs));
    const ferry_value sources[] = {ferry_matmul(x, drawn(step, "w", FERRY_SHAPE(10, 10))),
                                   ferry_softmax(x, 1)};
    for (size_t at = 0; at < COUNT_OF(sources); at++) {
        ferry_value h = ferry_view_as_complex(ferry_reshape(ferry_add(sources[at], x), pairs));
        ferry_value y = ferry_reshape(ferry_view_as_real(ferry_mul(h, turns)), shape);
        ferry_value p = drawn(step, at ? "p" : "q", shape), updated;
        const ferry_value inputs[] = {p, times(y, 3), x, ferry_scalar(x, 1)};
        ferry_apply(step, "momentum", inputs, COUNT_OF(inputs),
                    ATTRIBUTES(REAL(0.5), INTEGER(0), REAL(0)), 3, &updated, 1);
        ferry_assign(p, updated);
    }
    ferry_executor *on_cpu = compile_for(program, "cpu", NULL, NULL), *on_device = NULL;
    ASSERT_OK(compile_with(program, FERRY_OPTIONS(.devices = "cuda", .strict = true), NULL,
                           &on_device, &error));
    run_entry(on_cpu, "step", NULL);
    run_entry(on_device, "step", NULL);
    assert_state_within(on_device, on_cpu, 1e-5);
    ferry_executor_destroy(on_device);
    ferry_executor_destroy(on_cpu);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(work_moves_off_a_full_device) {
    mock_cuda_state *mock = load_mocks();
    ferry_program *program = net_create(&divnet_model, FERRY_MOMENTUM, NULL);
    ferry_executor *executor = compile_for(program, "cuda", NULL, NULL);
    ck_assert_str_eq(op_named(executor, "train", "momentum")->device, "cuda");
    /* It is within the total, so only the driver's refusal shows that it does not fit. */
    const ferry_memory_report *needed = ferry_executor_report(executor, "train")->memories[0];
    mock->memory = 2 * needed->state_size;
    ferry_executor_destroy(executor);
    executor = compile_for(program, "cuda", NULL, NULL);
    ck_assert_str_eq(op_named(executor, "train", "momentum")->device, "cpu");
    ck_assert_float_gt(net_step(executor, 0), 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    assert_tidy(mock);
}
END_TEST

/* A product, a fused group, a kernel that takes labels, and an update. */
static ferry_program *small_program(const ferry_hooks *hooks) {
    ferry_program *program = ferry_program_create(0, hooks);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_value x = ferry_input(train, "x", FERRY_F32, FERRY_SHAPE(2, 2));
    ferry_value w = ferry_parameter(train, "w", FERRY_F32, FERRY_SHAPE(2, 2), FERRY_FILLED(1));
    ferry_value loss = ferry_cross_entropy(ferry_relu(ferry_matmul(x, w)),
                                           ferry_input(train, "labels", FERRY_I64, FERRY_SHAPE(2)));
    ferry_output(loss, "loss");
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    ferry_minimize(loss, &optimizer);
    return program;
}

static ferry_status compile_and_step(ferry_program *program, ferry_error *error) {
    ferry_executor *executor = NULL;
    float loss = 0;
    TRY(compile_with(program, FERRY_OPTIONS(.devices = "cuda", .threads = 1), NULL, &executor,
                     error));
    ferry_status status = net_try_step(executor, 0, &loss, error);
    status = status == FERRY_OK ? ferry_wait(executor, error) : status;
    ferry_executor_destroy(executor);
    return status;
}

START_TEST(each_driver_call_may_fail) {
    mock_cuda_state *mock = load_mocks();
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = small_program(&hooks.hooks);
    ASSERT_OK(compile_and_step(program, &error));
    long failures = 0;
    for (mock->failing_call = 1; mock->calls >= mock->failing_call - 1; mock->failing_call++) {
        mock->calls = 0;
        ferry_error error = {FERRY_OK, ""};
        if (compile_and_step(program, &error) != FERRY_OK) {
            ck_assert_msg(strstr(error.message, "999"), "%s", error.message);
            failures++;
        }
        assert_tidy(mock);
    }
    /* A cached program that does not load is built again. Kernels that cannot be found fall back,
     * and launches that cannot be recorded go one by one, each with a warning. */
    ck_assert_int_eq(failures + hooks.warnings, mock->calls - 1);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(each_allocation_may_fail) {
    mock_cuda_state *mock = load_mocks();
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = small_program(&hooks.hooks);
    ASSERT_OK(compile_and_step(program, &error));
    long live = hooks.live, failures = 0;
    for (hooks.failing_allocation = 1; hooks.allocations >= hooks.failing_allocation - 1;
         hooks.failing_allocation++) {
        hooks.allocations = 0;
        ferry_error error = {FERRY_OK, ""};
        ferry_status status = compile_and_step(program, &error);
        ck_assert_msg(status == FERRY_OK || status == FERRY_ERROR_MEMORY, "%s", error.message);
        failures += status != FERRY_OK;
        ck_assert_int_eq(hooks.live, live);
        assert_tidy(mock);
    }
    ck_assert_int_gt(failures, 0);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(a_gpu_that_cannot_compile_falls_back) {
    load_mocks()->folder = scratch_path("absent");
    const char *const words = "error: the C++ compiler did not build it";
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = small_program(&hooks.hooks);
    ferry_executor *executor = compile_for(program, "gpu", NULL, NULL);
    ck_assert_int_eq(hooks.warnings, 1);
    ck_assert_str_eq(op_named(executor, "train", "matmul")->device, "cpu");
    ck_assert_ptr_nonnull(strstr(op_named(executor, "train", "matmul")->reason, words));
    ck_assert_float_gt(net_step(executor, 0), 0);
    ferry_executor_destroy(executor);
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = "gpu", .strict = true), NULL,
                              &executor, &error),
                 FERRY_ERROR_PLACEMENT, words);
    ferry_program_destroy(program);
}
END_TEST

static void assert_absent(const char *options, ferry_status status, const char *words) {
    gpu_rig rig;
    ASSERT_FAILS(rig_try_open(&rig, "cuda", options, &error), status, words);
    rig_close(&rig);
}

START_TEST(an_absent_device_says_why) {
    mock_cuda_state *mock = load_mocks();
    assert_absent("cuda.device=1", FERRY_ERROR_ARGUMENT, "there is no device 1: the last is 0");
    mock->architecture = 20;
    assert_absent(NULL, FERRY_ERROR_UNSUPPORTED, "found no NVRTC for sm_20");
    mock->architecture = 80;
    mock->driver_version = 10020;
    assert_absent(NULL, FERRY_ERROR_UNSUPPORTED, "a CUDA 10.2 driver");
    mock->device_count = 0;
    assert_absent(NULL, FERRY_ERROR_UNSUPPORTED, "finds no GPU");
    mock->failing_call = mock->calls + 1;
    assert_absent(NULL, FERRY_ERROR_UNSUPPORTED, "cuInit gave CUDA_ERROR_UNKNOWN");
    mock->failing_call = mock->calls + 1;
    gpu_rig rig;
    rig_open(&rig, NULL, NULL);
    ck_assert_str_ne(rig.device->driver->name, "cuda");
    rig_close(&rig);
}
END_TEST

static void link_into(const char *folder, const char *name, const char *mock) {
    char *target = realpath(mock, NULL), path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    ck_assert_int_eq(symlink(target, scratch_path(path)), 0);
    free(target);
}

/* As pip lays it out. The mock cuBLAS stands for the library that NVRTC opens by name. */
START_TEST(a_toolkit_in_an_environment_is_found) {
    if (dlopen("libnvrtc.so.11.2", RTLD_NOW)) {
        printf("Skipping the search for a toolkit: this machine has CUDA 11.\n");
        return;
    }
    load_driver()->driver_version = 11080;
    static const char *const folders[] = {"bin",
                                          "lib",
                                          "lib/python3.12",
                                          "lib/python3.12/site-packages",
                                          "lib/python3.12/site-packages/nvidia",
                                          "lib/python3.12/site-packages/nvidia/cuda_nvrtc",
                                          "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"};
    for (size_t at = 0; at < COUNT_OF(folders); at++) {
        ck_assert_int_eq(mkdir(scratch_path(folders[at]), 0700), 0);
    }
    link_into(folders[COUNT_OF(folders) - 1], "libnvrtc.so.11.2", MOCKS "nvrtc.so");
    link_into(folders[COUNT_OF(folders) - 1], "libnvrtc-builtins.so.11.8", MOCKS "cublas.so");
    assert_absent(NULL, FERRY_ERROR_UNSUPPORTED, "found no NVRTC");
    char *bin = realpath(scratch_path("bin"), NULL);
    setenv("PATH", bin, 1);
    free(bin);
    gpu_rig rig;
    rig_open(&rig, "cuda", NULL);
    rig_close(&rig);
    ck_assert(dlopen(MOCKS "cublas.so", RTLD_NOW | RTLD_NOLOAD));
}
END_TEST

/* A copy of a mock stands for the part that cuDNN opens by name. */
START_TEST(the_parts_of_cudnn_are_loaded_from_its_folder) {
    if (dlopen("libcudnn.so.9", RTLD_NOW)) {
        printf("Skipping the search for cuDNN: this machine has it.\n");
        return;
    }
    mock_cuda_state *mock = load_driver();
    ck_assert(dlopen(MOCKS "nvrtc.so", RTLD_NOW) && dlopen(MOCKS "cublas.so", RTLD_NOW));
    ck_assert_int_eq(mkdir(scratch_path("lib64"), 0700), 0);
    link_into("lib64", "libcudnn.so.9", MOCKS "cudnn.so");
    contents mocked = read_contents(MOCKS "cublas.so");
    const char *part =
        scratch_write("lib64/libcudnn_engines_precompiled.so.9", mocked.bytes, mocked.size);
    char *home = realpath(scratch_path("."), NULL);
    setenv("CUDA_HOME", home, 1);
    free(home);
    gpu_rig rig;
    rig_open(&rig, "cuda", "cuda.blas=always");
    ck_assert(!dlopen(part, RTLD_NOW | RTLD_NOLOAD));
    ck_assert(rig_add_case(&rig, "conv [1,9,2,2] [9,9,1,1] : [1,1] [0,0] [0,0] [1,1] 1"));
    rig_run(&rig);
    ck_assert(mock->convolutions == 1 && dlopen(part, RTLD_NOW | RTLD_NOLOAD));
    rig_close(&rig);
}
END_TEST

START_TEST(a_missing_driver_is_named) {
    if (!dlopen("libcuda.so.1", RTLD_NOW)) {
        assert_absent(NULL, FERRY_ERROR_UNSUPPORTED, "no NVIDIA driver: libcuda.so.1");
    }
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_test(tests, kernels_match_the_references);
    tcase_add_loop_test(tests, kernels_keep_to_the_limits, 0, 2);
    tcase_add_loop_test(tests, libraries_match_the_references, 0, 2);
    tcase_add_test(tests, a_large_convolution_goes_to_the_blas_in_pieces);
    tcase_add_loop_test(tests, libraries_multiply_f16_and_bf16, 0, 3);
    tcase_add_loop_test(tests, a_model_trains_in_f16_and_bf16, 0, 2);
    tcase_add_loop_test(tests, adapters_train_on_stored_weights, 0, 4);
    tcase_add_test(tests, late_updates_run_between_graphs);
    tcase_add_loop_test(tests, rewritten_graphs_give_the_cpus_results, 0, 2);
    tcase_add_test(tests, large_work_is_spread_over_the_device);
    tcase_add_test(tests, a_model_trains);
    tcase_add_loop_test(tests, a_step_is_a_few_graphs, 0, COUNT_OF(STEPS));
    tcase_add_test(tests, a_trace_is_timed_by_events);
    tcase_add_test(tests, ranks_take_the_gpus_in_turn);
    tcase_add_test(tests, groups_that_a_kernel_cannot_run_are_not_formed);
    tcase_add_test(tests, work_moves_off_a_full_device);
    tcase_add_test(tests, each_driver_call_may_fail);
    tcase_add_test(tests, each_allocation_may_fail);
    tcase_add_test(tests, a_gpu_that_cannot_compile_falls_back);
    tcase_add_test(tests, an_absent_device_says_why);
    tcase_add_test(tests, a_toolkit_in_an_environment_is_found);
    tcase_add_test(tests, the_parts_of_cudnn_are_loaded_from_its_folder);
    tcase_add_test(tests, a_missing_driver_is_named);
    if (HAS_CUDA_TOOLKIT) {
        tcase_add_test(tests, nvrtc_compiles_every_kernel);
        tcase_add_test(tests, a_gpu_newer_than_nvrtc_gets_ptx);
    } else {
        printf("Skipping the tests that need NVRTC: there is no CUDA toolkit in CUDA_HOME.\n");
    }
}
