/* The handles that users hold, and the builders that take them. */
#include "graph/program.h"

bool build_ok(ferry_value value) {
    return value.entry && entry_ok(value.entry) && value.id > 0 &&
           (size_t)value.id <= value.entry->handles.count;
}

static ferry_value add_handle(ferry_entry *entry, entry_handle handle) {
    bool added = entry_ok(entry) && VECTOR_PUSH(&entry->program->zone, &entry->handles, handle);
    return (ferry_value){entry, added ? (int32_t)entry->handles.count : 0};
}

ferry_value handle_wrap(ferry_entry *entry, int32_t value) {
    entry_handle handle = {
        .value = value, .base = (int32_t)entry->handles.count + 1, .variable = -1};
    return add_handle(entry, handle);
}

static bool is_current(const ferry_entry *entry, const entry_handle *handle) {
    return handle->writes == entry->handles.items[handle->base - 1].writes;
}

int32_t handle_value(ferry_value handle) {
    ferry_entry *entry = handle.entry;
    /* After a write, each view from the base down is taken again from its parent's new value. */
    while (build_ok(handle) && !is_current(entry, handle_of(handle))) {
        entry_handle *stale = handle_of(handle);
        while (!is_current(entry, &entry->handles.items[stale->parent - 1])) {
            stale = &entry->handles.items[stale->parent - 1];
        }
        const entry_handle *parent = &entry->handles.items[stale->parent - 1];
        entry_node view = entry->nodes.items[entry->values.items[stale->value].node];
        stale->value = emit_node(entry, view.op, &parent->value, 1, view.attributes);
        stale->writes = parent->writes;
    }
    return build_ok(handle) ? handle_of(handle)->value : -1;
}

ferry_operand handle_layout(ferry_value value) {
    const entry_handle *handle = handle_of(value);
    const ferry_operand *actual = value.entry->values.items[handle->value].layout;
    return handle->layout ? *handle->layout : operand_dense(actual->type, &actual->shape);
}

ferry_value handle_view(ferry_value x, const op_descriptor *op, const ferry_attribute *attributes,
                        const char *refusal) {
    ferry_value result = BUILD(op, attributes, x);
    if (!build_ok(result)) {
        return result;
    }
    ferry_operand source = handle_layout(x);
    ferry_operand layout = handle_layout(result);
    ferry_attribute named[MAX_OP_ATTRIBUTES];
    op_name_attributes(op, attributes, named);
    if (!op->view(&source, named, &layout)) {
        return refusal ? build_fail(x.entry, "view", "%s", refusal) : result;
    }
    entry_handle *view = handle_of(result);
    view->base = handle_of(x)->base;
    view->writes = handle_of(x)->writes;
    view->parent = x.id;
    view->layout = program_intern(x.entry->program, &layout, sizeof layout);
    return result;
}

/* The inputs' values, or NULL. */
static const int32_t *values_of(ferry_entry *entry, const char *op, const ferry_value *inputs,
                                size_t count) {
    int32_t *values = build_allocate(entry, count, sizeof *values);
    for (size_t at = 0; values && at < count; at++) {
        if (inputs[at].entry && inputs[at].entry != entry) {
            build_fail(entry, op, "input %zu belongs to the entry '%s'", at,
                       inputs[at].entry->name);
        } else if (!build_ok(inputs[at])) {
            build_fail(entry, op, "input %zu is missing", at);
        } else {
            values[at] = handle_value(inputs[at]);
        }
    }
    return entry_ok(entry) ? values : NULL;
}

ferry_value build_node(ferry_entry *entry, const op_descriptor *op, const ferry_value *inputs,
                       size_t input_count, const ferry_attribute *attributes,
                       ferry_value *outputs) {
    for (size_t at = 0; !entry && at < input_count; at++) {
        entry = inputs[at].entry;
    }
    const int32_t *values = values_of(entry, op->name, inputs, input_count);
    int32_t first = values ? emit_node(entry, op, values, input_count, attributes) : -1;
    ferry_value results[MAX_OP_OUTPUTS];
    for (size_t at = 0; at <= op->extra_outputs; at++) {
        results[at] = first < 0 ? (ferry_value){entry, 0} : handle_wrap(entry, first + (int32_t)at);
        if (outputs) {
            outputs[at] = results[at];
        }
    }
    return results[0];
}

static const op_descriptor *find_op(ferry_entry *entry, const char *name) {
    op_table *table = &entry->program->ops;
    const op_descriptor *found = op_table_find(table, name);
    /* A plugin that has not been loaded yet may have an op of that name too. */
    if (!(found && found->custom)) {
        found = op_table_search(table) ? op_table_find(table, name) : NULL;
    }
    if (found) {
        return found;
    }
    suggestion nearest = {.word = name};
    for (size_t index = 0; op_table_at(table, index); index++) {
        suggestion_offer(&nearest, op_table_at(table, index)->name);
    }
    const char *problem = table->problem;
    build_fail(entry, "apply", "there is no op '%s'%s%s%s%s", name,
               suggestion_phrase(&nearest).text, problem ? " (" : "", problem ? problem : "",
               problem ? ")" : "");
    return NULL;
}

/* `given`, or for a custom op a list in `room` with the defaults after it. */
static const ferry_attribute *complete_attributes(ferry_entry *entry, const op_descriptor *op,
                                                  const ferry_attribute *given, size_t count,
                                                  ferry_attribute *room) {
    size_t wanted = op_attribute_count(op);
    if (count > wanted || (count < wanted && !op->custom)) {
        build_fail(entry, op->name, "it takes %zu attributes, not %zu", wanted, count);
    }
    for (size_t at = 0; op->custom && at < wanted; at++) {
        room[at] = at < count ? given[at] : op->custom->attributes[at];
    }
    return op->custom ? room : given;
}

void ferry_apply(ferry_entry *entry, const char *op, const ferry_value *inputs, size_t input_count,
                 const ferry_attribute *attributes, size_t attribute_count, ferry_value *outputs,
                 size_t output_count) {
    bool listed = build_list_ok(entry, "apply", inputs, input_count) &&
                  build_list_ok(entry, "apply", attributes, attribute_count) &&
                  build_list_ok(entry, "apply", outputs, output_count);
    const op_descriptor *descriptor =
        listed && entry_ok(entry) ? find_op(entry, op ? op : "") : NULL;
    ferry_value results[MAX_OP_OUTPUTS] = {{0}};
    if (descriptor) {
        ferry_attribute room[MAX_OP_ATTRIBUTES];
        attributes = complete_attributes(entry, descriptor, attributes, attribute_count, room);
        build_node(entry, descriptor, inputs, input_count, attributes, results);
    }
    for (size_t at = 0; outputs && at < output_count; at++) {
        outputs[at] = (ferry_value){entry, at < MAX_OP_OUTPUTS ? results[at].id : 0};
    }
}

ferry_type ferry_type_of(ferry_value value) {
    return build_ok(value) ? value.entry->values.items[handle_of(value)->value].layout->type
                           : FERRY_F32;
}

ferry_shape ferry_shape_of(ferry_value value) {
    return build_ok(value) ? value.entry->values.items[handle_of(value)->value].layout->shape
                           : FERRY_SCALAR;
}

bool build_axis(ferry_value x, const char *op, int rank, int *axis) {
    if (!build_ok(x)) {
        return false;
    }
    if (*axis < -rank || *axis >= rank) {
        build_fail(x.entry, op, "the shape %s has no axis %d",
                   shape_phrase((ferry_shape[]){ferry_shape_of(x)}).text, *axis);
        return false;
    }
    *axis += *axis < 0 ? rank : 0;
    return true;
}

ferry_operand build_layout(ferry_value value) {
    int32_t current = handle_value(value);
    return current < 0 ? (ferry_operand){0} : value_operand(&value.entry->values.items[current]);
}

ferry_value build_dense(ferry_value value) {
    int32_t current = handle_value(value);
    return current < 0 ? value : handle_wrap(value.entry, emit_dense(value.entry, current));
}
