/* Files that are damaged, beyond a limit, or point outside their folder; and running out of memory.
 */
#include "formats/atomic_file.h"
#include "formats/onnx/model.h"
#include "tests/support/onnx_bench.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char MLP[] = "tests/onnx/families/mlp.script.onnx";

/* Applies the model to zeros of its first input's shape, but with `rows` rows. */
static ferry_status apply(const ferry_onnx *model, const ferry_hooks *hooks, int64_t rows,
                          ferry_error *error) {
    ferry_program *program = ferry_program_create(0, hooks);
    const ferry_onnx_tensor *input = ferry_onnx_input(model, 0);
    ferry_shape shape = input->shape;
    shape.dims[0] = rows;
    ferry_value x = ferry_input(ferry_entry_create(program, "run"), "x", input->type, shape);
    ferry_output(ferry_onnx_call(model, x, NULL, FERRY_ONNX_TRAINING), "y");
    ferry_status status = ferry_program_status(program, error);
    ferry_program_destroy(program);
    return status;
}

static ferry_status load_and_apply(const char *path, ferry_onnx_options options,
                                   const ferry_hooks *hooks, int64_t rows, ferry_error *error) {
    ferry_onnx *model = NULL;
    TRY(ferry_onnx_load(path, &options, hooks, &model, error));
    ferry_status status = apply(model, hooks, rows, error);
    ferry_onnx_destroy(model);
    return status;
}

/* In 32 bits, a huge tensor is refused before its other fault is reached. */
#define IF_IT_FITS(words) (SIZE_MAX > UINT32_MAX ? (words) : "too large")

static const struct refusal {
    const char *name;
    int64_t rows;
    ferry_status status;
    const char *words;
} REFUSALS[] = {
    {"missing_ops", 2, FERRY_ERROR_UNSUPPORTED,
     "lacks these ops: Det (2), NonZero (1), local.Mine (1), Relu with 'leak' (1)"},
    {"old_op", 2, FERRY_ERROR_UNSUPPORTED, "Tile before opset 6 (1)"},
    {"new_opset", 2, FERRY_ERROR_UNSUPPORTED, "opset 99"},
    {"cycle", 2, FERRY_ERROR_PROGRAM, "'y' is computed from itself"},
    {"undefined", 2, FERRY_ERROR_PROGRAM, "'nowhere' is used before anything defines it"},
    {"blocked_layout", 2, FERRY_ERROR_UNSUPPORTED, "save it at the level ORT_ENABLE_EXTENDED"},
    {"branch_on_data", 2, FERRY_ERROR_PROGRAM, "gate/If in entry 'run': this If branches on"},
    {"loop_on_data", 2, FERRY_ERROR_PROGRAM, "search/Loop in entry 'run': the length of this Loop"},
    {"endless_loop", 2, FERRY_ERROR_PROGRAM, "unrolled, the model has more than"},
    {"loop_without_body", 2, FERRY_ERROR_PROGRAM, "has no body with its inputs and outputs"},
    {"recursion", 2, FERRY_ERROR_UNSUPPORTED, "nest more than 32 deep"},
    {"rank", 2, FERRY_ERROR_UNSUPPORTED, "rank 9"},
    {"overflow", 2, FERRY_ERROR_PROGRAM, "too large"},
    {"short_data", 2, FERRY_ERROR_PROGRAM, IF_IT_FITS("the data of 'w' does not fit")},
    {"zero_scale", 2, FERRY_ERROR_PROGRAM, "the scale 's' holds 0, but must be finite and above 0"},
    {"negative_scale", 2, FERRY_ERROR_PROGRAM, "the scale 's' holds -0.5"},
    {"integer_scale", 2, FERRY_ERROR_PROGRAM, "the scale 's' is i32"},
    {"nan_scale", 2, FERRY_ERROR_PROGRAM, "the scale 's' holds nan"},
    {"scale_count", 2, FERRY_ERROR_PROGRAM, "the scales must have shape [2], not [3]"},
    {"scale_axis", 2, FERRY_ERROR_PROGRAM, "axis 2 is out of range"},
    {"zero_point_type", 2, FERRY_ERROR_PROGRAM, "the zero points must be i8, not u8"},
    {"zero_point_bits", 2, FERRY_ERROR_PROGRAM, "differ in their number of bits"},
    {"zero_point_count", 2, FERRY_ERROR_PROGRAM, "the zero points must have shape [2], not [3]"},
    {"zero_point_range", 2, FERRY_ERROR_PROGRAM, "'z' holds 300, which is no u8"},
    {"block_size", 2, FERRY_ERROR_PROGRAM, "with a block size of 8 along axis 0"},
    {"negative_block_size", 2, FERRY_ERROR_PROGRAM, "its block size is -16"},
    {"odd_block_size", 2, FERRY_ERROR_PROGRAM, "its block size is not a power of two"},
    {"other_block_size", 2, FERRY_ERROR_PROGRAM,
     "it has 4 scales, but its block size gives blocks of shape [2, 1]"},
    {"short_blocks", 2, FERRY_ERROR_PROGRAM, "its weights must be 32 bytes"},
    {"short_zero_points", 2, FERRY_ERROR_PROGRAM, "its zero points must be 2 bytes"},
    {"mode", 2, FERRY_ERROR_PROGRAM, "lacks mode 'mirror'"},
    {"shape_from_data", 2, FERRY_ERROR_PROGRAM, "must be a constant"},
    {"shape_arithmetic", 2, FERRY_ERROR_PROGRAM, IF_IT_FITS("shape arithmetic takes more than")},
    {"long_sequence", 2, FERRY_ERROR_PROGRAM, "unrolled, the model has more than"},
    {"mixed_rows", 3, FERRY_ERROR_PROGRAM, "node 'y/softmax' mixes rows"},
    {"mixed_after_lookup", 4, FERRY_ERROR_PROGRAM, "node 'y/softmax' mixes rows"},
    {"mixed_by_batch_norm", 3, FERRY_ERROR_PROGRAM, "export with an open batch"},
};

START_TEST(a_refusal_names_its_cause) {
    const struct refusal *refusal = &REFUSALS[_i];
    char path[128];
    (void)snprintf(path, sizeof path, "tests/onnx/refused/%s.onnx", refusal->name);
    ferry_onnx_options options = FERRY_ONNX_OPTIONS(.train = NULL);
    ASSERT_FAILS(load_and_apply(path, options, NULL, refusal->rows, &error), refusal->status,
                 refusal->words);
    if (refusal->rows != 2) {
        ASSERT_OK(load_and_apply(path, options, NULL, 2, &error));
    }
}
END_TEST

START_TEST(only_pytorch_may_squeeze_a_longer_axis) {
    onnx_bench bench;
    bench_open(&bench, "refused/long_squeeze", FERRY_ONNX_OPTIONS(.train = NULL));
    ASSERT_FAILS(apply(bench.model, NULL, 2, &error), FERRY_ERROR_PROGRAM, "longer than 1");
    bench.model->file->producer = "pytorch";
    ferry_value x =
        ferry_input(ferry_entry_create(bench.program, "run"), "x", FERRY_F32, FERRY_SHAPE(5, 1, 3));
    ferry_shape shape = ferry_shape_of(ferry_onnx_call(bench.model, x, NULL, FERRY_ONNX_TRAINING));
    ck_assert(shape_equal(&shape, &FERRY_SHAPE(5, 3)));
    bench_close(&bench);
}
END_TEST

static ferry_status apply_two(ferry_shape first, ferry_shape second, ferry_type type,
                              size_t input_count, ferry_error *error) {
    onnx_bench bench;
    bench_open(&bench, "tuning/two_inputs", FERRY_ONNX_OPTIONS(.train = NULL));
    ck_assert_str_eq(ferry_onnx_input(bench.model, 1)->symbols[0], "rows");
    ck_assert(!ferry_onnx_input(bench.model, 1)->decides_shape);
    ck_assert(ferry_onnx_input(bench.model, 2)->decides_shape);
    ferry_entry *entry = ferry_entry_create(bench.program, "run");
    ferry_value inputs[] = {ferry_input(entry, "a", type, first),
                            ferry_input(entry, "b", FERRY_F32, second),
                            ferry_constant(entry, FERRY_I64, FERRY_SHAPE(2), (int64_t[]){1, -1})};
    ferry_value result;
    ferry_onnx_apply(bench.model, entry, FERRY_ONNX_EVALUATION, inputs, input_count, NULL, &result,
                     1);
    ferry_status status = ferry_program_status(bench.program, error);
    ck_assert(status != FERRY_OK || ferry_shape_of(result).dims[1] == 2 * first.dims[0]);
    bench_close(&bench);
    return status;
}

START_TEST(inputs_bind_open_dimensions_and_must_fit) {
    ferry_shape rows = FERRY_SHAPE(3, 2);
    ASSERT_OK(apply_two(rows, rows, FERRY_F32, 3, &error));
    ASSERT_FAILS(apply_two(rows, FERRY_SHAPE(1, 2), FERRY_F32, 3, &error), FERRY_ERROR_PROGRAM,
                 "'rows' is 1 in input 'b', but was 3");
    ASSERT_FAILS(apply_two(FERRY_SHAPE(3, 1), rows, FERRY_F32, 3, &error), FERRY_ERROR_PROGRAM,
                 "input 'a' takes f32 [-1, 2], not f32 [3, 1]");
    ASSERT_FAILS(apply_two(rows, rows, FERRY_F64, 3, &error), FERRY_ERROR_PROGRAM, "not f64");
    ASSERT_FAILS(apply_two(rows, rows, FERRY_F32, 2, &error), FERRY_ERROR_PROGRAM,
                 "takes 3 inputs");
}
END_TEST

START_TEST(no_truncated_file_loads) {
    mapped_file *file;
    ASSERT_OK(file_map(MLP, false, NULL, &file, &error));
    size_t loaded = 0;
    for (size_t size = 0; size <= file->size; size++) {
        ferry_onnx *model = NULL;
        loaded += ferry_onnx_parse(file->data, size, NULL, NULL, &model, NULL) == FERRY_OK;
        ferry_onnx_destroy(model);
    }
    ck_assert_uint_eq(loaded, 1);
    mapped_file_release(file);
}
END_TEST

/* Puts a message's key and length before the bytes in [*start, end). */
static void wrap(uint8_t **start, const uint8_t *end, uint8_t field) {
    size_t size = (size_t)(end - *start);
    *start -= 5;
    (*start)[0] = (uint8_t)(field << 3 | 2);
    for (int i = 0; i < 4; i++) {
        (*start)[1 + i] = (uint8_t)((size >> (7 * i) & 0x7f) | (i < 3 ? 0x80 : 0));
    }
}

START_TEST(deep_and_wide_messages_are_refused_before_they_are_parsed) {
    size_t size = 2 * (size_t)MAX_MESSAGE_FIELDS + 16;
    uint8_t *bytes = malloc(size);
    ck_assert_ptr_nonnull(bytes);
    const uint8_t *end = bytes + size;
    uint8_t *start = bytes + size;
    for (int level = 0; level < 100000; level++) {
        wrap(&start, end, 6); /* an attribute's graph */
        wrap(&start, end, 5); /* a node's attribute */
        wrap(&start, end, 1); /* a graph's node */
    }
    wrap(&start, end, 7);
    ferry_onnx *model = NULL;
    ASSERT_FAILS(ferry_onnx_parse(start, (size_t)(end - start), NULL, NULL, &model, &error),
                 FERRY_ERROR_UNSUPPORTED, "nest more than 100 deep");
    for (start = bytes + size; start > bytes + 8; start -= 2) {
        memcpy(start - 2, (uint8_t[]){1 << 3 | 2, 0}, 2); /* an empty node */
    }
    wrap(&start, end, 7);
    ASSERT_FAILS(ferry_onnx_parse(start, (size_t)(end - start), NULL, NULL, &model, &error),
                 FERRY_ERROR_UNSUPPORTED, "fields");
    free(bytes);
}
END_TEST

static void write_model(const Onnx__Model *file, const char *path) {
    uint8_t *bytes = malloc(onnx__model__get_packed_size(file));
    ck_assert_ptr_nonnull(bytes);
    ASSERT_OK(
        file_replace(path, &(file_piece){bytes, onnx__model__pack(file, bytes), NULL}, 1, &error));
    free(bytes);
}

/* ---- Tests in a folder of their own, which has "model" and "outside" in it ---- */

static char folder[256];
static onnx_bench original;

static const char *in_folder(const char *name) {
    return zone_format(&original.zone, "%s/%s", folder, name);
}

static void enter_folder(void) {
    (void)snprintf(folder, sizeof folder, BUILD_DIRECTORY "/onnx-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    bench_open(&original, MLP, FERRY_ONNX_OPTIONS(.train = NULL));
    const ProtobufCBinaryData *raw = &original.model->file->graph->initializers[0]->raw;
    const char *const files[] = {"model/inner/data", "model-outside/data"};
    ck_assert_int_eq(mkdir(in_folder("model"), 0700) | mkdir(in_folder("model/inner"), 0700) |
                         mkdir(in_folder("model-outside"), 0700),
                     0);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        file_piece pieces[] = {{"odd", 3, NULL}, {raw->data, raw->len, NULL}};
        ASSERT_OK(file_replace(in_folder(files[i]), pieces, 2, &error));
    }
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static void leave_folder(void) {
    bench_close(&original);
    ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

/* Writes the model with its first weight at this place, and loads it through `name`. */
static ferry_status load_external(const char *location, const char *offset, const char *name,
                                  ferry_error *error) {
    Onnx__Tensor *tensor = original.model->file->graph->initializers[0];
    Onnx__Pair pairs[] = {ONNX__PAIR__INIT, ONNX__PAIR__INIT};
    pairs[0].key = "location";
    pairs[0].value = (char *)location;
    pairs[1].key = "offset";
    pairs[1].value = (char *)offset;
    Onnx__Tensor kept = *tensor;
    tensor->has_raw = false;
    tensor->has_location = true;
    tensor->location = 1;
    tensor->external = (Onnx__Pair *[]){&pairs[0], &pairs[1]};
    tensor->n_external = 2;
    write_model(original.model->file, in_folder("model/m.onnx"));
    *tensor = kept;
    ferry_onnx *model = NULL;
    TRY(ferry_onnx_load(in_folder(name), NULL, NULL, &model, error));
    ck_assert_mem_eq(ferry_onnx_weight(model, 0)->data, kept.raw.data, kept.raw.len);
    ferry_onnx_destroy(model);
    return FERRY_OK;
}

START_TEST(external_data_is_read_from_the_models_folder) {
    enter_folder();
    const char *name = "model/m.onnx";
    ck_assert_int_eq(symlink("inner/data", in_folder("model/link")), 0);
    ASSERT_OK(load_external("inner/data", "3", name, &error));
    ASSERT_OK(load_external("./link", "3", name, &error));
    ASSERT_FAILS(load_external("inner/data", "4", name, &error), FERRY_ERROR_FILE, "truncated");
    ASSERT_FAILS(load_external("inner/data", "-3", name, &error), FERRY_ERROR_PROGRAM, "offset");
    ASSERT_FAILS(load_external("inner/data", "18446744073709551619", name, &error),
                 FERRY_ERROR_PROGRAM, "offset");
    ASSERT_FAILS(load_external("absent", "3", name, &error), FERRY_ERROR_FILE, "model/absent");
    ASSERT_FAILS(load_external("inner", "3", name, &error), FERRY_ERROR_FILE, "not a plain file");

    /* As a download cache lays it out: both are links into one store. */
    ck_assert_int_eq(symlink("../model/m.onnx", in_folder("model-outside/m.onnx")), 0);
    ck_assert_int_eq(symlink("../model/inner/data", in_folder("model-outside/weights")), 0);
    ASSERT_OK(load_external("weights", "3", "model-outside/m.onnx", &error));
    leave_folder();
}
END_TEST

START_TEST(external_data_cannot_leave_the_folder) {
    enter_folder();
    ck_assert_int_eq(symlink("../model-outside/data", in_folder("model/file_link")), 0);
    ck_assert_int_eq(symlink("../model-outside", in_folder("model/folder_link")), 0);
    char *absolute = realpath(in_folder("model-outside/data"), NULL);
    const char *const locations[] = {"../model-outside/data", "inner/../../model-outside/data",
                                     absolute, "file_link", "folder_link/data"};
    for (size_t i = 0; i < COUNT_OF(locations); i++) {
        ASSERT_FAILS(load_external(locations[i], "3", "model/m.onnx", &error), FERRY_ERROR_FILE,
                     "outside the model's folder");
    }
    free(absolute);
    leave_folder();
}
END_TEST

/* Thirty functions, each of which calls the next twice, stand for a billion nodes. */
START_TEST(functions_cannot_multiply_without_bound) {
    enter_folder();
    enum {
        COUNT = 30
    };
    Onnx__Function functions[COUNT];
    Onnx__Function *list[COUNT];
    Onnx__Node calls[COUNT];
    Onnx__Node *bodies[COUNT][2];
    for (size_t i = 0; i < COUNT; i++) {
        functions[i] = (Onnx__Function)ONNX__FUNCTION__INIT;
        calls[i] = (Onnx__Node)ONNX__NODE__INIT;
        functions[i].name = calls[i].op = zone_format(&original.zone, "f%zu", i);
        bodies[i][0] = bodies[i][1] = &calls[(i + 1) % COUNT];
        functions[i].nodes = bodies[i];
        functions[i].n_nodes = i + 1 < COUNT ? 2 : 0;
        list[i] = &functions[i];
    }
    Onnx__Model *file = original.model->file;
    file->functions = list;
    file->n_functions = COUNT;
    file->graph->nodes[0] = &calls[0];
    write_model(file, in_folder("m.onnx"));
    ferry_onnx *model = NULL;
    ASSERT_FAILS(ferry_onnx_load(in_folder("m.onnx"), NULL, NULL, &model, &error),
                 FERRY_ERROR_UNSUPPORTED, "more than 500000 nodes");
    leave_folder();
}
END_TEST

START_TEST(a_save_keeps_the_fields_that_ferry_does_not_read) {
    enter_folder();
    bench_feed_family(&original, "mlp");
    bench_add_training(&original);
    bench_compile(&original, FERRY_OPTIONS(.threads = 1));
    ASSERT_OK(ferry_onnx_save(original.model, original.executor, in_folder("m.onnx"), &error));
    mapped_file *before;
    mapped_file *after;
    ASSERT_OK(file_map(MLP, false, NULL, &before, &error));
    ASSERT_OK(file_map(in_folder("m.onnx"), false, NULL, &after, &error));
    ck_assert_uint_eq(after->size, before->size);
    ck_assert_ptr_nonnull(memmem(after->data, after->size, "pytorch", 7));
    mapped_file_release(before);
    mapped_file_release(after);

    ferry_status status = FERRY_ERROR_MEMORY;
    for (long failing = 1; status == FERRY_ERROR_MEMORY; failing++) {
        original.hooks.failing_allocation = original.hooks.allocations + failing;
        status = ferry_onnx_save(original.model, original.executor, in_folder("m.onnx"), NULL);
        ck_assert((status == FERRY_OK) ==
                  (original.hooks.allocations < original.hooks.failing_allocation));
    }
    ck_assert_int_eq(status, FERRY_OK);
    leave_folder();
}
END_TEST

static const struct hungry_case {
    const char *path;
    int64_t classes;
} HUNGRY_CASES[] = {
    {"tests/onnx/tuning/tied.onnx", 4},         {"tests/onnx/tuning/tied_batch.onnx", 0},
    {"tests/onnx/quantized/dense.qop.onnx", 4}, {"tests/onnx/quantized/dense.nbits.onnx", 4},
    {"tests/onnx/heads/maps.onnx", 4},          {"tests/onnx/heads/slim.onnx", 4},
    {"tests/onnx/cases/quantize.2.onnx", 0},    {"tests/onnx/cases/control.2.onnx", 0},
    {"tests/onnx/cases/resizing.1.onnx", 0},    {"tests/onnx/cases/recurrent.2.onnx", 0}};

START_TEST(each_allocation_may_fail) {
    const struct hungry_case *hungry = &HUNGRY_CASES[_i];
    for (long failing = 1;; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_onnx_options options = FERRY_ONNX_OPTIONS(.classes = hungry->classes);
        ferry_error error = {FERRY_OK, ""};
        ferry_status status = load_and_apply(hungry->path, options, &hooks.hooks, 3, &error);
        bool reached = hooks.allocations >= failing;
        ck_assert_msg(hooks.live == 0 && status == (reached ? FERRY_ERROR_MEMORY : FERRY_OK),
                      "allocation %ld: status %d, %s", failing, (int)status, error.message);
        if (!reached) {
            break;
        }
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_refusal_names_its_cause, 0, (int)COUNT_OF(REFUSALS));
    tcase_add_test(tests, only_pytorch_may_squeeze_a_longer_axis);
    tcase_add_test(tests, inputs_bind_open_dimensions_and_must_fit);
    tcase_add_test(tests, no_truncated_file_loads);
    tcase_add_test(tests, deep_and_wide_messages_are_refused_before_they_are_parsed);
    tcase_add_test(tests, external_data_is_read_from_the_models_folder);
    tcase_add_test(tests, external_data_cannot_leave_the_folder);
    tcase_add_test(tests, functions_cannot_multiply_without_bound);
    tcase_add_test(tests, a_save_keeps_the_fields_that_ferry_does_not_read);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, (int)COUNT_OF(HUNGRY_CASES));
}
