#include "formats/onnx/marks.h"

#include "formats/onnx/loop.h"

#include <stdio.h>
#include <string.h>

/* A node's marks are searched for each of its inputs, so what is looked at is bounded. */
enum {
    MOST_MARKS = 64,
    LONGEST_CALL = 4096
};

const char *mark_among(Onnx__Pair *const *pairs, size_t count, const char *key) {
    for (size_t i = 0; i < count && i < MOST_MARKS; i++) {
        if (strcmp(or_empty(pairs[i]->key), key) == 0) {
            return or_empty(pairs[i]->value);
        }
    }
    return NULL;
}

const char *mark_of_tensor(const file_marks *marks, const char *tensor, const char *key) {
    int32_t index = map_find_name(&marks->declared, or_empty(tensor));
    const Onnx__Declaration *found = index < 0 ? NULL : marks->declarations.items[index];
    return found ? mark_among(found->marks, found->n_marks, key) : NULL;
}

const char *mark_of_node(const Onnx__Node *node, const char *key) {
    return node ? mark_among(node->marks, node->n_marks, key) : NULL;
}

static void index_declarations(zone *zone, Onnx__Declaration *const *list, size_t count,
                               file_marks *marks) {
    for (size_t i = 0; i < count; i++) {
        if (list[i]->n_marks && VECTOR_PUSH(zone, &marks->declarations, list[i])) {
            (void)map_put_name(zone, &marks->declared, or_empty(list[i]->name),
                               (int32_t)marks->declarations.count - 1);
        }
    }
}

/* A line of the signature is like "p_fc_bias: PARAMETER target='fc.bias'". */
static void read_state(zone *zone, char *line, file_marks *marks) {
    char *kind = strstr(line, ": ");
    char *name = kind ? strstr(kind, " target='") : NULL;
    if (!name || (strncmp(kind, ": PARAMETER ", 12) != 0 && strncmp(kind, ": BUFFER ", 9) != 0)) {
        return;
    }
    name += strlen(" target='");
    name[strcspn(name, "'")] = *kind = '\0';
    int32_t index = (int32_t)marks->states.count;
    (void)(VECTOR_PUSH(zone, &marks->states, (torch_state){name, line, kind[2] == 'P'}) &&
           map_put_name(zone, &marks->state_names, name, index) &&
           map_put_name(zone, &marks->placeholders, line, index));
}

bool marks_read(zone *zone, const Onnx__Graph *graph, file_marks *marks) {
    *marks = (file_marks){0};
    index_declarations(zone, graph->inputs, graph->n_inputs, marks);
    index_declarations(zone, graph->inferred, graph->n_inferred, marks);
    const char *signature = mark_among(graph->marks, graph->n_marks,
                                       "pkg.torch.export.ExportedProgram.graph_signature");
    text_list lines = {0};
    (void)text_split(zone, signature, '\n', &lines);
    for (size_t i = 0; i < lines.count; i++) {
        read_state(zone, lines.items[i], marks);
    }
    return !zone->failed;
}

const char *torch_call(const Onnx__Node *node) {
    static const char start[] = "[target=torch.ops.";
    const char *line = or_empty(mark_of_node(node, "pkg.torch.onnx.fx_node"));
    const char *call = strnlen(line, LONGEST_CALL) < LONGEST_CALL ? strstr(line, start) : NULL;
    return call ? call + strlen(start) : NULL;
}

const torch_state *torch_next_state(const file_marks *marks, const char **call) {
    while (*call && (*call = strchr(*call, '%'))) {
        ++*call;
        int32_t index = map_find(&marks->placeholders, *call, strcspn(*call, ",)]}%"));
        if (index >= 0) {
            return &marks->states.items[index];
        }
    }
    return NULL;
}

/* It lists all the domains that it knows, whether or not the file uses them. */
bool model_was_optimised(const ferry_onnx *model) {
    bool listed = strcmp(or_empty(model->file->producer), "onnxruntime.transformers") == 0;
    for (size_t i = 0; i < model->file->n_opsets; i++) {
        listed |= strcmp(or_empty(model->file->opsets[i]->domain), "com.microsoft.nchwc") == 0;
    }
    return listed && model_is_from_pytorch(model);
}

module_path node_module(const Onnx__Node *node, bool first_call) {
    module_path path = {""};
    const char *name =
        *or_empty(node->name) || !node->n_outputs ? or_empty(node->name) : node->outputs[0];
    /* ONNX Runtime may put a word before the path. */
    const char *at = strchr(name, '/');
    const char *end = strrchr(name, '/');
    if (at == end) {
        (void)snprintf(path.text, sizeof path.text, "%s", *name == '/' ? "model" : name);
        return path;
    }
    for (size_t length = 0; ++at < end && length + 1 < sizeof path.text;) {
        size_t digits = first_call && *at == '_' ? strspn(at + 1, "0123456789") : 0;
        if (digits > 0 && at[digits + 1] == '/') {
            at += digits;
        } else {
            path.text[length++] = (char)(*at == '/' ? '.' : *at);
        }
    }
    return path;
}

bool nodes_share_module(const Onnx__Node *first, const Onnx__Node *later) {
    module_path path = node_module(first, false);
    return strcmp(path.text, node_module(later, false).text) == 0 ||
           strcmp(path.text, node_module(later, true).text) == 0;
}

/* paddle2onnx names the result of each of Paddle's ops like "p2o.pd_op.set_value_.0.0". */
static const char *paddle_op_of(zone *zone, const char *tensor) {
    static const char start[] = "p2o.pd_op.";
    if (strncmp(tensor, start, strlen(start)) != 0) {
        return NULL;
    }
    const char *op = tensor + strlen(start);
    size_t length = strcspn(op, ".");
    length -= length > 0 && op[length - 1] == '_';
    return zone_format(zone, "%.*s", (int)length, op);
}

/* A node with no such result is a part of the op that reads it. */
static void find_paddle_ops(ferry_onnx *model) {
    for (size_t index = model->nodes.count; index-- > 0;) {
        onnx_node *node = &model->nodes.items[index];
        if (node->output_count > 0 && node->outputs[0] != ABSENT) {
            const char *own =
                paddle_op_of(&model->zone, model->tensors.items[node->outputs[0]].name);
            node->part_of = own ? own : node->part_of;
        }
        for (size_t i = 0; node->part_of && i < node->input_count; i++) {
            const onnx_node *producer = model_producer(model, node->inputs[i]);
            if (producer) {
                model->nodes.items[producer - model->nodes.items].part_of = node->part_of;
            }
        }
    }
}

static void add_whole(zone *zone, onnx_node *node, const onnx_node *whole) {
    const char *name = whole->op->name;
    if (!strstr(or_empty(node->part_of), name)) {
        node->part_of = zone_format(zone, "%s %s", or_empty(node->part_of), name);
    }
}

bool marks_find_wholes(ferry_onnx *model, zone *scratch) {
    find_paddle_ops(model);
    onnx_node *nodes = model->nodes.items;
    int32_t *drivers = zone_indices(scratch, model->tensors.count); /* of each loop's guard */
    const onnx_node *last_driver = NULL;
    for (size_t index = 0; drivers && index < model->nodes.count; index++) {
        const onnx_node *source = model_producer(model, node_input(&nodes[index], 0));
        if (nodes[index].loop) {
            drivers[nodes[index].loop->index] = (int32_t)index;
            last_driver = &nodes[index];
        } else if (last_driver && source && source->op == &onnx_loop_slot &&
                   node_is(&nodes[index], "ConcatFromSequence")) {
            add_whole(&model->zone, &nodes[index], last_driver);
        }
    }
    for (size_t index = 0; drivers && index < model->nodes.count; index++) {
        for (int32_t guard = nodes[index].guard; guard != ABSENT;) {
            const onnx_node *whole =
                drivers[guard] >= 0 ? &nodes[drivers[guard]] : model_producer(model, guard);
            add_whole(&model->zone, &nodes[index], whole);
            guard = whole->guard;
        }
    }
    return drivers && !model->zone.failed;
}
