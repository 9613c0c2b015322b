/* In-place writes. Each gives the target's base a new single-assignment value. */
#include "graph/ops/storage.h"
#include "graph/program.h"

#include <ferry/ops.h>

static bool check_target(ferry_value target, const char *op) {
    if (!build_ok(target)) {
        return false;
    }
    /* Of all views, only a broadcast can name an element twice. */
    ferry_operand layout = handle_layout(target);
    for (int axis = 0; axis < layout.shape.rank && ferry_shape_count(&layout.shape); axis++) {
        if (layout.shape.dims[axis] > 1 && layout.strides[axis] == 0) {
            build_fail(target.entry, op,
                       "the target overlaps itself along axis %d; write to a clone of it", axis);
            return false;
        }
    }
    return true;
}

static bool check_source(ferry_value target, ferry_value source, const char *op) {
    ferry_shape shape = ferry_shape_of(target);
    ferry_shape given = ferry_shape_of(source);
    ferry_shape joint;
    if (source.entry != target.entry || !build_ok(source)) {
        build_fail(target.entry, op, "the source is no value of this entry");
    } else if (ferry_type_of(source) != ferry_type_of(target) ||
               !shape_broadcast(&shape, &given, &joint) || !shape_equal(&joint, &shape)) {
        build_fail(target.entry, op, "cannot write %s %s to %s %s",
                   ferry_type_name(ferry_type_of(source)), shape_phrase(&given).text,
                   ferry_type_name(ferry_type_of(target)), shape_phrase(&shape).text);
    }
    return entry_ok(target.entry);
}

/* The base's elements, with those that `layout` names replaced by `source`. */
static ferry_value replace(ferry_value base, const ferry_operand *layout, ferry_value source) {
    ferry_shape shape = ferry_shape_of(base);
    if (operand_is_dense(layout) &&
        ferry_shape_count(&layout->shape) == ferry_shape_count(&shape)) {
        return ferry_reshape(source, shape);
    }
    return build_write_view(base, layout, source);
}

static ferry_value write_through(ferry_value target, ferry_value source, const char *op) {
    if (!check_target(target, op) || !check_source(target, source, op)) {
        return (ferry_value){target.entry, 0};
    }
    ferry_value base = {target.entry, handle_of(target)->base};
    bool complex_base = ferry_type_of(base) == FERRY_C64;
    ferry_value place = target;
    source = ferry_broadcast(ferry_clone(source), ferry_shape_of(target));
    /* Where a view changed the type, both sides are written as real pairs. */
    bool as_pairs = ferry_type_of(base) != ferry_type_of(target);
    if (as_pairs && !complex_base) {
        place = ferry_view_as_real(target);
        source = ferry_view_as_real(source);
    }
    if (!build_ok(place)) {
        return place;
    }
    ferry_operand layout = handle_layout(place);
    if (ferry_shape_count(&layout.shape) == 0) {
        return target;
    }
    ferry_value result =
        as_pairs && complex_base
            ? ferry_view_as_complex(replace(ferry_view_as_real(base), &layout, source))
            : replace(base, &layout, source);
    int32_t value = handle_value(result);
    if (value >= 0) {
        target.entry->values.items[value].overwritten = handle_of(base)->value;
        handle_of(base)->value = value;
        handle_of(base)->writes++;
    }
    return target;
}

ferry_value ferry_copy_(ferry_value target, ferry_value source) {
    return write_through(target, source, "copy_");
}

ferry_value ferry_fill_(ferry_value target, double number) {
    ferry_value source =
        ferry_full(target.entry, ferry_type_of(target), ferry_shape_of(target), number);
    return write_through(target, source, "fill_");
}

ferry_value ferry_masked_fill_(ferry_value target, ferry_value mask, double number) {
    return write_through(target, ferry_where(mask, ferry_scalar(target, number), target),
                         "masked_fill_");
}

ferry_value ferry_add_(ferry_value target, ferry_value operand) {
    return write_through(target, ferry_add(target, operand), "add_");
}

ferry_value ferry_sub_(ferry_value target, ferry_value operand) {
    return write_through(target, ferry_sub(target, operand), "sub_");
}

ferry_value ferry_mul_(ferry_value target, ferry_value operand) {
    return write_through(target, ferry_mul(target, operand), "mul_");
}

ferry_value ferry_div_(ferry_value target, ferry_value operand) {
    return write_through(target, ferry_div(target, operand), "div_");
}

ferry_value ferry_assign(ferry_value state, ferry_value source) {
    if (!build_ok(state) || handle_of(state)->variable < 0) {
        return build_fail(state.entry, "assign", "the target is not a whole state variable");
    }
    ferry_shape shape = ferry_shape_of(state);
    ferry_shape given = ferry_shape_of(source);
    if (build_ok(source) && !shape_equal(&shape, &given)) {
        return build_fail(
            state.entry, "assign", "'%s' is %s, but the source is %s",
            state.entry->program->variables.items[handle_of(state)->variable]->info.name,
            shape_phrase(&shape).text, shape_phrase(&given).text);
    }
    return write_through(state, source, "assign");
}
