/* Settings by name, from an object of a JSON file or from the header of a GGUF file. The first
 * failure sticks, so a reader takes all that it wants and then looks at the status once. */
#ifndef FERRY_FORMATS_LANGUAGE_SETTINGS_H
#define FERRY_FORMATS_LANGUAGE_SETTINGS_H

#include "formats/gguf.h"
#include "formats/json.h"

#include <math.h>

typedef struct setting {
    const char *key;
    const char *spelling; /* the start of its value, for messages */
    const char *text;     /* of a string; otherwise NULL */
    double number;        /* of a number or a bool; otherwise NaN */
    json_reader json;     /* empty in a GGUF file */
    bool asked;
} setting;

/* What the settings of one file share. */
typedef struct settings_file {
    const char *path;
    zone *zone;
    ferry_status status;
    ferry_error *error;
} settings_file;

typedef struct settings {
    settings_file *file;
    const char *section; /* what messages put before a key, with a dot; or NULL */
    VECTOR(setting) list;
} settings;

/* The members of an object, but for those that are null. Any other value has none. */
settings settings_of_json(settings_file *file, const char *section, json_reader object);
/* The values whose keys begin with the section and a dot, without that. */
settings settings_of_gguf(settings_file *file, const char *section, const gguf *header);

/* As `usual`, it makes a setting's absence an error. */
#define REQUIRED NAN

/* NULL where there is none. All of these mark the setting as asked for. */
const setting *settings_find(settings *settings, const char *key);
const char *settings_text(settings *settings, const char *key, const char *usual);
bool settings_flag(settings *settings, const char *key, bool usual);
/* A number above 0, and a whole one. After a failure they give 1. */
double settings_real(settings *settings, const char *key, double usual);
int64_t settings_size(settings *settings, const char *key, double usual);

/* Fails with "PATH: KEY is VALUE, " and then `reason`. */
void settings_fail(settings *settings, const char *key, ferry_status status, const char *reason);
/* Refuses a setting that is there with another value, as something that Ferry lacks. */
void settings_expect(settings *settings, const char *key, double only, const char *reason);
/* Refuses the first that nothing has asked for. */
void settings_expect_no_others(settings *settings);

#endif
