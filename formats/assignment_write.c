/* Writing an executor's placement as an assignment table. */
#include "base/map.h"
#include "executor/runner.h"
#include "formats/assignment.h"
#include "formats/atomic_file.h"
#include "formats/encoding.h"

#include <stdio.h>
#include <string.h>

enum {
    DEVICE_COLUMN = 48,
    COMMENT_COLUMN = 58
};

static void append(zone *zone, text_buffer *text, const char *bytes, size_t count) {
    for (size_t at = 0; at < count; at++) {
        (void)VECTOR_PUSH(zone, text, bytes[at]);
    }
}

static bool is_plain(const char *word) {
    for (const char *at = word; *at; at++) {
        if ((unsigned char)*at <= ' ' || (unsigned char)*at > '~' || strchr("\"'#\\*", *at)) {
            return false;
        }
    }
    return *word != '\0';
}

void assignment_spell(zone *zone, const char *word, text_buffer *text) {
    const char *end = word + strlen(word);
    size_t quotes = !is_plain(word);
    append(zone, text, "\"", quotes);
    while (word < end) {
        size_t length = utf8_length(word, end);
        if (length == 0 || (unsigned char)*word < ' ' || *word == '\x7f') {
            char escape[5];
            (void)snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)*word++);
            append(zone, text, escape, 4);
        } else {
            append(zone, text, "\\", *word == '"' || *word == '\\');
            append(zone, text, word, length);
            word += length;
        }
    }
    append(zone, text, "\"", quotes);
}

/* What all entries decided about the nodes of one name. */
typedef struct consensus {
    int32_t device; /* or -1 where they differ */
    bool written;
} consensus;

typedef struct writer {
    const device_set *devices;
    zone zone;
    text_buffer text;
    map names; /* to an index into `shared` */
    VECTOR(consensus) shared;
} writer;

static void put(writer *writer, const char *words) {
    append(&writer->zone, &writer->text, words, strlen(words));
}

/* At least one space, and more up to a column of the line that began at `start`. */
static void pad(writer *writer, size_t start, size_t column) {
    do {
        put(writer, " ");
    } while (writer->text.count < start + column && !writer->zone.failed);
}

static void put_decision(writer *writer, const plan_decision *decision) {
    size_t start = writer->text.count;
    put(writer, decision->inserted ? "copy " : "node ");
    assignment_spell(&writer->zone, decision->name, &writer->text);
    pad(writer, start, DEVICE_COLUMN);
    put(writer, writer->devices->items[decision->device].name);
    pad(writer, start, COMMENT_COLUMN);
    put(writer, "# ");
    put(writer, decision->op);
    put(writer, decision->decomposed ? ", decomposed\n" : "\n");
}

static void find_consensus(writer *writer, const entry_plan *entry) {
    for (size_t at = 0; at < entry->decisions.count && !writer->zone.failed; at++) {
        const plan_decision *decision = &entry->decisions.items[at];
        int32_t known = map_find_name(&writer->names, decision->name);
        if (known < 0) {
            (void)map_put_name(&writer->zone, &writer->names, decision->name,
                               (int32_t)writer->shared.count);
            (void)VECTOR_PUSH(&writer->zone, &writer->shared, (consensus){decision->device, false});
        } else if (writer->shared.items[known].device != decision->device) {
            writer->shared.items[known].device = -1;
        }
    }
}

/* The lines that serve every entry, each once; or else those that serve this one alone. */
static void put_entry(writer *writer, const entry_plan *entry, bool common) {
    bool headed = common;
    for (size_t at = 0; at < entry->decisions.count && !writer->zone.failed; at++) {
        const plan_decision *decision = &entry->decisions.items[at];
        consensus *shared = &writer->shared.items[map_find_name(&writer->names, decision->name)];
        if (decision->implied || common != (shared->device >= 0) || shared->written) {
            continue;
        }
        if (!headed) {
            put(writer, "\nentry ");
            assignment_spell(&writer->zone, entry->name, &writer->text);
            put(writer, "\n");
            headed = true;
        }
        shared->written = common;
        put_decision(writer, decision);
    }
}

ferry_status ferry_assignment_save(const ferry_executor *executor, const char *path,
                                   ferry_error *error) {
    if (!executor || !path) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "saving a placement needs an executor and a path");
    }
    const plan *plan = executor_plan(executor);
    writer writer = {plan->devices, .zone.hooks = plan->zone.hooks};
    put(&writer,
        "# Where each node runs. The first line that matches a node decides, so put your own\n"
        "# lines, such as 'matmul cpu' or 'block1/* cpu', above these.\n# Devices:");
    for (int32_t at = 0; at < plan->devices->count; at++) {
        put(&writer, at ? "," : " ");
        put(&writer, plan->devices->items[at].name);
    }
    char version[32];
    (void)snprintf(version, sizeof version, "\nversion %d\n\n", ASSIGNMENT_VERSION);
    put(&writer, version);
    for (size_t at = 0; at < plan->entries.count; at++) {
        find_consensus(&writer, &plan->entries.items[at]);
    }
    for (size_t at = 0; at < 2 * plan->entries.count; at++) {
        put_entry(&writer, &plan->entries.items[at % plan->entries.count],
                  at < plan->entries.count);
    }
    file_piece piece = {writer.text.items, writer.text.count, NULL};
    ferry_status status = writer.zone.failed ? (ferry_status)FAIL_MEMORY(error)
                                             : file_replace(path, &piece, 1, error);
    zone_release(&writer.zone);
    return status;
}
