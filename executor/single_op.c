/* One op alone. A program of one node checks the request; the driver is then called directly. */
#include "base/float_mode.h"
#include "executor/runner.h"
#include "graph/program.h"
#include "memcpy/arena.h"

#include <ferry/single_op.h>

#include <string.h>

struct ferry_prepared_op {
    ferry_program *program; /* its zone holds all of this */
    device_set devices;
    ferry_node node;
    const ferry_node *nodes[1];
    ferry_region region; /* its buffers are the inputs, then the outputs */
    ferry_tensor_type outputs[MAX_OP_OUTPUTS];
    ferry_binding *bindings; /* for each buffer, then the workspace */
    ferry_kernel *kernel;
    bool has_kernel;
    size_t workspace_size;
    uint64_t version;
};

/* ---- The first phase ---- */

/* Leaves the node as the first of the entry, or an error in the program. */
static const ferry_entry *build(ferry_program *program, const ferry_op_request *request) {
    ferry_entry *entry = ferry_entry_create(program, "single op");
    ferry_value *inputs = build_allocate(entry, request->input_count, sizeof *inputs);
    for (size_t at = 0; inputs && at < request->input_count; at++) {
        inputs[at] = ferry_input(entry, zone_format(&program->zone, "input %zu", at),
                                 request->inputs[at].type, request->inputs[at].shape);
    }
    ferry_apply(entry, request->op, inputs, request->input_count, request->attributes,
                request->attribute_count, NULL, 0);
    return entry;
}

static ferry_status describe(ferry_prepared_op *prepared, const ferry_entry *entry,
                             ferry_error *error) {
    const entry_node *node = &entry->nodes.items[0];
    if (node->op->view) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED,
                    "%s is a view, so no device has a kernel for it", node->op->name);
    }
    zone *zone = &prepared->program->zone;
    size_t count = entry->values.count;
    ferry_operand *operands = ZONE_ARRAY(zone, ferry_operand, count);
    ferry_buffer *buffers = ZONE_ARRAY(zone, ferry_buffer, count);
    prepared->bindings = ZONE_ARRAY(zone, ferry_binding, count + 1);
    if (!operands || !buffers || !prepared->bindings) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < count; at++) {
        operands[at] = value_operand(&entry->values.items[at]);
        buffers[at] = (ferry_buffer){operand_size(&operands[at]), at >= node->input_count, -1};
        if (buffers[at].written) {
            prepared->outputs[at - node->input_count] =
                (ferry_tensor_type){operands[at].type, operands[at].shape};
        }
    }
    op_mark_quantized(node->op, node->attributes, operands, node->input_count,
                      operands + node->input_count);
    prepared->node = op_describe(node->op, node->name, node->attributes, operands,
                                 node->input_count, operands + node->input_count);
    prepared->nodes[0] = &prepared->node;
    prepared->region = (ferry_region){sizeof(ferry_region),  prepared->nodes, 1, buffers, count,
                                      .binding_count = count};
    return FERRY_OK;
}

static ferry_status make_kernel(ferry_prepared_op *prepared, ferry_error *error) {
    const device *device = &prepared->devices.items[0];
    if (!device_runs(device, &prepared->node, error)) {
        return error->status = FERRY_ERROR_UNSUPPORTED;
    }
    error->message[0] = '\0';
    ferry_status status = device->driver->prepare(
        device->handle, &prepared->region, &prepared->kernel, &prepared->workspace_size, error);
    prepared->has_kernel = status == FERRY_OK;
    return device_result(device, prepared->node.op, status, error);
}

static ferry_status prepare(ferry_prepared_op *prepared, const ferry_op_request *request,
                            const ferry_options *given, ferry_error *error) {
    ferry_program *program = prepared->program;
    TRY(options_register_ops(given, program, error));
    const ferry_entry *entry = build(program, request);
    TRY(ferry_program_status(program, error));
    TRY(describe(prepared, entry, error));
    ferry_options options;
    TRY(options_read(given, &options, error));
    options.devices = request->device;
    TRY(devices_open_for(&prepared->devices, &program->ops, &options, &program->hooks, error));
    if (prepared->devices.found_none) {
        return FAIL(error, FERRY_ERROR_UNSUPPORTED, "there is no %s", request->device);
    }
    return make_kernel(prepared, error);
}

static bool is_one_name(const char *device) {
    return device && device[strspn(device, " \t\r\n")] && !strchr(device, ',');
}

ferry_status ferry_op_prepare(const ferry_op_request *given, const ferry_options *options,
                              const ferry_hooks *hooks, ferry_prepared_op **prepared,
                              size_t *workspace_size, ferry_error *error) {
    DEFAULT_FLOAT_MODE();
    if (!prepared || !workspace_size) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "ferry_op_prepare needs places for its results");
    }
    *prepared = NULL;
    ferry_op_request request;
    if (!copy_sized_struct(&request, sizeof request, given) || !is_one_name(request.device) ||
        (request.input_count && !request.inputs) ||
        (request.attribute_count && !request.attributes)) {
        return FAIL(
            error, FERRY_ERROR_ARGUMENT,
            "the request must come from FERRY_OP_REQUEST, name one device, and have each list "
            "that it counts");
    }
    ferry_program *program = ferry_program_create(0, hooks);
    ferry_prepared_op *made = program ? ZONE_ARRAY(&program->zone, ferry_prepared_op, 1) : NULL;
    if (!made) {
        ferry_program_destroy(program);
        return FAIL_MEMORY(error);
    }
    made->program = program;
    ferry_error failure = {.message = ""};
    ferry_status status = prepare(made, &request, options, &failure);
    if (status == FERRY_OK) {
        *prepared = made;
        *workspace_size = made->workspace_size;
    } else {
        ferry_op_release(made);
    }
    return executor_leave(status, &failure, error);
}

const ferry_tensor_type *ferry_op_output(const ferry_prepared_op *prepared, size_t index) {
    return prepared && index < prepared->node.output_count ? &prepared->outputs[index] : NULL;
}

void ferry_op_release(ferry_prepared_op *prepared) {
    if (!prepared) {
        return;
    }
    ferry_error ignored = {.message = ""};
    (void)devices_attach(&prepared->devices, &ignored);
    if (prepared->has_kernel) {
        const device *device = &prepared->devices.items[0];
        device->driver->release(device->handle, prepared->kernel);
    }
    devices_close(&prepared->devices);
    ferry_program_destroy(prepared->program);
}

/* ---- The second phase ---- */

/* Gives each buffer and the workspace their places in one block, and returns its size. */
static size_t assign_offsets(ferry_prepared_op *prepared, size_t workspace_size) {
    const ferry_device_info *info = &prepared->devices.items[0].info;
    size_t alignment = HEAP_ALIGNMENT;
    alignment = info->buffer_alignment > alignment ? info->buffer_alignment : alignment;
    alignment = info->operand_alignment > alignment ? info->operand_alignment : alignment;
    size_t end = 0;
    for (size_t at = 0; at <= prepared->region.buffer_count; at++) {
        bool buffer = at < prepared->region.buffer_count;
        size_t size = buffer ? prepared->region.buffers[at].size : workspace_size;
        end = arena_fit((arena_bounds){0, info->largest_allocation}, end, size);
        prepared->bindings[at] = (ferry_binding){NULL, end, size, buffer ? ++prepared->version : 0};
        end = align_up(end + size + info->tail_padding, alignment);
    }
    return end ? end : 1;
}

/* Waits even after a failure, so that nothing queued outlives the caller's arrays. */
static ferry_status finish(const device *device, const char *action, ferry_status status,
                           ferry_error *error) {
    ferry_error later = {.message = ""};
    if (device->driver->synchronize) {
        ferry_status waited =
            device->driver->synchronize(device->handle, status == FERRY_OK ? error : &later);
        status = status == FERRY_OK ? waited : status;
    }
    return device_result(device, action, status, error);
}

static ferry_status run(const ferry_prepared_op *prepared, const void *const *inputs,
                        void *const *outputs, ferry_error *error) {
    const device *device = &prepared->devices.items[0];
    const ferry_driver *driver = device->driver;
    const ferry_binding *bindings = prepared->bindings;
    const ferry_binding *results = bindings + prepared->node.input_count;
    for (size_t at = 0; at < prepared->node.input_count; at++) {
        if (bindings[at].size) {
            TRY(finish(device, "upload",
                       driver->upload(device->handle, &bindings[at], inputs[at], error), error));
        }
    }
    TRY(finish(device, prepared->node.op,
               driver->launch(device->handle, prepared->kernel, bindings,
                              &bindings[prepared->region.buffer_count], error),
               error));
    for (size_t at = 0; at < prepared->node.output_count; at++) {
        if (results[at].size) {
            TRY(finish(device, "download",
                       driver->download(device->handle, outputs[at], &results[at], error), error));
        }
    }
    return FERRY_OK;
}

static ferry_status check_launch(const ferry_prepared_op *prepared, const void *const *inputs,
                                 void *const *outputs, size_t workspace_size, ferry_error *error) {
    if (!prepared) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no prepared op to launch");
    }
    if (workspace_size < prepared->workspace_size || workspace_size > (size_t)MAX_TENSOR_SIZE) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "%s needs a workspace of %zu bytes, not %zu",
                    prepared->node.op, prepared->workspace_size, workspace_size);
    }
    for (size_t at = 0; at < prepared->region.buffer_count; at++) {
        bool input = at < prepared->node.input_count;
        size_t index = input ? at : at - prepared->node.input_count;
        bool given = input ? inputs && inputs[index] : outputs && outputs[index];
        if (!given && prepared->region.buffers[at].size) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "%s %zu of %s is NULL",
                        input ? "input" : "output", index, prepared->node.op);
        }
    }
    return FERRY_OK;
}

static ferry_status launch(ferry_prepared_op *prepared, const void *const *inputs,
                           void *const *outputs, size_t workspace_size, ferry_error *error) {
    TRY(check_launch(prepared, inputs, outputs, workspace_size, error));
    size_t size = assign_offsets(prepared, workspace_size);
    size_t written = 0;
    for (size_t at = prepared->node.input_count; at < prepared->region.buffer_count; at++) {
        written += prepared->region.buffers[at].size;
    }
    /* No compiled step launches a node with nothing to write, so no kernel has to expect it. */
    if (!written) {
        return FERRY_OK;
    }
    const device *device = &prepared->devices.items[0];
    ferry_memory *block = NULL;
    TRY(devices_attach(&prepared->devices, error));
    TRY(device_result(device, "allocate",
                      device->driver->allocate(device->handle, size, &block, error), error));
    for (size_t at = 0; at <= prepared->region.buffer_count; at++) {
        prepared->bindings[at].memory = block;
    }
    ferry_status status = run(prepared, inputs, outputs, error);
    device->driver->free(device->handle, block);
    return status;
}

ferry_status ferry_op_launch(ferry_prepared_op *prepared, const void *const *inputs,
                             void *const *outputs, size_t workspace_size, ferry_error *error) {
    STEP_FLOAT_MODE();
    ferry_error failure = {.message = ""};
    return executor_leave(launch(prepared, inputs, outputs, workspace_size, &failure), &failure,
                          error);
}
