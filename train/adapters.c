#include "train/adapters.h"

#include "devices/devices.h"
#include "executor/runner.h"
#include "formats/lora/choice.h"
#include "formats/onnx/adapters.h"
#include "graph/program.h"
#include "train/checkpoint_format.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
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

/* The model may be destroyed before the trainer. */
static ferry_status copy_imported(adapter_set *set, const adapter_set *imported,
                                  ferry_error *error) {
    set->dropout = imported->dropout;
    set->stabilized = imported->stabilized;
    for (size_t at = 0; at < imported->layers.count; at++) {
        const adapter *layer = &imported->layers.items[at];
        if (!adapters_list_layer(set, layer->layer, layer->inputs, layer->outputs)) {
            return FAIL_MEMORY(error);
        }
        if (layer->rank) {
            lora_attach(set, &set->layers.items[at], layer->rank, layer->alpha);
        }
    }
    return FERRY_OK;
}

ferry_status adapters_choose(ferry_trainer *trainer, const trained_model *model,
                             const ferry_options *options, ferry_error *error) {
    const ferry_training *training = model->training;
    adapter_set *set = &trainer->adapters;
    set->zone = &trainer->zone;
    if (!training->lora) {
        return training->onnx ? copy_imported(set, onnx_adapters(training->onnx), error) : FERRY_OK;
    }
    if (training->onnx) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "an imported model gets its adapters from the `lora` of ferry_onnx_load");
    }
    ferry_lora lora;
    TRY(lora_read_options(training->lora, &lora, error));
    TRY(list_layers(trainer, model, options, error));
    return lora.folder ? peft_open(&lora, set, &trainer->first_adapters, error)
                       : lora_choose(set, &lora, error);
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

/* A layer that the loss does not depend on has no variables, and so loses its adapter. */
static void find_variables(ferry_trainer *trainer, const ferry_onnx *onnx, zone *scratch) {
    map variables = {0};
    const ferry_state_info *state = NULL;
    for (int32_t at = 0; (state = ferry_executor_state(trainer->executor, (size_t)at)); at++) {
        (void)map_put_name(scratch, &variables, state->name, at);
    }
    for (size_t at = 0; at < trainer->adapters.layers.count; at++) {
        adapter *layer = &trainer->adapters.layers.items[at];
        adapted_layer found = {.adapter = layer};
        for (int up = 0; layer->rank && up < 2; up++) {
            const char *name =
                onnx ? onnx_adapter_variable(onnx, layer, up, scratch)
                     : zone_format(scratch, "%s%s", layer->layer, up ? ADAPTER_UP : ADAPTER_DOWN);
            int32_t variable = name ? map_find_name(&variables, name) : -1;
            found.variables[up] = (size_t)variable;
            layer->rank = variable < 0 ? 0 : layer->rank;
        }
        (void)(layer->rank && VECTOR_PUSH(&trainer->zone, &trainer->adapted, found));
    }
}

/* The scales and the dropout are compiled into the step, so no variable shows them. */
static const char *identify(ferry_trainer *trainer) {
    const adapter_set *set = &trainer->adapters;
    uLong checksum = crc32_z(0, (const Bytef *)&set->dropout, sizeof set->dropout);
    for (size_t at = 0; at < trainer->adapted.count; at++) {
        const adapter *layer = trainer->adapted.items[at].adapter;
        checksum = crc32_z(checksum, (const Bytef *)layer->layer, strlen(layer->layer));
        checksum = crc32_z(checksum, (const Bytef *)&layer->scale, sizeof layer->scale);
    }
    const adapter *first = trainer->adapted.items->adapter;
    json_text alpha = {0};
    json_put_real(&trainer->zone, &alpha, first->alpha);
    return zone_format(&trainer->zone,
                       "%s with %zu adapters of rank %" PRId64 " and alpha %.*s (CRC %08lx)",
                       trainer->model_identity, trainer->adapted.count, first->rank,
                       (int)alpha.count, alpha.items ? alpha.items : "", checksum);
}

ferry_status adapters_locate(ferry_trainer *trainer, const ferry_training *training,
                             ferry_error *error) {
    if (trainer->adapters.layers.count == 0) {
        return FERRY_OK;
    }
    zone scratch = {.hooks = &trainer->hooks};
    find_variables(trainer, training->onnx, &scratch);
    bool failed = scratch.failed;
    zone_release(&scratch);
    if (trainer->adapted.count) {
        trainer->model_identity = identify(trainer);
    }
    return failed || trainer->zone.failed ? FAIL_MEMORY(error) : FERRY_OK;
}

/* In the terms of the flags. Where the layers are alike, it does not matter which they are. */
static const char *describe_scales(ferry_trainer *trainer) {
    const adapter *first = trainer->adapted.items->adapter;
    uLong checksum = 0;
    bool alike = true;
    for (size_t at = 0; at < trainer->adapted.count; at++) {
        const adapter *layer = trainer->adapted.items[at].adapter;
        checksum = crc32_z(checksum, (const Bytef *)&layer->scale, sizeof layer->scale);
        alike &= layer->rank == first->rank && layer->scale == first->scale;
    }
    if (!alike) {
        return zone_format(&trainer->zone, "mixed ranks or alphas (CRC %08lx)", checksum);
    }
    json_text alpha = {0};
    json_put_float(&trainer->zone, &alpha,
                   (float)fmax(fmin(first->scale * (double)first->rank, FLT_MAX), -FLT_MAX));
    return zone_format(&trainer->zone, "rank %" PRId64 " and alpha %.*s", first->rank,
                       (int)alpha.count, alpha.items ? alpha.items : "");
}

ferry_status adapters_record(ferry_trainer *trainer, ferry_error *error) {
    if (trainer->adapted.count == 0) {
        return FERRY_OK;
    }
    zone *zone = &trainer->zone;
    VECTOR(ferry_metadata) notes = {0};
    for (const ferry_metadata *note = executor_notes(trainer->executor); note && note->key;
         note++) {
        (void)VECTOR_PUSH(zone, &notes, *note);
    }
    (void)VECTOR_PUSH(zone, &notes, (ferry_metadata){ADAPTERS_KEY, describe_scales(trainer)});
    if (!VECTOR_PUSH(zone, &notes, (ferry_metadata){NULL, NULL}) || zone->failed) {
        return FAIL_MEMORY(error);
    }
    executor_set_notes(trainer->executor, notes.items);
    return FERRY_OK;
}

const ferry_adapter *ferry_trainer_adapter(const ferry_trainer *trainer, size_t index) {
    return trainer && index < trainer->adapted.count ? trainer->adapted.items[index].adapter : NULL;
}
