#include "tests/support/streamed_net.h"

#include "base/element.h"
#include "base/random.h"
#include "formats/file.h"
#include "graph/program.h"
#include "tests/support/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LEVELS_START = STREAMED_TABLE_SIZE,
    LAYERS_START = LEVELS_START + STREAMED_WIDTH * STREAMED_WIDTH,
    LAYER_STEP = STREAMED_LAYER_SIZE + 2, /* so that every other one is misaligned */
    WRITTEN_SIZE = LAYERS_START + STREAMED_LAYERS * LAYER_STEP,
    FILE_SIZE = 5 << 20, /* a smaller file is read whole */
    MOST_ROWS = 256
};

static ferry_type stored_type(int layer) {
    return layer % 3 == 2 ? FERRY_BF16 : FERRY_F32;
}

static void put_numbers(char *to, ferry_type type, size_t count, uint64_t key, double spread) {
    for (size_t at = 0; at < count; at++) {
        float number = 0;
        element_set_real(type, &number, 0, spread * (2 * random_uniform(key, at) - 1));
        memcpy(to + at * ferry_type_size(type), &number, ferry_type_size(type));
    }
}

static mapped_file *write_weights(void) {
    static char bytes[WRITTEN_SIZE];
    const size_t square = (size_t)STREAMED_WIDTH * STREAMED_WIDTH;
    put_numbers(bytes, FERRY_F32, STREAMED_TABLE_SIZE / sizeof(float), 1, 1);
    put_numbers(bytes + LEVELS_START, FERRY_I8, square, 2, 60);
    for (int layer = 0; layer < STREAMED_LAYERS; layer++) {
        put_numbers(bytes + LAYERS_START + (size_t)layer * LAYER_STEP, stored_type(layer), square,
                    3 + (uint64_t)layer, 0.25);
    }
    const char *path = scratch_write("weights", bytes, sizeof bytes);
    ck_assert_int_eq(truncate(path, FILE_SIZE), 0);
    mapped_file *file = NULL;
    ASSERT_OK(file_map(path, false, NULL, &file, &error));
    return file;
}

static void retain_file(void *file) {
    (void)mapped_file_retain(file);
}

static void release_file(void *file) {
    mapped_file_release(file);
}

static ferry_value frozen(ferry_entry *entry, mapped_file *file, const char *name, int64_t rows,
                          size_t start, ferry_type stored) {
    return state_reference(
        entry, name, stored == FERRY_I8 ? stored : FERRY_F32, FERRY_SHAPE(rows, STREAMED_WIDTH),
        (stored_elements){file->data + start, stored, file}, FERRY_ROLE_STATE,
        &(shared_owner){.owner = file, .retain = retain_file, .release = release_file});
}

static ferry_value rounded(ferry_value x, ferry_value scale, ferry_value zero) {
    return ferry_dequantize(ferry_quantize(x, scale, zero, 0, 0, 0), scale, zero, 0, 0, false);
}

ferry_program *streamed_net_create(int64_t rows, const ferry_hooks *hooks) {
    mapped_file *file = write_weights();
    ferry_program *program = ferry_program_create(0, hooks);
    ferry_entry *entry = ferry_entry_create(program, "train");
    ferry_value ids = ferry_input(entry, "ids", FERRY_I64, FERRY_SHAPE(rows));
    ferry_value table = frozen(entry, file, "table", STREAMED_WORDS, 0, FERRY_F32);
    ferry_value scale = ferry_constant(entry, FERRY_F32, FERRY_SCALAR, &(float){1.0F / 128});
    ferry_value zero = ferry_constant(entry, FERRY_I8, FERRY_SCALAR, &(int8_t){0});
    ferry_value levels = frozen(entry, file, "levels", STREAMED_WIDTH, LEVELS_START, FERRY_I8);
    ferry_value x = ferry_matmul(rounded(ferry_gather(table, 0, ids), scale, zero),
                                 ferry_dequantize(levels, scale, zero, 0, 0, false));
    x = ferry_add(x, ferry_parameter(entry, "shift", FERRY_F32, FERRY_SHAPE(STREAMED_WIDTH),
                                     FERRY_NORMAL(0, 0.1)));
    for (int layer = 0; layer < STREAMED_LAYERS; layer++) {
        char name[16];
        (void)snprintf(name, sizeof name, "w%d", layer);
        ferry_value weight = frozen(entry, file, name, STREAMED_WIDTH,
                                    LAYERS_START + (size_t)layer * LAYER_STEP, stored_type(layer));
        x = ferry_tanh(ferry_matmul(x, weight));
    }
    ferry_value last = ferry_slice(table, 0, STREAMED_WORDS - 1, STREAMED_WORDS - 34, -1);
    ferry_value scores = ferry_add(ferry_linear(x, ferry_slice(table, 0, 100, 133, 1), FERRY_NONE),
                                   ferry_linear(ferry_tanh(x), last, FERRY_NONE));
    ferry_value loss = ferry_mean(ferry_mul(scores, scores), FERRY_ALL_AXES, false);
    ferry_output(loss, "loss");
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_MOMENTUM, 0.01);
    ferry_minimize(loss, &optimizer);
    mapped_file_release(file);
    ASSERT_OK(ferry_program_status(program, &error));
    return program;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the run writes through it */
ferry_status streamed_net_step(ferry_executor *executor, int step, float *loss,
                               ferry_error *error) {
    size_t size = ferry_executor_report(executor, "train")->inputs[0]->size;
    int64_t ids[MOST_ROWS];
    for (uint64_t at = 0; at < MOST_ROWS; at++) {
        ids[at] = (int64_t)(random_bits((uint64_t)step, at) % (2 * (uint64_t)STREAMED_WORDS)) -
                  STREAMED_WORDS;
    }
    return ferry_run(executor, "train", &(ferry_feed){"ids", ids, size}, 1,
                     &(ferry_fetch){"loss", loss, sizeof *loss}, 1, error);
}

uint64_t memory_need(const ferry_executor *executor, size_t device) {
    const ferry_memory_report *memory = ferry_executor_report(executor, "train")->memories[device];
    return memory->state_size + memory->activation_size;
}
