/* A file of rows of text, as two ragged arrays on disk. */
#include "base/float_mode.h"
#include "formats/ragged.h"
#include "formats/text/row.h"

#include <inttypes.h>

enum {
    USUAL_LENGTH = 256,
    MOST_LENGTH = 1 << 24
};

static void count_row(int64_t *count, int64_t *first_line, size_t line) {
    *first_line = *count ? *first_line : (int64_t)line;
    ++*count;
}

/* Makes each label that of the next position, and gives how many count. */
static int64_t shift_labels(index_vector *labels) {
    int64_t counted = 0;
    for (size_t at = 0; at < labels->count; at++) {
        labels->items[at] = at + 1 < labels->count ? labels->items[at + 1] : IGNORED_LABEL;
        counted += labels->items[at] != IGNORED_LABEL;
    }
    return counted;
}

static ferry_status refuse_nothing(const row_reader *reader, const ferry_text_counts *counts) {
    const char *path = reader->lines->text->path;
    if (!counts->empty_rows) {
        return FAIL(reader->error, FERRY_ERROR_FILE, "%s has no rows", path);
    }
    if (counts->cut_rows) {
        return FAIL(reader->error, FERRY_ERROR_FILE,
                    "%s has nothing to learn from in the first %zu tokens of any row; %" PRId64
                    " of its %" PRId64 " rows had more, so give a greater length (--length)",
                    path, reader->length, counts->cut_rows, counts->empty_rows);
    }
    return FAIL(reader->error, FERRY_ERROR_FILE,
                "%s has nothing to learn from: no row has an assistant's message, or any other "
                "token that counts after its first",
                path);
}

static ferry_status read_rows(row_reader *reader, json_lines *lines, ragged_writer *ids,
                              ragged_writer *labels, ferry_text_counts *counts) {
    ferry_error *error = reader->error;
    for (;;) {
        json_reader row;
        TRY(json_lines_next(lines, &row, error));
        if (!row.at) {
            return counts->rows ? FERRY_OK : refuse_nothing(reader, counts);
        }
        TRY(row_read(reader, row));
        if (reader->was_cut) {
            count_row(&counts->cut_rows, &counts->first_cut_line, lines->line);
        }
        int64_t length = (int64_t)reader->ids.count, counted = shift_labels(&reader->labels);
        if (!counted) {
            count_row(&counts->empty_rows, &counts->first_empty_line, lines->line);
            continue;
        }
        TRY(ragged_append(ids, reader->ids.items, length, error));
        TRY(ragged_append(labels, reader->labels.items, length, error));
        counts->rows++;
        counts->tokens += length;
        counts->counted_tokens += counted;
    }
}

ferry_status text_read(source *file, ferry_tokenizer *tokenizer, const ferry_text_options *options,
                       ferry_array *array, ferry_text_counts *counts, ferry_error *error) {
    json_lines lines;
    TRY(json_lines_start(file, &array->hooks, &lines, error));
    TRY(array_create(array->info.name, &array->hooks, &array->labels, error));
    row_reader reader = {
        tokenizer,           &lines, options->length ? (size_t)options->length : USUAL_LENGTH,
        options->vocabulary, error,  .zone = {.hooks = &array->hooks}};
    if (!reader.vocabulary) {
        reader.vocabulary = tokenizer ? tokenizer->vocabulary : INT32_MAX;
    }
    if (tokenizer) {
        tokenizer->zone.failed = false;
    }
    ragged_writer ids = ragged_start(array, FERRY_I32, FERRY_SCALAR);
    ragged_writer labels = ragged_start(array->labels, FERRY_I32, FERRY_SCALAR);
    ferry_status status = read_rows(&reader, &lines, &ids, &labels, counts);
    zone_release(&reader.zone);
    status = ragged_finish(&ids, status, 0, error);
    return ragged_finish(&labels, status, IGNORED_LABEL, error);
}

static ferry_status check_options(const ferry_text_options *given, ferry_text_options *options,
                                  ferry_error *error) {
    if (!copy_sized_struct(options, sizeof *options, given)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "the options were not made by FERRY_TEXT_OPTIONS");
    }
    if (options->length < 0 || options->length == 1 || options->length > MOST_LENGTH) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the length of a row must be from 2 to %d tokens, and not %" PRId64,
                    MOST_LENGTH, options->length);
    }
    if (options->vocabulary < 0 || options->vocabulary > INT32_MAX) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a vocabulary cannot have %" PRId64 " tokens",
                    options->vocabulary);
    }
    return FERRY_OK;
}

ferry_status ferry_text_open(const char *path, ferry_tokenizer *tokenizer,
                             const ferry_text_options *options, const ferry_hooks *hooks,
                             ferry_array **array, ferry_text_counts *counts, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    ferry_text_counts unwanted;
    ferry_error unread;
    counts = counts ? counts : &unwanted;
    error = error ? error : &unread;
    *counts = (ferry_text_counts){0};
    TRY(array_create(path, hooks, array, error));
    ferry_text_options checked;
    source file = {0};
    ferry_status status = check_options(options, &checked, error);
    if (status == FERRY_OK) {
        status = source_open((*array)->info.name, &(*array)->hooks, &file, error);
    }
    if (status == FERRY_OK) {
        status = text_read(&file, tokenizer, &checked, *array, counts, error);
    }
    source_close(&file);
    if (status != FERRY_OK) {
        ferry_array_close(*array);
        *array = NULL;
    }
    return status;
}
