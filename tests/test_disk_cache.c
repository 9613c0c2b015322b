/* The plugins' disk cache of what they compile. */
#include "devices/shared/cache.h"
#include "tests/support/scratch.h"
#include "tests/support/test.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    CACHE_CAPACITY = 1 << 20
};

static zone memory;

static cache_bytes bytes_of(const char *text) {
    return (cache_bytes){(void *)text, strlen(text)};
}

static void store(const char *key, const char *binary, size_t capacity) {
    ASSERT_OK(cache_write(&(disk_cache){scratch_path("."), capacity}, bytes_of(key),
                          bytes_of(binary), &memory, &error));
}

/* "" on a miss. */
static const char *fetch(const char *key) {
    cache_bytes binary =
        cache_read(&(disk_cache){scratch_path("."), CACHE_CAPACITY}, bytes_of(key), &memory);
    return zone_format(&memory, "%.*s", (int)binary.size, binary.size ? (char *)binary.data : "");
}

static const char *only_name(void) {
    glob_t found;
    ck_assert(glob(scratch_path("*"), 0, NULL, &found) == 0 && found.gl_pathc == 1);
    const char *name = zone_string(&memory, strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
    return name;
}

START_TEST(any_damage_is_a_miss) {
    store("key", "binary", CACHE_CAPACITY);
    const char *name = only_name();
    contents entry = read_contents(scratch_path(name));
    for (size_t at = 0; at < entry.size; at++) {
        scratch_write(name, entry.bytes, at);
        ck_assert_str_eq(fetch("key"), "");
        entry.bytes[at] ^= 0x40;
        scratch_write(name, entry.bytes, entry.size);
        ck_assert_str_eq(fetch("key"), "");
        entry.bytes[at] ^= 0x40;
    }
    scratch_write(name, entry.bytes, entry.size + 1);
    ck_assert_str_eq(fetch("key"), "");
    store("key", "rebuilt", CACHE_CAPACITY);
    ck_assert_str_eq(fetch("key"), "rebuilt");
    ck_assert_str_eq(fetch("other"), "");
    ck_assert_uint_eq(scratch_count(), 1);
}
END_TEST

START_TEST(the_least_recently_used_entry_goes) {
    store("a", "1", CACHE_CAPACITY);
    size_t size = read_contents(scratch_path(only_name())).size;
    store("b", "2", CACHE_CAPACITY);
    scratch_text("notes.txt", "not an entry");
    glob_t found;
    ck_assert_int_eq(glob(scratch_path("*"), 0, NULL, &found), 0);
    for (size_t at = 0; at < found.gl_pathc; at++) {
        const struct timespec long_ago[2] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
        ck_assert_int_eq(utimensat(AT_FDCWD, found.gl_pathv[at], long_ago, 0), 0);
    }
    globfree(&found);
    ck_assert_str_eq(fetch("a"), "1");
    store("c", "3", 2 * size);
    ck_assert_str_eq(fetch("a"), "1");
    ck_assert_str_eq(fetch("b"), "");
    ck_assert_str_eq(fetch("c"), "3");
    ck_assert_uint_eq(scratch_count(), 3);
}
END_TEST

START_TEST(a_folder_that_cannot_be_made_is_named) {
    const char *folder = zone_format(&memory, "%s/kernels", scratch_text("file", ""));
    ASSERT_FAILS(cache_write(&(disk_cache){folder, CACHE_CAPACITY}, bytes_of("key"), bytes_of("x"),
                             &memory, &error),
                 FERRY_ERROR_FILE, "file/kernels: Not a directory");
}
END_TEST

START_TEST(an_entry_that_can_never_fit_removes_no_other) {
    store("a", "1", 64);
    ASSERT_FAILS(cache_write(&(disk_cache){scratch_path("."), 64}, bytes_of("b"),
                             bytes_of(zone_format(&memory, "%64s", "")), &memory, &error),
                 FERRY_ERROR_FILE, "at most 64 bytes");
    ck_assert_str_eq(fetch("a"), "1");
}
END_TEST

START_TEST(the_folder_follows_the_xdg_rules) {
    setenv("HOME", "/home/ada", 1);
    setenv("XDG_CACHE_HOME", "/scratch", 1);
    ck_assert_str_eq(cache_folder(&memory, "kernels"), "/scratch/ferry/kernels");
    setenv("XDG_CACHE_HOME", "relative", 1);
    ck_assert_str_eq(cache_folder(&memory, "kernels"), "/home/ada/.cache/ferry/kernels");
    unsetenv("HOME");
    ck_assert_ptr_null(cache_folder(&memory, "kernels"));
}
END_TEST

void add_tests(TCase *tests) {
    scratch_use(tests);
    tcase_add_test(tests, any_damage_is_a_miss);
    tcase_add_test(tests, the_least_recently_used_entry_goes);
    tcase_add_test(tests, a_folder_that_cannot_be_made_is_named);
    tcase_add_test(tests, an_entry_that_can_never_fit_removes_no_other);
    tcase_add_test(tests, the_folder_follows_the_xdg_rules);
}
