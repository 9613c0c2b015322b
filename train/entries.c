/* Building the trainer's program: an entry for each size of batch, over one state. */
#include "train/trainer.h"

#include "base/text.h"

#include <string.h>

typedef struct builder {
    ferry_trainer *trainer;
    const trained_model *model;
    ferry_program *program;
    zone zone;
    ferry_error *error;
} builder;

static const char *entry_name(bool training, bool is_short) {
    return training ? (is_short ? "train_short" : "train") : (is_short ? "test_short" : "test");
}

static ferry_value feed_field(ferry_entry *entry, const field *field, int64_t rows) {
    ferry_shape shape = {.rank = field->shape.rank + 1, .dims[0] = rows};
    memcpy(shape.dims + 1, field->shape.dims, (size_t)field->shape.rank * sizeof *shape.dims);
    return ferry_input(entry, field->name, field->type, shape);
}

static ferry_value build_loss(ferry_loss loss, ferry_value logits, ferry_value labels) {
    ferry_shape shape = ferry_shape_of(logits);
    if (loss == FERRY_LOSS_CROSS_ENTROPY) {
        shape.rank -= shape.rank > 0;
        return ferry_cross_entropy(logits, ferry_reshape(labels, shape));
    }
    ferry_value target = ferry_reshape(labels, shape);
    return loss == FERRY_LOSS_MSE ? ferry_mse(logits, target) : ferry_bce(logits, target);
}

/* Whether the fetch is one that this file has to provide. */
static bool is_unmet(const ferry_training *training, size_t fetch) {
    const char *name = training->fetches[fetch];
    for (size_t earlier = 0; earlier < fetch; earlier++) {
        if (strcmp(name, training->fetches[earlier]) == 0) {
            return false;
        }
    }
    return !training->onnx || ferry_onnx_find(training->onnx, name, NULL) != FERRY_OK;
}

/* Outputs the fetches that are the optimizer's variables, or else those that are not. */
static void output_variables(const builder *builder, ferry_entry *entry, bool of_optimizer) {
    const ferry_training *training = builder->model->training;
    for (size_t fetch = 0; fetch < training->fetch_count; fetch++) {
        const ferry_state_info *state = NULL;
        for (size_t index = 0; (state = ferry_program_state(builder->program, index)); index++) {
            bool is_optimizers =
                state->role == FERRY_ROLE_SLOT || state->role == FERRY_ROLE_SCHEDULE;
            if (strcmp(state->name, training->fetches[fetch]) == 0 &&
                is_optimizers == of_optimizer && is_unmet(training, fetch)) {
                ferry_output(
                    ferry_state(entry, state->name, state->type, state->shape, FERRY_FILLED(0)),
                    training->fetches[fetch]);
            }
        }
    }
}

static void build_update(const builder *builder, ferry_value logits, ferry_value loss) {
    const ferry_training *training = builder->model->training;
    for (size_t fetch = 0; fetch < training->fetch_count; fetch++) {
        if (strcmp(training->fetches[fetch], LOGITS_OUTPUT) == 0 && is_unmet(training, fetch)) {
            ferry_output(logits, LOGITS_OUTPUT);
        }
    }
    output_variables(builder, loss.entry, false);
    ferry_minimize(loss, &builder->trainer->optimizer);
    output_variables(builder, loss.entry, true);
}

static ferry_status build_entry(builder *builder, dataset *data, bool training, bool is_short) {
    ferry_trainer *trainer = builder->trainer;
    int64_t rows = is_short ? data->rows % data->batch : data->batch;
    ferry_entry *entry = ferry_entry_create(builder->program, entry_name(training, is_short));
    ferry_value *inputs = ZONE_ARRAY(&builder->zone, ferry_value, data->field_count);
    for (size_t index = 0; inputs && index + 1 < data->field_count; index++) {
        inputs[index] = feed_field(entry, &data->fields[index], rows);
    }
    ferry_value logits =
        inputs ? model_apply(builder->model, &builder->zone, entry, inputs, training) : FERRY_NONE;
    if (!inputs || builder->zone.failed) {
        return FAIL_MEMORY(builder->error);
    }
    TRY(ferry_program_status(builder->program, builder->error));
    if (!is_short) {
        TRY(dataset_fit_labels(data, builder->model->training, logits, builder->error));
    }
    if (training && !is_short) {
        TRY(model_choose_trained(builder->model, builder->program, &builder->zone, builder->error));
    }
    ferry_value loss =
        build_loss(trainer->loss, logits, feed_field(entry, dataset_labels(data), rows));
    trainer->loss_type = ferry_type_of(loss);
    ferry_output(loss, LOSS_OUTPUT);
    if (training) {
        build_update(builder, logits, loss);
    } else {
        ferry_output(logits, LOGITS_OUTPUT);
    }
    return ferry_program_status(builder->program, builder->error);
}

static ferry_status build_split(builder *builder, dataset *data, bool training) {
    if (data->rows) {
        TRY(build_entry(builder, data, training, false));
    }
    return data->rows && data->rows % data->batch ? build_entry(builder, data, training, true)
                                                  : FERRY_OK;
}

/* ---- Runners ---- */

static ferry_status add_fetch(builder *builder, runner *runner, const char *name) {
    suggestion nearest = {.word = name};
    for (const ferry_tensor_report *const *output = runner->report->outputs; *output; output++) {
        if (strcmp((*output)->name, name) == 0) {
            void *data = zone_allocate(&builder->trainer->zone, (*output)->size, 1);
            runner->fetches[runner->fetch_count++] =
                (ferry_fetch){(*output)->name, data, (*output)->size};
            return data ? FERRY_OK : FAIL_MEMORY(builder->error);
        }
        suggestion_offer(&nearest, (*output)->name);
    }
    const ferry_onnx *onnx = builder->model->training->onnx;
    if (onnx) {
        TRY(ferry_onnx_find(onnx, name, builder->error));
    }
    suggestion_offer(&nearest, LOGITS_OUTPUT);
    const ferry_state_info *state = NULL;
    for (size_t index = 0; (state = ferry_program_state(builder->program, index)); index++) {
        suggestion_offer(&nearest, state->name);
    }
    return FAIL(builder->error, FERRY_ERROR_ARGUMENT, "there is no tensor '%s' to fetch%s", name,
                suggestion_phrase(&nearest).text);
}

static ferry_status make_runner(builder *builder, runner *runner, bool training, bool is_short) {
    ferry_trainer *trainer = builder->trainer;
    const ferry_training *wishes = builder->model->training;
    runner->report = ferry_executor_report(trainer->executor, entry_name(training, is_short));
    if (!runner->report) {
        return FERRY_OK;
    }
    runner->fetches = ZONE_ARRAY(&trainer->zone, ferry_fetch, wishes->fetch_count + 2);
    if (!runner->fetches) {
        return FAIL_MEMORY(builder->error);
    }
    TRY(add_fetch(builder, runner, LOSS_OUTPUT));
    for (size_t index = 0; training && index < wishes->fetch_count; index++) {
        TRY(add_fetch(builder, runner, wishes->fetches[index]));
    }
    return training ? FERRY_OK : add_fetch(builder, runner, LOGITS_OUTPUT);
}

static ferry_status build_and_compile(builder *builder, const ferry_options *options) {
    ferry_trainer *trainer = builder->trainer;
    TRY(build_split(builder, &trainer->training.data, true));
    TRY(build_split(builder, &trainer->test.data, false));
    TRY(ferry_compile(builder->program, options, &trainer->executor, builder->error));
    TRY(make_runner(builder, &trainer->training.full, true, false));
    TRY(make_runner(builder, &trainer->training.last, true, true));
    TRY(make_runner(builder, &trainer->test.full, false, false));
    return make_runner(builder, &trainer->test.last, false, true);
}

ferry_status trainer_compile(ferry_trainer *trainer, const trained_model *model,
                             const ferry_options *options, ferry_error *error) {
    builder builder = {.trainer = trainer,
                       .model = model,
                       .program = ferry_program_create(model->training->seed, &trainer->hooks),
                       .zone.hooks = &trainer->hooks,
                       .error = error};
    if (!builder.program) {
        return FAIL_MEMORY(error);
    }
    ferry_status status = build_and_compile(&builder, options);
    ferry_program_destroy(builder.program);
    zone_release(&builder.zone);
    return status;
}
