#include "devices/gpu/runtime.h"

#include "base/element.h"
#include "devices/gpu/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct ferry_kernel {
    ferry_kernel *next;
    int32_t number; /* what its dispatches leave in the fault word */
    const ferry_region *region;
    gpu_index_range indices;
    const gpu_place *places; /* they follow the dispatches */
    size_t dispatch_count;
    gpu_dispatch dispatches[];
};

/* ---- The device ---- */

static void *allocate_on_host(void *context, size_t size, size_t alignment) {
    (void)alignment;
    const ferry_host *host = ((gpu_runtime *)context)->host;
    return host->allocate(host, size);
}

static void free_on_host(void *context, void *memory) {
    const ferry_host *host = ((gpu_runtime *)context)->host;
    host->free(host, memory);
}

static void log_on_host(void *context, ferry_log_level level, const char *message) {
    const ferry_host *host = ((gpu_runtime *)context)->host;
    host->log(host, level, message);
}

ferry_device *gpu_create(const ferry_host *host, const gpu_backend *backend, size_t size) {
    gpu_runtime *gpu = host->allocate(host, size);
    if (gpu) {
        *gpu = (gpu_runtime){
            .host = host, .backend = backend, .driver = "", .ordinal = -1, .cache = -1};
        gpu->hooks = FERRY_HOOKS(.context = gpu, .allocate = allocate_on_host, .free = free_on_host,
                                 .log = log_on_host);
        gpu->zone.hooks = &gpu->hooks;
    }
    return (ferry_device *)gpu;
}

void gpu_destroy(gpu_runtime *gpu) {
    zone_release(&gpu->zone);
    gpu->host->free(gpu->host, gpu);
}

uint64_t gpu_host_time(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void gpu_describe(ferry_device_info *info) {
    static const ferry_pattern patterns[] = {
        {FERRY_FUSION_EPILOGUE, 0, "matmul"},     {FERRY_FUSION_EPILOGUE, 0, "dequantized_matmul"},
        {FERRY_FUSION_EPILOGUE, 0, "conv"},       {FERRY_FUSION_EPILOGUE, 0, "conv_input_grad"},
        {FERRY_FUSION_EPILOGUE, 0, "batch_norm"}, {FERRY_FUSION_UPDATES, 0, NULL},
    };
    info->granularity = FERRY_GRANULARITY_FUSED;
    info->patterns = patterns;
    info->pattern_count = COUNT_OF(patterns);
    info->flags = FERRY_DEVICE_IN_PLACE | FERRY_DEVICE_QUANTIZED;
    info->computed_types = FERRY_TYPE_BIT(FERRY_F32) | TYPES_NARROW | TYPES_COMPLEX;
    info->stored_types = info->computed_types | TYPES_INTEGER | TYPES_BOOL;
}

/* ---- Options ---- */

static ferry_status read_ordinal(const char *text, int *ordinal, ferry_error *error) {
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 4 || text[digits]) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "device must be a number from 0, not '%s'", text);
    }
    for (*ordinal = 0; *text; text++) {
        *ordinal = *ordinal * 10 + (*text - '0');
    }
    return FERRY_OK;
}

int gpu_local_rank(void) {
    /* Open MPI's, MPICH's and Intel MPI's, MVAPICH's, and Slurm's. */
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                        "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"};
    int rank = 0;
    for (size_t at = 0; at < COUNT_OF(names); at++) {
        const char *text = getenv(names[at]);
        if (text && read_ordinal(text, &rank, NULL) == FERRY_OK) {
            break;
        }
    }
    return rank;
}

static ferry_status read_word(const gpu_option *option, const char *text, ferry_error *error) {
    char choices[64] = "";
    for (int at = 0; option->words[at]; at++) {
        if (strcmp(text, option->words[at]) == 0) {
            *option->value = at;
            return FERRY_OK;
        }
        const char *joint = option->words[at + 1] ? ", " : " or ";
        size_t length = strlen(choices);
        (void)snprintf(choices + length, sizeof choices - length, "%s%s", at ? joint : "",
                       option->words[at]);
    }
    return FAIL(error, FERRY_ERROR_ARGUMENT, "%s must be %s, not '%s'", option->key, choices, text);
}

static const gpu_option *find_option(const gpu_option *options, suggestion *key) {
    for (; options->key; options++) {
        if (strcmp(options->key, key->word) == 0) {
            return options;
        }
        suggestion_offer(key, options->key);
    }
    return NULL;
}

ferry_status gpu_read_options(gpu_runtime *gpu, const ferry_device_option *options, size_t count,
                              const gpu_option *own, ferry_error *error) {
    const gpu_option common[] = {
        {"blas", {"auto", "always", "never"}, &gpu->blas}, {"cache", {"0", "1"}, &gpu->cache}, {0}};
    for (size_t at = 0; at < count; at++) {
        suggestion key = {.word = options[at].key};
        const gpu_option *option = find_option(common, &key);
        option = option ? option : find_option(own, &key);
        if (option) {
            TRY(read_word(option, options[at].value, error));
        } else if (strcmp(key.word, "device") == 0) {
            TRY(read_ordinal(options[at].value, &gpu->ordinal, error));
        } else {
            suggestion_offer(&key, "device");
            return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no option '%s'%s", key.word,
                        suggestion_phrase(&key).text);
        }
    }
    return FERRY_OK;
}

/* ---- Kernels ---- */

bool gpu_supports(ferry_device *device, const ferry_node *node, ferry_error *why) {
    return gpu_can_plan((gpu_runtime *)device, node, why);
}

static ferry_kernel *keep_plan(gpu_runtime *gpu, const gpu_plan *plan) {
    size_t dispatches_size = plan->dispatches.count * sizeof(gpu_dispatch);
    size_t places_size = plan->places.count * sizeof(gpu_place);
    ferry_kernel *kernel =
        heap_allocate(&gpu->hooks, sizeof *kernel + dispatches_size + places_size);
    if (!kernel) {
        return NULL;
    }
    *kernel = (ferry_kernel){gpu->kernels,  plan->number, plan->region,
                             plan->indices, NULL,         plan->dispatches.count};
    if (plan->dispatches.count) {
        memcpy(kernel->dispatches, plan->dispatches.items, dispatches_size);
        kernel->places =
            memcpy(&kernel->dispatches[plan->dispatches.count], plan->places.items, places_size);
    }
    gpu->kernels = kernel;
    return kernel;
}

ferry_status gpu_prepare(ferry_device *device, const ferry_region *region, ferry_kernel **kernel,
                         size_t *workspace_size, ferry_error *error) {
    gpu_runtime *gpu = (gpu_runtime *)device;
    zone scratch = {.hooks = &gpu->hooks};
    gpu_plan plan = {.gpu = gpu, .zone = &scratch, .region = region, .number = ++gpu->kernels_made};
    ferry_status status = gpu_plan_region(&plan, error);
    if (status == FERRY_OK) {
        *kernel = keep_plan(gpu, &plan);
        *workspace_size = plan.workspace_size;
        status = *kernel ? FERRY_OK : FAIL_MEMORY(error);
    }
    zone_release(&scratch);
    return status;
}

void gpu_release(ferry_device *device, ferry_kernel *kernel) {
    gpu_runtime *gpu = (gpu_runtime *)device;
    ferry_kernel **link = &gpu->kernels;
    while (*link != kernel) {
        link = &(*link)->next;
    }
    *link = kernel->next;
    heap_free(&gpu->hooks, kernel);
}

static gpu_address address_of(gpu_runtime *gpu, gpu_place place, const ferry_binding *bindings,
                              const ferry_binding *workspace) {
    gpu->fault_unread |= place.buffer == PLACE_FAULT;
    const ferry_binding *binding = place.buffer >= 0                 ? &bindings[place.buffer]
                                   : place.buffer == PLACE_WORKSPACE ? workspace
                                                                     : NULL;
    /* An empty binding may have no memory, and some drivers refuse a null buffer. */
    return binding && binding->size ? (gpu_address){binding->memory, binding->offset + place.offset,
                                                    binding->offset, binding->size}
                                    : (gpu_address){gpu->fault, 0, 0, sizeof(int32_t)};
}

static ferry_status launch_dispatch(gpu_runtime *gpu, const gpu_dispatch *dispatch,
                                    const gpu_address *buffers, ferry_error *error) {
    ferry_device *device = (ferry_device *)gpu;
    if (dispatch->kind == DISPATCH_GEMM) {
        return gpu->backend->multiply(device, &dispatch->parameters.gemm, buffers, error);
    }
    if (dispatch->kind == DISPATCH_CONVOLUTION) {
        return gpu->backend->convolve(device, &dispatch->parameters.convolution, buffers, error);
    }
    const gpu_unit *unit = dispatch->kind == DISPATCH_CUSTOM_KERNEL
                               ? &gpu->library.custom.items[dispatch->unit]
                               : &gpu->library.units.items[dispatch->unit];
    if (!unit->function) {
        return FAIL(error, FERRY_ERROR_DEVICE, "%s", gpu->build_failure);
    }
    size_t teams = dispatch->team < unit->group_size ? unit->group_size / dispatch->team : 1;
    gpu_launch launch = {.function = unit->function,
                         .groups = (dispatch->teams + teams - 1) / teams,
                         .group_size = unit->group_size,
                         .buffers = buffers,
                         .buffer_count = dispatch->place_count,
                         .parameters = &dispatch->parameters,
                         .parameter_size = dispatch->parameter_size};
    return gpu->backend->launch(device, &launch, error);
}

ferry_status gpu_launch_kernel(ferry_device *device, ferry_kernel *kernel,
                               const ferry_binding *bindings, const ferry_binding *workspace,
                               ferry_error *error) {
    gpu_runtime *gpu = (gpu_runtime *)device;
    TRY(gpu_library_build(gpu, error));
    for (const gpu_dispatch *dispatch = kernel->dispatches;
         dispatch < kernel->dispatches + kernel->dispatch_count; dispatch++) {
        gpu_address buffers[MOST_KERNEL_BUFFERS];
        for (size_t at = 0; at < dispatch->place_count; at++) {
            buffers[at] =
                address_of(gpu, kernel->places[dispatch->first_place + at], bindings, workspace);
        }
        TRY(launch_dispatch(gpu, dispatch, buffers, error));
    }
    return FERRY_OK;
}

/* The workspace comes after the bindings. */
static const ferry_binding *accessed(const ferry_recorded_launch *launch, size_t at,
                                     bool *written) {
    const ferry_region *region = launch->kernel->region;
    *written = at == region->binding_count || region->buffers[at].written;
    return at < region->binding_count ? &launch->bindings[at] : launch->workspace;
}

bool gpu_launches_conflict(const ferry_recorded_launch *one, const ferry_recorded_launch *other) {
    for (size_t first = 0; first <= one->kernel->region->binding_count; first++) {
        for (size_t second = 0; second <= other->kernel->region->binding_count; second++) {
            bool written[2];
            const ferry_binding *a = accessed(one, first, &written[0]);
            const ferry_binding *b = accessed(other, second, &written[1]);
            if ((written[0] || written[1]) && a->size && b->size && a->memory == b->memory &&
                a->offset < b->offset + b->size && b->offset < a->offset + a->size) {
                return true;
            }
        }
    }
    return false;
}

/* ---- Indices out of range ---- */

ferry_status gpu_post_fault(gpu_runtime *gpu, ferry_error *error) {
    if (gpu->fault_unread) {
        TRY(gpu->backend->read_fault((ferry_device *)gpu, error));
        gpu->fault_unread = false;
    }
    return FERRY_OK;
}

ferry_status gpu_report_fault(gpu_runtime *gpu, bool drained, ferry_error *error) {
    int32_t number = gpu->fault_on_host ? *gpu->fault_on_host : 0;
    if (!number) {
        return FERRY_OK;
    }
    if (drained) {
        TRY(gpu->backend->clear_fault((ferry_device *)gpu, error));
        *gpu->fault_on_host = 0;
    }
    const ferry_kernel *kernel = gpu->kernels;
    while (kernel && kernel->number != number) {
        kernel = kernel->next;
    }
    if (!kernel) {
        return FAIL(error, FERRY_ERROR_DATA, "an index was out of range");
    }
    const ferry_node *node = kernel->region->nodes[0];
    return FAIL(error, FERRY_ERROR_DATA, "node '%s' (%s): %s out of range; it must be %d to %d",
                node->name, node->op, kernel->indices.noun, kernel->indices.low,
                kernel->indices.end - 1);
}
