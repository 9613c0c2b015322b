#include "tests/support/setups.h"

#include "base/element.h"
#include "base/text.h"
#include "tests/support/discrete.h"
#include "tests/support/mock.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define BOTH(option) "simnpu." option " simnpu2." option " "

const setup setups[] = {
    {"simnpu", "simnpu2", BOTH("schedule=lazy")},
    {"simnpu", "simnpu2", BOTH("schedule=eager")},
    {"simnpu", "simnpu2", "simnpu.schedule=random:1 simnpu2.schedule=random:2"},
    {"simnpu", "simnpu2", BOTH("mode=segment") BOTH("schedule=lazy")},
    {"simnpu", "simnpu2", BOTH("mode=segment") BOTH("schedule=eager")},
    {"simnpu", "simnpu2", BOTH("mode=segment") BOTH("schedule=random:3")},
    {"simnpu", "simnpu2", BOTH("mode=fused") "simnpu.schedule=eager"},
    {"simnpu", "simnpu2", BOTH("dense=1") BOTH("align=64") "simnpu2.mode=segment"},
    {"simnpu", "simnpu2", BOTH("dense=1") BOTH("align=64") "simnpu.mode=segment"},
    {"simnpu", "simnpu2", "simnpu.unified=1"},
    {"simnpu", "simnpu2", BOTH("unified=1") BOTH("schedule=eager") "simnpu2.mode=segment"},
    {"simnpu", "simnpu2", "simnpu2.unified=1 simnpu2.schedule=random:4 simnpu2.mode=fused"},
    {"mock", "queued", "queued.in_place=1"},
    {"queued", "mock", "queued.segment=1 mock.segment=1 mock.in_place=1"},
    {"discrete", "simnpu", ""},
};
const int setup_count = COUNT_OF(setups) - 1;

ferry_status compile_with(ferry_program *program, ferry_options options, const char *device_options,
                          ferry_executor **executor, ferry_error *error) {
    zone scratch = {0};
    text_list items = {0};
    ck_assert(text_split(&scratch, device_options, ' ', &items));
    options.device_options = (const char *const *)items.items;
    options.device_option_count = items.count;
    bool discrete = options.devices && strstr(options.devices, "discrete");
    const ferry_driver *drivers[] = {mock_drivers[0], mock_drivers[1],
                                     discrete ? discrete_driver() : NULL};
    options.drivers = drivers;
    options.driver_count = COUNT_OF(mock_drivers) + discrete;
    ferry_status status = ferry_compile(program, &options, executor, error);
    zone_release(&scratch);
    return status;
}

ferry_executor *compile_on(ferry_program *program, const setup *setup, ferry_options options) {
    char devices[64];
    (void)snprintf(devices, sizeof devices, "%s,%s,cpu", setup->first, setup->second);
    options.devices = devices;
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program, options, setup->options, &executor, &error));
    return executor;
}

ferry_executor *compile_for(ferry_program *program, const char *devices, const char *device_options,
                            const char *black_list) {
    ferry_executor *executor = NULL;
    ASSERT_OK(compile_with(program, FERRY_OPTIONS(.devices = devices, .black_list = black_list),
                           device_options, &executor, &error));
    return executor;
}

bool setup_shares(const setup *setup, int which) {
    return strstr(setup->options, which ? "simnpu2.unified=1" : "simnpu.unified=1") != NULL;
}

uint64_t unless_shared(const setup *setup, uint64_t bytes) {
    return setup_shares(setup, 0) ? 0 : bytes;
}

ferry_value scalar_parameter(ferry_entry *entry, const char *name, double number) {
    return ferry_parameter(entry, name, FERRY_F32, FERRY_SCALAR, FERRY_FILLED(number));
}

ferry_value times(ferry_value x, double number) {
    return ferry_mul(x, ferry_scalar(x, number));
}

float run_entry(ferry_executor *executor, const char *entry, const char *output) {
    float result = 0;
    ferry_fetch fetch = {output, &result, sizeof result};
    ASSERT_OK(ferry_run(executor, entry, NULL, 0, &fetch, output != NULL, &error));
    return result;
}

float read_f32(ferry_executor *executor, const char *name) {
    float number = 0;
    ASSERT_OK(ferry_read_state(executor, name, &number, sizeof number, &error));
    return number;
}

void write_f32(ferry_executor *executor, const char *name, float number) {
    ASSERT_OK(ferry_write_state(executor, name, &number, sizeof number, &error));
}

uint64_t internal_bytes(const ferry_executor *executor) {
    ferry_traffic traffic;
    ferry_executor_traffic(executor, &traffic, NULL);
    return traffic.internal;
}

const ferry_op_report *op_named(const ferry_executor *executor, const char *entry,
                                const char *name) {
    const ferry_op_report *const *ops = ferry_executor_report(executor, entry)->ops;
    while (*ops && strcmp((*ops)->name, name) != 0 && strcmp((*ops)->op, name) != 0) {
        ops++;
    }
    ck_assert_msg(*ops, "the plan has no %s", name);
    return *ops;
}

void assert_floats(const float *got, const float *expected, size_t count) {
    for (size_t at = 0; at < count; at++) {
        ck_assert_msg(got[at] == expected[at], "element %zu is %g, not %g", at, got[at],
                      expected[at]);
    }
}

size_t list_length(const void *list) {
    size_t length = 0;
    while (((const void *const *)list)[length]) {
        length++;
    }
    return length;
}

void assert_state_within(ferry_executor *first, ferry_executor *second, double tolerance) {
    for (size_t at = 0; ferry_executor_state(first, at); at++) {
        const ferry_state_info *info = ferry_executor_state(first, at);
        char *bytes = malloc(2 * info->size + 1);
        ck_assert_ptr_nonnull(bytes);
        ASSERT_OK(ferry_read_state(first, info->name, bytes, info->size, &error));
        ASSERT_OK(ferry_read_state(second, info->name, bytes + info->size, info->size, &error));
        bool same = memcmp(bytes, bytes + info->size, info->size) == 0;
        if (!same && tolerance > 0) {
            same = true;
            for (int64_t index = 0, count = ferry_shape_count(&info->shape); index < count;
                 index++) {
                same &= fabs(element_real(info->type, bytes, index) -
                             element_real(info->type, bytes, count + index)) <= tolerance;
            }
        }
        free(bytes);
        ck_assert_msg(same, "'%s' differs", info->name);
    }
}
