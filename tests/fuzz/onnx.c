/* Loads a model, applies it at its own batch and at another, builds its gradients, and runs it. */
#include "formats/onnx/call.h"
#include "formats/onnx/photos.h"

#include <ferry/ferry.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_PORTS = 64,
    MAX_INPUT_SIZE = 4096,
    MAX_ALLOCATION = 1 << 22,
    MAX_RUN_ELEMENTS = 1 << 16
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t limit);

static const _Alignas(8) char ZEROS[MAX_INPUT_SIZE];

/* A valid model may ask for any amount of memory, which is not a finding. */
static void *allocate_little(void *context, size_t size, size_t alignment) {
    (void)context;
    void *memory = NULL;
    return size <= MAX_ALLOCATION && posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static const ferry_hooks HOOKS = {sizeof HOOKS, NULL, allocate_little, release, NULL};

static ferry_value make_input(ferry_entry *entry, const ferry_onnx_tensor *input, int64_t batch) {
    ferry_shape shape = input->shape.rank < 0 ? FERRY_SHAPE(2, 3) : input->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = shape.dims[axis] < 0 ? 2 : shape.dims[axis];
    }
    if (input->decides_shape && ferry_shape_count(&shape) <= MAX_INPUT_SIZE / 8) {
        return ferry_constant(entry, input->type, shape, ZEROS);
    }
    shape.dims[0] = batch ? batch : shape.dims[0];
    return ferry_input(entry, input->name, input->type, shape);
}

static void run_if_small(ferry_executor *executor) {
    const ferry_report *report = ferry_executor_report(executor, "fuzz");
    ferry_feed feeds[MAX_PORTS];
    size_t count = 0;
    bool small = true;
    for (; report->inputs[count]; count++) {
        feeds[count] =
            (ferry_feed){report->inputs[count]->name, ZEROS, report->inputs[count]->size};
        small &= feeds[count].size <= MAX_INPUT_SIZE;
    }
    for (const ferry_op_report *const *op = report->ops; *op; op++) {
        small &= ferry_shape_count(&(*op)->shape) <= MAX_RUN_ELEMENTS;
    }
    if (small) {
        (void)ferry_run(executor, "fuzz", feeds, count, NULL, 0, NULL);
    }
}

static void apply(const ferry_onnx *model, int64_t batch, ferry_onnx_mode mode) {
    ferry_program *program = ferry_program_create(0, &HOOKS);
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
    ferry_value loss = ferry_full(entry, FERRY_F32, FERRY_SCALAR, 0);
    for (size_t i = 0; i < count; i++) {
        loss = ferry_add(loss, ferry_sum(ferry_cast(results[i], FERRY_F32), FERRY_ALL_AXES, false));
    }
    ferry_output(loss, "loss");
    ferry_optimizer optimizer = ferry_optimizer_defaults(FERRY_SGD, 0.1);
    if (mode == FERRY_ONNX_TRAINING) {
        ferry_minimize(loss, &optimizer);
    }
    ferry_executor *executor = NULL;
    ferry_options options = FERRY_OPTIONS(.devices = "cpu", .threads = 1, .no_folding = true);
    if (ferry_compile(program, &options, &executor, NULL) == FERRY_OK) {
        run_if_small(executor);
    }
    ferry_executor_destroy(executor);
    ferry_program_destroy(program);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ferry_onnx *model = NULL;
    if (ferry_onnx_parse(data, size, NULL, &HOOKS, &model, NULL)) {
        return 0;
    }
    (void)ferry_onnx_logits(model, NULL);
    const ferry_onnx_tensor *first = ferry_onnx_input(model, 0);
    zone scratch = {.hooks = &HOOKS};
    (void)onnx_choose_photo_preparation(model, first ? first->name : "", 3, false, &scratch,
                                        &(const preparation *){NULL}, NULL);
    zone_release(&scratch);
    ferry_onnx_options options =
        FERRY_ONNX_OPTIONS(.classes = 2, .freeze = "*s", .train_from = first ? first->name : NULL);
    ferry_onnx *tuned = NULL;
    (void)ferry_onnx_parse(data, size, &options, &HOOKS, &tuned, NULL);
    apply(model, 0, FERRY_ONNX_TRAINING);
    apply(tuned ? tuned : model, 3, FERRY_ONNX_EVALUATION);
    ferry_onnx_destroy(tuned);
    ferry_lora lora = FERRY_LORA(.rank = 2, .on = "*");
    options = FERRY_ONNX_OPTIONS(.lora = &lora);
    if (ferry_onnx_parse(data, size, &options, &HOOKS, &tuned, NULL) == FERRY_OK) {
        apply(tuned, 0, FERRY_ONNX_TRAINING);
    }
    ferry_onnx_destroy(tuned);
    ferry_onnx_destroy(model);
    return 0;
}

/* ---- Mutations ----
 * Changed bytes seldom get past the parser, so most mutations change one node or tensor instead. */

static size_t below(unsigned *seed, size_t end) {
    return (size_t)rand_r(seed) % end;
}

static int64_t awkward_number(unsigned *seed) {
    static const int64_t large[] = {INT64_MAX,        INT64_MIN, INT32_MAX, -INT32_MAX,
                                    INT64_C(1) << 32, 1 << 20,   1 << 16,   255,
                                    INT64_C(1) << 39};
    return below(seed, 4) ? (int64_t)below(seed, 14) - 4 : large[below(seed, COUNT_OF(large))];
}

static void change_list(unsigned *seed, int64_t *items, size_t *count) {
    if (*count > 0 && below(seed, 4) == 0) {
        --*count;
    } else if (*count > 0) {
        items[below(seed, *count)] = awkward_number(seed);
    }
}

/* Changes that leave the data its size, as a scale, a zero point or levels of another form have. */
static void change_form(unsigned *seed, Onnx__Tensor *tensor) {
    static const float scales[] = {0, -1, 1e-45F, 3e38F, INFINITY, NAN};
    static const int32_t siblings[][2] = {{2, 3}, {4, 5}, {21, 22}, {1, 6}};
    float scale = scales[below(seed, COUNT_OF(scales))];
    size_t choice = below(seed, 3);
    if (choice == 0 && tensor->n_floats) {
        tensor->floats[below(seed, tensor->n_floats)] = scale;
    } else if (choice == 0 && tensor->raw.len >= sizeof scale) {
        memcpy(tensor->raw.data, &scale, sizeof scale);
    } else if (choice == 1 && tensor->n_dims > 1) {
        tensor->n_dims--;
        tensor->dims[0] =
            (int64_t)((uint64_t)tensor->dims[0] * (uint64_t)tensor->dims[tensor->n_dims]);
    }
    for (size_t i = 0; choice == 2 && i < COUNT_OF(siblings); i++) {
        tensor->type = tensor->type == siblings[i][0]   ? siblings[i][1]
                       : tensor->type == siblings[i][1] ? siblings[i][0]
                                                        : tensor->type;
    }
}

static void change_tensor(unsigned *seed, Onnx__Tensor *tensor) {
    if (below(seed, 2)) {
        change_form(seed, tensor);
        return;
    }
    size_t count = tensor->raw.len / sizeof(int64_t);
    change_list(seed, (void *)tensor->raw.data, &count);
    change_list(seed, tensor->int64s, &tensor->n_int64s);
    if (tensor->n_dims == 1 && tensor->n_int64s > 0) {
        tensor->dims[0] = (int64_t)tensor->n_int64s;
    }
}

static size_t op_count(void) {
    size_t count = 0;
    while (onnx_op_at(count)) {
        count++;
    }
    return count;
}

static void change_node(unsigned *seed, const Onnx__Graph *graph, size_t index) {
    Onnx__Node *node = graph->nodes[index];
    const Onnx__Node *earlier = graph->nodes[below(seed, index + 1)];
    size_t choice = below(seed, 6);
    if (choice < 3 && node->n_attributes > 0) {
        Onnx__Attribute *attribute = node->attributes[below(seed, node->n_attributes)];
        attribute->integer = awkward_number(seed);
        attribute->real = (float)attribute->integer;
        change_list(seed, attribute->integers, &attribute->n_integers);
        if (attribute->tensor) {
            change_tensor(seed, attribute->tensor);
        }
    } else if (choice < 5 && node->n_inputs > 0 && earlier->n_inputs > 0) {
        node->inputs[below(seed, node->n_inputs)] = earlier->inputs[below(seed, earlier->n_inputs)];
    } else {
        const onnx_op *op = onnx_op_at(below(seed, op_count() + 20));
        const char *dot = op ? strrchr(op->name, '.') : NULL;
        node->op = dot ? (char *)dot + 1 : op ? (char *)op->name : earlier->op;
        node->domain = dot ? "com.microsoft" : op ? NULL : earlier->domain;
        node->attributes = earlier->attributes;
        node->n_attributes = op ? 0 : earlier->n_attributes;
    }
}

static void change_input(unsigned *seed, const Onnx__Declaration *input) {
    Onnx__TensorType *type = input->type ? input->type->tensor : NULL;
    if (!type || !type->shape || type->shape->n_dims == 0) {
        return;
    }
    if (below(seed, 4) == 0) {
        type->type = (int32_t)below(seed, 17);
    } else if (below(seed, 4) == 0) {
        type->shape->n_dims--;
    } else {
        type->shape->dims[below(seed, type->shape->n_dims)]->length = awkward_number(seed);
    }
}

static void change_graph(unsigned *seed, Onnx__Graph *graph) {
    size_t choice = below(seed, 8);
    if (choice == 0 && graph->n_inputs > 0) {
        change_input(seed, graph->inputs[below(seed, graph->n_inputs)]);
    } else if (choice == 1 && graph->n_outputs > 0) {
        /* With one output, a fault in one node no longer hides the nodes after it. */
        graph->outputs[0] = graph->outputs[below(seed, graph->n_outputs)];
        graph->n_outputs = 1;
    } else if (choice < 4 && graph->n_initializers > 0) {
        change_tensor(seed, graph->initializers[below(seed, graph->n_initializers)]);
    } else if (graph->n_nodes > 0) {
        change_node(seed, graph, below(seed, graph->n_nodes));
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed) {
    ferry_onnx model = {0};
    size_t changed = 0;
    if (below(&seed, 4) > 0 && onnx_decode(&model, NULL, data, size, NULL) == FERRY_OK) {
        change_graph(&seed, model.file->graph);
        if (onnx__model__get_packed_size(model.file) <= limit) {
            changed = onnx__model__pack(model.file, data);
        }
    }
    zone_release(&model.zone);
    return changed ? changed : LLVMFuzzerMutate(data, size, limit);
}
