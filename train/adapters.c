#include "train/adapters.h"

#include "devices/devices.h"
#include "formats/lora/choice.h"
#include "graph/program.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

/* A model in C shows its layers only by being built. */
static ferry_status list_in(ferry_program *program, ferry_trainer *trainer,
                            const trained_model *model, ferry_error *error) {
    const dataset *data = &trainer->training.data;
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value *inputs = ZONE_ARRAY(&program->zone, ferry_value, data->input_count);
    if (!entry || !inputs || !text_split(&program->zone, "*", ',', &program->freeze)) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < data->input_count; at++) {
        const field *field = &data->fields[at];
        ferry_shape shape = {.rank = field->shape.rank + 1, .dims[0] = data->batch};
        memcpy(shape.dims + 1, field->shape.dims, (size_t)field->shape.rank * sizeof *shape.dims);
        inputs[at] = ferry_input(entry, field->name, field->type, shape);
    }
    program->adapters = (adapter_use){&trainer->adapters, .lists = true};
    (void)model->described.apply(model->described.context, entry, inputs, true);
    adapters_end_listing(entry);
    return trainer->zone.failed ? (ferry_status)FAIL_MEMORY(error)
                                : ferry_program_status(program, error);
}

static ferry_status list_layers(ferry_trainer *trainer, const trained_model *model,
                                const ferry_options *options, ferry_error *error) {
    ferry_hooks quiet = trainer->hooks;
    quiet.log = NULL;
    ferry_program *program = ferry_program_create(model->training->seed, &quiet);
    ferry_status status =
        program ? options_register_ops(options, program, error) : (ferry_status)FAIL_MEMORY(error);
    if (status == FERRY_OK) {
        status = list_in(program, trainer, model, error);
    }
    ferry_program_destroy(program);
    return status;
}

/* The scales and the dropout are compiled into the step, so no variable shows them. */
static ferry_status identify(ferry_trainer *trainer, ferry_error *error) {
    const adapter_set *set = &trainer->adapters;
    uLong checksum = crc32_z(0, (const Bytef *)&set->dropout, sizeof set->dropout);
    for (const adapter *at = set->layers.items; at < set->layers.items + set->layers.count; at++) {
        if (at->rank && VECTOR_PUSH(&trainer->zone, &trainer->adapted, at)) {
            checksum = crc32_z(checksum, (const Bytef *)at->layer, strlen(at->layer));
            checksum = crc32_z(checksum, (const Bytef *)&at->scale, sizeof at->scale);
        }
    }
    const adapter *first = ferry_trainer_adapter(trainer, 0);
    if (first) {
        trainer->model_identity = zone_format(
            &trainer->zone, "%s with %zu adapters of rank %" PRId64 " (their scales' CRC is %08lx)",
            trainer->model_identity, trainer->adapted.count, first->rank, checksum);
    }
    return trainer->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

ferry_status adapters_choose(ferry_trainer *trainer, const trained_model *model,
                             const ferry_options *options, ferry_error *error) {
    const ferry_training *training = model->training;
    trainer->adapters.zone = &trainer->zone;
    if (!training->lora) {
        return FERRY_OK;
    }
    if (training->onnx) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "an imported model gets its adapters from the `lora` of ferry_onnx_load");
    }
    ferry_lora lora;
    TRY(lora_read_options(training->lora, &lora, error));
    TRY(list_layers(trainer, model, options, error));
    TRY(lora_choose(&trainer->adapters, &lora, error));
    return identify(trainer, error);
}

ferry_status adapters_begin(ferry_trainer *trainer, const ferry_training *training,
                            ferry_program *program, ferry_error *error) {
    if (!training->lora) {
        return FERRY_OK;
    }
    program->adapters.set = &trainer->adapters;
    for (size_t at = 0; at < program->train.count; at++) {
        program->train.items[at] += *program->train.items[at] == '+'; /* each adds, either way */
    }
    return text_split(&program->zone, "*" ADAPTER_DOWN ",*" ADAPTER_UP, ',', &program->train)
               ? FERRY_OK
               : FAIL_MEMORY(error);
}

const ferry_adapter *ferry_trainer_adapter(const ferry_trainer *trainer, size_t index) {
    return trainer && index < trainer->adapted.count ? trainer->adapted.items[index] : NULL;
}
