#include "devices/devices.h"

#include "graph/program.h"
#include "kernels/quantized.h"

#include <string.h>

#define DEFAULT_DEVICES "npu,gpu,cpu"

static const ferry_type precision_types[] = {[FERRY_PRECISION_F32] = FERRY_F32,
                                             [FERRY_PRECISION_F16] = FERRY_F16,
                                             [FERRY_PRECISION_BF16] = FERRY_BF16};

ferry_status options_read(const ferry_options *given, ferry_options *options, ferry_error *error) {
    if (!copy_sized_struct(options, sizeof *options, given)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the options must come from FERRY_OPTIONS, as this release has it");
    }
    if ((options->device_option_count && !options->device_options) ||
        (options->pin_count && !options->pins) || (options->plugin_count && !options->plugins) ||
        (options->driver_count && !options->drivers) ||
        (options->memory_limit_count && !options->memory_limits)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a list in the options has a count but is NULL");
    }
    if (!options->arena != !options->arena_size) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "an arena needs both an address and a size");
    }
    if ((unsigned)options->placement > FERRY_PLACEMENT_COST ||
        (unsigned)options->precision >= COUNT_OF(precision_types)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "the options name an unknown placement or precision");
    }
    return FERRY_OK;
}

ferry_status options_register_ops(const ferry_options *given, ferry_program *program,
                                  ferry_error *error) {
    ferry_options options;
    TRY(options_read(given, &options, error));
    return op_table_add_all(&program->ops, options.custom_ops, options.custom_op_count,
                            options.plugins, options.plugin_count, error);
}

bool device_has_type(const device *device, ferry_type type) {
    const ferry_device_info *info = &device->info;
    bool computed = type_is(type, TYPES_FLOAT | TYPES_COMPLEX);
    return (!info->stored_types || type_is(type, info->stored_types)) &&
           (!computed || !info->computed_types || type_is(type, info->computed_types));
}

/* Scales belong to their tensor's type, so a device that computes in no floats may take them. */
static bool holds_scales(const ferry_node *node, size_t input) {
    bool found = node->outputs->quantization.bits && node->outputs->quantization.scales == input;
    for (size_t at = 0; at < node->input_count; at++) {
        const ferry_quantization *form = &node->inputs[at].quantization;
        found |= form->bits && form->scales == input;
    }
    return found;
}

bool device_fuses(const device *device, ferry_fusion fusion, const op_descriptor *op,
                  ferry_type type) {
    const ferry_device_info *info = &device->info;
    bool found = fusion == FERRY_FUSION_ELEMENTWISE;
    for (size_t at = 0; at < info->pattern_count && !found; at++) {
        const ferry_pattern *pattern = &info->patterns[at];
        found = pattern->fusion == fusion && (!pattern->types || type_is(type, pattern->types)) &&
                (!pattern->leader || (!op->custom && strcmp(pattern->leader, op->name) == 0));
    }
    return found && info->granularity == FERRY_GRANULARITY_FUSED;
}

bool device_runs(const device *device, const ferry_node *node, ferry_error *why) {
    if (node_is_quantized(node) && !(device->info.flags & FERRY_DEVICE_QUANTIZED)) {
        error_format(why, FERRY_OK, "%s has no quantised tensors", device->name);
        return false;
    }
    for (size_t at = 0; at < node->input_count + node->output_count; at++) {
        bool input = at < node->input_count;
        ferry_type type = (input ? node->inputs[at] : node->outputs[at - node->input_count]).type;
        if (!device_has_type(device, type) && !holds_scales(node, at)) {
            error_format(why, FERRY_OK, "%s has no %s", device->name, ferry_type_name(type));
            ferry_type narrow = device_has_type(device, FERRY_F16) ? FERRY_F16 : FERRY_BF16;
            if (type == FERRY_F32 && device->compute_type == FERRY_F32 &&
                device_has_type(device, narrow)) {
                error_format(why, FERRY_OK, "%s, and %s precision was not asked for", why->message,
                             ferry_type_name(narrow));
            }
            return false;
        }
    }
    why->message[0] = '\0';
    /* A driver that goes by names would take this for Ferry's op. */
    bool mistakable = node->custom && op_find(node->op) &&
                      strcmp(device->driver->name, "cpu") != 0 &&
                      !ferry_custom_kernel_for(node, device->driver->name);
    if (!mistakable && device->driver->supports &&
        device->driver->supports(device->handle, node, why)) {
        return true;
    }
    why->message[sizeof why->message - 1] = '\0';
    error_format(why, FERRY_OK, "%s lacks %s%s%s", device->name, node->op,
                 why->message[0] ? ": " : "", why->message);
    return false;
}

int32_t devices_find(const device_set *set, const char *name) {
    for (int32_t at = 0; at < set->count; at++) {
        if (strcmp(set->items[at].name, name) == 0 || strcmp(set->items[at].alias, name) == 0) {
            return at;
        }
    }
    return -1;
}

/* ---- Device options ---- */

typedef struct addressed_option {
    const char *device;
    ferry_device_option option;
    bool delivered;
} addressed_option;

typedef struct opening {
    device_set *set;
    const op_table *known;
    addressed_option *options;
    size_t option_count;
    ferry_error *error;
} opening;

static ferry_status split_options(opening *opening, const ferry_options *options) {
    zone *zone = &opening->set->registry.zone;
    opening->options = ZONE_ARRAY(zone, addressed_option, options->device_option_count);
    for (size_t at = 0; at < options->device_option_count; at++) {
        const char *given = options->device_options[at] ? options->device_options[at] : "";
        char *text = zone_string(zone, given);
        if (!text || !opening->options) {
            return FAIL_MEMORY(opening->error);
        }
        char *dot = strchr(text, '.');
        char *equals = strchr(text, '=');
        if (!dot || !equals || dot == text || equals <= dot + 1) {
            return FAIL(opening->error, FERRY_ERROR_ARGUMENT,
                        "the device option '%s' is not of the form DEVICE.KEY=VALUE", given);
        }
        *dot = *equals = '\0';
        text_lower(text);
        opening->options[opening->option_count++] =
            (addressed_option){text, {dot + 1, equals + 1}, false};
    }
    return zone->failed ? FAIL_MEMORY(opening->error) : FERRY_OK;
}

/* ---- Opening one device ---- */

static bool is_power_of_two_or_zero(uint64_t number) {
    return (number & (number - 1)) == 0;
}

static const char *info_fault(const ferry_device_info *info, const ferry_driver *driver) {
    if (!is_power_of_two_or_zero(info->buffer_alignment) ||
        !is_power_of_two_or_zero(info->operand_alignment)) {
        return "an alignment that is no power of two";
    }
    if (!is_power_of_two_or_zero(info->largest_allocation)) {
        return "a largest allocation that is no power of two";
    }
    if (info->flags & FERRY_DEVICE_SHARED && (!driver->share || !driver->map || !driver->unmap)) {
        return "shared memory, but lacks share, map or unmap";
    }
    for (size_t at = 0; at < info->pattern_count; at++) {
        const ferry_pattern *pattern = info->patterns ? &info->patterns[at] : NULL;
        if (!pattern || (!pattern->leader && (pattern->fusion == FERRY_FUSION_EPILOGUE ||
                                              pattern->fusion == FERRY_FUSION_GRADIENT_UPDATE))) {
            return "a pattern that is NULL or lacks its leader";
        }
    }
    return (unsigned)info->granularity > FERRY_GRANULARITY_SEGMENT ? "an unknown granularity"
                                                                   : NULL;
}

/* On failure the error holds the driver's own words. */
static ferry_status open_device(const opening *opening, device *device) {
    ferry_device_option *own =
        ZONE_ARRAY(&opening->set->registry.zone, ferry_device_option, opening->option_count);
    if (!own) {
        return FAIL_MEMORY(opening->error);
    }
    size_t count = 0;
    for (size_t at = 0; at < opening->option_count; at++) {
        addressed_option *option = &opening->options[at];
        if (strcmp(option->device, device->name) == 0 ||
            strcmp(option->device, device->alias) == 0) {
            own[count++] = option->option;
            option->delivered = true;
        }
    }
    ferry_device_info *info = &device->info;
    *info = (ferry_device_info){.struct_size = sizeof *info};
    opening->error->message[0] = '\0';
    TRY(device->driver->open(&opening->set->services.table, own, count, info, &device->handle,
                             opening->error));
    info->description = info->description ? info->description : "";
    const char *fault = info_fault(info, device->driver);
    if (fault) {
        device->driver->close(device->handle);
        return FAIL(opening->error, FERRY_ERROR_DEVICE, "it declares %s", fault);
    }
    return FERRY_OK;
}

static ferry_status unknown_device(const registry *registry, const char *name, ferry_error *error) {
    suggestion nearest = {.word = name};
    suggestion_offer(&nearest, "npu");
    suggestion_offer(&nearest, "gpu");
    for (size_t at = 0; at < registry->drivers.count; at++) {
        suggestion_offer(&nearest, registry->drivers.items[at]->driver.name);
    }
    bool problem = registry->problems.count > 0;
    return FAIL(error, FERRY_ERROR_ARGUMENT, "there is no device '%s'%s%s%s%s", name,
                suggestion_phrase(&nearest).text, problem ? " (" : "",
                problem ? registry->problems.items[0].message : "", problem ? ")" : "");
}

static ferry_status open_named(const opening *opening, const char *name) {
    device_set *set = opening->set;
    const registered_driver *found = NULL;
    TRY(registry_find(&set->registry, name, &found, opening->error));
    if (!found || (!found->file && strcmp(found->driver.name, "cpu") == 0 && name[3])) {
        return unknown_device(&set->registry, name, opening->error);
    }
    device *device = &set->items[set->count];
    *device = (struct device){.name = name, .alias = name, .driver = &found->driver};
    ferry_status status = open_device(opening, device);
    set->count += status == FERRY_OK;
    return device_result(device, status == FERRY_ERROR_ARGUMENT ? "bad option" : "cannot open",
                         status, opening->error);
}

static bool is_listed(const text_list *names, const char *name, size_t count) {
    for (size_t at = 0; at < count; at++) {
        if (strcmp(names->items[at], name) == 0) {
            return true;
        }
    }
    return false;
}

/* Only a driver can check its options, so one that has any is always opened. */
static bool has_options(const opening *opening, const char *name) {
    for (size_t at = 0; at < opening->option_count; at++) {
        if (strcmp(opening->options[at].device, name) == 0) {
            return true;
        }
    }
    return false;
}

/* Opens the first real device of a kind, if there is one that the list does not name itself. */
static ferry_status open_kind(const opening *opening, const text_list *names, const char *name) {
    device_set *set = opening->set;
    ferry_device_kind kind = strcmp(name, "npu") == 0 ? FERRY_KIND_NPU : FERRY_KIND_GPU;
    TRY(registry_search(&set->registry, opening->error));
    for (size_t at = 0; at < set->registry.drivers.count; at++) {
        const ferry_driver *driver = &set->registry.drivers.items[at]->driver;
        if (is_listed(names, driver->name, names->count) || devices_find(set, driver->name) >= 0 ||
            (driver->may_be && !driver->may_be(kind) && !has_options(opening, driver->name))) {
            continue;
        }
        device *device = &set->items[set->count];
        *device = (struct device){.name = driver->name, .alias = driver->name, .driver = driver};
        ferry_status status = open_device(opening, device);
        if (status == FERRY_ERROR_UNSUPPORTED) {
            continue;
        }
        TRY(device_result(device, "cannot open", status, opening->error));
        if (device->info.kind == kind && !(device->info.flags & FERRY_DEVICE_SIMULATED)) {
            device->name = name;
            set->count++;
            break;
        }
        driver->close(device->handle);
    }
    return FERRY_OK;
}

/* ---- The list ---- */

static bool is_kind(const char *name) {
    return strcmp(name, "npu") == 0 || strcmp(name, "gpu") == 0;
}

static ferry_status split_list(zone *zone, const char *list, text_list *names, ferry_error *error) {
    if (!text_split(zone, list ? list : DEFAULT_DEVICES, ',', names)) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; at < names->count && at <= MAX_DEVICES; at++) {
        text_lower(names->items[at]);
        if (is_listed(names, names->items[at], at)) {
            return FAIL(error, FERRY_ERROR_ARGUMENT, "the device list names '%s' twice",
                        names->items[at]);
        }
    }
    if (names->count && is_listed(names, "cpu", names->count - 1)) {
        return FAIL(error, FERRY_ERROR_ARGUMENT,
                    "'cpu' runs every op, so it must come last in the device list");
    }
    if (!is_listed(names, "cpu", names->count) &&
        !VECTOR_PUSH(zone, names, zone_string(zone, "cpu"))) {
        return FAIL_MEMORY(error);
    }
    if (names->count > MAX_DEVICES) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "a device list holds at most %d", MAX_DEVICES);
    }
    return zone->failed ? FAIL_MEMORY(error) : FERRY_OK;
}

static void report_absent_kinds(const device_set *set, const text_list *names, bool by_default) {
    bool npu = is_listed(names, "npu", names->count) && devices_find(set, "npu") < 0;
    bool gpu = is_listed(names, "gpu", names->count) && devices_find(set, "gpu") < 0;
    if (npu || gpu) {
        log_message(set->services.hooks, by_default ? FERRY_LOG_INFO : FERRY_LOG_WARNING,
                    "found no %s%s%s; going on with %s", npu ? "NPU" : "", npu && gpu ? " or " : "",
                    gpu ? "GPU" : "", set->items[0].name);
    }
}

static ferry_status open_list(const opening *opening, const ferry_options *options) {
    device_set *set = opening->set;
    text_list names = {0};
    TRY(split_list(&set->registry.zone, options->devices, &names, opening->error));
    for (size_t at = 0; at < names.count; at++) {
        const char *name = names.items[at];
        TRY(is_kind(name) ? open_kind(opening, &names, name) : open_named(opening, name));
    }
    set->cpu = set->count - 1;
    for (int32_t at = 0; at < set->count; at++) {
        device *device = &set->items[at];
        ferry_type type = precision_types[options->precision];
        device->memory = device->info.flags & FERRY_DEVICE_SHARED ? set->cpu : at;
        device->compute_type = at < set->cpu && device_has_type(device, type) ? type : FERRY_F32;
    }
    set->found_none = names.count > 1 && set->count == 1;
    for (size_t at = 0; at < opening->option_count; at++) {
        const addressed_option *option = &opening->options[at];
        if (!option->delivered) {
            return FAIL(opening->error, FERRY_ERROR_ARGUMENT,
                        "the option '%s.%s' is for a device that the device list does not name",
                        option->device, option->option.key);
        }
    }
    for (size_t at = 0; at < set->registry.problems.count; at++) {
        log_message(set->services.hooks, FERRY_LOG_WARNING, "%s",
                    set->registry.problems.items[at].message);
    }
    report_absent_kinds(set, &names, !options->devices);
    return FERRY_OK;
}

static ferry_status start(opening *opening, const ferry_options *options,
                          const ferry_hooks *hooks) {
    device_set *set = opening->set;
    *set = (device_set){0};
    TRY(registry_open(&set->registry, opening->known, options, hooks, opening->error));
    TRY(split_options(opening, options));
    return host_start(&set->services, hooks, &set->registry.ops, options->threads, opening->error);
}

ferry_status devices_open(device_set *set, const ferry_options *options, const ferry_hooks *hooks,
                          ferry_error *error) {
    return devices_open_for(set, NULL, options, hooks, error);
}

ferry_status devices_open_for(device_set *set, const op_table *ops, const ferry_options *options,
                              const ferry_hooks *hooks, ferry_error *error) {
    opening opening = {.set = set, .known = ops, .error = error};
    TRY(start(&opening, options, hooks));
    if (set->registry.problems.count) {
        return FAIL(error, FERRY_ERROR_DEVICE, "%s", set->registry.problems.items[0].message);
    }
    TRY(open_list(&opening, options));
    return devices_attach(set, error);
}

void devices_close(device_set *set) {
    while (set->count > 0) {
        const device *device = &set->items[--set->count];
        device->driver->close(device->handle);
    }
    host_stop(&set->services);
    registry_close(&set->registry);
}

/* ---- Listing ---- */

typedef void (*listing_visitor)(void *context, const ferry_device_listing *listing);

static ferry_status visit_all(opening *opening, listing_visitor visit, void *context) {
    registry *registry = &opening->set->registry;
    TRY(registry_search(registry, opening->error));
    for (size_t at = 0; at < registry->drivers.count; at++) {
        const registered_driver *found = registry->drivers.items[at];
        const char *name = found->driver.name;
        device device = {.name = name, .alias = name, .driver = &found->driver};
        bool opened = open_device(opening, &device) == FERRY_OK;
        visit(context, &(ferry_device_listing){name, found->file, opened ? &device.info : NULL,
                                               opened ? NULL : opening->error->message});
        if (opened) {
            found->driver.close(device.handle);
        }
    }
    for (size_t at = 0; at < registry->problems.count; at++) {
        const plugin_problem *problem = &registry->problems.items[at];
        visit(context, &(ferry_device_listing){NULL, problem->file, NULL, problem->message});
    }
    return FERRY_OK;
}

ferry_status ferry_list_devices(const ferry_options *options, const ferry_hooks *hooks,
                                listing_visitor visit, void *context, ferry_error *error) {
    ferry_options own_options;
    ferry_hooks own_hooks;
    TRY(options_read(options, &own_options, error));
    TRY(hooks_read(hooks, &own_hooks, error));
    if (!visit) {
        return FAIL(error, FERRY_ERROR_ARGUMENT, "listing devices needs a visitor");
    }
    device_set set;
    ferry_error failure;
    opening opening = {.set = &set, .error = &failure};
    ferry_status status = start(&opening, &own_options, &own_hooks);
    if (status == FERRY_OK) {
        status = visit_all(&opening, visit, context);
    }
    devices_close(&set);
    return status == FERRY_OK ? FERRY_OK : FAIL(error, status, "%s", failure.message);
}
