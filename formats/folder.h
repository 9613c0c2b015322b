/* Folders that hold a model, and the small JSON files in them. */
#ifndef FERRY_FORMATS_FOLDER_H
#define FERRY_FORMATS_FOLDER_H

#include "formats/json.h"

bool path_is_folder(const char *path);
/* In any case of ASCII letters. */
bool path_ends_with(const char *path, const char *suffix);
/* With one slash between them. NULL when out of memory. */
const char *path_join(zone *zone, const char *folder, const char *name);
/* A link that leads nowhere counts, so that opening it can say what is wrong. */
bool folder_has(const char *folder, const char *name);

/* Reads a whole file of at most `limit` bytes into the zone, and puts a NUL after it. */
ferry_status file_read_small(const char *path, size_t limit, zone *zone, char **bytes, size_t *size,
                             ferry_error *error);
/* The same for a file that must hold a JSON object. `json` is then before its opening bracket. */
ferry_status json_file_read(const char *path, size_t limit, zone *zone, json_reader *json,
                            ferry_error *error);

#endif
