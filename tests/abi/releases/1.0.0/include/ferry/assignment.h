/* Assignment tables: files that put nodes on devices. docs/assignment.md has the format.
 * A table never changes, so compiles on any threads may share it. */
#ifndef FERRY_ASSIGNMENT_H
#define FERRY_ASSIGNMENT_H

#include "executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a table for `assignment` in ferry_options. Only the form of its lines is checked here: the
 * compile checks what they name. `hooks` is copied, and may be NULL. */
FERRY_API ferry_status ferry_assignment_load(const char *path, const ferry_hooks *hooks,
                                             ferry_assignment **table, ferry_error *error);
/* The same from a file's bytes. */
FERRY_API ferry_status ferry_assignment_parse(const void *bytes, size_t size,
                                              const ferry_hooks *hooks, ferry_assignment **table,
                                              ferry_error *error);
/* Executors keep what they need of it. */
FERRY_API void ferry_assignment_destroy(ferry_assignment *table);

/* Writes the placement of every entry. A failure leaves any old file whole. */
FERRY_API ferry_status ferry_assignment_save(const ferry_executor *executor, const char *path,
                                             ferry_error *error);

#ifdef __cplusplus
}
#endif

#endif
