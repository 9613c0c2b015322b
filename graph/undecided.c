/* Stopping where a gradient reaches tensors of which a model's file does not say whether they
 * train. */
#include "graph/program.h"

#include <stdio.h>
#include <string.h>

enum {
    LIST_SIZE = 280 /* a message holds the list twice */
};

/* A glob for the name that a shell and a list with commas both keep whole. With `any_number`, it
 * also matches the same tensor of each other block. */
static const char *glob_for(zone *zone, const char *name, bool any_number) {
    char *glob = zone_string(zone, name);
    size_t length = 0;
    for (; glob && *name && length < LIST_SIZE - 8; name++) {
        bool wild = strchr(",' *", *name) || (any_number && *name >= '0' && *name <= '9');
        if (!wild || length == 0 || glob[length - 1] != '*') {
            glob[length++] = (char)(wild ? '*' : *name);
        }
    }
    if (glob) {
        memcpy(glob + length, *name ? "*" : "", *name ? 2 : 1);
    }
    return glob ? glob : "";
}

static bool matches_only_undecided(const ferry_program *program, const char *glob) {
    for (size_t at = 0; at < program->variables.count; at++) {
        const program_variable *variable = program->variables.items[at];
        if (!variable->undecided && glob_matches(glob, variable->info.name)) {
            return false;
        }
    }
    return true;
}

void undecided_fail(ferry_entry *entry, const char **names, size_t count) {
    ferry_program *program = entry->program;
    size_t whole = 0;
    for (size_t at = 0; at < count; at++) {
        whole += strlen(names[at]) + 2;
    }
    const char *train = "";
    const char *freeze = "";
    size_t left = count;
    for (size_t at = 0; at < count && train && freeze; at++) {
        if (!names[at]) {
            continue;
        }
        const char *glob = glob_for(&program->zone, names[at], whole > LIST_SIZE);
        glob = matches_only_undecided(program, glob) ? glob
                                                     : glob_for(&program->zone, names[at], false);
        if (strlen(train) + strlen(glob) + 2 > LIST_SIZE) {
            break;
        }
        train = zone_format(&program->zone, "%s%s+%s", train, at ? "," : "", glob);
        freeze = zone_format(&program->zone, "%s%s%s", freeze, at ? "," : "", glob);
        for (size_t other = at; other < count; other++) {
            if (names[other] && glob_matches(glob, names[other])) {
                names[other] = NULL;
                left--;
            }
        }
    }
    if (entry_ok(entry)) {
        char more[80] = "";
        if (left) {
            (void)snprintf(more, sizeof more, " (the next run lists the other %zu)", left);
        }
        error_format(
            &program->error, FERRY_ERROR_ARGUMENT,
            "the model's file does not show whether %zu of its tensors %s. To train %s, add "
            "--train '%s'; to keep %s fixed, add --freeze '%s'%s. If an exporter computed %s from "
            "parameters, "
            "neither trains as the framework does. A file that ferry_export.save writes needs "
            "neither",
            count, count == 1 ? "is a parameter" : "are parameters", count == 1 ? "it" : "them",
            train, count == 1 ? "it" : "them", freeze, more, count == 1 ? "it" : "one");
    }
}
