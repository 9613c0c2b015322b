/* Programs and entries: their lifetime, their sticky error, and their inputs and outputs. */
#include "graph/program.h"

#include "base/float_mode.h"

#include <string.h>

const char *ferry_version(void) {
    return FERRY_VERSION;
}

ferry_program *ferry_program_create(uint64_t seed, const ferry_hooks *hooks) {
    ferry_hooks own;
    ferry_error refusal;
    ferry_status status = hooks_read(hooks, &own, &refusal);
    ferry_program *program = heap_allocate_zeroed(&own, 1, sizeof *program);
    if (!program) {
        return NULL;
    }
    program->hooks = own;
    program->zone.hooks = program->assets.hooks = &program->hooks;
    program->ops.zone = &program->assets;
    program->references = 1;
    program->seed = seed;
    if (status != FERRY_OK) {
        program->error = refusal;
    }
    return program;
}

static void retain_assets(void *owner) {
    ((ferry_program *)owner)->references++;
}

static void release_assets(void *owner) {
    ferry_program *program = owner;
    if (--program->references == 0) {
        ferry_hooks hooks = program->hooks;
        op_table_close(&program->ops);
        for (size_t at = 0; at < program->owners.count; at++) {
            program->owners.items[at].release(program->owners.items[at].owner);
        }
        zone_release(&program->assets);
        heap_free(&hooks, program);
    }
}

shared_owner program_retain_assets(ferry_program *program) {
    retain_assets(program);
    return (shared_owner){program, retain_assets, release_assets};
}

void ferry_program_destroy(ferry_program *program) {
    if (program) {
        zone_release(&program->zone);
        release_assets(program);
    }
}

void program_end_building(ferry_program *program) {
    zone *zone = &program->zone;
    for (size_t at = 0; at < program->entries.count; at++) {
        ferry_entry *entry = program->entries.items[at];
        VECTOR_DISCARD(zone, &entry->operands);
        map_discard(zone, &entry->node_names);
        map_discard(zone, &entry->state_names);
    }
    map_discard(zone, &program->interned);
    zone_trim(zone);
}

/* An entry that starts from a cache shares arrays with another. They go with the last of them. */
void program_drop_entry(ferry_entry *entry) {
    zone *zone = &entry->program->zone;
    for (size_t at = 0; at < entry->program->entries.count; at++) {
        const ferry_entry *other = entry->program->entries.items[at];
        if (other != entry && other->values.items == entry->values.items) {
            memset(&entry->values, 0, sizeof entry->values);
        }
        if (other != entry && other->nodes.items == entry->nodes.items) {
            memset(&entry->nodes, 0, sizeof entry->nodes);
            memset(&entry->handles, 0, sizeof entry->handles);
        }
    }
    VECTOR_DISCARD(zone, &entry->values);
    VECTOR_DISCARD(zone, &entry->nodes);
    VECTOR_DISCARD(zone, &entry->handles);
}

static bool ran_out_of_memory(const ferry_program *program) {
    return program->zone.failed || program->assets.failed;
}

ferry_status ferry_program_status(const ferry_program *program, ferry_error *error) {
    if (program && program->error.status != FERRY_OK) {
        return FAIL(error, program->error.status, "%s", program->error.message);
    }
    return !program || ran_out_of_memory(program) ? FAIL_MEMORY(error) : FERRY_OK;
}

bool entry_ok(const ferry_entry *entry) {
    return entry && entry->program->error.status == FERRY_OK && !ran_out_of_memory(entry->program);
}

ferry_value build_fail(ferry_entry *entry, const char *op, const char *format, ...) {
    if (entry_ok(entry)) {
        ferry_error *error = &entry->program->error;
        const char *name = zone_format(&entry->program->zone, "%s%s", entry_scope(entry), op);
        name = name ? emit_unique_name(entry, name) : NULL;
        va_list arguments;
        va_start(arguments, format);
        error_format_list(error, FERRY_ERROR_PROGRAM, format, arguments);
        va_end(arguments);
        error_format(error, FERRY_ERROR_PROGRAM, "%s in entry '%s': %s", name ? name : op,
                     entry->name, error->message);
    }
    return (ferry_value){entry, 0};
}

void *build_allocate(ferry_entry *entry, size_t count, size_t size) {
    return entry_ok(entry) ? zone_allocate(&entry->program->zone, count, size) : NULL;
}

const char *build_name(ferry_entry *entry, const char *name, const char *suffix) {
    if (!name || !*name) {
        build_fail(entry, suffix, "its layer needs a name");
    }
    const char *joined =
        entry_ok(entry) ? zone_format(&entry->program->zone, "%s.%s", name, suffix) : NULL;
    return joined ? joined : "";
}

ferry_entry *ferry_entry_create(ferry_program *program, const char *name) {
    if (ferry_program_status(program, NULL) != FERRY_OK) {
        return NULL;
    }
    if (!name || !*name || map_find_name(&program->entry_names, name) >= 0) {
        error_format(&program->error, FERRY_ERROR_PROGRAM,
                     "entry '%s': each entry needs a name of its own", name ? name : "");
        return NULL;
    }
    zone *zone = &program->zone;
    ferry_entry *entry = ZONE_ARRAY(zone, ferry_entry, 1);
    name = zone_string(zone, name);
    if (!entry || !name) {
        return NULL;
    }
    entry->program = program;
    entry->name = name;
    bool added = map_put_name(zone, &program->entry_names, name, (int32_t)program->entries.count) &&
                 VECTOR_PUSH(zone, &program->entries, entry);
    return added ? entry : NULL;
}

bool entry_check_tensor(ferry_entry *entry, const char *op, ferry_type type,
                        const ferry_shape *shape, size_t *size) {
    if (!ferry_type_size(type)) {
        build_fail(entry, op, "%d is not a ferry_type", (int)type);
    } else if (!shape_checked_size(type, shape, size)) {
        build_fail(entry, op, "the shape %s has a bad rank or a negative length, or is too large",
                   shape_phrase(shape).text);
    }
    return entry_ok(entry);
}

/* The entry's own copy of a new name for an input or output, or NULL. */
static const char *claim_port(ferry_entry *entry, map *names, const char *kind, const char *name) {
    if (!name || !*name) {
        build_fail(entry, kind, "it needs a name");
        return NULL;
    }
    if (map_find_name(names, name) >= 0) {
        build_fail(entry, kind, "the name '%s' is taken", name);
        return NULL;
    }
    name = zone_string(&entry->program->zone, name);
    return name && map_put_name(&entry->program->zone, names, name, 0) ? name : NULL;
}

ferry_value ferry_input(ferry_entry *entry, const char *name, ferry_type type, ferry_shape shape) {
    size_t size = 0;
    if (!entry_check_tensor(entry, name ? name : "input", type, &shape, &size)) {
        return (ferry_value){entry, 0};
    }
    ferry_operand layout = operand_dense(type, &shape);
    entry_port port = {claim_port(entry, &entry->input_names, "input", name),
                       emit_source(entry, &layout)};
    (void)VECTOR_PUSH(&entry->program->zone, &entry->inputs, port);
    return handle_wrap(entry, port.value);
}

void ferry_output(ferry_value value, const char *name) {
    ferry_entry *entry = value.entry;
    if (!build_ok(value)) {
        build_fail(entry, "output", "'%s' is given no value", name ? name : "");
        return;
    }
    entry_port port = {claim_port(entry, &entry->output_names, "output", name),
                       handle_value(value)};
    (void)VECTOR_PUSH(&entry->program->zone, &entry->outputs, port);
}

const void *program_intern(ferry_program *program, const void *bytes, size_t size) {
    return map_intern(&program->zone, &program->interned, &program->zone, bytes, size);
}

ferry_value ferry_constant(ferry_entry *entry, ferry_type type, ferry_shape shape,
                           const void *data) {
    size_t size = 0;
    if (!entry_check_tensor(entry, "constant", type, &shape, &size)) {
        return (ferry_value){entry, 0};
    }
    if (size && !data) {
        return build_fail(entry, "constant", "its data is NULL");
    }
    const void *blob = program_intern(entry->program, size ? data : "", size);
    ferry_operand layout = operand_dense(type, &shape);
    int32_t value = emit_source(entry, &layout);
    if (value >= 0) {
        entry->values.items[value].data = blob;
        entry->values.items[value].constant = true;
    }
    return handle_wrap(entry, value);
}

ferry_value build_shape(ferry_value value) {
    ferry_shape shape = ferry_shape_of(value);
    int32_t measured = handle_value(value);
    ferry_value lengths =
        ferry_constant(value.entry, FERRY_I64, FERRY_SHAPE(shape.rank), shape.dims);
    if (build_ok(lengths)) {
        value.entry->values.items[handle_of(lengths)->value].shape_of = measured + 1;
    }
    return lengths;
}

ferry_value ferry_scalar(ferry_value like, double number) {
    DEFAULT_FLOAT_MODE();
    if (!build_ok(like)) {
        return (ferry_value){like.entry, 0};
    }
    _Alignas(8) char element[8] = {0};
    element_set_real(ferry_type_of(like), element, 0, number);
    return ferry_constant(like.entry, ferry_type_of(like), FERRY_SCALAR, element);
}

const char *entry_scope(const ferry_entry *entry) {
    return entry->scopes.count ? entry->scopes.items[entry->scopes.count - 1] : "";
}

void ferry_scope_begin(ferry_entry *entry, const char *name) {
    if (!name || !*name) {
        build_fail(entry, "scope", "it needs a name");
    }
    if (entry_ok(entry)) {
        const char *scope = zone_format(&entry->program->zone, "%s%s/", entry_scope(entry), name);
        (void)(scope && VECTOR_PUSH(&entry->program->zone, &entry->scopes, scope));
    }
}

void ferry_scope_end(ferry_entry *entry) {
    if (entry_ok(entry) && entry->scopes.count) {
        entry->scopes.count--;
    } else {
        build_fail(entry, "scope", "one ends that did not begin");
    }
}

ferry_value ferry_name(ferry_value value, const char *name) {
    if (!name || !*name) {
        return build_fail(value.entry, "name", "a node's name cannot be empty");
    }
    int32_t current = handle_value(value);
    if (current < 0) {
        return value;
    }
    ferry_entry *entry = value.entry;
    int32_t node = entry->values.items[entry->values.items[current].buffer].node;
    if (node >= 0 && strcmp(entry->nodes.items[node].name, name) != 0) {
        name = zone_string(&entry->program->zone, name);
        entry->nodes.items[node].name = name ? emit_unique_name(entry, name) : NULL;
    }
    return value;
}
