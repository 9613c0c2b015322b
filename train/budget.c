/* Meeting a limit on the host's memory: whether a batch can be split, and into which parts. */
#include "executor/executor.h"
#include "train/rows.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <string.h>

typedef struct search {
    ferry_trainer *trainer;
    const trained_model *model;
    const ferry_options *options;
    ferry_hooks quiet; /* a trial repeats no warning */
    uint64_t limit, whole_need;
    ferry_error *error;
} search;

/* ---- Whether the rows are independent ---- */

/* The importer runs such a model in pieces where it cannot follow the rows, and refuses those that
 * mix them. */
static bool has_fixed_batch(const ferry_onnx *onnx) {
    const ferry_shape *shape = onnx ? &ferry_onnx_input(onnx, 0)->shape : NULL;
    return shape && shape->rank > 0 && shape->dims[0] > 0;
}

static row_place place_of(const search *search, const ferry_entry *entry, const row_place *places,
                          int32_t value, int64_t rows) {
    const ferry_shape *shape = &entry->values.items[value].layout.shape;
    row_place place = places[value];
    if (place.culprit && !place.mixed && has_fixed_batch(search->model->training->onnx) &&
        shape->rank > 0 && shape->dims[0] % rows == 0) {
        return (row_place){.run = ferry_shape_count(shape) / rows};
    }
    return place;
}

static int32_t output_value(const ferry_entry *entry, const char *name) {
    size_t at = 0;
    while (strcmp(entry->outputs.items[at].name, name) != 0) {
        at++;
    }
    return entry->outputs.items[at].value;
}

static ferry_status lay_out_fetches(const search *search, const ferry_entry *entry,
                                    const row_place *places) {
    ferry_trainer *trainer = search->trainer;
    const ferry_training *training = search->model->training;
    int64_t rows = dataset_full_share(&trainer->training.data);
    trainer->layouts = ZONE_ARRAY(&trainer->zone, fetch_layout, training->fetch_count);
    if (!trainer->layouts) {
        return FAIL_MEMORY(search->error);
    }
    int32_t loss = output_value(entry, LOSS_OUTPUT);
    for (size_t index = 0; index < training->fetch_count; index++) {
        int32_t value = output_value(entry, training->fetches[index]);
        const entry_value *fetched = &entry->values.items[value];
        row_place place = place_of(search, entry, places, value, rows);
        int axis = rows_axis(&fetched->layout.shape, place.run, rows);
        if (strcmp(training->fetches[index], LOSS_OUTPUT) != 0 && fetched->node >= 0 &&
            (value >= loss || place.culprit || (place.run && axis < 0))) {
            return FAIL(search->error, FERRY_ERROR_PROGRAM,
                        "'%s' is fetched, and cannot be put together from parts",
                        training->fetches[index]);
        }
        trainer->layouts[index] = (fetch_layout){
            fetched->layout.shape, axis, (size_t)place.run * ferry_type_size(fetched->layout.type)};
    }
    return FERRY_OK;
}

static ferry_status check_rows(const search *search, const built_entry *built, int64_t rows,
                               bool training, zone *zone) {
    const ferry_entry *entry = built->logits.entry;
    const row_place *places = rows_follow(entry, rows, zone);
    if (!places) {
        return FAIL_MEMORY(search->error);
    }
    int32_t logits = handle_value(built->logits);
    row_place place = place_of(search, entry, places, logits, rows);
    if (place.culprit) {
        return FAIL(search->error, FERRY_ERROR_PROGRAM, "node '%s' %s rows", place.culprit,
                    place.mixed ? "mixes" : "may mix");
    }
    if (place.run * rows != ferry_shape_count(&entry->values.items[logits].layout.shape)) {
        return FAIL(search->error, FERRY_ERROR_PROGRAM, "the model's result is not row by row");
    }
    if (built->written) {
        return FAIL(search->error, FERRY_ERROR_PROGRAM, "each part would write '%s'",
                    built->written);
    }
    return training ? lay_out_fetches(search, entry, places) : FERRY_OK;
}

static ferry_status check_splittable(const search *search, const built_program *whole) {
    int64_t batch = dataset_full_share(&search->trainer->training.data);
    int64_t test_batch = dataset_full_share(&search->trainer->test.data);
    zone zone = {.hooks = &search->quiet};
    ferry_status status =
        batch > 1 ? check_rows(search, &whole->training, batch, true, &zone) : FERRY_OK;
    if (status == FERRY_OK && test_batch > 1) {
        status = check_rows(search, &whole->test, test_batch, false, &zone);
    }
    zone_release(&zone);
    return status;
}

/* ---- The largest parts that fit ---- */

static void set_part(ferry_trainer *trainer, int64_t rows) {
    dataset *both[] = {&trainer->training.data, &trainer->test.data};
    for (size_t at = 0; at < COUNT_OF(both); at++) {
        int64_t batch = dataset_largest_share(both[at]);
        /* As few parts as that allows, and as even. */
        int64_t parts = (batch + rows - 1) / rows;
        both[at]->part = parts ? (batch + parts - 1) / parts : 0;
    }
}

static ferry_status explain_refusal(const search *search, ferry_status status) {
    if (status == FERRY_OK || status == FERRY_ERROR_MEMORY || !search->error) {
        return status == FERRY_OK ? FERRY_OK : FERRY_ERROR_MEMORY;
    }
    return FAIL(search->error, FERRY_ERROR_MEMORY,
                "cpu needs at least %" PRIu64 " bytes, but may use only %" PRIu64
                "; the batch cannot be split, because %s",
                search->whole_need, search->limit, search->error->message);
}

static ferry_status measure_whole(search *search) {
    built_program whole;
    ferry_status status = trainer_build(search->trainer, search->model, search->options,
                                        &search->quiet, &whole, search->error);
    if (status == FERRY_OK) {
        status = executor_measure(whole.program, search->options, &search->whole_need,
                                  &search->limit, search->error);
    }
    if (status == FERRY_OK && search->whole_need > search->limit) {
        status = explain_refusal(search, check_splittable(search, &whole));
    }
    ferry_program_destroy(whole.program);
    return status;
}

static ferry_status measure_parts(search *search, int64_t rows, uint64_t *need) {
    built_program built;
    set_part(search->trainer, rows);
    ferry_status status = trainer_build(search->trainer, search->model, search->options,
                                        &search->quiet, &built, search->error);
    if (status == FERRY_OK) {
        status =
            executor_measure(built.program, search->options, need, &search->limit, search->error);
    }
    ferry_program_destroy(built.program);
    return explain_refusal(search, status);
}

static ferry_status choose_parts(search *search) {
    ferry_trainer *trainer = search->trainer;
    uint64_t need = 0;
    TRY(measure_parts(search, 1, &need));
    if (need > search->limit) {
        /* The sums of the gradients may take more than small parts save. */
        bool helps = need < search->whole_need;
        return FAIL(search->error, FERRY_ERROR_MEMORY,
                    "cpu needs at least %" PRIu64 " bytes, %s, but may use only %" PRIu64,
                    helps ? need : search->whole_need,
                    helps ? "with one row at a time" : "which splitting the batch does not lessen",
                    search->limit);
    }
    int64_t fits = 1;
    int64_t fails = dataset_largest_share(&trainer->training.data);
    int64_t test_rows = dataset_largest_share(&trainer->test.data);
    fails = test_rows > fails ? test_rows : fails;
    while (fails - fits > 1) {
        int64_t rows = fits + (fails - fits) / 2;
        TRY(measure_parts(search, rows, &need));
        *(need <= search->limit ? &fits : &fails) = rows;
    }
    set_part(trainer, fits);
    return FERRY_OK;
}

static bool limits_host(const ferry_options *options) {
    for (size_t at = 0; options->memory_limits && at < options->memory_limit_count; at++) {
        const char *device = options->memory_limits[at].device;
        if (device && strcmp(device, "cpu") == 0) {
            return true;
        }
    }
    return options->arena != NULL;
}

ferry_status trainer_meet_budget(ferry_trainer *trainer, const trained_model *model,
                                 const ferry_options *options, ferry_error *error) {
    ferry_options own;
    TRY(options_read(options, &own, error));
    set_part(trainer, INT32_MAX);
    if (!limits_host(&own)) {
        return FERRY_OK;
    }
    search search = {trainer, model, options, trainer->hooks, .error = error};
    search.quiet.log = NULL;
    TRY(measure_whole(&search));
    return search.whole_need <= search.limit ? FERRY_OK : choose_parts(&search);
}
