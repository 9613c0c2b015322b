/* As much of Jinja as chat templates use for plain chats, with the settings of `transformers`. It
 * has no way to look inside a string, so a template that it runs treats all messages alike. */
#ifndef FERRY_FORMATS_TEXT_JINJA_H
#define FERRY_FORMATS_TEXT_JINJA_H

#include "base/zone.h"

typedef enum jinja_kind {
    JINJA_UNKNOWN, /* the result of what is not implemented, which is a fault once it is needed */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INTEGER,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_OBJECT
} jinja_kind;

typedef struct jinja_value {
    jinja_kind kind;
    int64_t number; /* also a bool's, a string's size and the count of `items`; else 0 */
    const char *text;
    struct jinja_value *items; /* of a list or an object */
    const char *name;          /* of a variable or a member */
} jinja_value;

/* The template's text for these variables. NULL if it raises an exception, needs what is not
 * implemented or takes too long, and then `line` is where. A lack of memory shows in the zone. */
const char *jinja_render(zone *zone, const char *template, const jinja_value *variables,
                         size_t count, size_t *line);

/* ---- Between the statements and the expressions ---- */

typedef struct jinja {
    zone *zone;
    const char *at;
    VECTOR(jinja_value) variables; /* the latest of a name hides the others */
    int64_t fuel;                  /* for steps, and for bytes of memory */
    int depth;
    bool failed;
} jinja;

/* Each fails the run, and gives false or NULL, where there is too little fuel or memory. */
bool jinja_spend(jinja *run, size_t fuel);
void *jinja_allocate(jinja *run, size_t size);
/* For each level of nesting, which `depth--` leaves. */
bool jinja_descend(jinja *run);

/* Each takes what comes next after any white space, or gives false or NULL. */
bool jinja_take(jinja *run, const char *word);
const char *jinja_take_name(jinja *run);
jinja_value jinja_take_expression(jinja *run);

jinja_value jinja_variable(jinja *run, const char *name);
/* NULL where an object has no such member. */
jinja_value *jinja_member(jinja_value object, const char *name);
bool jinja_is_true(jinja_value value);
/* As it is printed, or NULL. */
const char *jinja_text(jinja *run, jinja_value value);

#endif
