/* Loading a vendor's library while the program runs, so that a plugin loads without it. */
#ifndef FERRY_DEVICES_SHARED_LOADER_H
#define FERRY_DEVICES_SHARED_LOADER_H

#include "base/error.h"

/* A function's name, and the offset of its pointer in a table. */
typedef struct vendor_symbol {
    const char *name;
    size_t offset;
} vendor_symbol;

/* Fills in `table` from the first of `files` that loads. Both lists end with NULL. The library
 * stays for good, since these runtimes leave threads and exit handlers behind. A failure is
 * FERRY_ERROR_UNSUPPORTED. */
ferry_status vendor_load(const char *const *files, const vendor_symbol *symbols, void *table,
                         ferry_error *error);

#endif
