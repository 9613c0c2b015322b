/* Loads a model, applies it at its own batch and at another, and builds its gradients. */
#include <ferry/ferry.h>
#include <ferry/onnx.h>

enum {
    MAX_PORTS = 64,
    MAX_CONSTANT_COUNT = 16
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static ferry_value make_input(ferry_entry *entry, const ferry_onnx_tensor *input, int64_t batch) {
    static const int64_t zeros[MAX_CONSTANT_COUNT];
    ferry_shape shape = input->shape.rank < 0 ? FERRY_SHAPE(2, 3) : input->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = shape.dims[axis] < 0 ? 2 : shape.dims[axis];
    }
    if (input->decides_shape && ferry_shape_count(&shape) <= MAX_CONSTANT_COUNT) {
        return ferry_constant(entry, input->type, shape, zeros);
    }
    shape.dims[0] = batch ? batch : shape.dims[0];
    return ferry_input(entry, input->name, input->type, shape);
}

static void apply(const ferry_onnx *model, int64_t batch, ferry_onnx_mode mode) {
    ferry_program *program = ferry_program_create(0, NULL);
    ferry_entry *entry = ferry_entry_create(program, "fuzz");
    ferry_value inputs[MAX_PORTS];
    ferry_value results[MAX_PORTS];
    size_t input_count = 0;
    size_t count = 0;
    for (; input_count < MAX_PORTS && ferry_onnx_input(model, input_count); input_count++) {
        inputs[input_count] = make_input(entry, ferry_onnx_input(model, input_count), batch);
    }
    while (count < MAX_PORTS && ferry_onnx_output(model, count)) {
        count++;
    }
    ferry_onnx_apply(model, entry, mode, inputs, input_count, NULL, results, count);
    if (count > 0 && mode == FERRY_ONNX_TRAINING) {
        ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.1);
        ferry_minimize(ferry_sum(results[0], FERRY_ALL_AXES, false), &optimizer);
    }
    ferry_program_destroy(program);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ferry_onnx *model = NULL;
    if (ferry_onnx_parse(data, size, NULL, &model, NULL) != FERRY_OK) {
        return 0;
    }
    apply(model, 0, FERRY_ONNX_TRAINING);
    apply(model, 3, FERRY_ONNX_EVALUATION);
    (void)ferry_onnx_logits(model, NULL);

    const ferry_onnx_tensor *first = ferry_onnx_input(model, 0);
    ferry_onnx_options options =
        FERRY_ONNX_OPTIONS(.classes = 2, .train_from = first ? first->name : NULL, .freeze = "*s");
    ferry_onnx *tuned = NULL;
    if (ferry_onnx_parse(data, size, &options, &tuned, NULL) == FERRY_OK) {
        apply(tuned, 0, FERRY_ONNX_EVALUATION);
    }
    ferry_onnx_destroy(tuned);
    ferry_onnx_destroy(model);
    return 0;
}
