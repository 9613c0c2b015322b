/* Frozen weights that a checkpoint leaves in the model's file. Each is known by its contents, and
 * not by its file's, so a model that is saved over that file with its other weights trained still
 * serves. */
#include "train/checkpoint_format.h"

#include "executor/runner.h"
#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdio.h>

bool unchanged_may_be_left_out(const ferry_executor *executor, const char *path) {
    const plan *plan = executor_plan(executor);
    const mapped_file *checked = NULL;
    for (size_t at = 0; at < plan->state_count; at++) {
        const mapped_file *file = plan->variables.items[at].initial.file;
        if (file && file != checked &&
            (!mapped_file_is_at(file, file->location) || mapped_file_is_at(file, path))) {
            return false;
        }
        checked = file ? file : checked;
    }
    return true;
}

ferry_status unchanged_checksum(ferry_executor *executor, size_t index, phrase *digits,
                                ferry_error *error) {
    const plan_variable *variable = &executor_plan(executor)->variables.items[index];
    uint64_t *known = executor_initial_checksum(executor, index);
    if (!*known) {
        const stored_elements *initial = &variable->initial;
        size_t count = (size_t)ferry_shape_count(&variable->info.shape);
        file_piece bytes = {initial->data, count * ferry_type_size(initial->type), initial->file};
        uint32_t checksum = 0;
        TRY(safetensors_checksum(&bytes, 1, &checksum, error));
        *known = UINT64_C(1) << 32 | checksum;
    }
    (void)snprintf(digits->text, sizeof digits->text, "%08" PRIx32, (uint32_t)*known);
    return FERRY_OK;
}
