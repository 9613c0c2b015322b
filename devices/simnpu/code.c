#include "devices/simnpu/code.h"

#include "base/element.h"
#include "base/layout.h"
#include "kernels/custom.h"

enum {
    CORE_COUNT = 8
};

typedef struct stage {
    const ferry_region *region;
    ferry_host_kernel *kernel;
    const ferry_custom_kernel *custom; /* in place of `kernel` */
    ferry_tiling *tiling;
    bool wrong;
} stage;

const ferry_custom_kernel *code_tile(const ferry_node *node, ferry_tiling *tiling,
                                     ferry_error *why) {
    const ferry_custom_kernel *kernel = ferry_custom_kernel_for(node, "simnpu");
    return kernel && kernel->run &&
                   ferry_custom_tile(kernel, node, CORE_COUNT, tiling, why) == FERRY_OK
               ? kernel
               : NULL;
}

static ferry_status prepare_stage(const ferry_host *host, stage *stage, zone *zone,
                                  size_t *workspace_size, ferry_error *error) {
    const ferry_region *region = stage->region;
    if (!region->nodes[0]->custom) {
        return host->prepare_on_host(host, region, &stage->kernel, workspace_size, error);
    }
    stage->tiling = ZONE_ARRAY(zone, ferry_tiling, 1);
    if (!stage->tiling) {
        return FAIL_MEMORY(error);
    }
    stage->custom = code_tile(region->nodes[0], stage->tiling, error);
    *workspace_size = stage->tiling->workspace_size;
    return stage->custom && *workspace_size <= (size_t)MAX_TENSOR_SIZE
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_UNSUPPORTED,
                      "its tiling failed, or asks for too large a workspace");
}

static ferry_status run_stage(const ferry_host *host, const stage *stage, void **buffers,
                              char *workspace, ferry_error *error) {
    if (!stage->custom) {
        return host->run_on_host(host, stage->kernel, buffers, workspace, error);
    }
    kernel_call call = {stage->region->nodes[0], buffers};
    bool in_range = true;
    /* From the last to the first, so that a kernel which counts on their order shows it. */
    for (size_t block = stage->tiling->block_count; block-- > 0;) {
        in_range &= kernel_run_custom(stage->custom->run, &call, stage->tiling, block, workspace);
    }
    return in_range ? FERRY_OK
                    : FAIL(error, FERRY_ERROR_DATA, "node '%s' (%s): an index is out of range",
                           call.node->name, call.node->op);
}

/* One node, to which every buffer of the region is bound. */
static const ferry_region *isolate(const ferry_region *region, size_t index, zone *zone) {
    ferry_region *alone = ZONE_ARRAY(zone, ferry_region, 1);
    ferry_buffer *buffers = ZONE_ARRAY(zone, ferry_buffer, region->buffer_count);
    if (!alone || !buffers) {
        return NULL;
    }
    for (size_t at = 0; at < region->buffer_count; at++) {
        buffers[at] = (ferry_buffer){region->buffers[at].size, false, -1};
    }
    const ferry_node *node = region->nodes[index];
    for (size_t at = 0; at < node->output_count; at++) {
        buffers[node->outputs[at].buffer] = region->buffers[node->outputs[at].buffer];
    }
    *alone =
        (ferry_region){sizeof *alone, &region->nodes[index], 1,
                       buffers,       region->buffer_count,  .binding_count = region->buffer_count};
    return alone;
}

static bool split_by_node(code *code, const settings *settings, zone *zone) {
    const ferry_region *region = code->region;
    code->offsets = ZONE_ARRAY(zone, size_t, region->buffer_count);
    for (size_t at = region->binding_count; code->offsets && at < region->buffer_count; at++) {
        code->offsets[at] = code->scratch_offset;
        code->scratch_offset += align_up(region->buffers[at].size, HEAP_ALIGNMENT);
    }
    for (size_t at = 0; at < region->node_count && !zone->failed; at++) {
        code->stages[at].wrong = names_match(&settings->wrong, region->nodes[at]->op);
        code->stages[at].region = isolate(region, at, zone);
    }
    return !zone->failed;
}

ferry_status code_prepare(code *code, const ferry_host *host, const settings *settings,
                          const ferry_region *region, zone *zone, ferry_error *error) {
    bool split = false;
    for (size_t at = 0; at < region->node_count; at++) {
        split |= region->nodes[at]->custom || names_match(&settings->wrong, region->nodes[at]->op);
    }
    size_t count = split ? region->node_count : 1;
    *code = (struct code){.host = host, .region = region, .stages = ZONE_ARRAY(zone, stage, count)};
    if (!code->stages || (split && !split_by_node(code, settings, zone))) {
        return FAIL_MEMORY(error);
    }
    for (; code->stage_count < count; code->stage_count++) {
        stage *stage = &code->stages[code->stage_count];
        size_t size = 0;
        stage->region = split ? stage->region : region;
        TRY(prepare_stage(host, stage, zone, &size, error));
        size += code->scratch_offset;
        code->workspace_size = size > code->workspace_size ? size : code->workspace_size;
    }
    return FERRY_OK;
}

/* Each real number grows by 1%. Of whole numbers and bools, one in a hundred has a bit flipped. */
static void spoil(const ferry_operand *output, void *data) {
    ferry_type type = output->type;
    for (int64_t at = 0, count = ferry_shape_count(&output->shape); at < count; at++) {
        if (type_is(type, TYPES_FLOAT)) {
            element_set_real(type, data, at, 1.01 * element_real(type, data, at));
        } else if (at % 100 == 0) {
            element_set_integer(type, data, at,
                                element_integer(type, data, at) ^
                                    (output->quantization.bits ? 4 : 1));
        }
    }
}

ferry_status code_run(const code *code, void **buffers, char *workspace, ferry_error *error) {
    const ferry_region *region = code->region;
    for (size_t at = region->binding_count; code->offsets && at < region->buffer_count; at++) {
        buffers[at] = workspace + code->offsets[at];
    }
    for (const stage *stage = code->stages; stage < code->stages + code->stage_count; stage++) {
        TRY(run_stage(code->host, stage, buffers, workspace + code->scratch_offset, error));
        for (size_t at = 0; stage->wrong && at < stage->region->nodes[0]->output_count; at++) {
            const ferry_operand *output = &stage->region->nodes[0]->outputs[at];
            spoil(output, buffers[output->buffer]);
        }
    }
    return FERRY_OK;
}

void code_release(const code *code) {
    for (size_t at = 0; at < code->stage_count; at++) {
        if (code->stages[at].kernel) {
            code->host->release_on_host(code->host, code->stages[at].kernel);
        }
    }
}
