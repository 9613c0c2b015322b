/* Ferry's ops as ONNX's nodes. */
#include "formats/onnx/added.h"

#include <string.h>

typedef struct writing {
    onnx_edit *edit;
    const entry_node *node;
    const char *op, *output;
    const char **inputs;
    const ferry_shape *before, *after; /* of the first input, and of the result */
    int rows_axis;                     /* of the result, if the batch stays open; else -1 */
} writing;

static void write_plain(const writing *work) {
    edit_node(work->edit, work->op, work->output, work->inputs, work->node->input_count);
}

static void write_with_axis(const writing *work) {
    write_plain(work);
    edit_integer(work->edit, "axis", INTEGER_OF(work->node, "axis"));
}

static char *step_name(const writing *work, const char *step) {
    return edit_name(work->edit, zone_format(work->edit->zone, "%s/%s", work->output, step));
}

static const char *list(const writing *work, ferry_shape integers) {
    return edit_list(work->edit, work->output, FERRY_I64, integers);
}

static void write_negated(const writing *work) {
    const char *opposite =
        edit_node(work->edit, work->op, step_name(work, work->op), work->inputs, 2);
    edit_node(work->edit, "Not", work->output, &opposite, 1);
}

static void write_cast(const writing *work) {
    edit_cast(work->edit, work->output, work->inputs[0],
              (ferry_type)INTEGER_OF(work->node, "type"));
}

/* ---- Shapes ---- */

static void write_reshape(const writing *work) {
    if (work->node->unit_axis) {
        edit_node_on_axes(work->edit,
                          work->after->rank > work->before->rank ? "Unsqueeze" : "Squeeze",
                          work->output, work->inputs[0], FERRY_AXES(work->node->unit_axis - 1));
        return;
    }
    ferry_shape shape = *work->after;
    if (work->rows_axis >= 0) {
        shape.dims[work->rows_axis] = -1;
    }
    const char *lengths = list(work, shape);
    edit_node(work->edit, work->op, work->output, NAMES(work->inputs[0], lengths));
}

/* A length of 1 leaves an axis as it is, however long. */
static void write_broadcast(const writing *work) {
    ferry_shape shape = *work->after;
    for (int axis = 0, added = shape.rank - work->before->rank; axis < work->before->rank; axis++) {
        int64_t *length = &shape.dims[axis + added];
        *length = *length == work->before->dims[axis] ? 1 : *length;
    }
    const char *lengths = list(work, shape);
    edit_node(work->edit, work->op, work->output, NAMES(work->inputs[0], lengths));
}

static void write_permute(const writing *work) {
    write_plain(work);
    edit_integers(work->edit, "perm", LIST_OF(work->node, "order"));
}

static void write_slice(const writing *work) {
    static const char *const names[] = {"starts", "ends", "axes"};
    int64_t start = INTEGER_OF(work->node, "start"), step = INTEGER_OF(work->node, "step");
    int64_t end = start + INTEGER_OF(work->node, "count") * step;
    int64_t parts[] = {start, end < 0 ? INT32_MIN : end, INTEGER_OF(work->node, "axis"), step};
    const char *inputs[1 + COUNT_OF(parts)] = {work->inputs[0]};
    bool as_inputs = work->edit->opset >= 10;
    for (size_t i = 0; as_inputs && i < COUNT_OF(parts); i++) {
        inputs[1 + i] = list(work, FERRY_SHAPE(parts[i]));
    }
    edit_node(work->edit, work->op, work->output, inputs, as_inputs ? COUNT_OF(inputs) : 1);
    for (size_t i = 0; !as_inputs && i < COUNT_OF(names); i++) {
        edit_integers(work->edit, names[i], FERRY_SHAPE(parts[i]));
    }
}

static void write_pad(const writing *work) {
    const char *ends[] = {list(work, LIST_OF(work->node, "before")),
                          list(work, LIST_OF(work->node, "after"))};
    const char *pads = edit_node(work->edit, "Concat", step_name(work, "pads"), ends, 2);
    edit_integer(work->edit, "axis", 0);
    edit_node(work->edit, work->op, work->output, NAMES(work->inputs[0], pads, work->inputs[1]));
}

/* ---- Along axes ---- */

static void write_reduction(const writing *work) {
    ferry_axes axes = LIST_OF(work->node, "axes");
    if (axes.rank == 0) {
        edit_node(work->edit, "Identity", work->output, work->inputs, 1);
        return;
    }
    edit_node_on_axes(work->edit, work->op, work->output, work->inputs[0], axes);
    edit_integer(work->edit, "keepdims", INTEGER_OF(work->node, "keep_axes"));
}

static void write_search(const writing *work) {
    write_with_axis(work);
    edit_integer(work->edit, "keepdims", INTEGER_OF(work->node, "keep_axis"));
}

static void write_running_sum(const writing *work) {
    const char *axis =
        edit_number(work->edit, work->output, FERRY_I64, (double)INTEGER_OF(work->node, "axis"));
    edit_node(work->edit, work->op, work->output, NAMES(work->inputs[0], axis));
}

/* ---- Layers ---- */

static void write_product(const writing *work) {
    static const char *const flags[] = {"transpose_a", "transpose_b"};
    const char *inputs[] = {work->inputs[0], work->inputs[1]};
    for (size_t side = 0; side < 2; side++) {
        if (!INTEGER_OF(work->node, flags[side])) {
            continue;
        }
        ferry_axes order = {.rank = work->before[side].rank};
        for (int axis = 0; axis < order.rank; axis++) {
            order.dims[axis] = axis < order.rank - 2 ? axis : 2 * order.rank - 3 - axis;
        }
        inputs[side] =
            edit_node(work->edit, "Transpose", step_name(work, flags[side]), &inputs[side], 1);
        edit_integers(work->edit, "perm", order);
    }
    edit_node(work->edit, work->op, work->output, inputs, 2);
}

static void write_layer_norm(const writing *work) {
    write_plain(work);
    edit_real(work->edit, "epsilon", REAL_OF(work->node, "epsilon"));
}

static bool is_all_ones(const ferry_shape *list) {
    return ferry_shape_count(list) == 1;
}

static void write_window(const writing *work) {
    ferry_shape pads = LIST_OF(work->node, "pads_before");
    const ferry_shape *after = &LIST_OF(work->node, "pads_after");
    for (int axis = 0; axis < after->rank; axis++) {
        pads.dims[pads.rank++] = after->dims[axis];
    }
    write_plain(work);
    edit_integers(work->edit, "pads", pads);
    edit_integers(work->edit, "strides", LIST_OF(work->node, "strides"));
    if (!is_all_ones(&LIST_OF(work->node, "dilations"))) {
        edit_integers(work->edit, "dilations", LIST_OF(work->node, "dilations"));
    }
}

static void write_convolution(const writing *work) {
    write_window(work);
    edit_integer(work->edit, "group", INTEGER_OF(work->node, "groups"));
}

static void write_pool(const writing *work) {
    write_window(work);
    edit_integers(work->edit, "kernel_shape", LIST_OF(work->node, "size"));
    if (INTEGER_OF(work->node, "ceil_mode")) {
        edit_integer(work->edit, "ceil_mode", 1);
    }
    if (strcmp(work->op, "AveragePool") == 0) {
        edit_integer(work->edit, "count_include_pad", INTEGER_OF(work->node, "count_padding"));
    }
}

/* ---- The ops ---- */

typedef struct writer {
    const char *op, *onnx;
    void (*write)(const writing *work); /* NULL for write_plain */
    int since;                          /* the first opset that has it */
} writer;

/* clang-format off */
static const writer writers[] = {
    {"add", "Add", NULL, 7}, {"sub", "Sub", NULL, 7}, {"mul", "Mul", NULL, 7},
    {"div", "Div", NULL, 7}, {"pow", "Pow", NULL, 7}, {"maximum", "Max", NULL, 8},
    {"minimum", "Min", NULL, 8}, {"neg", "Neg", NULL, 6}, {"abs", "Abs", NULL, 6},
    {"sign", "Sign", NULL, 9}, {"floor", "Floor", NULL, 6}, {"ceil", "Ceil", NULL, 6},
    {"round", "Round", NULL, 11}, {"exp", "Exp", NULL, 6}, {"log", "Log", NULL, 6},
    {"sqrt", "Sqrt", NULL, 6}, {"sin", "Sin", NULL, 7}, {"cos", "Cos", NULL, 7},
    {"erf", "Erf", NULL, 9}, {"asin", "Asin", NULL, 7}, {"acos", "Acos", NULL, 7},
    {"atan", "Atan", NULL, 7}, {"asinh", "Asinh", NULL, 9}, {"acosh", "Acosh", NULL, 9},
    {"atanh", "Atanh", NULL, 9}, {"relu", "Relu", NULL, 6}, {"sigmoid", "Sigmoid", NULL, 6},
    {"tanh", "Tanh", NULL, 6}, {"equal", "Equal", NULL, 11}, {"less", "Less", NULL, 9},
    {"less_equal", "LessOrEqual", NULL, 12}, {"not_equal", "Equal", write_negated, 11},
    {"logical_and", "And", NULL, 7}, {"logical_or", "Or", NULL, 7}, {"logical_not", "Not", NULL, 1},
    {"where", "Where", NULL, 9}, {"cast", "Cast", write_cast, 6}, {"copy", "Identity", NULL, 1},
    {"reshape", "Reshape", write_reshape, 5}, {"permute", "Transpose", write_permute, 1},
    {"slice", "Slice", write_slice, 1}, {"broadcast", "Expand", write_broadcast, 8},
    {"concat", "Concat", write_with_axis, 4}, {"pad", "Pad", write_pad, 11},
    {"gather", "Gather", write_with_axis, 1}, {"embedding", "Gather", NULL, 1},
    {"gather_elements", "GatherElements", write_with_axis, 11},
    {"sum", "ReduceSum", write_reduction, 1}, {"mean", "ReduceMean", write_reduction, 1},
    {"prod", "ReduceProd", write_reduction, 1}, {"max", "ReduceMax", write_reduction, 1},
    {"min", "ReduceMin", write_reduction, 1}, {"argmax", "ArgMax", write_search, 1},
    {"argmin", "ArgMin", write_search, 1}, {"cumsum", "CumSum", write_running_sum, 11},
    {"softmax", "Softmax", write_with_axis, 1}, {"log_softmax", "LogSoftmax", write_with_axis, 1},
    {"matmul", "MatMul", write_product, 1}, {"conv", "Conv", write_convolution, 1},
    {"layer_norm", "LayerNormalization", write_layer_norm, 17},
    {"max_pool", "MaxPool", write_pool, 8}, {"average_pool", "AveragePool", write_pool, 7}};
/* clang-format on */

static const writer *find_writer(const entry_node *node) {
    for (size_t i = 0; !node->op->custom && i < COUNT_OF(writers); i++) {
        if (strcmp(writers[i].op, node->op->name) == 0) {
            return &writers[i];
        }
    }
    return NULL;
}

static const ferry_shape *shape_at(const ferry_entry *entry, int32_t value) {
    return &entry->values.items[value].layout->shape;
}

bool added_can_write(const ferry_entry *entry, const entry_node *node, int64_t opset) {
    const writer *writer = find_writer(node);
    const entry_value *result = &entry->values.items[node->first_output];
    if (result->constant || !writer || !onnx_type_code(result->layout->type)) {
        return result->constant && !node->op->custom;
    }
    int since = writer->since;
    if (writer->write == write_slice && INTEGER_OF(node, "step") != 1) {
        since = 10;
    } else if (writer->write == write_pool) {
        since = !is_all_ones(&LIST_OF(node, "dilations")) ? 19
                : INTEGER_OF(node, "ceil_mode")           ? 10
                                                          : since;
    } else if (strstr(writer->onnx, "Softmax") &&
               INTEGER_OF(node, "axis") != result->layout->shape.rank - 1) {
        since = 13; /* before it, a softmax took in all later axes */
    }
    return opset >= since;
}

/* A constant is worked out, and stored as a literal. */
static ferry_status name_constant(onnx_edit *edit, const ferry_entry *entry, int32_t value,
                                  const char **name, ferry_error *error) {
    ferry_operand layout = value_operand(&entry->values.items[value]);
    const void *buffer = NULL;
    TRY(evaluate_buffer(entry, value, edit->zone, &(value_cache){0}, &buffer, error));
    void *data = zone_allocate(edit->zone, operand_size(&layout), 1);
    if (!data) {
        return FAIL_MEMORY(error);
    }
    operand_gather(&layout, buffer, data);
    const char *wanted = zone_format(edit->zone, "head/Constant_%d_output_0", (int)value);
    *name =
        edit_tensor(edit, *name ? *name : edit_name(edit, wanted), layout.type, layout.shape, data);
    return FERRY_OK;
}

ferry_status added_write_nodes(onnx_edit *edit, const added_layers *layers, const char **names,
                               ferry_error *error) {
    const ferry_entry *entry = layers->entry;
    bool any_batch = added_takes_any_batch(layers);
    for (size_t index = 0; index < entry->nodes.count; index++) {
        const entry_node *node = &entry->nodes.items[index];
        int32_t result = node->first_output;
        if (entry->values.items[result].constant) {
            continue;
        }
        const char **inputs = ZONE_ARRAY(edit->zone, const char *, node->input_count);
        ferry_shape shapes[2];
        for (size_t i = 0; inputs && i < node->input_count; i++) {
            int32_t input = node->inputs[i];
            TRY(names[input] ? FERRY_OK : name_constant(edit, entry, input, &names[input], error));
            inputs[i] = names[input];
            shapes[i > 0] = *shape_at(entry, input);
        }
        names[result] = names[result] ? names[result] : edit_name(edit, node->name);
        if (edit->zone->failed) {
            return FAIL_MEMORY(error);
        }
        const writer *writer = find_writer(node);
        const row_place *place = any_batch ? &layers->rows.values[result].place : NULL;
        writing work = {edit,
                        node,
                        writer->onnx,
                        names[result],
                        inputs,
                        shapes,
                        shape_at(entry, result),
                        place && place->inner ? place->axis : -1};
        (writer->write ? writer->write : write_plain)(&work);
    }
    return FERRY_OK;
}

/* ---- Open lengths ---- */

static bool keeps_batch_open(const row_map *rows, size_t index) {
    const entry_node *node = &rows->entry->nodes.items[index];
    const value_rows *result = &rows->values[node->first_output];
    const row_place *taken = rows->nodes[index].inputs;
    bool open = !result->culprit && rows->nodes[index].method == ROWS_BY_RULE &&
                !(result->place.inner && result->place.axis == NO_AXIS);
    for (size_t i = 0; taken && i < node->input_count; i++) {
        const row_place *own = &rows->values[node->inputs[i]].place;
        bool broadcasts = rows->rows == 1 && node->op->traits & OP_ELEMENTWISE;
        open &= !taken[i].inner || own->inner || broadcasts;
        if (own->inner && strcmp(node->op->name, "slice") == 0) {
            open &= INTEGER_OF(node, "axis") != own->axis;
        }
        if (own->inner && node->unit_axis &&
            rows_layout(rows, node->first_output)->shape.rank <
                rows_layout(rows, node->inputs[i])->shape.rank) {
            open &= node->unit_axis - 1 != own->axis;
        }
    }
    return open;
}

bool added_takes_any_batch(const added_layers *layers) {
    bool open = layers->rows.values != NULL;
    for (size_t index = 0; open && index < layers->rows.node_count; index++) {
        open = keeps_batch_open(&layers->rows, index);
    }
    return open;
}

bool added_takes_any_length(const added_layers *layers) {
    const ferry_entry *entry = layers->entry;
    bool open = true;
    for (size_t index = 0; index < entry->nodes.count; index++) {
        const entry_node *node = &entry->nodes.items[index];
        if (entry->values.items[node->first_output].constant) {
            continue;
        }
        void (*write)(const writing *) = find_writer(node)->write;
        open &= write != write_pool && write != write_broadcast &&
                (write != write_reshape || node->unit_axis) &&
                (write != write_slice ||
                 (INTEGER_OF(node, "start") == 0 && INTEGER_OF(node, "count") == 1));
        for (size_t i = 0; i < node->input_count; i++) {
            open &= !entry->values.items[node->inputs[i]].constant ||
                    ferry_shape_count(shape_at(entry, node->inputs[i])) == 1;
        }
    }
    return open;
}
