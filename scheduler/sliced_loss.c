/* A cross entropy over many classes, computed a slice of the classes at a time, so that its logits
 * are never whole.
 *
 * A first sweep over the slices keeps each row's greatest logit so far, and the sums of the
 * exponentials below it. Where only the gradient of the head's input is wanted, the same sweep
 * multiplies those exponentials by the weights, and no logit is computed twice. Any other gradient
 * takes a second sweep. Rows that do not count are moved to the end, and the products skip them.
 *
 * Each new node runs on the device of the node that it stands for. Where that device cannot or may
 * not run it, the loss stays whole. */
#include "base/element.h"
#include "graph/build.h"
#include "graph/ops/families.h"
#include "scheduler/loss_head.h"
#include "scheduler/scheduler.h"

#include <float.h>

enum {
    SLICE_CLASSES = 2048,   /* fixed, so that the bits depend on neither the rows nor a limit */
    MOST_CLASSES = 1 << 22, /* beyond which the slices would be too many nodes */
    /* Bytes of logits. A second sweep never repays its time under the first, and always does from
     * the second. In between, it depends on the features, each of which makes it take longer. */
    FEW_LOGITS = 4 << 20,
    MANY_LOGITS = 32 << 20,
    LOGITS_PER_FEATURE = 128 << 10
};

/* What the sweeps keep for one node of the head. */
typedef struct sliced_node {
    ferry_operand rows;  /* a product's operand that is not cut, in the sweeps' order of rows */
    ferry_operand total; /* its result so far */
    int32_t series;      /* as in node_slice */
} sliced_node;

typedef struct slicing {
    policy *policy;
    graph *graph;
    const loss_head *head;
    zone *scratch;
    ferry_error *error;
    int32_t *series;        /* how many the graph has */
    bool skips;             /* the rows that do not count */
    const head_node *early; /* the product that the first sweep serves too, or NULL */
    int64_t slices;

    ferry_status status; /* after a failure nothing is emitted, and operands mean nothing */
    node_vector nodes;
    bool repeats;   /* the nodes being emitted compute the logits again */
    int32_t target; /* the tensor that the next node is to fill, or -1 */
    int64_t slice;
    sliced_node *states;
    int32_t *parts; /* for each wide tensor, the one that holds this slice of it */
    ferry_operand order, places, count; /* with `skips`: the permutation, and its inverse */
    /* Columns, with an element for each row. */
    ferry_operand labels, label_slices, label_places, peak, sum;
} slicing;

/* ---- Emitting ---- */

static ferry_operand emit(slicing *pass, const graph_node *like, const op_descriptor *op,
                          const ferry_attribute *given, const ferry_operand *inputs, size_t count) {
    zone *zone = pass->graph->module->zone;
    if (pass->status != FERRY_OK) {
        return *like->outputs;
    }
    ferry_attribute attributes[MAX_OP_ATTRIBUTES];
    op_name_attributes(op, given, attributes);
    op_inference inference = {inputs, count, attributes, .error = pass->error, .op = op};
    pass->status = op_infer(&inference);
    ferry_operand output = operand_dense(inference.outputs->type, &inference.outputs->shape);
    graph_node node = *like;
    node.op = op;
    node.name = zone_format(zone, "%s/%s_%zu", like->name, op->name, pass->nodes.count);
    node.attributes = zone_copy(zone, attributes, op_attribute_count(op) * sizeof *attributes);
    node.inputs = zone_copy(zone, inputs, count * sizeof *inputs);
    node.input_count = count;
    output.buffer = pass->target >= 0
                        ? pass->target
                        : graph_add_tensor(pass->graph, node.name, operand_size(&output));
    node.outputs = zone_copy(zone, &output, sizeof output);
    node.decomposed_from = like->decomposed_from ? like->decomposed_from : like->op;
    pass->target = -1;
    size_t first = pass->nodes.count;
    if (pass->status == FERRY_OK) {
        pass->status = zone->failed ? (ferry_status)FAIL_MEMORY(pass->error)
                                    : policy_try(pass->policy, pass->graph, &node, like->device,
                                                 &pass->nodes, pass->error);
    }
    for (; pass->status == FERRY_OK && first < pass->nodes.count; first++) {
        graph_node *part = &pass->nodes.items[first];
        part->device = like->device;
        part->cause = like->cause;
        part->reason = like->reason;
        part->pinned = like->pinned;
        part->repeated = pass->repeats;
        if (op == &op_leading_matmul && part->op != op) {
            pass->status = FERRY_ERROR_UNSUPPORTED; /* its parts would skip nothing */
        }
    }
    return output;
}

#define OPERANDS(...)                                                                              \
    (const ferry_operand[]){__VA_ARGS__},                                                          \
        sizeof((const ferry_operand[]){__VA_ARGS__}) / sizeof(ferry_operand)
#define EMIT_WITH(like, op, attributes, ...)                                                       \
    emit(pass, (like), op_find(op), (attributes), OPERANDS(__VA_ARGS__))
#define EMIT(like, op, ...) EMIT_WITH((like), (op), NULL, __VA_ARGS__)

static ferry_operand scalar(slicing *pass, ferry_type type, double number) {
    int64_t bytes = 0;
    element_set_real(type, &bytes, 0, number);
    ferry_operand operand = operand_dense(type, &FERRY_SCALAR);
    operand.constant = true;
    operand.buffer =
        graph_constant_tensor(pass->graph, "constant", &bytes, ferry_type_size(type), false);
    return operand;
}

/* Of a dense operand. */
static ferry_operand reshaped(ferry_operand operand, ferry_shape shape) {
    operand.shape = shape;
    memcpy(operand.strides, operand_dense(operand.type, &shape).strides, sizeof operand.strides);
    return operand;
}

static ferry_operand as_column(const slicing *pass, ferry_operand operand) {
    return reshaped(operand, FERRY_SHAPE(pass->head->rows, 1));
}

static ferry_operand along_classes(slicing *pass, const char *op, ferry_operand x) {
    return EMIT_WITH(pass->head->loss, op, ATTRIBUTES(LIST(FERRY_AXES(1)), INTEGER(1)), x);
}

static ferry_operand pick(slicing *pass, const graph_node *like, ferry_operand x,
                          ferry_operand indices) {
    return EMIT_WITH(like, "gather_elements", ATTRIBUTES(INTEGER(1)), x, indices);
}

/* `columns` has one for each slice. */
static ferry_operand join(slicing *pass, const graph_node *like, const ferry_operand *columns) {
    return emit(pass, like, op_find("concat"), ATTRIBUTES(INTEGER(1)), columns,
                (size_t)pass->slices);
}

/* ---- The order of the rows ---- */

static void sort_rows(slicing *pass) {
    const graph_node *loss = pass->head->loss;
    int64_t rows = pass->head->rows;
    ferry_operand counted = EMIT_WITH(loss, "cast", ATTRIBUTES(INTEGER(FERRY_I64)),
                                      reshaped(*pass->head->counted, FERRY_SHAPE(rows)));
    pass->count = EMIT_WITH(loss, "sum", ATTRIBUTES(LIST(FERRY_AXES(0)), INTEGER(0)), counted);
    pass->order =
        EMIT_WITH(loss, "arg_top_k", ATTRIBUTES(INTEGER(0), INTEGER(rows), INTEGER(1)), counted);
    pass->places = EMIT_WITH(loss, "arg_top_k", ATTRIBUTES(INTEGER(0), INTEGER(rows), INTEGER(0)),
                             pass->order);
}

static ferry_operand sorted(slicing *pass, const graph_node *like, ferry_operand x) {
    return pass->skips ? EMIT_WITH(like, "gather", ATTRIBUTES(INTEGER(0)), x, pass->order) : x;
}

/* Makes `x`, whose rows are in the sweeps' order, the result of `node`. */
static void deliver(slicing *pass, const graph_node *node, ferry_operand x) {
    pass->target = node->outputs->buffer;
    (void)(pass->skips ? EMIT_WITH(node, "gather", ATTRIBUTES(INTEGER(0)), x, pass->places)
                       : EMIT(node, "copy", x));
}

/* Labels that are fed have been checked before the step. A lookup checks any others. */
static void prepare_labels(slicing *pass) {
    const graph_node *loss = pass->head->loss;
    ferry_operand labels = reshaped(loss->inputs[1], FERRY_SHAPE(pass->head->rows));
    if (!pass->graph->tensors.items[labels.buffer].fed) {
        ferry_operand all =
            emit(pass, loss, op_find("arange"),
                 ATTRIBUTES(INTEGER(labels.type), INTEGER(pass->head->classes)), &labels, 0);
        labels =
            EMIT(loss, "embedding", reshaped(all, FERRY_SHAPE(pass->head->classes, 1)), labels);
    }
    pass->labels = sorted(pass, loss, as_column(pass, labels));
    ferry_operand width = scalar(pass, labels.type, SLICE_CLASSES);
    pass->label_slices = EMIT(loss, "div", pass->labels, width);
    pass->label_places = EMIT(loss, "mod", pass->labels, width);
}

/* ---- One slice ---- */

static int64_t slice_width(const slicing *pass) {
    int64_t left = pass->head->classes - pass->slice * SLICE_CLASSES;
    return left < SLICE_CLASSES ? left : SLICE_CLASSES;
}

static ferry_operand cut(const slicing *pass, ferry_operand operand, int axis) {
    operand.offset += pass->slice * SLICE_CLASSES * operand.strides[axis];
    operand.shape.dims[axis] = slice_width(pass);
    return operand;
}

static ferry_operand part_of(const slicing *pass, const ferry_operand *wide) {
    ferry_operand part =
        operand_dense(FERRY_F32, &FERRY_SHAPE(pass->head->rows, slice_width(pass)));
    part.buffer = pass->parts[wide->buffer];
    return part;
}

/* Where in this slice each row's label lies, if it lies in it. */
static ferry_operand places_in_slice(slicing *pass) {
    return slice_width(pass) == SLICE_CLASSES
               ? pass->label_places
               : EMIT(pass->head->loss, "minimum", pass->label_places,
                      scalar(pass, pass->labels.type, (double)slice_width(pass) - 1));
}

static sliced_node *state_of(const slicing *pass, const head_node *own) {
    return &pass->states[own - pass->head->nodes.items];
}

static int64_t blocks_of(const graph_node *product) {
    return product->op == &op_matmul ? 0 : INTEGER_OF(product, "blocks");
}

/* The axis of a product's weights that has the classes. */
static int class_axis(const head_node *own) {
    return (own->role == HEAD_FORWARD) != (INTEGER_OF(own->node, "transpose_b") != 0);
}

static ferry_operand multiply_slice(slicing *pass, const head_node *own, ferry_operand a) {
    const graph_node *node = own->node;
    int axis = class_axis(own);
    ferry_operand weights = cut(pass, node->inputs[1], axis);
    weights = operand_is_dense(&weights) ? weights : EMIT(node, "copy", weights);
    size_t before = pass->nodes.count;
    ferry_operand product =
        pass->skips ? EMIT_WITH(node, "leading_matmul",
                                ATTRIBUTES(INTEGER(INTEGER_OF(node, "transpose_b")),
                                           INTEGER(blocks_of(node))),
                                a, weights, pass->count)
                    : emit(pass, node, node->op, node->attributes, OPERANDS(a, weights));
    int32_t *series = &state_of(pass, own)->series;
    bool whole = pass->nodes.count == before + 1;
    *series = pass->slice ? *series : whole ? ++*pass->series : 0;
    if (pass->status == FERRY_OK && *series) {
        pass->nodes.items[before].slice =
            (node_slice){(uint16_t)*series, (uint8_t)axis, (int32_t)pass->head->classes};
        pass->status = whole ? FERRY_OK : FERRY_ERROR_UNSUPPORTED;
    }
    return product;
}

static ferry_operand map_slice(slicing *pass, const graph_node *node) {
    ferry_operand inputs[MAX_ROW_INPUTS];
    for (size_t at = 0; at < node->input_count; at++) {
        ferry_operand input = node->inputs[at];
        if (pass->head->wide[input.buffer]) {
            input = part_of(pass, &input);
        } else if (ferry_shape_count(&input.shape) == 1) {
            input = reshaped(input, FERRY_SCALAR);
        } else {
            int64_t stride = input.strides[input.shape.rank - 1];
            input = reshaped(input, FERRY_SHAPE(pass->head->classes));
            input.strides[0] = stride;
            input = cut(pass, input, 0);
        }
        inputs[at] = input;
    }
    return emit(pass, node, node->op, node->attributes, inputs, node->input_count);
}

static ferry_operand logits_slice(slicing *pass) {
    const loss_head *head = pass->head;
    for (const head_node *own = head->nodes.items; own < head->nodes.items + head->nodes.count;
         own++) {
        const graph_node *node = own->node;
        if (own->role != HEAD_FORWARD) {
            continue;
        }
        bool maps = node->op->traits & OP_ELEMENTWISE;
        ferry_operand *rows = &state_of(pass, own)->rows;
        if (!maps && !pass->slice && !pass->repeats) {
            *rows = sorted(pass, node, node->inputs[0]);
        }
        pass->parts[node->outputs->buffer] =
            (maps ? map_slice(pass, node) : multiply_slice(pass, own, *rows)).buffer;
    }
    return part_of(pass, head->loss->inputs);
}

/* Adds the slice's product to those before it, which are first multiplied by any `factor`. */
static void add_product(slicing *pass, const head_node *own, ferry_operand a,
                        const ferry_operand *factor) {
    ferry_operand *total = &state_of(pass, own)->total;
    ferry_operand product = multiply_slice(pass, own, a);
    if (pass->slice) {
        product = EMIT(own->node, "add", factor ? EMIT(own->node, "mul", *total, *factor) : *total,
                       product);
    }
    if (pass->status == FERRY_OK) {
        pass->nodes.items[pass->nodes.count - 1].stored = true;
    }
    *total = product;
}

/* ---- The first sweep ---- */

/* For each slice, a column of each. */
typedef struct slice_columns {
    ferry_operand *greatest, *peaks, *sums, *chosen, *winners;
} slice_columns;

static void sweep_slice(slicing *pass, const slice_columns *columns) {
    const graph_node *loss = pass->head->loss, *argmax = pass->head->argmax;
    int64_t at = pass->slice;
    ferry_operand logits = logits_slice(pass), before = pass->peak;
    columns->chosen[at] = pick(pass, loss, logits, places_in_slice(pass));
    if (argmax) {
        columns->winners[at] =
            EMIT_WITH(argmax, "argmax", ATTRIBUTES(INTEGER(1), INTEGER(1)), logits);
    }
    columns->greatest[at] = along_classes(pass, "max", logits);
    columns->peaks[at] = pass->peak = EMIT(loss, "maximum", before, columns->greatest[at]);
    ferry_operand powers = EMIT(loss, "exp", EMIT(loss, "sub", logits, pass->peak));
    columns->sums[at] = along_classes(pass, "sum", powers);
    if (pass->early) {
        ferry_operand factor =
            at ? EMIT(loss, "exp", EMIT(loss, "sub", before, pass->peak)) : before;
        add_product(pass, pass->early, powers, &factor);
    }
}

static void deliver_argmax(slicing *pass, const slice_columns *columns) {
    const graph_node *node = pass->head->argmax;
    ferry_operand slice = EMIT_WITH(node, "argmax", ATTRIBUTES(INTEGER(1), INTEGER(1)),
                                    join(pass, node, columns->greatest));
    ferry_operand place = pick(pass, node, join(pass, node, columns->winners), slice);
    ferry_operand first = EMIT(node, "mul", slice, scalar(pass, FERRY_I64, SLICE_CLASSES));
    deliver(pass, node, EMIT(node, "add", first, place));
}

static void emit_loss(slicing *pass) {
    const graph_node *loss = pass->head->loss;
    int64_t slices = pass->slices;
    ferry_operand *all = ZONE_ARRAY(pass->scratch, ferry_operand, 5 * (size_t)slices);
    if (!all) {
        return;
    }
    slice_columns columns = {all, all + slices, all + 2 * slices, all + 3 * slices,
                             all + 4 * slices};
    if (pass->skips) {
        sort_rows(pass);
    }
    prepare_labels(pass);
    /* It is finite, so that a slice whose logits are all -infinity adds 0. */
    pass->peak = scalar(pass, FERRY_F32, -FLT_MAX);
    for (pass->slice = 0; pass->slice < slices; pass->slice++) {
        sweep_slice(pass, &columns);
    }
    ferry_operand factors =
        EMIT(loss, "exp", EMIT(loss, "sub", join(pass, loss, columns.peaks), pass->peak));
    pass->sum =
        along_classes(pass, "sum", EMIT(loss, "mul", join(pass, loss, columns.sums), factors));
    ferry_operand chosen = pick(pass, loss, join(pass, loss, columns.chosen), pass->label_slices);
    ferry_operand margin = EMIT(loss, "sub", pass->peak, chosen);
    deliver(pass, loss, EMIT(loss, "add", EMIT(loss, "log", pass->sum), margin));
    if (pass->head->argmax) {
        deliver_argmax(pass, &columns);
    }
}

/* ---- The gradients ---- */

/* The weights of each row's label, as f32. */
static ferry_operand label_weights(slicing *pass, const head_node *own) {
    const graph_node *node = own->node;
    ferry_operand labels = reshaped(pass->labels, FERRY_SHAPE(pass->head->rows));
    ferry_operand found =
        EMIT_WITH(node, "gather", ATTRIBUTES(INTEGER(class_axis(own))), node->inputs[1], labels);
    if (found.type == FERRY_U8) {
        found = EMIT_WITH(node, "dequantize_blocks", ATTRIBUTES(INTEGER(blocks_of(node))), found);
    } else if (found.type != FERRY_F32) {
        found = EMIT_WITH(node, "cast", ATTRIBUTES(INTEGER(FERRY_F32)), found);
    }
    if (class_axis(own)) {
        found.shape = FERRY_SHAPE(found.shape.dims[1], found.shape.dims[0]);
        found.strides[1] = found.strides[0];
        found.strides[0] = 1;
    }
    return found;
}

/* Puts the slice's share of a weight's gradient in its place. */
static void write_weight_slice(slicing *pass, const head_node *own) {
    const graph_node *node = own->node;
    sliced_node *state = state_of(pass, own);
    ferry_operand whole = *node->outputs, share;
    int axis = node->input_count == 2 && pass->head->wide[node->inputs[1].buffer];
    ferry_operand gradient = part_of(pass, &node->inputs[axis]);
    if (node->input_count == 1) {
        whole = reshaped(whole, FERRY_SHAPE(pass->head->classes));
        share = EMIT_WITH(node, "sum", ATTRIBUTES(LIST(FERRY_AXES(0)), INTEGER(0)), gradient);
    } else {
        state->rows = pass->slice ? state->rows : sorted(pass, node, node->inputs[!axis]);
        share = emit(pass, node, node->op, node->attributes,
                     OPERANDS(axis ? state->rows : gradient, axis ? gradient : state->rows));
    }
    if (!pass->slice) {
        state->total =
            emit(pass, node, &op_full,
                 ATTRIBUTES(INTEGER(FERRY_F32), LIST(whole.shape), REAL(0), INTEGER(0)), &whole, 0);
    }
    ferry_shape strides = whole.shape;
    memcpy(strides.dims, whole.strides, sizeof strides.dims);
    pass->target = pass->slice + 1 == pass->slices ? whole.buffer : -1;
    state->total = EMIT_WITH(node, "write_view",
                             ATTRIBUTES(INTEGER(cut(pass, whole, axis).offset), LIST(strides)),
                             state->total, share);
}

/* `scale` is `dy` over the sum of the exponentials. */
static ferry_operand gradient_slice(slicing *pass, ferry_operand dy, ferry_operand scale) {
    const graph_node *node = pass->head->gradient;
    pass->repeats = true;
    ferry_operand logits = logits_slice(pass);
    pass->repeats = false;
    ferry_operand shares =
        EMIT(node, "mul", EMIT(node, "exp", EMIT(node, "sub", logits, pass->peak)), scale);
    ferry_operand here = EMIT(node, "equal", pass->label_slices,
                              scalar(pass, pass->labels.type, (double)pass->slice));
    ferry_operand taken =
        EMIT(node, "where", here, EMIT(node, "neg", dy), scalar(pass, FERRY_F32, 0));
    return EMIT_WITH(node, "scatter", ATTRIBUTES(INTEGER(1), INTEGER(1)), shares,
                     places_in_slice(pass), taken);
}

static void sweep_again(slicing *pass, ferry_operand dy) {
    const loss_head *head = pass->head;
    const head_node *end = head->nodes.items + head->nodes.count;
    ferry_operand scale = EMIT(head->gradient, "div", dy, pass->sum);
    for (pass->slice = 0; pass->slice < pass->slices; pass->slice++) {
        for (const head_node *own = head->nodes.items; own < end; own++) {
            int32_t *part = &pass->parts[own->node->outputs->buffer];
            if (own->role == HEAD_GRADIENT) {
                *part = gradient_slice(pass, dy, scale).buffer;
            } else if (own->role == HEAD_BACKWARD) {
                *part = map_slice(pass, own->node).buffer;
            } else if (own->role == HEAD_INPUT) {
                add_product(pass, own, part_of(pass, own->node->inputs), NULL);
            } else if (own->role == HEAD_WEIGHT) {
                write_weight_slice(pass, own);
            }
        }
    }
    for (const head_node *own = head->nodes.items; own < end; own++) {
        if (own->role == HEAD_INPUT) {
            deliver(pass, own->node, state_of(pass, own)->total);
        }
    }
}

static void emit_gradients(slicing *pass) {
    const graph_node *node = pass->head->gradient;
    ferry_operand dy = sorted(pass, node, as_column(pass, node->inputs[0]));
    if (!pass->early) {
        sweep_again(pass, dy);
        return;
    }
    ferry_operand expected = EMIT(node, "div", state_of(pass, pass->early)->total, pass->sum);
    ferry_operand excess = EMIT(node, "sub", expected, label_weights(pass, pass->early));
    deliver(pass, pass->early->node, EMIT(node, "mul", dy, excess));
}

/* ---- The pass ---- */

/* The product that alone reads the gradient, or NULL. */
static const head_node *early_product(const loss_head *head) {
    const head_node *found = NULL;
    for (size_t at = 0; at < head->nodes.count; at++) {
        if (head->nodes.items[at].role > HEAD_GRADIENT) {
            if (found || head->nodes.items[at].role != HEAD_INPUT) {
                return NULL;
            }
            found = &head->nodes.items[at];
        }
    }
    return found;
}

/* The sums of a sweep would be lost in a narrow type. A second sweep holds the weights' gradients
 * whole, which an update might have taken piece by piece, in place of the logits and theirs. */
static bool is_worthwhile(const policy *policy, const loss_head *head) {
    size_t logits = operand_size(head->loss->inputs), gradients = 0, features = 0;
    for (const head_node *own = head->nodes.items; own < head->nodes.items + head->nodes.count;
         own++) {
        if (policy->devices->items[own->node->device].compute_type != FERRY_F32) {
            return false;
        }
        gradients += own->role == HEAD_WEIGHT ? operand_size(own->node->outputs) : 0;
        if (own->role == HEAD_FORWARD && !(own->node->op->traits & OP_ELEMENTWISE)) {
            size_t depth = (size_t)(ferry_shape_count(&own->node->inputs->shape) / head->rows);
            features = depth > features ? depth : features;
        }
    }
    bool repays =
        logits >= MANY_LOGITS || (logits >= FEW_LOGITS && logits / LOGITS_PER_FEATURE >= features);
    return !head->gradient || early_product(head) || (repays && logits > gradients / 2);
}

static ferry_status replace_head(slicing *pass) {
    graph *graph = pass->graph;
    const loss_head *head = pass->head;
    zone *zone = graph->module->zone;
    pass->states = ZONE_ARRAY(pass->scratch, sliced_node, head->nodes.count);
    pass->parts = zone_indices(pass->scratch, graph->tensors.count);
    for (size_t index = 0; !pass->scratch->failed && index <= graph->nodes.count; index++) {
        if (index == head->due) {
            emit_loss(pass);
        }
        if (index == graph->nodes.count) {
            break;
        }
        if (head->roles[index] == HEAD_GRADIENT && !pass->scratch->failed) {
            emit_gradients(pass);
        } else if (!head->roles[index]) {
            (void)VECTOR_PUSH(zone, &pass->nodes, graph->nodes.items[index]);
        }
    }
    if (zone->failed || pass->scratch->failed) {
        return FAIL_MEMORY(pass->error);
    }
    if (pass->status == FERRY_OK) {
        graph->nodes = pass->nodes;
    } else {
        VECTOR_DISCARD(zone, &pass->nodes);
    }
    return pass->status;
}

/* Gives FERRY_ERROR_UNSUPPORTED where the loss stays whole. */
static ferry_status slice_loss(slicing begun, size_t index) {
    loss_head head;
    if (!loss_head_find(begun.graph, index, begun.scratch, &head) ||
        !is_worthwhile(begun.policy, &head)) {
        return begun.scratch->failed ? FAIL_MEMORY(begun.error) : FERRY_ERROR_UNSUPPORTED;
    }
    begun.head = &head;
    begun.early = early_product(&head);
    begun.slices = (head.classes + SLICE_CLASSES - 1) / SLICE_CLASSES;
    slicing skipping = begun;
    skipping.skips = true;
    ferry_status status = head.counted ? replace_head(&skipping) : FERRY_ERROR_UNSUPPORTED;
    return status == FERRY_ERROR_UNSUPPORTED ? replace_head(&begun) : status;
}

ferry_status schedule_slice_losses(policy *policy, graph *graph, zone *scratch,
                                   ferry_error *error) {
    const op_descriptor *cross_entropy = op_find("cross_entropy");
    int32_t series = 0;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        const graph_node *node = &graph->nodes.items[index];
        const ferry_shape *shape = node->op == cross_entropy ? &node->inputs->shape : NULL;
        if (!shape || shape->dims[shape->rank - 1] / SLICE_CLASSES < 2 ||
            shape->dims[shape->rank - 1] > MOST_CLASSES) {
            continue;
        }
        ferry_status status = slice_loss(
            (slicing){policy, graph, NULL, scratch, error, &series, .target = -1}, index);
        if (status != FERRY_ERROR_UNSUPPORTED) {
            TRY(status);
            index = 0; /* the nodes have moved */
        }
    }
    return FERRY_OK;
}
