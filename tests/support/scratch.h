/* Files that a test makes, in an empty folder of its own under the build's. */
#ifndef FERRY_TESTS_SUPPORT_SCRATCH_H
#define FERRY_TESTS_SUPPORT_SCRATCH_H

#include <stdbool.h>
#include <stddef.h>

/* Gives each of the tests such a folder, and removes it after them. */
struct TCase;
void scratch_use(struct TCase *tests);

/* Each of these returns the path, which is valid until the test ends. */
const char *scratch_path(const char *name);
const char *scratch_write(const char *name, const void *data, size_t size);
const char *scratch_text(const char *name, const char *text);
/* How many files the folder holds. */
size_t scratch_count(void);

/* A whole file with a NUL after it, valid until the test ends. */
typedef struct contents {
    char *bytes;
    size_t size;
} contents;

contents read_contents(const char *path);
bool file_holds(const char *path, contents expected);

#endif
