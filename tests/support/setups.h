/* The device lists that sync tests run under, and shorthand for running programs. */
#ifndef FERRY_TESTS_SUPPORT_SETUPS_H
#define FERRY_TESTS_SUPPORT_SETUPS_H

#include "tests/support/test.h"

/* Two accelerators, then the CPU. */
typedef struct setup {
    const char *first, *second;
    const char *options; /* with spaces between */
} setup;

/* Each of simnpu's schedules in each of its modes, then devices with less of the ABI. One more
 * follows those that are counted: OpenCL, which is slow to start and has its own rounding. */
extern const setup setups[];
extern const int setup_count;

#define add_setup_test(tests, test) tcase_add_loop_test((tests), test, 0, setup_count)

/* Compiles with the mock drivers at hand. `device_options` has spaces between, and may be NULL. */
ferry_status compile_with(ferry_program *program, ferry_options options, const char *device_options,
                          ferry_executor **executor, ferry_error *error);
/* The same for a setup, which must succeed. */
ferry_executor *compile_on(ferry_program *program, const setup *setup, ferry_options options);
/* And for a device list. */
ferry_executor *compile_for(ferry_program *program, const char *devices, const char *device_options,
                            const char *black_list);

/* Whether the first accelerator (0) or the second (1) works in the host's memory. */
bool setup_shares(const setup *setup, int which);
/* What crosses between the first and the CPU: these bytes, or none. */
uint64_t unless_shared(const setup *setup, uint64_t bytes);

#define PINS(...)                                                                                  \
    .pins = (const ferry_pin[]){__VA_ARGS__},                                                      \
    .pin_count = sizeof((const ferry_pin[]){__VA_ARGS__}) / sizeof(ferry_pin)

/* An f32 parameter of rank 0, and a product with a constant. */
ferry_value scalar_parameter(ferry_entry *entry, const char *name, double number);
ferry_value times(ferry_value x, double number);

/* Runs an entry that has no inputs. With an `output`, gives that f32. */
float run_entry(ferry_executor *executor, const char *entry, const char *output);
float read_f32(ferry_executor *executor, const char *name);
void write_f32(ferry_executor *executor, const char *name, float number);
uint64_t internal_bytes(const ferry_executor *executor);

/* The first op of the report with this name, or of this op. It must exist. */
const ferry_op_report *op_named(const ferry_executor *executor, const char *entry,
                                const char *name);
/* ASSERT_FLOATS(array, 1, 2, 3), exactly. */
#define ASSERT_FLOATS(got, ...)                                                                    \
    assert_floats((got), (const float[]){__VA_ARGS__},                                             \
                  sizeof((const float[]){__VA_ARGS__}) / sizeof(float))
void assert_floats(const float *got, const float *expected, size_t count);
size_t list_length(const void *list);
/* Fails unless both executors hold the same state: with a tolerance of 0, the same bytes. */
void assert_state_within(ferry_executor *first, ferry_executor *second, double tolerance);
#define assert_same_state(first, second) assert_state_within((first), (second), 0)

#endif
