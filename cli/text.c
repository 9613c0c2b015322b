#include "cli/text.h"

#include "cli/job.h"

#include <inttypes.h>

static void warn(const session *session, words message) {
    if (is_leader(session->arguments)) {
        print_message(stderr, "ferry: warning: ", message.text);
    }
}

static void warn_of_rows(const session *session, const data_files *files) {
    const ferry_text_counts *counts = &files->text;
    const ferry_array_info *info = ferry_array_describe(files->inputs[0]);
    int64_t total = counts->rows + counts->empty_rows;
    int64_t context = ferry_language_describe(session->language)->context;
    if (counts->cut_rows) {
        warn(session, format_words("%.100s: %" PRId64 " of %" PRId64 " rows had more tokens than "
                                   "--length and lost their ends, the first in line %" PRId64,
                                   info->name, counts->cut_rows, total, counts->first_cut_line));
    }
    if (counts->empty_rows) {
        warn(session,
             format_words("%.100s: %" PRId64 " of %" PRId64 " rows had nothing to learn "
                          "from and were left out, the first in line %" PRId64,
                          info->name, counts->empty_rows, total, counts->first_empty_line));
    }
    if (context && info->shape.dims[1] > context) {
        warn(session, format_words("%.100s has rows of %" PRId64 " tokens, and the model was made "
                                   "for at most %" PRId64,
                                   info->name, info->shape.dims[1], context));
    }
}

/* `lack` says why there is no tokenizer, which matters only once a row needs one. */
static ferry_status open_text(const session *session, const word_list *paths,
                              ferry_tokenizer *tokenizer, const ferry_error *lack,
                              data_files *files, ferry_error *error) {
    const arguments *given = session->arguments;
    if (paths->count == 0) {
        return FERRY_OK;
    }
    ferry_text_options options =
        FERRY_TEXT_OPTIONS(.length = given->length == NOT_GIVEN ? 0 : given->length,
                           .vocabulary = ferry_language_describe(session->language)->vocabulary);
    ferry_status status = ferry_text_open(paths->items[0], tokenizer, &options, job_hooks(given),
                                          &files->inputs[0], &files->text, error);
    if (status == FERRY_ERROR_UNSUPPORTED && !tokenizer) {
        ferry_error cause = *error;
        return COMPLAIN(error, status, "%s; %s", cause.message, lack->message);
    }
    PASS_UP(status);
    files->dataset.inputs = (const ferry_array *const *)files->inputs;
    files->dataset.labels = ferry_array_labels(files->inputs[0]);
    warn_of_rows(session, files);
    return FERRY_OK;
}

ferry_status text_files_open(session *session, ferry_error *error) {
    const arguments *given = session->arguments;
    if (given->data.count == 0 && given->test_data.count == 0) {
        return FERRY_OK;
    }
    ferry_tokenizer *tokenizer = NULL;
    ferry_status status = ferry_tokenizer_open(given->model, job_hooks(given), &tokenizer, error);
    PASS_UP(status == FERRY_ERROR_UNSUPPORTED ? FERRY_OK : status);
    ferry_error lack = tokenizer ? (ferry_error){FERRY_OK, ""} : *error;
    status = open_text(session, &given->data, tokenizer, &lack, &session->data, error);
    if (status == FERRY_OK) {
        status = open_text(session, &given->test_data, tokenizer, &lack, &session->test, error);
    }
    ferry_tokenizer_destroy(tokenizer);
    return status;
}

void print_text(const session *session) {
    const ferry_text_counts *counts = &session->data.text;
    if (counts->rows) {
        print("  data           %s rows with %s tokens, of which %s count in the loss\n",
              count_words((uint64_t)counts->rows).text, count_words((uint64_t)counts->tokens).text,
              count_words((uint64_t)counts->counted_tokens).text);
    }
}

json_t *json_text_counts(const data_files *files) {
    const ferry_text_counts *counts = &files->text;
    return counts->rows ? json_pack("{s:I, s:I, s:I, s:I, s:I}", "rows", (json_int_t)counts->rows,
                                    "tokens", (json_int_t)counts->tokens, "counted_tokens",
                                    (json_int_t)counts->counted_tokens, "cut_rows",
                                    (json_int_t)counts->cut_rows, "empty_rows",
                                    (json_int_t)counts->empty_rows)
                        : json_null();
}
