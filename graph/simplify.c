/* Common subexpressions and dead code. This runs after placement, so that two equal nodes which
 * the user put on different devices stay apart. */
#include "graph/graph.h"

#include <string.h>

typedef VECTOR(int64_t) signature;

static void add_words(zone *zone, signature *words, const int64_t *more, int32_t count) {
    (void)VECTOR_PUSH(zone, words, count);
    for (int32_t at = 0; at < count; at++) {
        (void)VECTOR_PUSH(zone, words, more[at]);
    }
}

/* All that decides what a node computes and where, as words with no padding between them. */
static void sign(zone *zone, const graph_node *node, signature *words) {
    words->count = 0;
    add_words(zone, words, (int64_t[]){(intptr_t)node->op, node->device, node->repeated}, 3);
    for (size_t at = 0; at < op_attribute_count(node->op); at++) {
        const ferry_attribute *attribute = &node->attributes[at];
        int64_t numbers[2] = {attribute->integer};
        memcpy(&numbers[1], &attribute->real, sizeof attribute->real);
        add_words(zone, words, numbers, 2);
        add_words(zone, words, attribute->list.dims, attribute->list.rank);
    }
    for (size_t at = 0; at < node->input_count; at++) {
        const ferry_operand *input = &node->inputs[at];
        add_words(zone, words, graph_operand_key(input).words,
                  OPERAND_KEY_WORDS(input->shape.rank));
    }
}

static void redirect(ferry_operand *operand, const int32_t *originals) {
    if (originals[operand->buffer] >= 0) {
        operand->buffer = originals[operand->buffer];
    }
}

/* Makes all readers take the first of each set of equal nodes. */
static bool merge_common_subexpressions(graph *graph, zone *scratch) {
    int32_t *originals = zone_indices(scratch, graph->tensors.count);
    map seen = {0};
    signature words = {0};
    for (size_t index = 0; index < graph->nodes.count && !scratch->failed; index++) {
        graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; at < node->input_count; at++) {
            redirect(&node->inputs[at], originals);
        }
        sign(scratch, node, &words);
        size_t size = words.count * sizeof *words.items;
        int32_t first = scratch->failed ? -1 : map_find(&seen, words.items, size);
        for (size_t at = 0; first >= 0 && at < node->output_count; at++) {
            originals[node->outputs[at].buffer] = graph->nodes.items[first].outputs[at].buffer;
        }
        const void *key = first < 0 ? zone_copy(scratch, words.items, size) : NULL;
        (void)(key && map_put(scratch, &seen, key, size, (int32_t)index));
    }
    if (scratch->failed) {
        return false;
    }
    for (size_t at = 0; at < graph->outputs.count; at++) {
        redirect(&graph->outputs.items[at].operand, originals);
    }
    for (size_t at = 0; at < graph->updates.count; at++) {
        redirect(&graph->updates.items[at].after, originals);
    }
    return true;
}

static bool has_used_output(const graph_node *node, const bool *used) {
    bool any = false;
    for (size_t at = 0; at < node->output_count; at++) {
        any |= used[node->outputs[at].buffer];
    }
    return any;
}

bool graph_drop_unused(graph *graph, zone *scratch) {
    bool *used = graph_results(graph, scratch);
    if (!used) {
        return false;
    }
    for (size_t index = graph->nodes.count; index-- > 0;) {
        const graph_node *node = &graph->nodes.items[index];
        for (size_t at = 0; has_used_output(node, used) && at < node->input_count; at++) {
            used[node->inputs[at].buffer] = true;
        }
    }
    size_t kept = 0;
    for (size_t index = 0; index < graph->nodes.count; index++) {
        if (has_used_output(&graph->nodes.items[index], used)) {
            graph->nodes.items[kept++] = graph->nodes.items[index];
        }
    }
    graph->nodes.count = kept;
    return true;
}

ferry_status graph_simplify(graph *graph, zone *scratch, ferry_error *error) {
    return merge_common_subexpressions(graph, scratch) && graph_drop_unused(graph, scratch)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}
