/* Branches on constants, and sequences of known length. Neither leaves a node in the program. */
#include "formats/onnx/ops/table.h"

#include <inttypes.h>

static void fork_branches(onnx_call *call) {
    if (!call_source(call, 0)->constant) {
        call_fail(call,
                  "this If branches on '%s', which depends on data or on weights, and a step "
                  "is one fixed graph; compute both branches and choose with Where",
                  call->walk->model->tensors.items[call->node->inputs[0]].name);
    }
    call->outputs[integer_input(call, 0, 0) ? 0 : 1] = call->inputs[0];
}

const onnx_op onnx_fork = {"If", 1, 1, fork_branches, .deciding = INPUT_BIT(0)};

/* Takes over whole values, since each result may be a sequence. */
static void merge_branches(onnx_call *call) {
    const onnx_node *node = call->node;
    size_t first = is_given(call->inputs[0]) ? 1 : 1 + node->output_count;
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] != ABSENT) {
            call->walk->values[node->outputs[i]] = *call_source(call, first + i);
        }
    }
}

static ferry_value *start_sequence(onnx_call *call, int64_t count) {
    if (!call_charge(call, count)) {
        return NULL;
    }
    ferry_value *items = CALL_ARRAY(call, ferry_value, count);
    call->items = items;
    call->item_count = (size_t)count;
    call->outputs[0] = call->walk->probe;
    return count > 0 ? items : NULL;
}

static void sequence_empty(onnx_call *call) {
    (void)start_sequence(call, 0);
}

static void sequence_insert(onnx_call *call) {
    const onnx_value *sequence = call_source(call, 0);
    int64_t count = (int64_t)sequence->item_count;
    int64_t position = integer_input(call, 2, count);
    if (!call_require(call, position >= -count && position <= count,
                      "its position is out of range")) {
        return;
    }
    position += position < 0 ? count : 0;
    /* A loop that appends copies the list in each pass, which is far cheaper than a node. */
    ferry_value *items =
        call_charge(call, count / 8) ? CALL_ARRAY(call, ferry_value, count + 1) : NULL;
    for (int64_t i = 0; items && i <= count; i++) {
        items[i] = i == position ? call->inputs[1] : sequence->items[i - (i > position)];
    }
    call->items = items;
    call->item_count = (size_t)count + 1;
    call->outputs[0] = items ? items[0] : FERRY_NONE;
}

static void sequence_construct(onnx_call *call) {
    ferry_value *items = start_sequence(call, (int64_t)call->node->input_count);
    if (items) {
        for (size_t i = 0; i < call->item_count; i++) {
            items[i] = call->inputs[i];
        }
        call->outputs[0] = items[0];
    }
}

static void split_to_sequence(onnx_call *call) {
    ferry_value x = call->inputs[0];
    int axis = axis_attribute(call, 0);
    if (rank_of(call->inputs[1]) > 0) {
        integers sizes = integer_list(call, NULL, 1);
        ferry_value *items = start_sequence(call, (int64_t)sizes.count);
        if (items) {
            ferry_split(x, axis, sizes.items, sizes.count, items);
            call->outputs[0] = items[0];
        }
        return;
    }
    bool drops_axis = !is_given(call->inputs[1]) && !flag_attribute(call, "keepdims", true);
    int64_t size = integer_input(call, 1, 1);
    int64_t length = length_of(x, axis);
    if (!call_require(call, size > 0, "its parts must have a positive size")) {
        return;
    }
    size = size > length && length > 0 ? length : size;
    ferry_value *items = start_sequence(call, length / size + (length % size != 0));
    for (int64_t i = 0; items && i < (int64_t)call->item_count; i++) {
        items[i] =
            drops_axis ? pick(x, axis, i) : ferry_slice(x, axis, i * size, (i + 1) * size, 1);
    }
    call->outputs[0] = items ? items[0] : call->outputs[0];
}

static void sequence_at(onnx_call *call) {
    const onnx_value *sequence = call_source(call, 0);
    int64_t count = (int64_t)sequence->item_count;
    int64_t position = integer_input(call, 1, 0);
    if (position < -count || position >= count) {
        call_fail(call, "a sequence of %" PRId64 " has no item %" PRId64, count, position);
        return;
    }
    call->outputs[0] = sequence->items[position < 0 ? position + count : position];
}

static void sequence_length(onnx_call *call) {
    int64_t count = (int64_t)call_source(call, 0)->item_count;
    call->outputs[0] = ferry_constant(call->entry, FERRY_I64, FERRY_SCALAR, &count);
}

static void concat_from_sequence(onnx_call *call) {
    const onnx_value *sequence = call_source(call, 0);
    call_require(call, sequence->item_count > 0,
                 "its sequence is empty, or its loop makes no pass, so it has no shape");
    bool stacks = flag_attribute(call, "new_axis", false);
    int axis = checked_axis(call, integer_attribute(call, "axis", INT64_MAX),
                            rank_of(call->inputs[0]) + stacks);
    ferry_value *parts = CALL_ARRAY(call, ferry_value, sequence->item_count);
    if (!call_charge(call, (int64_t)sequence->item_count) || !parts) {
        return;
    }
    for (size_t i = 0; i < sequence->item_count; i++) {
        parts[i] = stacks ? ferry_unsqueeze(sequence->items[i], axis) : sequence->items[i];
    }
    call->outputs[0] = ferry_concat(parts, sequence->item_count, axis);
}

const onnx_op onnx_control_ops[] = {
    {"ConcatFromSequence", 1, 1, concat_from_sequence, "axis new_axis", .takes_sequence = true},
    {"If", 1, 1, merge_branches, "then_branch else_branch", .extra_outputs = MAX_EDGES,
     .takes_any_values = true},
    {"SequenceAt", 2, 2, sequence_at, .deciding = INPUT_BIT(1), .takes_sequence = true},
    {"SequenceConstruct", 1, MANY, .build = sequence_construct},
    {"SequenceEmpty", 0, 0, sequence_empty, .attributes = "dtype"},
    {"SequenceInsert", 2, 3, sequence_insert, .deciding = INPUT_BIT(2), .takes_sequence = true},
    {"SequenceLength", 1, 1, sequence_length, .shape_only = INPUT_BIT(0), .takes_sequence = true},
    {"SplitToSequence", 1, 2, split_to_sequence, "axis keepdims", .deciding = INPUT_BIT(1)},
    {0}};
