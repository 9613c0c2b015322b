/* Meeting a limit on the host's memory: into which parts a batch is split. */
#include "devices/devices.h"
#include "executor/compile.h"
#include "executor/process.h"
#include "graph/rows.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct search {
    ferry_trainer *trainer;
    const trained_model *model;
    const ferry_options *options;
    ferry_hooks quiet; /* a trial repeats no warning */
    uint64_t limit, whole_need;
    uint64_t process_limit;
    ferry_error *error;
} search;

/* ---- Fetches ---- */

static int32_t output_value(const ferry_entry *entry, const char *name) {
    size_t at = 0;
    while (strcmp(entry->outputs.items[at].name, name) != 0) {
        at++;
    }
    return entry->outputs.items[at].value;
}

static ferry_status lay_out_fetch(const search *search, const row_map *map, size_t index) {
    const char *name = search->model->training->fetches[index];
    int32_t value = output_value(map->entry, name);
    const entry_value *fetched = &map->entry->values.items[value];
    const value_rows *rows = &map->values[value];
    if (strcmp(name, LOSS_OUTPUT) == 0) {
        return FERRY_OK;
    }
    if (fetched->node >= 0 && value >= output_value(map->entry, LOSS_OUTPUT)) {
        return FAIL(search->error, FERRY_ERROR_PROGRAM,
                    "'%s' is fetched, and cannot be put together from parts", name);
    }
    if (rows->culprit) {
        return FAIL(search->error, FERRY_ERROR_PROGRAM, "'%s' is fetched, and node '%s' %s rows",
                    name, rows->culprit, rows->mixed ? "mixes" : "may mix");
    }
    size_t run = (size_t)rows_run(&fetched->layout->shape, rows->place);
    search->trainer->layouts[index] = (fetch_layout){fetched->layout->shape, rows->place.axis,
                                                     run * ferry_type_size(fetched->layout->type)};
    return FERRY_OK;
}

/* `entry` runs the whole of this rank's share. */
static ferry_status lay_out_fetches(const search *search, ferry_entry *entry) {
    ferry_trainer *trainer = search->trainer;
    size_t count = search->model->training->fetch_count;
    zone zone = {.hooks = &search->quiet};
    row_map map = {entry, &zone, .rows = dataset_full_share(&trainer->training.data)};
    trainer->layouts = ZONE_ARRAY(&trainer->zone, fetch_layout, count);
    count = map.rows > 1 ? count : 0;
    ferry_status status = trainer->layouts && (count == 0 || rows_follow(&map))
                              ? FERRY_OK
                              : FAIL_MEMORY(search->error);
    for (size_t index = 0; status == FERRY_OK && index < count; index++) {
        status = lay_out_fetch(search, &map, index);
    }
    zone_release(&zone);
    return status;
}

/* ---- The largest parts that fit ---- */

static void set_part(ferry_trainer *trainer, int64_t rows) {
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        int64_t batch = dataset_full_share(&trainer->splits[at].data);
        /* As few parts as that allows, and as even. */
        int64_t parts = (batch + rows - 1) / rows;
        trainer->splits[at].data.part = parts ? (batch + parts - 1) / parts : 0;
    }
}

static phrase need_phrase(const search *search, uint64_t need) {
    phrase words;
    (void)snprintf(words.text, sizeof words.text, "cpu needs at least %" PRIu64 " bytes", need);
    return search->limit == search->process_limit ? process_need_phrase(need) : words;
}

static ferry_status explain_refusal(const search *search, ferry_status status) {
    if (status == FERRY_OK || status == FERRY_ERROR_MEMORY || !search->error) {
        return status == FERRY_OK ? FERRY_OK : FERRY_ERROR_MEMORY;
    }
    return FAIL(search->error, FERRY_ERROR_MEMORY,
                "%s, but may use only %" PRIu64 "; the batch cannot be split, because %s",
                need_phrase(search, search->whole_need).text, search->limit,
                search->error->message);
}

static ferry_status measure_whole(search *search) {
    built_program whole;
    ferry_status status = trainer_build(search->trainer, search->model, search->options,
                                        &search->quiet, &whole, search->error);
    if (status == FERRY_OK) {
        status = compile_measure(whole.program, search->options, &search->whole_need,
                                 &search->limit, search->error);
    }
    if (status == FERRY_OK && search->whole_need > search->limit) {
        status = explain_refusal(search, lay_out_fetches(search, whole.training));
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
            compile_measure(built.program, search->options, need, &search->limit, search->error);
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
        return FAIL(search->error, FERRY_ERROR_MEMORY, "%s, %s, but may use only %" PRIu64,
                    need_phrase(search, helps ? need : search->whole_need).text,
                    helps ? "with one row at a time" : "which splitting the batch does not lessen",
                    search->limit);
    }
    int64_t fits = 1;
    int64_t fails = 0;
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        int64_t rows = dataset_full_share(&trainer->splits[at].data);
        fails = rows > fails ? rows : fails;
    }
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
    return options->arena || process_limit_of(options);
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
    search.process_limit = process_limit_of(&own);
    if (search.process_limit) {
        footprint_measure_images(trainer);
    }
    TRY(measure_whole(&search));
    return search.whole_need <= search.limit ? FERRY_OK : choose_parts(&search);
}
