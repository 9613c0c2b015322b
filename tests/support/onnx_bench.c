#include "tests/support/onnx_bench.h"

#include "base/element.h"
#include "base/layout.h"

#include <ferry/data.h>
#include <stdio.h>

void bench_open(onnx_bench *bench, const char *name, ferry_onnx_options options) {
    memset(bench, 0, sizeof *bench);
    test_hooks_init(&bench->hooks);
    options.struct_size = sizeof options;

    const char *path =
        strstr(name, ".onnx") ? name : zone_format(&bench->zone, "tests/onnx/%s.onnx", name);
    ASSERT_OK(ferry_onnx_load(path, &options, &bench->hooks.hooks, &bench->model, &error));
    bench->program = ferry_program_create(0, &bench->hooks.hooks);
}

void bench_close(onnx_bench *bench) {
    ferry_executor_destroy(bench->executor);
    ferry_program_destroy(bench->program);
    ferry_onnx_destroy(bench->model);
    zone_release(&bench->zone);
    ck_assert_int_eq(bench->hooks.live, 0);
}

void bench_feed(onnx_bench *bench, ferry_type type, ferry_shape shape, const void *data) {
    size_t index = bench->input_count++;
    size_t size = (size_t)ferry_shape_count(&shape) * ferry_type_size(type);
    bench->inputs[index].type = type;
    bench->inputs[index].shape = shape;
    bench->inputs[index].feed =
        (ferry_feed){index ? "labels" : "x", zone_copy(&bench->zone, data, size), size};
}

void bench_feed_family(onnx_bench *bench, const char *family) {
    for (int i = 0; i < 2; i++) {
        numbers read = family_numbers(family, i ? "labels" : "x");
        ferry_type type = i ? FERRY_I64 : ferry_onnx_input(bench->model, 0)->type;
        int64_t converted[MAX_NUMBERS];
        elements_convert(type, converted, FERRY_F64, read.items, (int64_t)read.count);
        bench_feed(bench, type, read.shape, converted);
    }
}

ferry_entry *bench_entry(onnx_bench *bench, const char *name, ferry_value *inputs) {
    ferry_entry *entry = ferry_entry_create(bench->program, name);
    for (size_t i = 0; i < bench->input_count; i++) {
        inputs[i] = ferry_input(entry, bench->inputs[i].feed.name, bench->inputs[i].type,
                                bench->inputs[i].shape);
    }
    return entry;
}

void bench_add_training(onnx_bench *bench) {
    ferry_value inputs[2] = {0};
    (void)bench_entry(bench, "train", inputs);
    ferry_value logits = ferry_onnx_call(bench->model, inputs[0], NULL, FERRY_ONNX_TRAINING);
    ferry_value loss = ferry_cross_entropy(logits, inputs[1]);
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.05);
    ferry_output(loss, "loss");
    ferry_minimize(loss, &optimizer);
}

void bench_add_forward(onnx_bench *bench, const char *entry, const char *tensor,
                       ferry_onnx_mode mode) {
    ferry_value inputs[2] = {0};
    (void)bench_entry(bench, entry, inputs);
    ferry_output(ferry_onnx_call(bench->model, inputs[0], tensor, mode), "y");
}

void bench_compile(onnx_bench *bench, ferry_options options) {
    options.struct_size = sizeof options;
    options.devices = options.devices ? options.devices : "cpu";
    options.threads = 1;
    ASSERT_OK(ferry_compile(bench->program, &options, &bench->executor, &error));
}

numbers numbers_of(ferry_type type, ferry_shape shape, const void *data) {
    numbers result = {.shape = shape, .count = (size_t)ferry_shape_count(&shape)};
    ck_assert_uint_le(result.count, MAX_NUMBERS);
    elements_convert(FERRY_F64, result.items, type, data, (int64_t)result.count);
    return result;
}

numbers bench_run(onnx_bench *bench, const char *entry, const char *output) {
    const ferry_tensor_report *const *port = ferry_executor_report(bench->executor, entry)->outputs;
    while (strcmp((*port)->name, output) != 0) {
        port++;
    }
    ferry_feed feeds[] = {bench->inputs[0].feed, bench->inputs[1].feed};
    ferry_fetch fetch = {output, zone_allocate(&bench->zone, (*port)->size, 1), (*port)->size};
    ASSERT_OK(ferry_run(bench->executor, entry, feeds, bench->input_count, &fetch, 1, &error));
    return numbers_of((*port)->type, (*port)->shape, fetch.data);
}

numbers bench_state(onnx_bench *bench, const char *name) {
    const ferry_state_info *state = NULL;
    for (size_t i = 0; !state || strcmp(state->name, name) != 0; i++) {
        state = ferry_executor_state(bench->executor, i);
        ck_assert_msg(state, "no state '%s'", name);
    }
    void *data = zone_allocate(&bench->zone, state->size, 1);
    ASSERT_OK(ferry_read_state(bench->executor, name, data, state->size, &error));
    return numbers_of(state->type, state->shape, data);
}

const ferry_onnx_tensor *bench_stored(const onnx_bench *bench, const char *name) {
    const ferry_onnx_tensor *weight = NULL;
    for (size_t i = 0; !weight || strcmp(weight->name, name) != 0; i++) {
        weight = ferry_onnx_weight(bench->model, i);
        ck_assert_ptr_nonnull(weight);
    }
    return weight;
}

const char *bench_trained(onnx_bench *bench) {
    const char *names = "";
    const ferry_onnx_tensor *weight = NULL;
    for (size_t i = 0; (weight = ferry_onnx_weight(bench->model, i)); i++) {
        names = weight->trained ? zone_format(&bench->zone, "%s%s ", names, weight->name) : names;
    }
    return names;
}

numbers family_numbers(const char *family, const char *part) {
    char path[128];
    (void)snprintf(path, sizeof path, "tests/onnx/families/%s.%s.npy", family, part);
    ferry_array *array = NULL;
    ASSERT_OK(ferry_array_open(path, NULL, NULL, &array, &error));
    numbers result = {.shape = ferry_array_describe(array)->shape};
    result.count = (size_t)ferry_shape_count(&result.shape);
    ck_assert_uint_le(result.count, MAX_NUMBERS);
    ASSERT_OK(
        ferry_array_read(array, FERRY_F64, result.items, result.count * sizeof(double), &error));
    ferry_array_close(array);
    return result;
}

bool numbers_equal(const numbers *a, const numbers *b) {
    bool equal = shape_equal(&a->shape, &b->shape);
    for (size_t i = 0; equal && i < a->count; i++) {
        equal = a->items[i] == b->items[i];
    }
    return equal;
}
