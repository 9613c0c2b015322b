/* The buffers for what each entry gives, and for the tensors that are put together from parts. */
#include "train/trainer.h"

#include <string.h>

/* `name` is an output of the entry. */
static const ferry_tensor_report *find_output(const runner *runner, const char *name) {
    const ferry_tensor_report *const *output = runner->report->outputs;
    while (strcmp((*output)->name, name) != 0) {
        output++;
    }
    return *output;
}

static ferry_fetch add_fetch(zone *zone, runner *runner, const char *name) {
    for (size_t index = 0; index < runner->fetch_count; index++) {
        if (strcmp(runner->fetches[index].name, name) == 0) {
            return runner->fetches[index];
        }
    }
    const ferry_tensor_report *output = find_output(runner, name);
    ferry_fetch fetch = {output->name, zone_allocate(zone, output->size, 1), output->size};
    runner->fetches[runner->fetch_count++] = fetch;
    return fetch;
}

static void widen(ferry_trainer *trainer, runner *runner, size_t index, int64_t rows) {
    const fetch_layout *layout = &trainer->layouts[index];
    ferry_tensor_report *tensor = &runner->tensors[index];
    tensor->shape = layout->shape;
    tensor->shape.dims[layout->axis] /= dataset_full_share(&trainer->training.data);
    tensor->shape.dims[layout->axis] *= rows;
    tensor->size = (size_t)ferry_shape_count(&tensor->shape) * ferry_type_size(tensor->type);
    runner->asked[index].size = tensor->size;
    runner->asked[index].data = zone_allocate(&trainer->zone, tensor->size, 1);
}

static void make_for_buckets(ferry_trainer *trainer, split *split, entry_kind kind) {
    zone *zone = &trainer->zone;
    const runner *longest = &split->runners[kind];
    for (size_t bucket = 1; bucket < split->buckets.count; bucket++) {
        runner *runner = &split->buckets.runners[bucket - 1][kind];
        const char *name = bucket_entry_name(split, bucket, kind, zone);
        *runner = (struct runner){
            ferry_executor_report(trainer->executor, name),
            zone_copy(zone, longest->fetches, longest->fetch_count * sizeof *longest->fetches),
            .fetch_count = longest->fetch_count};
        for (size_t at = 0; runner->report && runner->fetches && at < runner->fetch_count; at++) {
            runner->fetches[at].size = find_output(runner, runner->fetches[at].name)->size;
        }
    }
}

ferry_status runner_make(ferry_trainer *trainer, const ferry_training *training, split *split,
                         entry_kind kind, ferry_error *error) {
    zone *zone = &trainer->zone;
    bool trains = split == &trainer->training;
    runner *runner = &split->runners[kind];
    const char *const *names = trains ? training->fetches : (const char *[]){TEST_OUTPUT};
    size_t count = runner->asked_count = trains ? training->fetch_count : 1;
    runner->report = ferry_executor_report(trainer->executor, split->entry_names[kind]);
    if (!runner->report) {
        return FERRY_OK;
    }
    runner->fetches = ZONE_ARRAY(zone, ferry_fetch, count + 1);
    runner->given = ZONE_ARRAY(zone, ferry_fetch, count);
    runner->asked = ZONE_ARRAY(zone, ferry_fetch, count);
    runner->tensors = ZONE_ARRAY(zone, ferry_tensor_report, count);
    if (zone->failed) {
        return FAIL_MEMORY(error);
    }
    (void)add_fetch(zone, runner, LOSS_OUTPUT);
    int64_t rows = dataset_share_rows(&split->data, kind);
    for (size_t index = 0; index < count; index++) {
        bool joined = trains && rows > split->data.part && trainer->layouts[index].run;
        if (is_part(kind) && trains && !joined) {
            continue;
        }
        runner->asked[index] = runner->given[index] = add_fetch(zone, runner, names[index]);
        runner->tensors[index] = *find_output(runner, names[index]);
        if (joined && !is_part(kind)) {
            widen(trainer, runner, index, rows);
        }
    }
    make_for_buckets(trainer, split, kind);
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status runner_join(const ferry_trainer *trainer, const runner *from, const runner *whole,
                         const batch *part, ferry_error *error) {
    size_t rows = (size_t)part->row_count;
    size_t all = (size_t)part->share.rows;
    for (size_t index = 0; rows < all && index < whole->asked_count; index++) {
        const ferry_fetch *given = &from->given[index];
        const ferry_fetch *asked = &whole->asked[index];
        size_t run = trainer->layouts[index].run;
        if (run && given->size != asked->size / all * rows) {
            return FAIL(error, FERRY_ERROR_PROGRAM, "the size of '%s' does not go with its rows",
                        asked->name);
        }
        for (size_t at = 0; run && at < asked->size / all / run; at++) {
            memcpy((char *)asked->data + (at * all + (size_t)part->first) * run,
                   (const char *)given->data + at * rows * run, rows * run);
        }
    }
    return FERRY_OK;
}
