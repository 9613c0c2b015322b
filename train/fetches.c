#include "train/fetches.h"

#include "graph/narrowing.h"

#include <string.h>

static bool is_wanted(suggestion *search, const char *name) {
    suggestion_offer(search, name);
    return strcmp(search->word, name) == 0;
}

/* A fetch gives all of a value, even where the model reads only a slice. */
static bool is_whole_of(const char *name, const char *wanted) {
    size_t length = strlen(wanted);
    return strncmp(name, wanted, length) == 0 && strcmp(name + length, WHOLE_SUFFIX) == 0;
}

int32_t fetch_find(const ferry_entry *entry, suggestion *search) {
    for (size_t index = 0; index < entry->inputs.count; index++) {
        if (is_wanted(search, entry->inputs.items[index].name)) {
            return entry->inputs.items[index].value;
        }
    }
    for (size_t index = 0; index < entry->states.count; index++) {
        const entry_state *state = &entry->states.items[index];
        if (is_wanted(search, entry->program->variables.items[state->variable]->info.name)) {
            return state->before;
        }
    }
    for (size_t index = 0; index < entry->nodes.count; index++) {
        const char *name = entry->nodes.items[index].name;
        if (is_wanted(search, name) || is_whole_of(name, search->word)) {
            return entry->nodes.items[index].first_output;
        }
    }
    return -1;
}

ferry_status output_fetches(const ferry_training *training, const fetch_layout *layouts,
                            ferry_value logits, ferry_error *error) {
    ferry_entry *entry = logits.entry;
    for (size_t index = 0; index < training->fetch_count && entry_ok(entry); index++) {
        const char *name = training->fetches[index];
        if (map_find_name(&entry->output_names, name) >= 0 || (layouts && !layouts[index].run)) {
            continue;
        }
        suggestion search = {.word = name};
        suggestion_offer(&search, LOSS_OUTPUT);
        int32_t value =
            is_wanted(&search, LOGITS_OUTPUT) ? handle_value(logits) : fetch_find(entry, &search);
        if (value < 0) {
            /* The importer suggests the nearest of the file's own names. */
            TRY(training->onnx && !*search.best ? ferry_onnx_find(training->onnx, name, error)
                                                : FERRY_OK);
            return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no tensor '%s' to fetch%s", name,
                        suggestion_phrase(&search).text);
        }
        ferry_output(handle_wrap(entry, value), name);
    }
    return FERRY_OK;
}
