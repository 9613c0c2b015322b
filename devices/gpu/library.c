#include "devices/gpu/library.h"

#include "devices/gpu/runtime.h"
#include "devices/gpu/source.h"

#include <string.h>

int32_t gpu_library_add(gpu_runtime *gpu, const char *name, const char *text) {
    gpu_library *library = &gpu->library;
    int32_t index = map_find_name(&library->texts, text);
    if (index >= 0) {
        return index;
    }
    index = (int32_t)library->units.count;
    gpu_unit unit = {.name = name, .text = zone_string(&gpu->zone, text)};
    if (!unit.text || !VECTOR_PUSH(&gpu->zone, &library->units, unit)) {
        return -1;
    }
    return map_put_name(&gpu->zone, &library->texts, unit.text, index) ? index : -1;
}

int32_t gpu_library_add_custom(gpu_runtime *gpu, const char *op, const char *text,
                               size_t group_size) {
    gpu_library *library = &gpu->library;
    for (size_t at = 0; at < library->custom.count; at++) {
        if (strcmp(library->custom.items[at].text, text) == 0) {
            return (int32_t)at;
        }
    }
    gpu_unit unit = {zone_string(&gpu->zone, op), zone_string(&gpu->zone, text), NULL, group_size};
    bool added = unit.name && unit.text && VECTOR_PUSH(&gpu->zone, &library->custom, unit);
    return added ? (int32_t)library->custom.count - 1 : -1;
}

/* Counting from the program's first unit keeps its source, and so its cache entry, the same
 * whatever was built before it. */
static const char *function_name(const gpu_library *library, size_t index, zone *zone) {
    return zone_format(zone, "ferry_%s_%zu", library->units.items[index].name,
                       index - library->built);
}

static const char *program_source(const gpu_library *library, size_t group_size, zone *zone) {
    gpu_text source = {.zone = zone};
    text_add(&source, "#define GROUP %zu\n", group_size);
    for (const char *const *helper = gpu_helper_sources; *helper; helper++) {
        text_add(&source, "%s", *helper);
    }
    for (size_t index = library->built; index < library->units.count; index++) {
        const char *name = function_name(library, index, zone);
        text_add(&source, "#define NAME %s\n%s#undef NAME\n", name ? name : "",
                 library->units.items[index].text);
    }
    return zone->failed ? NULL : source.letters;
}

static ferry_status obtain_program(gpu_runtime *gpu, const char *source, zone *scratch,
                                   gpu_program **program, ferry_error *error) {
    ferry_device *device = (ferry_device *)gpu;
    disk_cache cache = {gpu->cache ? cache_folder(scratch, "kernels") : NULL, 256 << 20};
    char *key = cache.folder ? zone_format(scratch, "%s\n%s", gpu->identity, source) : NULL;
    cache_bytes whole_key = {key, key ? strlen(key) : 0};
    gpu_bytes binary = key ? cache_read(&cache, whole_key, scratch) : (gpu_bytes){0};
    if (binary.size && gpu->backend->load(device, binary, program)) {
        return FERRY_OK;
    }
    binary = (gpu_bytes){0};
    TRY(gpu->backend->compile(device, source, scratch, key ? &binary : NULL, program, error));
    ferry_error why;
    if (binary.size && cache_write(&cache, whole_key, binary, scratch, &why) != FERRY_OK) {
        log_message(&gpu->hooks, FERRY_LOG_INFO, "the kernels will be built again next time: %s",
                    why.message);
    }
    return FERRY_OK;
}

static void forget_functions(gpu_runtime *gpu, size_t first) {
    for (size_t index = first; index < gpu->library.units.count; index++) {
        gpu_unit *unit = &gpu->library.units.items[index];
        if (unit->function && gpu->backend->forget) {
            gpu->backend->forget((ferry_device *)gpu, unit->function);
        }
        unit->function = NULL;
    }
}

/* Where a kernel cannot have that many work-items in a group, it gives FERRY_ERROR_UNSUPPORTED, and
 * leaves the next size to try. */
static ferry_status find_functions(gpu_runtime *gpu, gpu_program *program, size_t *group_size,
                                   zone *scratch, ferry_error *error) {
    gpu_library *library = &gpu->library;
    for (size_t index = library->built; index < library->units.count; index++) {
        gpu_unit *unit = &library->units.items[index];
        const char *name = function_name(library, index, scratch);
        if (!name) {
            return FAIL_MEMORY(error);
        }
        size_t largest = 0;
        TRY(gpu->backend->find((ferry_device *)gpu, program, name, &unit->function, &largest,
                               error));
        if (largest < *group_size) {
            while (*group_size > largest) {
                *group_size /= 2;
            }
            return FAIL(error, FERRY_ERROR_UNSUPPORTED, "the kernel %s cannot run", unit->name);
        }
        unit->group_size = *group_size;
    }
    return FERRY_OK;
}

static ferry_status build_for(gpu_runtime *gpu, size_t *group_size, zone *scratch,
                              ferry_error *error) {
    gpu_library *library = &gpu->library;
    const char *source = program_source(library, *group_size, scratch);
    if (!source) {
        return FAIL_MEMORY(error);
    }
    gpu_program *program = NULL;
    TRY(obtain_program(gpu, source, scratch, &program, error));
    ferry_status status = find_functions(gpu, program, group_size, scratch, error);
    if (status == FERRY_OK && !VECTOR_PUSH(&gpu->zone, &library->programs, program)) {
        status = FAIL_MEMORY(error);
    }
    if (status != FERRY_OK) {
        forget_functions(gpu, library->built);
        gpu->backend->unload((ferry_device *)gpu, program);
        return status;
    }
    library->built = library->units.count;
    return FERRY_OK;
}

/* A team's fold keeps one element for each work-item in local memory. */
static size_t largest_group(const gpu_limits *limits) {
    size_t size = LARGEST_GROUP;
    while (size > 1 &&
           (size > limits->group_size || size * sizeof(int64_t) > limits->local_memory)) {
        size /= 2;
    }
    return size;
}

static ferry_status build_custom(gpu_runtime *gpu, gpu_unit *unit, zone *scratch,
                                 ferry_error *error) {
    ferry_device *device = (ferry_device *)gpu;
    gpu_program *program = NULL;
    TRY(obtain_program(gpu, unit->text, scratch, &program, error));
    if (!VECTOR_PUSH(&gpu->zone, &gpu->library.programs, program)) {
        gpu->backend->unload(device, program);
        return FAIL_MEMORY(error);
    }
    size_t largest = 0;
    if (!unit->function) {
        TRY(gpu->backend->find(device, program, CUSTOM_KERNEL_NAME, &unit->function, &largest,
                               error));
    }
    return largest >= unit->group_size
               ? FERRY_OK
               : FAIL(error, FERRY_ERROR_DEVICE, "it cannot have %zu threads in a block",
                      unit->group_size);
}

static ferry_status build_all_custom(gpu_runtime *gpu, ferry_error *error) {
    gpu_library *library = &gpu->library;
    for (; library->custom_built < library->custom.count; library->custom_built++) {
        gpu_unit *unit = &library->custom.items[library->custom_built];
        zone scratch = {.hooks = &gpu->hooks};
        ferry_status status = build_custom(gpu, unit, &scratch, error);
        zone_release(&scratch);
        if (status != FERRY_OK) {
            return FAIL(error, status, "the kernel of %s: %s", unit->name, error->message);
        }
    }
    return FERRY_OK;
}

ferry_status gpu_library_build(gpu_runtime *gpu, ferry_error *error) {
    TRY(build_all_custom(gpu, error));
    if (gpu->library.built == gpu->library.units.count || gpu->build_failure) {
        return FERRY_OK;
    }
    /* Only a built kernel says how large its groups can be, which depends on its registers. */
    ferry_status status = FERRY_ERROR_UNSUPPORTED;
    for (size_t size = largest_group(&gpu->limits); size && status == FERRY_ERROR_UNSUPPORTED;) {
        zone scratch = {.hooks = &gpu->hooks};
        status = build_for(gpu, &size, &scratch, error);
        zone_release(&scratch);
    }
    if (status == FERRY_OK || status == FERRY_ERROR_MEMORY) {
        return status;
    }
    gpu->build_failure = zone_format(&gpu->zone, "its kernels cannot be built: %s", error->message);
    if (!gpu->build_failure) {
        return FAIL_MEMORY(error);
    }
    log_message(&gpu->hooks, FERRY_LOG_WARNING, "%s will run nothing, since %s", gpu->driver,
                gpu->build_failure);
    return FAIL(error, FERRY_ERROR_UNSUPPORTED, "%s", gpu->build_failure);
}

void gpu_library_unload(gpu_runtime *gpu) {
    forget_functions(gpu, 0);
    for (size_t at = 0; gpu->backend->forget && at < gpu->library.custom.count; at++) {
        if (gpu->library.custom.items[at].function) {
            gpu->backend->forget((ferry_device *)gpu, gpu->library.custom.items[at].function);
        }
    }
    for (size_t at = 0; at < gpu->library.programs.count; at++) {
        gpu->backend->unload((ferry_device *)gpu, gpu->library.programs.items[at]);
    }
    gpu->library = (gpu_library){0};
}

ferry_status gpu_build_failure(const char *what, char *log, ferry_error *error) {
    char *start = log ? strstr(log, "error") : NULL;
    start = start ? start : log;
    for (char *end = start; end && (end = strchr(end, '\n'));) {
        *end = ' ';
    }
    return FAIL(error, FERRY_ERROR_DEVICE, "%s: %s", what, start ? start : "");
}
