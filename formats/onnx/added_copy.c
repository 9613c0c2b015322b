/* Copying added layers out of their program, with each op that ONNX lacks taken apart. */
#include "formats/onnx/added.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_PASSES = 8 /* a decomposition may use ops that decompose in turn */
};

typedef struct copying {
    added_layers *layers;
    const ferry_entry *from;
    ferry_entry *to;
    int32_t *own; /* for each value of `from` */
    bool changed;
} copying;

void entry_mark_sources(const ferry_entry *entry, bool *marks, const bool *stops) {
    for (size_t value = entry->values.count; value-- > 0;) {
        int32_t index = entry->values.items[value].node;
        const entry_node *node = index < 0 ? NULL : &entry->nodes.items[index];
        /* Dropout's second input only counts the steps. */
        size_t count = !node ? 0 : strcmp(node->op->name, "dropout") == 0 ? 1 : node->input_count;
        for (size_t i = 0; marks[value] && !(stops && stops[value]) && i < count; i++) {
            marks[node->inputs[i]] = true;
        }
    }
}

static const entry_node *made_by(const ferry_entry *entry, int32_t value, const char *op) {
    int32_t index = entry->values.items[value].node;
    return index >= 0 && strcmp(entry->nodes.items[index].op->name, op) == 0
               ? &entry->nodes.items[index]
               : NULL;
}

/* A dense layer lays its rows end to end, and then parts them again, which would fix their number.
 */
static int32_t product_of_rows(copying *work, const entry_node *reshape) {
    int32_t last = work->own[reshape->inputs[0]];
    const entry_node *product = last < 0 ? NULL : made_by(work->to, last, "matmul");
    const entry_node *rows = product ? made_by(work->to, product->inputs[0], "reshape") : NULL;
    if (!rows || INTEGER_OF(product, "transpose_a")) {
        return -1;
    }
    const entry_value *values = work->to->values.items;
    const ferry_shape *flat = &values[product->inputs[0]].layout->shape;
    ferry_shape shape = values[rows->inputs[0]].layout->shape;
    if (shape.rank < 3 || values[last].layout->shape.rank != 2 ||
        flat->dims[1] != shape.dims[shape.rank - 1]) {
        return -1;
    }
    shape.dims[shape.rank - 1] = values[last].layout->shape.dims[1];
    if (!shape_equal(&shape, &work->from->values.items[reshape->first_output].layout->shape)) {
        return -1;
    }
    work->changed = true;
    return emit_node(work->to, product->op, (int32_t[]){rows->inputs[0], product->inputs[1]}, 2,
                     product->attributes);
}

static void take_apart(copying *work, const entry_node *node, const int32_t *inputs) {
    ferry_value *handles = build_allocate(work->to, node->input_count, sizeof *handles);
    for (size_t i = 0; handles && i < node->input_count; i++) {
        handles[i] = handle_wrap(work->to, inputs[i]);
    }
    op_call call = {work->to, handles, node->input_count, .attributes = node->attributes};
    if (node->op->across_ranks) {
        work->layers->fault = "a batch norm among them takes the statistics of its batch; add an "
                              "entry for inference, whose outputs the file will follow";
        return;
    }
    if (entry_ok(work->to) && op_decomposes(node->op)) {
        op_decompose(node->op, &call);
    }
    for (size_t i = 0; is_given(call.outputs[0]) && i <= node->op->extra_outputs; i++) {
        work->own[node->first_output + (int32_t)i] = handle_value(call.outputs[i]);
    }
    if (!is_given(call.outputs[0])) {
        work->layers->fault = zone_format(&work->to->program->zone,
                                          "Ferry cannot write the op '%s' in ONNX's opset %" PRId64,
                                          node->op->name, work->layers->opset);
    }
    work->changed = true;
}

static void copy_node(copying *work, const entry_node *node) {
    const char *op = node->op->name;
    int32_t *result = &work->own[node->first_output];
    if (strcmp(op, "reshape") == 0) {
        *result = product_of_rows(work, node);
    } else if (word_position("identity stop_gradient copy dropout", op, strlen(op)) >= 0) {
        *result = work->own[node->inputs[0]];
    }
    int32_t *inputs =
        *result < 0 ? build_allocate(work->to, node->input_count, sizeof *inputs) : NULL;
    if (!inputs) {
        return;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        inputs[i] = work->own[node->inputs[i]];
    }
    if (!added_can_write(work->from, node, work->layers->opset)) {
        take_apart(work, node, inputs);
        return;
    }
    work->to->next_name = zone_string(&work->to->program->zone, node->name);
    int32_t first = emit_node(work->to, node->op, inputs, node->input_count, node->attributes);
    for (int32_t i = 0; first >= 0 && i <= (int32_t)node->op->extra_outputs; i++) {
        result[i] = first + i;
        work->to->nodes.items[work->to->values.items[first].node].unit_axis = node->unit_axis;
    }
}

static void copy_sources(copying *work, bool *stops) {
    zone *zone = &work->to->program->zone;
    for (size_t i = 0; i < work->layers->sources.count; i++) {
        added_source *source = &work->layers->sources.items[i];
        const ferry_operand *layout = work->from->values.items[source->value].layout;
        ferry_operand dense = operand_dense(layout->type, &layout->shape);
        stops[source->value] = true;
        source->value = work->own[source->value] = emit_source(work->to, &dense);
        (void)(source->kind == SOURCE_VARIABLE ||
               VECTOR_PUSH(zone, &work->to->inputs, (entry_port){source->name, source->value}));
    }
}

static void copy_once(copying *work, const entry_port *outputs, size_t count) {
    const ferry_entry *from = work->from;
    zone *zone = &work->to->program->zone;
    bool *needed = ZONE_ARRAY(zone, bool, from->values.count);
    bool *stops = ZONE_ARRAY(zone, bool, from->values.count);
    work->own = zone_indices(zone, from->values.count);
    if (zone->failed) {
        return;
    }
    copy_sources(work, stops);
    for (size_t i = 0; i < count; i++) {
        needed[outputs[i].value] = true;
    }
    entry_mark_sources(from, needed, stops);
    for (size_t at = 0; at < from->values.count && entry_ok(work->to) && !work->layers->fault;
         at++) {
        const entry_value *value = &from->values.items[at];
        if (needed[at] && work->own[at] < 0 && value->node >= 0) {
            copy_node(work, &from->nodes.items[value->node]);
        } else if (needed[at] && work->own[at] < 0 && value->data) {
            work->own[at] = handle_value(
                ferry_constant(work->to, value->layout->type, value->layout->shape, value->data));
        } else if (needed[at] && work->own[at] < 0) {
            work->layers->fault = "they read a value that has no place in the file";
        }
    }
    for (size_t i = 0; i < count; i++) {
        entry_port port = {zone_string(zone, outputs[i].name), work->own[outputs[i].value]};
        (void)VECTOR_PUSH(zone, &work->to->outputs, port);
    }
}

void added_copy(added_layers *layers, const ferry_entry *from, const entry_port *outputs,
                size_t count, ferry_program *program) {
    copying work = {layers, from, .changed = true};
    for (int pass = 0; work.changed && !layers->fault; pass++) {
        const char *name = zone_format(&program->zone, "pass %zu", program->entries.count);
        work.to = layers->entry = ferry_entry_create(program, name);
        work.changed = false;
        if (entry_ok(work.to)) {
            copy_once(&work, outputs, count);
        }
        if (!entry_ok(work.to)) {
            return;
        }
        layers->fault = pass == MOST_PASSES ? "their ops have no form in ONNX" : layers->fault;
        work.from = work.to;
        outputs = work.to->outputs.items;
    }
    int64_t rows = 0;
    for (size_t i = 0; !rows && i < layers->feeds.count; i++) {
        const ferry_shape *shape = &layers->feeds.items[i].shape;
        rows = shape->rank ? shape->dims[0] : 0;
    }
    bool has_rows = !layers->fault && rows > 0;
    for (size_t i = 0; has_rows && i < work.to->inputs.count; i++) {
        const ferry_shape *shape =
            &work.to->values.items[work.to->inputs.items[i].value].layout->shape;
        has_rows = shape->rank > 0 && shape->dims[0] == rows;
    }
    layers->rows = (row_map){work.to, &program->zone, .rows = rows};
    (void)(has_rows && rows_follow(&layers->rows));
}
