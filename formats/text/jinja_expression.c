/* Expressions, which are evaluated as they are read. Both sides of `and`, `or` and `if` are
 * evaluated, which is harmless, since none has an effect and a fault is only a value. */
#include "formats/text/jinja.h"
#include "formats/text/unicode.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_DEPTH = 48,
    MOST_ITEMS = 32
};

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

static const jinja_value unknown = {.kind = JINJA_UNKNOWN}, undefined = {.kind = JINJA_UNDEFINED},
                         none = {.kind = JINJA_NONE};

bool jinja_spend(jinja *run, size_t fuel) {
    run->fuel -= (int64_t)fuel + 1;
    run->failed |= run->fuel < 0 || run->zone->failed;
    return !run->failed;
}

void *jinja_allocate(jinja *run, size_t size) {
    void *memory = jinja_spend(run, size) ? zone_allocate(run->zone, size, 1) : NULL;
    run->failed |= !memory;
    return memory;
}

bool jinja_descend(jinja *run) {
    run->failed |= ++run->depth > MOST_DEPTH;
    return !run->failed;
}

/* ---- Values ---- */

static jinja_value truth(bool value) {
    return (jinja_value){JINJA_BOOL, .number = value};
}

static jinja_value integer(int64_t value) {
    return value > INT32_MAX || value < INT32_MIN ? unknown
                                                  : (jinja_value){JINJA_INTEGER, .number = value};
}

static jinja_value joined(jinja *run, const char *first, size_t size, const char *second) {
    size_t more = strlen(second);
    char *text = jinja_allocate(run, size + more + 1);
    if (!text) {
        return unknown;
    }
    memcpy(mempcpy(text, first, size), second, more + 1);
    return (jinja_value){JINJA_STRING, (int64_t)(size + more), .text = text};
}

static jinja_value collection(jinja *run, jinja_kind kind, const jinja_value *items, size_t count) {
    jinja_value *copy = jinja_allocate(run, count * sizeof *items);
    return copy ? (jinja_value){kind, (int64_t)count,
                                .items = memcpy(copy, items, count * sizeof *items)}
                : unknown;
}

bool jinja_is_true(jinja_value value) {
    return value.number != 0;
}

static bool is_number(jinja_value value) {
    return value.kind == JINJA_INTEGER || value.kind == JINJA_BOOL;
}

const char *jinja_text(jinja *run, jinja_value value) {
    switch (value.kind) {
    case JINJA_UNDEFINED:
        return "";
    case JINJA_NONE:
        return "None";
    case JINJA_BOOL:
        return value.number ? "True" : "False";
    case JINJA_INTEGER:
        return jinja_spend(run, 16) ? zone_format(run->zone, "%" PRId64, value.number) : NULL;
    default:
        return value.text;
    }
}

jinja_value *jinja_member(jinja_value object, const char *name) {
    for (int64_t index = 0; object.kind == JINJA_OBJECT && index < object.number; index++) {
        if (strcmp(object.items[index].name, name) == 0) {
            return &object.items[index];
        }
    }
    return NULL;
}

jinja_value jinja_variable(jinja *run, const char *name) {
    for (size_t index = run->variables.count; index-- > 0 && jinja_spend(run, strlen(name));) {
        if (strcmp(run->variables.items[index].name, name) == 0) {
            return run->variables.items[index];
        }
    }
    return undefined;
}

static jinja_value item_of(jinja_value whole, jinja_value key) {
    if (whole.kind == JINJA_OBJECT && key.kind == JINJA_STRING) {
        const jinja_value *member = jinja_member(whole, key.text);
        return member ? *member : undefined;
    }
    if (whole.kind != JINJA_LIST || key.kind != JINJA_INTEGER) {
        return unknown;
    }
    int64_t index = key.number < 0 ? key.number + whole.number : key.number;
    return index >= 0 && index < whole.number ? whole.items[index] : undefined;
}

static int64_t bound_of(jinja_value bound, int64_t count, int64_t usual) {
    int64_t index = bound.number < 0 ? bound.number + count : bound.number;
    return bound.kind == JINJA_NONE ? usual : index < 0 ? 0 : index > count ? count : index;
}

static jinja_value slice_of(jinja_value list, jinja_value from, jinja_value to) {
    if (list.kind != JINJA_LIST || (from.kind != JINJA_NONE && !is_number(from)) ||
        (to.kind != JINJA_NONE && !is_number(to))) {
        return unknown;
    }
    int64_t start = bound_of(from, list.number, 0), end = bound_of(to, list.number, list.number);
    return (jinja_value){JINJA_LIST, end > start ? end - start : 0, .items = list.items + start};
}

static jinja_value negation(jinja_value value) {
    return value.kind == JINJA_UNKNOWN ? unknown : truth(!jinja_is_true(value));
}

static jinja_value equality(jinja *run, jinja_value left, jinja_value right) {
    if (left.kind == JINJA_UNKNOWN || right.kind == JINJA_UNKNOWN ||
        (left.kind == right.kind && left.kind >= JINJA_LIST)) {
        return unknown;
    }
    bool alike = left.kind == right.kind || (is_number(left) && is_number(right));
    return truth(alike && left.number == right.number &&
                 (!left.text || !right.text ||
                  (jinja_spend(run, (size_t)left.number) && !strcmp(left.text, right.text))));
}

static jinja_value membership(jinja *run, jinja_value item, jinja_value whole) {
    if (whole.kind == JINJA_OBJECT && item.kind == JINJA_STRING) {
        return truth(jinja_member(whole, item.text) != NULL);
    }
    jinja_value found = whole.kind == JINJA_LIST ? truth(false) : unknown;
    for (int64_t at = 0; found.kind == JINJA_BOOL && !found.number && at < whole.number; at++) {
        found = equality(run, item, whole.items[at]);
    }
    return found;
}

static jinja_value trimmed(jinja *run, jinja_value value) {
    const char *text = jinja_text(run, value);
    if (!text || !jinja_spend(run, strlen(text))) {
        return unknown;
    }
    text += leading_space(text, strlen(text), PYTHON_SPACE);
    return joined(run, text, strlen(text) - trailing_space(text, strlen(text), PYTHON_SPACE), "");
}

static jinja_value filtered(jinja *run, jinja_value value, const char *filter,
                            jinja_value arguments) {
    if (value.kind == JINJA_UNKNOWN) {
        return unknown;
    }
    if (!strcmp(filter, "default") && arguments.number == 1) {
        return value.kind == JINJA_UNDEFINED ? arguments.items[0] : value;
    }
    if (!strcmp(filter, "trim") && !arguments.number) {
        return trimmed(run, value);
    }
    return value.kind != JINJA_LIST || arguments.number            ? unknown
           : !strcmp(filter, "length") || !strcmp(filter, "count") ? integer(value.number)
           : !strcmp(filter, "first")                              ? item_of(value, integer(0))
           : !strcmp(filter, "last")                               ? item_of(value, integer(-1))
           : !strcmp(filter, "list")                               ? value
                                                                   : unknown;
}

static jinja_value tested(jinja_value value, const char *test) {
    const struct {
        const char *name;
        bool result;
    } tests[] = {{"defined", value.kind != JINJA_UNDEFINED},
                 {"undefined", value.kind == JINJA_UNDEFINED},
                 {"none", value.kind == JINJA_NONE},
                 {"string", value.kind == JINJA_STRING},
                 {"mapping", value.kind == JINJA_OBJECT},
                 {"iterable", value.kind >= JINJA_STRING || value.kind == JINJA_UNDEFINED},
                 {"true", value.kind == JINJA_BOOL && value.number},
                 {"false", value.kind == JINJA_BOOL && !value.number}};
    for (size_t index = 0; value.kind != JINJA_UNKNOWN && index < COUNT_OF(tests); index++) {
        if (strcmp(tests[index].name, test) == 0) {
            return truth(tests[index].result);
        }
    }
    return unknown;
}

static jinja_value method_result(jinja *run, jinja_value self, const char *method,
                                 jinja_value arguments) {
    if (self.kind == JINJA_STRING && !strcmp(method, "strip") && !arguments.number) {
        return trimmed(run, self);
    }
    if (self.kind != JINJA_OBJECT || strcmp(method, "get") != 0 || !arguments.number) {
        return unknown;
    }
    jinja_value found = item_of(self, arguments.items[0]);
    return found.kind != JINJA_UNDEFINED ? found : arguments.number > 1 ? arguments.items[1] : none;
}

/* ---- Words ---- */

static bool take_space(jinja *run) {
    size_t size = strspn(run->at, " \t\n");
    run->at += size;
    return jinja_spend(run, size);
}

bool jinja_take(jinja *run, const char *word) {
    size_t size = strlen(word);
    if (!take_space(run) || strncmp(run->at, word, size) != 0) {
        return false;
    }
    const char *rest = run->at + size;
    bool starts_name = strchr(NAME_CHARACTERS, *word) && *rest && strchr(NAME_CHARACTERS, *rest);
    bool closes_tag = strchr("+-%", *word) && (*rest == '}' || ((*rest == '%') && rest[1] == '}'));
    if (starts_name || closes_tag || (!strcmp(word, "=") && *rest == '=')) {
        return false;
    }
    run->at = rest;
    return true;
}

static void expect(jinja *run, const char *word) {
    bool found = jinja_take(run, word);
    run->failed |= !found;
}

const char *jinja_take_name(jinja *run) {
    size_t size = take_space(run) ? strspn(run->at, NAME_CHARACTERS) : 0;
    run->at += size;
    return size ? joined(run, run->at - size, size, "").text : NULL;
}

static jinja_value take_string(jinja *run) {
    static const char escapes[] = "nrt\\'\"", escaped[] = "\n\r\t\\'\"";
    char quote = *run->at++;
    const char *end = run->at;
    while (*end && *end != quote) {
        end += 1 + (*end == '\\' && end[1]);
    }
    char *text = *end ? jinja_allocate(run, (size_t)(end - run->at) + 1) : NULL;
    if (!text) {
        run->failed = true;
        return unknown;
    }
    int64_t size = 0;
    bool known = true;
    for (const char *at = run->at; at < end; at++) {
        bool is_escape = *at == '\\';
        const char *escape = is_escape ? strchr(escapes, *++at) : NULL;
        known = known && (escape || !is_escape);
        text[size++] = *(escape ? &escaped[escape - escapes] : at);
    }
    run->at = end + 1;
    return known ? (jinja_value){JINJA_STRING, size, .text = text} : unknown;
}

/* ---- The grammar, from what binds most tightly ---- */

/* Items up to a closing bracket, each with its name if it has one. */
static jinja_value take_items(jinja *run, const char *closing) {
    jinja_value items[MOST_ITEMS];
    size_t count = 0;
    while (!jinja_take(run, closing) && !run->failed) {
        const char *start = run->at, *name = jinja_take_name(run);
        if (!name || !jinja_take(run, "=")) {
            run->at = start;
            name = "";
        }
        items[count] = jinja_take_expression(run);
        items[count++].name = name;
        run->failed |= count == MOST_ITEMS;
        if (!jinja_take(run, ",")) {
            expect(run, closing);
            break;
        }
    }
    return count ? collection(run, JINJA_LIST, items, count)
                 : collection(run, JINJA_LIST, &none, 0);
}

static jinja_value take_named(jinja *run) {
    const char *name = jinja_take_name(run);
    if (!name) {
        run->failed = true;
        return unknown;
    }
    if (strchr(DIGITS, *name)) {
        int64_t number = 0;
        for (; *name && strchr(DIGITS, *name) && number <= INT32_MAX; name++) {
            number = number * 10 + (*name - '0');
        }
        return *name ? unknown : integer(number);
    }
    if (jinja_take(run, "(")) {
        jinja_value arguments = take_items(run, ")");
        arguments.kind = JINJA_OBJECT;
        return strcmp(name, "namespace") == 0 ? arguments : unknown;
    }
    return !strcmp(name, "true") || !strcmp(name, "True")     ? truth(true)
           : !strcmp(name, "false") || !strcmp(name, "False") ? truth(false)
           : !strcmp(name, "none") || !strcmp(name, "None")   ? none
                                                              : jinja_variable(run, name);
}

static jinja_value take_primary(jinja *run) {
    if (jinja_take(run, "[")) {
        return take_items(run, "]");
    }
    if (jinja_take(run, "(")) {
        jinja_value items = take_items(run, ")");
        return items.number == 1 ? items.items[0] : items;
    }
    if (*run->at != '"' && *run->at != '\'') {
        return take_named(run);
    }
    jinja_value value = take_string(run);
    while (take_space(run) && (*run->at == '"' || *run->at == '\'')) {
        jinja_value more = take_string(run);
        value = value.text && more.text ? joined(run, value.text, (size_t)value.number, more.text)
                                        : unknown;
    }
    return value;
}

static jinja_value take_subscript(jinja *run, jinja_value whole) {
    jinja_value parts[3] = {none, none, none};
    size_t colons = 0;
    do {
        if (take_space(run) && *run->at != ':' && *run->at != ']') {
            parts[colons] = jinja_take_expression(run);
        }
    } while (colons < 2 && jinja_take(run, ":") && ++colons);
    expect(run, "]");
    return !colons                       ? item_of(whole, parts[0])
           : parts[2].kind == JINJA_NONE ? slice_of(whole, parts[0], parts[1])
                                         : unknown;
}

/* A primary, with the members, items, filters and tests that follow it. */
static jinja_value take_operand(jinja *run) {
    bool negative = jinja_take(run, "-");
    jinja_value value = take_primary(run);
    for (;;) {
        if (jinja_take(run, "[")) {
            value = take_subscript(run, value);
        } else if (jinja_take(run, ".")) {
            const char *name = jinja_take_name(run);
            value = !name                  ? unknown
                    : jinja_take(run, "(") ? method_result(run, value, name, take_items(run, ")"))
                                           : item_of(value, joined(run, "", 0, name));
        } else {
            break;
        }
    }
    value = !negative ? value : is_number(value) ? integer(-value.number) : unknown;
    for (;;) {
        if (jinja_take(run, "|")) {
            const char *name = jinja_take_name(run);
            jinja_value arguments = jinja_take(run, "(") ? take_items(run, ")") : none;
            value = name ? filtered(run, value, name, arguments) : unknown;
        } else if (jinja_take(run, "is")) {
            bool negated = jinja_take(run, "not");
            const char *name = jinja_take_name(run);
            value = name ? tested(value, name) : unknown;
            value = negated ? negation(value) : value;
        } else {
            return value;
        }
    }
}

typedef enum operation {
    OR,
    AND,
    NOT,
    EQUAL,
    UNEQUAL,
    AT_MOST,
    AT_LEAST,
    LESS,
    GREATER,
    IN,
    NOT_IN,
    PLUS,
    MINUS,
    JOIN,
    MODULO,
    OPERATIONS
} operation;

static const struct {
    const char *word;
    int level; /* a higher one binds more tightly */
} operators[OPERATIONS] = {{"or", 0},     {"and", 1}, {"not", 2}, {"==", 3}, {"!=", 3},
                           {"<=", 3},     {">=", 3},  {"<", 3},   {">", 3},  {"in", 3},
                           {"not in", 3}, {"+", 4},   {"-", 4},   {"~", 5},  {"%", 6}};

static jinja_value calculated(operation operation, int64_t left, int64_t right) {
    switch (operation) {
    case AT_MOST:
        return truth(left <= right);
    case AT_LEAST:
        return truth(left >= right);
    case LESS:
        return truth(left < right);
    case GREATER:
        return truth(left > right);
    case PLUS:
        return integer(left + right);
    case MINUS:
        return integer(left - right);
    default:
        return right > 0 ? integer((left % right + right) % right) : unknown;
    }
}

static jinja_value combined(jinja *run, operation operation, jinja_value left, jinja_value right) {
    if (operation == OR || operation == AND) {
        return left.kind == JINJA_UNKNOWN || jinja_is_true(left) == (operation == OR) ? left
                                                                                      : right;
    }
    if (operation == EQUAL || operation == UNEQUAL || operation == IN || operation == NOT_IN) {
        jinja_value result = (operation < IN ? equality : membership)(run, left, right);
        return operation == EQUAL || operation == IN ? result : negation(result);
    }
    if (operation == JOIN || (operation == PLUS && left.text && right.text)) {
        const char *first = jinja_text(run, left), *second = jinja_text(run, right);
        return first && second ? joined(run, first, strlen(first), second) : unknown;
    }
    return is_number(left) && is_number(right) ? calculated(operation, left.number, right.number)
                                               : unknown;
}

/* With the operators of at least this level. */
static jinja_value take_operations(jinja *run, int level) {
    jinja_value value = unknown;
    if (jinja_descend(run)) {
        value = level <= operators[NOT].level && jinja_take(run, "not")
                    ? negation(take_operations(run, operators[NOT].level))
                    : take_operand(run);
    }
    bool compared = false;
    for (int next = 0; next < OPERATIONS && !run->failed; next++) {
        if (next != NOT && operators[next].level >= level &&
            jinja_take(run, operators[next].word)) {
            jinja_value right = take_operations(run, operators[next].level + 1);
            bool compares = operators[next].level == operators[EQUAL].level;
            value = compares && compared ? unknown : combined(run, (operation)next, value, right);
            compared = compares;
            next = -1;
        }
    }
    run->depth--;
    return value;
}

jinja_value jinja_take_expression(jinja *run) {
    jinja_value value = take_operations(run, 0);
    if (!jinja_take(run, "if")) {
        return value;
    }
    (void)jinja_descend(run);
    jinja_value condition = take_operations(run, 0);
    jinja_value other = jinja_take(run, "else") ? jinja_take_expression(run) : undefined;
    run->depth--;
    return condition.kind == JINJA_UNKNOWN ? unknown : jinja_is_true(condition) ? value : other;
}
