/* A step as a Graphviz graph. Constants, and optimizer state that stays with its optimizer, are
 * left out: they would double the boxes and say nothing about placement. */
#include "executor/runner.h"
#include "formats/atomic_file.h"
#include "formats/encoding.h"

#include <ferry/report.h>

#include <string.h>

#define COPY_STYLE "color=\"#c62828\" fontcolor=\"#c62828\" penwidth=2"

typedef struct drawing {
    const plan *plan;
    const device_set *devices;
    const entry_plan *entry;
    zone zone;
    VECTOR(file_piece) pieces;
    /* For each tensor. */
    bool *shown;          /* it is a variable with a box of its own */
    device_mask *arrived; /* the memories into which its copy has been drawn */
} drawing;

#define PUT(drawing, ...) put((drawing), zone_format(&(drawing)->zone, __VA_ARGS__))

static void put(drawing *drawing, const char *text) {
    (void)(text &&
           VECTOR_PUSH(&drawing->zone, &drawing->pieces, (file_piece){text, strlen(text), NULL}));
}

/* Graphviz reads escapes and HTML entities in a label, so a name gets a chance at neither. */
static const char *escaped(drawing *drawing, const char *name) {
    const char *end = name + strlen(name);
    char *text = zone_allocate(&drawing->zone, strlen(name) + 1, sizeof "&amp;");
    for (char *next = text; text && name < end;) {
        size_t length = utf8_length(name, end);
        bool printable = length && (unsigned char)*name >= ' ' && *name != '\x7f';
        next = stpcpy(next, *name == '"' || *name == '\\' ? "\\" : "");
        next = printable ? mempcpy(next, name, length) : stpcpy(next, "?");
        next = stpcpy(next, *name == '&' ? "amp;" : "");
        name += printable ? length : 1;
    }
    return text ? text : "";
}

static const char *colour(const drawing *drawing, int32_t device) {
    static const char *const colours[MAX_DEVICES - 1] = {"#bbdefb", "#c8e6c9", "#e1bee7", "#b2ebf2",
                                                         "#f8bbd0", "#f0f4c3", "#d7ccc8"};
    return device < 0 || device >= drawing->devices->cpu ? "#ffe0b2" : colours[device];
}

static void put_key(drawing *drawing) {
    PUT(drawing, "label=<<table border=\"0\" cellpadding=\"4\"><tr>");
    for (int32_t at = 0; at < drawing->devices->count; at++) {
        const device *device = &drawing->devices->items[at];
        PUT(drawing, "<td bgcolor=\"%s\">%s%s</td>", colour(drawing, at), device->name,
            device->info.flags & FERRY_DEVICE_EMULATED    ? " (emulated)"
            : device->info.flags & FERRY_DEVICE_SIMULATED ? " (simulated)"
                                                          : "");
    }
    PUT(drawing, "<td><font color=\"#c62828\">red: a copy</font></td><td>dashed: to the next "
                 "step</td></tr></table>>\n");
}

/* The attributes of an edge that takes a tensor from one device to others. */
static const char *crossing(drawing *drawing, int32_t tensor, int32_t from, device_mask to) {
    device_mask others = to & ~device_bit(memory_of(drawing->devices, from));
    if (!others) {
        return "";
    }
    bool first = others & ~drawing->arrived[tensor];
    drawing->arrived[tensor] |= others;
    const char *label = first ? zone_format(&drawing->zone, COPY_STYLE " label=\" %zu B\"",
                                            drawing->entry->tensors.items[tensor].size)
                              : COPY_STYLE;
    return label ? label : "";
}

static void put_edge(drawing *drawing, int32_t tensor, char kind, size_t index, int32_t reader) {
    const entry_plan *entry = drawing->entry;
    int32_t producer = drawing->entry->tensors.items[tensor].producer;
    device_mask memory = device_bit(memory_of(drawing->devices, reader));
    if (producer >= 0) {
        PUT(drawing, "n%d -> %c%zu [%s]\n", (int)producer, kind, index,
            crossing(drawing, tensor, plan_node_device(entry, &entry->nodes.items[producer]),
                     memory));
    } else if ((size_t)tensor < entry->inputs.count || drawing->shown[tensor]) {
        PUT(drawing, "t%d -> %c%zu [%s]\n", (int)tensor, kind, index,
            drawing->shown[tensor] ? "" : crossing(drawing, tensor, drawing->devices->cpu, memory));
    }
}

static void put_variable(drawing *drawing, const plan_residence *residence) {
    const plan *plan = drawing->plan;
    const plan_variable *variable = &plan->variables.items[residence->variable];
    bool travels = residence->holds & (residence->holds - 1);
    bool auxiliary =
        variable->info.role == FERRY_ROLE_SLOT || variable->info.role == FERRY_ROLE_SCHEDULE;
    if (((size_t)residence->variable >= plan->state_count && !variable->whole) ||
        (auxiliary && !travels)) {
        return;
    }
    drawing->shown[residence->before] = true;
    PUT(drawing, "t%d [shape=cylinder label=\"%s\" fillcolor=\"%s\"]\n", (int)residence->before,
        escaped(drawing, variable->info.name), colour(drawing, first_device(residence->holds)));
    if (residence->updater >= 0) {
        PUT(drawing, "t%d -> n%d [dir=back style=dashed weight=0 %s]\n", (int)residence->before,
            (int)drawing->entry->tensors.items[residence->after].producer,
            crossing(drawing, residence->after, residence->updater, residence->needs));
    }
}

static void put_graph(drawing *drawing) {
    const entry_plan *entry = drawing->entry;
    PUT(drawing,
        "digraph step {\ngraph [fontname=Helvetica fontsize=12 nodesep=0.2 ranksep=0.22 "
        "labelloc=t]\n"
        "node [fontname=Helvetica fontsize=10 shape=box style=filled fillcolor=white height=0.3]\n"
        "edge [fontname=Helvetica fontsize=10 color=\"#616161\" arrowsize=0.7]\n");
    put_key(drawing);
    for (size_t at = 0; at < entry->inputs.count; at++) {
        PUT(drawing, "t%zu [shape=ellipse label=\"%s\"]\n", at,
            escaped(drawing, entry->inputs.items[at].name));
    }
    for (size_t at = 0; at < drawing->entry->residences.count; at++) {
        put_variable(drawing, &drawing->entry->residences.items[at]);
    }
    for (size_t index = 0; index < entry->nodes.count; index++) {
        const plan_node *placed = &entry->nodes.items[index];
        const ferry_node *node = &placed->described;
        int32_t device = plan_node_device(entry, placed);
        PUT(drawing, "n%zu [label=\"%s %s\" tooltip=\"%s: %s\" fillcolor=\"%s\"]\n", index,
            escaped(drawing, node->op), shape_phrase(&node->outputs->shape).text,
            escaped(drawing, node->name), escaped(drawing, placed->reason),
            colour(drawing, device));
        for (size_t at = 0; at < node->input_count; at++) {
            put_edge(drawing, plan_node_tensor(entry, placed, &node->inputs[at]), 'n', index,
                     device);
        }
    }
    for (size_t at = 0; at < entry->outputs.count; at++) {
        PUT(drawing, "o%zu [shape=ellipse label=\"%s\"]\n", at,
            escaped(drawing, entry->outputs.items[at].name));
        put_edge(drawing, entry->outputs.items[at].operand.buffer, 'o', at, drawing->devices->cpu);
    }
    PUT(drawing, "}\n");
}

ferry_status ferry_draw(const ferry_executor *executor, const char *entry, const char *path,
                        ferry_error *error) {
    if (!executor || !path) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a drawing needs an executor and a path");
    }
    const plan *plan = executor_plan(executor);
    const entry_plan *found = plan_find_entry(plan, entry, error);
    if (!found) {
        return FERRY_ERROR_ARGUMENT;
    }
    drawing drawing = {plan, plan->devices, found, .zone.hooks = plan->zone.hooks};
    drawing.shown = ZONE_ARRAY(&drawing.zone, bool, found->tensors.count);
    drawing.arrived = ZONE_ARRAY(&drawing.zone, device_mask, found->tensors.count);
    if (!drawing.zone.failed) {
        put_graph(&drawing);
    }
    ferry_status status =
        drawing.zone.failed ? (ferry_status)FAIL_MEMORY(error)
                            : file_replace(path, drawing.pieces.items, drawing.pieces.count, error);
    zone_release(&drawing.zone);
    return status;
}
