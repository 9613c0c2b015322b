/* What the commands print. Results go to standard output, and all else to standard error. */
#ifndef FERRY_CLI_OUTPUT_H
#define FERRY_CLI_OUTPUT_H

#include "base/suggestion.h"

#include "cli/results.h"

#include <ferry/report.h>
#include <jansson.h>

#define JSON_STYLE JSON_REAL_PRECISION(9)
#include <stdio.h>

enum {
    EXIT_USAGE = 2
};

/* Fills in `error` and yields `status`. FERRY_ERROR_ARGUMENT means wrong usage. */
#define COMPLAIN(error, status, ...)                                                               \
    (describe_error((error), (status), __VA_ARGS__), (ferry_status)(status))
void describe_error(ferry_error *error, ferry_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Returns from the caller when `call` fails. */
#define PASS_UP(call)                                                                              \
    do {                                                                                           \
        ferry_status passed_status = (call);                                                       \
        if (passed_status != FERRY_OK) {                                                           \
            return passed_status;                                                                  \
        }                                                                                          \
    } while (0)

int exit_status(ferry_status status);
/* The same, after printing the error's line if it is a failure. */
int conclude(ferry_status status, const ferry_error *error);

/* One line, with '?' for what is not printable UTF-8. */
void print_message(FILE *stream, const char *prefix, const char *message);

/* Whether a line of the standard error can be drawn over. */
bool can_redraw(void);

/* Hooks that print the library's messages. */
extern const ferry_hooks printing_hooks;

/* A few words, returned by value so that a call can stand among printf's arguments. */
typedef struct words {
    char text[256];
} words;

words format_words(const char *format, ...) __attribute__((format(printf, 1, 2)));
words shape_words(const ferry_shape *shape); /* "[64, 784]" */
words count_words(uint64_t count);           /* "1,881,168" */
words size_words(uint64_t bytes);            /* "1.79 MiB" */
/* A name from a file, with '?' for what is not printable UTF-8, and cut if it is too long. */
words name_words(const char *name);
/* "; did you mean 'mlp'?", or else `otherwise`. */
words suggestion_or(const suggestion *guess, const char *otherwise);

/* "simnpu (simulated)" for a device of the report that is, and otherwise its name. */
words device_words(const ferry_report *report, const char *device);
words devices_words(const ferry_report *report);
/* "1,881,168 internal, 201,216 feed, 4 fetch" */
words traffic_words(const ferry_traffic *traffic);
size_t count_regions(const ferry_report *report);

/* A JSON string for any bytes, with '?' for what is not UTF-8; null for NULL. */
json_t *json_name(const char *name);
/* Appends `item`, and takes both. Gives NULL if either is, so that a failure reaches print_json. */
json_t *json_add(json_t *array, json_t *item);
/* null where it is not finite. */
json_t *json_number(double number);
/* A black list: `earlier`, then each name in `ops`, for one device. Either text may be NULL. */
json_t *json_black_list(const char *earlier, const char *device, const json_t *ops);
json_t *json_shape(const ferry_shape *shape);
json_t *json_devices(const ferry_report *report);
json_t *json_traffic(const ferry_traffic *traffic);
/* Prints `object` as one line, and releases it. NULL is reported as a lack of memory. */
ferry_status print_json(json_t *object, ferry_error *error);

#endif
