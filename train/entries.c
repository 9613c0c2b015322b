/* Building the trainer's program: an entry for each size of batch and each length, over one state.
 */
#include "devices/devices.h"
#include "executor/compile.h"
#include "formats/onnx/added.h"
#include "graph/rebatch.h"
#include "train/accumulators.h"
#include "train/adapters.h"
#include "train/choice.h"
#include "train/trainer.h"

#include <string.h>

typedef struct builder {
    ferry_trainer *trainer;
    trained_model *model;
    ferry_program *program;
    zone zone;
    ferry_error *error;
} builder;

static ferry_value feed_field(ferry_entry *entry, const field *field, int64_t rows) {
    ferry_shape shape = {.rank = field->shape.rank + 1, .dims[0] = rows};
    memcpy(shape.dims + 1, field->shape.dims, (size_t)field->shape.rank * sizeof *shape.dims);
    return ferry_input(entry, field->name, field->type, shape);
}

ferry_value model_apply_to_rows(const trained_model *model, zone *zone, ferry_entry *entry,
                                const dataset *data, int64_t rows, bool training) {
    ferry_value *inputs = ZONE_ARRAY(zone, ferry_value, data->input_count);
    for (size_t index = 0; inputs && index < data->input_count; index++) {
        inputs[index] = feed_field(entry, &data->fields[index], rows);
    }
    return inputs ? model_apply(model, zone, entry, inputs, training) : FERRY_NONE;
}

static void build_update(const ferry_trainer *trainer, ferry_value loss, entry_kind kind,
                         int64_t rows) {
    int64_t all = dataset_share_rows(&trainer->training.data, kind);
    if (rows == all) {
        ferry_minimize(loss, &trainer->optimizer);
    } else {
        (is_part(kind) ? accumulate : accumulate_and_update)(loss, (double)rows / (double)all,
                                                             &trainer->optimizer);
    }
}

static ferry_status build_model(builder *builder, const dataset *data, bool training,
                                entry_kind kind, ferry_entry *entry, int64_t rows,
                                ferry_value *logits) {
    ferry_value *inputs = ZONE_ARRAY(&builder->zone, ferry_value, data->field_count);
    if (!inputs) {
        return FAIL_MEMORY(builder->error);
    }
    for (size_t index = 0; index < data->input_count; index++) {
        inputs[index] = feed_field(entry, &data->fields[index], rows);
    }
    int64_t batch = dataset_batch_rows(data, kind);
    if (rows == batch) {
        *logits = model_apply(builder->model, &builder->zone, entry, inputs, training);
        return FERRY_OK;
    }
    share own = dataset_share(data, batch);
    int64_t first = own.first + own.rows - rows;
    rebatch part = {entry,
                    &builder->zone,
                    batch,
                    rows,
                    is_part(kind) ? ferry_input(entry, FIRST_ROW_INPUT, FERRY_I64, FERRY_SCALAR)
                                  : ferry_constant(entry, FERRY_I64, FERRY_SCALAR, &first),
                    .in_parts = rows < own.rows,
                    .defers_state = is_part(kind)};
    return model_apply_to_share(builder->model, &part, inputs, training, logits, builder->error);
}

static ferry_status build_entry(builder *builder, split *split, size_t bucket, entry_kind kind,
                                built_program *built) {
    ferry_trainer *trainer = builder->trainer;
    builder->model->trimmed = split->buckets.count ? &split->padding : NULL;
    dataset *data = split->buckets.count
                        ? padding_trim_data(&split->padding, split->buckets.lengths[bucket])
                        : &split->data;
    bool training = split == &trainer->training;
    int64_t rows = dataset_entry_rows(data, kind);
    ferry_entry *entry = ferry_entry_create(builder->program,
                                            bucket_entry_name(split, bucket, kind, &builder->zone));
    int64_t batch = dataset_batch_rows(data, kind);
    ferry_distribute(entry, trainer->ranks, dataset_share(data, batch).weight, batch);
    ferry_value logits = FERRY_NONE;
    TRY(build_model(builder, data, training, kind, entry, rows, &logits));
    if (builder->zone.failed) {
        return FAIL_MEMORY(builder->error);
    }
    TRY(ferry_program_status(builder->program, builder->error));
    /* The first build is always of whole batches. */
    TRY(dataset_fit_result(data, builder->model->training, logits, &trainer->zone, builder->error));
    if (training && kind == ENTRY_FULL && bucket == 0) {
        built->training = entry;
        TRY(choice_check_globs(builder->program, &builder->zone, builder->error));
    }
    ferry_value judged = logits;
    ferry_value loss =
        dataset_has_labels(data)
            ? loss_build(trainer->loss, data, logits, feed_field(entry, dataset_labels(data), rows),
                         training ? NULL : &judged)
            : logits;
    trainer->loss_type = ferry_type_of(loss);
    ferry_output(loss, LOSS_OUTPUT);
    if (training) {
        build_update(trainer, loss, kind, rows);
        TRY(output_fetches(builder->model->training, is_part(kind) ? trainer->layouts : NULL,
                           logits, builder->error));
    } else {
        ferry_output(judged, TEST_OUTPUT);
    }
    return ferry_program_status(builder->program, builder->error);
}

static ferry_status build_split(builder *builder, split *split, built_program *built) {
    for (entry_kind kind = ENTRY_FULL; kind < ENTRY_KINDS; kind++) {
        size_t count = kind == ENTRY_FULL || kind == ENTRY_PART ? split->buckets.count : 0;
        for (size_t bucket = 0;
             dataset_batch_rows(&split->data, kind) && (!bucket || bucket < count); bucket++) {
            TRY(build_entry(builder, split, bucket, kind, built));
        }
    }
    builder->model->trimmed = NULL;
    return FERRY_OK;
}

static ferry_status build_inference(builder *builder) {
    const dataset *data = &builder->trainer->training.data;
    int64_t rows = builder->model->training->inference_rows;
    if (rows == 0) {
        return FERRY_OK;
    }
    ferry_entry *entry = ferry_entry_create(builder->program, "infer");
    ferry_output(model_apply_to_rows(builder->model, &builder->zone, entry, data, rows, false),
                 "logits");
    return ferry_program_status(builder->program, builder->error);
}

/* A model in C may add layers to an imported one. A save follows this trace, which is not compiled.
 */
static ferry_status trace_for_saving(builder *builder) {
    const dataset *data = &builder->trainer->training.data;
    if (!added_forget_applications(builder->program) || builder->model->training->onnx) {
        return FERRY_OK;
    }
    ferry_entry *trace = ZONE_ARRAY(&builder->program->zone, ferry_entry, 1);
    if (!trace) {
        return FAIL_MEMORY(builder->error);
    }
    *trace = (ferry_entry){builder->program, .name = "inference"};
    ferry_value logits =
        model_apply_to_rows(builder->model, &builder->zone, trace, data, data->batch, false);
    trace->outputs.count = 0;
    trace->output_names = (map){0};
    ferry_output(logits, "logits");
    return ferry_program_status(builder->program, builder->error);
}

static ferry_status build_all(builder *builder, built_program *built) {
    TRY(build_split(builder, &builder->trainer->training, built));
    TRY(choice_check_trained(builder->model->training, builder->program, builder->error));
    TRY(build_split(builder, &builder->trainer->test, built));
    TRY(build_split(builder, &builder->trainer->validation, built));
    TRY(build_inference(builder));
    TRY(trace_for_saving(builder));
    const bool *written = builder->model->training->keep_best
                              ? frozen_written(builder->program, &builder->zone)
                              : NULL;
    builder->trainer->first_best = written ? builder->program->variables.count : SIZE_MAX;
    if (written) {
        best_declare(built->training, written);
    }
    return cached_entries_build(builder->trainer, builder->model->training, builder->program,
                                &builder->zone, builder->error);
}

ferry_status trainer_begin_program(ferry_trainer *trainer, const trained_model *model,
                                   const ferry_options *options, const ferry_hooks *hooks,
                                   ferry_program **program, ferry_error *error) {
    *program = ferry_program_create(model->training->seed, hooks);
    if (!*program) {
        return FAIL_MEMORY(error);
    }
    TRY(ferry_onnx_expect_pins(*program, options, error));
    TRY(options_register_ops(options, *program, error));
    TRY(choice_begin(model->training, *program, error));
    return adapters_begin(trainer, model->training, *program, error);
}

ferry_status trainer_build(ferry_trainer *trainer, const trained_model *model,
                           const ferry_options *options, const ferry_hooks *hooks,
                           built_program *built, ferry_error *error) {
    *built = (built_program){0};
    TRY(trainer_begin_program(trainer, model, options, hooks, &built->program, error));
    trained_model own = *model;
    builder builder = {trainer, &own, built->program, {.hooks = hooks}, error};
    ferry_status status = build_all(&builder, built);
    zone_release(&builder.zone);
    if (status == FERRY_OK) {
        footprint_reserve(trainer, built->program);
        built->program->activation_budget = trainer->activation_budget;
    }
    return status;
}

ferry_status trainer_compile(ferry_trainer *trainer, const trained_model *model,
                             const ferry_options *options, ferry_error *error) {
    built_program built;
    ferry_status status = trainer_build(trainer, model, options, &trainer->hooks, &built, error);
    if (status != FERRY_OK) {
        ferry_program_destroy(built.program);
        return status;
    }
    TRY(compile_and_destroy(built.program, options, &trainer->executor, error));
    for (entry_kind kind = ENTRY_FULL; kind < ENTRY_KINDS; kind++) {
        for (size_t at = 0; at < COUNT_OF(trainer->splits); at++) {
            TRY(runner_make(trainer, model->training, &trainer->splits[at], kind, error));
        }
    }
    return FERRY_OK;
}
