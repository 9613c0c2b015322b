#include "formats/text/chat.h"

#include "formats/encoding.h"
#include "formats/text/jinja.h"
#include "formats/text/unicode.h"

#include <string.h>

const char *const chat_role_names[ROLE_COUNT] = {"system", "user", "assistant", "tool"};

static const chat_family families[] = {
    {"<|im_start|>", "\n", "<|im_end|>", "\n", {"<|im_start|>", "<|im_end|>"}},
    {"<|start_header_id|>",
     "<|end_header_id|>\n\n",
     "<|eot_id|>",
     "",
     {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"}}};

/* A sample has a letter for each message: the first of its role, in upper case if it is empty. */
static const struct feature {
    const char *name;
    const char *samples[4];
} features[CHAT_FEATURES] = {
    [CHAT_SYSTEM] = {"a system message", {"sua", "suaua"}},
    [CHAT_EMPTY_SYSTEM] = {"an empty system message", {"Sua"}},
    [CHAT_EMPTY_MESSAGE] = {"an empty message", {"UAua", "uaUA"}},
    [CHAT_LATER_SYSTEM] = {"a system message after the first message", {"uasua", "ssua"}},
    [CHAT_OUT_OF_TURN] = {"a message out of turn", {"aua", "uuaa", "saua"}},
    [CHAT_UNANSWERED] = {"a last message that is not the assistant's", {"uau"}},
    [CHAT_TOOL] = {"a tool's message", {"uata"}}};

/* ---- Writing ---- */

static void put(chat_writer *writer, const char *text, uint8_t mark) {
    draft_add(writer->zone, writer->text, text, strlen(text), mark);
}

static void note(chat_writer *writer, chat_feature feature, bool present) {
    if (present && writer->format->lacks[feature] && !writer->unusual) {
        writer->unusual = features[feature].name;
    }
}

void chat_add(chat_writer *writer, chat_role role, const char *words, size_t size, bool counts) {
    const chat_format *format = writer->format;
    const chat_family *family = format->family;
    bool opens = role == ROLE_SYSTEM && !writer->turns;
    if (opens ? format->trims_system : format->trims) {
        size_t space = leading_space(words, size, PYTHON_SPACE);
        words += space;
        size -= space + trailing_space(words, size - space, PYTHON_SPACE);
    }
    note(writer, CHAT_SYSTEM, opens);
    note(writer, opens ? CHAT_EMPTY_SYSTEM : CHAT_EMPTY_MESSAGE, !size);
    note(writer, CHAT_LATER_SYSTEM, role == ROLE_SYSTEM && !opens);
    note(writer, CHAT_TOOL, role == ROLE_TOOL);
    note(writer, CHAT_OUT_OF_TURN,
         role != ROLE_SYSTEM && (role == writer->last_role ||
                                 (role == ROLE_ASSISTANT && writer->last_role == ROLE_SYSTEM)));
    if (opens) {
        put(writer, format->system_opening, 0);
    } else {
        put(writer, writer->turns ? family->between_turns : format->opening, 0);
        put(writer, family->before_role, 0);
        put(writer, chat_role_names[role], 0);
        put(writer, family->after_role, 0);
    }
    uint8_t mark = counts ? MARK_COUNTS : 0;
    draft_add(writer->zone, writer->text, words, size, mark | MARK_LITERAL);
    put(writer, family->end, mark);
    writer->turns++;
    writer->last_role = role;
}

void chat_close(chat_writer *writer) {
    note(writer, CHAT_UNANSWERED, writer->last_role != ROLE_ASSISTANT);
    put(writer, writer->format->closing, 0);
}

/* ---- Recognising ---- */

/* Each has white space at both ends, to show whether the template trims. */
static const char *const sample_words[] = {" first\x01words\n", " second\x01words\n", "\nthird ",
                                           "\tfourth\n", " fifth\n"};

typedef struct trial {
    const chat_template *template;
    chat_format *format;
    zone *kept;
    zone scratch; /* for one sample */
    size_t line;  /* where the template last stopped */
} trial;

static chat_role role_of(char letter) {
    int role = 0;
    while (*chat_role_names[role] != (letter | ' ')) {
        role++;
    }
    return (chat_role)role;
}

static const char *words_of(const char *sample, size_t index) {
    return sample[index] & ' ' ? sample_words[index] : "";
}

static jinja_value string(const char *name, const char *text) {
    return text ? (jinja_value){JINJA_STRING, (int64_t)strlen(text), text, .name = name}
                : (jinja_value){JINJA_UNDEFINED, .name = name};
}

/* strftime_now is left undefined, so that no row depends on the day. Llama 3.2's template then
 * takes a date of its own. */
static const char *render(trial *trial, const char *sample) {
    jinja_value members[COUNT_OF(sample_words)][2], messages[COUNT_OF(sample_words)];
    size_t count = strlen(sample);
    for (size_t index = 0; index < count; index++) {
        members[index][0] = string("role", chat_role_names[role_of(sample[index])]);
        members[index][1] = string("content", words_of(sample, index));
        messages[index] = (jinja_value){JINJA_OBJECT, 2, .items = members[index]};
    }
    const jinja_value variables[] = {
        {JINJA_LIST, (int64_t)count, .items = messages, .name = "messages"},
        {JINJA_BOOL, false, .name = "add_generation_prompt"},
        {JINJA_NONE, .name = "tools"},
        {JINJA_NONE, .name = "documents"},
        {JINJA_UNKNOWN, .name = "pad_token"},
        {JINJA_UNKNOWN, .name = "unk_token"},
        string("bos_token", trial->template->bos_token),
        string("eos_token", trial->template->eos_token)};
    trial->kept->failed |= trial->scratch.failed;
    zone_release(&trial->scratch);
    const char *text = jinja_render(&trial->scratch, trial->template->text, variables,
                                    COUNT_OF(variables), &trial->line);
    return text && utf8_span(text, strlen(text)) == strlen(text) ? text : NULL;
}

static const char *write_sample(trial *trial, const char *sample) {
    draft text = {0};
    chat_writer writer = {trial->format, &trial->scratch, .text = &text};
    for (size_t index = 0; sample[index]; index++) {
        const char *words = words_of(sample, index);
        chat_add(&writer, role_of(sample[index]), words, strlen(words), false);
    }
    chat_close(&writer);
    draft_add(&trial->scratch, &text, "", 1, 0);
    return trial->scratch.failed ? "" : text.bytes;
}

static bool agrees(trial *trial, const char *sample) {
    const char *rendered = render(trial, sample);
    return rendered && strcmp(rendered, write_sample(trial, sample)) == 0;
}

static const char *keep(trial *trial, const char *text, size_t size) {
    const char *copy = zone_format(trial->kept, "%.*s", (int)size, text);
    return copy ? copy : "";
}

/* Takes the opening and the closing from what the template puts around a question and its answer.
 */
static bool learn_family(trial *trial, const char *rendered) {
    chat_format *format = trial->format;
    format->opening = format->system_opening = format->closing = "";
    format->trims = !strstr(rendered, sample_words[1]);
    for (size_t index = 0; index < COUNT_OF(families); index++) {
        format->family = &families[index];
        const char *turns = write_sample(trial, "ua"), *found = strstr(rendered, turns);
        if (found) {
            format->opening = keep(trial, rendered, (size_t)(found - rendered));
            format->closing = keep(trial, found + strlen(turns), strlen(found + strlen(turns)));
            return true;
        }
    }
    return false;
}

static void learn_system(trial *trial) {
    chat_format *format = trial->format;
    const char *rendered = render(trial, "sua");
    const char *whole = rendered ? strstr(rendered, sample_words[0]) : NULL;
    const char *found = whole || !rendered ? whole : strstr(rendered, "first\x01words");
    format->trims_system = !whole;
    format->system_opening = found ? keep(trial, rendered, (size_t)(found - rendered)) : "";
}

static const char *find_refusal(trial *trial) {
    if (strlen(trial->template->text) > LONGEST_TEMPLATE) {
        return "the model's chat template is too long";
    }
    const char *rendered = render(trial, "ua");
    if (!rendered) {
        return zone_format(trial->kept,
                           "the model's chat template is neither plain ChatML nor Llama 3's: "
                           "Ferry cannot follow its line %zu",
                           trial->line);
    }
    if (!learn_family(trial, rendered) || !agrees(trial, "uaua")) {
        return "the model's chat template is neither plain ChatML nor Llama 3's";
    }
    learn_system(trial);
    for (size_t feature = 0; feature < CHAT_FEATURES; feature++) {
        for (const char *const *sample = features[feature].samples; *sample; sample++) {
            trial->format->lacks[feature] |= !agrees(trial, *sample);
        }
    }
    return NULL;
}

ferry_status chat_recognise(zone *zone, const chat_template *template, chat_format *format,
                            ferry_error *error) {
    *format = (chat_format){0};
    trial trial = {template, format, zone, .scratch = {.hooks = zone->hooks}};
    format->refusal = find_refusal(&trial);
    zone->failed |= trial.scratch.failed;
    zone_release(&trial.scratch);
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}
