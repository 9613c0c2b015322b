/* Constants that a device reads as they are, packs or bakes, and what a write to one does. */
#include "tests/support/setups.h"

#include <stdlib.h>

enum {
    COUNT = 4096,
    SIZE = COUNT * sizeof(float)
};

/* ---- `keeper`: a device that multiplies a vector by a constant one ---- */

typedef enum habit {
    BINDS,
    BAKES,
    PACKS,          /* in reverse order */
    PACKS_BY_VALUE, /* and turned by as many places as its first element says */
    HABIT_COUNT
} habit;

static struct {
    habit habit;
    size_t allocated, uploaded, prepared, packed;
} keeper;

struct ferry_memory {
    size_t size;
    _Alignas(16) char bytes[];
};

struct ferry_kernel {
    int32_t x, w, y;
    size_t turn;
    float baked[COUNT];
};

static ferry_status keeper_open(const ferry_host *host, const ferry_device_option *options,
                                size_t option_count, ferry_device_info *info, ferry_device **device,
                                ferry_error *error) {
    (void)host, (void)options, (void)option_count, (void)error;
    info->flags = FERRY_DEVICE_SIMULATED | FERRY_DEVICE_DENSE;
    *device = (ferry_device *)&keeper;
    return FERRY_OK;
}

static void keeper_close(ferry_device *device) {
    (void)device;
    ck_assert_uint_eq(keeper.allocated, 0);
}

static ferry_status keeper_allocate(ferry_device *device, size_t size, ferry_memory **memory,
                                    ferry_error *error) {
    (void)device, (void)error;
    *memory = calloc(1, sizeof **memory + size);
    ck_assert_ptr_nonnull(*memory);
    keeper.allocated += (*memory)->size = size;
    return FERRY_OK;
}

static void keeper_free(ferry_device *device, ferry_memory *memory) {
    (void)device;
    keeper.allocated -= memory->size;
    free(memory);
}

static float *floats_at(const ferry_binding *binding) {
    ck_assert_uint_le(binding->offset + binding->size, binding->memory->size);
    return (float *)(binding->memory->bytes + binding->offset);
}

static ferry_status keeper_upload(ferry_device *device, const ferry_binding *to, const void *from,
                                  ferry_error *error) {
    (void)device, (void)error;
    keeper.uploaded += to->size;
    memcpy(floats_at(to), from, to->size);
    return FERRY_OK;
}

static ferry_status keeper_download(ferry_device *device, void *to, const ferry_binding *from,
                                    ferry_error *error) {
    (void)device, (void)error;
    memcpy(to, floats_at(from), from->size);
    return FERRY_OK;
}

static bool keeper_supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    (void)device, (void)why;
    return strcmp(node->op, "mul") == 0 && !node->inputs[0].constant && node->inputs[1].constant &&
           ferry_shape_count(&node->outputs->shape) == COUNT;
}

static size_t packed_place(size_t turn, size_t at) {
    return (COUNT - 1 - at + turn) % COUNT;
}

static void pack(const void *layout, const void *constant, void *packed) {
    keeper.packed++;
    for (size_t at = 0; at < COUNT; at++) {
        ((float *)packed)[packed_place(*(const size_t *)layout, at)] =
            ((const float *)constant)[at];
    }
}

static ferry_status keeper_prepare(ferry_device *device, const ferry_region *region,
                                   ferry_kernel **made, size_t *workspace_size,
                                   ferry_error *error) {
    (void)device, (void)error;
    const ferry_node *node = region->nodes[0];
    const ferry_constants *constants = region->constants;
    ferry_kernel kernel = {node->inputs[0].buffer, node->inputs[1].buffer,
                           .y = node->outputs->buffer};
    ck_assert(node->inputs[1].constant);
    if (keeper.habit == BAKES || keeper.habit == PACKS_BY_VALUE) {
        const float *values = constants->read(constants, kernel.w);
        if (!values) {
            return FERRY_ERROR_UNSUPPORTED;
        }
        memcpy(kernel.baked, values, SIZE);
        kernel.turn = keeper.habit == BAKES ? 0 : (size_t)values[0];
    }
    if (keeper.habit == BAKES) {
        constants->bake(constants, kernel.w);
    } else if (keeper.habit != BINDS &&
               !constants->pack(constants, kernel.w,
                                &(ferry_packing){SIZE, pack, &kernel.turn, sizeof kernel.turn})) {
        return FERRY_ERROR_UNSUPPORTED;
    }
    keeper.prepared++;
    *workspace_size = kernel.turn * 64;
    ck_assert_ptr_nonnull(*made = malloc(sizeof kernel));
    **made = kernel;
    return FERRY_OK;
}

static ferry_status keeper_launch(ferry_device *device, ferry_kernel *kernel,
                                  const ferry_binding *bindings, const ferry_binding *workspace,
                                  ferry_error *error) {
    (void)device, (void)error;
    ck_assert_uint_eq(bindings[kernel->w].size, keeper.habit == BAKES ? 0 : SIZE);
    ck_assert_uint_ge(workspace->size, kernel->turn * 64);
    memset(floats_at(workspace), 0xff, workspace->size);
    const float *x = floats_at(&bindings[kernel->x]);
    const float *w = keeper.habit == BAKES ? kernel->baked : floats_at(&bindings[kernel->w]);
    float *y = floats_at(&bindings[kernel->y]);
    for (size_t at = 0; at < COUNT; at++) {
        y[at] = x[at] * w[keeper.habit >= PACKS ? packed_place(kernel->turn, at) : at];
    }
    return FERRY_OK;
}

static void keeper_release(ferry_device *device, ferry_kernel *kernel) {
    (void)device;
    free(kernel);
}

static const ferry_driver keeper_driver = {.struct_size = sizeof(ferry_driver),
                                           .name = "keeper",
                                           .open = keeper_open,
                                           .close = keeper_close,
                                           .allocate = keeper_allocate,
                                           .free = keeper_free,
                                           .upload = keeper_upload,
                                           .download = keeper_download,
                                           .supports = keeper_supports,
                                           .prepare = keeper_prepare,
                                           .launch = keeper_launch,
                                           .release = keeper_release};

static const ferry_driver *const drivers[] = {&keeper_driver};

#define ON_KEEPER(...)                                                                             \
    FERRY_OPTIONS(.devices = "keeper,cpu", .drivers = drivers, .driver_count = 1, __VA_ARGS__)

/* ---- Two entries that give x times w ---- */

static const float *ramp(float first) {
    static float values[COUNT];
    for (size_t at = 0; at < COUNT; at++) {
        values[at] = first + (float)(at % 100);
    }
    return values;
}

static ferry_program *create_program(ferry_initializer start, const ferry_hooks *hooks) {
    ferry_program *program = ferry_program_create(0, hooks);
    for (int second = 0; second < 2; second++) {
        ferry_entry *entry = ferry_entry_create(program, second ? "second" : "first");
        ferry_value x = ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(COUNT));
        ferry_output(
            ferry_mul(x, ferry_parameter(entry, "w", FERRY_F32, FERRY_SHAPE(COUNT), start)), "y");
    }
    return program;
}

static ferry_executor *compile(ferry_initializer start, ferry_options options) {
    ferry_program *program = create_program(start, NULL);
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program, &options, &executor, &error));
    ferry_program_destroy(program);
    return executor;
}

static ferry_status try_entry(ferry_executor *executor, const char *entry, const float *w,
                              ferry_error *error) {
    static float x[COUNT], y[COUNT];
    for (size_t at = 0; at < COUNT; at++) {
        x[at] = at % 2 ? 2 : -1;
    }
    ferry_status status = ferry_run(executor, entry, &(ferry_feed){"x", x, SIZE}, 1,
                                    &(ferry_fetch){"y", y, SIZE}, 1, error);
    size_t wrong = 0;
    for (size_t at = 0; status == FERRY_OK && at < COUNT; at++) {
        wrong += y[at] != x[at] * w[at];
    }
    ck_assert_uint_eq(wrong, 0);
    return status;
}

static void assert_uses(ferry_executor *executor, const float *w) {
    static float read[COUNT];
    ASSERT_OK(try_entry(executor, "first", w, &error));
    ASSERT_OK(try_entry(executor, "second", w, &error));
    ASSERT_OK(ferry_read_state(executor, "w", read, SIZE, &error));
    ck_assert(memcmp((const char *)read, (const char *)w, SIZE) == 0);
}

static size_t state_on(const ferry_executor *executor, size_t memory) {
    return ferry_executor_report(executor, "first")->memories[memory]->state_size;
}

START_TEST(a_device_holds_a_constant_once_or_not_at_all) {
    keeper.habit = (habit)_i;
    ferry_executor *executor = compile(FERRY_DATA(ramp(1)), ON_KEEPER(.threads = 1));
    assert_uses(executor, ramp(1));
    size_t held = keeper.habit == BAKES ? 0 : SIZE;
    ck_assert_uint_eq(state_on(executor, 0), held);
    ck_assert_uint_eq(state_on(executor, 1), 0);
    ck_assert_uint_eq(keeper.uploaded, held + 2 * (size_t)SIZE);
    ck_assert_uint_eq(keeper.packed, keeper.habit >= PACKS);
    ck_assert_uint_eq(keeper.prepared, 2);
    ck_assert_str_eq(ferry_executor_report(executor, "first")->residences[0]->devices, "keeper");
    ferry_executor_destroy(executor);
}
END_TEST

START_TEST(a_write_reaches_what_was_packed_or_baked) {
    keeper.habit = (habit)(_i / 2);
    float threes[COUNT];
    for (size_t at = 0; at < COUNT; at++) {
        threes[at] = 3;
    }
    ferry_executor *executor =
        compile(_i % 2 ? FERRY_DATA(threes) : FERRY_FILLED(3), ON_KEEPER(.threads = 1));
    assert_uses(executor, threes);
    size_t allocated = 0;
    for (int round = 0; round < 4; round++) {
        float first = round % 2 ? 5 : 40;
        ASSERT_OK(ferry_write_state(executor, "w", ramp(7), SIZE, &error));
        ASSERT_OK(ferry_write_state(executor, "w", ramp(first), SIZE, &error));
        assert_uses(executor, ramp(first));
        allocated = round ? allocated : keeper.allocated;
        ck_assert_uint_eq(keeper.allocated, allocated);
    }
    bool reads = keeper.habit == BAKES || keeper.habit == PACKS_BY_VALUE;
    ck_assert_uint_eq(keeper.prepared, reads ? 10 : 2);
    ASSERT_OK(ferry_reset(executor, &error));
    assert_uses(executor, threes);
    ferry_executor_destroy(executor);
}
END_TEST

START_TEST(a_write_reaches_every_kind_of_memory) {
    ferry_program *program = create_program(FERRY_DATA(ramp(1)), NULL);
    ferry_executor *executor =
        _i < setup_count ? compile_on(program, &setups[_i], FERRY_OPTIONS(.threads = 1))
        : _i == setup_count
            ? compile_for(program, "cpu", NULL, NULL)
            : compile(FERRY_DATA(ramp(1)),
                      FERRY_OPTIONS(.devices = "simnpu", .precision = FERRY_PRECISION_F16,
                                    .device_options = (const char *[]){"simnpu.type=f16"},
                                    .device_option_count = 1));
    ferry_program_destroy(program);
    assert_uses(executor, ramp(1));
    ASSERT_OK(ferry_write_state(executor, "w", ramp(9), SIZE, &error));
    assert_uses(executor, ramp(9));
    ASSERT_OK(ferry_reset(executor, &error));
    assert_uses(executor, ramp(1));
    ferry_executor_destroy(executor);
}
END_TEST

START_TEST(what_some_entry_writes_is_no_constant) {
    ferry_program *program = create_program(FERRY_FILLED(1), NULL);
    ferry_entry *entry = ferry_entry_create(program, "third");
    ferry_fill_(ferry_parameter(entry, "w", FERRY_F32, FERRY_SHAPE(COUNT), FERRY_FILLED(1)), 2);
    ferry_executor *executor = NULL;
    ASSERT_OK(ferry_compile(program, &ON_KEEPER(.threads = 1), &executor, &error));
    ck_assert_str_eq(op_named(executor, "first", "mul")->device, "cpu");
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(constants_count_against_a_limit_unless_they_are_baked) {
    keeper.habit = (habit)_i;
    ferry_memory_limit limit = {"keeper", 3 * SIZE - 1};
    ferry_executor *executor =
        compile(FERRY_DATA(ramp(1)), ON_KEEPER(.memory_limits = &limit, .memory_limit_count = 1));
    ck_assert_int_eq(state_on(executor, 1) == SIZE, keeper.habit != BAKES);
    assert_uses(executor, ramp(1));
    ferry_executor_destroy(executor);
}
END_TEST

START_TEST(a_plan_alone_has_no_state) {
    keeper.habit = PACKS;
    ferry_executor *executor = compile(FERRY_DATA(ramp(1)), ON_KEEPER(.plan_only = true));
    ck_assert_uint_eq(state_on(executor, 0), SIZE);
    ck_assert_uint_eq(keeper.packed + keeper.allocated, 0);
    ASSERT_FAILS(try_entry(executor, "first", NULL, &error), FERRY_ERROR_ARGUMENT, "plan_only");
    ASSERT_FAILS(ferry_reset(executor, &error), FERRY_ERROR_ARGUMENT, "plan_only");
    ferry_executor_destroy(executor);
}
END_TEST

START_TEST(any_allocation_may_fail) {
    keeper.habit = (habit)_i;
    test_hooks hooks;
    test_hooks_init(&hooks);
    ferry_program *program = create_program(FERRY_DATA(ramp(1)), &hooks.hooks);
    long live = hooks.live;
    for (long failing = 1; hooks.allocations >= hooks.failing_allocation; failing++) {
        hooks.failing_allocation = hooks.allocations + failing;
        ferry_executor *executor = NULL;
        ferry_status status = ferry_compile(program, &ON_KEEPER(.threads = 1), &executor, NULL);
        if (status == FERRY_OK) {
            status = ferry_write_state(executor, "w", ramp(40), SIZE, NULL);
            status = status == FERRY_OK ? try_entry(executor, "first", ramp(40), NULL) : status;
        }
        ck_assert(status == FERRY_OK || status == FERRY_ERROR_MEMORY);
        if (executor && status != FERRY_OK) {
            ASSERT_OK(ferry_write_state(executor, "w", ramp(40), SIZE, &error));
            assert_uses(executor, ramp(40));
        }
        ferry_executor_destroy(executor);
        ck_assert_int_eq(hooks.live, live);
    }
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_device_holds_a_constant_once_or_not_at_all, 0, HABIT_COUNT);
    tcase_add_loop_test(tests, a_write_reaches_what_was_packed_or_baked, 0, 2 * HABIT_COUNT);
    tcase_add_loop_test(tests, a_write_reaches_every_kind_of_memory, 0, setup_count + 2);
    tcase_add_test(tests, what_some_entry_writes_is_no_constant);
    tcase_add_loop_test(tests, constants_count_against_a_limit_unless_they_are_baked, 0,
                        HABIT_COUNT);
    tcase_add_test(tests, a_plan_alone_has_no_state);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, HABIT_COUNT);
}
