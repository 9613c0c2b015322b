/* ferry conform. */
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/table.h"

#include <ferry/ferry.h>

#include <stdlib.h>
#include <string.h>

enum {
    CASES_IN_A_LINE = 500 /* of progress, in a log */
};

typedef struct tally {
    const arguments *arguments;
    json_t *subjects; /* each {name, op, passed, failed, skipped}, in the order of the run */
    json_t *failures;
    json_int_t counts[3]; /* by verdict */
    bool simulated, emulated;
    status_line progress;
} tally;

static const char *const verdict_keys[] = {[FERRY_VERDICT_PASSED] = "passed",
                                           [FERRY_VERDICT_FAILED] = "failed",
                                           [FERRY_VERDICT_SKIPPED] = "skipped"};

static const char *text_of(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static json_int_t count_of(const json_t *subject, ferry_verdict verdict) {
    return json_integer_value(json_object_get(subject, verdict_keys[verdict]));
}

/* ---- Results as they come ---- */

/* A space, and the word as a shell reads it. */
static void put_word(FILE *stream, const char *word) {
    const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/";
    bool quoted = !*word || word[strspn(word, plain)];
    (void)fputs(quoted ? " '" : " ", stream);
    for (; *word; word++) {
        (void)(*word == '\'' ? fputs("'\\''", stream) : fputc(*word, stream));
    }
    (void)fputs(quoted ? "'" : "", stream);
}

static void put_flags(FILE *stream, const char *flag, const char *const *values, size_t count) {
    for (size_t at = 0; at < count; at++) {
        put_word(stream, flag);
        put_word(stream, values[at]);
    }
}

static json_t *rerun_command(const arguments *given, const char *name) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream) {
        return NULL;
    }
    words threads = format_words("%lld", (long long)given->threads);
    words timeout = format_words("%g", given->timeout);
    put_word(stream, given->program);
    put_flags(stream, "conform", &given->model, 1);
    put_flags(stream, "--plugin", given->plugins.items, given->plugins.count);
    put_flags(stream, "--device-option", given->device_options.items, given->device_options.count);
    put_flags(stream, "--threads", &(const char *){threads.text}, given->threads != NOT_GIVEN);
    put_flags(stream, "--timeout", &(const char *){timeout.text}, given->timeout != NOT_GIVEN);
    put_flags(stream, "--case", &name, 1);
    json_t *command = fclose(stream) == 0 ? json_name(text + 1) : NULL;
    free(text);
    return command;
}

static json_t *find_subject(tally *tally, const ferry_case_result *result) {
    for (size_t at = json_array_size(tally->subjects); at-- > 0;) {
        json_t *subject = json_array_get(tally->subjects, at);
        if (strcmp(text_of(subject, "name"), result->subject) == 0 &&
            json_is_true(json_object_get(subject, "op")) == result->is_op) {
            return subject;
        }
    }
    json_t *subject = json_pack("{s:o, s:b, s:i, s:i, s:i}", "name", json_name(result->subject),
                                "op", result->is_op, "passed", 0, "failed", 0, "skipped", 0);
    tally->subjects = json_add(tally->subjects, subject);
    return tally->subjects ? subject : NULL;
}

static words counts_words(const tally *tally) {
    return format_words("%s passed, %s failed, %s skipped",
                        count_words((uint64_t)tally->counts[FERRY_VERDICT_PASSED]).text,
                        count_words((uint64_t)tally->counts[FERRY_VERDICT_FAILED]).text,
                        count_words((uint64_t)tally->counts[FERRY_VERDICT_SKIPPED]).text);
}

static void show_progress(tally *tally, const char *subject) {
    json_int_t count = tally->counts[0] + tally->counts[1] + tally->counts[2];
    if (count % CASES_IN_A_LINE == 0 || status_is_due(&tally->progress)) {
        words line = format_words("so far %s; testing %s", counts_words(tally).text,
                                  name_words(subject).text);
        status_show(&tally->progress, line.text, false);
    }
}

static void take_result(void *context, const ferry_case_result *result) {
    tally *tally = context;
    json_t *subject = find_subject(tally, result);
    (void)json_integer_set(json_object_get(subject, verdict_keys[result->verdict]),
                           count_of(subject, result->verdict) + 1);
    tally->counts[result->verdict]++;
    tally->simulated = result->simulated;
    tally->emulated = result->emulated;
    if (result->verdict == FERRY_VERDICT_FAILED) {
        tally->failures =
            json_add(tally->failures,
                     json_pack("{s:o, s:o, s:o, s:o}", "case", json_name(result->name), "subject",
                               json_name(result->subject), "message", json_name(result->message),
                               "rerun", rerun_command(tally->arguments, result->name)));
    } else if (result->verdict == FERRY_VERDICT_SKIPPED && tally->arguments->cases.count) {
        status_stop(&tally->progress);
        print_message(stderr, format_words("skipped %s: ", result->name).text, result->message);
    }
    show_progress(tally, result->subject);
}

/* ---- The report ---- */

static bool is_claimed(const json_t *subject) {
    return count_of(subject, FERRY_VERDICT_PASSED) + count_of(subject, FERRY_VERDICT_FAILED) > 0;
}

/* The names of the ops that failed a case, or else of those that had only skipped ones. */
static json_t *list_ops(const tally *tally, bool wrong) {
    json_t *names = json_array();
    for (size_t at = 0; at < json_array_size(tally->subjects); at++) {
        json_t *subject = json_array_get(tally->subjects, at);
        if (json_is_true(json_object_get(subject, "op")) &&
            (wrong ? count_of(subject, FERRY_VERDICT_FAILED) > 0 : !is_claimed(subject))) {
            names = json_add(names, json_incref(json_object_get(subject, "name")));
        }
    }
    return names;
}

static bool write_subject(const void *context, size_t row, words *cells) {
    const tally *tally = context;
    for (size_t at = 0; at < json_array_size(tally->subjects); at++) {
        const json_t *subject = json_array_get(tally->subjects, at);
        bool is_op = json_is_true(json_object_get(subject, "op"));
        if ((is_op && !is_claimed(subject)) || row-- > 0) {
            continue;
        }
        cells[0] = format_words(is_op ? "%s" : "(%s)", text_of(subject, "name"));
        for (ferry_verdict verdict = 0; verdict <= FERRY_VERDICT_SKIPPED; verdict++) {
            json_int_t count = count_of(subject, verdict);
            cells[1 + verdict] = count ? count_words((uint64_t)count) : name_words("");
        }
        return true;
    }
    return false;
}

static void print_report(const tally *tally, const json_t *unclaimed, const char *black_list) {
    static const char *const headings[] = {"op", ">passed", ">failed", ">skipped", NULL};
    print_table(headings, write_subject, tally);
    for (size_t at = 0, column = 0; at < json_array_size(unclaimed); at++) {
        column += (size_t)print("%s %s",
                                !at      ? "\nNot claimed:"
                                : column ? ""
                                         : "\n ",
                                json_string_value(json_array_get(unclaimed, at)));
        column = column > 80 ? 0 : column;
    }
    print(json_array_size(unclaimed) ? "\n\n" : "\n");
    for (size_t at = 0; at < json_array_size(tally->failures); at++) {
        const json_t *failure = json_array_get(tally->failures, at);
        print_message(results(), "FAILED ", text_of(failure, "case"));
        print_message(results(), "  ", text_of(failure, "message"));
        print("  %s\n\n", text_of(failure, "rerun"));
    }
    print("%s%s: %s\n", name_words(tally->arguments->model).text,
          tally->emulated    ? " (emulated)"
          : tally->simulated ? " (simulated)"
                             : "",
          counts_words(tally).text);
    if (*black_list) {
        print("To keep the wrong ops off it: --black-list %s\n", black_list);
    }
}

static ferry_status report(const tally *tally, ferry_error *error) {
    const char *device = tally->arguments->model;
    json_t *wrong = list_ops(tally, true);
    json_t *whole = json_pack(
        "{s:o, s:b, s:I, s:I, s:I, s:O, s:O, s:O, s:o, s:o}", "device", json_name(device),
        "simulated", tally->simulated, "passed", tally->counts[FERRY_VERDICT_PASSED], "failed",
        tally->counts[FERRY_VERDICT_FAILED], "skipped", tally->counts[FERRY_VERDICT_SKIPPED],
        "subjects", tally->subjects, "failures", tally->failures, "wrong_ops", wrong,
        "unclaimed_ops", list_ops(tally, false), "black_list",
        /* Nothing can be barred from the CPU. */
        strcasecmp(device, "cpu") == 0 ? json_string("") : json_black_list(NULL, device, wrong));
    json_decref(wrong);
    if (!whole || tally->arguments->json) {
        return print_json(whole, error);
    }
    print_report(tally, json_object_get(whole, "unclaimed_ops"), text_of(whole, "black_list"));
    json_decref(whole);
    return FERRY_OK;
}

int command_conform(const arguments *arguments) {
    tally tally = {arguments, json_array(), .failures = json_array(), .progress = status_start()};
    ferry_options options = arguments_placement(arguments);
    ferry_conform_options conform =
        FERRY_CONFORM_OPTIONS(.device = arguments->model, .cases = arguments->cases.items,
                              .case_count = arguments->cases.count,
                              .isolate = !arguments->no_isolation,
                              .timeout = arguments->timeout == NOT_GIVEN ? 0 : arguments->timeout,
                              .visit = take_result, .context = &tally);
    ferry_error error;
    ferry_status status = ferry_conform(&conform, &options, &printing_hooks, &error);
    status_stop(&tally.progress);
    /* A device that will not open again after a crash still gets the report of what ran. */
    if (status == FERRY_OK || json_array_size(tally.subjects) > 0) {
        ferry_error later;
        ferry_status reported = report(&tally, status == FERRY_OK ? &error : &later);
        status = status == FERRY_OK ? reported : status;
    }
    json_decref(tally.subjects);
    json_decref(tally.failures);
    return status == FERRY_OK && tally.counts[FERRY_VERDICT_FAILED] ? EXIT_FAILURE
                                                                    : conclude(status, &error);
}
