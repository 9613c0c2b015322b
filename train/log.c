/* A CSV file that gains a row after each epoch. */
#include "train/trainer.h"

#include "base/float_mode.h"
#include "formats/array.h"
#include "formats/encoding.h"
#include "formats/printed.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_LOGGED_CLASSES = 1000 /* a spreadsheet may have no more than 1,024 columns */
};

static int64_t logged_classes(const ferry_trainer *trainer) {
    int64_t count = trainer->progress.class_count;
    return trainer->validation.data.rows && count <= MOST_LOGGED_CLASSES ? count : 0;
}

/* Each heading starts with words of ours, so no spreadsheet takes a class for a formula or a date.
 */
static void print_heading(printed *text, const char *name) {
    const char *end = name + strlen(name);
    print_to(text, ",\"accuracy of ");
    for (size_t length = 0; name < end; name += length ? length : 1) {
        length = utf8_length(name, end);
        bool plain = length && (unsigned char)*name >= ' ';
        print_to(text, "%s%.*s", *name == '"' ? "\"" : "", plain ? (int)length : 1,
                 plain ? name : "?");
    }
    print_to(text, "\"");
}

/* Excel reads UTF-8 only after a byte-order mark. */
static void print_header(printed *text, const ferry_trainer *trainer) {
    const dataset *data = &trainer->training.data;
    const ferry_array *labels = dataset_labels(data)->array;
    print_to(text, "\xef\xbb\xbf%s", "epoch,step,loss,validation_loss,validation_accuracy,seconds");
    for (int64_t at = 0; at < logged_classes(trainer); at++) {
        if (labels && (size_t)at < labels->info.class_count) {
            print_heading(text, labels->info.class_names[at]);
        } else {
            print_to(text, ",accuracy of %" PRId64, at + data->reading.from_one);
        }
    }
    print_to(text, "\n");
}

static void print_cell(printed *text, double number) {
    print_to(text, ",");
    if (isfinite(number)) {
        print_to(text, "%.7g", number);
    }
}

static void print_row(printed *text, const ferry_trainer *trainer) {
    const ferry_epoch *epoch = &trainer->epochs.items[trainer->epochs.count - 1];
    print_to(text, "%" PRId64 ",%" PRId64, epoch->number, trainer->progress.steps);
    print_cell(text, epoch->loss);
    print_cell(text, epoch->validation_loss);
    print_cell(text, epoch->validation_accuracy);
    print_cell(text, epoch->seconds);
    for (int64_t at = 0; at < logged_classes(trainer); at++) {
        const ferry_class_score *score = &trainer->scores[at];
        print_cell(text, score->labels ? (double)score->right / (double)score->labels : NAN);
    }
    print_to(text, "\n");
}

/* Keeps the first `kept` bytes of the file, and writes the text after them. */
static ferry_status write_after(const char *path, off_t kept, const printed *text,
                                ferry_error *error) {
    if (text->zone->failed) {
        return FAIL_MEMORY(error);
    }
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    bool ready = file >= 0 && (kept < 0 || ftruncate(file, kept) == 0);
    int result = ready ? file_write_all(file, text->bytes.items, text->bytes.count)
                       : uv_translate_sys_error(errno);
    if (file >= 0 && close(file) != 0 && result >= 0) {
        result = uv_translate_sys_error(errno);
    }
    return result < 0 ? FAIL_FILE(error, path, "write", result) : FERRY_OK;
}

/* The bytes of the header, and of the whole rows of the epochs that are done. A run that was killed
 * may have logged more than its checkpoint holds. */
static ferry_status measure_kept(const source *log, const printed *header, const char *bytes,
                                 int64_t done, off_t *kept, ferry_error *error) {
    const char *end = bytes + log->size, *line = bytes + header->bytes.count;
    if (log->size < header->bytes.count ||
        memcmp(bytes, header->bytes.items, header->bytes.count) != 0) {
        return FAIL(error, FERRY_ERROR_FILE,
                    "%s is not this run's log as Ferry wrote it; log to another file", log->path);
    }
    for (const char *stop = NULL; (stop = memchr(line, '\n', (size_t)(end - line)));
         line = stop + 1) {
        int64_t epoch = 0;
        for (const char *digit = line; *digit >= '0' && *digit <= '9' && epoch <= done; digit++) {
            epoch = epoch * 10 + (*digit - '0');
        }
        if (epoch > done) {
            break;
        }
    }
    *kept = line - bytes;
    return FERRY_OK;
}

static ferry_status begin(const ferry_trainer *trainer, const char *path, source *log,
                          printed *text, ferry_error *error) {
    const ferry_progress *progress = &trainer->progress;
    print_header(text, trainer);
    off_t kept = 0;
    TRY(progress->steps && !file_is_absent(path) ? source_open(path, &trainer->hooks, log, error)
                                                 : FERRY_OK);
    if (log->size && !text->zone->failed) {
        const unsigned char *bytes = NULL;
        TRY(source_map(log, &bytes, error));
        TRY(measure_kept(log, text, (const char *)bytes,
                         progress->steps / progress->steps_per_epoch, &kept, error));
        text->bytes.count = 0;
    }
    return write_after(path, kept, text, error);
}

ferry_status log_begin(const ferry_trainer *trainer, const char *path, ferry_error *error) {
    zone zone = {.hooks = &trainer->hooks};
    source log = {0};
    ferry_status status = begin(trainer, path, &log, &(printed){.zone = &zone}, error);
    source_close(&log);
    zone_release(&zone);
    return status;
}

ferry_status log_epoch(const ferry_trainer *trainer, const char *path, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    zone zone = {.hooks = &trainer->hooks};
    printed text = {.zone = &zone};
    print_row(&text, trainer);
    ferry_status status = write_after(path, -1, &text, error);
    zone_release(&zone);
    return status;
}
