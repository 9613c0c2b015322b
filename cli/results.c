#include "cli/results.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static FILE *own;

/* As a whole word, or after a flag's or an input's `=`. */
static void follow(char **word, int descriptor) {
    static const char *const names[] = {"/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"};
    const char *equals = strrchr(*word, '=');
    const char *path = equals ? equals + 1 : *word;
    for (size_t at = 0; at < sizeof names / sizeof *names; at++) {
        char *changed = NULL;
        if (strcmp(path, names[at]) == 0 &&
            asprintf(&changed, "%.*s/dev/fd/%d", (int)(path - *word), *word, descriptor) > 0) {
            *word = changed;
        }
    }
}

void results_set_apart(int count, char **words) {
    if (fcntl(STDERR_FILENO, F_GETFD) < 0) {
        (void)dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    }
    int descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    own = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!own) {
        return;
    }
    (void)dup2(STDERR_FILENO, STDOUT_FILENO);
    for (int at = 1; at < count; at++) {
        follow(&words[at], descriptor);
    }
}

FILE *results(void) {
    return own ? own : stdout;
}

int print(const char *format, ...) {
    va_list values;
    va_start(values, format);
    int length = vfprintf(results(), format, values);
    va_end(values);
    return length;
}
