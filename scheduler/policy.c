#include "scheduler/policy.h"

#include "graph/ops/storage.h"

#include <stdio.h>
#include <string.h>

enum {
    DEEPEST_DECOMPOSITION = 6
};

ferry_status policy_read(policy *policy, const ferry_program *program, const ferry_options *options,
                         device_set *devices, ferry_error *error) {
    *policy = (struct policy){.zone.hooks = devices->services.hooks,
                              .devices = devices,
                              .strict = options->strict,
                              .fuse = !options->no_fusion,
                              .fold = !options->no_folding,
                              .by_cost = options->placement == FERRY_PLACEMENT_COST};
    for (int32_t at = 0; at < devices->count && policy->compute_type == FERRY_F32; at++) {
        policy->compute_type = devices->items[at].compute_type;
    }
    TRY(black_list_read(&policy->zone, program, devices, options->black_list, &policy->black_list,
                        error));
    TRY(pins_read(&policy->zone, program, options, devices, &policy->pins, error));
    if (policy->strict && devices->found_none) {
        return FAIL(error, FERRY_ERROR_PLACEMENT,
                    "strict placement needs an accelerator, and none was found");
    }
    return FERRY_OK;
}

/* ---- Constraints from earlier attempts ---- */

static uint64_t decline_key(const char *entry, const char *node, int32_t device) {
    uint64_t names[] = {hash_bytes(entry, strlen(entry)), hash_bytes(node, strlen(node)),
                        (uint64_t)device};
    return hash_bytes(names, sizeof names);
}

bool policy_decline(policy *policy, const char *entry, const char *node, int32_t device,
                    const char *why) {
    zone *zone = &policy->zone;
    const void *key = zone_copy(zone, (uint64_t[]){decline_key(entry, node, device)}, 8);
    return key && VECTOR_PUSH(zone, &policy->reasons, zone_string(zone, why)) &&
           map_put(zone, &policy->declined, key, 8, (int32_t)policy->reasons.count - 1) &&
           !zone->failed;
}

/* ---- One node on one device ---- */

typedef enum answer {
    ANSWER_ACCEPTS,
    ANSWER_BARRED,
    ANSWER_LACKS, /* its parts may yet run there */
    ANSWER_FULL
} answer;

bool needs_dense_copy(const device *device, const graph_node *node, size_t input) {
    const ferry_operand *operand = &node->inputs[input];
    size_t start = (size_t)operand->offset * ferry_type_size(operand->type);
    size_t alignment = device->info.operand_alignment;
    return node->op != &op_copy &&
           ((device->info.flags & FERRY_DEVICE_DENSE && !operand_is_dense(operand)) ||
            (alignment && start % alignment != 0));
}

/* The device is asked about the operands that it would really get. */
static bool has_kernel(const graph *graph, const graph_node *node, const device *device,
                       ferry_error *why) {
    ferry_operand *inputs = node->inputs;
    why->message[0] = '\0';
    for (size_t at = 0; at < node->input_count; at++) {
        if (needs_dense_copy(device, node, at)) {
            inputs = inputs != node->inputs ? inputs
                                            : zone_copy(graph->module->zone, inputs,
                                                        node->input_count * sizeof *inputs);
            if (!inputs) {
                return false;
            }
            inputs[at] = operand_dense(inputs[at].type, &inputs[at].shape);
        }
    }
    ferry_node described = graph_describe(node, inputs, node->outputs);
    return device_runs(device, &described, why);
}

static bool has_narrow_kernel(const graph *graph, const graph_node *node, const device *device,
                              ferry_error *why) {
    graph_node narrow;
    why->message[0] = '\0';
    return !node->precise &&
           narrow_node(graph->module->zone, node, device->compute_type, &narrow) &&
           has_kernel(graph, &narrow, device, why);
}

bool policy_narrows(const policy *policy, const graph *graph, const graph_node *node) {
    const device *device = &policy->devices->items[node->device];
    ferry_error why;
    return device->compute_type != FERRY_F32 &&
           (!device_has_type(device, FERRY_F32) || has_narrow_kernel(graph, node, device, &why));
}

static answer ask(policy *policy, const graph *graph, const graph_node *node, int32_t index,
                  ferry_error *why) {
    const device *device = &policy->devices->items[index];
    if (node->op->traits & OP_COLLECTIVE) {
        error_format(why, FERRY_OK, "%s offers no collectives", device->name);
        return device->collectives ? ANSWER_ACCEPTS : ANSWER_BARRED;
    }
    for (size_t at = 0; at < policy->black_list.count; at++) {
        const black_list_item *item = &policy->black_list.items[at];
        if (black_list_bars(item, index, node->op, &node->provenance)) {
            error_format(why, FERRY_OK, "barred by '%s'", item->text);
            return ANSWER_BARRED;
        }
    }
    if (policy->declined.count) {
        uint64_t key = decline_key(graph->name, node->name, index);
        int32_t reason = map_find(&policy->declined, &key, sizeof key);
        if (reason >= 0) {
            error_format(why, FERRY_OK, "%s %s", device->name, policy->reasons.items[reason]);
            return ANSWER_FULL;
        }
    }
    /* A device that also has f32 keeps what must, or can only, run in that. */
    if (device->compute_type != FERRY_F32 && !graph->types_are_final) {
        if (has_narrow_kernel(graph, node, device, why)) {
            return ANSWER_ACCEPTS;
        }
        if (node->precise && !device_has_type(device, FERRY_F32)) {
            error_format(why, FERRY_OK, "state, its updates and statistics stay in f32");
            return ANSWER_BARRED;
        }
        if (!device_has_type(device, FERRY_F32)) {
            return ANSWER_LACKS;
        }
    }
    return has_kernel(graph, node, device, why) ? ANSWER_ACCEPTS : ANSWER_LACKS;
}

bool policy_accepts(policy *policy, const graph *graph, const graph_node *node, int32_t device) {
    ferry_error why;
    const pin *pin = pins_find(&policy->pins, graph, node);
    return (!pin || pin->device == device) &&
           ask(policy, graph, node, device, &why) == ANSWER_ACCEPTS;
}

typedef struct attempt {
    policy *policy;
    graph *graph;
    int32_t device;
    node_vector *placed;
    ferry_error *error;
    const char *placing; /* the node, unless the attempt is only a question */
} attempt;

/* Every item that applies gets the credit, and not only the first. */
static void note_bars(const attempt *attempt, const graph_node *node) {
    const black_list *list = &attempt->policy->black_list;
    graph *graph = attempt->graph;
    for (size_t at = 0; attempt->placing && at < list->count; at++) {
        if (black_list_bars(&list->items[at], attempt->device, node->op, &node->provenance)) {
            (void)VECTOR_PUSH(graph->module->zone, &graph->bars, (graph_bar){at, attempt->placing});
        }
    }
}

/* Appends the node or its parts, or gives FERRY_ERROR_UNSUPPORTED and leaves `placed` alone. */
static ferry_status try_device(const attempt *attempt, const graph_node *node, int depth,
                               answer *given, ferry_error *why) {
    zone *zone = attempt->graph->module->zone;
    *given = ask(attempt->policy, attempt->graph, node, attempt->device, why);
    if (*given == ANSWER_ACCEPTS) {
        return VECTOR_PUSH(zone, attempt->placed, *node) ? FERRY_OK : FAIL_MEMORY(attempt->error);
    }
    if (*given == ANSWER_BARRED) {
        note_bars(attempt, node);
    }
    if (*given != ANSWER_LACKS || depth == DEEPEST_DECOMPOSITION ||
        !attempt->policy->devices->items[attempt->device].driver->supports) {
        return FERRY_ERROR_UNSUPPORTED;
    }
    if (attempt->policy->devices->items[attempt->device].compute_type != FERRY_F32 &&
        !node->precise && node->op->traits & OP_SQUARES &&
        !pins_find(&attempt->policy->pins, attempt->graph, node)) {
        return FERRY_ERROR_UNSUPPORTED;
    }
    node_vector parts = {0};
    size_t count = attempt->placed->count;
    ferry_status status =
        graph_decompose(attempt->graph, node, attempt->policy->fold, &parts, attempt->error);
    for (size_t at = 0; at < parts.count && status == FERRY_OK; at++) {
        answer part_answer;
        ferry_error part_why;
        status = try_device(attempt, &parts.items[at], depth + 1, &part_answer, &part_why);
    }
    attempt->placed->count = status == FERRY_OK ? attempt->placed->count : count;
    return status;
}

ferry_status policy_try(policy *policy, graph *graph, const graph_node *node, int32_t device,
                        node_vector *parts, ferry_error *error) {
    answer given;
    ferry_error why;
    return try_device(&(attempt){policy, graph, device, parts, error, NULL}, node, 0, &given, &why);
}

/* ---- One node on any device ---- */

static ferry_status place_on(const attempt *attempt, const graph_node *node, placement_cause cause,
                             const char *reason, answer *given, ferry_error *why) {
    size_t first = attempt->placed->count;
    TRY(try_device(attempt, node, 0, given, why));
    zone *zone = attempt->graph->module->zone;
    if (*given == ANSWER_LACKS) {
        bool plain = cause == PLACED_FIRST;
        reason = zone_format(zone, "%s%s%s, so it is decomposed", plain ? "" : reason,
                             plain ? "" : "; ", why->message);
    } else if (cause != PLACED_FIRST) {
        reason = zone_string(zone, reason);
    }
    for (size_t at = first; at < attempt->placed->count; at++) {
        graph_node *part = &attempt->placed->items[at];
        part->device = attempt->device;
        part->cause = cause;
        part->reason = reason;
    }
    return zone->failed ? FAIL_MEMORY(attempt->error) : FERRY_OK;
}

static ferry_status place_pinned(attempt *attempt, const graph_node *node, const pin *pin) {
    answer given;
    ferry_error why;
    ferry_error reason;
    attempt->device = pin->device;
    error_format(&reason, FERRY_OK, pin->line ? "pinned by '%s' on line %zu" : "pinned by '%s'",
                 pin->pattern, pin->line);
    size_t first = attempt->placed->count;
    ferry_status status = place_on(attempt, node, PLACED_AS_ASKED, reason.message, &given, &why);
    for (size_t at = first; at < attempt->placed->count; at++) {
        attempt->placed->items[at].pinned = true;
    }
    if (status == FERRY_ERROR_UNSUPPORTED) {
        return FAIL(attempt->error, FERRY_ERROR_PLACEMENT, "%s%s is pinned to %s by '%s', but %s%s",
                    pin->place, node->name, attempt->policy->devices->items[pin->device].name,
                    pin->pattern, given == ANSWER_BARRED ? "is " : "", why.message);
    }
    return status;
}

static ferry_status place_by_priority(attempt *attempt, const graph_node *node) {
    const policy *policy = attempt->policy;
    placement_cause cause = PLACED_FIRST;
    ferry_error passed = {.message = ""};
    for (attempt->device = 0; attempt->device < policy->devices->count; attempt->device++) {
        answer given;
        ferry_error why;
        const char *reason = attempt->device ? passed.message : "first choice";
        ferry_status status = place_on(attempt, node, cause, reason, &given, &why);
        if (status != FERRY_ERROR_UNSUPPORTED) {
            return status;
        }
        if (given != ANSWER_BARRED && policy->strict) {
            return FAIL(attempt->error, FERRY_ERROR_PLACEMENT,
                        "strict placement: %s would fall back, because %s; bar '%s' to allow that",
                        node->name, why.message, node->op->name);
        }
        cause = given == ANSWER_BARRED && cause != PLACED_BY_FALLBACK ? PLACED_AS_ASKED
                                                                      : PLACED_BY_FALLBACK;
        if (!strstr(passed.message, why.message)) {
            error_format(&passed, FERRY_OK, "%s%s%s", passed.message, attempt->device ? "; " : "",
                         why.message);
        }
    }
    return attempt->graph->module->zone->failed
               ? FAIL_MEMORY(attempt->error)
               : FAIL(attempt->error, FERRY_ERROR_UNSUPPORTED, "no device runs %s: %s", node->name,
                      passed.message);
}

static ferry_status choose_device(policy *policy, graph *graph, const graph_node *node,
                                  neighbours nearby, node_vector *placed, ferry_error *error) {
    attempt attempt = {policy, graph, 0, placed, error, node->name};
    /* No pin moves a collective op, since all ranks must give it to the same service. */
    for (; node->op->traits & OP_COLLECTIVE && attempt.device <= policy->devices->cpu;
         attempt.device++) {
        if (policy->devices->items[attempt.device].collectives) {
            answer given;
            ferry_error why;
            return place_on(&attempt, node, PLACED_NEARBY, "the ranks take their mean", &given,
                            &why);
        }
    }
    const pin *pin = pins_find(&policy->pins, graph, node);
    if (pin) {
        /* A device that can run one part of an op may lack another, or be barred from it. */
        ferry_status status = place_pinned(&attempt, node, pin);
        return status == FERRY_ERROR_PLACEMENT && pin->passed ? place_by_priority(&attempt, node)
                                                              : status;
    }
    const int32_t choices[] = {nearby.first, nearby.second};
    for (size_t at = 0; at < COUNT_OF(choices); at++) {
        answer given;
        ferry_error why;
        attempt.device = choices[at];
        ferry_status status =
            choices[at] < 0 || policy->devices->count == 1
                ? FERRY_ERROR_UNSUPPORTED
                : place_on(&attempt, node, PLACED_NEARBY, nearby.reason, &given, &why);
        if (status != FERRY_ERROR_UNSUPPORTED) {
            return status;
        }
    }
    return place_by_priority(&attempt, node);
}

ferry_status policy_place(policy *policy, graph *graph, const graph_node *node, neighbours nearby,
                          node_vector *placed, ferry_error *error) {
    graph_decision decision = {node->name, node->op, .inserted = node->inserted};
    TRY(choose_device(policy, graph, node, nearby, placed, error));
    const graph_node *last = &placed->items[placed->count - 1];
    int32_t nearest = nearby.first >= 0 ? nearby.first : nearby.second;
    decision.device = last->device;
    decision.decomposed = last->decomposed_from != NULL;
    decision.follows = last->device == (nearest >= 0 ? nearest : 0);
    return VECTOR_PUSH(graph->module->zone, &graph->decisions, decision) ? FERRY_OK
                                                                         : FAIL_MEMORY(error);
}

neighbours copy_neighbours(const graph *graph, const graph_node *copy, int32_t source,
                           int32_t reader) {
    size_t size = operand_size(&copy->outputs[0]);
    size_t whole = graph->tensors.items[copy->inputs[0].buffer].size;
    bool at_reader = size == whole ? reader < source : size > whole;
    return (neighbours){at_reader ? reader : source, at_reader ? source : reader,
                        "a copy stays with its source or its reader"};
}
