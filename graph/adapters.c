#include "graph/adapters.h"

#include "base/float_mode.h"
#include "graph/ops/rules.h"
#include "graph/program.h"

#include <math.h>

bool adapters_list_layer(adapter_set *set, const char *name, int64_t inputs, int64_t outputs) {
    int32_t index = map_find_name(&set->index, name);
    if (index < 0) {
        index = (int32_t)set->layers.count;
        adapter layer = {zone_string(set->zone, name), inputs, .outputs = outputs};
        if (!layer.layer || !VECTOR_PUSH(set->zone, &set->layers, layer) ||
            !map_put_name(set->zone, &set->index, layer.layer, index)) {
            return false;
        }
    }
    const adapter *listed = &set->layers.items[index];
    set->output_layer = listed->layer;
    return listed->inputs == inputs && listed->outputs == outputs;
}

const adapter *adapters_find(const adapter_set *set, const char *layer) {
    int32_t index = set ? map_find_name(&set->index, layer) : -1;
    return index >= 0 && set->layers.items[index].rank ? &set->layers.items[index] : NULL;
}

ferry_initializer adapter_initial_down(const adapter *adapter) {
    DEFAULT_FLOAT_MODE();
    double bound = adapter->inputs ? 1 / sqrt((double)adapter->inputs) : 0;
    return FERRY_UNIFORM(-bound, bound);
}

void adapters_end_listing(ferry_entry *entry) {
    adapter_use *use = &entry->program->adapters;
    for (size_t at = use->nodes; at < entry->nodes.count; at++) {
        if (entry->nodes.items[at].op == &op_matmul || entry->nodes.items[at].op == &op_conv) {
            use->set->output_layer = NULL;
        }
    }
    use->lists = false;
}

static ferry_value in_type(ferry_value x, ferry_type type) {
    return ferry_type_of(x) == type ? x : ferry_cast(x, type);
}

static ferry_value matrix(ferry_entry *entry, const adapter *adapter, const char *suffix,
                          ferry_type type, ferry_shape shape, ferry_initializer initializer) {
    const char *name = zone_format(&entry->program->zone, "%s%s", adapter->layer, suffix);
    return name ? ferry_parameter(entry, name, type, shape, initializer) : FERRY_NONE;
}

/* The scale goes on the narrow result, where it costs least. */
static ferry_value add_term(ferry_value x, ferry_value y, const adapter *adapter) {
    ferry_entry *entry = x.entry;
    const adapter_use *use = &entry->program->adapters;
    ferry_type type = ferry_type_of(x) == FERRY_F64 ? FERRY_F64 : FERRY_F32;
    ferry_value down =
        matrix(entry, adapter, ADAPTER_DOWN, type, FERRY_SHAPE(adapter->rank, adapter->inputs),
               adapter_initial_down(adapter));
    ferry_value up = matrix(entry, adapter, ADAPTER_UP, type,
                            FERRY_SHAPE(adapter->outputs, adapter->rank), FERRY_FILLED(0));
    ferry_scope_begin(entry, "lora");
    x = in_type(x, type);
    if (use->training && use->set->dropout > 0) {
        x = ferry_dropout(x, build_name(entry, adapter->layer, "lora_dropout"), use->set->dropout);
    }
    ferry_value narrow = scaled(ferry_linear(x, down, FERRY_NONE), adapter->scale);
    ferry_value term = ferry_reshape(ferry_linear(narrow, up, FERRY_NONE), ferry_shape_of(y));
    y = ferry_add(y, in_type(term, ferry_type_of(y)));
    ferry_scope_end(entry);
    return y;
}

ferry_value ferry_adapt(ferry_value x, ferry_value y, const char *name) {
    if (!OPERANDS_OK("adapt", x, y)) {
        return FERRY_NONE;
    }
    ferry_entry *entry = x.entry;
    if (!name || !*name) {
        return build_fail(entry, "adapt", "a layer needs a name");
    }
    if (rank_of(x) == 0 || rank_of(y) == 0 ||
        count_of(x, 0, rank_of(x) - 1) != count_of(y, 0, rank_of(y) - 1)) {
        return build_fail(entry, "adapt", "the input and the result of '%s' have different rows",
                          name);
    }
    adapter_use *use = &entry->program->adapters;
    if (!use->lists) {
        const adapter *adapter = adapters_find(use->set, name);
        return adapter ? add_term(x, y, adapter) : y;
    }
    use->nodes = entry->nodes.count;
    bool listed = adapters_list_layer(use->set, name, length_of(x, -1), length_of(y, -1));
    return listed || use->set->zone->failed
               ? y
               : build_fail(entry, "adapt", "the layer '%s' is used with two shapes", name);
}
