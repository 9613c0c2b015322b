/* Indices that run along the batch, as those of x[arange(batch), best] and of a slice assignment
 * do. Each op's bounds rule says what they can be, by building constants. */
#include "graph/rows.h"

#include <ferry/ops.h>

#include <math.h>

enum {
    MAX_BOUNDED_NODES = 256 /* for one tensor of indices; the rest have no bounds */
};

static ferry_value filled(const row_map *map, int32_t value, double number) {
    ferry_value element = ferry_constant(map->entry, FERRY_F64, FERRY_SCALAR, &number);
    return ferry_broadcast(element, rows_layout(map, value)->shape);
}

static op_bounds bounds_of(row_map *map, int32_t value, int *budget) {
    entry_value known = map->entry->values.items[value];
    bool is_index = type_is(known.layout->type, TYPES_INDEX);
    if (is_index && known.constant) {
        ferry_value exact = ferry_cast(handle_wrap(map->entry, value), FERRY_F64);
        return (op_bounds){exact, exact};
    }
    op_bounds bounds = {0};
    entry_node node = known.node < 0 ? (entry_node){0} : map->entry->nodes.items[known.node];
    if (is_index && node.op && node.op->bounds && --*budget >= 0) {
        ferry_value *lows = ZONE_ARRAY(map->zone, ferry_value, node.input_count);
        ferry_value *highs = ZONE_ARRAY(map->zone, ferry_value, node.input_count);
        for (size_t at = 0; lows && highs && at < node.input_count; at++) {
            op_bounds given = bounds_of(map, node.inputs[at], budget);
            lows[at] = given.low;
            highs[at] = given.high;
        }
        ferry_node described = rows_describe(map, &node);
        if (!map->zone->failed) {
            bounds = node.op->bounds(&(op_bounding){map->entry, node.op, &described, lows, highs});
        }
    }
    return bounds.low.id ? bounds : (op_bounds){filled(map, value, NAN), filled(map, value, NAN)};
}

/* One end of the bounds, computed. */
typedef struct bound {
    ferry_operand layout;
    const void *buffer;
} bound;

static bound evaluate(row_map *map, int32_t value) {
    return value < 0 ? (bound){0} : (bound){*rows_layout(map, value), rows_evaluate(map, value)};
}

static double read_bound(const bound *bound, int64_t index) {
    int64_t at = bound->layout.offset + operand_position(&bound->layout, index);
    return element_real(bound->layout.type, bound->buffer, at);
}

typedef struct proof {
    bound low, high;
    int64_t count, length, rows;
} proof;

/* All that an index can be, counted from the start of the axis. False where that is out of range,
 * or on both sides of 0. */
static bool range_of(const proof *proof, int64_t index, int64_t *low, int64_t *high) {
    double least = read_bound(&proof->low, index), most = read_bound(&proof->high, index);
    double length = (double)proof->length;
    if (!(least >= -length && most < length && (least >= 0 || most < 0))) {
        return false;
    }
    *low = (int64_t)least + (least < 0 ? proof->length : 0);
    *high = (int64_t)most + (least < 0 ? proof->length : 0);
    return true;
}

/* The first row's indices last until one points into another row. */
static int64_t guess_run(const proof *proof, int64_t inner) {
    int64_t index = 0, low = 0, high = 0;
    while (index < proof->count && range_of(proof, index, &low, &high) &&
           low / inner % proof->rows == 0) {
        index++;
    }
    return index;
}

/* The second row's indices lie that much beyond the first's. */
static int64_t guess_inner(const proof *proof, int64_t run) {
    int64_t first = 0, second = 0, high = 0;
    bool known = range_of(proof, 0, &first, &high) && range_of(proof, run, &second, &high);
    return known && second > first && proof->length % ((second - first) * proof->rows) == 0
               ? second - first
               : 0;
}

static bool stays_in_row(const proof *proof, int64_t run, int64_t inner) {
    for (int64_t index = 0; index < proof->count; index++) {
        int64_t low = 0, high = 0;
        if (!range_of(proof, index, &low, &high) || low / inner != high / inner ||
            low / inner % proof->rows != index / run % proof->rows) {
            return false;
        }
    }
    return true;
}

static bool begin_proof(row_map *map, int32_t indices, proof *proof) {
    if (map->entry->values.items[indices].constant) {
        proof->low = proof->high = evaluate(map, indices);
    } else {
        op_bounds bounds = bounds_of(map, indices, &(int){MAX_BOUNDED_NODES});
        proof->low = evaluate(map, handle_value(bounds.low));
        proof->high = evaluate(map, handle_value(bounds.high));
    }
    return proof->low.buffer && proof->high.buffer;
}

bool rows_prove_indices(row_map *map, int32_t indices, row_place *place, int64_t length,
                        row_place *table) {
    ferry_shape shape = rows_layout(map, indices)->shape;
    proof proof = {.count = ferry_shape_count(&shape), .length = length, .rows = map->rows};
    /* With one row there is no other to point into. */
    bool single = map->rows == 1;
    if (proof.count == 0 || (!single && !begin_proof(map, indices, &proof))) {
        return false;
    }
    if (!place->inner) {
        *place =
            rows_place(&shape, single ? proof.count : guess_run(&proof, table->inner), map->rows);
    } else if (!table->inner) {
        table->inner = single ? length : guess_inner(&proof, rows_run(&shape, *place));
        table->guessed = single;
    }
    return place->inner && table->inner &&
           (single || stays_in_row(&proof, rows_run(&shape, *place), table->inner));
}
