#include "scheduler/loss_head.h"

#include "graph/ops/families.h"
#include "graph/ops/quantize.h"

typedef struct finding {
    const graph *graph;
    loss_head *head;
    const int32_t *producers, *first_readers;
    const bool *results;
    bool *backward; /* for each wide tensor, whether it comes of the gradient */
} finding;

static int64_t count_in(const ferry_operand *operand) {
    return ferry_shape_count(&operand->shape);
}

static bool is_same(const ferry_operand *a, const ferry_operand *b) {
    return a->buffer == b->buffer && a->offset == b->offset && a->type == b->type &&
           count_in(a) == count_in(b) && operand_is_dense(a) && operand_is_dense(b);
}

static bool ends_in_classes(const loss_head *head, const ferry_operand *operand) {
    return operand->shape.rank && operand->shape.dims[operand->shape.rank - 1] == head->classes;
}

static bool has_wide_form(const finding *pass, const ferry_operand *operand) {
    return operand->type == FERRY_F32 && ends_in_classes(pass->head, operand) &&
           count_in(operand) == pass->head->rows * pass->head->classes &&
           graph_is_whole(pass->graph, operand) && pass->producers[operand->buffer] >= 0 &&
           !pass->results[operand->buffer];
}

static bool is_same_for_each_row(const loss_head *head, const ferry_operand *operand) {
    return count_in(operand) == 1 ||
           (count_in(operand) == head->classes && ends_in_classes(head, operand));
}

/* An op that resizes goes by each element's index, as dropout does. */
static bool takes_any_elements(const graph_node *node) {
    return node->op->traits & OP_ELEMENTWISE && node->input_count && !node->op->resize &&
           !node->op->custom;
}

static bool is_product(const graph_node *node) {
    return (node->op == &op_matmul || node->op == &op_dequantized_matmul) &&
           node->input_count == 2 && node->outputs->shape.rank == 2 &&
           node->outputs->type == FERRY_F32;
}

static bool transposes(const graph_node *node, const char *which) {
    ferry_node described = graph_describe(node, node->inputs, node->outputs);
    const ferry_attribute *attribute = ferry_node_attribute(&described, which);
    return attribute && attribute->integer;
}

/* A block of weights is never cut. */
static bool can_cut_weights(const graph_node *node, bool along_rows) {
    return node->inputs[1].type != FERRY_U8 || along_rows;
}

static bool find_forward(const finding *pass, size_t loss) {
    loss_head *head = pass->head;
    head->wide[head->loss->inputs->buffer] = true;
    for (size_t index = loss; index-- > 0;) {
        const graph_node *node = &pass->graph->nodes.items[index];
        bool wanted = false;
        for (size_t at = 0; at < node->output_count; at++) {
            wanted |= head->wide[node->outputs[at].buffer];
        }
        if (!wanted) {
            continue;
        }
        head->roles[index] = HEAD_FORWARD;
        if (!has_wide_form(pass, node->outputs) ||
            !(is_product(node) ? !transposes(node, "transpose_a") &&
                                     can_cut_weights(node, transposes(node, "transpose_b"))
                               : takes_any_elements(node))) {
            return false;
        }
        for (size_t at = 0; !is_product(node) && at < node->input_count; at++) {
            head->wide[node->inputs[at].buffer] |= has_wide_form(pass, &node->inputs[at]);
        }
    }
    return true;
}

static bool sums_rows(const finding *pass, const graph_node *node) {
    const ferry_shape *axes = &LIST_OF(node, "axes");
    return count_in(node->outputs) == pass->head->classes &&
           (!axes->rank || axes->dims[axes->rank - 1] < node->inputs->shape.rank - 1);
}

static head_role role_of_product(const finding *pass, const graph_node *node) {
    const bool *wide = pass->head->wide;
    bool first = wide[node->inputs[0].buffer], transposed = transposes(node, "transpose_b");
    if (first == wide[node->inputs[1].buffer]) {
        return HEAD_OUTSIDE;
    }
    if (transposes(node, "transpose_a")) {
        return transposed ? HEAD_OUTSIDE : HEAD_WEIGHT;
    }
    return first && can_cut_weights(node, !transposed) ? HEAD_INPUT : HEAD_OUTSIDE;
}

/* For a node that reads a wide tensor, and does not lead to the logits. */
static head_role role_of_reader(const finding *pass, const graph_node *node) {
    loss_head *head = pass->head;
    const ferry_operand *logits = head->loss->inputs, *inputs = node->inputs;
    if (node == head->loss) {
        return HEAD_LOSS;
    }
    if (node->op == op_find("argmax") && !head->argmax && is_same(inputs, logits) &&
        INTEGER_OF(node, "axis") == inputs->shape.rank - 1) {
        head->argmax = node;
        return HEAD_LOSS;
    }
    if (node->op == op_find("cross_entropy_grad") && !head->gradient &&
        is_same(&inputs[1], logits) && is_same(&inputs[2], &logits[1])) {
        head->gradient = node;
        return HEAD_GRADIENT;
    }
    bool backward = false;
    for (size_t at = 0; at < node->input_count; at++) {
        backward |= pass->backward[inputs[at].buffer];
    }
    if (!backward) {
        return HEAD_OUTSIDE;
    }
    if (is_product(node)) {
        return role_of_product(pass, node);
    }
    if (node->op == op_find("sum") && sums_rows(pass, node)) {
        return HEAD_WEIGHT;
    }
    return takes_any_elements(node) ? HEAD_BACKWARD : HEAD_OUTSIDE;
}

static bool operands_suit(const finding *pass, const graph_node *node, head_role role) {
    bool suit = true;
    for (const ferry_operand *input = node->inputs; input < node->inputs + node->input_count;
         input++) {
        suit &= pass->head->wide[input->buffer]
                    ? has_wide_form(pass, input) && !(role == HEAD_FORWARD && is_product(node))
                    : !takes_any_elements(node) || is_same_for_each_row(pass->head, input);
    }
    return suit;
}

static bool find_readers(const finding *pass, zone *scratch) {
    loss_head *head = pass->head;
    for (size_t index = 0; index < pass->graph->nodes.count; index++) {
        const graph_node *node = &pass->graph->nodes.items[index];
        head_role *role = &head->roles[index];
        bool reads = false;
        for (size_t at = 0; at < node->input_count; at++) {
            reads |= head->wide[node->inputs[at].buffer];
        }
        if (!reads && !*role) {
            continue;
        }
        *role = *role ? *role : role_of_reader(pass, node);
        bool widens = *role == HEAD_GRADIENT || *role == HEAD_BACKWARD;
        if (!*role || !operands_suit(pass, node, *role) ||
            (widens && !has_wide_form(pass, node->outputs)) ||
            !VECTOR_PUSH(scratch, &head->nodes, (head_node){node, *role})) {
            return false;
        }
        head->wide[node->outputs->buffer] |= widens;
        pass->backward[node->outputs->buffer] = widens;
    }
    return true;
}

/* ---- When it runs ---- */

static void bring_forward(const finding *pass, const graph_node *node) {
    int32_t reader = node ? pass->first_readers[node->outputs->buffer] : -1;
    if (reader >= 0 && (size_t)reader < pass->head->due) {
        pass->head->due = (size_t)reader;
    }
}

static bool is_made_before(const finding *pass, const ferry_operand *operand, size_t position) {
    int32_t producer = pass->producers[operand->buffer];
    return producer < 0 || ((size_t)producer < position && !pass->head->roles[producer]);
}

/* The forward nodes all run where the loss is due, and the rest where its gradient stood. A product
 * with the weights may also run with the former. */
static bool operands_are_in_time(const finding *pass) {
    loss_head *head = pass->head;
    size_t gradient = head->gradient ? (size_t)(head->gradient - pass->graph->nodes.items)
                                     : pass->graph->nodes.count;
    head->due = gradient;
    bring_forward(pass, head->loss);
    bring_forward(pass, head->argmax);
    bool timely = true;
    for (const head_node *own = head->nodes.items; own < head->nodes.items + head->nodes.count;
         own++) {
        bool early = own->role < HEAD_GRADIENT || own->role == HEAD_INPUT;
        for (size_t at = 0; at < own->node->input_count; at++) {
            const ferry_operand *input = &own->node->inputs[at];
            timely &= head->wide[input->buffer] ||
                      is_made_before(pass, input, early ? head->due : gradient);
        }
    }
    return timely;
}

/* ---- Rows that do not count ---- */

/* The condition of the `where` that alone reads the node's result, and drops some of it; or NULL.
 */
static const ferry_operand *condition_after(const finding *pass, const graph_node *node) {
    const graph *graph = pass->graph;
    int32_t tensor = node->outputs->buffer, first = pass->first_readers[tensor];
    size_t reads = pass->results[tensor];
    for (size_t index = 0; index < graph->nodes.count; index++) {
        for (size_t at = 0; at < graph->nodes.items[index].input_count; at++) {
            reads += graph->nodes.items[index].inputs[at].buffer == tensor;
        }
    }
    const graph_node *reader = first >= 0 && reads == 1 ? &graph->nodes.items[first] : NULL;
    return reader && reader->op == op_find("where") && is_same(&reader->inputs[1], node->outputs) &&
                   count_in(reader->outputs) == pass->head->rows &&
                   count_in(reader->inputs) == pass->head->rows && operand_is_dense(reader->inputs)
               ? reader->inputs
               : NULL;
}

static bool is_literal_zero(const finding *pass, const ferry_operand *operand) {
    int32_t producer = pass->producers[operand->buffer];
    if (producer >= 0) {
        const graph_node *node = &pass->graph->nodes.items[producer];
        return node->op == &op_full && REAL_OF(node, "real") == 0;
    }
    return graph_literal(pass->graph, operand) == 0;
}

static bool is_zero_unless(const finding *pass, const ferry_operand *operand,
                           const ferry_operand *condition) {
    int32_t producer = pass->producers[operand->buffer];
    const graph_node *node = producer < 0 ? NULL : &pass->graph->nodes.items[producer];
    return node && node->op == op_find("where") && is_same(node->outputs, operand) &&
           is_same(node->inputs, condition) && is_literal_zero(pass, &node->inputs[2]);
}

static const ferry_operand *find_counted(const finding *pass) {
    const loss_head *head = pass->head;
    const ferry_operand *counted = condition_after(pass, head->loss);
    const ferry_operand *chosen = head->argmax ? condition_after(pass, head->argmax) : counted;
    return counted && chosen && is_same(counted, chosen) &&
                   is_made_before(pass, counted, head->due) &&
                   (!head->gradient || is_zero_unless(pass, head->gradient->inputs, counted))
               ? counted
               : NULL;
}

bool loss_head_find(const graph *graph, size_t loss, zone *scratch, loss_head *head) {
    const graph_node *node = &graph->nodes.items[loss];
    *head = (loss_head){.rows = count_in(node->outputs),
                        .classes = node->inputs->shape.dims[node->inputs->shape.rank - 1],
                        .loss = node,
                        .roles = ZONE_ARRAY(scratch, head_role, graph->nodes.count),
                        .wide = ZONE_ARRAY(scratch, bool, graph->tensors.count)};
    finding pass = {graph,
                    head,
                    graph_producers(graph, scratch),
                    graph_first_readers(graph, scratch),
                    graph_results(graph, scratch),
                    ZONE_ARRAY(scratch, bool, graph->tensors.count)};
    if (scratch->failed || !head->rows || !has_wide_form(&pass, node->inputs) ||
        !find_forward(&pass, loss) || !find_readers(&pass, scratch) ||
        !operands_are_in_time(&pass)) {
        return false;
    }
    head->counted = find_counted(&pass);
    return true;
}
