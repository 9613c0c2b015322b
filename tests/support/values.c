#include "tests/support/values.h"

#include "base/random.h"

#include <math.h>

ferry_entry *scratch_begin(void) {
    ferry_entry *entry = ferry_entry_create(ferry_program_create(0, NULL), "main");
    ck_assert_ptr_nonnull(entry);
    return entry;
}

void scratch_end(ferry_entry *entry) {
    ASSERT_OK(ferry_program_status(entry->program, &error));
    ferry_program_destroy(entry->program);
}

void scratch_end_failed(ferry_entry *entry, const char *words) {
    ASSERT_FAILS(ferry_program_status(entry->program, &error), FERRY_ERROR_PROGRAM, words);
    ferry_program_destroy(entry->program);
}

static void *scratch_memory(ferry_entry *entry, size_t count, size_t size) {
    void *memory = build_allocate(entry, count, size);
    ck_assert_msg(memory, "%s", entry->program->error.message);
    return memory;
}

static size_t real_count(ferry_type type, const ferry_shape *shape) {
    return (size_t)ferry_shape_count(shape) * (type == FERRY_C64 ? 2 : 1);
}

ferry_value constant_of(ferry_entry *entry, ferry_type type, ferry_shape shape,
                        const double *numbers, size_t count) {
    ck_assert_uint_eq(count, real_count(type, &shape));
    void *data = scratch_memory(entry, count, sizeof(double));
    elements_convert(type == FERRY_C64 ? FERRY_F32 : type, data, FERRY_F64, numbers,
                     (int64_t)count);
    return ferry_constant(entry, type, shape, data);
}

static ferry_value drawn_constant(ferry_entry *entry, ferry_type type, ferry_shape shape,
                                  uint64_t key) {
    size_t count = real_count(type, &shape);
    double *numbers = scratch_memory(entry, count, sizeof *numbers);
    for (size_t at = 0; at < count; at++) {
        numbers[at] = 2 * random_uniform(random_mix(key), at) - 1;
    }
    return constant_of(entry, type, shape, numbers, count);
}

ferry_value random_constant(ferry_entry *entry, ferry_type type, ferry_shape shape) {
    return drawn_constant(entry, type, shape, MAX_OP_OUTPUTS + entry->values.count);
}

void case_constants(ferry_entry *entry, const op_case *example, ferry_value *inputs) {
    for (size_t input = 0; input < example->node.input_count; input++) {
        const ferry_operand *operand = &example->inputs[input];
        void *data = scratch_memory(entry, operand_size(operand), 1);
        op_case_fill(example, input, data);
        inputs[input] = ferry_constant(entry, operand->type, operand->shape, data);
    }
}

const void *elements_of(ferry_value value) {
    const void *data = build_evaluate(value);
    ck_assert_msg(data, "%s", value.entry ? value.entry->program->error.message : "no value");
    return data;
}

double deviation_between(ferry_value got, ferry_value expected) {
    const void *got_data = elements_of(got), *expected_data = elements_of(expected);
    ferry_operand layout = build_layout(expected);
    ferry_shape shape = ferry_shape_of(got);
    ck_assert_str_eq(ferry_type_name(ferry_type_of(got)), ferry_type_name(layout.type));
    ck_assert_msg(shape_equal(&shape, &layout.shape), "the shape is %s, not %s",
                  shape_phrase(&shape).text, shape_phrase(&layout.shape).text);
    return op_case_deviation(&layout, got_data, expected_data);
}

double deviation_from(ferry_value value, ferry_shape shape, const double *numbers, size_t count) {
    ck_assert_ptr_nonnull(value.entry);
    return deviation_between(value,
                             constant_of(value.entry, ferry_type_of(value), shape, numbers, count));
}

size_t nodes_of(const ferry_entry *entry, const char *op) {
    size_t count = 0;
    for (size_t index = 0; index < entry->nodes.count; index++) {
        count += strcmp(entry->nodes.items[index].op->name, op) == 0;
    }
    return count;
}

static ferry_value as_f64(ferry_value x) {
    return ferry_cast(ferry_type_of(x) == FERRY_C64 ? ferry_view_as_real(x) : x, FERRY_F64);
}

static ferry_value total(ferry_value x) {
    return ferry_sum(x, FERRY_ALL_AXES, false);
}

static double number_of(ferry_value scalar) {
    return *(const double *)elements_of(scalar);
}

/* Results that are not finite, such as those of masked positions, get no weight. */
static ferry_value weighted_loss(graph_function function, const void *context,
                                 const ferry_value *inputs) {
    ferry_value outputs[MAX_OP_OUTPUTS];
    size_t count = function(context, inputs, outputs);
    ferry_value loss = ferry_full(inputs[0].entry, FERRY_F64, FERRY_SCALAR, 0);
    for (size_t index = 0; index < count; index++) {
        ferry_value y = as_f64(outputs[index]);
        ferry_value finite = ferry_less(ferry_abs(y), ferry_scalar(y, INFINITY));
        ferry_value weights = drawn_constant(loss.entry, FERRY_F64, ferry_shape_of(y), index);
        y = ferry_where(finite, y, ferry_scalar(y, 0));
        loss = ferry_add(loss, total(ferry_mul(y, weights)));
    }
    return loss;
}

static double directional_error(graph_function function, const void *context, ferry_value *inputs,
                                size_t input, ferry_value gradient) {
    ferry_value x = inputs[input];
    ferry_type type = ferry_type_of(x);
    double step = type == FERRY_F64 ? 1e-6 : 1e-3;
    ferry_value move =
        ferry_mul(random_constant(x.entry, type, ferry_shape_of(x)), ferry_scalar(x, step));
    ferry_value above = ferry_add(x, move), below = ferry_sub(x, move);
    inputs[input] = above;
    double change = number_of(weighted_loss(function, context, inputs));
    inputs[input] = below;
    change -= number_of(weighted_loss(function, context, inputs));
    inputs[input] = x;
    ferry_value terms = ferry_mul(as_f64(gradient), as_f64(move));
    double error = fabs(change / 2 - number_of(total(terms)));
    return error / (number_of(total(ferry_abs(terms))) + step);
}

double gradient_error(graph_function function, const void *context, const ferry_value *inputs,
                      size_t count) {
    ferry_value moved[MAX_CASE_INPUTS] = {FERRY_NONE};
    ck_assert(count > 0 && count <= MAX_CASE_INPUTS);
    memcpy(moved, inputs, count * sizeof *inputs);
    ferry_value loss = weighted_loss(function, context, inputs);
    double worst = 0;
    for (size_t input = 0; input < count; input++) {
        ferry_type type = ferry_type_of(inputs[input]);
        if (type != FERRY_F64 && type != FERRY_C64) {
            continue;
        }
        ferry_value gradient;
        ferry_gradients(loss, &inputs[input], 1, &gradient);
        for (int direction = 0; direction < 2; direction++) {
            double error = directional_error(function, context, moved, input, gradient);
            worst = error > worst || isnan(error) ? error : worst;
        }
    }
    return worst;
}
