#include "tests/support/script.h"

#include <math.h>
#include <string.h>

typedef struct tensor {
    ferry_type type;
    ferry_shape shape;
    int cells[MOST_ELEMENTS];
} tensor;

typedef struct machine {
    tensor tensors[MOST_LINES];
    double cells[MOST_LINES * MOST_ELEMENTS];
    int used;
} machine;

typedef struct position {
    int64_t at[FERRY_MAX_RANK];
} position;

static int count_of(const tensor *x) {
    return (int)ferry_shape_count(&x->shape);
}

static position position_of(const ferry_shape *shape, int64_t index) {
    position position = {{0}};
    for (int axis = shape->rank - 1; axis >= 0 && ferry_shape_count(shape); axis--) {
        position.at[axis] = index % shape->dims[axis];
        index /= shape->dims[axis];
    }
    return position;
}

/* The position has `rank` axes, to which the tensor broadcasts. */
static int cell_at(const tensor *x, const position *position, int rank) {
    int64_t index = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t length = x->shape.dims[axis];
        index = index * length + (length == 1 ? 0 : position->at[axis + rank - x->shape.rank]);
    }
    return x->cells[index];
}

static bool fits_within(const ferry_shape *part, const ferry_shape *whole) {
    bool fits = part->rank <= whole->rank;
    for (int back = 1; fits && back <= part->rank; back++) {
        int64_t length = part->dims[part->rank - back];
        fits = length == 1 || length == whole->dims[whole->rank - back];
    }
    return fits;
}

static bool is_unsigned(ferry_type type) {
    return type == FERRY_U8 || type == FERRY_U16 || type == FERRY_U32 || type == FERRY_U64;
}

static bool sums_exactly(ferry_type type) {
    return type == FERRY_F32 || type == FERRY_F64 || type == FERRY_I32 || type == FERRY_I64;
}

static bool overlaps(const tensor *x) {
    bool overlaps = false;
    for (int at = 0; at < count_of(x); at++) {
        for (int other = 0; other < at; other++) {
            overlaps |= x->cells[at] == x->cells[other];
        }
    }
    return overlaps;
}

/* Whether strides could name the cells, which is when a reshape is a view. */
static bool is_strided(const tensor *x) {
    bool strided = true;
    for (int index = 0; index < count_of(x); index++) {
        position position = position_of(&x->shape, index);
        int64_t expected = x->cells[0];
        for (int axis = x->shape.rank - 1, run = 1; axis >= 0; run *= (int)x->shape.dims[axis--]) {
            expected += position.at[axis] ? position.at[axis] * (x->cells[run] - x->cells[0]) : 0;
        }
        strided &= x->cells[index] == expected;
    }
    return strided;
}

static void make_fresh(machine *machine, tensor *x, const numbers *numbers) {
    for (int at = 0; at < count_of(x); at++) {
        x->cells[at] = machine->used++;
        machine->cells[x->cells[at]] = numbers->at[at];
    }
}

static numbers read_all(const machine *machine, const tensor *x, const ferry_shape *shape) {
    numbers numbers = {{0}};
    for (int at = 0; at < ferry_shape_count(shape); at++) {
        position position = position_of(shape, at);
        numbers.at[at] = machine->cells[cell_at(x, &position, shape->rank)];
    }
    return numbers;
}

static double combine(const line *line, double a, double b) {
    switch (line->kind) {
    case LINE_MUL:
        return fmod(a * b + line->number, MODULUS);
    case LINE_MAXIMUM:
        return fmod(fmax(a, b) + line->number, MODULUS);
    case LINE_WHERE_LESS:
        return a < b ? a : line->number;
    case LINE_COPY_INTO:
        return b;
    case LINE_ADD_INTO:
        return fmod(a + b, MODULUS);
    case LINE_FILL:
        return line->number;
    case LINE_MASKED_FILL:
        return a < b ? line->number : a;
    default:
        return fmod(a + b + line->number, MODULUS);
    }
}

static bool run_elementwise(machine *machine, const line *line, const tensor *a, const tensor *b,
                            numbers *result) {
    if (a->type != b->type || !fits_within(&b->shape, &a->shape)) {
        return false;
    }
    numbers left = read_all(machine, a, &a->shape);
    numbers right = read_all(machine, b, &a->shape);
    for (int at = 0; at < count_of(a); at++) {
        result->at[at] = combine(line, left.at[at], right.at[at]);
    }
    return true;
}

static bool write_all(machine *machine, const tensor *target, const numbers *numbers) {
    for (int at = 0; at < count_of(target); at++) {
        machine->cells[target->cells[at]] = numbers->at[at];
    }
    return !overlaps(target);
}

static bool run_matmul(const machine *machine, const line *line, tensor *result, numbers *sums) {
    const tensor *a = &machine->tensors[line->a];
    const tensor *b = &machine->tensors[line->b];
    if (a->type != b->type || !sums_exactly(a->type) || a->shape.rank != 2 || b->shape.rank != 2 ||
        a->shape.dims[1] != b->shape.dims[0] ||
        a->shape.dims[0] * b->shape.dims[1] > MOST_ELEMENTS) {
        return false;
    }
    int64_t depth = a->shape.dims[1];
    int64_t width = result->shape.dims[1] = b->shape.dims[1];
    for (int at = 0; at < count_of(result); at++) {
        for (int64_t k = 0; k < depth; k++) {
            sums->at[at] += machine->cells[a->cells[at / width * depth + k]] *
                            machine->cells[b->cells[k * width + at % width]];
        }
        sums->at[at] = fmod(sums->at[at] + line->number, MODULUS);
    }
    return true;
}

static bool run_sum(const machine *machine, const line *line, tensor *result, numbers *sums) {
    const tensor *a = &machine->tensors[line->a];
    if (line->axis >= a->shape.rank || !sums_exactly(a->type)) {
        return false;
    }
    result->shape.dims[line->axis] = 1;
    for (int at = 0; at < count_of(result) && count_of(result) <= MOST_ELEMENTS; at++) {
        position position = position_of(&result->shape, at);
        for (; position.at[line->axis] < a->shape.dims[line->axis]; position.at[line->axis]++) {
            sums->at[at] += machine->cells[cell_at(a, &position, a->shape.rank)];
        }
        sums->at[at] = fmod(sums->at[at] + line->number, MODULUS);
    }
    return count_of(result) <= MOST_ELEMENTS;
}

static bool run_complex(machine *machine, const tensor *a) {
    if (a->type != FERRY_F32 || a->shape.rank == 0 || a->shape.dims[a->shape.rank - 1] != 2 ||
        count_of(a) == 0) {
        return false;
    }
    numbers pairs = read_all(machine, a, &a->shape);
    for (int at = 0; at < count_of(a); at += 2) {
        if (a->cells[at] % 2 != 0 || a->cells[at + 1] != a->cells[at] + 1) {
            return false;
        }
        double real = pairs.at[at];
        pairs.at[at] = fmod(real * real - pairs.at[at + 1] * pairs.at[at + 1], MODULUS);
        pairs.at[at + 1] = fmod(2 * real * pairs.at[at + 1], MODULUS);
    }
    return write_all(machine, a, &pairs);
}

static bool run_view(machine *machine, const line *line, const tensor *a, tensor *view) {
    int axis = line->axis;
    if (line->kind == LINE_RESHAPE || line->kind == LINE_BROADCAST) {
        view->shape = machine->tensors[line->b].shape;
        if (line->kind == LINE_RESHAPE ? count_of(view) != count_of(a)
                                       : !fits_within(&a->shape, &view->shape)) {
            return false;
        }
    } else if (axis >= a->shape.rank || line->other_axis >= a->shape.rank) {
        return false;
    } else if (line->kind == LINE_TRANSPOSE) {
        view->shape.dims[axis] = a->shape.dims[line->other_axis];
        view->shape.dims[line->other_axis] = a->shape.dims[axis];
    } else {
        if (line->start >= a->shape.dims[axis] || line->stop > a->shape.dims[axis]) {
            return false;
        }
        view->shape.dims[axis] = 0;
        for (int64_t at = line->start; (line->stop - at) * line->step > 0; at += line->step) {
            view->shape.dims[axis]++;
        }
    }
    for (int at = 0; at < count_of(view) && line->kind != LINE_RESHAPE; at++) {
        position to = position_of(&view->shape, at);
        position from = to;
        if (line->kind == LINE_TRANSPOSE) {
            from.at[axis] = to.at[line->other_axis];
            from.at[line->other_axis] = to.at[axis];
        } else if (line->kind == LINE_SLICE) {
            from.at[axis] = line->start + to.at[axis] * line->step;
        }
        view->cells[at] = cell_at(a, &from, view->shape.rank);
    }
    if (!is_strided(view)) {
        numbers elements = read_all(machine, view, &view->shape);
        make_fresh(machine, view, &elements);
    }
    return true;
}

static bool run_line(machine *machine, const line *line, tensor *result) {
    const tensor *a = &machine->tensors[line->a];
    const tensor *b = &machine->tensors[line->b];
    numbers numbers = {{0}};
    bool valid = true;
    *result = *a;
    /* Buffers start at even cells, so that a pair's alignment can be seen. */
    machine->used += machine->used % 2;
    switch (line->kind) {
    case LINE_CLONE:
    case LINE_CAST:
        result->type = line->kind == LINE_CAST ? line->type : a->type;
        numbers = read_all(machine, a, &a->shape);
        for (int at = 0; at < count_of(a) && is_unsigned(result->type); at++) {
            numbers.at[at] = fabs(numbers.at[at]);
        }
        break;
    case LINE_ASSIGN:
        return line->a < SCRIPT_STATES && b->type == a->type && b->shape.rank == a->shape.rank &&
               fits_within(&a->shape, &b->shape) && fits_within(&b->shape, &a->shape) &&
               run_elementwise(machine, line, b, &machine->tensors[line->c], &numbers) &&
               write_all(machine, a, &numbers);
    case LINE_MATMUL:
        valid = run_matmul(machine, line, result, &numbers);
        break;
    case LINE_SUM:
        valid = run_sum(machine, line, result, &numbers);
        break;
    case LINE_COMPLEX:
        return run_complex(machine, a);
    case LINE_TRANSPOSE:
    case LINE_SLICE:
    case LINE_RESHAPE:
    case LINE_BROADCAST:
        return run_view(machine, line, a, result);
    case LINE_COPY_INTO:
    case LINE_ADD_INTO:
    case LINE_FILL:
    case LINE_MASKED_FILL:
        return run_elementwise(machine, line, a, b, &numbers) && write_all(machine, a, &numbers);
    default:
        valid = run_elementwise(machine, line, a, b, &numbers);
    }
    if (valid) {
        make_fresh(machine, result, &numbers);
    }
    return valid;
}

bool script_interpret(script *script, numbers sources[SCRIPT_SOURCES], numbers *outputs) {
    machine machine = {.used = 0};
    for (int at = 0; at < script->count; at++) {
        line *line = &script->lines[at];
        tensor *result = &machine.tensors[at];
        if (at < SCRIPT_SOURCES) {
            *result = (tensor){line->type, line->shape, {0}};
            machine.used += machine.used % 2;
            make_fresh(&machine, result, &sources[at]);
        } else if (!run_line(&machine, line, result)) {
            return false;
        }
        line->type = result->type;
        line->shape = result->shape;
    }
    for (int at = 0; at < SCRIPT_STATES; at++) {
        sources[at] = read_all(&machine, &machine.tensors[at], &machine.tensors[at].shape);
    }
    for (int at = 0; outputs && at < SCRIPT_OUTPUTS; at++) {
        const tensor *output = &machine.tensors[script->outputs[at]];
        outputs[at] = read_all(&machine, output, &output->shape);
    }
    return true;
}
