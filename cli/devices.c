/* ferry devices. */
#include "cli/commands.h"
#include "cli/output.h"

#include <stdio.h>

static bool is_simulated(const ferry_device_info *info) {
    return info && info->flags & FERRY_DEVICE_SIMULATED;
}

static const char *kind_name(const ferry_device_info *info) {
    static const char *const kinds[] = {
        [FERRY_KIND_CPU] = "CPU", [FERRY_KIND_GPU] = "GPU", [FERRY_KIND_NPU] = "NPU"};
    return info && (unsigned)info->kind <= FERRY_KIND_NPU ? kinds[info->kind] : NULL;
}

static void print_device(void *context, const ferry_device_listing *listing) {
    (void)context;
    const ferry_device_info *info = listing->info;
    const char *kind = kind_name(info) ? kind_name(info) : "device";
    const char *manner = !is_simulated(info)                   ? ""
                         : info->flags & FERRY_DEVICE_EMULATED ? "emulated "
                                                               : "simulated ";
    words status = info ? format_words("%s%s", manner, kind)
                        : name_words(listing->name ? "absent" : "not loaded");
    const char *detail = info ? info->description : listing->problem;
    words start =
        format_words("%-9s %-14s ", listing->name ? listing->name : "plugin", status.text);
    print_message(results(), start.text, detail ? detail : "");
}

static void list_device(void *context, const ferry_device_listing *listing) {
    json_t **list = context;
    const ferry_device_info *info = listing->info;
    *list = json_add(*list,
                     json_pack("{s:o, s:b, s:o, s:b, s:o, s:o, s:o}", "name",
                               json_name(listing->name), "present", info != NULL, "kind",
                               json_name(kind_name(info)), "simulated", is_simulated(info),
                               "description", json_name(info ? info->description : NULL), "file",
                               json_name(listing->file), "problem", json_name(listing->problem)));
}

int command_devices(const arguments *arguments) {
    ferry_options options = arguments_placement(arguments);
    ferry_error error;
    json_t *list = json_array();
    ferry_status status = ferry_list_devices(
        &options, &printing_hooks, arguments->json ? list_device : print_device, &list, &error);
    if (status == FERRY_OK && arguments->json) {
        status = print_json(json_pack("{s:O}", "devices", list), &error);
    }
    json_decref(list);
    return conclude(status, &error);
}
