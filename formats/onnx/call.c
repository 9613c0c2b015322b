#include "formats/onnx/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_STEPS = 2 * MAX_NODES,
    MAX_INSPECTED_ELEMENTS = 1 << 25
};

bool call_ok(onnx_call *call) {
    return walk_ok(call->walk);
}

ferry_value call_fail(onnx_call *call, const char *format, ...) {
    ferry_error error;
    va_list arguments;
    va_start(arguments, format);
    error_format_list(&error, FERRY_ERROR_PROGRAM, format, arguments);
    va_end(arguments);
    if (call_ok(call)) {
        build_fail(call->entry, call->node->op->name, "%s", error.message);
    }
    return FERRY_NONE;
}

bool call_charge(onnx_call *call, int64_t steps) {
    if (steps > MAX_STEPS - (int64_t)call->walk->steps) {
        call_fail(call, "unrolled, the model has more than %d nodes", MAX_STEPS);
        return false;
    }
    call->walk->steps += (size_t)steps;
    return call_ok(call);
}

/* ---- Inputs and outputs ---- */

int64_t element_count(ferry_value value) {
    ferry_shape shape = ferry_shape_of(value);
    return ferry_shape_count(&shape);
}

const onnx_value *call_source(const onnx_call *call, size_t input) {
    static const onnx_value absent;
    int32_t tensor = node_input(call->node, input);
    return tensor == ABSENT ? &absent : &call->walk->values[tensor];
}

bool call_wants(const onnx_call *call, size_t output) {
    return output < call->node->output_count && call->node->outputs[output] != ABSENT &&
           call->walk->needed[call->node->outputs[output]];
}

bool call_may_inspect(const onnx_call *call, size_t input) {
    return call_source(call, input)->constant &&
           call->walk->constant_elements <= MAX_INSPECTED_ELEMENTS;
}

const void *constant_input(onnx_call *call, size_t input) {
    if (!is_given(call->inputs[input]) || !call_ok(call)) {
        return NULL;
    }
    bool constant = call_source(call, input)->constant;
    const void *data = constant ? build_evaluate(call->inputs[input]) : NULL;
    if (!data) {
        call_fail(call, "'%s' decides a shape or a branch, so it must be a constant",
                  call->walk->model->tensors.items[call->node->inputs[input]].name);
    }
    return data;
}

static const void *single_input(onnx_call *call, size_t input) {
    const void *data = constant_input(call, input);
    if (data && element_count(call->inputs[input]) != 1) {
        call_fail(call, "input %zu must have one element", input);
        return NULL;
    }
    return data;
}

double real_input(onnx_call *call, size_t input, double fallback) {
    const void *data = single_input(call, input);
    return data ? element_real(ferry_type_of(call->inputs[input]), data, 0) : fallback;
}

int64_t integer_input(onnx_call *call, size_t input, int64_t fallback) {
    const void *data = single_input(call, input);
    return data ? element_integer(ferry_type_of(call->inputs[input]), data, 0) : fallback;
}

/* ---- Attributes ---- */

const Onnx__Attribute *find_attribute(onnx_call *call, const char *name, enum attribute_kind kind) {
    const Onnx__Attribute *attribute = node_attribute(call->node, name);
    if (attribute &&
        (attribute->kind != (int32_t)kind || (kind == KIND_TENSOR && !attribute->tensor))) {
        call_fail(call, "attribute '%s' is of the wrong kind", name);
        return NULL;
    }
    return attribute;
}

int64_t integer_attribute(onnx_call *call, const char *name, int64_t fallback) {
    const Onnx__Attribute *attribute = find_attribute(call, name, KIND_INTEGER);
    return attribute ? attribute->integer : fallback;
}

double real_attribute(onnx_call *call, const char *name, double fallback) {
    const Onnx__Attribute *attribute = find_attribute(call, name, KIND_REAL);
    return attribute ? attribute->real : fallback;
}

bool flag_attribute(onnx_call *call, const char *name, bool fallback) {
    int64_t flag = integer_attribute(call, name, fallback);
    if (flag != 0 && flag != 1) {
        call_fail(call, "'%s' is %" PRId64 ", not 0 or 1", name, flag);
    }
    return flag != 0;
}

int word_position(const char *list, const char *word, size_t length) {
    for (int position = 0; *list; position++) {
        size_t item_length = strcspn(list, " ");
        if (item_length == length && memcmp(list, word, length) == 0) {
            return position;
        }
        list += item_length + (list[item_length] == ' ');
    }
    return -1;
}

int choose_word(onnx_call *call, const char *name, ProtobufCBinaryData text, const char *choices) {
    const char *word = text.len ? (const char *)text.data : "";
    int position = word_position(choices, word, text.len);
    if (position < 0) {
        call_fail(call, "Ferry lacks %s '%.*s'; it has: %s", name,
                  (int)(text.len < 64 ? text.len : 64), word, choices);
        return 0;
    }
    return position;
}

int choice_attribute(onnx_call *call, const char *name, const char *choices) {
    const Onnx__Attribute *attribute = find_attribute(call, name, KIND_TEXT);
    return attribute ? choose_word(call, name, attribute->text, choices) : 0;
}

ferry_type type_attribute(onnx_call *call, const char *name, ferry_type fallback) {
    const Onnx__Attribute *attribute = find_attribute(call, name, KIND_INTEGER);
    if (attribute && !onnx_element_type(attribute->integer, &fallback)) {
        call_fail(call, "Ferry lacks ONNX's type %" PRId64, attribute->integer);
    }
    return walk_type(call->walk, fallback);
}

static integers integers_of_input(onnx_call *call, size_t input) {
    ferry_type type = ferry_type_of(call->inputs[input]);
    const void *data = constant_input(call, input);
    if (!data || !call_require(call, type_is(type, TYPES_INTEGER), "a list must hold integers")) {
        return (integers){0};
    }
    int64_t count = element_count(call->inputs[input]);
    if (type == FERRY_I64) {
        return (integers){data, (size_t)count, true};
    }
    int64_t *items = CALL_ARRAY(call, int64_t, count);
    if (!items) {
        return (integers){0};
    }
    elements_convert(FERRY_I64, items, type, data, count);
    return (integers){items, (size_t)count, true};
}

integers integer_list(onnx_call *call, const char *attribute, size_t input) {
    const Onnx__Attribute *found =
        attribute ? find_attribute(call, attribute, KIND_INTEGERS) : NULL;
    if (found) {
        return (integers){found->integers, found->n_integers, true};
    }
    return input == MANY ? (integers){0} : integers_of_input(call, input);
}

ferry_shape short_list(onnx_call *call, const char *attribute, size_t input) {
    integers list = integer_list(call, attribute, input);
    ferry_shape shape = FERRY_SCALAR;
    if (list.count > FERRY_MAX_RANK) {
        call_fail(call, "it needs %zu axes; the most is %d", list.count, FERRY_MAX_RANK);
        return shape;
    }
    for (size_t i = 0; i < list.count; i++) {
        shape.dims[shape.rank++] = list.items[i];
    }
    return shape;
}

/* ---- Axes and shapes ---- */

int checked_axis(onnx_call *call, int64_t axis, int rank) {
    if (rank > FERRY_MAX_RANK) {
        call_fail(call, "it needs %d axes; the most is %d", rank, FERRY_MAX_RANK);
        return 0;
    }
    if (axis < -rank || axis >= rank) {
        call_fail(call, "axis %" PRId64 " is out of range for rank %d", axis, rank);
        return 0;
    }
    return (int)(axis < 0 ? axis + rank : axis);
}

int axis_attribute(onnx_call *call, int64_t fallback) {
    return checked_axis(call, integer_attribute(call, "axis", fallback), rank_of(call->inputs[0]));
}

unsigned axis_set(onnx_call *call, const ferry_shape *axes, int rank) {
    unsigned set = 0;
    for (int i = 0; i < axes->rank; i++) {
        unsigned bit = 1U << checked_axis(call, axes->dims[i], rank);
        call_require(call, !(set & bit), "an axis is named twice");
        set |= bit;
    }
    return set;
}

int64_t span_of(const ferry_shape *shape, int first, int end) {
    int64_t span = 1;
    for (int axis = first; axis < end; axis++) {
        span *= shape->dims[axis];
    }
    return span;
}

bool call_check_shape(onnx_call *call, const ferry_shape *shape) {
    size_t size = 0;
    if (!shape_checked_size(FERRY_U8, shape, &size)) {
        call_fail(call, "the shape %s is negative or too large", shape_phrase(shape).text);
    }
    return call_ok(call);
}

ferry_value along_axis(ferry_value vector, int axis, int rank) {
    for (; axis + 1 < rank; axis++) {
        vector = ferry_unsqueeze(vector, -1);
    }
    return vector;
}

ferry_value pick(ferry_value x, int axis, int64_t index) {
    return ferry_squeeze(ferry_slice(x, axis, index, index + 1, 1), axis);
}

ferry_value integer_vector(onnx_call *call, const int64_t *items, size_t count) {
    return ferry_constant(call->entry, FERRY_I64, FERRY_SHAPE((int64_t)count), items);
}
