#include "cli/plan.h"

#include <string.h>

/* The nodes that compute, or those that only rearrange a tensor within one memory. */
static json_t *list_ops(const ferry_report *report, bool rearranging) {
    json_t *list = json_array();
    for (const ferry_op_report *const *at = report->ops; *at; at++) {
        const ferry_op_report *op = *at;
        if ((strcmp(op->op, "copy") == 0) != rearranging) {
            continue;
        }
        list = json_add(list, json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:b}", "name",
                                        json_name(op->name), "op", json_name(op->op), "device",
                                        json_name(op->device), "reason", json_name(op->reason),
                                        "decomposed_from", json_name(op->decomposed_from), "shape",
                                        json_shape(&op->shape), "region", (json_int_t)op->region,
                                        "recomputed", op->recomputed));
    }
    return list;
}

static json_t *list_regions(const ferry_report *report) {
    json_t *list = json_array();
    for (const ferry_region_report *const *region = report->regions; *region; region++) {
        list = json_add(list, json_pack("{s:o, s:I}", "device", json_name((*region)->device),
                                        "nodes", (json_int_t)(*region)->node_count));
    }
    return list;
}

static json_t *list_copies(const ferry_report *report) {
    json_t *list = json_array();
    for (const ferry_copy_report *const *at = report->copies; *at; at++) {
        const ferry_copy_report *copy = *at;
        list = json_add(
            list, json_pack("{s:o, s:o, s:o, s:I, s:o, s:o, s:I}", "value", json_name(copy->value),
                            "from", json_name(copy->from), "to", json_name(copy->to), "bytes",
                            (json_int_t)copy->size, "kind", json_name(copy->kind), "reason",
                            json_name(copy->reason), "transfer", (json_int_t)copy->transfer));
    }
    return list;
}

static json_t *list_state(const ferry_report *report) {
    json_t *list = json_array();
    for (const ferry_residence_report *const *at = report->residences; *at; at++) {
        const ferry_state_info *state = (*at)->state;
        list = json_add(
            list,
            json_pack("{s:o, s:s, s:o, s:I, s:b, s:o, s:o, s:I}", "name", json_name(state->name),
                      "type", ferry_type_name(state->type), "shape", json_shape(&state->shape),
                      "bytes", (json_int_t)state->size, "trained", state->trained, "lives_on",
                      json_name((*at)->devices), "updated_on", json_name((*at)->updater),
                      "streamed_bytes", (json_int_t)(*at)->streamed));
    }
    return list;
}

static json_t *list_fallbacks(const ferry_report *report) {
    json_t *list = json_array();
    for (const ferry_fallback_report *const *at = report->fallbacks; *at; at++) {
        const ferry_fallback_report *fallback = *at;
        list = json_add(list, json_pack("{s:o, s:o, s:I, s:I, s:I}", "op", json_name(fallback->op),
                                        "reason", json_name(fallback->reason), "nodes",
                                        (json_int_t)fallback->node_count, "bytes",
                                        (json_int_t)fallback->size, "regions",
                                        (json_int_t)fallback->regions));
    }
    return list;
}

static json_t *list_bars(const ferry_report *report) {
    json_t *list = json_array();
    for (const ferry_bar_report *const *bar = report->bars; *bar; bar++) {
        json_t *nodes = json_array();
        for (const char *const *node = (*bar)->nodes; *node; node++) {
            nodes = json_add(nodes, json_name(*node));
        }
        list = json_add(list,
                        json_pack("{s:o, s:o}", "item", json_name((*bar)->item), "moved", nodes));
    }
    return list;
}

static json_t *memory_by_device(const ferry_report *report) {
    json_t *sizes = json_object();
    for (const ferry_memory_report *const *at = report->memories; *at; at++) {
        json_t *size =
            json_integer((json_int_t)(*at)->state_size + (json_int_t)(*at)->activation_size);
        if (json_object_set_new(sizes, name_words((*at)->device).text, size) != 0) {
            json_decref(sizes);
            return NULL;
        }
    }
    return sizes;
}

static json_t *list_buckets(const ferry_progress *progress) {
    json_t *list = json_array();
    for (size_t at = 0; at < progress->bucket_count; at++) {
        (void)json_array_append_new(list, json_integer(progress->buckets[at]));
    }
    return list;
}

json_t *plan_json(const ferry_progress *progress) {
    const ferry_report *report = progress->report;
    double seconds = report->estimated_seconds;
    if (progress->part_report) {
        seconds += (double)(progress->parts - 1) * progress->part_report->estimated_seconds;
    }
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:o, s:o, s:o, s:f, s:I, s:I, s:I, s:I, s:I, "
        "s:I so}",
        "devices", json_devices(report), "ops", list_ops(report, false), "dense_copies",
        list_ops(report, true), "regions", list_regions(report), "copies", list_copies(report),
        "bytes_per_step", json_traffic(&progress->traffic), "state", list_state(report),
        "trained_parameters", (json_int_t)count_trained(report), "memory", memory_by_device(report),
        "fallbacks", list_fallbacks(report), "black_list", list_bars(report), "estimated_us",
        seconds * 1e6, "parts", (json_int_t)progress->parts, "part_rows",
        (json_int_t)progress->part_rows, "cached_bytes", (json_int_t)progress->cached_bytes,
        "streamed_bytes", (json_int_t)report->streamed, "recomputed_nodes",
        (json_int_t)count_recomputed(report), "loss_slices", (json_int_t)report->loss_slices,
        "buckets", list_buckets(progress));
}
