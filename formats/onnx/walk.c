/* Adds a model's nodes to an entry, one after the other. */
#include "formats/onnx/idioms.h"
#include "formats/onnx/marks.h"
#include "formats/onnx/matching.h"
#include "formats/onnx/ops/table.h"
#include "formats/onnx/quantized.h"
#include "graph/program.h"

#include <string.h>

/* The importer computes these itself, so a small file must not ask for much. */
static const double MAX_DECIDING_ELEMENTS = 1 << 24;

bool walk_ok(onnx_walk *walk) {
    if (walk->zone->failed) {
        (void)build_allocate(walk->entry, SIZE_MAX, SIZE_MAX); /* fails as out of memory */
    }
    return build_ok(walk->probe);
}

static void retain_model(void *model) {
    ((ferry_onnx *)model)->references++;
}

static void release_model(void *model) {
    ferry_onnx_destroy(model);
}

/* A model whose weights have 16 bits trains in f32, so that no update or gradient is rounded away.
 */
ferry_type walk_type(const onnx_walk *walk, ferry_type type) {
    bool widens = walk->model->widened && walk->mode != FERRY_ONNX_AS_WRITTEN;
    return widens ? wide_type(type) : type;
}

static ferry_value in_walk_type(const onnx_walk *walk, ferry_value value) {
    ferry_type type = walk_type(walk, ferry_type_of(value));
    return is_given(value) && type != ferry_type_of(value) ? ferry_cast(value, type) : value;
}

static ferry_value declare_weight(const onnx_walk *walk, const onnx_port *weight, ferry_type type,
                                  ferry_state_role role) {
    const ferry_onnx *model = walk->model;
    const ferry_onnx_tensor *info = &weight->info;
    int32_t layer = map_find_name(&model->adapter_matrices, info->name) - 1;
    if (layer >= 0) {
        return state_declare(walk->entry, weight->variable, type, info->shape,
                             adapter_initial_down(&model->adapters.layers.items[layer]), role);
    }
    if (!info->data) {
        return state_declare(walk->entry, weight->variable, type, info->shape,
                             FERRY_UNIFORM(-model->fresh_bound, model->fresh_bound), role);
    }
    mapped_file *file = onnx_file_of(model->tensors.items[weight->tensor].initializer);
    file = file || !model->files.count ? file : model->files.items[0];
    shared_owner owner = {(void *)model, retain_model, release_model};
    return state_reference(walk->entry, weight->variable, type, info->shape,
                           (stored_elements){info->data, info->type, file}, role, &owner);
}

static ferry_value make_weight(onnx_walk *walk, const onnx_port *weight) {
    const ferry_onnx_tensor *info = &weight->info;
    ferry_state_role role =
        info->trained || info->undecided ? FERRY_ROLE_PARAMETER : FERRY_ROLE_STATE;
    bool changes = walk->model->widened && (role == FERRY_ROLE_PARAMETER || weight->is_statistic);
    ferry_type type = changes ? wide_type(info->type) : info->type;
    size_t declared = walk->entry->program->variables.count;
    ferry_value value = declare_weight(walk, weight, type, role);
    if (build_ok(value) && declared < walk->entry->program->variables.count) {
        program_variable *variable = walk->entry->program->variables.items[declared];
        variable->imported = true;
        variable->fixed = weight->is_fixed && role == FERRY_ROLE_STATE;
        variable->undecided = info->undecided;
    }
    return type == walk_type(walk, info->type) ? value
                                               : ferry_cast(value, walk_type(walk, info->type));
}

static ferry_value make_constant(onnx_walk *walk, const Onnx__Tensor *stored) {
    onnx_array array = onnx_array_of(stored);
    ferry_shape shape = onnx_shape_of(stored);
    size_t count = array.nibbles ? (size_t)ferry_shape_count(&shape) : 0;
    uint8_t *unpacked = count ? ZONE_ARRAY(walk->zone, uint8_t, count) : NULL;
    if (!walk_ok(walk)) {
        return FERRY_NONE;
    }
    unpack_nibbles(array.data, array.type == FERRY_I8, (int64_t)count, unpacked);
    ferry_value value =
        ferry_constant(walk->entry, array.type, shape, count ? unpacked : array.data);
    mapped_file_forget(onnx_file_of(stored), array.data, stored->raw.len);
    return in_walk_type(walk, value);
}

static void add_initializers(onnx_walk *walk) {
    const ferry_onnx *model = walk->model;
    for (size_t i = 0; i < model->tensors.count; i++) {
        const onnx_tensor *tensor = &model->tensors.items[i];
        onnx_value *value = &walk->values[i];
        if (!tensor->initializer || !walk->needed[i]) {
            continue;
        }
        value->constant = tensor->weight == ABSENT;
        value->nibbles = onnx_array_of(tensor->initializer).nibbles;
        value->packed = value->nibbles && !value->constant;
        value->tensor = value->constant ? make_constant(walk, tensor->initializer)
                                        : make_weight(walk, &model->weights.items[tensor->weight]);
    }
}

static void gather_inputs(onnx_call *call) {
    const onnx_node *node = call->node;
    for (size_t i = 0; i < node->input_count; i++) {
        const onnx_value *source = call_source(call, i);
        call->inputs[i] = source->tensor;
        if (node->inputs[i] == ABSENT || node->op->takes_any_values) {
            continue;
        }
        const char *name = call->walk->model->tensors.items[node->inputs[i]].name;
        bool wants_sequence = i == 0 && node->op->takes_sequence;
        if (!is_given(source->tensor)) {
            call_fail(call, "it needs '%s', which was not given or cannot be computed", name);
        } else if ((source->items != NULL) != wants_sequence) {
            call_fail(call, "'%s' must be a %s", name, wants_sequence ? "sequence" : "tensor");
        }
    }
}

static void build(onnx_call *call) {
    const onnx_op *op = call->node->op;
    size_t first_node = call->entry->nodes.count;
    call->outputs[0] = build_idiom(call);
    if (!is_given(call->outputs[0])) {
        build_op(call, op);
    }
    recognise(call, first_node);
}

static bool is_constant(const onnx_call *call) {
    bool constant = !call->node->op->costly;
    for (size_t i = 0; i < call->node->input_count; i++) {
        const onnx_value *source = call_source(call, i);
        constant &= source->constant || !is_given(source->tensor) ||
                    has_input_bit(call->node->op->shape_only, i);
    }
    return constant;
}

static void store_outputs(onnx_call *call) {
    onnx_walk *walk = call->walk;
    const onnx_node *node = call->node;
    bool constant = is_constant(call);
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] == ABSENT || !is_given(call->outputs[i])) {
            continue;
        }
        onnx_value *value = &walk->values[node->outputs[i]];
        *value =
            (onnx_value){call->outputs[i], call->items, call->item_count, .constant = constant};
        double elements = constant ? (double)element_count(value->tensor) : 0;
        walk->constant_elements += elements;
        if (walk->model->tensors.items[node->outputs[i]].decides_shape) {
            walk->deciding_elements += elements;
        }
    }
    if (walk->deciding_elements > MAX_DECIDING_ELEMENTS) {
        call_fail(call, "the model's shape arithmetic takes more than %d elements",
                  (int)MAX_DECIDING_ELEMENTS);
    }
}

/* Room for the operands of any node so far. */
typedef struct operands {
    ferry_value *inputs, *outputs;
    size_t capacity;
} operands;

static bool clear_operands(zone *zone, operands *room, const onnx_node *node) {
    size_t count = FIXED_OPERANDS + node->input_count + node->output_count;
    if (count > room->capacity) {
        *room = (operands){ZONE_ARRAY(zone, ferry_value, 2 * count),
                           ZONE_ARRAY(zone, ferry_value, 2 * count), 2 * count};
    }
    if (!room->inputs || !room->outputs) {
        return false;
    }
    memset(room->inputs, 0, count * sizeof *room->inputs);
    memset(room->outputs, 0, count * sizeof *room->outputs);
    return true;
}

/* Keeps the gradient from where the model's own framework would not let it go. */
static void stop_gradients(onnx_call *call) {
    ferry_value result = call->outputs[0];
    if (!call_ok(call) || !is_given(result) || call->items) {
        return;
    }
    if (mark_of_node(call->node->source, MARK_DETACH)) {
        call->outputs[0] = ferry_stop_gradient(result);
    } else if (call->node->padding_row >= 0 && call->walk->mode != FERRY_ONNX_AS_WRITTEN) {
        ferry_value indices = call->inputs[1];
        ferry_value padding =
            ferry_equal(indices, ferry_scalar(indices, (double)call->node->padding_row));
        while (call_ok(call) && rank_of(padding) < rank_of(result)) {
            padding = ferry_unsqueeze(padding, -1);
        }
        call->outputs[0] = ferry_where(padding, ferry_stop_gradient(result), result);
    }
}

static void add_node(onnx_walk *walk, const onnx_node *node, const operands *room) {
    onnx_call call = {walk, walk->entry, node, room->inputs, .outputs = room->outputs};
    /* PyTorch's older exporter starts each name with the separator. */
    const char *name = node->name + (node->name[0] == '/');
    ferry_scope_begin(walk->entry, *name ? name : node->op->name);
    provenance outer = walk->entry->provenance; /* of a loop, if the node is in its body */
    imported_op_begin(walk->entry, node->op->name, node->part_of);
    gather_inputs(&call);
    if (call_charge(&call, 1 + (int64_t)(node->input_count + node->output_count) / 8)) {
        build(&call);
        stop_gradients(&call);
        call.outputs[0] = in_walk_type(walk, call.outputs[0]);
    }
    if (call_ok(&call)) {
        store_outputs(&call);
    }
    walk->entry->provenance = outer;
    ferry_scope_end(walk->entry);
}

static bool is_due(const onnx_walk *walk, const onnx_node *node) {
    bool needed = false;
    for (size_t i = 0; i < node->output_count; i++) {
        needed |= node->outputs[i] != ABSENT && walk->needed[node->outputs[i]];
    }
    return needed && (node->guard == ABSENT || is_given(walk->values[node->guard].tensor));
}

void walk_range(onnx_walk *walk, size_t first, size_t end) {
    operands room = {0};
    for (size_t i = first; walk_ok(walk) && i < end; i++) {
        const onnx_node *node = &walk->model->nodes.items[i];
        if (is_due(walk, node) && clear_operands(walk->zone, &room, node)) {
            add_node(walk, node, &room);
        }
    }
}

void walk_nodes(onnx_walk *walk) {
    /* An input that decides a shape may be data after all, if that shape is not needed. */
    for (size_t i = 0; i < walk->model->inputs.count; i++) {
        onnx_value *input = &walk->values[walk->model->inputs.items[i].tensor];
        input->constant =
            input->constant && is_given(input->tensor) && build_evaluate(input->tensor);
        input->tensor = in_walk_type(walk, input->tensor);
    }
    add_initializers(walk);
    walk_range(walk, 0, walk->model->nodes.count);
    for (size_t i = 0; walk->mode == FERRY_ONNX_EVALUATION && i < walk->model->outputs.count; i++) {
        const onnx_port *output = &walk->model->outputs.items[i];
        ferry_value *value = &walk->values[output->tensor].tensor;
        if (is_given(*value) && walk_type(walk, output->info.type) != output->info.type) {
            *value = ferry_cast(*value, output->info.type);
        }
    }
}
