/* An op that has no rule here loses the rows, so a new or a custom op is never split wrongly. */
#include "train/rows.h"

#include <string.h>

enum {
    MIXED = -1,
    LOST = -2
};

/* One input of a node. */
typedef struct passage {
    const ferry_attribute *attributes;
    size_t input;
    const ferry_shape *from, *to;
    const ferry_shape *last_input;
} passage;

/* The axis of the result that an axis of the input becomes, or MIXED, or LOST. */
typedef int (*axis_rule)(const passage *way, int axis);

static int64_t elements_after(const ferry_shape *shape, int axis) {
    int64_t count = 1;
    while (++axis < shape->rank) {
        count *= shape->dims[axis];
    }
    return count;
}

static int position_in(const ferry_shape *list, int64_t number) {
    for (int at = 0; at < list->rank; at++) {
        if (list->dims[at] == number) {
            return at;
        }
    }
    return LOST;
}

static int aligned(const passage *way, int axis) {
    return axis + way->to->rank - way->from->rank;
}

static int leading(const passage *way, int axis) {
    return axis < way->to->rank ? axis : MIXED;
}

static int permuted(const passage *way, int axis) {
    return position_in(&way->attributes[0].list, axis);
}

static int cut(const passage *way, int axis) {
    return axis == way->attributes[0].integer ? LOST : axis;
}

static int sliced(const passage *way, int axis) {
    return way->attributes[3].integer == 1 ? axis : cut(way, axis);
}

static int padded(const passage *way, int axis) {
    return way->attributes[0].list.dims[axis] ? LOST : axis;
}

static int read_through(const passage *way, int axis) {
    int64_t stride = elements_after(way->from, axis);
    for (int at = 0; at < way->to->rank; at++) {
        if (way->to->dims[at] > 1 && way->attributes[1].list.dims[at] == stride) {
            return at;
        }
    }
    return LOST;
}

static int written_through(const passage *way, int axis) {
    for (int at = 0; way->input && at < way->to->rank; at++) {
        if (elements_after(way->to, at) == way->attributes[1].list.dims[axis]) {
            return at;
        }
    }
    return way->input ? LOST : axis;
}

static int multiplied(const passage *way, int axis) {
    if (axis < way->from->rank - 2) {
        return aligned(way, axis);
    }
    int kept = way->from->rank - 2 + (way->attributes[way->input].integer != (int64_t)way->input);
    return axis == kept ? way->to->rank - 2 + (int)way->input : MIXED;
}

static int reduced(const passage *way, int axis) {
    const ferry_shape *axes = &way->attributes[0].list;
    int before = 0;
    for (int at = 0; at < axes->rank; at++) {
        before += axes->dims[at] < axis;
    }
    return position_in(axes, axis) >= 0 ? MIXED : axis - (way->attributes[1].integer ? 0 : before);
}

static int along(const passage *way, int axis) {
    int64_t combined = way->attributes[0].integer;
    return axis == combined ? MIXED : axis < combined ? axis : aligned(way, axis);
}

static int normalised(const passage *way, int axis) {
    return way->input || axis == way->from->rank - 1 ? MIXED : axis;
}

static int attended(const passage *way, int axis) {
    int combined = way->input == 1 || way->input == 2 ? 2 : 1;
    return axis < way->from->rank - combined ? aligned(way, axis) : MIXED;
}

static int windowed(const passage *way, int axis) {
    return way->input ? LOST : axis == 0 ? 0 : MIXED;
}

/* Instance and group norm put the rows among the channels. */
static int by_channel(const passage *way, int axis) {
    return way->input ? LOST : axis == 1 ? 1 : MIXED;
}

static int embedded(const passage *way, int axis) {
    return way->input ? axis : LOST;
}

static int gathered(const passage *way, int axis) {
    int picked = (int)way->attributes[0].integer;
    if (way->input) {
        return picked + axis;
    }
    return axis > picked ? axis + way->last_input->rank - 1 : cut(way, axis);
}

static axis_rule rule_for(const op_descriptor *op) {
    static const struct {
        const char *op;
        axis_rule rule;
    } rules[] = {
        {"identity", aligned},
        {"stop_gradient", aligned},
        {"broadcast", aligned},
        {"view_as_complex", leading},
        {"view_as_real", leading},
        {"cross_entropy", leading},
        {"permute", permuted},
        {"slice", sliced},
        {"concat", cut},
        {"gather_elements", cut},
        {"scatter", cut},
        {"pad", padded},
        {"read_view", read_through},
        {"write_view", written_through},
        {"matmul", multiplied},
        {"sum", reduced},
        {"mean", reduced},
        {"prod", reduced},
        {"max", reduced},
        {"min", reduced},
        {"argmax", along},
        {"argmin", along},
        {"cumsum", along},
        {"softmax", along},
        {"log_softmax", along},
        {"layer_norm", normalised},
        {"rms_norm", normalised},
        {"attention", attended},
        {"conv", windowed},
        {"conv_input_grad", windowed},
        {"max_pool", windowed},
        {"argmax_pool", windowed},
        {"average_pool", windowed},
        {"batch_norm", by_channel},
        {"embedding", embedded},
        {"gather", gathered},
    };
    for (size_t at = 0; !op->custom && at < COUNT_OF(rules); at++) {
        if (strcmp(rules[at].op, op->name) == 0) {
            return rules[at].rule;
        }
    }
    return op->traits & OP_ELEMENTWISE ? aligned : NULL;
}

int rows_axis(const ferry_shape *shape, int64_t run, int64_t rows) {
    for (int axis = 0; run && ferry_shape_count(shape) && axis < shape->rank; axis++) {
        int64_t after = elements_after(shape, axis);
        if (run % after == 0 && shape->dims[axis] % (run / after * rows) == 0) {
            return axis;
        }
    }
    return -1;
}

/* ---- The walk ---- */

typedef struct walk {
    const ferry_entry *entry;
    int64_t rows;
    row_place *places;
} walk;

static const ferry_operand *layout_of(const walk *walk, int32_t value) {
    return &walk->entry->values.items[value].layout;
}

static passage passage_of(const walk *walk, const entry_node *node, size_t input) {
    return (passage){node->attributes, input, &layout_of(walk, node->inputs[input])->shape,
                     &layout_of(walk, node->first_output)->shape,
                     &layout_of(walk, node->inputs[node->input_count - 1])->shape};
}

/* The run that an input with rows gives the result, or MIXED, or LOST. */
static int64_t carry(const walk *walk, const entry_node *node, size_t input) {
    int64_t run = walk->places[node->inputs[input]].run;
    if (strcmp(node->op->name, "reshape") == 0) {
        return run;
    }
    passage way = passage_of(walk, node, input);
    axis_rule rule = rule_for(node->op);
    int from = rows_axis(way.from, run, walk->rows);
    int to = rule && from >= 0 ? rule(&way, from) : LOST;
    if (to < 0 || way.to->dims[to] != way.from->dims[from] || !ferry_shape_count(way.to)) {
        return to < 0 ? to : LOST;
    }
    return run / elements_after(way.from, from) * elements_after(way.to, to);
}

/* Whether an input without rows is the same for each row of the result. */
static bool is_shared(const walk *walk, const entry_node *node, size_t input, int64_t run) {
    const row_place *place = &walk->places[node->inputs[input]];
    passage way = passage_of(walk, node, input);
    int to = rows_axis(way.to, run, walk->rows);
    for (int axis = 0; axis < way.from->rank; axis++) {
        if (way.from->dims[axis] > 1 && layout_of(walk, node->inputs[input])->strides[axis] &&
            rule_for(node->op)(&way, axis) == to) {
            return place->repeated && !place->counted;
        }
    }
    return true;
}

static row_place follow_node(const walk *walk, const entry_node *node) {
    const ferry_shape *shape = &layout_of(walk, node->first_output)->shape;
    row_place result = {
        .repeated = !strcmp(node->op->name, "full") || !strcmp(node->op->name, "broadcast"),
        .counted = !strcmp(node->op->name, "arange") && ferry_shape_count(shape) == walk->rows};
    for (size_t at = 0; at < node->input_count; at++) {
        const row_place *given = &walk->places[node->inputs[at]];
        if (given->culprit) {
            return *given;
        }
        int64_t run = given->run ? carry(walk, node, at) : result.run;
        if (run < 0 || (result.run && run != result.run)) {
            return (row_place){.culprit = node->name, .mixed = run != LOST};
        }
        result.run = run;
        result.repeated |= given->repeated;
        result.counted |= given->counted;
    }
    for (size_t at = 0; result.run && at < node->input_count; at++) {
        if (!walk->places[node->inputs[at]].run && !is_shared(walk, node, at, result.run)) {
            return (row_place){.culprit = node->name};
        }
    }
    return result;
}

row_place *rows_follow(const ferry_entry *entry, int64_t rows, zone *zone) {
    walk walk = {entry, rows, ZONE_ARRAY(zone, row_place, entry->values.count)};
    for (size_t at = 0; walk.places && at < entry->inputs.count; at++) {
        int32_t value = entry->inputs.items[at].value;
        walk.places[value].run = elements_after(&layout_of(&walk, value)->shape, 0);
    }
    for (size_t index = 0; walk.places && index < entry->nodes.count; index++) {
        const entry_node *node = &entry->nodes.items[index];
        row_place *results = &walk.places[node->first_output];
        results[0] = follow_node(&walk, node);
        for (size_t at = 1; at <= node->op->extra_outputs; at++) {
            results[at] = results[0].run ? (row_place){.culprit = node->name} : results[0];
        }
    }
    return walk.places;
}
