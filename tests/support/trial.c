#include "tests/support/trial.h"

#include "base/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Ops allow other devices more than the CPU's own kernels need at these sizes. */
#define MOST_ERROR 2e-5

enum {
    GUARD_SIZE = 256,
    POISON = 0xff /* a NaN as a float */
};

/* ---- Guarded memory ---- */

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t usable_size(size_t size) {
    return align_up(size + GUARD_SIZE, page_size());
}

static void *guarded_allocate(size_t size) {
    size_t usable = usable_size(size);
    char *pages = mmap(NULL, usable + page_size(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + usable, page_size(), PROT_NONE) != 0) {
        abort();
    }
    return (char *)memset(pages, POISON, usable) + usable - size;
}

static bool guard_is_whole(const void *memory) {
    const unsigned char *guard = (const unsigned char *)memory - GUARD_SIZE;
    return guard[0] == POISON && memcmp(guard, guard + 1, GUARD_SIZE - 1) == 0;
}

static void guarded_free(void *memory, size_t size) {
    munmap((char *)memory + size - usable_size(size), usable_size(size) + page_size());
}

/* ---- Building ---- */

void trial_release(trial *trial) {
    for (size_t buffer = 0; buffer < trial->bindings; buffer++) {
        guarded_free(trial->data[buffer], trial->buffers[buffer].size);
    }
    zone_release(&trial->zone);
}

static void *allocate(trial *trial, size_t size) {
    void *memory = zone_allocate(&trial->zone, 1, size);
    if (!memory) {
        abort();
    }
    return memory;
}

int64_t trial_draw(trial *trial, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(trial->seed, trial->draws++) % (uint64_t)(high - low + 1));
}

int64_t trial_length(trial *trial, int64_t most) {
    int64_t kind = trial_draw(trial, 0, 3);
    int64_t length = trial_draw(trial, 1, kind == 0 && most > 5 ? 5 : most);
    if (kind == 1 && length >= 16) {
        length = length / 16 * 16 + trial_draw(trial, -1, 1);
    }
    return length < most ? length : most;
}

static ferry_operand add_buffer(trial *trial, ferry_type type, const ferry_shape *shape, bool bound,
                                bool written) {
    ferry_operand operand = operand_dense(type, shape);
    size_t buffer = bound ? trial->bindings++ : TRIAL_BINDINGS + trial->inner++;
    if (trial->bindings > TRIAL_BINDINGS || buffer >= TRIAL_BUFFERS) {
        abort();
    }
    trial->buffers[buffer] = (ferry_buffer){operand_size(&operand), written, -1};
    trial->data[buffer] = bound ? guarded_allocate(operand_size(&operand)) : NULL;
    operand.buffer = (int32_t)buffer;
    return operand;
}

ferry_operand trial_input(trial *trial, ferry_type type, ferry_shape shape, double low,
                          double high) {
    ferry_operand operand = add_buffer(trial, type, &shape, true, false);
    int64_t count = ferry_shape_count(&shape) * (type == FERRY_C64 ? 2 : 1);
    for (int64_t at = 0; at < count; at++) {
        double value = low + (high - low) * random_uniform(trial->seed, trial->draws++);
        element_set_real(type == FERRY_C64 ? FERRY_F32 : type, trial->data[operand.buffer], at,
                         type == FERRY_BOOL ? value >= (low + high) / 2 : value);
    }
    return operand;
}

ferry_operand trial_strided_input(trial *trial, ferry_type type, ferry_shape shape) {
    ferry_operand view = {.type = type, .shape = shape};
    int order[FERRY_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t other = trial_draw(trial, 0, axis);
        order[axis] = order[other];
        order[other] = axis;
    }
    int64_t count = 1;
    for (int index = 0; index < shape.rank; index++) {
        static const int64_t steps[] = {1, 1, 1, 1, 2, -1, 0};
        int64_t step = steps[trial_draw(trial, 0, COUNT_OF(steps) - 1)];
        int64_t length = shape.dims[order[index]];
        view.strides[order[index]] = step * count;
        view.offset += step < 0 ? (length - 1) * count : 0;
        count *= step ? length * llabs(step) : 1;
    }
    view.buffer = trial_input(trial, type, FERRY_SHAPE(count), -3, 3).buffer;
    return view;
}

static void *keep(trial *trial, const void *data, size_t size) {
    return size ? memcpy(allocate(trial, size), data, size) : NULL;
}

const ferry_node *trial_node(trial *trial, const char *op, const ferry_attribute *attributes,
                             bool kept, const ferry_operand *inputs, size_t input_count) {
    const op_descriptor *descriptor = op_find(op);
    size_t attribute_count = op_attribute_count(descriptor);
    ferry_attribute *named = keep(trial, attributes, attribute_count * sizeof *attributes);
    op_name_attributes(descriptor, attributes, named);
    op_inference inference = {inputs, input_count, named, .op = descriptor};
    if (op_infer(&inference) != FERRY_OK) {
        return NULL;
    }
    size_t output_count = 1 + descriptor->extra_outputs;
    for (ferry_operand *output = inference.outputs; output < inference.outputs + output_count;
         output++) {
        *output = add_buffer(trial, output->type, &output->shape, kept, true);
    }
    ferry_operand *own = keep(trial, inputs, input_count * sizeof *inputs);
    op_mark_quantized(descriptor, named, own, input_count, inference.outputs);
    ferry_node node = {sizeof node,
                       op,
                       descriptor->revision + 1,
                       zone_format(&trial->zone, "%s_%zu", op, trial->nodes.count),
                       named,
                       attribute_count,
                       own,
                       input_count,
                       keep(trial, inference.outputs, output_count * sizeof *inputs),
                       output_count,
                       NULL};
    const ferry_node *made = keep(trial, &node, sizeof node);
    return VECTOR_PUSH(&trial->zone, &trial->nodes, made) ? made : NULL;
}

void trial_fuse(trial *trial, size_t first, ferry_fusion fusion) {
    (void)VECTOR_PUSH(&trial->zone, &trial->groups,
                      (trial_group){first, trial->nodes.count, fusion});
}

/* ---- Running ---- */

static ferry_status run_region(trial *trial, cpu_runtime *runtime, const ferry_region *region,
                               void *const *buffers) {
    ferry_host_kernel *kernel = NULL;
    TRY(cpu_prepare(runtime, region, region->constants, &kernel, &trial->workspace_size,
                    &trial->error));
    void *workspace = guarded_allocate(trial->workspace_size);
    ferry_status status = cpu_run(runtime, kernel, buffers, workspace, &trial->error);
    if (!guard_is_whole(workspace)) {
        status = FAIL(&trial->error, FERRY_ERROR_INTERNAL, "a write before the workspace");
    }
    guarded_free(workspace, trial->workspace_size);
    cpu_release(runtime, kernel);
    return status;
}

static void *binding(const trial *trial, size_t buffer) {
    int32_t overwritten = trial->buffers[buffer].written ? trial->buffers[buffer].overwrites : -1;
    return trial->data[overwritten < 0 ? buffer : (size_t)overwritten];
}

static ferry_status run_nodes(trial *trial, cpu_runtime *runtime, trial_group nodes) {
    void *buffers[TRIAL_BINDINGS];
    for (size_t buffer = 0; buffer < TRIAL_BINDINGS; buffer++) {
        buffers[buffer] = binding(trial, buffer);
    }
    ferry_region region = {
        sizeof region,         trial->nodes.items + nodes.first, nodes.end - nodes.first,
        trial->buffers,        TRIAL_BINDINGS + trial->inner,    TRIAL_BINDINGS,
        .fusion = nodes.fusion};
    return region.node_count ? run_region(trial, runtime, &region, buffers) : FERRY_OK;
}

ferry_status trial_run(trial *trial, cpu_runtime *runtime) {
    size_t done = 0;
    for (size_t at = 0; at < trial->groups.count; done = trial->groups.items[at++].end) {
        TRY(run_nodes(trial, runtime, (trial_group){done, .end = trial->groups.items[at].first}));
        TRY(run_nodes(trial, runtime, trial->groups.items[at]));
    }
    TRY(run_nodes(trial, runtime, (trial_group){done, .end = trial->nodes.count}));
    for (size_t buffer = 0; buffer < trial->bindings; buffer++) {
        if (!guard_is_whole(trial->data[buffer])) {
            return FAIL(&trial->error, FERRY_ERROR_INTERNAL, "a write before buffer %zu", buffer);
        }
    }
    return FERRY_OK;
}

/* ---- Comparing ---- */

/* The inputs as they are, and room of its own for each output. */
static void **second_buffers(trial *trial) {
    void **buffers = allocate(trial, TRIAL_BUFFERS * sizeof *buffers);
    for (size_t buffer = 0; buffer < TRIAL_BUFFERS; buffer++) {
        const ferry_buffer *about = &trial->buffers[buffer];
        buffers[buffer] = about->written ? allocate(trial, about->size) : trial->data[buffer];
    }
    return buffers;
}

static bool is_close(double actual, double expected, double bound) {
    return actual == expected || (isnan(actual) && isnan(expected)) ||
           fabs(actual - expected) <= bound;
}

/* The index of the first element that is off, or -1. Results of cancellation are held to the
 * magnitude of the inputs, which is about 1. */
static int64_t first_difference(ferry_type type, int64_t count, const void *actual,
                                const void *expected, double tolerance) {
    double largest = 1;
    for (int64_t at = 0; at < count; at++) {
        double size = fabs(element_real(type, expected, at));
        largest = isfinite(size) && size > largest ? size : largest;
    }
    for (int64_t at = 0; at < count; at++) {
        if (!is_close(element_real(type, actual, at), element_real(type, expected, at),
                      tolerance * largest)) {
            return at;
        }
    }
    return -1;
}

static bool output_matches(trial *trial, const ferry_node *node, size_t index, const void *expected,
                           bool exact) {
    const ferry_operand *output = &node->outputs[index];
    const void *actual = binding(trial, (size_t)output->buffer);
    if (memcmp(actual, expected, operand_size(output)) == 0) {
        return true;
    }
    bool pairs = output->type == FERRY_C64;
    ferry_type type = pairs ? FERRY_F32 : output->type;
    double tolerance = exact ? 0 : fmin(op_find(node->op)->tolerance, MOST_ERROR);
    /* Two sums that close may still round to neighbours in 16 bits. */
    tolerance += !tolerance ? 0 : type == FERRY_F16 ? 0x1p-10 : type == FERRY_BF16 ? 0x1p-7 : 0;
    int64_t at = first_difference(type, ferry_shape_count(&output->shape) * (pairs ? 2 : 1), actual,
                                  expected, tolerance);
    if (at >= 0) {
        error_format(&trial->error, FERRY_ERROR_INTERNAL,
                     "%s, output %zu of shape %s: element %" PRId64 " is %.9g, not %.9g",
                     node->name, index, shape_phrase(&output->shape).text, at,
                     element_real(type, actual, at), element_real(type, expected, at));
    }
    return at < 0;
}

static bool run_and_compare(trial *trial, cpu_runtime *runtime, void *const *expected, bool exact) {
    bool same = trial_run(trial, runtime) == FERRY_OK;
    for (size_t index = 0; index < trial->nodes.count; index++) {
        const ferry_node *node = trial->nodes.items[index];
        for (size_t output = 0; same && output < node->output_count; output++) {
            int32_t buffer = node->outputs[output].buffer;
            same = buffer >= TRIAL_BINDINGS ||
                   output_matches(trial, node, output, expected[buffer], exact);
        }
    }
    return same;
}

bool trial_matches_reference(trial *trial, cpu_runtime *runtime) {
    void **expected = second_buffers(trial);
    for (size_t index = 0; index < trial->nodes.count; index++) {
        const ferry_node *node = trial->nodes.items[index];
        op_run_reference(op_find(node->op), &(kernel_call){node, expected});
    }
    return run_and_compare(trial, runtime, expected, false);
}

static ferry_status run_single_node(trial *trial, cpu_runtime *runtime, ferry_node node,
                                    void *const *values) {
    size_t count = node.input_count + node.output_count;
    ferry_operand *operands = allocate(trial, count * sizeof *operands);
    ferry_buffer *buffers = allocate(trial, count * sizeof *buffers);
    void **bound = allocate(trial, count * sizeof *bound);
    for (size_t index = 0; index < count; index++) {
        bool written = index >= node.input_count;
        const ferry_operand *given =
            written ? &node.outputs[index - node.input_count] : &node.inputs[index];
        operands[index] = operand_dense(given->type, &given->shape);
        operands[index].buffer = (int32_t)index;
        buffers[index] = (ferry_buffer){operand_size(given), written, -1};
        bound[index] = written ? values[given->buffer] : allocate(trial, operand_size(given));
        if (!written) {
            operand_gather(given, values[given->buffer], bound[index]);
        }
    }
    node.inputs = operands;
    node.outputs = operands + node.input_count;
    ferry_region region = {sizeof region, &(const ferry_node *){&node}, 1, buffers,
                           count,         .binding_count = count};
    return run_region(trial, runtime, &region, bound);
}

bool trial_matches_single_nodes(trial *trial, cpu_runtime *runtime) {
    void **expected = second_buffers(trial);
    for (size_t index = 0; index < trial->nodes.count; index++) {
        if (run_single_node(trial, runtime, *trial->nodes.items[index], expected) != FERRY_OK) {
            return false;
        }
    }
    return run_and_compare(trial, runtime, expected, true);
}
