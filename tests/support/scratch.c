#include "tests/support/scratch.h"

#include "tests/support/test.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

static zone memory;
static char *folder;

static void make_folder(void) {
    folder = zone_string(&memory, BUILD_DIRECTORY "/scratch-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(folder));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void) {
    ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    zone_release(&memory);
}

void scratch_use(TCase *tests) {
    tcase_add_checked_fixture(tests, make_folder, remove_folder);
}

const char *scratch_path(const char *name) {
    return zone_format(&memory, "%s/%s", folder, name);
}

const char *scratch_write(const char *name, const void *data, size_t size) {
    const char *path = scratch_path(name);
    (void)remove(path); /* truncating a file makes ext4 flush it, which is slow */
    FILE *file = fopen(path, "wb");
    ck_assert(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
    return path;
}

const char *scratch_text(const char *name, const char *text) {
    return scratch_write(name, text, strlen(text));
}

size_t scratch_count(void) {
    DIR *entries = opendir(folder);
    ck_assert_ptr_nonnull(entries);
    size_t count = 0;
    while (readdir(entries)) {
        count++;
    }
    closedir(entries);
    return count - 2;
}

contents read_contents(const char *path) {
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file && fseek(file, 0, SEEK_END) == 0, "cannot read %s", path);
    contents read = {.size = (size_t)ftell(file)};
    read.bytes = zone_allocate(&memory, read.size + 1, 1);
    rewind(file);
    ck_assert(fread(read.bytes, 1, read.size, file) == read.size && fclose(file) == 0);
    return read;
}

bool file_holds(const char *path, contents expected) {
    contents actual = read_contents(path);
    return actual.size == expected.size && memcmp(actual.bytes, expected.bytes, actual.size) == 0;
}
