/* Checking that a model gives the same with less padding.
 *
 * The model runs forward on the CPU, on two rows that are made from the data: one that fills the
 * length to be tried, and one of half that. It runs on them padded and trimmed, and the results are
 * compared. The weights that may change are disturbed first, since a layer that starts at zero
 * would hide what comes before it. A very short length is tried too, at which even a maximum over
 * the positions would show the padding. Last, padding_leak.c looks for what rounding hides. */
#include "base/element.h"
#include "base/random.h"
#include "devices/devices.h"
#include "executor/compile.h"
#include "executor/runner.h"
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    PROBE_ROWS = 2,
    SHORTEST_PROBE = 3,
    MAX_COMPARED_CLASSES = 256,
    SMALL_TENSOR = 1 << 16, /* elements */
    NOISE_PERIOD = 4099
};

/* Relative to the largest result, and to how far the results of other rows are. */
#define TOLERANCE 1e-4
#define TOLERANCE_OF_SIGNAL 1e-2

/* An exponential that underflows need not give exactly 0. */
#define GREATEST_LEAK 1e-25
#define LEAK "leak" /* an entry, and its output */

static const char *const outputs[] = {"result", "written state"};

typedef struct probe {
    ferry_trainer *trainer;
    const trained_model *model;
    split *split;
    int64_t lengths[MAX_BUCKETS + 1]; /* to try */
    size_t count;
    zone zone;
    ferry_program *program;
    bool is_wide; /* only some of the last axis is compared */
    trimmed_tensor results[MAX_BUCKETS + 1];
    int64_t leak_length; /* of that entry's rows */
    bool must_run;
    ferry_executor *executor;
    ferry_feed *feeds;
    ferry_error *reason;
} probe;

#define REFUSE(probe, ...) FAIL((probe)->reason, FERRY_ERROR_UNSUPPORTED, __VA_ARGS__)

static ferry_status check_memory(const probe *probe) {
    return probe->zone.failed ? FAIL_MEMORY(probe->reason) : FERRY_OK;
}

static ferry_status refuse_as_dependent(const probe *probe) {
    probe->split->padding.matters = true;
    return REFUSE(probe, "the model's result depends on the padding");
}

/* ---- Building ---- */

static const char *name_entry(probe *probe, int64_t length) {
    const char *name = zone_format(&probe->zone, "%" PRId64 " positions", length);
    return name ? name : "";
}

/* What the model writes becomes an output instead, so that every run starts from the same state. */
static void output_writes(ferry_entry *entry) {
    ferry_value all = ferry_full(entry, FERRY_F32, FERRY_SHAPE(1), 0);
    for (size_t at = 0; entry_ok(entry) && at < entry->states.count; at++) {
        const entry_state *state = &entry->states.items[at];
        int32_t after = entry_value_after(entry, state);
        if (after != state->before) {
            entry->handles.items[state->handle - 1].value = state->before;
            ferry_value written = ferry_cast(handle_wrap(entry, after), FERRY_F32);
            all = ferry_concat((ferry_value[]){all, ferry_reshape(written, FERRY_SHAPE(-1))}, 2, 0);
        }
    }
    ferry_output(all, outputs[1]);
}

static ferry_value apply_model(probe *probe, ferry_entry *entry, int64_t length) {
    ferry_value result = model_apply_to_rows(probe->model, &probe->zone, entry,
                                             padding_trim_data(&probe->split->padding, length),
                                             PROBE_ROWS, probe->split == &probe->trainer->training);
    ferry_shape shape = ferry_shape_of(result);
    if (length == probe->split->padding.length) {
        int64_t last = shape.rank > 1 ? shape.dims[shape.rank - 1] : 0;
        probe->is_wide = last > MAX_COMPARED_CLASSES && last != length;
    }
    return probe->is_wide ? ferry_slice(result, -1, 0, MAX_COMPARED_CLASSES, 1) : result;
}

static ferry_value build_one(probe *probe, int64_t length) {
    ferry_entry *entry = ferry_entry_create(probe->program, name_entry(probe, length));
    ferry_value result = apply_model(probe, entry, length);
    ferry_output(ferry_cast(result, FERRY_F32), outputs[0]);
    output_writes(entry);
    return result;
}

/* For the rows of the shortest length that is tried. */
static void build_leak(probe *probe, const ferry_entry *padded) {
    trimmed_tensor filled = probe->results[probe->count - 1];
    probe->leak_length = leak_choose_length(padded, filled.length, filled.padded_length);
    filled.padded_length = probe->leak_length;
    ferry_entry *entry = ferry_entry_create(probe->program, LEAK);
    ferry_value result = apply_model(probe, entry, probe->leak_length);
    if (build_ok(result)) {
        ferry_output(leak_measure(result, &filled), LEAK);
        output_writes(entry);
    }
}

static ferry_status build(probe *probe, const ferry_options *options, const ferry_hooks *hooks) {
    padding *padding = &probe->split->padding;
    ferry_program_destroy(probe->program);
    TRY(trainer_begin_program(probe->trainer, probe->model, options, hooks, &probe->program,
                              probe->reason));
    ferry_value padded = build_one(probe, padding->length);
    ferry_shape shape = ferry_shape_of(padded);
    for (size_t at = 0; at < probe->count; at++) {
        int64_t length = probe->lengths[at];
        ferry_value trimmed = build_one(probe, length);
        TRY(check_memory(probe));
        TRY(ferry_program_status(probe->program, probe->reason));
        trimmed_tensor *result = &probe->results[at];
        *result = (trimmed_tensor){ferry_shape_of(trimmed), 0, length, padding->length};
        if (!trimmed_find_axes(result, &shape) ||
            (result->axes != 0) != padding_covers(padding, padding->data->input_count)) {
            return REFUSE(probe, "the loss counts the padding too");
        }
        if (!trimmed_find_dropouts(padding, padded.entry, trimmed.entry, length,
                                   &probe->trainer->zone, &probe->must_run)) {
            return probe->trainer->zone.failed ? FAIL_MEMORY(probe->reason)
                                               : REFUSE(probe, "its dropout goes by the length");
        }
        trimmed_keep_dropouts(padding, trimmed.entry, length);
    }
    if (!probe->count) {
        return REFUSE(probe, "the model takes no shorter rows");
    }
    if (probe->must_run) {
        build_leak(probe, padded.entry);
    }
    TRY(check_memory(probe));
    return ferry_program_status(probe->program, probe->reason);
}

/* The CPU alone, within any limits on its memory. */
static ferry_status compile(probe *probe, const ferry_options *given) {
    ferry_options own;
    TRY(options_read(given, &own, probe->reason));
    ferry_memory_limit limits[2];
    ferry_options options =
        FERRY_OPTIONS(.devices = "cpu", .threads = own.threads, .memory_limits = limits,
                      .arena = own.arena, .arena_size = own.arena_size);
    for (size_t at = 0; own.memory_limits && at < own.memory_limit_count; at++) {
        const char *device = own.memory_limits[at].device;
        if (device && (strcmp(device, "cpu") == 0 || strcmp(device, "process") == 0) &&
            options.memory_limit_count < COUNT_OF(limits)) {
            limits[options.memory_limit_count++] = own.memory_limits[at];
        }
    }
    ferry_program *program = probe->program;
    probe->program = NULL;
    ferry_status status = compile_and_destroy(program, &options, &probe->executor, probe->reason);
    if (status == FERRY_ERROR_MEMORY && (options.memory_limit_count || options.arena)) {
        return REFUSE(probe, "there is too little memory to check the model");
    }
    return status;
}

/* ---- Weights ---- */

static size_t count_leading(const float *weights, size_t count, bool zeros) {
    size_t at = 0;
    while (at < count && (weights[at] == 0) == zeros) {
        at++;
    }
    return at;
}

/* A large tensor that has no zero is taken to hide nothing, which saves a copy of it. A frozen one
 * may be a mask, which noise would spoil, but if it is all zeros it may await a file of weights. */
static bool may_hide(const float *weights, size_t count, bool changes) {
    if (!changes) {
        return count && count_leading(weights, count, true) == count;
    }
    return count && (count <= SMALL_TENSOR || count_leading(weights, count, false) < count);
}

/* Adds noise of about a quarter of the weights' own size, but no less than lets a signal through a
 * layer's scale. */
static void disturb(float *weights, size_t count, const float *noise, size_t phase) {
    double sum = 0;
    size_t sampled = 0;
    for (size_t at = 0; at < count; at += 1 + count / NOISE_PERIOD, sampled++) {
        sum += fabsf(weights[at]);
    }
    float scale = (float)fmax(sum / (double)sampled / 2, count > SMALL_TENSOR ? 0.01 : 0.05);
    for (size_t at = 0; at < count; at++) {
        phase = phase + 1 < NOISE_PERIOD ? phase + 1 : 0;
        weights[at] += scale * noise[phase];
    }
}

static ferry_status disturb_one(probe *probe, const ferry_state_info *state, bool changes,
                                const float *noise, size_t phase, zone *scratch) {
    const void *present = NULL;
    size_t count = (size_t)ferry_shape_count(&state->shape);
    bool converts = state->type != FERRY_F32;
    if (converts && !changes && count > SMALL_TENSOR) {
        return FERRY_OK;
    }
    TRY(executor_view_state(probe->executor, state, scratch, &present, probe->reason));
    if (!converts && !may_hide(present, count, changes)) {
        return FERRY_OK;
    }
    float *weights = ZONE_ARRAY(scratch, float, count);
    void *stored = converts ? zone_allocate(scratch, state->size, 1) : weights;
    if (scratch->failed) {
        return FAIL_MEMORY(probe->reason);
    }
    elements_convert(FERRY_F32, weights, state->type, present, (int64_t)count);
    if (!may_hide(weights, count, changes)) {
        return FERRY_OK;
    }
    disturb(weights, count, noise, phase);
    if (converts) {
        elements_convert(state->type, stored, FERRY_F32, weights, (int64_t)count);
    }
    return ferry_write_state(probe->executor, state->name, stored, state->size, probe->reason);
}

static ferry_status disturb_weights(probe *probe, const bool *may_change, size_t count) {
    float *noise = ZONE_ARRAY(&probe->zone, float, NOISE_PERIOD);
    for (size_t at = 0; noise && at < NOISE_PERIOD; at++) {
        noise[at] = (float)(2 * random_uniform(0, at) - 1);
    }
    ferry_status status = check_memory(probe);
    for (size_t index = 0; status == FERRY_OK && index < count; index++) {
        zone scratch = {.hooks = probe->zone.hooks};
        const ferry_state_info *state = ferry_executor_state(probe->executor, index);
        if (is_model_state(state) && type_is(state->type, TYPES_FLOAT)) {
            status = disturb_one(probe, state, may_change[index], noise,
                                 (size_t)(random_bits(1, index) % NOISE_PERIOD), &scratch);
        }
        zone_release(&scratch);
    }
    return status;
}

/* Those that train, and those whose values are yet to be loaded. */
static bool *find_changing(const ferry_program *program, zone *zone) {
    bool *changing = ZONE_ARRAY(zone, bool, program->variables.count);
    for (size_t index = 0; changing && index < program->variables.count; index++) {
        const program_variable *variable = program->variables.items[index];
        bool awaits_values = variable->info.type == FERRY_F32 &&
                             variable->initializer.kind == FERRY_INITIALIZER_CONSTANT;
        changing[index] =
            variable->info.role == FERRY_ROLE_PARAMETER && (variable->trainable || awaits_values);
    }
    return changing;
}

/* ---- Running ---- */

/* Rows of `length` positions, of which `filled` and half as many are the last of the longest row
 * and of the first, repeated if need be. */
static ferry_status make_rows(probe *probe, int64_t filled, int64_t length) {
    const padding *padding = &probe->split->padding;
    const dataset *data = padding->data;
    int64_t rows[PROBE_ROWS] = {probe->split->buckets.longest_row, dataset_row(data, 0)};
    for (size_t at = 0; at < PROBE_ROWS; at++) {
        TRY(padding_avoid_empty(padding, &rows[at], probe->reason));
    }
    const sequence *next = padding->sequences.items, *end = next + padding->sequences.count;
    for (size_t index = 0; index < data->input_count; index++) {
        const field *field = &data->fields[index];
        char *made = (char *)probe->feeds[index].data;
        if (next == end || next->field != index) {
            float *scratch = ZONE_ARRAY(&probe->zone, float, field_scratch_length(field));
            TRY(check_memory(probe));
            TRY(field_read(field, rows, PROBE_ROWS, scratch, made, probe->reason));
            continue;
        }
        size_t size = next->item_size;
        for (int64_t row = 0; row < PROBE_ROWS; row++) {
            int64_t own = 0, wanted = (filled + row) / (row + 1);
            TRY(padding_measure_row(padding, rows[row], &own, probe->reason));
            TRY(field_read(field, &rows[row], 1, padding->scratch, padding->row, probe->reason));
            own = own ? own : 1;
            for (int64_t at = 0; at < length; at++, made += size) {
                size_t from = (size_t)(own - 1 - (wanted - 1 - at) % own);
                memcpy(made, at < wanted ? padding->row + from * size : next->filler, size);
            }
        }
        probe->feeds[index].size = PROBE_ROWS * (size_t)length * size;
        next++;
    }
    return FERRY_OK;
}

static ferry_status run(probe *probe, int64_t filled, int64_t length, ferry_fetch *fetches) {
    const char *name = name_entry(probe, length);
    const ferry_report *report = ferry_executor_report(probe->executor, name);
    for (size_t at = 0; report && at < COUNT_OF(outputs); at++) {
        const ferry_tensor_report *const *output = report->outputs;
        while (strcmp((*output)->name, outputs[at]) != 0) {
            output++;
        }
        size_t size = (*output)->size;
        fetches[at] = (ferry_fetch){outputs[at], zone_allocate(&probe->zone, size, 1), size};
    }
    TRY(check_memory(probe));
    TRY(make_rows(probe, filled, length));
    return ferry_run(probe->executor, name, probe->feeds, probe->split->data.input_count, fetches,
                     COUNT_OF(outputs), probe->reason);
}

/* The greatest difference, or NaN. With no `layout`, the two have one shape. */
static double distance(const ferry_fetch *padded, const ferry_fetch *other,
                       const trimmed_tensor *layout) {
    const float *first = padded->data, *second = other ? other->data : NULL;
    double most = 0;
    for (size_t at = 0; first && at < (other ? other : padded)->size / sizeof(float); at++) {
        size_t place = layout ? (size_t)trimmed_padded_index(layout, (int64_t)at) : at;
        double gap = fabs((double)first[place] - (second ? second[at] : 0));
        most = gap > most || isnan(gap) ? gap : most;
    }
    return most;
}

static ferry_status look_for_leak(probe *probe) {
    float leak = 0;
    TRY(make_rows(probe, probe->lengths[probe->count - 1], probe->leak_length));
    TRY(ferry_run(probe->executor, LEAK, probe->feeds, probe->split->data.input_count,
                  &(ferry_fetch){LEAK, &leak, sizeof leak}, 1, probe->reason));
    return leak <= GREATEST_LEAK ? FERRY_OK : refuse_as_dependent(probe);
}

static ferry_status compare(probe *probe) {
    const dataset *data = &probe->split->data;
    int64_t padded_length = probe->split->padding.length;
    probe->feeds = ZONE_ARRAY(&probe->zone, ferry_feed, data->input_count);
    for (size_t index = 0; probe->feeds && index < data->input_count; index++) {
        size_t size = PROBE_ROWS * data->fields[index].size;
        probe->feeds[index] =
            (ferry_feed){data->fields[index].name, zone_allocate(&probe->zone, size, 1), size};
    }
    ferry_fetch first[COUNT_OF(outputs)] = {{0}}, padded[COUNT_OF(outputs)] = {{0}},
                trimmed[COUNT_OF(outputs)] = {{0}};
    double worst = 0, signal = 0;
    for (size_t at = 0; at < probe->count; at++) {
        TRY(run(probe, probe->lengths[at], padded_length, padded));
        TRY(run(probe, probe->lengths[at], probe->lengths[at], trimmed));
        double gap = distance(&padded[0], &trimmed[0], &probe->results[at]);
        if (!(gap <= TOLERANCE * distance(&trimmed[0], NULL, NULL)) ||
            !(distance(&padded[1], &trimmed[1], NULL) <=
              TOLERANCE * fmax(distance(&trimmed[1], NULL, NULL), 1))) {
            return refuse_as_dependent(probe);
        }
        first[0] = at == 0 ? padded[0] : first[0];
        signal = fmax(signal, distance(&first[0], &padded[0], NULL));
        worst = fmax(worst, gap);
    }
    TRY(look_for_leak(probe));
    if (probe->count == 1) {
        TRY(run(probe, probe->lengths[0] - 1, padded_length, padded));
        signal = distance(&first[0], &padded[0], NULL);
    }
    return worst < TOLERANCE_OF_SIGNAL * signal
               ? FERRY_OK
               : REFUSE(probe, "the model's result hardly depends on its input, so it cannot be "
                               "checked");
}

static ferry_status check(probe *probe, const ferry_options *options, const ferry_hooks *hooks) {
    const buckets *buckets = &probe->split->buckets;
    const padding *padding = &probe->split->padding;
    probe->must_run = !padding->is_promised;
    for (size_t at = probe->must_run ? 0 : buckets->count - 1; at < buckets->count; at++) {
        probe->lengths[probe->count] = buckets->lengths[at];
        probe->count += buckets->lengths[at] < padding->length;
    }
    ferry_status status = FERRY_ERROR_PROGRAM;
    if (probe->must_run && buckets->lengths[buckets->count - 1] > SHORTEST_PROBE) {
        probe->lengths[probe->count++] = SHORTEST_PROBE;
        status = build(probe, options, hooks);
        probe->count -= status != FERRY_OK; /* a window may need more positions */
    }
    TRY(status == FERRY_OK || status == FERRY_ERROR_MEMORY ? status : build(probe, options, hooks));
    if (!probe->must_run) {
        return FERRY_OK;
    }
    size_t variable_count = probe->program->variables.count;
    const bool *changing = find_changing(probe->program, &probe->zone);
    TRY(check_memory(probe));
    TRY(compile(probe, options));
    TRY(disturb_weights(probe, changing, variable_count));
    return compare(probe);
}

ferry_status padding_check(ferry_trainer *trainer, const trained_model *model,
                           const ferry_options *options, split *split, ferry_error *reason) {
    ferry_hooks quiet = trainer->hooks;
    quiet.log = NULL;
    probe probe = {trainer, model, split, .zone.hooks = &quiet, .reason = reason};
    ferry_status status = check(&probe, options, &quiet);
    ferry_executor_destroy(probe.executor);
    ferry_program_destroy(probe.program);
    zone_release(&probe.zone);
    return status;
}
