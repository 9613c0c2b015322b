/* One forward pass of an ONNX model on the CPU, as a step.
 *
 * usage: inference MODEL THREADS FOLDER LENGTH...
 *
 * Every input has the given shape, and its bytes in FOLDER/NAME.bin. The first output, which is
 * f32, goes to FOLDER/ferry.bin. */
#include "bench/timing.h"

#include <ferry/ferry.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_INPUTS = 4,
    FIRST_LENGTH = 4 /* among the arguments */
};

typedef struct inference {
    ferry_executor *executor;
    ferry_feed feeds[MOST_INPUTS];
    size_t feed_count;
    ferry_fetch result;
} inference;

static double step(void *context) {
    inference *run = context;
    ferry_error error;
    require(ferry_run(run->executor, "forward", run->feeds, run->feed_count, &run->result, 1,
                      &error) == FERRY_OK,
            error.message);
    return *(const float *)run->result.data;
}

static void *allocate(size_t size) {
    void *memory = size ? malloc(size) : NULL;
    if (!memory) {
        (void)fputs("an array is empty, or too large\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

static FILE *open_array(const char *folder, const char *name, const char *mode) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s.bin", folder, name);
    FILE *file = fopen(path, mode);
    require(file, "an array's file cannot be opened");
    return file;
}

static ferry_feed read_feed(const char *folder, const ferry_onnx_tensor *input, ferry_shape shape) {
    size_t size = (size_t)ferry_shape_count(&shape) * ferry_type_size(input->type);
    void *data = allocate(size);
    FILE *file = open_array(folder, input->name, "rb");
    require(fread(data, size, 1, file) == 1 && fclose(file) == 0, "an input is too short");
    return (ferry_feed){input->name, data, size};
}

static void compile(inference *run, char **words, ferry_shape shape) {
    ferry_error error;
    ferry_onnx *model = NULL;
    require(ferry_onnx_load(words[1], NULL, NULL, &model, &error) == FERRY_OK, error.message);
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "forward");
    ferry_value inputs[MOST_INPUTS];
    for (const ferry_onnx_tensor *input; (input = ferry_onnx_input(model, run->feed_count));) {
        require(run->feed_count < MOST_INPUTS, "the model has too many inputs");
        inputs[run->feed_count] = ferry_input(entry, input->name, input->type, shape);
        run->feeds[run->feed_count++] = read_feed(words[3], input, shape);
    }
    ferry_value result;
    ferry_onnx_apply(model, entry, FERRY_ONNX_EVALUATION, inputs, run->feed_count, NULL, &result,
                     1);
    ferry_output(result, "result");
    ferry_shape result_shape = ferry_shape_of(result);
    size_t size = (size_t)ferry_shape_count(&result_shape) * sizeof(float);
    ferry_options options = FERRY_OPTIONS(.devices = "cpu", .threads = strtoul(words[2], NULL, 10));
    require(ferry_compile(program, &options, &run->executor, &error) == FERRY_OK, error.message);
    run->result = (ferry_fetch){"result", allocate(size), size};
    ferry_program_destroy(program);
    ferry_onnx_destroy(model);
}

int main(int count, char **words) {
    if (count <= FIRST_LENGTH || count > FIRST_LENGTH + FERRY_MAX_RANK) {
        (void)fputs("usage: inference MODEL THREADS FOLDER LENGTH...\n", stderr);
        return 2;
    }
    ferry_shape shape = {.rank = count - FIRST_LENGTH};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = strtol(words[FIRST_LENGTH + axis], NULL, 10);
    }
    static inference run;
    compile(&run, words, shape);
    (void)step(&run);
    FILE *file = open_array(words[3], "ferry", "wb");
    require(fwrite(run.result.data, run.result.size, 1, file) == 1 && fclose(file) == 0,
            "the result cannot be written");
    serve(step, &run, "\"version\": \"\"");
    ferry_executor_destroy(run.executor);
    return 0;
}
