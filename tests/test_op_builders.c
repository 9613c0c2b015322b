/* What the builders add to their ops: other ranks, complex numbers, options, and errors. */
#include "tests/support/values.h"

#include <math.h>

#define F32(shape, ...) constant_of(entry, FERRY_F32, (shape), NUMBERS(__VA_ARGS__))
#define C64(shape, ...) constant_of(entry, FERRY_C64, (shape), NUMBERS(__VA_ARGS__))
#define BOOLS(shape, ...) constant_of(entry, FERRY_BOOL, (shape), NUMBERS(__VA_ARGS__))
#define RANDOM(...) random_constant(entry, FERRY_F64, FERRY_SHAPE(__VA_ARGS__))
#define S FERRY_SHAPE

static ferry_value gradient_of_sum(ferry_value y, ferry_value x) {
    ferry_value gradient;
    ferry_gradients(ferry_sum(y, FERRY_ALL_AXES, false), &x, 1, &gradient);
    return gradient;
}

START_TEST(matmul_takes_vectors) {
    ferry_entry *entry = scratch_begin();
    ferry_value vector = F32(S(2), 1, 10), matrix = F32(S(2, 2), 1, 2, 3, 4);
    ferry_value stack = F32(S(2, 2, 1), 1, 2, 3, 4);
    ASSERT_ELEMENTS(ferry_matmul(vector, vector), FERRY_SCALAR, 101);
    ASSERT_ELEMENTS(ferry_matmul(vector, matrix), S(2), 31, 42);
    ASSERT_ELEMENTS(ferry_matmul(matrix, vector), S(2), 21, 43);
    ASSERT_ELEMENTS(ferry_matmul(vector, stack), S(2, 1), 21, 43);
    ASSERT_ELEMENTS(ferry_matmul(ferry_transpose(matrix, 0, 1), vector), S(2), 31, 42);
    ASSERT_ELEMENTS(ferry_linear(vector, matrix, vector), S(2), 22, 53);
    scratch_end(entry);
}

START_TEST(transposes_and_batches_cost_no_copy_or_sum) {
    ferry_entry *entry = scratch_begin();
    ferry_value weight = RANDOM(6, 4), stack = RANDOM(2, 5, 6), sources[] = {weight, stack};
    ferry_value y = ferry_matmul(RANDOM(2, 3, 4), ferry_transpose(weight, 0, 1));
    y = ferry_tanh(ferry_matmul(y, ferry_transpose(stack, 1, 2)));
    ferry_value gradients[2];
    ferry_gradients(ferry_sum(y, FERRY_ALL_AXES, false), sources, 2, gradients);
    ck_assert_uint_eq(nodes_of(entry, "copy"), 0);
    ck_assert_uint_eq(nodes_of(entry, "matmul"), 5);
    ck_assert_uint_eq(nodes_of(entry, "sum"), 1);
    for (size_t at = 0; at < 2; at++) {
        ck_assert(operand_is_dense((ferry_operand[]){build_layout(gradients[at])}));
    }
    scratch_end(entry);
}

START_TEST(scalars_and_empty_tensors_pass_through_builders) {
    ferry_entry *entry = scratch_begin();
    ferry_value x = F32(FERRY_SCALAR, 3), empty = ferry_full(entry, FERRY_F32, S(0, 2, 3), 1);
    ASSERT_ELEMENTS(ferry_softmax(x, -1), FERRY_SCALAR, 1);
    ASSERT_ELEMENTS(ferry_cumsum(x, 0), FERRY_SCALAR, 3);
    ASSERT_ELEMENTS(ferry_argmax(x, -1, true), FERRY_SCALAR, 0);
    ASSERT_ELEMENTS(ferry_mean(x, FERRY_AXES(0), true), FERRY_SCALAR, 3);
    ferry_value weight = ferry_full(entry, FERRY_F32, S(1, 3), 1);
    ferry_value y = ferry_batch_norm(empty, FERRY_NONE, FERRY_NONE, 1e-5, NULL, NULL);
    y = ferry_layer_norm(ferry_attention(y, y, y, FERRY_NONE, 1, true), 1, x, x, 1e-5);
    y = ferry_linear(ferry_max_pool(y, &FERRY_WINDOW(.size = S(1))), weight, x);
    ASSERT_ELEMENTS(ferry_sum(y, FERRY_AXES(0), false), S(2, 1), 0, 0);
    ASSERT_ELEMENTS(gradient_of_sum(y, weight), S(1, 3), 0, 0, 0);
    ASSERT_ELEMENTS(gradient_of_sum(y, x), FERRY_SCALAR, 0);
    scratch_end(entry);
}

START_TEST(integers_stay_exact) {
    ferry_entry *entry = scratch_begin();
    int64_t big = (INT64_C(1) << 62) + 1;
    ferry_value x = ferry_add(ferry_full_integer(entry, FERRY_I64, FERRY_SCALAR, big),
                              ferry_arange(entry, FERRY_I64, 3));
    ck_assert_int_eq(((const int64_t *)elements_of(ferry_floor(x)))[2], big + 2);
    ck_assert_int_eq(*(const int64_t *)elements_of(ferry_argmax(x, -1, false)), 2);
    ck_assert_int_eq(*(const int64_t *)elements_of(ferry_clamp(x, FERRY_NONE, FERRY_NONE)), big);
    ck_assert_int_eq(*(const int64_t *)elements_of(ferry_sum(x, FERRY_ALL_AXES, false)),
                     (int64_t)(3 * (uint64_t)big + 3));
    ck_assert_uint_eq(*(const uint64_t *)elements_of(ferry_full(entry, FERRY_U64, S(1), 1e30)),
                      UINT64_MAX);
    ASSERT_ELEMENTS(ferry_full(entry, FERRY_I8, S(1), -300), S(1), -128);
    scratch_end(entry);
}

START_TEST(gradients_at_ties_are_pytorchs) {
    ferry_entry *entry = scratch_begin();
    ferry_value x = F32(S(4), -1, 0, 2, 2), zero = ferry_scalar(x, 0), two = ferry_scalar(x, 2);
    ferry_value image = ferry_reshape(x, S(1, 1, 4));
    ASSERT_ELEMENTS(gradient_of_sum(ferry_relu(x), x), S(4), 0, 0, 1, 1);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_abs(x), x), S(4), -1, 0, 1, 1);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_maximum(x, zero), x), S(4), 0, 0.5, 1, 1);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_clamp(x, zero, two), x), S(4), 0, 1, 1, 1);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_max(x, FERRY_ALL_AXES, false), x), S(4), 0, 0, 0.5, 0.5);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_prod(x, FERRY_ALL_AXES, false), x), S(4), 0, -4, 0, 0);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_pow(x, two), x), S(4), -2, 0, 4, 4);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_pow(x, zero), x), S(4), 0, 0, 0, 0);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_pow(zero, two), two), FERRY_SCALAR, 0);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_max_pool(image, &FERRY_WINDOW(.size = S(2))), x), S(4), 0,
                    1, 1, 0);
    x = F32(S(3), -1, 0, 1000);
    ASSERT_ELEMENTS(ferry_elu(x, 2), S(3), 2 * expm1(-1), 0, 1000);
    ASSERT_ELEMENTS(gradient_of_sum(ferry_elu(x, 2), x), S(3), 2 * exp(-1), 2, 1);
    scratch_end(entry);
}

START_TEST(complex_arithmetic) {
    ferry_entry *entry = scratch_begin();
    ferry_value a = C64(S(2), 1, 2, 3, -4), b = C64(FERRY_SCALAR, 0, 2);
    ASSERT_ELEMENTS(ferry_add(a, b), S(2), 1, 4, 3, -2);
    ASSERT_ELEMENTS(ferry_sub(a, b), S(2), 1, 0, 3, -6);
    ASSERT_ELEMENTS(ferry_neg(a), S(2), -1, -2, -3, 4);
    ASSERT_ELEMENTS(ferry_conj(a), S(2), 1, -2, 3, 4);
    ASSERT_ELEMENTS(ferry_abs(C64(S(2), 0, 0, 3e30, -4e30)), S(2), 0, 5e30);
    ASSERT_ELEMENTS(ferry_sum(a, FERRY_ALL_AXES, false), FERRY_SCALAR, 4, -2);
    ASSERT_ELEMENTS(ferry_sum(b, FERRY_ALL_AXES, false), FERRY_SCALAR, 0, 2);
    ASSERT_ELEMENTS(ferry_mean(a, FERRY_AXES(-1), true), S(1), 2, -1);
    ASSERT_ELEMENTS(ferry_where(BOOLS(S(2), 0, 1), a, b), S(2), 0, 2, 3, -4);
    ASSERT_ELEMENTS(ferry_concat((ferry_value[]){a, a}, 2, -1), S(4), 1, 2, 3, -4, 1, 2, 3, -4);
    ASSERT_ELEMENTS(ferry_cast(a, FERRY_I32), S(2), 1, 3);
    ASSERT_ELEMENTS(ferry_cast(F32(S(1), INFINITY), FERRY_C64), S(1), INFINITY, 0);
    ASSERT_ELEMENTS(ferry_full(entry, FERRY_C64, S(2), 7), S(2), 7, 0, 7, 0);
    ck_assert_uint_eq(nodes_of(entry, "complex_mul"), 0);
    ASSERT_ELEMENTS(ferry_mul(a, b), S(2), -4, 2, 8, 6);
    ck_assert_uint_eq(nodes_of(entry, "complex_mul"), 1);
    ASSERT_ELEMENTS(ferry_div(a, b), S(2), 1, -0.5, -2, -1.5);
    ASSERT_ELEMENTS(ferry_div(C64(S(1), 2e30, 0), C64(S(1), 1e30, 1e30)), S(1), 1, -1);
    scratch_end(entry);
}

static ferry_value padded(ferry_value x, int64_t before, int64_t after, ferry_pad_mode mode) {
    return ferry_pad(x, S(before), S(after), mode, FERRY_NONE);
}

START_TEST(pad_modes) {
    ferry_entry *entry = scratch_begin();
    ferry_value x = F32(S(3), 1, 2, 3);
    ASSERT_ELEMENTS(padded(x, 1, -1, FERRY_PAD_CONSTANT), S(3), 0, 1, 2);
    ASSERT_ELEMENTS(padded(x, -1, -1, FERRY_PAD_CONSTANT), S(1), 2);
    ASSERT_ELEMENTS(padded(x, 2, 1, FERRY_PAD_EDGE), S(6), 1, 1, 1, 2, 3, 3);
    ASSERT_ELEMENTS(padded(x, 4, 1, FERRY_PAD_WRAP), S(8), 3, 1, 2, 3, 1, 2, 3, 1);
    ASSERT_ELEMENTS(padded(x, 4, 2, FERRY_PAD_REFLECT), S(9), 1, 2, 3, 2, 1, 2, 3, 2, 1);
    ASSERT_ELEMENTS(padded(x, -2, 2, FERRY_PAD_REFLECT), S(3), 3, 3, 3);
    ASSERT_ELEMENTS(ferry_pad(x, S(0), S(1), FERRY_PAD_CONSTANT, F32(S(1), 9)), S(4), 1, 2, 3, 9);
    ferry_fill_(padded(x, 0, 0, FERRY_PAD_EDGE), 0);
    ASSERT_ELEMENTS(x, S(3), 1, 2, 3);
    scratch_end(entry);
}

static ferry_value transposed_conv(ferry_entry *entry, int64_t before, int64_t after) {
    ferry_window window =
        FERRY_WINDOW(.stride = S(2), .padding = S(before), .padding_after = S(after));
    return ferry_conv_transpose(F32(S(1, 1, 2), 1, 2), F32(S(1, 1, 3), 1, 10, 100), F32(S(1), 0.5),
                                &window);
}

START_TEST(windows_fill_in_their_defaults) {
    ferry_entry *entry = scratch_begin();
    ferry_value x = F32(S(1, 1, 2, 3), 1, 2, 3, 4, 5, 6), weight = F32(S(1, 1, 1, 2), 1, 10);
    ASSERT_ELEMENTS(ferry_conv(x, weight, FERRY_NONE, NULL), S(1, 1, 2, 2), 21, 32, 54, 65);
    ASSERT_ELEMENTS(
        ferry_conv(x, weight, FERRY_NONE, &FERRY_WINDOW(.stride = S(3), .padding = S(0, 1))),
        S(1, 1, 1, 2), 10, 3);
    ferry_window pool = FERRY_WINDOW(.size = S(2), .ceil_mode = true);
    ASSERT_ELEMENTS(ferry_max_pool(x, &pool), S(1, 1, 1, 2), 5, 6);
    ASSERT_ELEMENTS(ferry_argmax_pool(x, &pool), S(1, 1, 1, 2), 4, 5);
    ASSERT_ELEMENTS(ferry_average_pool(x, &pool), S(1, 1, 1, 2), 3, 4.5);
    pool.ceil_mode = false;
    ASSERT_ELEMENTS(ferry_max_pool(x, &pool), S(1, 1, 1, 1), 5);
    ASSERT_ELEMENTS(transposed_conv(entry, 0, 0), S(1, 1, 5), 1.5, 10.5, 102.5, 20.5, 200.5);
    ASSERT_ELEMENTS(transposed_conv(entry, 2, -1), S(1, 1, 4), 102.5, 20.5, 200.5, 0.5);
    ASSERT_ELEMENTS(transposed_conv(entry, 3, -2), S(1, 1, 4), 20.5, 200.5, 0.5, 0.5);
    ASSERT_ELEMENTS(transposed_conv(entry, -1, 3), S(1, 1, 3), 0.5, 1.5, 10.5);
    scratch_end(entry);
}

START_TEST(norms_take_any_axis_and_broadcast_factors) {
    ferry_entry *entry = scratch_begin();
    ferry_value x = F32(S(2, 2), 1, 3, 1, 3), pair = F32(S(2), 1, 10), none = FERRY_NONE;
    ferry_value column = ferry_unsqueeze(pair, 1);
    ASSERT_ELEMENTS(ferry_layer_norm(x, -1, none, pair, 0), S(2, 2), 0, 11, 0, 11);
    ASSERT_ELEMENTS(ferry_layer_norm(x, 0, column, none, 3), S(2, 2), -0.5, 0.5, -5, 5);
    ASSERT_ELEMENTS(ferry_layer_norm(x, 1, column, column, 0), S(2, 2), 0, 2, 0, 20);
    ASSERT_ELEMENTS(ferry_rms_norm(x, 0, pair, 11), S(2, 2), 0.25, 7.5, 0.25, 7.5);
    ASSERT_ELEMENTS(ferry_batch_norm_inference(x, pair, pair, 1, F32(S(2), 0, 1), F32(S(2), 3, 15)),
                    S(2, 2), 1.5, 15, 1.5, 15);
    ferry_value mean, variance;
    x = ferry_transpose(x, 0, 1);
    ASSERT_ELEMENTS(ferry_batch_norm(x, none, none, 0, &mean, &variance), S(2, 2), -1, -1, 1, 1);
    ASSERT_ELEMENTS(mean, S(2), 2, 2);
    ASSERT_ELEMENTS(variance, S(2), 1, 1);
    scratch_end(entry);
}

START_TEST(attention_takes_bool_masks_and_shared_keys) {
    ferry_entry *entry = scratch_begin();
    ferry_value query = ferry_full(entry, FERRY_F32, S(2, 3, 1), 0);
    ferry_value key = F32(S(2, 1), 5, 7), value = F32(S(2, 2, 1), 1, 3, 10, 30);
    ferry_value mask = BOOLS(S(3, 2), 1, 1, 0, 1, 0, 0);
    ASSERT_ELEMENTS(ferry_attention(query, key, value, mask, 1, false), S(2, 3, 1), 2, 3, 0, 20, 30,
                    0);
    ASSERT_ELEMENTS(ferry_attention(query, key, value, FERRY_NONE, 1, true), S(2, 3, 1), 1, 2, 2,
                    10, 20, 20);
    scratch_end(entry);
}

START_TEST(losses_are_means_of_their_terms) {
    ferry_entry *entry = scratch_begin();
    ferry_value logits = F32(S(1, 2, 2), 0, 0, log(3), 0);
    ferry_value labels = constant_of(entry, FERRY_I32, S(2), NUMBERS(0, 1));
    ASSERT_ELEMENTS(ferry_cross_entropy_each(logits, labels), S(1, 2), log(2), log(4));
    ASSERT_ELEMENTS(ferry_cross_entropy(logits, labels), FERRY_SCALAR, log(8) / 2);
    ferry_value column = F32(S(2, 1), 0, 4), target = F32(S(2), 1, 1);
    ASSERT_ELEMENTS(ferry_mse_each(column, target), S(2, 1), 1, 9);
    ASSERT_ELEMENTS(ferry_mse(column, target), FERRY_SCALAR, 5);
    ASSERT_ELEMENTS(ferry_bce(column, target), FERRY_SCALAR, (log(2) + log1p(exp(-4))) / 2);
    scratch_end(entry);
}

/* Inputs: [2, 2, 3], [2, 2, 3] and [2]. */
static size_t composite(const void *context, const ferry_value *inputs, ferry_value *outputs) {
    ferry_value x = inputs[0], w = inputs[1], pair = inputs[2];
    ferry_window window = FERRY_WINDOW(.stride = S(2), .padding = S(1), .padding_after = S(-3));
    switch (*(const int *)context) {
    case 0:
        outputs[0] = ferry_conv_transpose(x, w, pair, &window);
        outputs[1] = ferry_pad(x, S(1, -1, 4), S(0, 2, 1), FERRY_PAD_REFLECT, FERRY_NONE);
        return 2;
    case 1:
        outputs[0] = ferry_layer_norm(x, 1, ferry_unsqueeze(pair, 1), w, 1e-3);
        outputs[1] = ferry_batch_norm_inference(x, pair, pair, 1e-3, pair, ferry_exp(pair));
        return 2;
    case 2:
        ferry_batch_norm(x, pair, FERRY_NONE, 1e-3, &outputs[0], &outputs[1]);
        outputs[2] = ferry_matmul(pair, ferry_elu(w, 0.5));
        return 3;
    default:
        outputs[0] = ferry_attention(x, ferry_slice(w, 0, 0, 1, 1), w, pair, 0.7, true);
        return 1;
    }
}

START_TEST(composite_gradients_match_finite_differences) {
    ferry_entry *entry = scratch_begin();
    ferry_value inputs[] = {RANDOM(2, 2, 3), RANDOM(2, 2, 3), RANDOM(2)};
    ck_assert_double_le(gradient_error(composite, &_i, inputs, 3), 1e-7);
    scratch_end(entry);
}

static size_t complex_composite(const void *context, const ferry_value *inputs,
                                ferry_value *outputs) {
    (void)context;
    ferry_value a = inputs[0], b = ferry_add(inputs[1], ferry_scalar(a, 3));
    outputs[0] = ferry_div(ferry_conj(a), b);
    outputs[1] = ferry_abs(ferry_sub(a, b));
    outputs[2] = ferry_mean(ferry_slice(a, 1, 0, 3, 2), FERRY_AXES(0), false);
    return 3;
}

START_TEST(complex_gradients_match_finite_differences) {
    ferry_entry *entry = scratch_begin();
    ferry_value inputs[] = {random_constant(entry, FERRY_C64, S(2, 3)),
                            random_constant(entry, FERRY_C64, S(3))};
    ck_assert_double_le(gradient_error(complex_composite, NULL, inputs, 2), 1e-3);
    scratch_end(entry);
}

/* `x` is f64 [2, 3], and `image` f64 [1, 2, 4]. */
#define ASSERT_REFUSED(call, words)                                                                \
    do {                                                                                           \
        ferry_entry *entry = scratch_begin();                                                      \
        ferry_value x = RANDOM(2, 3), image = RANDOM(1, 2, 4);                                     \
        (void)x, (void)image, (void)(call);                                                        \
        scratch_end_failed(entry, (words));                                                        \
    } while (0)

START_TEST(builders_name_what_is_wrong) {
    ferry_value none = FERRY_NONE;
    ASSERT_REFUSED(ferry_matmul(x, x), "cannot multiply [2, 3] by [2, 3]");
    ASSERT_REFUSED(ferry_matmul(x, none), "input 1 is missing");
    ASSERT_REFUSED(ferry_linear(image, x, none), "of shape [2, 3] does not fit an input");
    ASSERT_REFUSED(ferry_sum(x, FERRY_AXES(1, -1), false), "[1, -1] are not distinct axes");
    ASSERT_REFUSED(ferry_mean(x, FERRY_AXES(INT64_MIN), false), "are not distinct axes");
    ASSERT_REFUSED(ferry_softmax(x, -3), "has no axis -3");
    ASSERT_REFUSED(ferry_mse(x, RANDOM(3)), "the target must have shape [2, 3], not [3]");
    ASSERT_REFUSED(ferry_exp(ferry_cast(x, FERRY_I32)), "does not take i32");
    ASSERT_REFUSED(ferry_cast(x, (ferry_type)99), "99 is not a type");
    ASSERT_REFUSED(ferry_full(entry, (ferry_type)99, S(1), 0), "99 is not a type");
    ASSERT_REFUSED(ferry_dropout(x, NULL, 0.5), "needs a name");
    ASSERT_REFUSED(ferry_dropout(x, "drop", NAN), "probability must be finite");
    ASSERT_REFUSED(ferry_conv(x, x, none, NULL), "1 to 3 spatial axes, not shape [2, 3]");
    ASSERT_REFUSED(ferry_conv(image, image, none, &(ferry_window){0}),
                   "must come from FERRY_WINDOW");
    ASSERT_REFUSED(ferry_max_pool(image, NULL), "the window's size needs one number");
    ASSERT_REFUSED(ferry_max_pool(image, &FERRY_WINDOW(.size = S(INT64_MAX))), "is too large");
    ASSERT_REFUSED(ferry_conv_transpose(image, x, none, NULL), "differ in rank");
    ASSERT_REFUSED(ferry_pad(x, S(0, -2), S(0, -2), FERRY_PAD_EDGE, none), "cannot put [0, -2]");
    ASSERT_REFUSED(ferry_pad(x, S(1), S(1), FERRY_PAD_EDGE, none), "cannot put [1] before");
    ASSERT_REFUSED(ferry_layer_norm(x, 1, RANDOM(2), none, 0), "a scale of shape [2] does not");
    ASSERT_REFUSED(ferry_attention(x, image, x, none, 1, false), "the key must have shape");
    ASSERT_REFUSED(ferry_dense(x, NULL, 4), "a layer needs a name");
    ASSERT_REFUSED(ferry_batch_norm_layer(RANDOM(1, 3), "norm", true), "more than one value");
    ASSERT_REFUSED(
        ferry_conv_layer(image, "conv", 4, &FERRY_WINDOW(.size = S(1), .groups = 3), true),
        "in 3 groups");
    ASSERT_REFUSED(gradient_of_sum(gradient_of_sum(ferry_tanh(x), x), x), "no second derivative");
}

/* A small network with one of everything, on values that may all be missing. */
static void build_everything(ferry_entry *entry) {
    ferry_value tokens = ferry_input(entry, "tokens", FERRY_I64, S(2, 4));
    ferry_value table = ferry_embedding_table(entry, "table", 5, 4, 1);
    ferry_value x = ferry_rms_norm_layer(ferry_embedding(table, tokens), "rms", 1e-5);
    ferry_value turned = ferry_view_as_complex(ferry_reshape(x, S(2, 4, 2, 2)));
    turned = ferry_concat((ferry_value[]){ferry_div(turned, turned), turned}, 2, -1);
    x = ferry_attention(ferry_abs(turned), x, x, ferry_is_nan(x), 0.5, true);
    x = ferry_conv_layer(x, "conv", 4, &FERRY_WINDOW(.size = S(3), .padding = S(1)), true);
    x = ferry_dropout(ferry_batch_norm_layer(x, "batch", true), "drop", 0.1);
    x = ferry_conv_transpose(x, ferry_full(entry, FERRY_F32, S(4, 4, 2), 1), FERRY_NONE, NULL);
    x = ferry_pad(x, S(0, 0, 1), S(0, 0, 2), FERRY_PAD_REFLECT, FERRY_NONE);
    x = ferry_average_pool(x, &FERRY_WINDOW(.size = S(2)));
    x = ferry_scatter(x, 2, ferry_unsqueeze(tokens, 2), ferry_max(x, FERRY_AXES(2), true),
                      FERRY_SCATTER_REPLACE);
    x = ferry_dense(ferry_layer_norm_layer(ferry_cumsum(x, 1), "layer", 1e-5), "dense", 4);
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_ADAMW, 1e-3);
    ferry_minimize(ferry_cross_entropy(ferry_linear(x, table, FERRY_NONE), tokens), &optimizer);
}

START_TEST(builders_survive_each_failed_allocation) {
    build_everything(NULL);
    for (long failing = 1;; failing++) {
        test_hooks hooks;
        test_hooks_init(&hooks);
        hooks.failing_allocation = failing;
        ferry_program *program = ferry_program_create(0, &hooks.hooks);
        build_everything(ferry_entry_create(program, "train"));
        ferry_error error = {FERRY_OK, ""};
        ferry_status status = program ? ferry_program_status(program, &error) : FERRY_ERROR_MEMORY;
        ferry_program_destroy(program);
        ck_assert_int_eq(hooks.live, 0);
        bool reached = hooks.allocations >= failing;
        ck_assert_msg(status == (reached ? FERRY_ERROR_MEMORY : FERRY_OK), "allocation %ld: %s",
                      failing, error.message);
        if (!reached) {
            break;
        }
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, matmul_takes_vectors);
    tcase_add_test(tests, transposes_and_batches_cost_no_copy_or_sum);
    tcase_add_test(tests, scalars_and_empty_tensors_pass_through_builders);
    tcase_add_test(tests, integers_stay_exact);
    tcase_add_test(tests, gradients_at_ties_are_pytorchs);
    tcase_add_test(tests, complex_arithmetic);
    tcase_add_test(tests, pad_modes);
    tcase_add_test(tests, windows_fill_in_their_defaults);
    tcase_add_test(tests, norms_take_any_axis_and_broadcast_factors);
    tcase_add_test(tests, attention_takes_bool_masks_and_shared_keys);
    tcase_add_test(tests, losses_are_means_of_their_terms);
    tcase_add_loop_test(tests, composite_gradients_match_finite_differences, 0, 4);
    tcase_add_test(tests, complex_gradients_match_finite_differences);
    tcase_add_test(tests, builders_name_what_is_wrong);
    tcase_add_test(tests, builders_survive_each_failed_allocation);
}
