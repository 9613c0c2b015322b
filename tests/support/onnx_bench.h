/* An ONNX model with a program and an executor around it. Each function asserts that it succeeds.
 */
#ifndef FERRY_TESTS_SUPPORT_ONNX_BENCH_H
#define FERRY_TESTS_SUPPORT_ONNX_BENCH_H

#include "tests/support/test.h"

#include <ferry/onnx.h>

enum {
    MAX_NUMBERS = 2048
};

typedef struct numbers {
    ferry_shape shape;
    size_t count;
    double items[MAX_NUMBERS];
} numbers;

typedef struct onnx_bench {
    test_hooks hooks;
    ferry_onnx *model;
    ferry_program *program;
    ferry_executor *executor;
    struct {
        ferry_type type;
        ferry_shape shape;
        ferry_feed feed;
    } inputs[2];
    size_t input_count;
    zone zone;
} onnx_bench;

/* Loads tests/onnx/NAME.onnx, or, if `name` ends with ".onnx", that path. */
void bench_open(onnx_bench *bench, const char *name, ferry_onnx_options options);
/* Also asserts that nothing leaked. */
void bench_close(onnx_bench *bench);
/* Each adds something to feed. The first is "x", and the second "labels". */
void bench_feed(onnx_bench *bench, ferry_type type, ferry_shape shape, const void *data);
void bench_feed_family(onnx_bench *bench, const char *family);
/* An entry that takes all that is fed, as `inputs`. */
ferry_entry *bench_entry(onnx_bench *bench, const char *name, ferry_value *inputs);
/* The entry "train", whose output "loss" is the cross-entropy that make_families.py minimises. */
void bench_add_training(onnx_bench *bench);
/* An entry whose output "y" is a tensor of the model. */
void bench_add_forward(onnx_bench *bench, const char *entry, const char *tensor,
                       ferry_onnx_mode mode);
void bench_compile(onnx_bench *bench, ferry_options options);
numbers bench_run(onnx_bench *bench, const char *entry, const char *output);
numbers bench_state(onnx_bench *bench, const char *name);
/* An initializer of the model, such as one that holds an expected result. */
const ferry_onnx_tensor *bench_stored(const onnx_bench *bench, const char *name);
/* The names of the model's trained weights, with a space after each. */
const char *bench_trained(onnx_bench *bench);

numbers numbers_of(ferry_type type, ferry_shape shape, const void *data);
/* Reads tests/onnx/families/FAMILY.PART.npy. */
numbers family_numbers(const char *family, const char *part);
bool numbers_equal(const numbers *a, const numbers *b);

#endif
