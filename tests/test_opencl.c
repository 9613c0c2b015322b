/* The opencl plugin, on whichever device it chooses: PoCL, where there is no GPU. */
#include "tests/support/gpu_jobs.h"
#include "tests/support/scratch.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

START_TEST(kernels_match_the_references) {
    gpu_rig rig;
    rig_open(&rig, "opencl", NULL);
    gpu_check_kernels(&rig);
    rig_close(&rig);
}
END_TEST

/* For the tests that are not about the code that Ferry's kernels become. */
static void compile_quickly(void) {
    setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable", 1);
}

START_TEST(clblast_multiplies) {
    compile_quickly();
    gpu_rig rig;
    rig_open(&rig, "opencl", "opencl.blas=always");
    gpu_add_op_cases(&rig, "matmul *");
    gpu_add_op_cases(&rig, "leading_matmul *");
    gpu_add_large_products(&rig);
    rig_run(&rig);
    ck_assert(dlopen("libclblast.so.1", RTLD_NOW | RTLD_NOLOAD));
    rig_close(&rig);
}
END_TEST

START_TEST(models_need_no_fallback) {
    compile_quickly();
    for (const builtin *const *model = builtin_models; *model; model++) {
        ferry_program *program = net_create(*model, (*model)->optimizer, NULL);
        ferry_executor *executor = NULL;
        ASSERT_OK(compile_with(program, FERRY_OPTIONS(.devices = "discrete", .strict = true), NULL,
                               &executor, &error));
        ck_assert_uint_eq(ferry_executor_report(executor, "train")->traffic.internal, 0);
        ferry_executor_destroy(executor);
        ferry_program_destroy(program);
    }
}
END_TEST

START_TEST(llama_trains) {
    ck_assert_uint_eq(gpu_check_training(&llama_model, "opencl", NULL, NULL), 0);
}
END_TEST

START_TEST(a_model_trains_in_bf16) {
    compile_quickly();
    gpu_check_mixed_precision(&divnet_model, "discrete", NULL, FERRY_PRECISION_BF16);
}
END_TEST

START_TEST(a_barred_optimizer_trains) {
    const builtin *model = &divnet_model;
    uint64_t copied = gpu_check_training(model, "discrete", NULL, "momentum");
    ck_assert_uint_gt(copied, 0);
    gpu_rig rig;
    rig_open(&rig, "opencl", NULL);
    bool shared = rig.device->info.flags & FERRY_DEVICE_SHARED;
    rig_close(&rig);
    ck_assert_uint_eq(gpu_check_training(model, "opencl", NULL, "momentum"), shared ? 0 : copied);
}
END_TEST

START_TEST(late_updates_give_the_cpus_results) {
    compile_quickly();
    gpu_check_overlapped_steps("discrete", NULL);
}
END_TEST

START_TEST(three_devices_train) {
    const char *const lists[] = {"simnpu,opencl", "simnpu,discrete"};
    for (size_t at = 0; at < COUNT_OF(lists); at++) {
        ck_assert_uint_gt(
            gpu_check_training(&divnet_model, lists[at], "simnpu.ops=matmul", "momentum"), 0);
    }
}
END_TEST

static void add_one_case(const char *options) {
    gpu_rig rig;
    rig_open(&rig, "opencl", options);
    ck_assert(rig_add_case(&rig, "add [5] [5]"));
    rig_run(&rig);
    rig_close(&rig);
}

/* A rebuilt entry would be a new file. */
static ino_t only_entry(void) {
    glob_t found;
    struct stat about;
    if (glob(scratch_path("ferry/kernels/*"), 0, NULL, &found) != 0) {
        return 0;
    }
    ck_assert(found.gl_pathc == 1 && stat(found.gl_pathv[0], &about) == 0);
    globfree(&found);
    return about.st_ino;
}

START_TEST(programs_come_from_the_cache) {
    /* PoCL reads the variable once, so its own cache stays where it was. */
    add_one_case("opencl.cache=0");
    char *folder = realpath(scratch_path("."), NULL);
    setenv("XDG_CACHE_HOME", folder, 1);
    add_one_case("opencl.cache=0");
    ck_assert(!only_entry());
    add_one_case("opencl.cache=1");
    ino_t entry = only_entry();
    ck_assert(entry);
    add_one_case("opencl.cache=1");
    ck_assert(only_entry() == entry);
    free(folder);
}
END_TEST

START_TEST(a_block_that_is_too_large_is_a_lack_of_memory) {
    gpu_rig rig;
    rig_open(&rig, "opencl", NULL);
    ferry_memory *memory = NULL;
    ASSERT_FAILS(rig.device->driver->allocate(rig.device->handle, SIZE_MAX / 4, &memory, &error),
                 FERRY_ERROR_MEMORY, "more than the device has");
    rig_close(&rig);
}
END_TEST

/* PoCL's largest buffer is then 256 MiB, which holds two of these variables. */
START_TEST(a_block_may_be_several_buffers) {
    setenv("POCL_MEMORY_LIMIT", "1", 1);
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *step = ferry_entry_create(program, "step");
    ferry_value total = FERRY_NONE;
    for (int at = 1; at <= 3; at++) {
        const char name[] = {(char)('a' + at), '\0'};
        ferry_value x = ferry_state(step, name, FERRY_F32, FERRY_SHAPE(25 << 20), FERRY_FILLED(at));
        ferry_assign(x, times(x, 2));
        ferry_value least = ferry_min(x, FERRY_SHAPE(0), false);
        total = at == 1 ? least : ferry_add(total, least);
    }
    ferry_output(total, "total");
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program,
                           FERRY_OPTIONS(.devices = _i ? "opencl" : "discrete", .strict = true),
                           NULL, &executor, &error));
    ck_assert_float_eq(run_entry(executor, "step", "total"), 12);
    ck_assert_float_eq(run_entry(executor, "step", "total"), 24);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(bad_options_are_named) {
    static const char *const cases[][2] = {
        {"opencl.cahce=0", "did you mean 'cache'?"},
        {"opencl.blas=yes", "blas must be auto, always or never, not 'yes'"},
        {"opencl.device=-1", "device must be a number"},
        {"opencl.device=99", "there is no device 99: 0 is "},
    };
    for (size_t at = 0; at < COUNT_OF(cases); at++) {
        gpu_rig rig;
        ASSERT_FAILS(rig_try_open(&rig, "opencl", cases[at][0], &error), FERRY_ERROR_ARGUMENT,
                     cases[at][1]);
        rig_close(&rig);
    }
}
END_TEST

START_TEST(only_a_gpu_is_taken_for_one) {
    gpu_rig rig;
    rig_open(&rig, "gpu", NULL);
    bool found = rig.set.count > 1, loaded = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_NOLOAD);
    ck_assert(!found || rig.device->info.kind == FERRY_KIND_GPU);
    rig_close(&rig);
    rig_open(&rig, "opencl", NULL);
    ck_assert(found || rig.device->info.kind == FERRY_KIND_CPU);
    ck_assert(!loaded || rig.device->driver->may_be(FERRY_KIND_GPU));
    rig_close(&rig);
}
END_TEST

/* It runs whatever is installed: the loader is given an empty folder of drivers. */
START_TEST(an_absent_device_says_why) {
    setenv("OCL_ICD_VENDORS", scratch_path("."), 1);
    gpu_rig rig;
    ferry_error error;
    ck_assert_int_ne(rig_try_open(&rig, "opencl", NULL, &error), FERRY_OK);
    ck_assert_msg(strstr(error.message, "no OpenCL") || strstr(error.message, "no device 'opencl'"),
                  "%s", error.message);
    rig_close(&rig);
    rig_open(&rig, NULL, NULL);
    rig_close(&rig);
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_test(tests, an_absent_device_says_why);
    if (!opencl_can_run()) {
        return;
    }
    tcase_add_test(tests, kernels_match_the_references);
    tcase_add_test(tests, clblast_multiplies);
    tcase_add_test(tests, models_need_no_fallback);
    tcase_add_test(tests, llama_trains);
    tcase_add_test(tests, a_model_trains_in_bf16);
    tcase_add_test(tests, a_barred_optimizer_trains);
    tcase_add_test(tests, late_updates_give_the_cpus_results);
    tcase_add_test(tests, three_devices_train);
    tcase_add_test(tests, programs_come_from_the_cache);
    tcase_add_test(tests, a_block_that_is_too_large_is_a_lack_of_memory);
    tcase_add_loop_test(tests, a_block_may_be_several_buffers, 0, 2);
    tcase_add_test(tests, bad_options_are_named);
    tcase_add_test(tests, only_a_gpu_is_taken_for_one);
}
