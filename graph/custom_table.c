/* Tables of custom ops, and registering them on a program. */
#include "base/linked_plugins.h"
#include "graph/program.h"

#include <string.h>

void op_table_close(op_table *table) {
    plugins_unload(&table->libraries);
    table->custom.count = 0;
}

const op_descriptor *op_table_at(const op_table *table, size_t index) {
    size_t count = table->custom.count;
    return index < count ? table->custom.items[index] : op_at(index - count);
}

static const op_descriptor *find_custom(const op_table *table, const char *name) {
    for (size_t at = 0; at < table->custom.count; at++) {
        if (strcmp(table->custom.items[at]->name, name) == 0) {
            return table->custom.items[at];
        }
    }
    return NULL;
}

/* A custom op comes first, so that it keeps working when Ferry gains an op of its name. */
const op_descriptor *op_table_find(const op_table *table, const char *name) {
    const op_descriptor *custom = find_custom(table, name);
    return custom ? custom : op_find(name);
}

/* Each table has its own copies of them. */
static bool has_same_kernels(const ferry_custom_op *a, const ferry_custom_op *b) {
    bool same = a->kernel_count == b->kernel_count;
    for (size_t at = 0; same && at < a->kernel_count; at++) {
        const ferry_custom_kernel *x = a->kernels[at], *y = b->kernels[at];
        same = strcmp(x->device, y->device) == 0 && x->tile == y->tile && x->run == y->run &&
               x->code == y->code;
    }
    return same;
}

static bool is_same(const ferry_custom_op *a, const ferry_custom_op *b) {
    return a->compute == b->compute && a->infer == b->infer && a->gradient == b->gradient &&
           a->inputs == b->inputs && a->outputs == b->outputs && a->attributes == b->attributes &&
           has_same_kernels(a, b);
}

static ferry_status add(op_table *table, const ferry_custom_op *definition, const char *file,
                        bool yields, ferry_error *error) {
    const op_descriptor *op = NULL;
    TRY(custom_describe(table->zone, definition, file, &op, error));
    const op_descriptor *known = find_custom(table, op->name);
    if (!known) {
        return VECTOR_PUSH(table->zone, &table->custom, op) ? FERRY_OK : FAIL_MEMORY(error);
    }
    const char *origin = custom_file(known);
    return yields || is_same(known->custom, op->custom)
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_ARGUMENT, "there is already another custom op '%s'%s%s",
                      op->name, origin ? ", from " : "", origin ? origin : "");
}

static ferry_status add_plugin(op_table *table, const ferry_plugin *plugin, const char *file,
                               bool yields, ferry_error *error) {
    for (size_t at = 0; plugin->ops && at < plugin->op_count; at++) {
        TRY(add(table, plugin->ops[at], file, yields, error));
    }
    return FERRY_OK;
}

static ferry_status load(op_table *table, const char *file, bool yields, ferry_error *error) {
    ferry_plugin plugin = {0};
    ferry_error why;
    ferry_status status = plugin_load(table->zone, file, &table->libraries, &plugin, &why);
    status = status == FERRY_OK ? add_plugin(table, &plugin, file, yields, &why) : status;
    if (table->zone->failed) {
        return FAIL_MEMORY(error);
    }
    return status == FERRY_OK ? FERRY_OK
                              : FAIL(error, FERRY_ERROR_DEVICE, "cannot load the plugin %s: %s",
                                     file, why.message);
}

static ferry_status op_table_add(op_table *table, const ferry_custom_op *definition,
                                 ferry_error *error) {
    return add(table, definition, NULL, false, error);
}

ferry_status op_table_offer(op_table *table, const ferry_plugin *plugin, const char *file,
                            ferry_error *error) {
    return add_plugin(table, plugin, file, true, error);
}

static ferry_status op_table_load(op_table *table, const char *file, ferry_error *error) {
    return load(table, file ? file : "", false, error);
}

ferry_status op_table_add_all(op_table *table, const ferry_custom_op *const *definitions,
                              size_t definition_count, const char *const *files, size_t file_count,
                              ferry_error *error) {
    if ((definition_count && !definitions) || (file_count && !files)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a list in the options has a count but is NULL");
    }
    for (size_t at = 0; at < definition_count; at++) {
        TRY(op_table_add(table, definitions[at], error));
    }
    for (size_t at = 0; at < file_count; at++) {
        TRY(op_table_load(table, files[at], error));
    }
    return FERRY_OK;
}

ferry_status op_table_adopt(op_table *table, const op_descriptor *op, ferry_error *error) {
    const op_descriptor *known = find_custom(table, op->name);
    if (known && is_same(known->custom, op->custom)) {
        return FERRY_OK;
    }
    /* Loading the file again keeps its code for as long as this table lives. */
    if (custom_file(op)) {
        TRY(load(table, custom_file(op), true, error));
    }
    return op_table_add(table, op->custom, error);
}

static void offer_linked(op_table *table) {
    const ferry_plugin *given = NULL;
    for (size_t position = 0; (given = linked_plugins_next(&position));) {
        ferry_plugin plugin;
        ferry_error why;
        if ((plugin_accept(given, &plugin, &why) || op_table_offer(table, &plugin, NULL, &why)) &&
            !table->problem) {
            table->problem = zone_string(table->zone, why.message);
        }
    }
}

bool op_table_search(op_table *table) {
    text_list files = {0};
    if (!table->searched) {
        table->searched = true;
        offer_linked(table);
        (void)plugin_files_in_environment(table->zone, &files);
    }
    for (size_t at = 0; at < files.count && !table->zone->failed; at++) {
        ferry_error why;
        if (load(table, files.items[at], true, &why) != FERRY_OK && !table->problem) {
            table->problem = zone_string(table->zone, why.message);
        }
    }
    return !table->zone->failed;
}

void ferry_register_op(ferry_program *program, const ferry_custom_op *op) {
    if (ferry_program_status(program, NULL) == FERRY_OK) {
        (void)op_table_add(&program->ops, op, &program->error);
    }
}

void ferry_register_plugin(ferry_program *program, const char *file) {
    if (ferry_program_status(program, NULL) == FERRY_OK) {
        (void)op_table_load(&program->ops, file, &program->error);
    }
}
