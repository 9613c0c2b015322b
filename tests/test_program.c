/* Building programs: views, writes, their gradients, state, optimizers, and errors that stick. */
#include "tests/support/setups.h"
#include "tests/support/values.h"

#include <math.h>

static ferry_value counting(ferry_entry *entry, ferry_shape shape) {
    return ferry_reshape(ferry_arange(entry, FERRY_F32, ferry_shape_count(&shape)), shape);
}

START_TEST(views_name_the_right_elements) {
    ferry_entry *entry = scratch_begin();
    ferry_value x = counting(entry, FERRY_SHAPE(2, 3));
    ASSERT_ELEMENTS(ferry_view(x, FERRY_SHAPE(-1, 2)), FERRY_SHAPE(3, 2), 0, 1, 2, 3, 4, 5);
    ASSERT_ELEMENTS(ferry_reshape(ferry_transpose(x, 0, -1), FERRY_SHAPE(6)), FERRY_SHAPE(6), 0, 3,
                    1, 4, 2, 5);
    ASSERT_ELEMENTS(ferry_slice(x, 1, INT64_MAX, INT64_MIN, -2), FERRY_SHAPE(2, 2), 2, 0, 5, 3);
    ASSERT_ELEMENTS(ferry_squeeze(ferry_slice(x, 0, -1, 9, INT64_MAX), 0), FERRY_SHAPE(3), 3, 4, 5);
    ASSERT_ELEMENTS(ferry_permute(ferry_unsqueeze(x, -1), FERRY_AXES(1, -1, 0)),
                    FERRY_SHAPE(3, 1, 2), 0, 3, 1, 4, 2, 5);
    ferry_value parts[2];
    ferry_split(x, 1, (int64_t[]){1, 2}, 2, parts);
    ASSERT_ELEMENTS(ferry_broadcast(parts[0], FERRY_SHAPE(2, 2)), FERRY_SHAPE(2, 2), 0, 0, 3, 3);
    ASSERT_ELEMENTS(ferry_view_as_real(ferry_view_as_complex(ferry_clone(parts[1]))),
                    FERRY_SHAPE(2, 2), 1, 2, 4, 5);
    ck_assert_int_eq(ferry_shape_of(ferry_slice(x, 1, 2, 1, 1)).dims[1], 0);
    scratch_end(entry);
}
END_TEST

START_TEST(a_write_shows_in_every_alias_and_in_no_copy) {
    ferry_entry *entry = scratch_begin();
    ferry_value x = counting(entry, FERRY_SHAPE(2, 2));
    ferry_value flat = ferry_view(x, FERRY_SHAPE(4));
    ferry_value copy = ferry_reshape(ferry_transpose(x, 0, 1), FERRY_SHAPE(4));
    ferry_value clone = ferry_clone(x);
    ferry_sub_(x, ferry_transpose(x, 0, 1));
    ASSERT_ELEMENTS(flat, FERRY_SHAPE(4), 0, -1, 1, 0);
    ferry_copy_(ferry_slice(flat, 0, 1, 4, 1), ferry_slice(flat, 0, 0, 3, 1));
    ferry_div_(ferry_slice(x, 0, 1, 2, 1), ferry_scalar(x, 2));
    ASSERT_ELEMENTS(x, FERRY_SHAPE(2, 2), 0, 0, -0.5, 0.5);
    ASSERT_ELEMENTS(copy, FERRY_SHAPE(4), 0, 2, 1, 3);
    ASSERT_ELEMENTS(clone, FERRY_SHAPE(2, 2), 0, 1, 2, 3);

    ferry_value numbers = ferry_clone(ferry_view_as_complex(clone));
    ferry_fill_(ferry_slice(ferry_view_as_real(numbers), 1, 1, 2, 1), 7);
    ASSERT_ELEMENTS(ferry_view_as_real(numbers), FERRY_SHAPE(2, 2), 0, 7, 2, 7);
    scratch_end(entry);
}
END_TEST

/* Each takes two [4, 6] tensors through views and writes. */
static size_t through_views(const void *context, const ferry_value *inputs, ferry_value *outputs) {
    ferry_value a = ferry_clone(inputs[0]);
    ferry_value b = inputs[1];
    ferry_value parts[3];
    ferry_split(b, 1, NULL, 3, parts);
    ferry_value columns = ferry_slice(a, 1, 5, 0, -3);
    switch (*(const int *)context) {
    case 0:
        a = ferry_mul(ferry_mul(parts[0], parts[2]), ferry_add(columns, parts[0]));
        break;
    case 1:
        a = ferry_matmul(ferry_reshape(ferry_transpose(a, 0, 1), FERRY_SHAPE(12, 2)),
                         ferry_broadcast(ferry_slice(b, 0, 1, 2, 1), FERRY_SHAPE(2, 6)));
        break;
    case 2:
        ferry_mul_(columns, parts[1]);
        ferry_add_(ferry_slice(a, 0, 0, 3, 2), ferry_slice(a, 0, 1, 2, 1));
        break;
    case 3:
        ferry_copy_(ferry_transpose(a, 0, 1), ferry_reshape(ferry_mul(a, b), FERRY_SHAPE(6, 4)));
        ferry_fill_(columns, 2);
        break;
    case 4:
        ferry_masked_fill_(columns, ferry_less(parts[0], parts[1]), 0.5);
        ferry_div_(a, ferry_exp(b));
        break;
    default: {
        /* The second derivative goes through the ops that the first made. */
        ferry_mul_(columns, ferry_mul(columns, parts[0]));
        ferry_gradients(ferry_sum(ferry_mul(a, a), FERRY_ALL_AXES, false), inputs, 1, &a);
    }
    }
    outputs[0] = ferry_mul(a, a);
    return 1;
}

START_TEST(gradients_through_views_and_writes_match_finite_differences) {
    ferry_entry *entry = scratch_begin();
    ferry_value inputs[] = {random_constant(entry, FERRY_F64, FERRY_SHAPE(4, 6)),
                            random_constant(entry, FERRY_F64, FERRY_SHAPE(4, 6))};
    ck_assert_double_le(gradient_error(through_views, &_i, inputs, 2), 1e-7);
    scratch_end(entry);
}
END_TEST

START_TEST(gradients_stop_where_told_and_pass_through_written_state) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value sources[] = {
        ferry_parameter(entry, "w", FERRY_F32, FERRY_SHAPE(2), FERRY_DATA(((float[]){2, 3}))),
        scalar_parameter(entry, "v", 5), scalar_parameter(entry, "unused", 1)};
    ferry_mul_(ferry_slice(sources[0], 0, 1, 2, 1), sources[1]);
    ferry_value loss =
        ferry_sum(ferry_mul(sources[0], ferry_stop_gradient(sources[0])), FERRY_ALL_AXES, false);
    ferry_value gradients[3];
    ferry_gradients(loss, sources, 3, gradients);
    ferry_output(gradients[1], "v");
    ferry_output(gradients[2], "unused");
    ferry_executor *executor = compile_for(program, "simnpu", NULL, "write_view");
    ck_assert_float_eq(run_entry(executor, "train", "v"), 3 * 15);
    ck_assert_float_eq(run_entry(executor, "train", "unused"), 0);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(the_gradient_of_state_is_for_the_value_that_the_loss_read) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_value w = scalar_parameter(ferry_entry_create(program, "train"), "w", 2);
    ferry_value loss = times(ferry_mul_(w, ferry_scalar(w, 0.5)), 3);
    ferry_value gradient;
    ferry_add_(w, w);
    ferry_gradients(loss, &w, 1, &gradient);
    ferry_output(gradient, "gradient");
    ferry_executor *executor = compile_for(program, "cpu", NULL, NULL);
    ck_assert_float_eq(run_entry(executor, "train", "gradient"), 3);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

static const char *make_mistake(int mistake, ferry_entry *entry) {
    ferry_value x = counting(entry, FERRY_SHAPE(2, 3));
    ferry_value state = ferry_state(entry, "s", FERRY_F32, FERRY_SHAPE(3), FERRY_FILLED(0));
    ferry_scope_begin(entry, "block");
    switch (mistake) {
    case 0:
        ferry_add_(ferry_broadcast(state, FERRY_SHAPE(2, 3)), x);
        return "block/add_ in entry 'scratch': the target overlaps itself along axis 0";
    case 1:
        ferry_view(ferry_transpose(x, 0, 1), FERRY_SHAPE(6));
        return "use ferry_reshape";
    case 2:
        ferry_reshape(x, FERRY_SHAPE(4, -1));
        return "cannot give [2, 3] the shape [4, -1]";
    case 3:
        ferry_copy_(state, x);
        return "cannot write f32 [2, 3] to f32 [3]";
    case 4:
        ferry_assign(x, x);
        return "not a whole state variable";
    case 5:
        ferry_state(entry, "s", FERRY_I32, FERRY_SHAPE(3), FERRY_FILLED(0));
        return "was declared as f32 [3]";
    case 6:
        ferry_add(x, scalar_parameter(ferry_entry_create(entry->program, "other"), "w", 0));
        return "belongs to the entry 'other'";
    case 7:
        ferry_input(entry, "x", FERRY_F32, FERRY_SHAPE(INT64_MAX, 2));
        return "too large";
    case 8:
        ferry_gradients(x, &state, 1, &x);
        return "the loss must be one floating-point number";
    case 9:
        ferry_minimize(ferry_sum(state, FERRY_ALL_AXES, false), &(ferry_optimizer){0});
        return "no trainable parameter";
    case 10:
        ferry_view_as_complex(ferry_slice(x, 1, 0, 2, 1));
        return "not adjacent and aligned";
    case 11:
        ferry_apply(entry, "write_view", (ferry_value[]){x, state}, 2,
                    ATTRIBUTES(INTEGER(0), LIST(FERRY_SHAPE(3))), 2, &x, 1);
        return "do not name [3] distinct elements";
    case 12:
    case 13:
        for (int use = 0; use < 2; use++) {
            ferry_entry *own =
                use && mistake == 13 ? ferry_entry_create(entry->program, "other") : entry;
            ferry_optimizer adam = ferry_optimizer_defaults(FERRY_ADAM, own == entry ? 0.1 : 0.2);
            ferry_minimize(scalar_parameter(own, use ? "b" : "a", 1), &adam);
        }
        return "give this one a name of its own";
    default:
        ferry_apply(entry, "rleu", &x, 1, NULL, 0, &x, 1);
        return "did you mean 'relu'?";
    }
}

START_TEST(the_first_mistake_sticks_and_names_its_node) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "scratch");
    const char *words = make_mistake(_i, entry);
    ferry_output(ferry_squeeze(ferry_input(entry, "later", FERRY_F32, FERRY_SHAPE(2)), 5), "later");
    ferry_executor *executor = NULL;
    ASSERT_FAILS(ferry_compile(program, NULL, &executor, &error), FERRY_ERROR_PROGRAM, words);
    ferry_program_destroy(program);
}
END_TEST

START_TEST(initial_values_depend_on_the_seed_and_name_alone) {
    float values[3][1000];
    for (int run = 0; run < 3; run++) {
        ferry_program *program = ferry_program_create(run == 2, NULL);
        ferry_entry *entry = ferry_entry_create(program, "change");
        ferry_state(entry, run ? "first" : "other", FERRY_F32, FERRY_SHAPE(run),
                    FERRY_NORMAL(0, 1));
        ferry_value w = ferry_state(entry, "w", FERRY_F32, FERRY_SHAPE(1000), FERRY_NORMAL(3, 2));
        ferry_add_(w, w);
        ferry_executor *executor = compile_for(program, run ? "simnpu" : "cpu", NULL, NULL);
        if (run) {
            run_entry(executor, "change", NULL);
            ASSERT_OK(ferry_reset(executor, &error));
        }
        ASSERT_OK(ferry_read_state(executor, "w", values[run], sizeof *values, &error));
        ferry_executor_destroy(executor);
        ferry_program_destroy(program);
    }
    ck_assert_mem_eq(values[0], values[1], sizeof *values);
    ck_assert_mem_ne(values[0], values[2], sizeof *values);
    double sum = 0;
    double squares = 0;
    for (int at = 0; at < 1000; at++) {
        sum += values[0][at];
        squares += pow(values[0][at] - 3.0, 2);
    }
    ck_assert(fabs(sum / 1000 - 3) < 0.2 && fabs(sqrt(squares / 1000) - 2) < 0.15);
}
END_TEST

/* From w = (3, 4) with the loss |w|^2 / 2, at a rate of 0.1: w[0] after three steps in PyTorch. */
static const struct {
    ferry_algorithm algorithm;
    bool nesterov;
    double weight_decay, clip_norm, expected;
} optimizers[] = {
    {FERRY_SGD, false, 0.1, 0, 2.11490700},     {FERRY_SGD, false, 0, 1, 2.82000004},
    {FERRY_SGD, false, 0, 4.8, 2.19672005},     {FERRY_MOMENTUM, false, 0.1, 0, 1.31894700},
    {FERRY_MOMENTUM, true, 0, 0, 0.98196300},   {FERRY_MOMENTUM, true, 0.1, 2, 1.81340933},
    {FERRY_ADAM, false, 0, 0, 2.70038152},      {FERRY_ADAM, false, 0.5, 1, 2.70027901},
    {FERRY_ADAMW, false, 0.5, 0, 2.28805191},   {FERRY_LION, false, 0.5, 0, 2.28687500},
    {FERRY_RMSPROP, false, 0.5, 0, 1.06899492},
};

START_TEST(optimizers_follow_pytorch) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value a = scalar_parameter(entry, "a", 3);
    ferry_value b = scalar_parameter(entry, "b", 4);
    ferry_optimizer optimizer = ferry_optimizer_defaults(optimizers[_i].algorithm, 0.1);
    optimizer.nesterov = optimizers[_i].nesterov;
    optimizer.weight_decay = optimizers[_i].weight_decay;
    optimizer.clip_norm = optimizers[_i].clip_norm;
    ferry_minimize(times(ferry_add(ferry_mul(a, a), ferry_mul(b, b)), 0.5), &optimizer);
    const char *barred = ferry_algorithm_name(optimizer.algorithm);
    ferry_executor *executor = compile_for(program, "simnpu", NULL, barred);
    for (int step = 0; step < 3; step++) {
        run_entry(executor, "train", NULL);
        ck_assert_uint_eq(internal_bytes(executor), 16);
    }
    ck_assert_double_eq_tol(read_f32(executor, "a"), optimizers[_i].expected, 1e-6);
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, views_name_the_right_elements);
    tcase_add_test(tests, a_write_shows_in_every_alias_and_in_no_copy);
    tcase_add_loop_test(tests, gradients_through_views_and_writes_match_finite_differences, 0, 6);
    tcase_add_test(tests, gradients_stop_where_told_and_pass_through_written_state);
    tcase_add_test(tests, the_gradient_of_state_is_for_the_value_that_the_loss_read);
    tcase_add_loop_test(tests, the_first_mistake_sticks_and_names_its_node, 0, 15);
    tcase_add_test(tests, initial_values_depend_on_the_seed_and_name_alone);
    tcase_add_loop_test(tests, optimizers_follow_pytorch, 0, COUNT_OF(optimizers));
}
