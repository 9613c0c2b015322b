/* Custom ops. Each becomes an ordinary descriptor, in a table that belongs to a program, a model or
 * a set of devices. */
#ifndef FERRY_GRAPH_CUSTOM_H
#define FERRY_GRAPH_CUSTOM_H

#include "base/plugin_files.h"
#include "graph/op.h"

/* ---- custom.c ---- */

/* Checks a definition, and makes its descriptor. `file` is its plugin, or NULL. */
ferry_status custom_describe(zone *zone, const ferry_custom_op *definition, const char *file,
                             const op_descriptor **op, ferry_error *error);
/* The plugin that a custom op came from, or NULL. */
const char *custom_file(const op_descriptor *op);
/* The descriptor of a node that Ferry made, custom or not. NULL if there is none. */
const op_descriptor *op_of_node(const ferry_node *node);

/* ---- custom_gradient.c ---- */

/* The gradient rule of every custom op. */
void custom_gradient(op_gradient *gradient);

/* ---- custom_table.c ---- */

/* Start from {.zone = zone}. */
typedef struct op_table {
    zone *zone;
    VECTOR(const op_descriptor *) custom;
    library_list libraries;
    bool searched;
    const char *problem; /* with the first plugin that the search could not load */
} op_table;

/* Unloads the plugins. It comes before the zone is released. */
void op_table_close(op_table *table);

/* Each custom op in turn, then each of Ferry's own, then NULL. */
const op_descriptor *op_table_at(const op_table *table, size_t index);
/* The op of this exact name, or NULL. */
const op_descriptor *op_table_find(const op_table *table, const char *name);

/* Adds the ops of a loaded plugin, but for those whose names are taken. */
ferry_status op_table_offer(op_table *table, const ferry_plugin *plugin, const char *file,
                            ferry_error *error);
/* Adds the definitions and the ops of the plugins, as a struct of options lists them. Adding an op
 * again does nothing. Another op of the same name is an error. */
ferry_status op_table_add_all(op_table *table, const ferry_custom_op *const *definitions,
                              size_t definition_count, const char *const *files, size_t file_count,
                              ferry_error *error);
/* Adds an op of another table, which may then be closed first. */
ferry_status op_table_adopt(op_table *table, const op_descriptor *op, ferry_error *error);
/* Offers the plugins in FERRY_PLUGIN_PATH, once. False when out of memory. */
bool op_table_search(op_table *table);

#endif
