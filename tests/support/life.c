#include "tests/support/life.h"

#include "tests/support/nets.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum {
    BATCH = 4
};

static ferry_status import(life *life, ferry_error *error) {
    return ferry_onnx_load("tests/onnx/families/mlp.default.onnx", NULL, life->hooks, &life->model,
                           error);
}

static ferry_status build(life *life, ferry_error *error) {
    ferry_program *program = ferry_program_create(7, life->hooks);
    ferry_entry *train = ferry_entry_create(program, "train");
    ferry_shape shape = ferry_onnx_input(life->model, 0)->shape;
    shape.dims[0] = BATCH;
    ferry_value features = ferry_onnx_call(life->model, ferry_input(train, "x", FERRY_F32, shape),
                                           NULL, FERRY_ONNX_TRAINING);
    ferry_value loss = ferry_cross_entropy(ferry_dense(features, "head", 2),
                                           ferry_input(train, "y", FERRY_I64, FERRY_SHAPE(BATCH)));
    ferry_output(loss, "loss");
    ferry_optimizer momentum = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.1);
    ferry_minimize(loss, &momentum);
    ferry_status status = ferry_program_status(program, error);
    if (status == FERRY_OK) {
        life->program = program;
    } else {
        ferry_program_destroy(program);
    }
    return status;
}

static ferry_status compile(life *life, ferry_error *error) {
    return compile_with(life->program, life->options, life->device_options, &life->executor, error);
}

static ferry_status run(life *life, ferry_error *error) {
    return net_try_step(life->executor, 0, &life->loss, error);
}

static ferry_status save(life *life, ferry_error *error) {
    return ferry_save(life->executor, life->checkpoint, NULL, error);
}

static ferry_status save_in_background(life *life, ferry_error *error) {
    ferry_saving *saving = NULL;
    TRY(ferry_save_start(life->executor, life->checkpoint, NULL, &saving, error));
    return ferry_save_finish(saving, error);
}

static ferry_status load(life *life, ferry_error *error) {
    ferry_checkpoint *checkpoint = NULL;
    TRY(ferry_checkpoint_open(life->checkpoint, life->hooks, &checkpoint, error));
    ferry_status status = ferry_checkpoint_restore(checkpoint, life->executor, error);
    ferry_checkpoint_close(checkpoint);
    return status;
}

static ferry_status export(life *life, ferry_error *error) {
    return ferry_onnx_save_part(life->model, life->executor, life->exported, error);
}

static ferry_status reset(life *life, ferry_error *error) {
    return ferry_reset(life->executor, error);
}

const life_stage life_stages[] = {
    {"import", import},
    {"build", build},
    {"compile", compile},
    {"the first step", run},
    {"save", save},
    {"the second step", run},
    {"a save in the background", save_in_background},
    {"the third step", run},
    {"load", load},
    {"the step after a load", run},
    {"export", export},
    {"reset", reset},
};
const size_t life_stage_count = COUNT_OF(life_stages);

void life_end(life *life) {
    ferry_executor_destroy(life->executor);
    ferry_program_destroy(life->program);
    ferry_onnx_destroy(life->model);
    life->executor = NULL;
    life->program = NULL;
    life->model = NULL;
}

ferry_status life_digest(const life *life, uint32_t *digest, ferry_error *error) {
    ferry_status status = FERRY_OK;
    const ferry_state_info *state = NULL;
    *digest = 0;
    for (size_t at = 0; !status && (state = ferry_executor_state(life->executor, at)); at++) {
        unsigned char *bytes = calloc(1, state->size);
        status = ferry_read_state(life->executor, state->name, bytes, state->size, error);
        *digest = (uint32_t)crc32_z(*digest, bytes, state->size);
        free(bytes);
    }
    return status;
}

static uint32_t add_file(uint32_t digest, const char *path) {
    FILE *file = fopen(path, "rb");
    unsigned char chunk[4096];
    for (size_t size = 0; file && (size = fread(chunk, 1, sizeof chunk, file));) {
        digest = (uint32_t)crc32_z(digest, chunk, size);
    }
    ck_assert(!file || fclose(file) == 0);
    return digest;
}

uint32_t life_file_digest(const life *life) {
    return add_file(add_file(0, life->checkpoint), life->exported);
}
