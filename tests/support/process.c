#include "tests/support/process.h"

#include <check.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

static number_list list_folder(const char *path) {
    number_list list = {0};
    DIR *folder = opendir(path);
    for (struct dirent *entry = NULL; folder && (entry = readdir(folder));) {
        if (entry->d_name[0] != '.' && list.count < MOST_LISTED) {
            list.items[list.count++] = strtol(entry->d_name, NULL, 10);
        }
    }
    ck_assert(folder && closedir(folder) == 0);
    return list;
}

number_list process_threads(void) {
    return list_folder("/proc/self/task");
}

size_t process_open_files(void) {
    return list_folder("/proc/self/fd").count;
}

void process_await_threads(size_t count) {
    while (process_threads().count > count) {
        uv_sleep(1);
    }
}

/* The number after the first `label` that starts a line. */
static long long read_figure(const char *path, const char *label) {
    char line[256];
    FILE *file = fopen(path, "re");
    long long figure = -1;
    while (file && figure < 0 && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) == 0) {
            figure = strtoll(line + strlen(label), NULL, 10);
        }
    }
    ck_assert_msg(file && fclose(file) == 0 && figure >= 0, "cannot read %s", path);
    return figure;
}

long long process_time_used(long thread) {
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/task/%ld/schedstat", thread);
    return read_figure(path, "");
}

long long process_resident_size(void) {
    return 1024 * read_figure("/proc/self/smaps_rollup", "Anonymous:");
}
