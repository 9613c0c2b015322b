#include "cli/output.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

/* Puts '?' for bytes that are not UTF-8, and for control characters unless they are to be kept. */
static void mend(char *text, bool keep_controls) {
    for (unsigned char *at = (unsigned char *)text; *at;) {
        utf8proc_int32_t code = 0;
        utf8proc_ssize_t size = utf8proc_iterate(at, -1, &code);
        if (size < 0 || (!keep_controls && utf8proc_category(code) == UTF8PROC_CATEGORY_CC)) {
            *at = '?';
            size = 1;
        }
        at += size;
    }
}

void describe_error(ferry_error *error, ferry_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    ferry_error made = {status, ""};
    (void)vsnprintf(made.message, sizeof made.message, format, values);
    va_end(values);
    *error = made;
}

void print_message(FILE *stream, const char *prefix, const char *message) {
    char line[sizeof(ferry_error)];
    (void)snprintf(line, sizeof line, "%s", message);
    mend(line, false);
    (void)fprintf(stream, "%s%s\n", prefix, line);
}

int exit_status(ferry_status status) {
    return status == FERRY_OK               ? EXIT_SUCCESS
           : status == FERRY_ERROR_ARGUMENT ? EXIT_USAGE
                                            : EXIT_FAILURE;
}

int conclude(ferry_status status, const ferry_error *error) {
    if (status != FERRY_OK) {
        print_message(stderr, "ferry: ", error->message);
    }
    return exit_status(status);
}

bool can_redraw(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
}

static void print_log(void *context, ferry_log_level level, const char *message) {
    (void)context;
    if (can_redraw()) {
        (void)fputs("\r\033[K", stderr); /* a progress bar may be on this line */
    }
    print_message(stderr, level == FERRY_LOG_WARNING ? "ferry: warning: " : "ferry: ", message);
}

const ferry_hooks printing_hooks = {.struct_size = sizeof printing_hooks, .log = print_log};

/* ---- Text ---- */

words format_words(const char *format, ...) {
    words result;
    va_list values;
    va_start(values, format);
    if (vsnprintf(result.text, sizeof result.text, format, values) >= (int)sizeof result.text) {
        memcpy(result.text + sizeof result.text - sizeof "...", "...", sizeof "...");
    }
    va_end(values);
    mend(result.text, false);
    return result;
}

words name_words(const char *name) {
    return format_words("%s", name);
}

words suggestion_or(const suggestion *guess, const char *otherwise) {
    return name_words(*guess->best ? suggestion_phrase(guess).text : otherwise);
}

words shape_words(const ferry_shape *shape) {
    words inside = {""};
    for (int axis = 0; axis < shape->rank; axis++) {
        inside = format_words("%s%s%" PRId64, inside.text, axis ? ", " : "", shape->dims[axis]);
    }
    return format_words("[%s]", inside.text);
}

words count_words(uint64_t count) {
    return count < 1000
               ? format_words("%" PRIu64, count)
               : format_words("%s,%03" PRIu64, count_words(count / 1000).text, count % 1000);
}

words size_words(uint64_t bytes) {
    if (bytes < 1024) {
        return format_words("%" PRIu64 " B", bytes);
    }
    const char *unit = "KMGTPE";
    double size = (double)bytes / 1024;
    for (; size >= 1024; unit++) {
        size /= 1024;
    }
    return format_words("%.*f %ciB", size < 10 ? 2 : size < 100, size, *unit);
}

words device_words(const ferry_report *report, const char *device) {
    const ferry_memory_report *const *memory = report->memories;
    while (*memory && strcmp((*memory)->device, device) != 0) {
        memory++;
    }
    return format_words("%s%s", device,
                        !*memory || !(*memory)->simulated ? ""
                        : (*memory)->emulated             ? " (emulated)"
                                                          : " (simulated)");
}

words devices_words(const ferry_report *report) {
    words list = {""};
    for (const ferry_memory_report *const *memory = report->memories; *memory; memory++) {
        list = format_words("%s%s%s", list.text, *list.text ? ", " : "",
                            device_words(report, (*memory)->device).text);
    }
    return list;
}

words traffic_words(const ferry_traffic *traffic) {
    return format_words("%s internal, %s feed, %s fetch", count_words(traffic->internal).text,
                        count_words(traffic->feed).text, count_words(traffic->fetch).text);
}

size_t count_regions(const ferry_report *report) {
    size_t count = 0;
    while (report->regions[count]) {
        count++;
    }
    return count;
}

/* ---- JSON ---- */

json_t *json_name(const char *name) {
    if (!name) {
        return json_null();
    }
    char *copy = strdup(name);
    if (!copy) {
        return NULL;
    }
    mend(copy, true);
    json_t *string = json_string(copy);
    free(copy);
    return string;
}

json_t *json_add(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) != 0) {
        json_decref(array);
        return NULL;
    }
    return array;
}

json_t *json_number(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *json_black_list(const char *earlier, const char *device, const json_t *ops) {
    json_t *list = json_name(earlier ? earlier : "");
    for (size_t at = 0; list && at < json_array_size(ops); at++) {
        json_t *longer = json_sprintf(
            "%s%s%s%s%s", json_string_value(list), json_string_length(list) ? "," : "",
            device ? device : "", device ? ":" : "", json_string_value(json_array_get(ops, at)));
        json_decref(list);
        list = longer;
    }
    return list;
}

json_t *json_shape(const ferry_shape *shape) {
    json_t *list = json_array();
    for (int axis = 0; axis < shape->rank; axis++) {
        list = json_add(list, json_integer(shape->dims[axis]));
    }
    return list;
}

json_t *json_traffic(const ferry_traffic *traffic) {
    return json_pack("{s:I, s:I, s:I}", "feed", (json_int_t)traffic->feed, "fetch",
                     (json_int_t)traffic->fetch, "internal", (json_int_t)traffic->internal);
}

json_t *json_devices(const ferry_report *report) {
    json_t *list = json_array();
    for (const ferry_memory_report *const *memory = report->memories; *memory; memory++) {
        list = json_add(list, json_pack("{s:o, s:b}", "name", json_name((*memory)->device),
                                        "simulated", (*memory)->simulated));
    }
    return list;
}

ferry_status print_json(json_t *object, ferry_error *error) {
    char *text = object ? json_dumps(object, JSON_STYLE) : NULL;
    json_decref(object);
    if (!text) {
        return COMPLAIN(error, FERRY_ERROR_MEMORY, "out of host memory");
    }
    print("%s\n", text);
    free(text);
    return FERRY_OK;
}
