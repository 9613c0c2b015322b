/* Finding devices, loading plugins, and simnpu's own checks. */
#include "devices/devices.h"
#include "tests/support/mock.h"
#include "tests/support/nets.h"

#include <stdlib.h>

#define BROKEN BUILD_DIRECTORY "/broken-plugins"

static test_hooks hooks;
static ferry_program *program;
static ferry_executor *executor;

static void begin(void) {
    test_hooks_init(&hooks);
    program = net_create(&divnet_model, FERRY_MOMENTUM, &hooks.hooks);
    executor = NULL;
}

static void end(void) {
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
    ck_assert_int_eq(hooks.live, 0);
}

static const struct {
    const char *file, *words;
} faults[] = {
    {BROKEN "/newer_abi.so", "newer_abi.so: the plugin was built for ABI version 3"},
    {BROKEN "/older_abi.so",
     "older_abi.so: the plugin was built for ABI version 1, and Ferry " FERRY_VERSION
     " has version 2; rebuild it"},
    {BROKEN "/no_entry.so", "no_entry.so: it does not export ferry_plugin_entry"},
    {BROKEN "/undefined_symbol.so", "undefined_symbol.so: undefined symbol: vendor_runtime_start"},
    {BROKEN "/absent.so", "absent.so: cannot open"},
};

START_TEST(a_named_plugin_that_does_not_load_is_an_error) {
    ASSERT_FAILS(ferry_compile(program,
                               &FERRY_OPTIONS(.plugins = &faults[_i].file, .plugin_count = 1),
                               &executor, &error),
                 FERRY_ERROR_DEVICE, faults[_i].words);
}
END_TEST

static void note_listing(void *context, const ferry_device_listing *listing) {
    log_message(context, FERRY_LOG_INFO, "[%s]", listing->info ? listing->name : listing->problem);
}

START_TEST(broken_plugins_on_the_path_leave_the_others_working) {
    setenv("FERRY_PLUGIN_PATH", "/no/such/folder:" BROKEN, 1);
    executor = compile_for(program, "simnpu", NULL, NULL);
    net_step(executor, 0);
    test_hooks listed;
    test_hooks_init(&listed);
    ASSERT_OK(ferry_list_devices(NULL, NULL, note_listing, &listed.hooks, &error));
    ck_assert(strstr(listed.log, "[cpu]") && strstr(listed.log, "[simnpu]"));
    ck_assert_int_eq(hooks.warnings, 4);
    for (int at = 0; at < 4; at++) {
        ck_assert_msg(strstr(hooks.log, faults[at].words) && strstr(listed.log, faults[at].words),
                      "%s", hooks.log);
    }
}
END_TEST

START_TEST(a_driver_must_be_whole_and_of_this_release) {
    ferry_driver driver = *mock_drivers[0];
    ferry_options options =
        FERRY_OPTIONS(.devices = "mock", .drivers = (const ferry_driver *[]){&driver},
                      .driver_count = 1);
    driver.launch = NULL;
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_DEVICE,
                 "all or none of supports");
    driver.struct_size = offsetof(ferry_driver, supports);
    ASSERT_FAILS(ferry_compile(program, &options, &executor, &error), FERRY_ERROR_DEVICE,
                 "rebuild the driver");
    memset(&driver.supports, 0, sizeof driver - driver.struct_size);
    driver.struct_size = sizeof driver;
    ASSERT_OK(ferry_compile(program, &options, &executor, &error));
    ck_assert_str_eq(op_named(executor, "train", "matmul")->reason, "mock lacks matmul");
    net_step(executor, 0);
}
END_TEST

static const struct {
    const char *devices, *options, *words;
} mistakes[] = {
    {"simnup", "", "there is no device 'simnup'; did you mean 'simnpu'?"},
    {"cpu2", "", "there is no device 'cpu2'"},
    {"cpu,simnpu", "", "must come last"},
    {"simnpu, SIMNPU", "", "names 'simnpu' twice"},
    {"simnpu", "schedule=lazy", "DEVICE.KEY=VALUE"},
    {"simnpu", "simnpu2.dense=1", "does not name"},
    {"simnpu", "simnpu.shedule=lazy", "did you mean 'schedule'?"},
    {"simnpu", "simnpu.schedule=random:x", "eager, lazy or random:SEED"},
    {"simnpu", "simnpu.memory=64Q", "a size, such as 64M"},
    {"simnpu", "simnpu.memory=99999999999999999999G", "a size, such as 64M"},
    {"simnpu", "simnpu.align=48", "a power of two"},
    {"simnpu", "simnpu.ops=matmull", "did you mean 'matmul'?"},
    {"cpu", "cpu.speed=11", "there is no option 'speed'"},
};

START_TEST(mistakes_in_device_lists_and_options_are_named) {
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = mistakes[_i].devices),
                              mistakes[_i].options, &executor, &error),
                 FERRY_ERROR_ARGUMENT, mistakes[_i].words);
}
END_TEST

START_TEST(npu_means_a_real_one) {
    ASSERT_FAILS(compile_with(program, FERRY_OPTIONS(.devices = "npu", .strict = true), "",
                              &executor, &error),
                 FERRY_ERROR_PLACEMENT, "needs an accelerator");
    ck_assert(hooks.warnings == 1 && strstr(hooks.log, "found no NPU; going on with cpu"));
    executor = compile_for(program, "npu", "mock.npu=1", "mock:add");
    ck_assert_str_eq(op_named(executor, "train", "matmul")->device, "npu");
    ck_assert_str_eq(op_named(executor, "train", "add")->device, "cpu");
}
END_TEST

START_TEST(simnpu_reports_each_misuse) {
    static const char *const schedules[] = {"simnpu.schedule=lazy", "simnpu.schedule=eager",
                                            "simnpu.schedule=random:4"};
    device_set set;
    ASSERT_OK(devices_open(&set,
                           &FERRY_OPTIONS(.devices = "simnpu", .device_options = &schedules[_i],
                                          .device_option_count = 1),
                           NULL, &error));
    const ferry_driver *driver = set.items[0].driver;
    ferry_device *device = set.items[0].handle;
    char sent[64] = "cargo";
    char received[64] = "";
    ferry_binding bytes = {(ferry_memory *)sent, 64, sizeof sent, 1};
    ASSERT_FAILS(driver->upload(device, &bytes, sent, &error), FERRY_ERROR_DEVICE,
                 "a host pointer");
    ASSERT_OK(driver->allocate(device, 127, &bytes.memory, &error));
    ASSERT_FAILS(driver->upload(device, &bytes, sent, &error), FERRY_ERROR_DEVICE,
                 "not within a block");
    bytes.offset = 0;
    ASSERT_FAILS(driver->download(device, received, &bytes, &error), FERRY_ERROR_DEVICE,
                 "unwritten bytes");
    ASSERT_OK(driver->upload(device, &bytes, sent, &error));
    ASSERT_FAILS(driver->download(device, received, &bytes, &error), FERRY_ERROR_DEVICE,
                 "does not wait for an upload that writes it");

    ferry_event *event = NULL;
    ASSERT_OK(driver->create_event(device, &event, &error));
    ASSERT_OK(driver->record_event(device, event, FERRY_QUEUE_UPLOAD, &error));
    ASSERT_OK(driver->queue_wait_event(device, FERRY_QUEUE_DOWNLOAD, event, &error));
    ASSERT_OK(driver->download(device, received, &bytes, &error));
    ck_assert(_i != 0 || !received[0]);
    ASSERT_FAILS(driver->upload(device, &bytes, sent, &error), FERRY_ERROR_DEVICE,
                 "does not wait for a download that reads it");
    ASSERT_OK(driver->synchronize(device, &error));
    ck_assert_str_eq(received, "cargo");
    bytes.version = 2;
    ASSERT_FAILS(driver->download(device, received, &bytes, &error), FERRY_ERROR_DEVICE,
                 "a stale read");

    /* More copies than a queue holds. */
    for (int count = 0; count < 3000; count++) {
        ASSERT_OK(driver->upload(device, &bytes, sent, &error));
    }
    driver->destroy_event(device, event);
    driver->free(device, bytes.memory);
    devices_close(&set);
}
END_TEST

START_TEST(simnpu_reports_an_access_by_the_wrong_side) {
    device_set set;
    ASSERT_OK(devices_open(&set, &FERRY_OPTIONS(.devices = "simnpu"), NULL, &error));
    const ferry_driver *driver = set.items[0].driver;
    ferry_device *device = set.items[0].handle;
    _Alignas(64) char block[64] = "cargo";
    char received[64];
    ferry_binding bytes = {NULL, 0, sizeof block, 0};
    ASSERT_OK(driver->share(device, block, sizeof block, &bytes.memory, &error));
    ASSERT_FAILS(driver->download(device, received, &bytes, &error), FERRY_ERROR_DEVICE,
                 "only the host may touch them");
    ASSERT_OK(driver->unmap(device, &bytes, &error));
    ASSERT_OK(driver->synchronize(device, &error));
    ck_assert_int_ne(block[0], 'c');
    block[63] = 0;
    ASSERT_OK(driver->map(device, &bytes, &error));
    ASSERT_FAILS(driver->synchronize(device, &error), FERRY_ERROR_DEVICE,
                 "the host wrote bytes that it had not mapped");
    ck_assert_str_eq(block, "cargo");
    driver->free(device, bytes.memory);
    devices_close(&set);
}
END_TEST

START_TEST(a_wrong_op_is_one_percent_off) {
    static const char *const options[] = {"simnpu.wrong=mean",
                                          "simnpu.wrong=mean simnpu.mode=segment"};
    executor = compile_for(program, "simnpu", options[_i], NULL);
    ferry_executor *cpu = compile_for(program, "cpu", NULL, NULL);
    ck_assert_float_eq_tol(net_step(executor, 0) / net_step(cpu, 0), 1.01F, 1e-6F);
    ferry_executor_destroy(cpu);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, begin, end);
    tcase_add_loop_test(tests, a_named_plugin_that_does_not_load_is_an_error, 0, COUNT_OF(faults));
    tcase_add_test(tests, broken_plugins_on_the_path_leave_the_others_working);
    tcase_add_test(tests, a_driver_must_be_whole_and_of_this_release);
    tcase_add_loop_test(tests, mistakes_in_device_lists_and_options_are_named, 0,
                        COUNT_OF(mistakes));
    tcase_add_test(tests, npu_means_a_real_one);
    tcase_add_loop_test(tests, simnpu_reports_each_misuse, 0, 3);
    tcase_add_test(tests, simnpu_reports_an_access_by_the_wrong_side);
    tcase_add_loop_test(tests, a_wrong_op_is_one_percent_off, 0, 2);
}
