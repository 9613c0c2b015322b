/* The model under training, whether it is written in C or imported. */
#include "train/trainer.h"

#include "base/element.h"
#include "base/layout.h"
#include "formats/onnx/fingerprint.h"
#include "formats/onnx/probabilities.h"
#include "graph/program.h"

#include <inttypes.h>
#include <string.h>

enum {
    USUAL_BATCH = 32
};

static ferry_status describe_input(const ferry_onnx_tensor *tensor, ferry_model_input *input,
                                   ferry_error *error) {
    if (tensor->shape.rank == 0 || (tensor->shape.rank == 1 && tensor->decides_shape)) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "the input '%s' is not a batch of rows; export it as a constant", tensor->name);
    }
    *input = (ferry_model_input){.name = tensor->name, .type = tensor->type, .shape.rank = -1};
    if (tensor->shape.rank > 0) {
        input->shape.rank = tensor->shape.rank - 1;
        memcpy(input->shape.dims, tensor->shape.dims + 1,
               (size_t)input->shape.rank * sizeof *input->shape.dims);
    }
    /* Masks and token ids: 0 and 1 are valid for both. */
    input->high = tensor->type == FERRY_I64 || tensor->type == FERRY_I32 ? 2 : 0;
    return FERRY_OK;
}

/* Paddle's scalars have the shape [1], as does a batch of one prediction, and some exporters
 * declare no shape. So those count only where no output has rank 0. NULL for none. */
static const char *first_scalar_output(const ferry_onnx *onnx) {
    const char *single = NULL, *undeclared = NULL;
    const ferry_onnx_tensor *output = NULL;
    for (size_t index = 0; (output = ferry_onnx_output(onnx, index)); index++) {
        const ferry_shape *shape = &output->shape;
        if (!type_is(output->type, TYPES_FLOAT)) {
            continue;
        }
        if (shape->rank == 0) {
            return output->name;
        }
        single = !single && shape->rank == 1 && shape->dims[0] == 1 ? output->name : single;
        undeclared = !undeclared && shape->rank < 0 ? output->name : undeclared;
    }
    return single ? single : undeclared;
}

/* NULL for the first output. */
static const char *loss_input(const ferry_training *training) {
    if (training->loss == FERRY_LOSS_MODEL && !training->loss_input) {
        return first_scalar_output(training->onnx);
    }
    return training->loss_input || training->loss == FERRY_LOSS_MSE
               ? training->loss_input
               : onnx_implied_logits(training->onnx, training->loss == FERRY_LOSS_BCE);
}

static ferry_status describe_onnx(ferry_trainer *trainer, const ferry_training *training,
                                  ferry_model *model, ferry_error *error) {
    const ferry_onnx *onnx = training->onnx;
    if (training->loss_input) {
        TRY(ferry_onnx_find(onnx, training->loss_input, error));
    }
    if (training->loss == FERRY_LOSS_MODEL && !loss_input(training)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "none of the model's outputs is one real number, so it computes no loss; "
                    "export it with one, or name the tensor with --loss-input");
    }
    const char *logits = ferry_onnx_logits(onnx, loss_input(training));
    if (logits && training->loss != FERRY_LOSS_MSE && training->loss != FERRY_LOSS_MODEL) {
        log_message(
            &trainer->hooks, FERRY_LOG_WARNING,
            "the model ends in a Softmax or Sigmoid, and the loss applies its own again; to "
            "train on the logits, use --loss-input '%s'",
            logits);
    }
    size_t count = 0;
    while (ferry_onnx_input(onnx, count)) {
        count++;
    }
    ferry_model_input *inputs = ZONE_ARRAY(&trainer->zone, ferry_model_input, count);
    const char *name = zone_format(&trainer->zone, "ONNX graph %08" PRIx32 "%s%s",
                                   onnx_fingerprint(onnx), training->loss_input ? " up to " : "",
                                   training->loss_input ? training->loss_input : "");
    if (!inputs || !name) {
        return FAIL_MEMORY(error);
    }
    for (size_t index = 0; index < count; index++) {
        TRY(describe_input(ferry_onnx_input(onnx, index), &inputs[index], error));
    }
    *model = FERRY_MODEL(.name = name, .inputs = inputs, .input_count = count);
    return FERRY_OK;
}

ferry_status model_describe(ferry_trainer *trainer, const ferry_training *training,
                            trained_model *model, ferry_error *error) {
    *model = (trained_model){.training = training};
    ferry_model *described = &model->described;
    if (!training->model == !training->onnx) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "training needs either `model` or `onnx`");
    }
    if (training->onnx) {
        TRY(describe_onnx(trainer, training, described, error));
    } else if (!copy_sized_struct(described, sizeof *described, training->model) ||
               !described->apply || training->loss_input) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "a model in C comes from FERRY_MODEL, has `apply`, and takes no `loss_input`");
    }
    if (described->input_count == 0 || !described->inputs) {
        return FAIL(error, FERRY_ERROR_PROGRAM, "the model has no inputs to train on");
    }
    trainer->model_identity = zone_string(&trainer->zone, described->name ? described->name : "");
    return trainer->model_identity ? FERRY_OK : FAIL_MEMORY(error);
}

int64_t model_usual_batch(const trained_model *model) {
    if (model->described.usual_batch) {
        return model->described.usual_batch;
    }
    const ferry_onnx *onnx = model->training->onnx;
    const ferry_shape *shape = onnx ? &ferry_onnx_input(onnx, 0)->shape : NULL;
    return shape && shape->rank > 0 && shape->dims[0] > 1 ? shape->dims[0] : USUAL_BATCH;
}

static bool is_among(const char *name, const char *const *names, size_t count) {
    while (count && strcmp(names[count - 1], name) != 0) {
        count--;
    }
    return count > 0;
}

static ferry_value apply(const trained_model *model, zone *zone, ferry_entry *entry,
                         const ferry_value *inputs, bool is_training) {
    const ferry_training *training = model->training;
    if (entry) {
        entry->program->adapters.training = is_training;
    }
    if (!training->onnx) {
        return model->described.apply(model->described.context, entry, inputs, is_training);
    }
    const char **names = ZONE_ARRAY(zone, const char *, training->fetch_count + 1);
    ferry_value *results = ZONE_ARRAY(zone, ferry_value, training->fetch_count + 1);
    const ferry_onnx_tensor *output = ferry_onnx_output(training->onnx, 0);
    if (!names || !results || (!output && !training->loss_input)) {
        return FERRY_NONE;
    }
    size_t count = 1;
    names[0] = loss_input(training) ? loss_input(training) : output->name;
    for (size_t index = 0; is_training && index < training->fetch_count; index++) {
        const char *name = training->fetches[index];
        if (strcmp(name, LOSS_OUTPUT) != 0 && !is_among(name, names + 1, count - 1) &&
            ferry_onnx_find(training->onnx, name, NULL) == FERRY_OK) {
            names[count++] = name;
        }
    }
    ferry_onnx_apply(training->onnx, entry,
                     is_training ? FERRY_ONNX_TRAINING : FERRY_ONNX_EVALUATION, inputs,
                     model->described.input_count, names, results, count);
    for (size_t index = 1; index < count; index++) {
        ferry_output(results[index], names[index]);
    }
    /* The loss is taken in f32, whatever the model's output is stored in. */
    ferry_type type = ferry_type_of(results[0]);
    return type == FERRY_F16 || type == FERRY_BF16 ? ferry_cast(results[0], FERRY_F32) : results[0];
}

ferry_value model_apply(const trained_model *model, zone *zone, ferry_entry *entry,
                        const ferry_value *inputs, bool training) {
    ferry_value result = apply(model, zone, entry, inputs, training);
    if (model->trimmed) {
        trimmed_keep_dropouts(model->trimmed, entry, model->trimmed->trimmed_length);
    }
    if (model->training->loss != FERRY_LOSS_MODEL) {
        return result;
    }
    ferry_shape shape = ferry_shape_of(result);
    if (!build_ok(result) || result.entry != entry) {
        return build_fail(entry, "model", "its result is missing, or of another entry");
    }
    if (ferry_shape_count(&shape) != 1 || !type_is(ferry_type_of(result), TYPES_FLOAT)) {
        return build_fail(entry, "model", "its loss must be one real number, and not %s %s",
                          ferry_type_name(ferry_type_of(result)), shape_phrase(&shape).text);
    }
    return shape.rank ? ferry_reshape(result, FERRY_SCALAR) : result;
}
