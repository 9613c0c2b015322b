/* Meeting a limit on the host's memory: into which parts a batch is split, and whether values are
 * computed again. Parts repeat no arithmetic, so they come first. */
#include "devices/devices.h"
#include "executor/compile.h"
#include "executor/process.h"
#include "graph/rows.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Up to this much, recomputing runs the forward pass once more. Beyond, it begins to run that over
 * and over, and parts do better. */
#define MOST_ADDED_WORK 0.5

enum {
    WHOLE = INT32_MAX /* rows in a part */
};

typedef struct search {
    ferry_trainer *trainer;
    const trained_model *model;
    const ferry_options *options;
    ferry_hooks quiet; /* a trial repeats no warning */
    measurement whole; /* of a batch in one piece */
    uint64_t process_limit;
    ferry_error refusal; /* why the batch cannot be split; or empty */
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
    return search->whole.limit == search->process_limit ? process_need_phrase(need) : words;
}

/* A batch that cannot be split may yet fit. */
static ferry_status note_refusal(search *search, ferry_status status) {
    if (status == FERRY_OK || status == FERRY_ERROR_MEMORY) {
        return status;
    }
    error_format(&search->refusal, status, "%s", search->error->message);
    return FERRY_OK;
}

static bool fits(const measurement *measured) {
    return measured->need <= measured->limit;
}

/* Of parts of at most so many rows. With a `budget` to begin from, values may be computed again. */
static ferry_status measure(search *search, int64_t rows, size_t budget, measurement *measured) {
    built_program built;
    set_part(search->trainer, rows);
    search->trainer->activation_budget = budget;
    ferry_status status = trainer_build(search->trainer, search->model, search->options,
                                        &search->quiet, &built, search->error);
    if (status == FERRY_OK) {
        status = compile_measure(built.program, search->options, budget, measured, search->error);
    }
    if (status == FERRY_OK && rows == WHOLE && !budget && !fits(measured)) {
        status = note_refusal(search, lay_out_fetches(search, built.training));
    }
    ferry_program_destroy(built.program);
    return rows == WHOLE ? status : note_refusal(search, status);
}

static void settle(ferry_trainer *trainer, int64_t rows, size_t budget) {
    set_part(trainer, rows);
    trainer->activation_budget = budget;
}

static int64_t largest_share(const ferry_trainer *trainer) {
    int64_t most = 1;
    for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
        int64_t rows = dataset_full_share(&trainer->splits[at].data);
        most = rows > most ? rows : most;
    }
    return most;
}

/* One row is known to fit. */
static ferry_status choose_parts(search *search) {
    int64_t enough = 1, fails = largest_share(search->trainer);
    while (fails - enough > 1) {
        int64_t rows = enough + (fails - enough) / 2;
        measurement parts = {UINT64_MAX, .limit = 0};
        TRY(measure(search, rows, 0, &parts));
        *(fits(&parts) ? &enough : &fails) = rows;
    }
    settle(search->trainer, enough, 0);
    return FERRY_OK;
}

static ferry_status refuse(const search *search, uint64_t whole, uint64_t single) {
    uint64_t limit = search->whole.limit;
    if (search->refusal.message[0]) {
        return FAIL(search->error, FERRY_ERROR_MEMORY,
                    "%s, but may use only %" PRIu64 "; the batch cannot be split, because %s",
                    need_phrase(search, whole).text, limit, search->refusal.message);
    }
    /* The sums of the gradients may take more than small parts save. */
    return FAIL(search->error, FERRY_ERROR_MEMORY, "%s, %s, but may use only %" PRIu64,
                need_phrase(search, single < whole ? single : whole).text,
                single < whole ? "with one row at a time"
                               : "which splitting the batch does not lessen",
                limit);
}

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* A trial takes time, so one row is first tried only if its share of the activations might fit. */
static ferry_status choose(search *search) {
    const measurement *plain = &search->whole;
    measurement whole, single = {UINT64_MAX, .limit = 0}, thinned = single;
    uint64_t saving =
        plain->activations - plain->activations / (uint64_t)largest_share(search->trainer);
    bool tried = !plain->activations || plain->need - plain->limit <= saving + saving / 16;
    if (tried && !search->refusal.message[0]) {
        TRY(measure(search, 1, 0, &single));
    }
    if (fits(&single)) {
        return choose_parts(search);
    }
    TRY(measure(search, WHOLE, plain->budget, &whole));
    bool suffices = fits(&whole) && whole.added_work <= MOST_ADDED_WORK;
    if (!suffices && !tried && !search->refusal.message[0]) {
        TRY(measure(search, 1, 0, &single));
    }
    if (fits(&single)) {
        return choose_parts(search);
    }
    if (!suffices && !search->refusal.message[0]) {
        TRY(measure(search, 1, single.budget, &thinned));
    }
    if (fits(&thinned) && (!fits(&whole) || thinned.added_work < whole.added_work)) {
        settle(search->trainer, 1, thinned.budget);
    } else if (fits(&whole)) {
        settle(search->trainer, WHOLE, whole.budget);
    } else {
        return refuse(search, least(whole.need, plain->need), least(thinned.need, single.need));
    }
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
    settle(trainer, WHOLE, 0);
    if (!limits_host(&own)) {
        return FERRY_OK;
    }
    search search = {trainer, model, options, trainer->hooks,
                     .error = error ? error : &(ferry_error){0}};
    search.quiet.log = NULL;
    search.process_limit = process_limit_of(&own);
    if (search.process_limit) {
        footprint_measure_images(trainer);
    }
    TRY(measure(&search, WHOLE, 0, &search.whole));
    return fits(&search.whole) ? FERRY_OK : choose(&search);
}
