/* What a trainer holds beside its executor, for a limit on the whole process. */
#include "base/resident.h"
#include "executor/process.h"
#include "formats/images/array.h"
#include "graph/program.h"
#include "train/trainer.h"

enum {
    COMPILING_FACTOR = 3 /* the peak of a compile, over the resident size of its program */
};

void footprint_measure_images(ferry_trainer *trainer) {
    for (const split *split = trainer->splits; split < trainer->splits + COUNT_OF(trainer->splits);
         split++) {
        const dataset *data = &split->data;
        for (size_t at = 0; !data->is_held_out && at < data->field_count; at++) {
            const field *field = &data->fields[at];
            uint64_t size = field_decodes(field) ? images_decoding_size(field->array) +
                                                       field->length * (1 + sizeof(float))
                                                 : 0;
            trainer->decoding_size = size > trainer->decoding_size ? size : trainer->decoding_size;
        }
    }
}

static uint64_t split_size(const ferry_trainer *trainer, const split *split) {
    const dataset *data = &split->data;
    uint64_t row = 2 * sizeof(int64_t);
    uint64_t size = split->cache.results.count
                        ? (uint64_t)data->rows + cache_record_size(&split->cache.results)
                        : 0;
    for (size_t at = 0; at < data->field_count; at++) {
        row += data->fields[at].size;
        size += field_scratch_length(&data->fields[at]) * sizeof(float);
    }
    row += data->reading.ignores ? dataset_labels(data)->length * sizeof(float) : 0;
    for (size_t at = 0;
         split == &trainer->training && trainer->layouts && at < trainer->fetch_count; at++) {
        const fetch_layout *layout = &trainer->layouts[at];
        size += layout->run ? 2 * sizeof(double) * (uint64_t)ferry_shape_count(&layout->shape) : 0;
    }
    /* The part that runs, the next, and the first without its padding. */
    return size + (split->buckets.count ? 3U : 2U) * (uint64_t)data->part * row;
}

void footprint_reserve(ferry_trainer *trainer, ferry_program *program) {
    trainer->entry_size = trainer->entry_size
                              ? trainer->entry_size
                              : zone_resident_size(&program->zone) / program->entries.count;
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        const split *split = &trainer->splits[at];
        program->reserved += split->data.rows ? split_size(trainer, split) : 0;
    }
    program->reserved += (uint64_t)trainer->training.data.classes * sizeof(ferry_class_score);
    program->reserved_per_thread = trainer->decoding_size;
}

bool footprint_allows_buckets(const ferry_trainer *trainer, const ferry_options *options) {
    uint64_t limit = process_limit_of(options);
    uint64_t entries = 0;
    if (!limit) {
        return true;
    }
    for (const split *split = trainer->splits; split < trainer->splits + COUNT_OF(trainer->splits);
         split++) {
        for (entry_kind kind = ENTRY_FULL; split->data.rows && kind < ENTRY_KINDS; kind++) {
            bool each = (kind == ENTRY_FULL || kind == ENTRY_PART) && split->buckets.count;
            entries +=
                dataset_batch_rows(&split->data, kind) ? (each ? split->buckets.count : 1) : 0;
        }
    }
    resident_trim();
    return resident_size() + COMPILING_FACTOR * (entries + 1) * trainer->entry_size <= limit;
}

ferry_status footprint_check(const ferry_trainer *trainer, ferry_error *error) {
    size_t threads = executor_plan(trainer->executor)->threads;
    return process_check(trainer->executor, threads * trainer->decoding_size, error);
}
