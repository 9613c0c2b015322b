/* Reading and writing by index. The indices are always the second input. */
#include "graph/ops/rules.h"

static ferry_status check_indices(op_inference *inference, int64_t length) {
    TRY(check_type(inference, 1, "indices", TYPES_INDEX));
    if (length == 0 && ferry_shape_count(&inference->inputs[1].shape) > 0) {
        return INFERENCE_FAIL(inference, "cannot index an axis of length 0");
    }
    return FERRY_OK;
}

/* `table`, with the indices' shape in place of `axis`. */
static ferry_status gathered_shape(op_inference *inference, const ferry_shape *table, int64_t axis,
                                   ferry_shape *result) {
    const ferry_shape *indices = &inference->inputs[1].shape;
    TRY(check_indices(inference, table->dims[axis]));
    if (table->rank - 1 + indices->rank > FERRY_MAX_RANK) {
        return INFERENCE_FAIL(inference, "indexing shape %s by shape %s gives more than %d axes",
                              shape_phrase(table).text, shape_phrase(indices).text, FERRY_MAX_RANK);
    }
    *result = (ferry_shape){0};
    for (int at = 0; at < table->rank; at++) {
        const int64_t *lengths = at == axis ? indices->dims : &table->dims[at];
        for (int part = 0; part < (at == axis ? indices->rank : 1); part++) {
            result->dims[result->rank++] = lengths[part];
        }
    }
    return FERRY_OK;
}

/* For a gradient op: the table that has `length` along `axis`, and gives the first input's shape.
 */
static ferry_status infer_table(op_inference *inference, int64_t axis, int64_t length) {
    const ferry_shape *slices = &inference->inputs[0].shape, *indices = &inference->inputs[1].shape;
    int rank = slices->rank - indices->rank + 1;
    if (axis < 0 || axis >= rank || rank > FERRY_MAX_RANK || length < 0) {
        return INFERENCE_FAIL(inference,
                              "indices of shape %s on an axis %" PRId64 " of length %" PRId64
                              " cannot give shape %s",
                              shape_phrase(indices).text, axis, length, shape_phrase(slices).text);
    }
    ferry_shape table = {.rank = rank}, expected;
    for (int at = 0; at < rank; at++) {
        table.dims[at] =
            at == axis ? length : slices->dims[at < axis ? at : at + indices->rank - 1];
    }
    TRY(gathered_shape(inference, &table, axis, &expected));
    TRY(check_shape(inference, 0, "gradient", &expected));
    return infer_output(inference, 0, &table);
}

static op_index_range either_end(int64_t length) {
    return (op_index_range){1, -length, length, "index"};
}

static op_index_range range_along_axis(const ferry_node *node) {
    return either_end(node->inputs[0].shape.dims[INTEGER_OF(node, "axis")]);
}

/* A lookup reads only what it gives, however large the table. */
static double lookup_cost(const ferry_node *node) {
    return (double)ferry_shape_count(&node->outputs[0].shape);
}

static ferry_status infer_embedding_grad(op_inference *inference) {
    if (inference->inputs[0].shape.rank != inference->inputs[1].shape.rank + 1) {
        return INFERENCE_FAIL(inference, "the gradient must have one axis more than the indices");
    }
    return infer_table(inference, 0, INTEGER_OF(inference, "rows"));
}

static op_index_range embedding_grad_range(const ferry_node *node) {
    return (op_index_range){1, 0, INTEGER_OF(node, "rows"), "index"};
}

static const op_descriptor op_embedding_grad = {
    .name = "embedding_grad",
    .summary = "(dy [..., D], indices [...]) -> zeros [`rows`, D], with each row of dy added to "
               "the row that its index names.",
    .input_count = 2,
    .attributes = {AN_INTEGER("rows")},
    .types = TYPES_FLOAT,
    .infer = infer_embedding_grad,
    .axes = axes_moved,
    .gradient = gradient_of_gradient,
    .index_range = embedding_grad_range,
    .reference = reference_embedding_grad,
    .tolerance = TOLERANCE_SUM,
};

static ferry_status infer_embedding(op_inference *inference) {
    const ferry_shape *table = &inference->inputs[0].shape;
    if (table->rank != 2) {
        return INFERENCE_FAIL(inference, "the table must be [rows, width], not shape %s",
                              shape_phrase(table).text);
    }
    ferry_shape shape;
    TRY(gathered_shape(inference, table, 0, &shape));
    return infer_output(inference, 0, &shape);
}

static void embedding_gradient(op_gradient *gradient) {
    gradient->input_gradients[0] =
        BUILD(&op_embedding_grad, ATTRIBUTES(INTEGER(length_of(gradient->forward.inputs[0], 0))),
              gradient->output_gradients[0], gradient->forward.inputs[1]);
}

static op_index_range embedding_range(const ferry_node *node) {
    return (op_index_range){1, 0, node->inputs[0].shape.dims[0], "index"};
}

static int embedding_axes(const op_axis *query) {
    if (query->input == 1) {
        return query->axis;
    }
    return query->axis == 0 ? AXIS_MOVED : shape_after(query)->rank - 1;
}

const op_descriptor op_embedding = {
    .name = "embedding",
    .paddle = "lookup_table lookup_table_v2",
    .summary = "(table [V, D], indices [...]) -> the rows [..., D] that the indices name. They "
               "are i64 or i32, in [0, V).",
    .input_count = 2,
    .types = TYPES_REAL,
    .infer = infer_embedding,
    .axes = embedding_axes,
    .gradient = embedding_gradient,
    .index_range = embedding_range,
    .reference = reference_embedding,
    .cost = lookup_cost,
};

ferry_value ferry_embedding(ferry_value table, ferry_value indices) {
    return BUILD(&op_embedding, NULL, table, indices);
}

static ferry_status infer_gather_grad(op_inference *inference) {
    return infer_table(inference, INTEGER_OF(inference, "axis"), INTEGER_OF(inference, "length"));
}

static op_index_range gather_grad_range(const ferry_node *node) {
    return either_end(INTEGER_OF(node, "length"));
}

static const op_descriptor op_gather_grad = {
    .name = "gather_grad",
    .summary = "(dy, indices) -> zeros with `length` along `axis`, with each slice of dy added "
               "where `gather` would read it.",
    .input_count = 2,
    .attributes = {AN_INTEGER("axis"), AN_INTEGER("length")},
    .types = TYPES_FLOAT,
    .infer = infer_gather_grad,
    .axes = axes_moved,
    .gradient = gradient_of_gradient,
    .index_range = gather_grad_range,
    .reference = reference_gather_grad,
    .tolerance = TOLERANCE_SUM,
};

static ferry_status infer_gather(op_inference *inference) {
    ferry_shape shape;
    TRY(check_axis(inference));
    TRY(gathered_shape(inference, &inference->inputs[0].shape, INTEGER_OF(inference, "axis"),
                       &shape));
    return infer_output(inference, 0, &shape);
}

static void gather_gradient(op_gradient *gradient) {
    ferry_attribute axis = *attribute_named(gradient->forward.attributes, "axis");
    int64_t length = length_of(gradient->forward.inputs[0], (int)axis.integer);
    gradient->input_gradients[0] =
        BUILD(&op_gather_grad, ATTRIBUTES(axis, INTEGER(length)), gradient->output_gradients[0],
              gradient->forward.inputs[1]);
}

static int gather_axes(const op_axis *query) {
    int picked = (int)INTEGER_OF(query->node, "axis");
    if (query->input == 1) {
        return picked + query->axis;
    }
    if (query->axis == picked) {
        return AXIS_INDEXED;
    }
    return query->axis < picked ? query->axis : axes_aligned(query);
}

/* From a vector: the element's own bounds where the index is known, and else those of them all. */
static op_bounds gather_bounds(const op_bounding *bounding) {
    if (rank_of(bounding->lows[0]) != 1) {
        return (op_bounds){0};
    }
    ferry_value low = bounding->lows[0], high = bounding->highs[0];
    ferry_value known = ferry_equal(bounding->lows[1], bounding->highs[1]);
    ferry_value index = ferry_cast(only_where(known, bounding->lows[1]), FERRY_I64);
    return (op_bounds){
        ferry_where(known, ferry_gather(low, 0, index), ferry_min(low, FERRY_ALL_AXES, false)),
        ferry_where(known, ferry_gather(high, 0, index), ferry_max(high, FERRY_ALL_AXES, false))};
}

const op_descriptor op_gather = {
    .name = "gather",
    .onnx = "GatherND",
    .paddle = "index_select gather_nd",
    .summary = "(x, indices) -> the slices of x along `axis` that the indices name; their shape "
               "replaces that axis. Indices are i64 or i32, and negative ones count from the "
               "end, here and in the next two ops.",
    .input_count = 2,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_REAL,
    .infer = infer_gather,
    .axes = gather_axes,
    .bounds = gather_bounds,
    .gradient = gather_gradient,
    .index_range = range_along_axis,
    .reference = reference_gather,
    .cost = lookup_cost,
};

static ferry_value look_up(const op_descriptor *op, ferry_value x, int axis, ferry_value indices) {
    if (!OPERANDS_OK(op->name, x, indices) || !build_axis(x, op->name, rank_of(x), &axis)) {
        return FERRY_NONE;
    }
    return BUILD(op, ATTRIBUTES(INTEGER(axis)), x, indices);
}

ferry_value ferry_gather(ferry_value x, int axis, ferry_value indices) {
    return look_up(&op_gather, x, axis, indices);
}

static ferry_status infer_gather_elements(op_inference *inference) {
    const ferry_shape *x = &inference->inputs[0].shape, *indices = &inference->inputs[1].shape;
    int64_t axis = INTEGER_OF(inference, "axis");
    TRY(check_axis(inference));
    TRY(check_indices(inference, x->dims[axis]));
    bool fits = indices->rank == x->rank;
    for (int at = 0; fits && at < x->rank; at++) {
        fits = at == axis || indices->dims[at] <= x->dims[at];
    }
    if (!fits) {
        return INFERENCE_FAIL(inference,
                              "indices of shape %s for axis %" PRId64 " do not fit shape %s",
                              shape_phrase(indices).text, axis, shape_phrase(x).text);
    }
    return infer_output(inference, 0, indices);
}

static void gather_elements_gradient(op_gradient *gradient) {
    int axis = (int)INTEGER_OF(&gradient->forward, "axis");
    gradient->input_gradients[0] = ferry_scatter(filled_like(gradient->forward.inputs[0], 0), axis,
                                                 gradient->forward.inputs[1],
                                                 gradient->output_gradients[0], FERRY_SCATTER_ADD);
}

/* Off the indexed axis, x and the indices go together, and only where they are equally long. */
static int axis_beside_indexed(const op_axis *query) {
    const ferry_operand *inputs = query->node->inputs;
    bool equal = inputs[0].shape.dims[query->axis] == inputs[1].shape.dims[query->axis];
    return equal ? query->axis : AXIS_MOVED;
}

static int gather_elements_axes(const op_axis *query) {
    if (query->axis != INTEGER_OF(query->node, "axis")) {
        return axis_beside_indexed(query);
    }
    return query->input == 0 ? AXIS_INDEXED : query->axis;
}

static const op_descriptor op_gather_elements = {
    .name = "gather_elements",
    .onnx = "GatherElements",
    .paddle = "take_along_axis index_sample",
    .summary = "(x, indices) -> for each index, the element of x at the same place, but at that "
               "index along `axis`. The indices have the rank of x, and on other axes are no "
               "longer.",
    .input_count = 2,
    .attributes = {AN_INTEGER("axis")},
    .types = TYPES_REAL,
    .infer = infer_gather_elements,
    .axes = gather_elements_axes,
    .gradient = gather_elements_gradient,
    .index_range = range_along_axis,
    .reference = reference_gather_elements,
    .cost = lookup_cost,
};

ferry_value ferry_gather_elements(ferry_value x, int axis, ferry_value indices) {
    return look_up(&op_gather_elements, x, axis, indices);
}

static ferry_status infer_scatter(op_inference *inference) {
    int64_t mode = INTEGER_OF(inference, "mode");
    if (mode < FERRY_SCATTER_REPLACE || mode > FERRY_SCATTER_MIN) {
        return INFERENCE_FAIL(inference, "%" PRId64 " is not a ferry_scatter_mode", mode);
    }
    TRY(infer_gather_elements(inference));
    TRY(check_type(inference, 2, "updates", FERRY_TYPE_BIT(inference->inputs[0].type)));
    TRY(check_shape(inference, 2, "updates", &inference->inputs[1].shape));
    return infer_output(inference, 0, &inference->inputs[0].shape);
}

/* Which updates no later one replaces. Those that meet differ only in their place along `axis`. */
static ferry_value surviving_updates(ferry_value x, int axis, ferry_value indices) {
    ferry_shape line = {0};
    while (line.rank < rank_of(x) - axis) {
        line.dims[line.rank++] = 1;
    }
    ferry_value places = ferry_arange(x.entry, FERRY_I64, length_of(indices, axis));
    places = ferry_reshape(places, shape_with(line, 0, length_of(indices, axis)));
    places = ferry_broadcast(places, ferry_shape_of(indices));
    ferry_value blank = ferry_full(x.entry, FERRY_I64, ferry_shape_of(x), 0);
    ferry_value winners = ferry_scatter(blank, axis, indices, places, FERRY_SCATTER_REPLACE);
    return ferry_equal(ferry_gather_elements(winners, axis, indices), places);
}

static void scatter_gradient(op_gradient *gradient) {
    ferry_value dy = gradient->output_gradients[0], indices = gradient->forward.inputs[1];
    int axis = (int)INTEGER_OF(&gradient->forward, "axis");
    int64_t mode = INTEGER_OF(&gradient->forward, "mode");
    bool replaces = mode == FERRY_SCATTER_REPLACE;
    if (!replaces && mode != FERRY_SCATTER_ADD) {
        build_fail(dy.entry, "scatter", "has a gradient only where it replaces or adds");
        return;
    }
    if (gradient->wanted[0]) {
        gradient->input_gradients[0] =
            replaces ? ferry_scatter(dy, axis, indices, filled_like(gradient->forward.inputs[2], 0),
                                     FERRY_SCATTER_REPLACE)
                     : dy;
    }
    if (gradient->wanted[2]) {
        ferry_value shares = ferry_gather_elements(dy, axis, indices);
        gradient->input_gradients[2] =
            replaces ? only_where(surviving_updates(dy, axis, indices), shares) : shares;
    }
}

static int scatter_axes(const op_axis *query) {
    bool indexed = query->axis == INTEGER_OF(query->node, "axis");
    return indexed ? AXIS_INDEXED : axis_beside_indexed(query);
}

static const op_descriptor op_scatter = {
    .name = "scatter",
    .onnx = "ScatterElements ScatterND",
    .paddle = "put_along_axis scatter_nd_add",
    .summary = "(x, indices, updates) -> x, with each update in row-major order applied where "
               "`gather_elements` would read it. `mode` is 0 to replace, 1 to add, 2 to "
               "multiply, 3 for the maximum and 4 for the minimum. Only the first two have a "
               "gradient.",
    .input_count = 3,
    .attributes = {AN_INTEGER("axis"), AN_INTEGER("mode")},
    .types = TYPES_REAL,
    .infer = infer_scatter,
    .axes = scatter_axes,
    .gradient = scatter_gradient,
    .index_range = range_along_axis,
    .reference = reference_scatter,
    .tolerance = TOLERANCE_SUM,
};

ferry_value ferry_scatter(ferry_value x, int axis, ferry_value indices, ferry_value updates,
                          ferry_scatter_mode mode) {
    if (!OPERANDS_OK("scatter", x, indices, updates) ||
        !build_axis(x, "scatter", rank_of(x), &axis)) {
        return FERRY_NONE;
    }
    return BUILD(&op_scatter, ATTRIBUTES(INTEGER(axis), INTEGER(mode)), x, indices, updates);
}

const op_descriptor *const indexing_ops[] = {
    &op_embedding_grad, &op_embedding, &op_gather_grad, &op_gather, &op_gather_elements,
    &op_scatter,        NULL,
};
