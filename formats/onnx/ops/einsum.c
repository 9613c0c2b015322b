/* Einsum, as a chain of matrix products. No operand may repeat a letter. */
#include "formats/onnx/ops/table.h"

/* Letters are labels 0 to 51. The axes of an ellipsis follow, aligned at their end. */
enum {
    LETTERS = 52,
    LABELS = LETTERS + FERRY_MAX_RANK,
    MAX_OPERANDS = FIXED_OPERANDS
};

typedef uint64_t label_set;

/* A tensor with a label for each axis. */
typedef struct term {
    ferry_value value;
    ferry_axes labels;
} term;

static label_set label_bit(int64_t label) {
    return UINT64_C(1) << label;
}

static label_set labels_of(const term *term) {
    label_set set = 0;
    for (int axis = 0; axis < term->labels.rank; axis++) {
        set |= label_bit(term->labels.dims[axis]);
    }
    return set;
}

static int axis_of(const term *term, int64_t label) {
    for (int axis = 0; axis < term->labels.rank; axis++) {
        if (term->labels.dims[axis] == label) {
            return axis;
        }
    }
    return -1;
}

static bool add_label(term *term, int label) {
    if (term->labels.rank == FERRY_MAX_RANK || axis_of(term, label) >= 0) {
        return false;
    }
    term->labels.dims[term->labels.rank++] = label;
    return true;
}

static bool add_labels(term *term, label_set set) {
    for (int label = 0; label < LABELS; label++) {
        if ((set & label_bit(label)) && !add_label(term, label)) {
            return false;
        }
    }
    return true;
}

/* ---- The equation ---- */

static int letter_label(uint8_t letter) {
    if (letter >= 'A' && letter <= 'Z') {
        return letter - 'A';
    }
    return letter >= 'a' && letter <= 'z' ? letter - 'a' + 26 : -1;
}

static label_set ellipsis_labels(int count) {
    return count > 0 ? label_bit(LABELS) - label_bit(LABELS - count) : 0;
}

/* Reads up to a comma or an arrow. With a negative `rank`, an ellipsis stands for `ellipsis`. */
static bool read_term(const uint8_t **text, const uint8_t *end, int rank, label_set ellipsis,
                      term *term) {
    const uint8_t *stop = *text;
    int letters = 0;
    for (; stop < end && *stop != ',' && *stop != '-'; stop++) {
        letters += letter_label(*stop) >= 0;
    }
    bool good = true;
    for (const uint8_t *next = *text; good && next < stop; next++) {
        if (stop - next >= 3 && next[0] == '.' && next[1] == '.' && next[2] == '.') {
            good = add_labels(term, rank < 0 ? ellipsis : ellipsis_labels(rank - letters));
            next += 2;
        } else if (*next != ' ') {
            good = letter_label(*next) >= 0 && add_label(term, letter_label(*next));
        }
    }
    *text = stop;
    return good && (rank < 0 || term->labels.rank == rank);
}

static bool read_equation(onnx_call *call, term *operands, term *result) {
    const Onnx__Attribute *equation = find_attribute(call, "equation", KIND_TEXT);
    if (!equation || equation->text.len == 0) {
        return false;
    }
    const uint8_t *text = equation->text.data;
    const uint8_t *end = text + equation->text.len;
    label_set seen = 0;
    label_set repeated = 0;
    for (size_t i = 0; i < call->node->input_count; i++) {
        operands[i] = (term){.value = call->inputs[i]};
        if ((i > 0 && (text == end || *text++ != ',')) || !is_given(call->inputs[i]) ||
            !read_term(&text, end, rank_of(call->inputs[i]), 0, &operands[i])) {
            return false;
        }
        repeated |= seen & labels_of(&operands[i]);
        seen |= labels_of(&operands[i]);
    }
    label_set ellipsis = seen & ellipsis_labels(FERRY_MAX_RANK);
    if (text == end) {
        return add_labels(result, ellipsis) && add_labels(result, seen & ~repeated & ~ellipsis);
    }
    if (end - text < 2 || text[0] != '-' || text[1] != '>') {
        return false;
    }
    text += 2;
    return read_term(&text, end, -1, ellipsis, result) && text == end &&
           (labels_of(result) & ~seen) == 0;
}

/* ---- The products ---- */

/* Sums over the labels that `order` lacks, and puts the others in its order. */
static ferry_value arrange(const term *from, const term *order) {
    term kept = {.value = from->value};
    ferry_axes summed = FERRY_SCALAR;
    for (int axis = 0; axis < from->labels.rank; axis++) {
        if (axis_of(order, from->labels.dims[axis]) < 0) {
            summed.dims[summed.rank++] = axis;
        } else {
            (void)add_label(&kept, (int)from->labels.dims[axis]);
        }
    }
    ferry_axes axes = order->labels;
    for (int axis = 0; axis < axes.rank; axis++) {
        axes.dims[axis] = axis_of(&kept, order->labels.dims[axis]);
    }
    return ferry_permute(summed.rank ? ferry_sum(kept.value, summed, false) : kept.value, axes);
}

/* `from` as [batch..., rows, columns]. Stores its lengths before that merger in `lengths`. */
static ferry_value as_matrices(const term *from, label_set batch, label_set rows, label_set columns,
                               ferry_shape *lengths) {
    term order = {0};
    (void)add_labels(&order, batch);
    int first = order.labels.rank;
    (void)add_labels(&order, rows);
    int second = order.labels.rank;
    (void)add_labels(&order, columns);
    ferry_value x = arrange(from, &order);
    ferry_shape shape = *lengths = ferry_shape_of(x);
    shape.rank = first + 2;
    shape.dims[first] = span_of(lengths, first, second);
    shape.dims[first + 1] = span_of(lengths, second, order.labels.rank);
    return ferry_reshape(x, shape);
}

static term contract(onnx_call *call, const term *a, const term *b, label_set later) {
    label_set shared = labels_of(a) & labels_of(b);
    label_set batch = shared & later;
    label_set left = labels_of(a) & ~shared & later;
    label_set right = labels_of(b) & ~shared & later;
    term product = {0};
    bool fits = add_labels(&product, batch) && product.labels.rank + 2 <= FERRY_MAX_RANK;
    int first = product.labels.rank;
    fits = fits && add_labels(&product, left);
    int second = product.labels.rank;
    if (!call_require(call, fits && add_labels(&product, right), "it needs too many axes")) {
        return product;
    }
    ferry_shape a_lengths;
    ferry_shape b_lengths;
    ferry_value rows = as_matrices(a, batch, left, shared & ~later, &a_lengths);
    ferry_value columns = as_matrices(b, batch, right, shared & ~later, &b_lengths);
    product.value = ferry_matmul(rows, ferry_transpose(columns, -1, -2));
    ferry_shape shape = ferry_shape_of(product.value);
    shape.rank = product.labels.rank;
    for (int axis = first; axis < shape.rank; axis++) {
        shape.dims[axis] =
            axis < second ? a_lengths.dims[axis] : b_lengths.dims[first + axis - second];
    }
    product.value = ferry_reshape(product.value, shape);
    return product;
}

static void einsum(onnx_call *call) {
    term operands[MAX_OPERANDS] = {0};
    term result = {0};
    if (!call_require(call, read_equation(call, operands, &result),
                      "its equation does not fit its inputs, or takes a diagonal")) {
        return;
    }
    term product = operands[0];
    for (size_t i = 1; call_ok(call) && i < call->node->input_count; i++) {
        label_set later = labels_of(&result);
        for (size_t next = i + 1; next < call->node->input_count; next++) {
            later |= labels_of(&operands[next]);
        }
        product = contract(call, &product, &operands[i], later);
    }
    call->outputs[0] = arrange(&product, &result);
}

const onnx_op onnx_einsum_ops[] = {{"Einsum", 1, MAX_OPERANDS, einsum, "equation", .costly = true},
                                   {0}};
