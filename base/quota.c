#include "base/quota.h"

#include "base/thread.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* ---- Control groups: hwloc knows their sets of cores, but not their shares of time ---- */

/* Reads up to two numbers. Each is 0 where it is absent or a word, such as "max". */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[PATH_MAX + 32];
    char line[64];
    numbers[0] = numbers[1] = 0;
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) {
        return;
    }
    if (fgets(line, sizeof line, file)) {
        char *rest = NULL;
        numbers[0] = strtoll(line, &rest, 10);
        numbers[1] = strtoll(rest, NULL, 10);
    }
    (void)fclose(file);
}

static size_t folder_quota(const char *folder) {
    long long share[2];
    read_numbers(folder, "cpu.max", share);
    if (share[0] <= 0) {
        long long period[2];
        read_numbers(folder, "cpu.cfs_quota_us", share);
        read_numbers(folder, "cpu.cfs_period_us", period);
        share[1] = period[0];
    }
    return share[0] > 0 && share[1] > 0 ? (size_t)((share[0] - 1) / share[1] + 1) : 0;
}

/* A group is limited by all of its ancestors too. */
static size_t group_quota(const char *root, const char *mount, const char *group) {
    char folder[PATH_MAX];
    size_t top = strlen(root) + strlen(mount);
    if (snprintf(folder, sizeof folder, "%s%s%s/", root, mount, group) >= (int)sizeof folder) {
        return 0;
    }
    size_t quota = 0;
    for (char *slash = strrchr(folder, '/'); slash && slash >= folder + top;
         slash = strrchr(folder, '/')) {
        *slash = '\0';
        quota = tighter(quota, folder_quota(folder));
    }
    return quota;
}

static bool lists_cpu(char *controllers) {
    char *rest = NULL;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (strcmp(name, "cpu") == 0) {
            return true;
        }
    }
    return false;
}

size_t quota_of_cores(const char *root) {
    char line[PATH_MAX];
    (void)snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file) {
        return 0;
    }
    size_t quota = 0;
    while (fgets(line, sizeof line, file)) { /* NUMBER:CONTROLLERS:GROUP */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) {
            continue;
        }
        *group++ = '\0';
        if (!*controllers) {
            quota = tighter(quota, group_quota(root, "/sys/fs/cgroup", group));
        } else if (lists_cpu(controllers)) {
            quota = tighter(quota, group_quota(root, "/sys/fs/cgroup/cpu", group));
        }
    }
    (void)fclose(file);
    return quota;
}

/* ---- Resource limits ---- */

static size_t resource_limit(int resource) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return 0;
    }
    return limit.rlim_cur < SIZE_MAX ? (size_t)limit.rlim_cur : SIZE_MAX;
}

size_t quota_of_memory(void) {
    return tighter(resource_limit(RLIMIT_DATA), resource_limit(RLIMIT_AS));
}

size_t quota_of_threads(void) {
    size_t memory = quota_of_memory();
    return memory ? 1 + memory / 4 / THREAD_STACK_SIZE : 0;
}
