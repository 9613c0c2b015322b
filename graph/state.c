/* Declaring state variables. */
#include "base/random.h"
#include "graph/program.h"

#include <ferry/ops.h>

static bool check_initializer(ferry_entry *entry, const ferry_state_info *info,
                              const ferry_initializer *initializer) {
    if ((unsigned)initializer->kind > FERRY_INITIALIZER_DATA) {
        build_fail(entry, info->name, "%d is not a kind of initialiser", (int)initializer->kind);
    } else if (initializer->kind == FERRY_INITIALIZER_DATA && info->size && !initializer->data) {
        build_fail(entry, info->name, "its initial data is NULL");
    }
    return entry_ok(entry);
}

static bool any_matches(const text_list *globs, const char *name) {
    for (size_t at = 0; at < globs->count; at++) {
        if (glob_matches(globs->items[at], name)) {
            return true;
        }
    }
    return false;
}

bool state_would_train(const ferry_program *program, const char *name) {
    return (!program->train.count || any_matches(&program->train, name)) &&
           !any_matches(&program->freeze, name);
}

static int32_t add_variable(ferry_entry *entry, ferry_state_info info,
                            ferry_initializer initializer) {
    ferry_program *program = entry->program;
    zone *zone = &program->zone;
    if (!check_initializer(entry, &info, &initializer)) {
        return -1;
    }
    info.name = zone_string(zone, info.name);
    stored_elements initial = {.type = info.type};
    if (initializer.kind == FERRY_INITIALIZER_DATA) {
        initial.data = zone_copy(&program->assets, initializer.data, info.size);
    }
    initializer.data = NULL;
    program_variable *variable = ZONE_ARRAY(zone, program_variable, 1);
    if (!entry_ok(entry)) {
        return -1;
    }
    bool chosen = state_would_train(program, info.name);
    *variable = (program_variable){info, initializer, initial,
                                   .trainable = info.role == FERRY_ROLE_PARAMETER && chosen};
    int32_t index = (int32_t)program->variables.count;
    bool added = VECTOR_PUSH(zone, &program->variables, variable) &&
                 map_put_name(zone, &program->variable_names, info.name, index);
    return added ? index : -1;
}

/* The variable of this name, declared now if it is new, or -1. */
static int32_t find_variable(ferry_entry *entry, const ferry_state_info *info,
                             ferry_initializer initializer) {
    int32_t index = map_find_name(&entry->program->variable_names, info->name);
    if (index < 0) {
        return add_variable(entry, *info, initializer);
    }
    const ferry_state_info *known = &entry->program->variables.items[index]->info;
    if (known->type != info->type || !shape_equal(&known->shape, &info->shape)) {
        build_fail(entry, info->name, "it is used as %s %s, but was declared as %s %s",
                   ferry_type_name(info->type), shape_phrase(&info->shape).text,
                   ferry_type_name(known->type), shape_phrase(&known->shape).text);
        return -1;
    }
    return index;
}

ferry_value state_declare(ferry_entry *entry, const char *name, ferry_type type, ferry_shape shape,
                          ferry_initializer initializer, ferry_state_role role) {
    if (!name || !*name) {
        return build_fail(entry, "state", "it needs a name");
    }
    ferry_state_info info = {.name = name, .type = type, .role = role};
    if (!entry_check_tensor(entry, name, type, &shape, &info.size)) {
        return (ferry_value){entry, 0};
    }
    ferry_operand layout = operand_dense(type, &shape);
    info.shape = layout.shape;
    entry_state state = {.variable = find_variable(entry, &info, initializer)};
    if (state.variable < 0) {
        return (ferry_value){entry, 0};
    }
    int32_t used = map_find_name(&entry->state_names, name);
    if (used >= 0) {
        return (ferry_value){entry, entry->states.items[used].handle};
    }
    state.before = emit_source(entry, &layout);
    ferry_value handle = handle_wrap(entry, state.before);
    if (build_ok(handle)) {
        ferry_program *program = entry->program;
        handle_of(handle)->variable = state.variable;
        state.handle = handle.id;
        (void)(map_put_name(&program->zone, &entry->state_names,
                            program->variables.items[state.variable]->info.name,
                            (int32_t)entry->states.count) &&
               VECTOR_PUSH(&program->zone, &entry->states, state));
    }
    return handle;
}

ferry_value state_reference(ferry_entry *entry, const char *name, ferry_type type,
                            ferry_shape shape, stored_elements initial, ferry_state_role role,
                            const shared_owner *owner) {
    size_t index = entry_ok(entry) ? entry->program->variables.count : 0;
    ferry_value state = state_declare(entry, name, type, shape, FERRY_FILLED(0), role);
    ferry_program *program = build_ok(state) ? entry->program : NULL;
    if (program && index < program->variables.count &&
        VECTOR_PUSH(&program->assets, &program->owners, *owner)) {
        owner->retain(owner->owner);
        program->variables.items[index]->initializer = FERRY_DATA(NULL);
        program->variables.items[index]->initial = initial;
    }
    return state;
}

ferry_value ferry_state(ferry_entry *entry, const char *name, ferry_type type, ferry_shape shape,
                        ferry_initializer initializer) {
    return state_declare(entry, name, type, shape, initializer, FERRY_ROLE_STATE);
}

ferry_value ferry_parameter(ferry_entry *entry, const char *name, ferry_type type,
                            ferry_shape shape, ferry_initializer initializer) {
    return state_declare(entry, name, type, shape, initializer, FERRY_ROLE_PARAMETER);
}

bool state_is_trainable(ferry_value parameter) {
    return build_ok(parameter) &&
           parameter.entry->program->variables.items[handle_of(parameter)->variable]->trainable;
}

size_t ferry_set_trainable(ferry_program *program, const char *pattern, bool trainable) {
    size_t matches = 0;
    for (size_t at = 0; program && pattern && at < program->variables.count; at++) {
        program_variable *variable = program->variables.items[at];
        if (variable->info.role == FERRY_ROLE_PARAMETER &&
            glob_matches(pattern, variable->info.name)) {
            variable->trainable = trainable;
            variable->undecided = false;
            matches++;
        }
    }
    return matches;
}

const ferry_state_info *ferry_program_state(const ferry_program *program, size_t index) {
    return program && index < program->variables.count ? &program->variables.items[index]->info
                                                       : NULL;
}

const ferry_state_info *ferry_state_of(ferry_value state) {
    return build_ok(state) && handle_of(state)->variable >= 0
               ? ferry_program_state(state.entry->program, (size_t)handle_of(state)->variable)
               : NULL;
}

size_t ferry_parameters(ferry_entry *entry, ferry_value *parameters, size_t capacity) {
    size_t count = 0;
    for (size_t at = 0; entry_ok(entry) && at < entry->states.count; at++) {
        const entry_state *state = &entry->states.items[at];
        const program_variable *variable = entry->program->variables.items[state->variable];
        if (variable->trainable && type_is(variable->info.type, TYPES_FLOAT | TYPES_COMPLEX)) {
            if (parameters && count < capacity) {
                parameters[count] = (ferry_value){entry, state->handle};
            }
            count++;
        }
    }
    return count;
}

ferry_value build_random_step(ferry_entry *entry) {
    if (!entry_ok(entry)) {
        return (ferry_value){entry, 0};
    }
    if (!entry->random_step.id) {
        ferry_value step = state_declare(entry, "random.step", FERRY_I64, FERRY_SCALAR,
                                         FERRY_FILLED(0), FERRY_ROLE_SCHEDULE);
        ferry_value next = ferry_name(ferry_add(step, ferry_scalar(step, 1)), "random/count");
        entry->random_step = ferry_clone(ferry_assign(step, next));
    }
    return entry->random_step;
}

uint64_t build_random_key(const ferry_entry *entry, const char *name) {
    uint64_t key = entry && name ? random_key(entry->program->seed, name) : 0;
    return entry && entry->rank ? random_mix(key ^ (uint64_t)entry->rank) : key;
}
