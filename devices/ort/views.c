#include "devices/ort/views.h"

#include <stdlib.h>

ort_value ort_positions(ort_model *model, const ferry_operand *operand) {
    ort_value positions = ort_integer(model, FERRY_I64, operand->offset);
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        ferry_shape column = operand->shape;
        for (int other = 0; other < column.rank; other++) {
            column.dims[other] = other == axis ? column.dims[other] : 1;
        }
        ort_value steps =
            ort_sequence(model, FERRY_I64, column.dims[axis], 0, operand->strides[axis]);
        positions = ort_binary(model, "Add", positions, ort_reshape(model, steps, column));
    }
    return positions;
}

/* An operand as a slice of its buffer, once that is given a shape, followed by a transposition. */
typedef struct cut {
    ferry_shape whole, part, order;
    int64_t starts[FERRY_MAX_RANK], steps[FERRY_MAX_RANK];
} cut;

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The axes longer than 1, in their own order, with neighbours that step as one joined. */
static ferry_operand essential_axes(const ferry_operand *operand) {
    ferry_operand kept = {.offset = operand->offset};
    for (int axis = 0; axis < operand->shape.rank; axis++) {
        int64_t length = operand->shape.dims[axis];
        int last = kept.shape.rank - 1;
        if (length == 1) {
            continue;
        }
        if (last >= 0 && kept.strides[last] == length * operand->strides[axis]) {
            kept.shape.dims[last] *= length;
        } else {
            last = kept.shape.rank++;
            kept.shape.dims[last] = length;
        }
        kept.strides[last] = operand->strides[axis];
    }
    if (kept.shape.rank == 0) {
        kept.shape = SHAPE_OF(1);
        kept.strides[0] = 1;
    }
    return kept;
}

/* False where the axes do not nest, as when windows overlap. */
static bool find_cut(const ferry_operand *view, int64_t count, cut *cut) {
    int rank = view->shape.rank;
    int by_stride[FERRY_MAX_RANK] = {0};
    *cut = (struct cut){.whole.rank = rank, .part.rank = rank, .order.rank = rank};
    for (int axis = 0; axis < rank; axis++) {
        int place = 0;
        for (int other = 0; other < rank; other++) {
            int64_t lead = llabs(view->strides[other]) - llabs(view->strides[axis]);
            place += lead > 0 || (lead == 0 && other < axis);
        }
        cut->order.dims[axis] = place;
        by_stride[place] = axis;
    }
    int64_t outer = count;
    for (int place = 0; place < rank; place++) {
        int64_t stride = view->strides[by_stride[place]];
        int64_t pitch = place == rank - 1 ? 1 : common_divisor(outer, llabs(stride));
        cut->whole.dims[place] = outer / pitch;
        cut->part.dims[place] = view->shape.dims[by_stride[place]];
        cut->starts[place] = view->offset % outer / pitch;
        cut->steps[place] = stride / pitch;
        int64_t last = cut->starts[place] + (cut->part.dims[place] - 1) * cut->steps[place];
        if (last < 0 || last >= cut->whole.dims[place]) {
            return false;
        }
        outer = pitch;
    }
    return true;
}

ort_value ort_view(ort_model *model, ort_value buffer, const ferry_operand *operand) {
    ferry_operand view = *operand;
    for (int axis = 0; axis < view.shape.rank; axis++) {
        view.shape.dims[axis] = view.strides[axis] ? view.shape.dims[axis] : 1;
    }
    int64_t count = ferry_shape_count(&buffer.shape);
    if (operand_is_dense(&view) && ferry_shape_count(&view.shape) == count) {
        return ort_reshape(model, buffer, view.shape);
    }
    ferry_operand essence = essential_axes(&view);
    cut cut;
    if (!find_cut(&essence, count, &cut)) {
        return ORT_NODE(model, "Gather", buffer.type, view.shape, ort_flatten(model, buffer),
                        ort_positions(model, &view));
    }
    ort_value whole = ort_reshape(model, buffer, cut.whole);
    ort_value part = ort_slice(model, whole, cut.part, cut.starts, cut.steps);
    return ort_reshape(model, ort_transpose(model, part, cut.order), view.shape);
}
