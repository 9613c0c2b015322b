/* Reading streamed constants during a step. The system is told of each read well ahead, so that the
 * disk works while the kernels do. The read itself is then a copy from the system's cache, which
 * the CPU's threads share. It maps nothing, so only its buffer counts as resident. */
#include "base/element.h"
#include "base/float_mode.h"
#include "executor/executor.h"
#include "memcpy/arena.h"

#include <inttypes.h>

enum {
    AHEAD_SIZE = 16 << 20,
    TASK_SIZE = 128 << 10,
    NARROWED_COUNT = 4096
};

/* Elements of a variable, from the one numbered `first`. */
typedef struct reading {
    const stored_elements *source;
    ferry_type type;
    size_t element; /* its size */
    bool narrowed;  /* it is the copy in f16 of a variable in f32 */
    size_t first, count;
    char *to;
    atomic_bool failed;
    ferry_error *error;
} reading;

static void describe(const ferry_executor *executor, const entry_plan *entry, int32_t tensor,
                     reading *reading) {
    int32_t variable = entry->tensors.items[tensor].variable;
    const plan_variable *declared = &executor->plan->variables.items[variable];
    reading->source = &executor->variables[plan_origin(executor->plan, variable)].source;
    reading->type = declared->info.type;
    reading->element = larger(ferry_type_size(reading->type), 1);
    reading->narrowed = declared->whole;
}

static void describe_read(const ferry_executor *executor, const entry_plan *entry,
                          const plan_action *read, reading *reading) {
    const plan_buffer *buffer = &entry->buffers.items[read->accesses->buffer];
    describe(executor, entry, buffer->tensor, reading);
    reading->first = buffer->first / reading->element;
    reading->count = buffer->size / reading->element;
}

/* It rounds as executor_read_value does, and so as for a constant that does not stream. */
static ferry_status copy_elements(const reading *reading, size_t first, size_t count, char *to,
                                  ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    if (!reading->narrowed) {
        return stored_copy(reading->source, first, count, reading->type, to, error);
    }
    float wide[NARROWED_COUNT];
    for (size_t done = 0; done < count; done += NARROWED_COUNT) {
        size_t length = count - done < NARROWED_COUNT ? count - done : NARROWED_COUNT;
        TRY(stored_copy(reading->source, first + done, length, FERRY_F32, wide, error));
        elements_convert(reading->type, to + done * reading->element, FERRY_F32, wide,
                         (int64_t)length);
    }
    return FERRY_OK;
}

static void read_part(void *context, size_t task) {
    reading *reading = context;
    size_t most = TASK_SIZE / reading->element;
    size_t left = reading->count - task * most;
    ferry_error failure;
    if (copy_elements(reading, reading->first + task * most, left < most ? left : most,
                      reading->to + task * TASK_SIZE, &failure) != FERRY_OK &&
        !atomic_exchange(&reading->failed, true)) {
        *reading->error = failure;
    }
}

static void look_ahead(const ferry_executor *executor, const entry_plan *entry, read_ahead *ahead) {
    for (; ahead->next < entry->actions.count && ahead->size < AHEAD_SIZE; ahead->next++) {
        const plan_action *action = &entry->actions.items[ahead->next];
        if (action->kind == ACTION_READ) {
            reading coming;
            describe_read(executor, entry, action, &coming);
            size_t element = ferry_type_size(coming.source->type);
            mapped_file_expect(coming.source->file,
                               (const char *)coming.source->data + coming.first * element,
                               coming.count * element);
            ahead->size += entry->buffers.items[action->accesses->buffer].size;
        }
    }
}

ferry_status streams_read(const ferry_executor *executor, const entry_plan *entry,
                          const instruction *read, read_ahead *ahead, ferry_error *error) {
    const ferry_binding *bytes = read->bindings;
    look_ahead(executor, entry, ahead);
    ahead->size -= bytes->size;
    look_ahead(executor, entry, ahead);
    reading reading = {.to = host_bytes(bytes->memory) + bytes->offset, .error = error};
    describe_read(executor, entry, read->action, &reading);
    const ferry_host *services = &executor->devices->services.table;
    services->parallel_for(services, (bytes->size + TASK_SIZE - 1) / TASK_SIZE, read_part,
                           &reading);
    return reading.failed ? error->status : FERRY_OK;
}

ferry_status streams_look_up(const ferry_executor *executor, const entry_plan *entry,
                             const instruction *launch, ferry_error *error) {
    const plan_region *region = &entry->regions.items[launch->action->item];
    const ferry_node *node = region->described.nodes[0];
    const ferry_operand *table = &node->inputs[0], *indices = &node->inputs[1];
    const ferry_binding *given = &launch->bindings[indices->buffer];
    const ferry_binding *result = &launch->bindings[node->outputs->buffer];
    int64_t end = table->shape.dims[0];
    int64_t low = entry->nodes.items[region->first_node].looks_from_end ? -end : 0;
    size_t length = (size_t)shape_count_after(&table->shape, 0);
    reading reading;
    describe(executor, entry, region->tensors[table->buffer], &reading);
    char *to = host_bytes(result->memory) + result->offset;
    for (int64_t at = 0, count = ferry_shape_count(&indices->shape); at < count; at++) {
        double index = element_real(indices->type, host_bytes(given->memory) + given->offset,
                                    indices->offset + operand_position(indices, at));
        if (index < (double)low || index >= (double)end) {
            return FAIL(error, FERRY_ERROR_DATA,
                        "node '%s' (%s): index out of range; it must be %" PRId64 " to %" PRId64,
                        node->name, node->op, low, end - 1);
        }
        int64_t row = (int64_t)index + (index < 0 ? end : 0);
        TRY(copy_elements(&reading, (size_t)(table->offset + row * table->strides[0]), length, to,
                          error));
        to += length * ferry_type_size(table->type);
    }
    return FERRY_OK;
}
