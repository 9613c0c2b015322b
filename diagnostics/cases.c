#include "diagnostics/cases.h"

#include "base/layout.h"
#include "base/random.h"
#include "diagnostics/difference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Reading a row. Each reader moves `*text` past what it accepts. ---- */

static bool skip(const char **text, const char *word) {
    *text += strspn(*text, " ");
    if (strncmp(*text, word, strlen(word)) != 0) {
        return false;
    }
    *text += strlen(word);
    return true;
}

static bool read_type(const char **text, ferry_type *type) {
    for (ferry_type candidate = FERRY_F32; ferry_type_size(candidate); candidate++) {
        if (skip(text, ferry_type_name(candidate))) {
            *type = candidate;
            return true;
        }
    }
    return false;
}

static bool read_integer(const char **text, int64_t *number) {
    const char *start = *text;
    char *end;
    *number = strtoll(start, &end, 10);
    *text = end;
    return end != start;
}

static bool read_real(const char **text, double *number) {
    const char *start = *text;
    char *end;
    *number = strtod(start, &end);
    *text = end;
    return end != start;
}

static bool read_list(const char **text, ferry_shape *list) {
    *list = (ferry_shape){0};
    if (!skip(text, "[")) {
        return false;
    }
    while (!skip(text, "]")) {
        if (list->rank == FERRY_MAX_RANK || (list->rank > 0 && !skip(text, ",")) ||
            !read_integer(text, &list->dims[list->rank++])) {
            return false;
        }
    }
    return true;
}

static bool read_values(const char **text, ferry_type type, case_values *values) {
    static const char *const names[] = {
        [CASE_TIES] = "(ties)", [CASE_EDGES] = "(edges)", [CASE_MASK] = "(mask)"};
    *values = type == FERRY_BOOL             ? (case_values){CASE_UNIFORM, 0, 2}
              : type_is(type, TYPES_INTEGER) ? (case_values){CASE_UNIFORM, -9, 10}
                                             : (case_values){CASE_UNIFORM, -2, 2};
    for (case_pattern pattern = CASE_TIES; pattern <= CASE_MASK; pattern++) {
        if (skip(text, names[pattern])) {
            values->pattern = pattern;
            return true;
        }
    }
    return !skip(text, "(") || (read_real(text, &values->low) && skip(text, ",") &&
                                read_real(text, &values->high) && skip(text, ")"));
}

static bool read_input(const char **text, ferry_type type, op_case *example) {
    size_t input = example->node.input_count, size;
    ferry_shape shape;
    read_type(text, &type);
    if (input == MAX_CASE_INPUTS || !read_list(text, &shape) ||
        !shape_checked_size(type, &shape, &size) ||
        !read_values(text, type, &example->values[input])) {
        return false;
    }
    case_pattern pattern = example->values[input].pattern;
    example->smooth &= pattern != CASE_TIES && pattern != CASE_EDGES;
    example->inputs[input] = operand_dense(type, &shape);
    example->inputs[input].buffer = (int32_t)example->node.input_count++;
    return true;
}

static bool read_attribute(const char **text, const op_attribute *kind, ferry_attribute *value) {
    *value = (ferry_attribute){.name = kind->name, .kind = kind->kind};
    if (kind->kind == FERRY_ATTRIBUTE_LIST) {
        return read_list(text, &value->list);
    }
    if (kind->kind == FERRY_ATTRIBUTE_REAL) {
        return read_real(text, &value->real);
    }
    ferry_type type;
    if (read_type(text, &type)) {
        value->integer = type;
        return true;
    }
    return read_integer(text, &value->integer);
}

static bool read_row(const op_table *ops, const char *text, ferry_type float_type,
                     op_case *example) {
    char name[128] = "";
    size_t length = strcspn(text, " ");
    memcpy(name, text, length < sizeof name ? length : 0);
    const op_descriptor *op = example->op = op_table_find(ops, name);
    if (!op) {
        return false;
    }
    for (text += length; !skip(&text, ":") && *text;) {
        if (!read_input(&text, float_type, example)) {
            return false;
        }
    }
    for (size_t index = 0; index < op_attribute_count(op); index++) {
        if (!read_attribute(&text, &op->attributes[index], &example->attributes[index])) {
            return false;
        }
    }
    size_t count = example->node.input_count;
    return !*text && count >= op->input_count && count - op->input_count <= op->optional_inputs &&
           (count == 0 || type_is(example->inputs[0].type, op->types));
}

ferry_status op_case_infer(op_case *example, ferry_error *error) {
    ferry_node *node = &example->node;
    op_inference inference = {.inputs = node->inputs,
                              .input_count = node->input_count,
                              .attributes = node->attributes,
                              .error = error,
                              .op = example->op};
    TRY(op_infer(&inference));
    for (size_t index = 0; index < node->output_count; index++) {
        const ferry_operand *output = &inference.outputs[index];
        size_t size;
        if (!shape_checked_size(output->type, &output->shape, &size)) {
            return FAIL(error, FERRY_ERROR_PROGRAM, "the result is too large");
        }
        example->outputs[index] = operand_dense(output->type, &output->shape);
        example->outputs[index].buffer = (int32_t)(node->input_count + index);
    }
    op_mark_quantized(example->op, example->attributes, example->inputs, node->input_count,
                      example->outputs);
    return FERRY_OK;
}

ferry_status op_case_parse(const char *row, ferry_type float_type, op_case *example,
                           ferry_error *error) {
    return op_case_parse_among(&(op_table){0}, row, float_type, example, error);
}

ferry_status op_case_parse_among(const op_table *ops, const char *row, ferry_type float_type,
                                 op_case *example, ferry_error *error) {
    *example = (op_case){.smooth = true};
    if (!read_row(ops, row, float_type, example)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "'%s' is not a case of any op", row);
    }
    example->node = op_describe(example->op, row, example->attributes, example->inputs,
                                example->node.input_count, example->outputs);
    return op_case_infer(example, error);
}

/* ---- Values ---- */

static void set_edge(ferry_type type, void *data, int64_t index) {
    static const double reals[] = {0, 1, -1, INFINITY, 0.5, -INFINITY, -2.5, NAN, 100, -100, 1e-10};
    int64_t top = INT8_MAX;
    for (size_t byte = 1; byte < ferry_type_size(type); byte++) {
        top = top << 8 | UINT8_MAX;
    }
    int64_t integers[] = {0, 1, -1, top, 2, -top - 1, -7, 3, top - 1, -top, top / 1024 + 2};
    size_t which = (size_t)index % COUNT_OF(reals);
    if (type_is(type, TYPES_FLOAT)) {
        element_set_real(type, data, index, reals[which]);
    } else {
        element_set_integer(type, data, index, integers[which]);
    }
}

static void set_random(const case_values *values, uint64_t key, ferry_type type, void *data,
                       int64_t index) {
    double draw = random_uniform(key, (uint64_t)index);
    double number = values->low + draw * (values->high - values->low);
    if (values->pattern == CASE_TIES) {
        number = floor(5 * draw) - 2;
    } else if (values->pattern == CASE_MASK && draw < 0.4) {
        number = -INFINITY;
    }
    if (type_is(type, TYPES_FLOAT)) {
        element_set_real(type, data, index, number);
    } else {
        element_set_integer(type, data, index, (int64_t)floor(number));
    }
}

void op_case_fill(const op_case *example, size_t input, void *data) {
    const ferry_operand *operand = &example->inputs[input];
    bool pairs = operand->type == FERRY_C64;
    ferry_type type = pairs ? FERRY_F32 : operand->type;
    int64_t count = ferry_shape_count(&operand->shape) * (pairs ? 2 : 1);
    uint64_t key = random_bits(strlen(example->node.name), input);
    for (int64_t index = 0; index < count; index++) {
        if (example->values[input].pattern == CASE_EDGES) {
            set_edge(type, data, index);
        } else {
            set_random(&example->values[input], key, type, data, index);
        }
    }
}

double op_case_deviation(const ferry_operand *output, const void *got, const void *expected) {
    difference found = difference_measure(output, got, expected);
    return difference_relative(&found);
}
