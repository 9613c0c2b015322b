#include "base/temporary_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

/* A descriptor, or a libuv error code. */
static int open_unnamed(const char *folder) {
    char name[PATH_MAX];
    if (snprintf(name, sizeof name, "%s/ferry-XXXXXX", folder) >= (int)sizeof name) {
        return UV_ENAMETOOLONG;
    }
    int descriptor = mkostemp(name, O_CLOEXEC);
    if (descriptor < 0) {
        return uv_translate_sys_error(errno);
    }
    (void)unlink(name);
    return descriptor;
}

int temporary_file_open(void) {
    const char *chosen = secure_getenv("TMPDIR");
    if (chosen && *chosen) {
        return open_unnamed(chosen);
    }
    /* /tmp comes second because boards often keep it in memory. */
    int descriptor = open_unnamed("/var/tmp");
    return descriptor >= 0 ? descriptor : open_unnamed("/tmp");
}
