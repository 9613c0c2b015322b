/* Whether padding reaches a model's result at all, however faintly.
 *
 * Results can only be compared within rounding, which hides a branch that has little weight now and
 * may have more once it has trained. A gradient has no such floor: where a mask cuts a position
 * off, the gradient there is exactly zero. */
#include "train/padding.h"

#include "base/element.h"
#include "base/random.h"

enum {
    FROM_INPUT = 1,
    FROM_PARAMETER = 2
};

static bool has_dimension(const ferry_shape *shape, int64_t length) {
    bool found = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        found |= shape->dims[axis] == length;
    }
    return found;
}

int64_t leak_choose_length(const ferry_entry *padded, int64_t filled, int64_t padded_length) {
    for (int64_t length = 2 * filled; length < padded_length; length += filled) {
        bool taken = false;
        for (size_t at = 0; !taken && at < padded->values.count; at++) {
            taken = has_dimension(&padded->values.items[at].layout->shape, length);
        }
        if (!taken) {
            return length;
        }
    }
    return padded_length;
}

/* The tensors with positions that a layer's parameters go into. Gives their number. */
static size_t list_layer_results(ferry_entry *entry, int64_t length, uint8_t *origins,
                                 ferry_value *results) {
    for (size_t at = 0; at < entry->inputs.count; at++) {
        origins[entry->inputs.items[at].value] = FROM_INPUT;
    }
    for (size_t at = 0; at < entry->states.count; at++) {
        const entry_state *state = &entry->states.items[at];
        bool is_weight = is_model_state(&entry->program->variables.items[state->variable]->info);
        origins[state->before] = is_weight ? FROM_PARAMETER : 0;
    }
    size_t count = 0;
    for (size_t index = 0; index < entry->values.count; index++) {
        const entry_value *value = &entry->values.items[index];
        const entry_node *node = value->node < 0 ? NULL : &entry->nodes.items[value->node];
        bool reads_parameter = false;
        for (size_t at = 0; node && at < node->input_count; at++) {
            origins[index] |= origins[node->inputs[at]];
            reads_parameter |= origins[node->inputs[at]] == FROM_PARAMETER;
        }
        if (reads_parameter && origins[index] & FROM_INPUT &&
            type_is(value->layout->type, TYPES_FLOAT) &&
            has_dimension(&value->layout->shape, length)) {
            results[count++] = handle_wrap(entry, (int32_t)index);
        }
    }
    return count;
}

/* A sum of the result's elements at the filled positions, with factors that do not cancel. */
static ferry_value weigh_filled(ferry_value result, const trimmed_tensor *filled) {
    ferry_shape shape = ferry_shape_of(result);
    trimmed_tensor found = *filled;
    if (!trimmed_find_axes(&found, &shape)) {
        return build_fail(result.entry, "model", "its result's shape does not follow the length");
    }
    float *factors = build_allocate(result.entry, (size_t)ferry_shape_count(&shape), sizeof(float));
    for (int64_t at = 0; factors && at < ferry_shape_count(&found.shape); at++) {
        factors[trimmed_padded_index(&found, at)] = (float)(1 + random_uniform(2, (uint64_t)at));
    }
    ferry_value constant = ferry_constant(result.entry, FERRY_F32, shape, factors);
    return ferry_sum(ferry_mul(ferry_cast(result, FERRY_F32), constant), FERRY_ALL_AXES, false);
}

ferry_value leak_measure(ferry_value result, const trimmed_tensor *filled) {
    ferry_entry *entry = result.entry;
    ferry_value sum = weigh_filled(result, filled);
    uint8_t *origins = build_allocate(entry, entry->values.count, sizeof *origins);
    ferry_value *layers = build_allocate(entry, entry->values.count, sizeof *layers);
    ferry_value *gradients = build_allocate(entry, entry->values.count, sizeof *gradients);
    if (!entry_ok(entry)) {
        return sum;
    }
    size_t count = list_layer_results(entry, filled->padded_length, origins, layers);
    autodiff(sum, layers, count, gradients);
    ferry_value leak = ferry_full(entry, FERRY_F32, FERRY_SCALAR, 0);
    for (size_t at = 0; at < count; at++) {
        ferry_shape shape = ferry_shape_of(layers[at]);
        for (int axis = 0; gradients[at].id && axis < shape.rank; axis++) {
            if (shape.dims[axis] == filled->padded_length) {
                /* Padding that has been made zeros may be added up without harm. */
                ferry_value effect = ferry_cast(ferry_mul(gradients[at], layers[at]), FERRY_F32);
                effect = ferry_slice(effect, axis, filled->length, shape.dims[axis], 1);
                leak = ferry_add(leak, ferry_sum(ferry_abs(effect), FERRY_ALL_AXES, false));
            }
        }
    }
    return leak;
}
