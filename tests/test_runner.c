/* The runner without the compiler. This program is linked with no graph, scheduler or pass, so it
 * writes its plan by hand, for a driver of its own: `total += x` on a device with its own memory.
 */
#include "executor/runner.h"

#include <ferry/report.h>

#include <check.h>
#include <stdlib.h>

#define ASSERT_OK(call) ck_assert_msg((call) == FERRY_OK, "%s", error.message)
#define LIST(type, ...)                                                                            \
    { (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type), 0 }

static char *address(const ferry_binding *binding) {
    return (char *)binding->memory + binding->offset;
}

static ferry_status allocate(ferry_device *device, size_t size, ferry_memory **memory,
                             ferry_error *error) {
    (void)device;
    *memory = malloc(size);
    return *memory ? FERRY_OK : FAIL_MEMORY(error);
}

static void free_memory(ferry_device *device, ferry_memory *memory) {
    (void)device;
    free(memory);
}

static ferry_status upload(ferry_device *device, const ferry_binding *to, const void *from,
                           ferry_error *error) {
    (void)device, (void)error;
    memcpy(address(to), from, to->size);
    return FERRY_OK;
}

static ferry_status download(ferry_device *device, void *to, const ferry_binding *from,
                             ferry_error *error) {
    (void)device, (void)error;
    memcpy(to, address(from), from->size);
    return FERRY_OK;
}

static ferry_status prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                            size_t *workspace_size, ferry_error *error) {
    (void)device, (void)error;
    *kernel = (ferry_kernel *)region->nodes[0];
    *workspace_size = 0;
    return FERRY_OK;
}

static ferry_status launch(ferry_device *device, ferry_kernel *kernel,
                           const ferry_binding *bindings, const ferry_binding *workspace,
                           ferry_error *error) {
    (void)device, (void)workspace, (void)error;
    const ferry_node *node = (const ferry_node *)kernel;
    *(float *)address(&bindings[node->outputs[0].buffer]) =
        *(float *)address(&bindings[node->inputs[0].buffer]) +
        *(float *)address(&bindings[node->inputs[1].buffer]);
    return FERRY_OK;
}

static void release(ferry_device *device, ferry_kernel *kernel) {
    (void)device, (void)kernel;
}

static const ferry_driver adder = {.allocate = allocate,
                                   .free = free_memory,
                                   .upload = upload,
                                   .download = download,
                                   .prepare = prepare,
                                   .launch = launch,
                                   .release = release};

enum {
    NPU,
    CPU
};
enum {
    X,
    BEFORE,
    AFTER
}; /* the tensors, and the region's buffers */

static void run(plan *plan) {
    ferry_error error;
    int32_t refuser = 0;
    ferry_executor *executor = executor_create(plan, &(memory_limits){0});
    ASSERT_OK(executor_prepare(executor, 0, 0, &(bool){false}, &error));
    ASSERT_OK(executor_allocate(executor, ALLOCATE_ALL, &refuser, &error));
    ASSERT_OK(executor_accept(executor, &error));
    ASSERT_OK(executor_start(executor, &error));
    float x = 3;
    float total = 0;
    for (int step = 1; step <= 3; step++) {
        ASSERT_OK(ferry_run(executor, "sum", &(ferry_feed){"x", &x, sizeof x}, 1,
                            &(ferry_fetch){"y", &total, sizeof total}, 1, &error));
        ck_assert(total == 10 + 3 * (float)step);
    }
    ASSERT_OK(ferry_reset(executor, &error));
    ASSERT_OK(ferry_read_state(executor, "total", &total, sizeof total, &error));
    ck_assert(total == 10);
    const ferry_report *report = ferry_executor_report(executor, "sum");
    ck_assert_str_eq(report->ops[0]->device, "npu");
    ck_assert_str_eq(report->copies[0]->reason, "read by plus");
    ferry_executor_destroy(executor);
}

START_TEST(a_plan_runs_without_the_compiler) {
    device_set devices = {.items = {{"npu", .driver = &adder, .memory = NPU},
                                    {"cpu", .driver = &adder, .memory = CPU}},
                          .count = 2,
                          .cpu = CPU};
    const float ten = 10;
    const ferry_operand operands[] = {
        {FERRY_F32, .buffer = X}, {FERRY_F32, .buffer = BEFORE}, {FERRY_F32, .buffer = AFTER}};
    plan_node node = {{.op = "add",
                       .name = "plus",
                       .inputs = operands,
                       .input_count = 2,
                       .outputs = &operands[AFTER],
                       .output_count = 1},
                      .elementwise = true};
    plan_region region = {
        NPU, .tensors = (int32_t[]){X, BEFORE, AFTER},
        .described = {.nodes = (const ferry_node *[]){&node.described},
                      .node_count = 1,
                      .buffers =
                          (ferry_buffer[]){{4, false, -1}, {4, false, -1}, {4, true, BEFORE}},
                      .buffer_count = 3,
                      .binding_count = 3}};
    entry_plan entry = {
        "sum",
        .tensors = LIST(plan_tensor, {"x", 4, -1, -1, .becomes = -1},
                        {"total", 4, -1, 0, .becomes = -1}, {"plus", 4, 0, -1, .becomes = 0}),
        .nodes = {&node, 1, 0},
        .regions = {&region, 1, 0},
        .inputs = LIST(plan_port, {"x", operands[X]}),
        .outputs = LIST(plan_port, {"y", operands[AFTER]}),
        .updates = LIST(plan_update, {BEFORE, AFTER}),
        .residences = LIST(plan_residence, {0, BEFORE, AFTER, NPU, 1 << NPU, 1 << NPU | 1 << CPU,
                                            LIST(plan_repair, {0, 0, CPU, NPU})}),
        .buffers = LIST(plan_buffer, {CPU, X, -1, -1, 64, 4, 0}, {NPU, X, -1, -1, 64, 4, 0},
                        {NPU, BEFORE, 0, -1, 0, 4, 0}, {NPU, AFTER, 0, -1, 0, 4, 0},
                        {NPU, -1, -1, -1, 0, 0, 0}, {CPU, AFTER, 0, -1, 0, 4, 0}),
        .actions = LIST(
            plan_action,
            {ACTION_FEED, CPU, 0, .accesses = (plan_access[]){{0, true}}, .access_count = 1},
            {ACTION_UPLOAD, NPU, TRAFFIC_FEED, .accesses = (plan_access[]){{0, false}, {1, true}},
             .access_count = 2},
            {ACTION_LAUNCH, NPU, 0,
             .accesses = (plan_access[]){{1, false}, {2, false}, {3, true}, {4, true}},
             .access_count = 4},
            {ACTION_DOWNLOAD, NPU, TRAFFIC_FETCH,
             .accesses = (plan_access[]){{3, false}, {5, true}}, .access_count = 2},
            {ACTION_FETCH, CPU, 0, .accesses = (plan_access[]){{5, false}}, .access_count = 1})};
    plan_variable total = {{"total", FERRY_F32, .size = 4},
                           .initial = {&ten, FERRY_F32, NULL},
                           .memories = 1 << NPU | 1 << CPU};
    run(&(plan){.devices = &devices,
                .variables = {&total, 1, 0},
                .state_count = 1,
                .entries = {&entry, 1, 0},
                .alignment = 64,
                .state_sizes = {64, 64},
                .block_sizes = {128, 128}});
}
END_TEST

int main(void) {
    Suite *suite = suite_create("runner");
    TCase *tests = tcase_create("runner");
    tcase_add_test(tests, a_plan_runs_without_the_compiler);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed != 0;
}
