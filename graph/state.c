/* State variables and their initial values. */
#include "base/float_mode.h"
#include "base/random.h"
#include "graph/program.h"

#include <ferry/ops.h>

#include <string.h>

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

static int32_t add_variable(ferry_entry *entry, ferry_state_info info,
                            ferry_initializer initializer) {
    ferry_program *program = entry->program;
    zone *zone = &program->zone;
    if (!check_initializer(entry, &info, &initializer)) {
        return -1;
    }
    info.name = zone_string(zone, info.name);
    initializer.data = initializer.kind == FERRY_INITIALIZER_DATA
                           ? zone_copy(zone, initializer.data, info.size)
                           : NULL;
    program_variable *variable = ZONE_ARRAY(zone, program_variable, 1);
    if (zone->failed) {
        return -1;
    }
    bool chosen = (!program->train.count || any_matches(&program->train, info.name)) &&
                  !any_matches(&program->freeze, info.name);
    *variable = (program_variable){info, initializer,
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

ferry_value state_borrow(ferry_entry *entry, const char *name, ferry_type type, ferry_shape shape,
                         const void *data, ferry_state_role role, const program_lender *lender) {
    size_t index = entry_ok(entry) ? entry->program->variables.count : 0;
    ferry_value state = state_declare(entry, name, type, shape, FERRY_FILLED(0), role);
    ferry_program *program = build_ok(state) ? entry->program : NULL;
    if (program && index < program->variables.count &&
        VECTOR_PUSH(&program->zone, &program->lenders, *lender)) {
        lender->retain(lender->owner);
        program->variables.items[index]->initializer = FERRY_DATA(data);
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

/* A variable being filled. A complex one that is random counts as twice as many floats. */
typedef struct filling {
    ferry_initializer initializer;
    ferry_type type;
    uint64_t key;
    char *data;
    size_t count;
    float_mode mode; /* the caller's, so that no bit depends on the thread */
} filling;

enum {
    CACHED_BYTES = 1 << 14,
    TASK_ELEMENTS = 1 << 19 /* a huge page of floats, so threads seldom wait for the same fault */
};

static void fill_constant(const filling *filling, char *data, size_t size) {
    element_set_real(filling->type, data, 0, filling->initializer.first);
    /* Each copy doubles what is filled, until its source would outgrow the cache. */
    for (size_t done = ferry_type_size(filling->type), run = done; done < size;) {
        memcpy(data + done, data, run < size - done ? run : size - done);
        done += run;
        run = done <= CACHED_BYTES ? done : run;
    }
}

static void fill_random(filling filling, size_t first, size_t end) {
    ferry_initializer given = filling.initializer;
    for (size_t at = first; at < end; at++) {
        double number =
            given.kind == FERRY_INITIALIZER_UNIFORM
                ? given.first + (given.second - given.first) * random_uniform(filling.key, at)
                : given.first + given.second * random_normal(filling.key, at);
        /* A call for each weight would cost more than its number does. */
        if (filling.type == FERRY_F32) {
            ((float *)filling.data)[at] = (float)number;
        } else {
            element_set_real(filling.type, filling.data, (int64_t)at, number);
        }
    }
}

static void fill_part(void *context, size_t task) {
    const filling *filling = context;
    size_t first = task * TASK_ELEMENTS;
    size_t count = filling->count - first < TASK_ELEMENTS ? filling->count - first : TASK_ELEMENTS;
    float_mode own = float_mode_get();
    float_mode_set(filling->mode);
    if (filling->initializer.kind == FERRY_INITIALIZER_CONSTANT) {
        size_t element = ferry_type_size(filling->type);
        fill_constant(filling, filling->data + first * element, count * element);
    } else {
        fill_random(*filling, first, first + count);
    }
    float_mode_set(own);
}

void state_initialize(const ferry_state_info *info, const ferry_initializer *initializer,
                      uint64_t seed, const ferry_host *host, void *data) {
    if (initializer->kind == FERRY_INITIALIZER_DATA) {
        memcpy(data, initializer->data, info->size);
        return;
    }
    bool pairs = info->type == FERRY_C64 && initializer->kind != FERRY_INITIALIZER_CONSTANT;
    filling filling = {.initializer = *initializer,
                       .type = pairs ? FERRY_F32 : info->type,
                       .key = random_key(seed, info->name),
                       .data = data,
                       .count = (size_t)ferry_shape_count(&info->shape) * (pairs ? 2 : 1),
                       .mode = float_mode_get()};
    host->parallel_for(host, (filling.count + TASK_ELEMENTS - 1) / TASK_ELEMENTS, fill_part,
                       &filling);
}
