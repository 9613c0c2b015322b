/* Building the trainer's program: an entry for each size of batch, over one state. */
#include "devices/devices.h"
#include "train/trainer.h"

#include <string.h>

/* Not "logits", which the model may have given to an output of its own. */
#define TEST_OUTPUT "what the loss takes"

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
        ferry_minimize(loss, &trainer->optimizer);
        TRY(output_fetches(builder->model->training, logits, builder->error));
    } else {
        ferry_output(logits, TEST_OUTPUT);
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

/* `name` is an output of the entry. */
static ferry_fetch add_fetch(zone *zone, runner *runner, const char *name) {
    for (size_t index = 0; index < runner->fetch_count; index++) {
        if (strcmp(runner->fetches[index].name, name) == 0) {
            return runner->fetches[index];
        }
    }
    const ferry_tensor_report *const *output = runner->report->outputs;
    while (strcmp((*output)->name, name) != 0) {
        output++;
    }
    ferry_fetch fetch = {(*output)->name, zone_allocate(zone, (*output)->size, 1), (*output)->size};
    runner->fetches[runner->fetch_count++] = fetch;
    return fetch;
}

static ferry_status make_runner(builder *builder, runner *runner, bool training, bool is_short) {
    zone *zone = &builder->trainer->zone;
    const char *const *names =
        training ? builder->model->training->fetches : (const char *[]){TEST_OUTPUT};
    size_t count = training ? builder->model->training->fetch_count : 1;
    runner->report =
        ferry_executor_report(builder->trainer->executor, entry_name(training, is_short));
    if (!runner->report) {
        return FERRY_OK;
    }
    runner->fetches = ZONE_ARRAY(zone, ferry_fetch, count + 1);
    runner->asked = ZONE_ARRAY(zone, ferry_fetch, count);
    if (!runner->fetches || !runner->asked) {
        return FAIL_MEMORY(builder->error);
    }
    (void)add_fetch(zone, runner, LOSS_OUTPUT);
    for (size_t index = 0; index < count; index++) {
        runner->asked[index] = add_fetch(zone, runner, names[index]);
    }
    return zone->failed ? FAIL_MEMORY(builder->error) : FERRY_OK;
}

static ferry_status build_and_compile(builder *builder, const ferry_options *options) {
    ferry_trainer *trainer = builder->trainer;
    TRY(options_register_ops(options, builder->program, builder->error));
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
