/* Text and statements. The template is run as it is read, and a loop reads its body again. */
#include "formats/text/jinja.h"

#include "formats/text/unicode.h"

#include <string.h>

enum {
    FUEL = 1 << 22
};

typedef struct rendering {
    jinja run;
    const char *source;
    draft output;
} rendering;

/* What ended a run of statements. */
typedef enum ending {
    END_OF_TEXT,
    END_ELIF,
    END_ELSE,
    END_IF,
    END_FOR,
    END_MACRO,
    END_COUNT
} ending;

static void require(jinja *run, bool condition) {
    run->failed |= !condition;
}

static void write_text(rendering *rendering, const char *text, size_t size) {
    if (jinja_spend(&rendering->run, size)) {
        draft_add(rendering->run.zone, &rendering->output, text, size, 0);
    }
}

/* Takes the text up to the next tag, and that tag's opening. Gives '{', '%' or '#', or else 0. */
static char take_text(rendering *rendering, bool live) {
    jinja *run = &rendering->run;
    const char *start = run->at, *end = start;
    while (*end && !(*end == '{' && end[1] && strchr("{%#", end[1]))) {
        end++;
    }
    char kind = '\0', control = '\0';
    run->at = end;
    if (*end) {
        kind = end[1];
        control = end[2];
        run->at += 2 + (control == '-' || control == '+');
    }
    if (!jinja_spend(run, (size_t)(run->at - start))) {
        return '\0';
    }
    if (control == '-') {
        end -= trailing_space(start, (size_t)(end - start), PYTHON_SPACE);
    } else if (kind && kind != '{' && control != '+') {
        const char *indent = end;
        while (indent > start && (indent[-1] == ' ' || indent[-1] == '\t')) {
            indent--;
        }
        end = indent == rendering->source || indent[-1] == '\n' ? indent : end;
    }
    write_text(rendering, start, live ? (size_t)(end - start) : 0);
    return kind;
}

/* Passes over the rest of a tag, up to its closing. */
static void skip_tag(jinja *run, char kind) {
    const char *at = run->at;
    char closing = (char)(kind == '{' ? '}' : kind), quote = '\0';
    for (int braces = 0; *at && (quote || braces || *at != closing || at[1] != '}'); at++) {
        if (quote) {
            quote = (char)(*at == quote ? '\0' : quote);
            at += *at == '\\' && at[1];
        } else if (kind != '#') {
            quote = (char)(*at == '"' || *at == '\'' ? *at : '\0');
            braces += (*at == '{') - (*at == '}');
        }
    }
    at -= at > run->at && (at[-1] == '-' || at[-1] == '+');
    (void)jinja_spend(run, (size_t)(at - run->at));
    run->at = at;
}

static void close_tag(jinja *run, char kind) {
    if (run->failed) {
        return;
    }
    run->at += strspn(run->at, " \t\n");
    char control = *run->at;
    const char *at = run->at + (control == '-' || control == '+');
    if (*at != (kind == '{' ? '}' : kind) || at[1] != '}') {
        run->failed = true;
        return;
    }
    at += 2;
    if (control == '-') {
        at += strspn(at, " \t\n\v\f");
    } else if (kind != '{' && control != '+') {
        at += *at == '\n';
    }
    (void)jinja_spend(run, (size_t)(at - run->at));
    run->at = at;
}

/* The expression that ends a statement's tag. In a branch that is not taken, it is not read. */
static jinja_value take_last(jinja *run, bool live) {
    jinja_value value = {JINJA_NONE, .number = 0};
    if (live) {
        value = jinja_take_expression(run);
    } else {
        skip_tag(run, '%');
    }
    close_tag(run, '%');
    return value;
}

static ending run_statements(rendering *rendering, bool live);

static void run_if(rendering *rendering, bool live) {
    jinja *run = &rendering->run;
    ending end = END_ELIF;
    while (end == END_ELIF) {
        jinja_value condition = take_last(run, live);
        run->failed |= condition.kind == JINJA_UNKNOWN;
        bool taken = jinja_is_true(condition);
        end = run_statements(rendering, taken);
        live = live && !taken;
    }
    if (end == END_ELSE) {
        close_tag(run, '%');
        end = run_statements(rendering, live);
    }
    run->failed |= end != END_IF;
    close_tag(run, '%');
}

static void assign(jinja *run, const char *name, jinja_value value) {
    value.name = name;
    require(run, name && jinja_spend(run, 2 * sizeof value) &&
                     VECTOR_PUSH(run->zone, &run->variables, value));
}

static void assign_loop(jinja *run, int64_t index, int64_t count) {
    const jinja_value members[] = {{JINJA_INTEGER, index, .name = "index0"},
                                   {JINJA_INTEGER, index + 1, .name = "index"},
                                   {JINJA_INTEGER, count - index - 1, .name = "revindex0"},
                                   {JINJA_INTEGER, count - index, .name = "revindex"},
                                   {JINJA_INTEGER, count, .name = "length"},
                                   {JINJA_BOOL, index == 0, .name = "first"},
                                   {JINJA_BOOL, index == count - 1, .name = "last"},
                                   {JINJA_UNKNOWN, .name = "previtem"},
                                   {JINJA_UNKNOWN, .name = "nextitem"}};
    jinja_value *copy = jinja_allocate(run, sizeof members);
    if (copy) {
        memcpy(copy, members, sizeof members);
        assign(run, "loop", (jinja_value){JINJA_OBJECT, COUNT_OF(members), .items = copy});
    }
}

static void run_for(rendering *rendering, bool live) {
    jinja *run = &rendering->run;
    const char *name = jinja_take_name(run);
    require(run, !live || jinja_take(run, "in"));
    jinja_value list = take_last(run, live);
    run->failed |= live && list.kind != JINJA_LIST && list.kind != JINJA_UNDEFINED;
    int64_t count = list.kind == JINJA_LIST ? list.number : 0;
    const char *body = run->at;
    size_t outer = run->variables.count;
    ending end = count ? END_FOR : run_statements(rendering, false);
    for (int64_t index = 0; index < count && !run->failed; index++) {
        run->at = body;
        assign(run, name, list.items[index]);
        assign_loop(run, index, count);
        end = run_statements(rendering, true);
        run->variables.count = outer;
    }
    if (end == END_ELSE) {
        close_tag(run, '%');
        end = run_statements(rendering, live && !count);
        run->variables.count = outer;
    }
    run->failed |= end != END_FOR;
    close_tag(run, '%');
}

static void run_set(jinja *run) {
    const char *name = jinja_take_name(run);
    const char *member = name && jinja_take(run, ".") ? jinja_take_name(run) : NULL;
    require(run, jinja_take(run, "="));
    jinja_value value = take_last(run, true);
    if (!member) {
        assign(run, name, value);
        return;
    }
    jinja_value *place = jinja_member(jinja_variable(run, name), member);
    run->failed |= !place;
    if (place) {
        *place = value;
        place->name = member;
    }
}

static void run_statement(rendering *rendering, bool live) {
    jinja *run = &rendering->run;
    if (jinja_take(run, "if")) {
        run_if(rendering, live);
    } else if (jinja_take(run, "for")) {
        run_for(rendering, live);
    } else if (live && jinja_take(run, "set")) {
        run_set(run);
    } else if (jinja_take(run, "macro")) {
        (void)take_last(run, false);
        require(run, run_statements(rendering, false) == END_MACRO);
        close_tag(run, '%');
    } else {
        require(run, !live || jinja_take(run, "generation") || jinja_take(run, "endgeneration"));
        (void)take_last(run, false);
    }
}

/* Stops after the word of a tag that ends them. */
static ending run_statements(rendering *rendering, bool live) {
    static const char *const words[END_COUNT] = {"", "elif", "else", "endif", "endfor", "endmacro"};
    jinja *run = &rendering->run;
    ending end = END_OF_TEXT;
    for ((void)jinja_descend(run); !run->failed && end == END_OF_TEXT && *run->at;) {
        char kind = take_text(rendering, live);
        if (kind == '%') {
            for (int word = END_ELIF; word < END_COUNT && end == END_OF_TEXT; word++) {
                end = jinja_take(run, words[word]) ? (ending)word : end;
            }
            if (end == END_OF_TEXT) {
                run_statement(rendering, live);
            }
        } else if (kind == '{' && live) {
            const char *text = jinja_text(run, jinja_take_expression(run));
            run->failed |= !text;
            write_text(rendering, text, text ? strlen(text) : 0);
            close_tag(run, kind);
        } else if (kind) {
            skip_tag(run, kind);
            close_tag(run, kind);
        }
    }
    run->depth--;
    return end;
}

/* Jinja reads every line end as \n, and drops one from the end. */
static const char *with_plain_lines(zone *zone, const char *template) {
    char *copy = zone_string(zone, template), *end = copy;
    for (const char *at = template; copy && *at; at++) {
        at += *at == '\r' && at[1] == '\n';
        *end++ = (char)(*at == '\r' ? '\n' : *at);
    }
    if (copy) {
        end[end > copy && end[-1] == '\n' ? -1 : 0] = '\0';
    }
    return copy;
}

const char *jinja_render(zone *zone, const char *template, const jinja_value *variables,
                         size_t count, size_t *line) {
    const char *source = with_plain_lines(zone, template);
    rendering rendering = {{zone, source, .fuel = FUEL}, .source = source};
    jinja *run = &rendering.run;
    *line = 1;
    if (!source) {
        return NULL;
    }
    for (size_t index = 0; index < count; index++) {
        assign(run, variables[index].name, variables[index]);
    }
    bool whole = run_statements(&rendering, true) == END_OF_TEXT;
    for (const char *at = source; at < run->at; at++) {
        *line += *at == '\n';
    }
    draft_add(zone, &rendering.output, "", 1, 0);
    return whole && !run->failed && !zone->failed ? rendering.output.bytes : NULL;
}
