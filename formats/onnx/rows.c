#include "formats/onnx/call.h"

#include <string.h>

static void give_up(onnx_call *call, rows_verdict verdict) {
    if (call_ok(call)) {
        call->walk->batch->verdict = verdict;
        call->walk->batch->culprit = call->node->name;
        call_fail(call, "it ties the model to its exported batch");
    }
    call->rows.present = false;
}

void rows_lose(onnx_call *call) {
    give_up(call, ROWS_LOST);
}

static int64_t axis_length(const rows *rows, int64_t batch) {
    return rows->outer * batch * rows->inner;
}

ferry_shape exported_shape(const onnx_call *call, size_t input) {
    const onnx_value *source = call_source(call, input);
    ferry_shape shape = ferry_shape_of(source->tensor);
    if (source->rows.present) {
        shape.dims[source->rows.axis] = axis_length(&source->rows, call->walk->batch->exported);
    }
    return shape;
}

void rows_take(onnx_call *call, size_t input, int shift) {
    if (call->input_rows[input].present && !call->rows.present) {
        call->rows = call->input_rows[input];
        call->rows.axis += shift;
        call->input_rows[input].present = false;
    }
}

/* Whether `x`, seen as [before, batch, after], is the same at each index of the batch. */
static bool is_uniform(onnx_call *call, size_t input, int axis, const ferry_shape *parts) {
    ferry_value x = call->inputs[input];
    if (parts->dims[1] == 1 || build_layout(x).strides[axis] == 0) {
        return true;
    }
    const char *data = call_may_inspect(call, input) ? build_evaluate(x) : NULL;
    call->walk->constant_elements += (double)element_count(x);
    size_t size = (size_t)parts->dims[2] * ferry_type_size(ferry_type_of(x));
    for (int64_t i = 0; data && size > 0 && i < parts->dims[0] * parts->dims[1]; i++) {
        const char *row = data + (size_t)i * size;
        if (i % parts->dims[1] > 0 && memcmp(row, row - size, size) != 0) {
            return false;
        }
    }
    return data != NULL;
}

static void stretch(onnx_call *call, size_t input, int axis) {
    const batch_change *batch = call->walk->batch;
    ferry_value x = call->inputs[input];
    ferry_shape shape = ferry_shape_of(x);
    ferry_shape parts = FERRY_SHAPE(span_of(&shape, 0, axis) * call->rows.outer, batch->exported,
                                    call->rows.inner * span_of(&shape, axis + 1, shape.rank));
    if (!is_uniform(call, input, axis, &parts)) {
        rows_lose(call);
        return;
    }
    shape.dims[axis] = axis_length(&call->rows, batch->actual);
    if (shape.dims[axis] == batch->actual) {
        call->inputs[input] = ferry_broadcast(ferry_slice(x, axis, 0, 1, 1), shape);
        return;
    }
    ferry_value first = ferry_slice(ferry_reshape(x, parts), 1, 0, 1, 1);
    parts.dims[1] = batch->actual;
    call->inputs[input] = ferry_reshape(ferry_broadcast(first, parts), shape);
}

void rows_match(onnx_call *call, size_t input, int axis, bool broadcasts) {
    rows *own = &call->input_rows[input];
    if (!call->rows.present || !is_given(call->inputs[input]) || !call_ok(call)) {
        return;
    }
    if (own->present) {
        /* Rows that lie elsewhere stay unaccounted for. */
        own->present =
            own->axis != axis || own->outer != call->rows.outer || own->inner != call->rows.inner;
        return;
    }
    bool has_axis = axis >= 0 && axis < rank_of(call->inputs[input]);
    int64_t length = has_axis ? length_of(call->inputs[input], axis) : 1;
    if (call_source(call, input)->rows.present || (broadcasts && length == 1)) {
        return;
    }
    if (has_axis && length == axis_length(&call->rows, call->walk->batch->exported)) {
        stretch(call, input, axis);
    } else {
        rows_lose(call);
    }
}

void rows_share(onnx_call *call, size_t count) {
    for (size_t i = 0; i < count; i++) {
        rows_take(call, i, 0);
    }
    for (size_t i = 0; i < count; i++) {
        rows_match(call, i, call->rows.axis, false);
    }
}

void rows_keep_repeats(onnx_call *call, size_t count, int axis_from_end) {
    int axis = -1 - axis_from_end;
    int64_t length = 1;
    if (call->rows.present || call->walk->batch->exported < 2) {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        int64_t own = length_of(call->inputs[i], axis);
        ferry_operand layout = build_layout(call->inputs[i]);
        if (own != 1 && (own == 0 || layout.strides[layout.shape.rank + axis] != 0 ||
                         (length > 1 && own != length))) {
            return;
        }
        length = own > 1 ? own : length;
    }
    for (size_t i = 0; i < count; i++) {
        if (length_of(call->inputs[i], axis) > 1) {
            call->inputs[i] = ferry_slice(call->inputs[i], axis, 0, 1, 1);
            call->repeats[axis_from_end] = length;
        }
    }
}

void rows_broadcast(onnx_call *call) {
    size_t count = call->node->input_count;
    int rank = 0;
    for (size_t i = 0; i < count; i++) {
        rank = rank_of(call->inputs[i]) > rank ? rank_of(call->inputs[i]) : rank;
    }
    for (size_t i = 0; i < count; i++) {
        rows_take(call, i, rank - rank_of(call->inputs[i]));
    }
    for (size_t i = 0; i < count; i++) {
        rows_match(call, i, call->rows.axis - (rank - rank_of(call->inputs[i])), true);
    }
    for (int axis = 0; axis < rank; axis++) {
        rows_keep_repeats(call, count, axis);
    }
}

void rows_require(onnx_call *call, int axis) {
    if (call->rows.present && call->rows.axis != axis) {
        rows_lose(call);
    }
}

bool rows_on(const onnx_call *call, int axis) {
    return call->rows.present && call->rows.axis == axis;
}

void rows_mix(onnx_call *call, int axis) {
    if (rows_on(call, axis)) {
        /* With an exported batch of 1, the axis may never have been meant as the batch. */
        bool sure = call->walk->batch->exported > 1 ||
                    (!call->rows.guessed && axis_length(&call->rows, 1) == 1);
        give_up(call, sure ? ROWS_MIXED : ROWS_LOST);
    }
}

void rows_cut(onnx_call *call, int axis) {
    if (rows_on(call, axis)) {
        rows_lose(call);
    }
}

void rows_shift(onnx_call *call, int axis, int count) {
    if (call->rows.present && call->rows.axis >= axis) {
        call->rows.axis += count;
    }
}

/* How well a place suits a batch of 1, which fits wherever the elements after it add up. Any of
 * them is right; a good one lets later ops go on without losing the rows. */
static int merit(const rows *place, const rows *before, int rank) {
    if (place->outer == 1 && place->inner == 1) {
        return place->axis == before->axis ? 5 : 4;
    }
    if (place->axis == rank - 1) {
        return 1;
    }
    return place->outer == 1 ? 3 : 2;
}

ferry_value rows_reshape(onnx_call *call, ferry_shape shape) {
    rows_take(call, 0, 0);
    if (!call->rows.present || !call_check_shape(call, &shape)) {
        return ferry_reshape(call->inputs[0], shape);
    }
    const batch_change *batch = call->walk->batch;
    ferry_shape old = exported_shape(call, 0);
    rows before = call->rows;
    int64_t after = before.inner * span_of(&old, before.axis + 1, old.rank);
    int best = 0;
    int places = 0;
    for (int axis = 0; after > 0 && axis < shape.rank; axis++) {
        int64_t later = span_of(&shape, axis + 1, shape.rank);
        if (later == 0 || after % later || shape.dims[axis] % (after / later * batch->exported)) {
            continue;
        }
        rows place = {true, axis, .inner = after / later};
        place.outer = shape.dims[axis] / (place.inner * batch->exported);
        places++;
        if (merit(&place, &before, shape.rank) > best) {
            best = merit(&place, &before, shape.rank);
            call->rows = place;
        }
    }
    if (places == 0 || ferry_shape_count(&shape) != ferry_shape_count(&old)) {
        rows_lose(call);
        return FERRY_NONE;
    }
    call->rows.guessed = best < 5 ? places > 1 || before.guessed : before.guessed;
    shape.dims[call->rows.axis] = axis_length(&call->rows, batch->actual);
    return ferry_reshape(call->inputs[0], shape);
}
