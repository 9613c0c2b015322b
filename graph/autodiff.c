/* Reverse-mode differentiation, by each op's gradient rule. */
#include "base/float_mode.h"
#include "graph/program.h"

#include <ferry/ops.h>

/* One backward pass, over the values that were there when it began. */
typedef struct backward {
    ferry_entry *entry;
    bool *varies;      /* the value depends on a source */
    ferry_value *sums; /* of the gradients that have reached the value */
} backward;

static bool is_continuous(ferry_type type) {
    return type_is(type, TYPES_FLOAT | TYPES_COMPLEX);
}

static ferry_type type_at(const backward *pass, int32_t value) {
    return pass->entry->values.items[value].layout->type;
}

/* Integers vary only if they come from quantisation. Their gradient is f32. */
static bool holds_levels(const backward *pass, int32_t value) {
    return pass->varies[value] && !is_continuous(type_at(pass, value));
}

ferry_value build_sum_to(ferry_value gradient, ferry_shape shape) {
    ferry_shape wide = ferry_shape_of(gradient);
    if (!build_ok(gradient) || shape_equal(&wide, &shape)) {
        return gradient;
    }
    ferry_axes axes = {0};
    int added = wide.rank - shape.rank;
    for (int axis = 0; axis < wide.rank; axis++) {
        if (wide.dims[axis] != 1 && (axis < added || shape.dims[axis - added] == 1)) {
            axes.dims[axes.rank++] = axis;
        }
    }
    return ferry_reshape(axes.rank ? ferry_sum(gradient, axes, false) : gradient, shape);
}

static void mark_varying(const backward *pass, size_t node_count) {
    const ferry_entry *entry = pass->entry;
    for (size_t index = 0; index < node_count; index++) {
        const entry_node *node = &entry->nodes.items[index];
        bool varies = false, levels = node->op->quantization;
        for (size_t at = 0; node->op->gradient && at < node->input_count; at++) {
            varies |= pass->varies[node->inputs[at]];
            levels |= holds_levels(pass, node->inputs[at]);
        }
        for (size_t at = 0; varies && at <= node->op->extra_outputs; at++) {
            size_t output = (size_t)node->first_output + at;
            ferry_type type = entry->values.items[output].layout->type;
            pass->varies[output] = is_continuous(type) || (levels && type_is(type, TYPES_INTEGER));
        }
    }
}

/* That of the node which computed the value. */
static provenance provenance_of(ferry_value value) {
    int32_t buffer = build_layout(value).buffer;
    int32_t node = build_ok(value) ? value.entry->values.items[buffer].node : -1;
    return node < 0 ? (provenance){0} : value.entry->nodes.items[node].provenance;
}

static ferry_value accumulate(ferry_value sum, ferry_value gradient) {
    if (!sum.id) {
        return gradient;
    }
    /* Gradients of two lookups in one table meet where `embedding_grad` is, not across the link. */
    ferry_entry *entry = sum.entry;
    provenance rule = entry->provenance;
    provenance first = provenance_of(sum);
    provenance second = provenance_of(gradient);
    entry->provenance =
        (provenance){first.gradient_of == second.gradient_of ? first.gradient_of : NULL,
                     first.imported == second.imported ? first.imported : NULL, .backward = true};
    sum = ferry_add(sum, gradient);
    entry->provenance = rule;
    return sum;
}

static void deliver(const backward *pass, const entry_node *node, size_t input,
                    ferry_value gradient) {
    int32_t value = node->inputs[input];
    ferry_operand expected = value_operand(&pass->entry->values.items[value]);
    expected.type = holds_levels(pass, value) ? FERRY_F32 : expected.type;
    if (node->op->traits & OP_ELEMENTWISE) {
        gradient = build_sum_to(gradient, expected.shape);
    }
    ferry_shape shape = ferry_shape_of(gradient);
    if (!shape_equal(&shape, &expected.shape) || ferry_type_of(gradient) != expected.type) {
        build_fail(pass->entry, node->op->name, "its gradient rule gives input %zu a %s %s", input,
                   ferry_type_name(ferry_type_of(gradient)), shape_phrase(&shape).text);
    }
    bool included = input == 0 && node->op->traits & OP_ACCUMULATES_GRADIENT;
    pass->sums[value] = included ? gradient : accumulate(pass->sums[value], gradient);
}

/* An op that knows nothing of quantisation is differentiated as if its levels were f32. */
static ferry_value rule_operand(const backward *pass, const entry_node *node, int32_t value,
                                bool indices) {
    ferry_value operand = handle_wrap(pass->entry, value);
    bool beside_levels = holds_levels(pass, node->first_output) &&
                         type_at(pass, value) == type_at(pass, node->first_output);
    return !node->op->quantization && !indices && (holds_levels(pass, value) || beside_levels)
               ? ferry_cast(operand, FERRY_F32)
               : operand;
}

static void apply_rule(const backward *pass, const entry_node *node) {
    ferry_entry *entry = pass->entry;
    size_t count = node->input_count;
    ferry_value *inputs = build_allocate(entry, count, sizeof *inputs);
    ferry_value *gradients = build_allocate(entry, count, sizeof *gradients);
    bool *wanted = build_allocate(entry, count, sizeof *wanted);
    if (!inputs || !gradients || !wanted) {
        return;
    }
    op_gradient call = {.forward = {entry, inputs, count, node->attributes, {{0}}},
                        .wanted = wanted,
                        .input_gradients = gradients,
                        .op = node->op};
    for (size_t at = 0; at < count; at++) {
        inputs[at] = rule_operand(pass, node, node->inputs[at], node->op->index_range && at == 1);
        wanted[at] = pass->varies[node->inputs[at]];
    }
    for (size_t at = 0; at <= node->op->extra_outputs; at++) {
        int32_t output = node->first_output + (int32_t)at;
        call.forward.outputs[at] = rule_operand(pass, node, output, false);
        call.output_gradients[at] = pass->sums[output];
    }
    if (node->op->traits & OP_ACCUMULATES_GRADIENT) {
        gradients[0] = pass->sums[node->inputs[0]];
    }
    if (entry_ok(entry)) {
        node->op->gradient(&call);
    }
    for (size_t at = 0; at < count; at++) {
        if (wanted[at] && build_ok(gradients[at])) {
            deliver(pass, node, at, gradients[at]);
        }
    }
}

static bool passes_gradient(const backward *pass, const entry_node *node) {
    bool reached = false;
    for (size_t at = 0; at <= node->op->extra_outputs; at++) {
        reached |= pass->sums[(size_t)node->first_output + at].id != 0;
    }
    bool wanted = false;
    for (size_t at = 0; reached && at < node->input_count; at++) {
        wanted |= pass->varies[node->inputs[at]];
    }
    return wanted && node->op->gradient;
}

static void sweep(const backward *pass, size_t node_count) {
    ferry_entry *entry = pass->entry;
    zone *zone = &entry->program->zone;
    for (size_t index = node_count; index-- > 0 && entry_ok(entry);) {
        entry_node node = entry->nodes.items[index];
        if (!passes_gradient(pass, &node)) {
            continue;
        }
        const char *scope = zone_format(zone, "%s_grad/", node.name);
        if (scope && VECTOR_PUSH(zone, &entry->scopes, scope)) {
            entry->provenance = (provenance){node.op, node.provenance.imported, .backward = true};
            bool outer = entry->precise;
            entry->precise |= node.precise;
            apply_rule(pass, &node);
            entry->precise = outer;
            entry->provenance = (provenance){0};
            entry->scopes.count--;
        }
        zone_trim(zone);
    }
}

/* State may have been written since the loss read it, as by an earlier optimizer, so each of its
 * values is a source. This gives the one before `value`, or -1. */
static int32_t earlier_value(ferry_value source, int32_t value) {
    return handle_of(source)->variable < 0 ? -1 : source.entry->values.items[value].overwritten;
}

/* The gradient for the newest of the source's values that has one. */
static ferry_value gradient_for(const backward *pass, ferry_value source) {
    int32_t value = handle_of(source)->value;
    while (value >= 0 && !pass->sums[value].id) {
        value = earlier_value(source, value);
    }
    return value < 0 ? FERRY_NONE : handle_wrap(pass->entry, handle_value(pass->sums[value]));
}

static bool check_operands(ferry_value loss, const ferry_value *sources, size_t count) {
    ferry_shape shape = ferry_shape_of(loss);
    if (!build_ok(loss) || ferry_shape_count(&shape) != 1 ||
        !type_is(ferry_type_of(loss), TYPES_FLOAT)) {
        build_fail(loss.entry, "gradients", "the loss must be one floating-point number, not %s %s",
                   ferry_type_name(ferry_type_of(loss)), shape_phrase(&shape).text);
    }
    for (size_t at = 0; at < count; at++) {
        if (sources[at].entry != loss.entry || handle_value(sources[at]) < 0) {
            build_fail(loss.entry, "gradients", "source %zu is no value of this entry", at);
        } else if (!is_continuous(ferry_type_of(sources[at]))) {
            build_fail(loss.entry, "gradients", "source %zu is %s, which has no gradient", at,
                       ferry_type_name(ferry_type_of(sources[at])));
        }
    }
    return handle_value(loss) >= 0;
}

void autodiff(ferry_value loss, const ferry_value *sources, size_t count, ferry_value *gradients) {
    DEFAULT_FLOAT_MODE();
    ferry_entry *entry = loss.entry;
    backward pass = {.entry = entry};
    if (check_operands(loss, sources, count)) {
        pass.varies = build_allocate(entry, entry->values.count, sizeof *pass.varies);
        pass.sums = build_allocate(entry, entry->values.count, sizeof *pass.sums);
    }
    if (pass.varies && pass.sums) {
        size_t node_count = entry->nodes.count;
        for (size_t at = 0; at < count; at++) {
            for (int32_t value = handle_of(sources[at])->value; value >= 0;
                 value = earlier_value(sources[at], value)) {
                pass.varies[value] = true;
            }
        }
        mark_varying(&pass, node_count);
        int32_t top = handle_of(loss)->value;
        pass.sums[top] = ferry_reshape(ferry_scalar(loss, 1), ferry_shape_of(loss));
        sweep(&pass, node_count);
    }
    for (size_t at = 0; at < count; at++) {
        gradients[at] =
            pass.sums && entry_ok(entry) ? gradient_for(&pass, sources[at]) : FERRY_NONE;
    }
}

void ferry_gradients(ferry_value loss, const ferry_value *sources, size_t count,
                     ferry_value *gradients) {
    if (!build_list_ok(loss.entry, "gradients", sources, count) ||
        !build_list_ok(loss.entry, "gradients", gradients, count)) {
        for (size_t at = 0; gradients && at < count; at++) {
            gradients[at] = (ferry_value){loss.entry, 0};
        }
        return;
    }
    ferry_value *found = build_allocate(loss.entry, count, sizeof *found);
    if (found) {
        autodiff(loss, sources, count, found);
    }
    for (size_t at = 0; at < count; at++) {
        gradients[at] = found && found[at].id ? found[at]
                                              : ferry_full(loss.entry, ferry_type_of(sources[at]),
                                                           ferry_shape_of(sources[at]), 0);
    }
}
