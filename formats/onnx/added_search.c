/* Which of a program's nodes are the layers that it adds to a model. */
#include "executor/runner.h"
#include "formats/onnx/added.h"
#include "formats/onnx/fingerprint.h"

#include <string.h>

/* One call of ferry_onnx_apply. */
typedef struct application {
    added_layers model; /* only what stands for the model is set */
    const ferry_entry *entry;
    VECTOR(entry_port) inputs; /* the value is -1 for one that was not needed */
    VECTOR(entry_port) results;
} application;

typedef VECTOR(application) application_list;

/* What an executor keeps. It lies in the zone of its program. */
typedef struct kept_layers {
    ferry_program *program;
    VECTOR(added_layers) models;
} kept_layers;

static const char *first_variable(const ferry_onnx *model) {
    return model->weights.count ? model->weights.items[0].variable : "";
}

static bool is_same_model(const added_layers *a, const added_layers *b) {
    return a->fingerprint == b->fingerprint && strcmp(a->first_variable, b->first_variable) == 0;
}

/* ---- Choosing an entry ---- */

/* What a file would hold if it followed one entry. */
typedef struct candidate {
    const application *applied;
    VECTOR(entry_port) outputs;
    VECTOR(added_source) sources;
    const char *fault;
    bool trains, has_loss, has_parameters, has_other_inputs;
} candidate;

static bool is_loss(const entry_node *node) {
    const char *name = node->op->name;
    return !node->provenance.imported &&
           word_position("cross_entropy mse bce", name, strlen(name)) >= 0;
}

static const char *port_name(const entry_port *ports, size_t count, int32_t value) {
    for (size_t i = 0; i < count; i++) {
        if (ports[i].value == value) {
            return ports[i].name;
        }
    }
    return NULL;
}

/* The predictions that go into the entry's losses or, where it has none, its outputs. */
static void list_outputs(candidate *found, const bool *results, zone *zone) {
    const ferry_entry *entry = found->applied->entry;
    bool *after = zone_copy(zone, results, entry->values.count);
    for (size_t index = 0; after && index < entry->nodes.count; index++) {
        const entry_node *node = &entry->nodes.items[index];
        bool follows = false;
        for (size_t i = 0; i < node->input_count; i++) {
            follows |= after[node->inputs[i]];
        }
        memset(after + node->first_output, follows || after[node->first_output],
               node->op->extra_outputs + 1);
        found->trains |= node->provenance.backward;
        int32_t scores = is_loss(node) ? node->inputs[0] : -1;
        if (scores >= 0 && after[scores] &&
            !port_name(found->outputs.items, found->outputs.count, scores)) {
            const char *name = port_name(entry->outputs.items, entry->outputs.count, scores);
            (void)VECTOR_PUSH(zone, &found->outputs, (entry_port){name ? name : "logits", scores});
            found->has_loss = true;
        }
    }
    for (size_t i = 0; after && !found->has_loss && !found->trains && i < entry->outputs.count;
         i++) {
        (void)(after[entry->outputs.items[i].value] &&
               VECTOR_PUSH(zone, &found->outputs, entry->outputs.items[i]));
    }
}

static void add_source(candidate *found, bool *needed, source_kind kind, entry_port port,
                       zone *zone) {
    if (port.value >= 0 && needed[port.value]) {
        needed[port.value] = false;
        (void)VECTOR_PUSH(zone, &found->sources, (added_source){kind, port.name, port.value});
        found->has_other_inputs |= kind == SOURCE_INPUT;
    }
}

static void list_own_sources(candidate *found, bool *needed, zone *zone) {
    const ferry_entry *entry = found->applied->entry;
    for (size_t i = 0; i < entry->inputs.count; i++) {
        add_source(found, needed, SOURCE_INPUT, entry->inputs.items[i], zone);
    }
    for (size_t i = 0; i < entry->states.count; i++) {
        const entry_state *state = &entry->states.items[i];
        const program_variable *variable = entry->program->variables.items[state->variable];
        if (needed[state->before] && variable->imported) {
            found->fault = "they follow another model too, or this one on other inputs";
        } else if (needed[state->before]) {
            found->has_parameters |= variable->info.role == FERRY_ROLE_PARAMETER;
        }
        add_source(found, needed, SOURCE_VARIABLE, (entry_port){variable->info.name, state->before},
                   zone);
    }
}

/* Several calls may take several tensors from one pass through the model. */
static bool is_same_pass(const application *a, const application *b) {
    bool same = a->entry == b->entry && is_same_model(&a->model, &b->model) &&
                a->inputs.count == b->inputs.count;
    for (size_t i = 0; same && i < a->inputs.count; i++) {
        int32_t first = a->inputs.items[i].value, second = b->inputs.items[i].value;
        same = first == second || first < 0 || second < 0;
    }
    return same;
}

static candidate examine(const application_list *all, const application *applied, zone *zone) {
    const ferry_entry *entry = applied->entry;
    candidate found = {.applied = applied};
    VECTOR(entry_port) tensors = {0};
    bool *stops = ZONE_ARRAY(zone, bool, entry->values.count);
    bool *needed = ZONE_ARRAY(zone, bool, entry->values.count);
    if (!stops || !needed) {
        return found;
    }
    for (const application *other = all->items; other < all->items + all->count; other++) {
        for (size_t i = 0; is_same_pass(applied, other) && i < other->results.count; i++) {
            stops[other->results.items[i].value] = true;
            (void)VECTOR_PUSH(zone, &tensors, other->results.items[i]);
        }
    }
    list_outputs(&found, stops, zone);
    for (size_t i = 0; i < applied->inputs.count; i++) {
        if (applied->inputs.items[i].value >= 0) {
            stops[applied->inputs.items[i].value] = true;
            (void)VECTOR_PUSH(zone, &tensors, applied->inputs.items[i]);
        }
    }
    for (size_t i = 0; i < found.outputs.count; i++) {
        needed[found.outputs.items[i].value] = true;
    }
    entry_mark_sources(entry, needed, stops);
    for (size_t i = 0; i < tensors.count; i++) {
        add_source(&found, needed, SOURCE_MODEL, tensors.items[i], zone);
    }
    list_own_sources(&found, needed, zone);
    return found;
}

/* An entry for inference is the best guide, unless it takes labels to measure with. */
static int merit(const candidate *found) {
    return !found->has_parameters ? 0
                                  : 1 + 8 * !found->fault + 4 * !found->has_other_inputs +
                                        2 * !found->trains + !found->has_loss;
}

/* ---- Keeping its layers ---- */

static void describe_entry(added_layers *layers, const candidate *best, zone *zone) {
    const ferry_entry *entry = best->applied->entry;
    for (size_t i = 0; i < best->sources.count; i++) {
        added_source source = best->sources.items[i];
        source.name = zone_string(zone, source.name);
        (void)VECTOR_PUSH(zone, &layers->sources, source);
    }
    for (size_t i = 0; i < best->applied->inputs.count; i++) {
        int32_t value = best->applied->inputs.items[i].value;
        const char *name = port_name(entry->inputs.items, entry->inputs.count, value);
        (void)VECTOR_PUSH(
            zone, &layers->feeds,
            (added_feed){value < 0 ? FERRY_SCALAR : entry->values.items[value].layout->shape,
                         name ? zone_string(zone, name) : NULL});
    }
    layers->shows_needs = !best->trains && !best->has_loss;
    for (size_t i = 0; i < entry->states.count; i++) {
        const program_variable *variable =
            entry->program->variables.items[entry->states.items[i].variable];
        const char *name = variable->imported ? NULL : zone_string(zone, variable->info.name);
        (void)(name && map_put_name(zone, &layers->needed, name, 0));
    }
}

static void keep_model(kept_layers *kept, const application_list *all, const added_layers *model,
                       zone *scratch) {
    candidate best = {0};
    for (const application *applied = all->items; applied < all->items + all->count; applied++) {
        if (is_same_model(&applied->model, model)) {
            candidate found = examine(all, applied, scratch);
            best = merit(&found) >= merit(&best) ? found : best;
        }
    }
    zone *zone = &kept->program->zone;
    if (!merit(&best) || scratch->failed) {
        return;
    }
    added_layers layers = best.applied->model;
    layers.first_variable = zone_string(zone, layers.first_variable);
    layers.fault = best.fault;
    describe_entry(&layers, &best, zone);
    if (!layers.fault && !zone->failed) {
        added_copy(&layers, best.applied->entry, best.outputs.items, best.outputs.count,
                   kept->program);
    }
    (void)VECTOR_PUSH(zone, &kept->models, layers);
}

static void release_kept(void *kept) {
    ferry_program_destroy(((kept_layers *)kept)->program);
}

static bool has_own_parameters(const ferry_program *program) {
    bool any = false;
    for (size_t i = 0; i < program->variables.count; i++) {
        const program_variable *variable = program->variables.items[i];
        any |= !variable->imported && variable->info.role == FERRY_ROLE_PARAMETER;
    }
    return any;
}

static ferry_status keep_layers(const ferry_program *program, shared_owner *owner,
                                ferry_error *error) {
    const application_list *all = program->keeper.context;
    if (!all->count || !has_own_parameters(program)) {
        return FERRY_OK;
    }
    ferry_program *own = ferry_program_create(0, &program->hooks);
    kept_layers *kept = own ? ZONE_ARRAY(&own->zone, kept_layers, 1) : NULL;
    if (!kept) {
        ferry_program_destroy(own);
        return FAIL_MEMORY(error);
    }
    kept->program = own;
    *owner = (shared_owner){kept, .release = release_kept};
    zone scratch = {.hooks = &program->hooks};
    for (size_t i = 0; i < all->count; i++) {
        size_t first = 0;
        while (!is_same_model(&all->items[first].model, &all->items[i].model)) {
            first++;
        }
        if (first == i) {
            keep_model(kept, all, &all->items[i].model, &scratch);
        }
    }
    bool failed = scratch.failed;
    zone_release(&scratch);
    return failed ? (ferry_status)FAIL_MEMORY(error) : ferry_program_status(own, error);
}

/* ---- From the builder to the save ---- */

void added_note_application(const ferry_onnx *model, ferry_entry *entry, const ferry_value *inputs,
                            const char *const *tensors, const ferry_value *results, size_t count,
                            bool rebuilt) {
    ferry_program *program = entry->program;
    zone *zone = &program->zone;
    application applied = {{onnx_fingerprint(model), zone_string(zone, first_variable(model)),
                            onnx_opset(model), model->widened, .rebuilt = rebuilt},
                           .entry = entry};
    for (size_t i = 0; i < model->inputs.count; i++) {
        bool given = is_given(inputs[i]) && inputs[i].entry == entry;
        (void)VECTOR_PUSH(zone, &applied.inputs,
                          (entry_port){zone_string(zone, model->inputs.items[i].info.name),
                                       given ? handle_value(inputs[i]) : -1});
    }
    for (size_t i = 0; i < count; i++) {
        const char *name =
            tensors && tensors[i] ? tensors[i] : model->outputs.items[tensors ? 0 : i].info.name;
        (void)VECTOR_PUSH(zone, &applied.results,
                          (entry_port){zone_string(zone, name), handle_value(results[i])});
    }
    application_list *all = program->keeper.context;
    all = all ? all : ZONE_ARRAY(zone, application_list, 1);
    if (all && VECTOR_PUSH(zone, all, applied)) {
        program->keeper = (graph_keeper){keep_layers, all};
    }
}

bool added_forget_applications(ferry_program *program) {
    application_list *all = program->keeper.context;
    if (all) {
        all->count = 0;
    }
    return all != NULL;
}

const added_layers *added_find(const ferry_onnx *model, const ferry_executor *executor) {
    const kept_layers *kept = executor_plan(executor)->kept;
    added_layers wanted = {onnx_fingerprint(model), .first_variable = first_variable(model)};
    for (size_t i = 0; kept && i < kept->models.count; i++) {
        if (is_same_model(&kept->models.items[i], &wanted)) {
            return &kept->models.items[i];
        }
    }
    return NULL;
}
